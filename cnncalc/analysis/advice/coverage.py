"""Which rows and columns of each tensor are read. Boxes here are keyed by the axes of the tensor.

An op that cannot be followed reads everything. So a unit may count as read when it is not, but never the other way.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from cnncalc.analysis.tracing import MAX_RUNS, Box, as_sampling, field_through, sampled, trace_back, unpadded
from cnncalc.graph.field import Field
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.ops.merge import Concat, Elementwise
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.graph.window import Sampling


def coverage(nodes: Sequence[Node], wanted: Mapping[Tensor, Box], filled: Collection[Node] = ()) -> dict[Tensor, Box]:
    """What the `wanted` units read of each tensor. The `filled` layers read between their dilated taps too."""
    return trace_back(nodes, wanted, lambda node, index, box: read_by(node, box, index, node in filled), most_boxes=1)


def read_by(node: Node, wanted: Box, index: int = 0, filled: bool = False) -> Box:
    """What a node reads of one input to give the `wanted` part of its output."""
    if index >= len(node.inputs) or len(node.outputs) > 1 or not (wanted or isinstance(node.op, Sliding)):
        return {}
    box = {}
    for axis, output_axis, sampling in _samplings(node, index, filled):
        size, output_size = node.inputs[index].type.shape[axis], node.output.type.shape[output_axis]
        read = list(islice(sampled(wanted.get(output_axis, [(0, output_size - 1)]), sampling), MAX_RUNS + 1))
        if len(read) <= MAX_RUNS and (runs := unpadded(read, size, node.op.border_mode())) != [(0, size - 1)]:
            box[axis] = runs
    return box


def _samplings(node: Node, index: int, filled: bool) -> Iterator[tuple[int, int, Sampling]]:
    """An axis of the input, the axis of the output that runs along it, and which units the latter reads."""
    op: Any = node.op
    inputs = node.facts.inputs
    if filled:
        op = replace(op, kernel=tuple(window.span for window in op.windows(inputs[0])), dilation=(1,))
    if samplings := op.samplings(inputs):
        yield from ((axis, axis, sampling) for axis, sampling in enumerate(samplings, 2) if sampling)
    elif len(inputs) == 1 or isinstance(op, Elementwise | Concat):
        tracks = Field.of_input(0, inputs[index]).tracks
        field = field_through(node, index, tracks)
        for track in () if field.is_global else field.tracks:
            if not track.packing:
                yield tracks[track.input_axis].axis, track.axis, as_sampling(track.reach)
