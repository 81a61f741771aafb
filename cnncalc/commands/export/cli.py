from pathlib import Path
from typing import Annotated

from typer import Option

from cnncalc.cli.options import All, Depth, Input, Model, Set, read_depth, read_settings
from cnncalc.cli.output import say, write_stdout

Target = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="The file to write: .py, .yaml, .mmd or .dot.")
]
Language = Annotated[
    str | None, Option("--format", metavar="NAME", help="python, yaml, mermaid or dot. Without -o, to stdout.")
]


def export(
    model: Model,
    output: Target = None,
    format: Language = None,
    input: Input = None,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
) -> None:
    """Write a model as standalone PyTorch source, a YAML spec, or a Mermaid or Graphviz diagram."""
    from cnncalc.commands import export as exporting

    text, warnings = exporting.export(model, output, input, read_settings(set), format, read_depth(depth, all))
    if not output:
        write_stdout(text)
    for warning in warnings:
        say("warning", warning, "yellow")
