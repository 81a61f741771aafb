"""Dense, merging and reshaping layers."""

from collections.abc import Sequence
from functools import partial
from math import prod
from string import ascii_letters
from typing import Any

from cnncalc.errors import Error
from cnncalc.graph.op import Op, omitting
from cnncalc.graph.ops import merge
from cnncalc.graph.ops.activation import Identity, Normalize, Scale
from cnncalc.graph.ops.conv import Conv
from cnncalc.graph.ops.dense import Einsum, Embedding, Linear, read_equation
from cnncalc.graph.ops.dropout import Noise
from cnncalc.graph.ops.layout import Copy, Flatten
from cnncalc.graph.ops.merge import Pointwise
from cnncalc.graph.ops.resize import Upsample
from cnncalc.graph.ops.sources import Parameter
from cnncalc.graph.tensor import CHANNEL, SPATIAL, UNKNOWN, VECTOR, TensorType
from cnncalc.readers.keras import layout
from cnncalc.readers.keras.activations import activate
from cnncalc.readers.keras.call import Handler, KerasCall, Uncountable, Value
from cnncalc.readers.keras.config import DAMAGED, listed, whole

_PASSIVE = ("Identity", "Layer", "ActivityRegularization", "AddLoss", "AddMetric")
# At inference these pass their input on too.
_RANDOM = (
    *("RandomZoom", "RandomTranslation", "RandomContrast", "RandomBrightness", "RandomHeight", "RandomWidth"),
    *("RandomShear", "RandomHue", "RandomSaturation", "RandomSharpness", "RandomGrayscale", "RandomInvert"),
    *("RandomColorJitter", "RandomColorDegeneration", "RandomPosterization", "RandomErasing", "RandomPerspective"),
    *("RandomFlip", "RandomRotation", "RandomGaussianBlur", "RandomElasticTransform", "RandAugment", "AugMix"),
    *("MixUp", "CutMix", "GaussianNoise"),
)


def dense(call: KerasCall, value: Value, units: int, bias: bool, part: str = "") -> Value:
    """Along Keras's last axis; on the channels of a map, that is a conv of kernel 1."""
    if value.rank < 2:
        raise Error(f"{call.layer.kind} needs a vector, but gets a {value.type}")
    is_map = 2 < value.rank <= 5 and value.axes[-1] == 1 and value.type.roles == layout.map_roles(value.rank)
    shared = call.context.weights.get(call.weight_key(part, "weight"))
    kernel_rank = len(shared.shape) if shared else value.rank if is_map else 2
    if kernel_rank > 2:
        conv = Conv(units, (1,) * (kernel_rank - 2), bias=bias)
        if is_map and value.rank == kernel_rank:
            return call.add(conv, value, part=part)
        # An earlier call made it a conv, so this input becomes a map too.
        batch, *positions, width = value.shape
        row = layout.reshape(call, value, (batch, *(1,) * (kernel_rank - 3), prod(positions), width))
        result = call.add(conv, layout.as_map(call, row, kernel_rank - 1), part=part)
        return layout.reshape(call, result, (batch, *positions, units))
    value = layout.arrange(call, value)
    return call.add(Linear(units, bias, any_axis=value.type.roles.startswith(VECTOR + SPATIAL)), value, part=part)


def _dense(call: KerasCall) -> Value:
    return activate(call, dense(call, call.input, call.layer.count("units"), call.layer.flag("use_bias", True)))


def einsum(call: KerasCall, equation: str, values: Sequence[Value], is_matmul: bool = False) -> Value:
    """The equation is rewritten for the axes as they are stored, so nothing is moved."""
    terms, result = read_equation(equation, tuple(value.rank for value in values))
    letters = dict(zip(dict.fromkeys("".join(terms)), ascii_letters))
    stored = [
        "".join(letters[term[value.axes.index(n)]] for n in range(value.rank)) for term, value in zip(terms, values)
    ]
    op = Einsum(",".join(stored) + "->" + "".join(letters[letter] for letter in result), is_matmul=is_matmul)
    product = Value.plain(call.add_node(op, [value.tensor for value in values]).output)
    if product.rank < 2 or product.type.roles.endswith(CHANNEL):
        return product
    return layout.as_map(call, product, product.rank - 1)


def _parameter(call: KerasCall, shape: Sequence[int], part: str) -> Value:
    op = Parameter(TensorType(tuple(shape), UNKNOWN * len(shape)))
    return Value.plain(call.add_node(op, [], part).output)


def _einsum_dense(call: KerasCall) -> Value:
    value, layer = call.input, call.layer
    equation = str(layer.get("equation")).replace(" ", "")
    kernel_term = equation.partition("->")[0].partition(",")[2]
    (source, _), result = read_equation(equation, (value.rank, len(kernel_term)))
    stated = listed(layer.get("output_shape"))
    named = [letter for letter in result if letter.isalpha()][-len(stated) :]
    sizes = dict(zip(named, stated)) | dict(zip(source, value.shape))
    kernel = _parameter(call, [whole(sizes.get(letter), "output_shape") for letter in kernel_term], "kernel")
    value = einsum(call, equation, [value, kernel])
    if bias_axes := layer.get("bias_axes"):
        shape = [size if letter in bias_axes else 1 for letter, size in zip(result, value.shape)]
        bias = _parameter(call, layout.laid_out(shape, value.axes), "bias")
        value = call.add(merge.Add(from_last_axis=True), value, bias)
    return activate(call, value)


def _embedding(call: KerasCall) -> Value:
    value = layout.arrange(call, call.input)
    if value.type.dtype.startswith("float"):  # the default of an Input, which Keras casts
        value = call.add(Copy("cast", "int64"), value)
    op = Embedding(call.layer.count("input_dim"), call.layer.count("output_dim"))
    op = omitting(op, "mask_zero" if call.layer.flag("mask_zero") else None)
    return Value.plain(call.add_node(op, [value.tensor]).output)


def _randomize(call: KerasCall) -> list[Value]:
    first, *rest = operand_values(call)
    return [call.add(Noise(), first), *rest]


def combine(call: KerasCall, op: Op, values: Sequence[Value]) -> Value:
    """As Keras's merging layers do: an input of lower rank gains axes behind the batch."""
    widest = max(values, key=lambda value: value.rank)
    if len(values) == 1:
        return widest
    full = [value for value in values if value.rank == widest.rank]
    is_gated = len(full) == 1 and widest.channel_axis == widest.rank - 1 and not isinstance(op, Pointwise)
    if is_gated and all(value.type.roles == VECTOR for value in values if value is not widest):
        return Value(call.add(op, *values).tensor, widest.axes)  # the engine lines a vector up with the channels
    shapes = [(value.shape[0], *(1,) * (widest.rank - value.rank), *value.shape[1:]) for value in values]
    return call.add(op, *layout.align(call, list(map(partial(layout.reshape, call), values, shapes))))


def operand_values(call: KerasCall) -> list[Value]:
    values: list[Any] = call.operands
    if not values or not all(isinstance(value, Value) for value in values):
        raise Uncountable
    return values


def _merge(call: KerasCall, op: Op) -> Value:
    return combine(call, op, operand_values(call))


def average(call: KerasCall, values: Sequence[Value]) -> Value:
    return call.add(Scale(1 / len(values)), combine(call, merge.Add(), values))


def concatenate(call: KerasCall, values: Sequence[Value], axis: Any) -> Value:
    values = layout.align(call, values)
    return call.add(merge.Concat(layout.spec_axis(values[0], values[0].axis(axis))), *values)


def _dot(call: KerasCall) -> Value:
    values = operand_values(call)
    stated = listed(call.layer.get("axes"))
    if len(values) != 2:
        raise Error(f"Dot takes 2 inputs, but gets {len(values)}", DAMAGED)
    axes = [value.axis(axis) for value, axis in zip(values, stated * 2)]
    if call.layer.flag("normalize"):
        values = [call.add(Normalize(layout.spec_axis(value, axis)), value) for value, axis in zip(values, axes)]
    free = iter(ascii_letters[2:])
    terms = ["a" + "".join("b" if n == axis else next(free) for n in range(1, v.rank)) for v, axis in zip(values, axes)]
    result = "a" + (terms[0][1:] + terms[1][1:]).replace("b", "")
    product = einsum(call, f"{terms[0]},{terms[1]}->{result}", values, is_matmul=True)
    return layout.reshape(call, product, (*product.shape, 1)) if product.rank == 1 else product


def _scaled_residual(call: KerasCall) -> Value:
    shortcut, body = operand_values(call)
    return combine(call, merge.Add(), [shortcut, call.add(Scale(call.layer.number("scale", 1.0)), body)])


def _flatten(call: KerasCall) -> Value:
    value = call.input
    if value.rank == 1 or (call.context.keeps_order and value.rank > 2):
        if call.layer.get("data_format") == "channels_first":  # Keras then moves the channels last
            value = Value(value.tensor, (value.axes[0], *value.axes[2:], *value.axes[1:2]))
        return layout.reshape(call, value, (value.shape[0], prod(value.shape[1:])))
    return Value.plain(call.add(Flatten(), value).tensor)


def _reshape(call: KerasCall) -> Value:
    value = call.input
    shape = layout.fill_shape(listed(call.layer.get("target_shape")), prod(value.shape[1:]), value)
    return layout.reshape(call, value, (value.shape[0], *shape))


def _repeat_vector(call: KerasCall) -> Value:
    batch, channels = call.input.shape
    return call.add(Upsample(size=(call.layer.count("n"),)), layout.reshape(call, call.input, (batch, 1, channels)))


LAYERS: dict[str, Handler] = {
    "Dense": _dense,
    "EinsumDense": _einsum_dense,
    "Embedding": _embedding,
    "Add": partial(_merge, op=merge.Add()),
    "Subtract": partial(_merge, op=merge.Subtract()),
    "Multiply": partial(_merge, op=merge.Multiply()),
    "Maximum": partial(_merge, op=Pointwise("maximum")),
    "Minimum": partial(_merge, op=Pointwise("minimum")),
    "Average": lambda call: average(call, operand_values(call)),
    "Concatenate": lambda call: concatenate(call, operand_values(call), call.layer.get("axis", -1)),
    "Dot": _dot,
    "CustomScaleLayer": _scaled_residual,  # from keras.applications
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Permute": lambda call: layout.transpose(call, call.input, [0, *call.layer.get("dims")]),
    "RepeatVector": _repeat_vector,
    "Masking": lambda call: call.add(omitting(Identity(), "a mask"), call.input),
    **dict.fromkeys(_PASSIVE, operand_values),
    **dict.fromkeys(_RANDOM, _randomize),
}
