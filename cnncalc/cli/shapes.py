from cnncalc import api
from cnncalc.cli.options import All, Batch, Depth, Format, Input, Model, Output, Set, read_depth, read_settings
from cnncalc.cli.output import Destination


def shapes(
    model: Model,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
) -> None:
    """Show each layer's output size, receptive field, parameters and MACs."""
    destination = Destination(format, output, [model])
    destination.finish(api.analyze(model, input, batch, read_settings(set)), depth=read_depth(depth, all))
