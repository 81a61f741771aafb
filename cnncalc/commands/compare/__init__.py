"""Set two or more models side by side, and show where the cost of each sits."""

from typing import TYPE_CHECKING

from cnncalc.commands.options import (
    Against,
    Args,
    Input,
    MemoryDevice,
    MemoryOptimizer,
    Models,
    TargetBatch,
    TargetPrecision,
)
from cnncalc.commands.targets import open_targets
from cnncalc.commands.versions import ReportOptions
from cnncalc.errors import Error
from cnncalc.render.result import protects_inputs

if TYPE_CHECKING:
    from cnncalc.commands.compare.result import Comparison


@protects_inputs
def compare(
    models: Models = None,
    input: Input = None,
    batch: TargetBatch = None,
    args: Args = None,
    device: MemoryDevice = "cuda",
    precision: TargetPrecision = None,
    optimizer: MemoryOptimizer = "sgd",
    *,
    against: Against = None,
) -> "Comparison":
    """Several models side by side, or with `against`, each beside itself at that git revision."""
    from cnncalc.commands.compare.result import Comparison

    options = ReportOptions(batch, device, precision, optimizer, against)
    with open_targets(models, input, args, against) as targets:
        if len(targets) < (1 if against else 2):
            raise Error(
                "compare needs a model" if against else "compare needs two or more models, or --against REF",
                "for example, cnncalc compare vgg16 resnet50; in Python, a list",
            )
        return Comparison(list(map(options.read, targets)), against)
