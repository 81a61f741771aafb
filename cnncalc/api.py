"""The Python API. The commands are thin wrappers over it, and torch is imported only by the functions that need it."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cnncalc.analysis.cost import count
from cnncalc.analysis.footprint import FULL, Conditions
from cnncalc.analysis.report import Report
from cnncalc.errors import Error, require_torch
from cnncalc.options import read_batch, read_conditions
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve, resolve_all, several
from cnncalc.units import Quantity

if TYPE_CHECKING:
    from torch import nn

    from cnncalc.analysis.comparison import Comparison
    from cnncalc.analysis.diff import Diff
    from cnncalc.measured.findings import Verification
    from cnncalc.measured.rows import Profile
    from cnncalc.measured.settings import Progress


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
    from cnncalc.analysis.comparison import Comparison

    if len(several(models)) < 2:
        raise Error(
            "compare needs two or more models", "for example, cnncalc compare vgg16 resnet50; in Python, a list"
        )
    return Comparison(_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))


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
    return Diff(*_reports(models, input, batch, args, read_conditions(device, precision, optimizer)))


def build(model: ModelLike, input: InputLike = None, args: ArgsLike = None) -> "nn.Module":
    """A trainable, He-initialised module with submodules named as the layers are. A PyTorch model gives its own."""
    resolved = resolve(model, input, args)
    if own := getattr(resolved, "module", None):
        module: nn.Module = own()
        return module
    graph = resolved.graph()
    require_torch()
    from cnncalc.runtime.build import exact_network
    from cnncalc.runtime.device import Cpu, explaining_refusals, require_memory

    with explaining_refusals(f"build {graph.name}", "cnncalc.analyze gives its figures without building it"):
        require_memory(Cpu(), FULL * count(graph).totals.params)
        return exact_network(graph)


def verify(model: ModelLike, input: InputLike = None, batch: int = 1, args: ArgsLike = None) -> "Verification":
    """Runs the model in PyTorch, and checks every analytic figure against what really happens."""
    resolved = resolve(model, input, args)
    report = Report(resolved.graph(read_batch(batch)))
    require_torch()
    from cnncalc.runtime.verify import verify_model

    return verify_model(resolved, report)


def profile(
    model: "ModelLike | Sequence[ModelLike] | None" = None,
    device: str | None = None,
    *,
    input: InputLike = None,
    args: ArgsLike = None,
    precision: str | Sequence[str] | None = None,
    batch: int | str | Sequence[int] | None = None,
    mode: str | None = None,
    layout: str | None = None,
    max_time: Quantity = None,
    layers: bool | None = None,
    train_step: bool | None = None,
    optimizer: str | None = None,
    weight_decay: float | None = None,
    clip_norm: float | None = None,
    clip_value: float | None = None,
    max_latency: Quantity = None,
    max_memory: Quantity = None,
    baseline: str | os.PathLike[str] | None = None,
    max_slowdown: str | None = None,
    progress: "Progress | None" = None,
) -> "Profile":
    """Times real passes of one model or several.

    An option left as None comes from the baseline, from `[tool.cnncalc]` or from the kind of device.
    PyTorch's flags and random state are left as they were. After Ctrl-C it returns the rows that had finished.
    """
    options = dict(locals())
    from cnncalc.measured.plan import Plan

    plan = Plan(several(model), input, args, options)
    require_torch()
    from cnncalc.runtime.profiling import Profiler

    return Profiler(plan, progress).run()


def _reports(
    models: Sequence[ModelLike], input: InputLike, batch: int, args: ArgsLike, conditions: Conditions
) -> list[Report]:
    return [Report.of(model, read_batch(batch), conditions) for model in resolve_all(models, input, args)]
