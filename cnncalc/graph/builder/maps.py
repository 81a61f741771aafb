"""Ops on maps: padding, pooling to a size, and trading channels for space."""

from collections.abc import Sequence
from functools import lru_cache

from cnncalc.graph.op import Op, PaddingMode
from cnncalc.graph.ops.layout import ChannelShuffle
from cnncalc.graph.ops.pool import AdaptiveAvgPool, AdaptiveMaxPool
from cnncalc.graph.ops.reduce import GlobalAvgPool, GlobalMaxPool
from cnncalc.graph.ops.resize import Pad, PixelShuffle, PixelUnshuffle
from cnncalc.graph.tensor import CHANNEL, SPATIAL, Shape, TensorType

Margins = tuple[tuple[int, int], ...]  # before and after each axis; a negative one cuts


def _is_map(source: TensorType, rank: int) -> bool:
    return source.roles[1:] == CHANNEL + SPATIAL * rank


def border(margins: Margins, mode: PaddingMode = "zeros", value: float = 0) -> Pad | None:
    """The spec language's `pad`, if it can add these margins to a channels-first map."""
    if not 2 < len(margins) < 6 or any(map(any, margins[:2])):
        return None
    return None if mode == "zeros" and (value or min(map(min, margins)) < 0) else Pad(margins[2:], mode)


@lru_cache(maxsize=1024)
def pad(source: TensorType, margins: Margins, mode: PaddingMode, value: float = 0) -> Pad | None:
    """In the mode "zeros" it fills with `value`. None if another mode pads more than the axes after the first two."""
    if mode != "zeros":
        return border(margins, mode)
    on_map = border(margins, mode, value) if _is_map(source, len(margins) - 2) else None
    return on_map or Pad(margins, every_axis=True, value=float(value))


@lru_cache(maxsize=1024)
def adaptive_pool(statistic: str, source: TensorType, rank: int, size: Shape) -> Op:
    """The "mean" or the "max" over the last `rank` axes, to a `size`. Pooling a map to one unit is global pooling."""
    if set(size) == {1} and _is_map(source, rank):
        return (GlobalMaxPool if statistic == "max" else GlobalAvgPool)(True)
    return (AdaptiveMaxPool if statistic == "max" else AdaptiveAvgPool)(size)


def depth_to_space(channels: int, scale: int, by_position: bool = True) -> Sequence[Op]:
    """`by_position` is TensorFlow's order, with the channels of a position together; PyTorch's is by channel."""
    shuffles = by_position and channels > scale**2
    return [ChannelShuffle(scale**2), PixelShuffle(scale)] if shuffles else [PixelShuffle(scale)]


def space_to_depth(channels: int, scale: int, by_position: bool = True) -> Sequence[Op]:
    shuffles = by_position and channels > 1
    return [PixelUnshuffle(scale), ChannelShuffle(channels)] if shuffles else [PixelUnshuffle(scale)]
