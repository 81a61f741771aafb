"""Starts the command line, and sees that no crash exits 1, which is the status of a failed check."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress

from cnncalc.common.libraries import library_error
from cnncalc.errors import MachineError

BUG = 70  # EX_SOFTWARE in sysexits.h


class _LossyStream(io.TextIOWrapper):
    """Drops what cannot be written, so that a full or closed stderr does not change the exit status."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


def _prepare_streams() -> None:
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        # A closed stream gets its descriptor back, read-only: writing fails, and no file that we open can take it.
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that this terminal cannot show
    if isinstance(stderr := sys.stderr, io.TextIOWrapper):
        encoding = stderr.encoding
        sys.stderr = sys.__stderr__ = _LossyStream(stderr.detach(), encoding, "backslashreplace", line_buffering=True)  # type: ignore[misc]


def _report(problem: BaseException) -> int:
    """Says what went wrong without typer or rich, which may be the cause, and gives the exit status."""
    error = library_error(problem)
    if error is None and isinstance(problem, OSError | MemoryError):
        error = MachineError(str(problem) or "out of memory")
    if error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    sys.__excepthook__(type(problem), problem, problem.__traceback__)
    print("error: this is a bug in cnncalc; please report it, with the traceback above", file=sys.stderr)
    return BUG


def run() -> None:
    # Imports and graphs make many small objects and little garbage. Collecting at the usual pace, and once more on the
    # way out, took a sixth of a short run and half of a long one.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    status = BUG
    try:
        _prepare_streams()
        from cnncalc.cli import main

        status = main()
    except KeyboardInterrupt:  # before typer has started
        status = 130
    except BaseException as problem:
        status = _report(problem)
    finally:  # even if the report fails
        try:
            sys.stdout.flush()
        except (OSError, ValueError):  # Python would fail again as it shuts down, and change the status
            sys.stdout = None
        raise SystemExit(status)


if __name__ == "__main__":
    run()
