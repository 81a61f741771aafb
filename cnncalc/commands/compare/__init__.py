"""`cnncalc.compare`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cnncalc.analysis.footprint import Conditions
from cnncalc.analysis.options import read_batch, read_conditions
from cnncalc.analysis.report import Report
from cnncalc.errors import Error
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve_all, several

if TYPE_CHECKING:
    from cnncalc.commands.compare.result import Comparison


def compare(
    models: Sequence[ModelLike],
    input: InputLike = None,
    batch: int = 1,
    args: ArgsLike = None,
    device: str = "cuda",
    precision: str = "fp32",
    optimizer: str = "sgd",
) -> "Comparison":
    """Several models side by side."""
    from cnncalc.commands.compare.result import Comparison

    if len(several(models)) < 2:
        raise Error(
            "compare needs two or more models", "for example, cnncalc compare vgg16 resnet50; in Python, a list"
        )
    return Comparison(read_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))


def read_reports(
    models: Sequence[ModelLike], input: InputLike, batch: int, args: ArgsLike, conditions: Conditions
) -> list[Report]:
    return [Report.of(model, read_batch(batch), conditions) for model in resolve_all(models, input, args)]
