"""The Python API of the calculator. The commands are thin wrappers over it."""

from collections.abc import Sequence

from cnncalc.analysis.report import Comparison, Report
from cnncalc.errors import Error
from cnncalc.graph.op import Count
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve, resolve_all
from cnncalc.spec.typed import read_value
from cnncalc.spec.values import read_as


def read_batch(batch: object) -> int:
    return int(read_as(Count, read_value(batch), "batch"))


def analyze(
    model: ModelLike, input: InputLike = None, batch: int = 1, args: ArgsLike = None, device: str = "cuda"
) -> Report:
    """Shapes, receptive fields, parameters and MACs of one model, without running it."""
    return Report(resolve(model, input, args).graph(read_batch(batch)))


def compare(
    models: Sequence[ModelLike], input: InputLike = None, batch: int = 1, args: ArgsLike = None, device: str = "cuda"
) -> Comparison:
    """Several models side by side."""
    if isinstance(models, str) or len(models) < 2:
        raise Error("compare needs two or more models", "for example, cnncalc compare vgg16 resnet50")
    return Comparison([Report(model.graph(read_batch(batch))) for model in resolve_all(models, input, args)])
