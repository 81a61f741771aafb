"""Layers whose code is not in the config: a Lambda, a custom layer, an unknown op. None of them is ever run."""

from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.graph.network import Weight
from cnncalc.graph.op import WeightShape
from cnncalc.graph.ops.unknown import Opaque
from cnncalc.graph.tensor import TensorType, unknown_type
from cnncalc.readers.keras import layout, raw
from cnncalc.readers.keras.call import KerasCall, Value
from cnncalc.readers.keras.config import Layer, SavedShape, saved_shape

SAME = "same"  # what the user states of a layer that keeps its input's shape


class SavedShapes(NamedTuple):
    """What the file says of one call, at the input size that it was saved with."""

    inputs: Sequence[SavedShape | None] = ()
    outputs: Sequence[SavedShape | None] = (None,)


def is_unknown(value: Value) -> bool:
    return value.type.is_unknown


def label(layer: Layer) -> str:
    return raw.function_name(layer) if layer.is_raw_op else layer.kind


def add_unread(
    call: KerasCall, saved: SavedShapes, stated: str | TensorType | None, is_resized: bool, is_known: bool
) -> list[Value]:
    """`stated` is the output as the user gives it. A layer that `is_known` lacks only the shape of its input."""
    layouts = [_output(call, shape, saved, stated, is_resized) for shape in _saved_outputs(call.layer, saved)]
    weights = [
        call.context.weights.setdefault(identity, Weight(shape, frozen=not is_trained))
        for identity, shape, is_trained in call.layer.live_weights or ()
    ]
    inputs = [value.tensor for value in call.inputs]
    shapes = tuple(WeightShape(f"weight{index}", weight.shape) for index, weight in enumerate(weights))
    after = call.graph.loser_of_shape(inputs) if is_known else ""
    op = Opaque(label(call.layer), tuple(type for type, _ in layouts), weight_shapes=shapes, after=after)
    node = call.graph.add(call.part_name("layer"), op, inputs, weights)
    return [Value(tensor, axes) for tensor, (_, axes) in zip(node.outputs, layouts)]


def _saved_outputs(layer: Layer, saved: SavedShapes) -> list[SavedShape | None]:
    outputs = list(saved.outputs)
    declared = layer.live_outputs
    if layer.kind == "Lambda" and not declared and (shape := saved_shape(layer.get("output_shape"))):
        declared = [(None, *shape)]
    for index, shape in enumerate(declared):
        outputs[index : index + 1] = [(outputs[index] if index < len(outputs) else None) or shape]
    return outputs


def _output(
    call: KerasCall, shape: SavedShape | None, saved: SavedShapes, stated: str | TensorType | None, is_resized: bool
) -> tuple[TensorType, layout.Axes]:
    batch, inputs = call.graph.batch, call.inputs
    first = inputs[0] if inputs and not is_unknown(inputs[0]) else None
    is_first = first is not None and first.rank > 2 and first.channel_axis == 1
    if isinstance(stated, TensorType):
        rank = len(stated.shape)
        is_plain = is_first or stated.channel_axis != 1
        return stated.resized(0, batch), layout.channels_first(rank, 1 if is_plain else rank - 1)
    if first and stated == SAME:
        return first.type, first.axes
    if shape and 0 not in shape and None not in shape[1:]:
        has_batch = shape[0] in (None, call.context.saved_batch)  # a table of positions has none
        sizes = (batch, *filter(None, shape[1:])) if has_batch else tuple(filter(None, shape))
        if first and (shape in saved.inputs[:1] or sizes == first.shape):  # it kept its input's shape
            return first.type, first.axes
        if (not is_resized or _are_as_saved(inputs, saved.inputs)) and all(value.shape[0] == batch for value in inputs):
            rank = len(sizes)
            axes = layout.channels_first(rank, 1 if is_first else rank - 1)
            return TensorType(layout.laid_out(sizes, axes), layout.map_roles(rank)), axes
    return unknown_type(batch), (0,)


def _are_as_saved(inputs: Sequence[Value], shapes: Sequence[SavedShape | None]) -> bool:
    return len(inputs) == len(shapes) and all(
        shape and len(shape) == value.rank and all(size in (None, now) for size, now in zip(shape[1:], value.shape[1:]))
        for value, shape in zip(inputs, shapes)
    )
