"""The options of a training step."""

from typing import Literal, NamedTuple

Optimizer = Literal["sgd", "adamw"]


class StepOptions(NamedTuple):
    optimizer: Optimizer = "sgd"
    weight_decay: float = 1e-4
    clip_norm: float | None = None
    clip_value: float | None = None
