"""`cnncalc.diff`."""

from typing import TYPE_CHECKING

from cnncalc.analysis.options import read_conditions
from cnncalc.commands.compare import read_reports
from cnncalc.commands.options import Args, Batch, Input, MemoryDevice, MemoryOptimizer, MemoryPrecision, Models
from cnncalc.errors import Error
from cnncalc.render.result import protects_inputs
from cnncalc.resolve import several

if TYPE_CHECKING:
    from cnncalc.commands.diff.result import Diff


@protects_inputs
def diff(
    models: Models,
    input: Input = None,
    batch: Batch = 1,
    args: Args = None,
    device: MemoryDevice = "cuda",
    precision: MemoryPrecision = "fp32",
    optimizer: MemoryOptimizer = "sgd",
) -> "Diff":
    """The layers added, removed and changed from the first of two models to the second."""
    from cnncalc.commands.diff.result import Diff

    if len(several(models)) != 2:
        raise Error("a diff is of exactly two models", "cnncalc compare old.yaml new.yaml --diff; in Python, a list")
    return Diff(*read_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))
