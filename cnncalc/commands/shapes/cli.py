import cnncalc
from cnncalc.cli.options import (
    All,
    Batch,
    Depth,
    Device,
    Format,
    Input,
    Model,
    Optimizer,
    Output,
    Plot,
    Precision,
    Set,
    read_depth,
    read_settings,
)
from cnncalc.cli.output import Destination


def shapes(
    model: Model,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    precision: Precision = "fp32",
    optimizer: Optimizer = "sgd",
    device: Device = "cuda",
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Show each layer's output size, receptive field, parameters and MACs, then the totals and memory."""
    destination = Destination(format, output, [model], plot)
    report = cnncalc.analyze(model, input, batch, read_settings(set), device, precision, optimizer)
    destination.finish(report, depth=read_depth(depth, all))
