"""What each node allocates, reads and keeps, in bytes, under a given precision and device."""

from functools import lru_cache
from math import prod
from typing import Literal, NamedTuple

from cnncalc.graph.network import Graph, Tensor
from cnncalc.graph.op import Facts
from cnncalc.graph.saving import NOTHING, Usage
from cnncalc.graph.storage import in_place_nodes

Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Optimizer = Literal["sgd", "adamw", "none"]
DeviceKind = Literal["cuda", "cpu"]

FULL, HALF = 4, 2
_INTEGER_WIDTHS = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4, "int64": 8}


class Conditions(NamedTuple):
    """Half precision is mixed, as under autocast: weights, their gradients and the network's inputs stay FP32."""

    device: DeviceKind = "cuda"
    precision: Precision = "fp32"
    optimizer: Optimizer = "sgd"

    @property
    def is_mixed(self) -> bool:
        return self.precision in ("fp16", "bf16")


class Footprint(NamedTuple):
    width: int  # bytes per value of the outputs
    input_bytes: tuple[int, ...]
    output_bytes: int
    cast_bytes: int  # of the copies that autocast makes of inputs and weights
    moved_bytes: int  # each input and weight read once, each output written once, and each copy written and read
    in_place: bool
    has_gradient: bool
    aliases_in_inference: bool  # whether the output uses the first input's storage
    aliases_in_training: bool
    saved_inputs: tuple[int, ...]
    saves_output: bool
    saved_own_bytes: int  # of what it keeps that no other node can hold


def width_of(dtype: str) -> int:
    return _INTEGER_WIDTHS.get(dtype, FULL)


def footprints(graph: Graph, conditions: Conditions) -> list[Footprint]:
    """Beside `graph.nodes`."""
    in_place = in_place_nodes(graph)
    mixed, on_cuda = conditions.is_mixed, conditions.device == "cuda"
    states: dict[Tensor, tuple[int, bool]] = {tensor: (width_of(tensor.type.dtype), False) for tensor in graph.inputs}
    found = []
    for node in graph.nodes:
        trains = False
        for weight in node.weights:
            if states[weight.computed_from][1] if weight.computed_from else not (weight.frozen or weight.is_buffer):
                trains = True
                break
        footprint = _footprint(node.facts, trains, node in in_place, mixed, on_cuda, *map(states.get, node.inputs))
        found.append(footprint)
        for tensor in node.outputs:
            states[tensor] = footprint.width, footprint.has_gradient
    return found


@lru_cache(maxsize=4096)
def _footprint(
    facts: Facts, trains: bool, in_place: bool, mixed: bool, on_cuda: bool, *states: tuple[int, bool]
) -> Footprint:
    op, inputs, outputs = facts[:3]
    widths, needs = zip(*states) if states else ((), ())
    floats = [width for width, source in zip(widths, inputs) if source.dtype not in _INTEGER_WIDTHS]
    widens = op.autocast == "full" if on_cuda else op.needs_fp32_on_cpu(inputs)
    casts = mixed and (op.autocast == "half" or widens)
    if outputs[0].dtype in _INTEGER_WIDTHS:
        width = _INTEGER_WIDTHS[outputs[0].dtype]
    elif casts:
        width = HALF if op.autocast == "half" else FULL
    else:
        # A tensor without axes does not widen one that has some.
        shaped = [own for own, source in zip(widths, inputs) if source.shape and source.dtype not in _INTEGER_WIDTHS]
        width = FULL if op.autocast == "weights" and facts.weights else max(shaped or floats, default=FULL)

    counts = [prod(source.shape) for source in inputs]
    input_bytes = tuple([count * own for count, own in zip(counts, widths)])
    output_bytes = width * sum([prod(output.shape) for output in outputs])
    weight_count = sum([prod(weight.shape) for weight in facts.weights])
    copies = {n: counts[n] * width for n, own in enumerate(widths) if own != width and own in floats} if casts else {}
    weight_copy = weight_count * HALF if casts and width == HALF else 0
    cast_bytes = sum(copies.values()) + weight_copy
    is_view = op.kind == "view"
    moved = 0 if is_view else sum(input_bytes) + output_bytes + weight_count * FULL + 2 * cast_bytes

    in_place = in_place and widths[0] == width
    has_gradient = (trains or any(needs)) and outputs[0].dtype not in _INTEGER_WIDTHS and not op.stops_gradient
    saved = op.saves(Usage(inputs, outputs[0], width, needs, trains, in_place, on_cuda)) if has_gradient else NOTHING
    own_bytes = saved.extra_bytes + weight_copy * saved.weights + sum([copies.get(n, 0) for n in saved.inputs])
    return Footprint(
        width,
        input_bytes,
        output_bytes,
        cast_bytes,
        moved,
        in_place,
        has_gradient,
        in_place or is_view,
        in_place or (is_view and not op.is_random()),
        tuple([n for n in saved.inputs if n not in copies]),
        saved.output,
        own_bytes,
    )
