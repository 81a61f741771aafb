import cnncalc
from cnncalc.cli.options import Batch, Format, Input, Model, Output, Set, read_settings
from cnncalc.cli.output import Destination


def verify(
    model: Model,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Run a model in PyTorch and check the calculator's figures against it. A disagreement exits 1."""
    destination = Destination(format, output, [model])
    destination.finish(cnncalc.verify(model, input, batch, read_settings(set)))
