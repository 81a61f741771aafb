"""Settings of imported ops that change values and no figure. Each is kept here, or its op is marked as omitting it."""

from copy import copy
from functools import lru_cache
from typing import TypeVar

from cnncalc.graph.op import Op, internal
from cnncalc.graph.ops.activation import Dropout, Identity
from cnncalc.graph.ops.foreign import Pointwise

AnyOp = TypeVar("AnyOp", bound=Op)


class Offset(Pointwise):  # type: ignore[misc]
    """x plus the number `by`, whether the model wrote it as a sum or as a difference."""

    by: float = internal(default=0.0)


class OtherDropout(Dropout):
    """Drops whole channels, or keeps the variance."""

    module: str = internal(default="")  # its class in torch.nn


class Noise(Identity):
    """Adds noise or augments the data, in training only."""


@lru_cache(maxsize=1024)
def omitting(op: AnyOp, setting: str | None) -> AnyOp:
    """An op that has the figures of `op`, but whose values depend on a `setting` that it cannot hold, if one is named.

    It can be counted and timed, but not exported or built.
    """
    if not setting:
        return op
    marked = copy(op)
    vars(marked)["omitted"] = setting
    return marked


def omission(op: Op) -> str | None:
    return vars(op).get("omitted")
