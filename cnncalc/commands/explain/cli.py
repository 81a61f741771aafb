import sys
from typing import Annotated

from typer import Argument, Option

from cnncalc.cli.options import Batch, Device, Format, Input, Model, Optimizer, Output, Precision, Set, read_settings
from cnncalc.cli.output import Destination

_LAYER_HELP = "A layer or a group, as `cnncalc shapes` names it. Without one, the totals are explained."
_AT_HELP = "Also give the input pixels that this unit of the layer sees, counting from 0."


def explain(
    model: Model,
    layer: Annotated[str | None, Argument(metavar="[LAYER]", help=_LAYER_HELP, show_default=False)] = None,
    at: Annotated[str | None, Option("--at", metavar="ROW,COL", help=_AT_HELP)] = None,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    precision: Precision = "fp32",
    optimizer: Optimizer = "sgd",
    device: Device = "cuda",
    format: Format = None,
    output: Output = None,
) -> None:
    """Show where each figure comes from: its formula, with the layer's numbers in it."""
    from cnncalc.commands import explain as explaining

    destination = Destination(format, output, [model])
    explanation = explaining.explain(model, layer, input, batch, read_settings(set), device, precision, optimizer, at)
    destination.finish(explanation, ascii_only=not (output or sys.stdout.encoding.lower().startswith("utf")))
