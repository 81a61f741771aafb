from typing import Annotated

from typer import Option

import cnncalc
from cnncalc.cli.options import (
    Batch,
    Device,
    Format,
    Input,
    Models,
    Optimizer,
    Output,
    Plot,
    Precision,
    Set,
    read_settings,
)
from cnncalc.cli.output import Destination


def compare(
    models: Models = None,
    diff: Annotated[bool, Option("--diff", help="List the layers added, removed and changed in the second.")] = False,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    precision: Precision = "fp32",
    optimizer: Optimizer = "sgd",
    device: Device = "cuda",
    format: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Set two or more models side by side, and show where the cost of each sits."""
    destination = Destination(format, output, models or (), plot)
    function = cnncalc.diff if diff else cnncalc.compare
    destination.finish(function(models or [], input, batch, read_settings(set), device, precision, optimizer))
