import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from typer import Option

from cnncalc.cli import options
from cnncalc.cli.output import Destination, say, write_stdout
from cnncalc.commands import sweep as sweeping
from cnncalc.commands.sweep.job import Row
from cnncalc.commands.sweep.result import Progress, Sweep
from cnncalc.commands.sweep.view import LONGEST_TABLE, Pieces, verdict
from cnncalc.common.files import write_file
from cnncalc.common.text import shorten
from cnncalc.errors import Error

_CLOSED_PIPE = 141  # as a shell reports a command that SIGPIPE has ended

Vary = Annotated[
    list[str] | None,
    Option("--vary", metavar="KEY=VALUES", help="An argument, input or batch, with FIRST..LAST:STEP or A,B,C."),
]
Sample = Annotated[int | None, Option("--sample", metavar="N", help="Evaluate N designs, drawn from the grid.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="Chooses the sample.")]
Gpu = Annotated[str | None, Option("--gpu", metavar="CARD", help="Estimate latency on a card, or from a calibration.")]
MaxLatency = Annotated[
    str | None, Option("--max-latency", metavar="TIME", help="Longest estimated inference time, such as 5ms.")
]
Columns = Annotated[
    list[str] | None, Option("--columns", metavar="NAMES", help="More figures, such as receptive_field,training_peak.")
]
Sort = Annotated[list[str] | None, Option("--sort", metavar="COLUMN", help="Sort by it; COLUMN:desc reverses.")]
Pareto = Annotated[
    list[str] | None,
    Option("--pareto", metavar="AIMS", help="The front's columns. By default, macs:min (or latency), params:max."),
]
Largest = Annotated[str, Option("--largest", metavar="COLUMN", help="What the largest design has the most of.")]
Front = Annotated[bool, Option("--front", help="Give only the rows on the Pareto front.")]
Top = Annotated[int | None, Option("--top", metavar="N", help="Give only the first N rows.")]
Jobs = Annotated[int | None, Option("--jobs", metavar="N", help="Most processes. By default, one for each core.")]
Precision = Annotated[
    str | None,
    Option("--precision", metavar="NAME", help="fp32, fp16 or bf16. By default, memory is in fp32, latency in fp16."),
]


def sweep(
    model: options.Model,
    vary: Vary = None,
    sample: Sample = None,
    seed: Seed = 0,
    max_params: options.MaxParams = None,
    max_macs: options.MaxMacs = None,
    max_memory: options.MaxMemory = None,
    min_receptive_field: options.MinField = None,
    max_latency: MaxLatency = None,
    gpu: Gpu = None,
    columns: Columns = None,
    sort: Sort = None,
    pareto: Pareto = None,
    largest: Largest = "params",
    front: Front = False,
    top: Top = None,
    input: options.Input = None,
    batch: options.Batch = 1,
    set: options.Set = None,
    precision: Precision = None,
    optimizer: options.Optimizer = "sgd",
    device: options.Device = "cuda",
    jobs: Jobs = None,
    format: options.Format = None,
    output: options.Output = None,
    plot: options.Plot = None,
) -> None:
    """Evaluate a grid of designs under budgets, mark the Pareto front, and name the largest that fits.

    For example: `cnncalc sweep net.yaml --vary width=32..128:16 --vary input=160,224 --max-macs 1G`
    """
    destination = Destination(format, output, [model, gpu or model], plot)
    result = sweeping.prepare(
        model,
        _read_vary(vary),
        input=input,
        batch=batch,
        args=options.read_settings(set),
        device=device,
        precision=precision,
        optimizer=optimizer,
        gpu=gpu,
        max_params=max_params,
        max_macs=max_macs,
        max_memory=max_memory,
        min_receptive_field=min_receptive_field,
        max_latency=max_latency,
        sample=sample,
        seed=seed,
        columns=columns,
        sort=sort,
        pareto=pareto,
        largest=largest,
        front=front,
        top=top,
        jobs=jobs,
    )
    in_pieces = destination.format in ("csv", "json") and result.job.grid.count > LONGEST_TABLE
    if in_pieces and not (output or sort or front or top):
        _stream(result, Pieces(result, destination.format))
    else:
        with _progress() as progress:
            result.run(progress=progress)
        if not in_pieces:
            destination.finish(result)
        _write(Pieces(result, destination.format).whole(), destination.path_for(result))
    destination.draw(result)
    _finish(result)


def _read_vary(pairs: list[str] | None) -> dict[str, str]:
    vary: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, values = (part.strip() for part in pair.partition("="))
        if not (key and equals):
            raise Error(f"cannot read --vary {shorten(pair)}", "write KEY=VALUES, such as --vary width=32..128:16")
        if key in vary:
            raise Error(f"{shorten(key)} is varied twice", "join the values with commas, such as 8,16,32..128:32")
        vary[key] = values
    return vary


def _stream(result: Sweep, pieces: Pieces) -> None:
    _write([pieces.opening()])
    with _progress(is_shown=not sys.stdout.isatty()) as progress:  # rows that scroll by show progress themselves

        def write_row(row: Row) -> None:
            _write([pieces.rows([row])])

        result.run(write_row, progress)
    _write(pieces.closing())


def _write(texts: Iterable[str], path: Path | None = None) -> None:
    if path:
        write_file(path, texts)
    elif not write_stdout(texts):  # unlike a finished result, a sweep has work to stop when its reader goes
        raise typer.Exit(_CLOSED_PIPE)


def _finish(result: Sweep) -> NoReturn:
    for warning in result.warnings:
        say("warning", warning, "yellow")
    say("sweep", f"{result.fitting:,} of {result.evaluated:,} designs fit. {verdict(result)}", "green")
    raise typer.Exit(result.exit_status)


@contextmanager
def _progress(is_shown: bool = True) -> Iterator[Progress]:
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
