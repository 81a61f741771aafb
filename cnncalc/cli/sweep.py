"""The command line of `sweep`, which writes a long sweep's rows as they are evaluated."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from cnncalc.cli.output import CLOSED_PIPE, Destination, Finished, say, warn, write_stdout
from cnncalc.commands import sweep as sweeping
from cnncalc.commands.sweep.result import Sweep, SweepProgress
from cnncalc.commands.sweep.view import LONGEST_TABLE, Pieces, verdict
from cnncalc.common.files import write_file


def run(options: dict[str, Any], destination: Destination) -> NoReturn:
    result = sweeping.prepare(**options)
    in_pieces = destination.format in ("csv", "json") and result.job.grid.count > LONGEST_TABLE
    if in_pieces and not (destination.path or result.ranking.sort or result.ranking.only_front or result.ranking.top):
        _stream(result, Pieces(result, destination.format))
    else:
        with _progress() as progress:
            result.run(progress=progress)
        if not in_pieces:
            destination.finish(result)
        _write(Pieces(result, destination.format).whole(), destination.path_for(result))
    destination.draw(result)
    warn(*result.warnings)
    say("sweep", f"{result.tally}. {verdict(result)}", "green")
    raise Finished(result.exit_status)


def _stream(result: Sweep, pieces: Pieces) -> None:
    _write([pieces.opening()])
    with _progress(is_shown=not sys.stdout.isatty()) as progress:  # rows that scroll by show progress themselves
        result.run(lambda row: _write([pieces.rows([row])]), progress)
    _write(pieces.closing())


def _write(texts: Iterable[str], path: Path | None = None) -> None:
    if path:
        write_file(path, texts)
    elif not write_stdout(texts):  # unlike a finished result, a sweep has work to stop when its reader goes
        raise Finished(CLOSED_PIPE)


@contextmanager
def _progress(is_shown: bool = True) -> Iterator[SweepProgress]:
    """Silent for the first second; then a bar in a terminal, and an occasional line in a log."""
    pause = 0.1 if sys.stderr.isatty() else 5.0
    due = time.monotonic() + 1
    bars: list[Callable[[str, int, int], None]] = []

    def update(done: int, total: int) -> None:
        nonlocal due
        if is_shown and time.monotonic() >= due:
            due = time.monotonic() + pause
            if not bars:
                from cnncalc.cli.progress import progress_bar  # rich is slow to import

                bars.append(stack.enter_context(progress_bar()))
            bars[0]("designs", done - 1, total)

    with ExitStack() as stack:
        yield update
