"""`cnncalc.profile`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cnncalc.common.units import Quantity
from cnncalc.errors import require_torch
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, several

if TYPE_CHECKING:
    from cnncalc.commands.profile.result import Profile
    from cnncalc.commands.profile.settings import Progress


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
    from cnncalc.commands.profile.plan import Plan

    plan = Plan(several(model), input, args, options)
    require_torch()
    from cnncalc.commands.profile.run import Profiler

    return Profiler(plan, progress).run()
