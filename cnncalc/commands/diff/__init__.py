"""`cnncalc.diff`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cnncalc.analysis.options import read_conditions
from cnncalc.commands.compare import read_reports
from cnncalc.errors import Error
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, several

if TYPE_CHECKING:
    from cnncalc.analysis.diff import Diff


def diff(
    models: Sequence[ModelLike],
    input: InputLike = None,
    batch: int = 1,
    args: ArgsLike = None,
    device: str = "cuda",
    precision: str = "fp32",
    optimizer: str = "sgd",
) -> "Diff":
    """The layers added, removed and changed from the first of two models to the second."""
    from cnncalc.analysis.diff import Diff

    if len(several(models)) != 2:
        raise Error("a diff is of exactly two models", "cnncalc compare old.yaml new.yaml --diff; in Python, a list")
    return Diff(*read_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))
