"""A command's options come from its Python function."""

from typing import Annotated

import typer
from typer.testing import CliRunner

from cnncalc.cli.signatures import options_of, typer_command
from cnncalc.commands.options import Args, Batch, Flag, Models


def test_a_flag_on_a_parameter_is_all_that_an_option_takes():
    calls = []

    def function(
        models: Models = None,
        batch: Batch = 1,
        args: Args = None,
        against_ref: Annotated[str | None, Flag("REF", "A revision.", "Gating")] = None,
        rate: Annotated[float | None, Flag("X", "A rate.")] = None,
        fast: Annotated[bool | None, Flag(None, "A switch.")] = None,
        only_in_python: int = 7,
    ):
        calls.append((models, batch, args, against_ref, rate, fast, only_in_python))

    app = typer.Typer()
    app.command()(typer_command(function, options_of(function)))
    CliRunner().invoke(app, "")
    CliRunner().invoke(app, "a b --batch 2 --set k=1 --against-ref main --rate 0.5 --fast")
    assert calls == [(None, 1, None, None, None, None, 7), (["a", "b"], 2, {"k": "1"}, "main", 0.5, True, 7)]
    help = CliRunner().invoke(app, "--help").stdout
    assert "Gating" in help and "A revision." in help and "only-in-python" not in help
