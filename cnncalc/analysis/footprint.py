"""What each node allocates, reads and keeps, in bytes, under a given precision and device."""

from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

from cnncalc.graph.gradients import Operands, needs_of
from cnncalc.graph.network import Graph
from cnncalc.graph.op import BoundOp
from cnncalc.graph.saving import NOTHING, TrainingContext
from cnncalc.graph.storage import in_place_nodes
from cnncalc.graph.tensor import is_float

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Optimizer = Literal["sgd", "adamw", "none"]
DeviceKind = Literal["cuda", "cpu"]

FULL, HALF = 4, 2
_INTEGER_WIDTHS = {"bool": 1} | {f"{sign}int{8 * width}": width for sign in ("", "u") for width in (1, 2, 4, 8)}


class Conditions(NamedTuple):
    """Half precision is mixed, as under autocast: weights, their gradients and the network's inputs stay FP32."""

    device: DeviceKind = "cuda"
    precision: Precision = "fp32"
    optimizer: Optimizer = "sgd"

    @property
    def is_mixed(self) -> bool:
        return self.precision in ("fp16", "bf16")


@dataclass(slots=True, eq=False, repr=False, match_args=False)
class Footprint:
    width: int  # bytes per value of the outputs
    input_bytes: tuple[int, ...]
    output_bytes: int
    cast_bytes: int  # of the copies that autocast makes of inputs and weights
    moved_bytes: int  # each input and weight read once, each output written once, and each copy written and read
    in_place: bool
    aliases_in_inference: bool  # whether the output uses the first input's storage
    aliases_in_training: bool
    saved_inputs: tuple[int, ...]
    saves_output: bool
    saves_weights: bool  # the weights themselves, and not autocast's copies of them
    saved_extra_bytes: int  # masks, indices, statistics and autocast's copies, which no other node shares


def width_of(dtype: str) -> int:
    return _INTEGER_WIDTHS.get(dtype, FULL)


def footprints(graph: Graph, conditions: Conditions) -> list[Footprint]:
    """One entry for each node, in the order of `graph.nodes`."""
    in_place = in_place_nodes(graph)
    mixed, on_cuda = conditions.is_mixed, conditions.device == "cuda"
    needing = graph.gradients.needing
    widths = {tensor: width_of(tensor.type.dtype) for tensor in graph.inputs}
    prints = []
    for index, node in enumerate(graph.nodes):
        operands = needing.get(index)
        footprint = _footprint(node.facts, operands, node in in_place, mixed, on_cuda, *map(widths.get, node.inputs))
        prints.append(footprint)
        for tensor in node.outputs:
            widths[tensor] = footprint.width
    return prints


@lru_cache(maxsize=4096)
def _footprint(
    facts: BoundOp, needing: Operands | None, in_place: bool, mixed: bool, on_cuda: bool, *widths: int
) -> Footprint:
    op, inputs, outputs = facts.op, facts.inputs, facts.outputs
    width, copies, weight_copy = _output_width(facts, widths), {}, 0
    weight_count = sum([prod(weight.shape) for weight in facts.weights])
    if mixed and (cast_width := _cast_width(facts, on_cuda)):
        width = cast_width if is_float(outputs[0].dtype) else width
        floats = {n: source for n, source in enumerate(inputs) if is_float(source.dtype)}
        copies = {n: source.elements * width for n, source in floats.items() if widths[n] != width}
        weight_copy = weight_count * HALF if width == HALF else 0
    cast_bytes = sum(copies.values()) + weight_copy
    input_bytes = tuple([prod(source.shape) * size for source, size in zip(inputs, widths)])
    output_bytes = width * sum([prod(output.shape) for output in outputs])
    is_view = op.kind == "view"
    in_place = in_place and widths[0] == width

    saved = NOTHING
    if needing:
        saved = op.saves(TrainingContext(inputs, outputs[0], width, *needs_of(needing, len(inputs)), in_place, on_cuda))
    saved_inputs, extra_bytes = saved.inputs, saved.extra_bytes
    if weight_copy and saved.weights:  # no gradient is made from a bias
        extra_bytes += HALF * sum([prod(weight.shape) for weight in facts.weights if len(weight.shape) > 1])
    if copies:  # the op sees, and so saves, the copy
        extra_bytes += sum(copies.get(n, 0) for n in saved_inputs)
        saved_inputs = tuple(n for n in saved_inputs if n not in copies)
    return Footprint(
        width,
        input_bytes,
        output_bytes,
        cast_bytes,
        0 if is_view else sum(input_bytes) + output_bytes + weight_count * FULL + 2 * cast_bytes,
        in_place,
        in_place or is_view,
        in_place or (is_view and not op.is_random()),
        saved_inputs,
        saved.output,
        saved.weights and not weight_copy,
        extra_bytes,
    )


def _cast_width(facts: BoundOp, on_cuda: bool) -> int | None:
    """The bytes per value that autocast casts the op's operands to; None if it leaves them."""
    if facts.op.autocast == "half":
        return HALF
    widens = facts.op.autocast == "full" if on_cuda else facts.op.needs_fp32_on_cpu(facts.inputs)
    return FULL if widens else None


def _output_width(facts: BoundOp, widths: tuple[int, ...]) -> int:
    """Without a cast, the output is as wide as the widest operand. A scalar does not widen a tensor with axes."""
    dtype = facts.outputs[0].dtype
    if HALF not in widths or not is_float(dtype) or (facts.op.autocast == "weights" and facts.weights):
        return width_of(dtype)
    floats = [(bool(source.shape), width) for source, width in zip(facts.inputs, widths) if is_float(source.dtype)]
    return max(floats, default=(True, FULL))[1]
