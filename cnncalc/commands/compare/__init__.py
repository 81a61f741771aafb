"""Set two or more models side by side, and show where the cost of each sits."""

from typing import TYPE_CHECKING

from cnncalc.analysis.footprint import Conditions
from cnncalc.analysis.options import read_batch, read_conditions
from cnncalc.analysis.report import Report
from cnncalc.commands.options import Args, Batch, Input, MemoryDevice, MemoryOptimizer, MemoryPrecision, Models
from cnncalc.commands.shapes.result import Shapes
from cnncalc.errors import Error
from cnncalc.render.result import protects_inputs
from cnncalc.resolve import ArgsLike, InputLike, resolve_all, several

if TYPE_CHECKING:
    from cnncalc.commands.compare.result import Comparison


@protects_inputs
def compare(
    models: Models,
    input: Input = None,
    batch: Batch = 1,
    args: Args = None,
    device: MemoryDevice = "cuda",
    precision: MemoryPrecision = "fp32",
    optimizer: MemoryOptimizer = "sgd",
) -> "Comparison":
    """Several models side by side."""
    from cnncalc.commands.compare.result import Comparison

    if len(several(models)) < 2:
        raise Error(
            "compare needs two or more models", "for example, cnncalc compare vgg16 resnet50; in Python, a list"
        )
    return Comparison(read_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))


def read_reports(models: Models, input: InputLike, batch: int, args: ArgsLike, conditions: Conditions) -> list[Report]:
    return [Shapes.of(model, read_batch(batch), conditions) for model in resolve_all(several(models), input, args)]
