"""Ops that rearrange, select and join values, and the roles that they leave on the axes."""

from collections.abc import Sequence
from functools import lru_cache

from cnncalc.graph.op import Axis, Op
from cnncalc.graph.ops.layout import Flatten, Permute, Repack, Reshape, Slice, View
from cnncalc.graph.tensor import BATCH, CHANNEL, SPATIAL, TOKEN, TOKENS, UNKNOWN, VECTOR, Shape, TensorType


def spec_axis(source: TensorType, axis: int) -> Axis:
    """A position in the full shape, as a spec names it."""
    if axis == source.roles.find(CHANNEL):
        return "channels"
    return axis - 1 if axis else -len(source.shape)


def _regrouped(roles: str, count: int) -> str:
    """The roles of `count` axes that hold the values of axes with `roles`."""
    if len(roles) == count == 1:
        return roles
    if set(roles) <= {SPATIAL, TOKEN}:
        return TOKEN if count == 1 else SPATIAL * count
    if BATCH in roles or CHANNEL not in roles or (count > 1 and set(roles) - {CHANNEL, UNKNOWN}):
        return UNKNOWN * count
    return CHANNEL.rjust(count, UNKNOWN)


def _reshaped_roles(source: TensorType, shape: Shape, batch: int) -> str:
    """Axes are matched in runs that hold the same number of values. Those of size 1 go by their place."""
    if shape == source.shape:
        return source.roles
    if source.roles == VECTOR and len(shape) > 3 and shape[0] == source.shape[0] and source.channels not in shape:
        return VECTOR + SPATIAL * (len(shape) - 2)  # a vector is unfolded into a map, as in a generator
    old = [(size, role) for size, role in zip(source.shape, source.roles) if size != 1 and 0 not in shape]
    new = [axis for axis, size in enumerate(shape) if size != 1]
    roles = [UNKNOWN] * len(shape)
    while old:
        (size, old_roles), axes, filled = old.pop(0), [], 1
        while filled != size:
            if filled < size:
                axes.append(new.pop(0))
                filled *= shape[axes[-1]]
            else:
                more, role = old.pop(0)
                size, old_roles = size * more, old_roles + role
        for axis, role in zip(axes, _regrouped(old_roles, len(axes))):
            roles[axis] = role
    if shape[:1] == (batch,) and BATCH not in roles and roles[0] == UNKNOWN and set(source.roles) != {UNKNOWN}:
        roles[0] = BATCH
    if roles[:1] == [BATCH] and len(shape) > 1 and CHANNEL not in roles:
        channels = source.channels if source.shape else None
        if len(shape) == 2 or (shape[1] == 1 == channels and source.channel_axis == 1):
            roles[1] = CHANNEL
        elif shape[-1] == 1 == channels:
            roles[-1] = CHANNEL
    if "".join(roles[:2]) == VECTOR and all(size == 1 or role == SPATIAL for size, role in zip(shape[2:], roles[2:])):
        roles[2:] = SPATIAL * (len(shape) - 2)
    return "".join(roles)


@lru_cache(maxsize=4096)
def reshape(source: TensorType, shape: Shape, batch: int, copies: bool = False) -> Op:
    """A reshape whose roles are worked out. It `copies` if the values do not lie in memory in their order."""
    result = TensorType(shape, _reshaped_roles(source, shape, batch), source.dtype)
    return Repack(result) if copies else view(source, result)


def view(source: TensorType, result: TensorType) -> Op:
    """A reshape whose roles are given: the spec language's op where that gives the same ones."""
    shape = result.shape
    if min(len(shape), len(source.shape)) > 1 and source.roles[0] == BATCH and shape[0] == source.shape[0]:
        op = Flatten() if len(shape) == 2 < len(source.shape) else Reshape(shape[1:])
        if 0 not in shape and op.infer((source,)) == result:
            return op
    return View(result)


@lru_cache(maxsize=4096)
def channels_first(source: TensorType) -> Op | None:
    """The view that an op needs if it takes axis 1 for channels whatever that held. None if they are there already."""
    if len(source.shape) < 2 or source.channel_axis == 1:
        return None
    first = BATCH if source.roles[0] == BATCH else UNKNOWN
    return View(source._replace(roles=first + CHANNEL + SPATIAL * (len(source.shape) - 2)))


def transpose(order: Sequence[int]) -> Permute:
    if order and order[0] == 0:
        return Permute(tuple(axis - 1 for axis in order[1:]))
    return Permute(tuple(order), counts_batch=True)


@lru_cache(maxsize=4096)
def select(source: TensorType, axis: int, start: int, stop: int, step: int) -> Op | None:
    """Keeps a rising range of one or more units along an axis. None if that is all of them."""
    if len(range(start, stop, step)) == source.shape[axis]:
        return None
    return Slice(start, stop, spec_axis(source, axis), step)


def concat_inputs(pieces: Sequence[TensorType]) -> list[TensorType]:
    """The type to view each piece as. The result takes the roles of the first, so that gets the best known ones."""
    roles = min((piece.roles for piece in pieces), key=lambda roles: roles.count(UNKNOWN))
    return [
        piece._replace(roles=roles)
        if len(piece.roles) == len(roles) and (index == 0 or {piece.roles, roles} == {TOKENS, VECTOR + SPATIAL})
        else piece
        for index, piece in enumerate(pieces)
    ]
