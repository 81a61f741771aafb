"""Ops for the rows of the table of functions: on tensors, with a number, with a parameter, and over axes."""

from functools import lru_cache

from cnncalc.graph.builder.layout import spec_axis
from cnncalc.graph.op import SPEC_OPS, Op, omitting
from cnncalc.graph.ops.activation import Scale, Shift, Softmax
from cnncalc.graph.ops.merge import Offset, Pointwise, Reciprocal
from cnncalc.graph.ops.norm import NamedNorm
from cnncalc.graph.ops.reduce import GlobalAvgPool, Max, Mean, Reduce, Reduction
from cnncalc.graph.ops.tokens import PositionEmbedding
from cnncalc.graph.tensor import CHANNEL, SPATIAL, TOKEN, TOKENS, Shape, TensorType


def pointwise(function: str) -> Op:
    """The spec language's op for a function, where it has one."""
    return SPEC_OPS[function]() if function in SPEC_OPS else Pointwise(function)


@lru_cache(maxsize=4096, typed=True)
def with_number(function: str, number: float, number_first: bool = False) -> Op:
    """A function of a tensor of floats and a plain number, which is part of the op and takes no memory."""
    if function == "add" or (function == "subtract" and not number_first):
        return Offset(function, by=number if function == "add" else -number)
    if function == "multiply":
        return Scale(number)
    if function == "divide" and number_first:
        return omitting(Reciprocal("reciprocal"), None if number == 1 else "a numerator")
    if function == "divide" and number:
        return Scale(1 / number)
    return Pointwise("rpow" if function == "pow" and number_first else function, omitted="a constant")


def is_per_channel(shape: Shape, source: TensorType, axis: int) -> bool:
    """Whether a tensor of `shape` broadcasts with `source` as one value for each unit along `axis`."""
    rank = len(source.shape)
    return (1,) * (rank - len(shape)) + shape == (1,) * axis + (source.shape[axis],) + (1,) * (rank - axis - 1)


@lru_cache(maxsize=1024)
def with_parameter(function: str, source: TensorType, shape: Shape, for_export: bool = False) -> Op | None:
    """The layer that holds a parameter of `shape` and adds it or multiplies by it, if the spec language has one.

    A reader takes only a layer scale or a position embedding of tokens. An export takes all that compute the same.
    """
    if source.shape and (for_export or CHANNEL in source.roles) and is_per_channel(shape, source, source.channel_axis):
        if function == "multiply":
            return Scale()
        if function == "add" and for_export:
            return Shift()
    if for_export:
        shape = (1,) * (len(source.shape) - len(shape)) + shape
    if function == "add" and shape == (1, *source.shape[1:]) and (for_export or source.roles == TOKENS):
        return PositionEmbedding()
    return None


@lru_cache(maxsize=1024)
def softmax(function: str, source: TensorType, axes: tuple[int, ...]) -> Op:
    """Any function of the softmax family."""
    return (
        Softmax(spec_axis(source, axes[0])) if function == "softmax" and len(axes) == 1 else NamedNorm(function, axes)
    )


@lru_cache(maxsize=1024)
def reduction(function: str, source: TensorType, axes: tuple[int, ...], keep: bool) -> Reduction:
    """The op for a reduction of `source`: the spec language's, where it has one."""
    if axes and (in_spec := {"mean": Mean, "max": Max}.get(function)):
        if axes == source.axes(SPATIAL):
            return GlobalAvgPool(keep) if function == "mean" else Max("space", keep)
        if axes == source.axes(TOKEN) == (1,):
            return in_spec("tokens", keep)
        if axes == source.axes(CHANNEL) and keep:
            return in_spec("channels")
    return Reduce(function, axes, keep)
