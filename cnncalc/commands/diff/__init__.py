"""`cnncalc.diff`."""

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
from cnncalc.commands.versions import ReportOptions, Versions
from cnncalc.errors import Error
from cnncalc.render.result import protects_inputs

if TYPE_CHECKING:
    from cnncalc.commands.diff.result import Diff


@protects_inputs
def diff(
    models: Models = None,
    input: Input = None,
    batch: TargetBatch = None,
    args: Args = None,
    device: MemoryDevice = "cuda",
    precision: TargetPrecision = None,
    optimizer: MemoryOptimizer = "sgd",
    *,
    against: Against = None,
) -> "Diff":
    """The layers added, removed and changed from the first of two models to the second.

    With `against`, those of each model since that git revision.
    """
    from cnncalc.commands.diff.result import Diff

    options = ReportOptions(batch, device, precision, optimizer, against)
    with open_targets(models, input, args, against) as targets:
        if not targets if against else len(targets) != 2:
            raise Error(
                "compare needs a model" if against else "a diff is of exactly two models, or takes --against REF",
                "cnncalc compare old.yaml new.yaml --diff; in Python, a list",
            )
        versions = list(map(options.read, targets))
    return Diff(versions if against else [Versions(versions[0].new, versions[1].new)], against)
