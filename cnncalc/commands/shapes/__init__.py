"""`cnncalc.analyze`."""

from cnncalc.analysis.options import read_batch, read_conditions
from cnncalc.analysis.report import Report
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve


def analyze(
    model: ModelLike,
    input: InputLike = None,
    batch: int = 1,
    args: ArgsLike = None,
    device: str = "cuda",
    precision: str = "fp32",
    optimizer: str = "sgd",
) -> Report:
    """Shapes, receptive fields, parameters, MACs and memory of one model, without running it.

    `device`, `precision` and `optimizer` matter only to the memory figures.
    """
    return Report.of(resolve(model, input, args), read_batch(batch), read_conditions(device, precision, optimizer))
