"""The receptive field of every tensor."""

from functools import lru_cache
from typing import NamedTuple

from cnncalc.graph.field import Field, merge
from cnncalc.graph.network import Graph, Node, Tensor
from cnncalc.graph.op import Lanes
from cnncalc.graph.reach import Reach

_MAX_LANES = 65_536


class Extent(NamedTuple):
    """A field in figures, per spatial axis of the input."""

    span: tuple[int, ...]
    span_min: tuple[int, ...]
    stride: tuple[float, ...]  # an int where it is whole


def trace_fields(graph: Graph) -> dict[Tensor, Field]:
    fields = {tensor: Field.of_input(index, tensor.type) for index, tensor in enumerate(graph.inputs)}
    channels = (
        _ChannelFields(fields) if any(node.op.picks_channels(node.facts.inputs) for node in graph.nodes) else None
    )
    for node in graph.nodes:
        _, inputs, outputs, *_ = node.facts
        field = node.op.field([fields[tensor] for tensor in node.inputs], inputs, outputs[0])
        if channels:
            field = channels.refine(node, field)
        for tensor in node.outputs:
            fields[tensor] = field
    return fields


class _ChannelFields:
    """A field for each channel, where they differ.

    A tensor's field covers all its channels. That is exact until a slice picks channels out of a concat of unlike
    branches, as ShuffleNet does; only such networks pay for this.
    """

    def __init__(self, fields: dict[Tensor, Field]) -> None:
        self.fields = fields
        self.uneven: dict[Tensor, Lanes | None] = {}  # None: they may differ, but there is no telling how

    def refine(self, node: Node, field: Field) -> Field:
        if len({self.fields[t] for t in node.inputs}) <= 1 and self.uneven.keys().isdisjoint(node.inputs):
            return field
        routed = self._route(node)
        if routed is None:
            self.uneven.update(dict.fromkeys(node.outputs))
            return field.lost() if node.op.picks_channels(node.facts.inputs) else field
        _, inputs, outputs, *_ = node.facts
        moved = {lane: node.op.field([lane] * len(inputs), inputs, outputs[0]) for lane in set(routed)}
        if len(moved) > 1:
            self.uneven[node.output] = [moved[lane] for lane in routed]
        return merge(moved.values())

    def _route(self, node: Node) -> Lanes | None:
        if len(node.outputs) > 1 or any(t.type.channels > _MAX_LANES for t in (*node.inputs, node.output)):
            return None
        lanes = [self.uneven.get(tensor, [self.fields[tensor]] * tensor.type.channels) for tensor in node.inputs]
        known = [found for found in lanes if found is not None]
        return node.op.route(known, node.facts.inputs, node.output.type) if len(known) == len(lanes) else None


def extent_of(tensor: Tensor, field: Field) -> Extent | None:
    """None where no local path arrives, where it is not known, and for a vector, which has no positions."""
    return _extent(field) if len(tensor.type.shape) > 2 else None


@lru_cache(maxsize=4096)
def _extent(field: Field) -> Extent | None:
    rank = max((track.input_axis + 1 for track in field.tracks), default=0)
    reaches = [[track.reach for track in field.tracks if track.input_axis == axis] for axis in range(rank)]
    if not reaches or not all(reach.spans for axis in reaches for reach in axis):
        return None
    return Extent(
        tuple([max([max(reach.spans) for reach in axis]) for axis in reaches]),
        tuple([max([min(reach.spans) for reach in axis]) for axis in reaches]),
        tuple([max([_stride(reach) for reach in axis]) for axis in reaches]),
    )


def _stride(reach: Reach) -> float:
    return reach.step / reach.period if reach.step % reach.period else reach.step // reach.period


def last_with_field(graph: Graph, fields: dict[Tensor, Field]) -> Tensor | None:
    """The tensor whose field stands for the network's: the last with one on the way to the first output.

    The search stops at a map whose field is unknown, since that of an earlier layer would be too small.
    """
    needed = {next(iter(graph.outputs.values()))}
    for node in reversed(graph.nodes):
        for tensor in needed.intersection(node.outputs):
            if extent_of(tensor, fields[tensor]) or (not fields[tensor].known and len(tensor.type.shape) > 2):
                return tensor
            needed.update(node.inputs)
    return None
