"""A field for each channel, where they differ.

A tensor's field covers all its channels. That is exact until a slice picks channels out of a concat of unlike
branches, as ShuffleNet does; only such networks pay for this.
"""

from itertools import product
from math import prod
from typing import NamedTuple

from cnncalc.graph.field import Field, merge
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import Lanes
from cnncalc.graph.ops.conv import Convolution
from cnncalc.graph.ops.dense import Linear
from cnncalc.graph.ops.layout import Reshaping, Slice, Transposing
from cnncalc.graph.ops.merge import Concat
from cnncalc.graph.ops.resize import PixelUnshuffle
from cnncalc.graph.tensor import BATCH, CHANNEL, Shape, TensorType

_MAX_LANES = 65_536


class _Spread(NamedTuple):
    """The lanes lie along a run of neighbouring axes: one, or several while a reshape has the channels split up."""

    axes: range
    lanes: Lanes


def _along_channels(type: TensorType) -> range:
    return range(type.channel_axis, type.channel_axis + 1)


class ChannelFields:
    def __init__(self, fields: dict[Tensor, Field]) -> None:
        self.fields = fields
        self.uneven: dict[Tensor, _Spread | None] = {}  # None: they may differ, but there is no telling how

    def refine(self, node: Node, field: Field) -> Field:
        """`field` is the node's as if its inputs were even."""
        if (self.uneven.keys().isdisjoint(node.inputs) and not self._parts_lanes(node, field)) or _mixes_all(node):
            return field
        routed = self._route(node)
        if routed is None:
            self.uneven.update(dict.fromkeys(node.outputs))
            return field.lost() if _picks(node) else field
        op, inputs, outputs = node.facts[:3]
        distinct = {id(lane): lane for lane in routed.lanes}  # far quicker than hashing each
        moved = {key: op.field([lane] * len(inputs), inputs, outputs[0]) for key, lane in distinct.items()}
        if len(set(moved.values())) > 1:
            self.uneven[node.output] = _Spread(routed.axes, [moved[id(lane)] for lane in routed.lanes])
        return merge(moved.values()) if field.known or op.kind != "conv" else field

    def _parts_lanes(self, node: Node, field: Field) -> bool:
        """Whether it gives uneven channels from even inputs."""
        if not isinstance(node.op, Concat):
            return isinstance(node.op, PixelUnshuffle)
        axis = node.output.type.axis(node.op.axis)
        return len({self.fields[t] for t in node.inputs}) > 1 and all(track.axis != axis for track in field.tracks)

    def _route(self, node: Node) -> _Spread | None:
        op, inputs, outputs = node.facts[:3]
        if len(outputs) > 1 or any(not type.shape or type.channels > _MAX_LANES for type in (*inputs, *outputs)):
            return None
        spreads = [
            self.uneven[tensor]
            if tensor in self.uneven
            else _Spread(_along_channels(tensor.type), [self.fields[tensor]] * tensor.type.channels)
            for tensor in node.inputs
        ]
        known = [spread for spread in spreads if spread]
        if len(known) < len(spreads):
            return None
        if isinstance(op, Reshaping):
            return _reshaped(known[0], inputs[0].shape, outputs[0].shape)
        if isinstance(op, Transposing):
            return _transposed(known[0], inputs[0].shape, list(op.full_order(inputs[0])))
        is_depthwise = isinstance(op, Convolution) and op.groups == op.out == inputs[0].shape[1]
        is_plain = all(spread.axes == _along_channels(type) for spread, type in zip(known, inputs))
        if (is_depthwise and is_plain) or (op.kind == "copy" and op.name in ("contiguous", "clone", "cast")):
            return known[0]
        lanes = op.route([spread.lanes for spread in known], inputs, outputs[0]) if is_plain else None
        return _Spread(_along_channels(outputs[0]), lanes) if lanes and len(lanes) == outputs[0].channels else None


def _mixes_all(node: Node) -> bool:
    op = node.op
    if isinstance(op, Convolution):
        return op.groups == 1
    return isinstance(op, Linear) and node.facts.inputs[0].roles.endswith(CHANNEL)


def _picks(node: Node) -> bool:
    source = node.facts.inputs[0]
    is_of_samples = isinstance(node.op, Slice) and source.roles[source.axis(node.op.axis)] == BATCH
    return is_of_samples or node.op.picks_channels(node.facts.inputs)


def _reshaped(spread: _Spread, old: Shape, new: Shape) -> _Spread | None:
    before = prod(old[: spread.axes.start])
    start = next((axis for axis in reversed(range(len(new))) if prod(new[:axis]) == before), None)
    if start is not None:
        for stop in range(start + 1, len(new) + 1):
            if prod(new[start:stop]) == len(spread.lanes):
                return _Spread(range(start, stop), spread.lanes)
    return None


def _transposed(spread: _Spread, shape: Shape, order: list[int]) -> _Spread | None:
    inner = [axis for axis in order if axis in spread.axes]
    start = order.index(inner[0])
    if order[start : start + len(inner)] != inner:
        return None
    gaps = {axis: prod(shape[axis + 1 : spread.axes.stop]) for axis in inner}
    offsets = product(*(range(0, shape[axis] * gaps[axis], gaps[axis]) for axis in inner))
    return _Spread(range(start, start + len(inner)), [spread.lanes[sum(offset)] for offset in offsets])
