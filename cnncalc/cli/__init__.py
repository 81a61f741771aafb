"""The command line: a command is built from its Python function, and its help is its package's docstring."""

import errno
import io
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from cnncalc import __version__
from cnncalc.cli.commands import command_named
from cnncalc.cli.output import say
from cnncalc.errors import MachineError

COMMANDS = (
    *("shapes", "compare", "explain", "check", "sweep", "estimate", "calibrate", "profile", "verify", "probe"),
    *("export", "convolve", "models", "schema"),
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"cnncalc {__version__}", flush=True)
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An exact, instant calculator and a profiler for convolutional networks.

    A MODEL is a spec file (net.yaml), a name from `cnncalc models` (resnet50), a call ("resnet50(classes=10)"),
    a PyTorch model (timm:convnext_tiny, models.py:Net), or an ONNX or Keras file.
    """


def make_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="cnncalc",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        callback=_root,
        rich_markup_mode="markdown",
    )
    for name in commands:
        app.command(name, help=import_module(f"cnncalc.commands.{name}").__doc__)(command_named(name))
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that this terminal cannot show
    # Typer inspects every command that it is given, so it is given only the one that was asked for.
    asked = [name for name in sys.argv[1:2] if name in COMMANDS]
    try:
        make_app(asked or COMMANDS)(prog_name="cnncalc")
    except OSError as problem:  # typer's own output, such as the help, does not go through write_stdout
        if problem.errno != errno.ENOSPC:
            raise
        say("error", f"cannot write the output: {problem.strerror}", "red")
        os._exit(MachineError.exit_status)  # otherwise Python fails again as it flushes
