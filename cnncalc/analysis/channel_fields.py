"""A field for each channel, where they differ.

A tensor's field covers all its channels. That is exact until a slice picks channels out of a concat of unlike
branches, as ShuffleNet does; only such networks pay for this.
"""

from functools import cached_property, lru_cache
from math import prod

from cnncalc.graph.field import Field, merge
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import BoundOp, Channelwise, Op
from cnncalc.graph.ops.conv import Convolution
from cnncalc.graph.ops.dense import Linear
from cnncalc.graph.ops.layout import Permute, Reshaping, Slice
from cnncalc.graph.ops.merge import Concat, Elementwise
from cnncalc.graph.ops.resize import PixelUnshuffle
from cnncalc.graph.tensor import CHANNEL, Shape, TensorType, Types

_PARTING = Concat, PixelUnshuffle  # the ops that can make even channels uneven
_MAX_LANES = 65_536
_MAX_KINDS = 256  # of field among one tensor's lanes


class _Spread:
    """The lanes lie along a run of neighbouring axes: one, or several while a reshape has the channels split up.

    `_spread_of` makes equal ones one object, so that they can be keys by identity.
    """

    def __init__(self, axes: range, palette: tuple[Field, ...], codes: bytes) -> None:
        self.axes = axes
        self.palette = palette
        self.codes = codes  # for each lane, its place in the palette

    @cached_property
    def merged(self) -> Field:
        return merge(self.palette)

    def along(self, axes: range) -> "_Spread":
        return _spread_of(axes, self.palette, self.codes)


_spread_of = lru_cache(maxsize=1024)(_Spread)


def _along_channels(type: TensorType) -> range:
    return range(type.channel_axis, type.channel_axis + 1)


class ChannelFields:
    def __init__(self, fields: dict[Tensor, Field]) -> None:
        self.fields = fields
        self.uneven: dict[Tensor, _Spread | None] = {}  # None: they may differ, but there is no telling how

    def refine(self, node: Node, field: Field) -> Field:
        """`field` is the node's as if its inputs were even."""
        is_uneven = not self.uneven.keys().isdisjoint(node.inputs)
        if _mixes_all(node) if is_uneven else not (isinstance(node.op, _PARTING) and self._parts_lanes(node, field)):
            return field
        routed = _route(node.facts, *map(self._spread, node.inputs))
        if routed is None:
            self.uneven.update(dict.fromkeys(node.outputs))
            return field.lost() if _picks(node, self.fields[node.inputs[0]]) else field
        if len(routed.palette) > 1:
            self.uneven[node.output] = routed
        return routed.merged if field.known or node.op.kind != "conv" else field

    def _parts_lanes(self, node: Node, field: Field) -> bool:
        """Whether it gives uneven channels from even inputs."""
        if not isinstance(node.op, Concat):
            return True
        axis = node.output.type.axis(node.op.axis)
        return len({self.fields[t] for t in node.inputs}) > 1 and all(track.axis != axis for track in field.tracks)

    def _spread(self, tensor: Tensor) -> _Spread | None:
        type = tensor.type
        if tensor in self.uneven or not type.shape or type.channels > _MAX_LANES:
            return self.uneven.get(tensor)
        return _spread_of(_along_channels(type), (self.fields[tensor],), bytes(type.channels))


@lru_cache(maxsize=1024)
def _route(facts: BoundOp, *spreads: _Spread | None) -> _Spread | None:
    """The lanes of a node's output, from those of its inputs."""
    op, inputs, outputs = facts.op, facts.inputs, facts.outputs
    known = [spread for spread in spreads if spread]
    if len(known) < len(spreads) or len(outputs) > 1 or not outputs[0].shape or outputs[0].channels > _MAX_LANES:
        return None
    uneven = [spread for spread in known if len(spread.palette) > 1]
    if isinstance(op, Elementwise) and len(uneven) == 1 and inputs[known.index(uneven[0])].shape == outputs[0].shape:
        (read,) = uneven  # the others may broadcast, as a gate does
        operands = [[lane if spread is read else spread.palette[0] for spread in known] for lane in read.palette]
    elif found := _lanes_read(op, known, inputs, outputs[0]):
        read, operands = found, [[lane] * len(inputs) for lane in found.palette]
    else:
        return None
    moved = [op.field(fields, inputs, outputs[0]) for fields in operands]
    palette = tuple(dict.fromkeys(moved))
    return _spread_of(read.axes, palette, read.codes.translate(bytes(map(palette.index, moved)).ljust(_MAX_KINDS)))


def _lanes_read(op: Op, spreads: list[_Spread], inputs: Types, output: TensorType) -> _Spread | None:
    """What each output lane reads, before the op moves it in space."""
    if isinstance(op, Reshaping):
        return _reshaped(spreads[0], inputs[0].shape, output.shape)
    if isinstance(op, Permute):
        return _transposed(spreads[0], inputs[0].shape, list(op.full_order(inputs[0])))
    if op.name in ("contiguous", "clone", "cast"):
        return spreads[0]
    if not all(spread.axes == _along_channels(source) for spread, source in zip(spreads, inputs)):
        return None
    is_depthwise = isinstance(op, Convolution) and op.groups == op.out == inputs[0].shape[1]
    if is_depthwise or type(op).route is Channelwise.route:
        return spreads[0].along(_along_channels(output))
    lanes = op.route([[spread.palette[code] for code in spread.codes] for spread in spreads], inputs, output) or []
    distinct = {id(lane): lane for lane in lanes}  # far quicker than hashing each
    palette = tuple(dict.fromkeys(distinct.values()))
    if len(lanes) != output.channels or len(palette) > _MAX_KINDS:
        return None
    places = {key: palette.index(lane) for key, lane in distinct.items()}
    return _spread_of(_along_channels(output), palette, bytes([places[id(lane)] for lane in lanes]))


def _mixes_all(node: Node) -> bool:
    op = node.op
    if isinstance(op, Convolution):
        return op.groups == 1
    return isinstance(op, Linear) and node.facts.inputs[0].roles.endswith(CHANNEL)


def _picks(node: Node, field: Field) -> bool:
    """Whether it keeps a part of something other than the image."""
    if isinstance(node.op, Slice):
        axis = node.output.type.axis(node.op.axis)
        return all(track.axis != axis for track in field.tracks)
    return node.op.picks_channels(node.facts.inputs)


def _reshaped(spread: _Spread, old: Shape, new: Shape) -> _Spread | None:
    before = prod(old[: spread.axes.start])
    start = next((axis for axis in reversed(range(len(new))) if prod(new[:axis]) == before), None)
    if start is not None:
        for stop in range(start + 1, len(new) + 1):
            if prod(new[start:stop]) == len(spread.codes):
                return spread.along(range(start, stop))
    return None


def _transposed(spread: _Spread, shape: Shape, order: list[int]) -> _Spread | None:
    inner = [axis for axis in order if axis in spread.axes]
    start = order.index(inner[0])
    if order[start : start + len(inner)] != inner:
        return None
    gaps = {axis: prod(shape[axis + 1 : spread.axes.stop]) for axis in inner}
    offsets = [0]
    for axis in inner:
        offsets = [offset + step for offset in offsets for step in range(0, shape[axis] * gaps[axis], gaps[axis])]
    return _spread_of(
        range(start, start + len(inner)), spread.palette, bytes([spread.codes[offset] for offset in offsets])
    )
