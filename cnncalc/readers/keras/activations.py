"""Activations and normalisation layers."""

from functools import partial
from typing import Any

from cnncalc.graph.builder import arithmetic
from cnncalc.graph.op import Op, WeightShape, omitting
from cnncalc.graph.ops import activation, norm
from cnncalc.graph.ops.dropout import Dropout, DropPath
from cnncalc.graph.ops.functions import FUNCTIONS
from cnncalc.graph.ops.merge import Pointwise
from cnncalc.graph.ops.norm import NamedNorm
from cnncalc.graph.ops.unknown import Opaque
from cnncalc.readers.keras.call import Handler, KerasCall, Uncountable, Value
from cnncalc.readers.keras.config import Layer, decode, listed, signed
from cnncalc.readers.keras.layout import laid_out, spec_axis, with_channels

_RECTIFIERS = ("ReLU", "LeakyReLU", "ELU")
_ACTIVATIONS = (  # any other name is the user's own code
    *("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "swish", "mish", "hard_silu", "hard_swish", "hard_sigmoid"),
    *("sigmoid", "tanh", "selu", "celu", "softplus", "softsign", "exponential", "log_sigmoid", "hard_tanh"),
    *("hard_shrink", "soft_shrink", "tanh_shrink", "squareplus", "sparse_plus", "sparse_sigmoid"),
)

# Keras's and TensorFlow's names for rows of the table of functions, in lower case and without underscores.
SPELLINGS = {name.replace("_", ""): name for name, row in FUNCTIONS.items() if row.family == "pointwise"} | {
    "swish": "silu",
    "hardsilu": "hardswish",
    "exponential": "exp",
    "absolute": "abs",
    "negative": "neg",
    "clip": "clamp",
    "clipbyvalue": "clamp",
    "power": "pow",
    "mod": "remainder",
    "floordiv": "floor_divide",
    "equal": "eq",
    "notequal": "ne",
    "less": "lt",
    "lessequal": "le",
    "greater": "gt",
    "greaterequal": "ge",
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
}
del SPELLINGS["average"], SPELLINGS["prelu"]  # in Keras, one is a reduction and the other has weights


def pointwise(function: str) -> Op:
    return activation.LeakyReLU(0.2) if function == "leaky_relu" else arithmetic.pointwise(function)


def _one_axis(value: Value, stated: Any) -> int:
    axes = value.several_axes(stated)
    if len(axes) != 1:
        raise Uncountable
    return axes[0]


def softmax(call: KerasCall, value: Value, stated: Any, part: str = "", function: str = "softmax") -> Value:
    axis = value.axes[_one_axis(value, stated)]
    return call.add(arithmetic.softmax(function, value.type, (axis,)), value, part=part)


def activate(call: KerasCall, value: Value) -> Value:
    """Applies the layer's `activation`. One that is the user's own code is kept as an op that is not counted."""
    name = call.layer.get("activation", "linear")
    if isinstance(name, dict):
        if name.get("class_name") in _RECTIFIERS and not Layer(name).is_custom:
            return call.add(rectifier(name["class_name"], name["config"]), value, part="act")
        name = name.get("config") if name.get("class_name") == "function" else name.get("class_name")
    name = str(name).removesuffix("_v2")  # as TensorFlow names some of its functions
    if name == "linear":
        return value
    if name in ("softmax", "log_softmax"):
        return softmax(call, value, -1, "act", name)
    if name in ("glu", "crelu", "PReLU"):  # these change the channels, or have weights
        raise Uncountable
    function = SPELLINGS.get(name.replace("_", "")) if name in _ACTIVATIONS else None
    return call.add(pointwise(function) if function else Opaque(name, (value.type,)), value, part="act")


def rectifier(kind: str, settings: dict[str, Any]) -> Op:
    if kind == "ELU":
        return activation.ELU(float(settings.get("alpha", 1.0)))
    slope = float(settings.get("negative_slope", settings.get("alpha", 0.3 * (kind == "LeakyReLU"))))
    ceiling = settings.get("max_value")
    if settings.get("threshold") or (ceiling is not None and (slope or ceiling != 6)):
        return Pointwise("clipped_relu")
    return activation.LeakyReLU(slope) if slope else activation.ReLU6() if ceiling else activation.ReLU()


def _rectify(call: KerasCall) -> Value:
    return call.add(rectifier(call.layer.kind, decode(call.layer.settings)), call.input)


def _prelu(call: KerasCall) -> Value:
    value = call.input
    # Keras indexes the shape without the batch by axis - 1, so -1 is not the last axis.
    shared = [range(1, value.rank)[axis - 1] for axis in listed(call.layer.get("shared_axes", []))]
    shape = laid_out([1 if axis in shared else size for axis, size in enumerate(value.shape)], value.axes)
    channel_axis = value.type.channel_axis
    if all(size == 1 for axis, size in enumerate(shape) if axis not in (0, channel_axis)):
        return call.add(activation.PReLU(shape[channel_axis]), value)
    return call.add(activation.PReLU(shape=shape[1:]), value)


def _affine(call: KerasCall, op: type[Op]) -> Any:
    """The op's class, with the settings that say what it learns."""
    return partial(op, scale=call.layer.flag("scale", True), center=call.layer.flag("center", True))  # type: ignore[call-arg]


def _channels(call: KerasCall) -> Value:
    return with_channels(call, call.input, _one_axis(call.input, call.layer.get("axis", -1)))


def _batch_norm(call: KerasCall) -> Value:
    layer = call.layer
    if layer.flag("renorm") or layer.get("virtual_batch_size"):
        raise Uncountable
    make = _affine(call, norm.BatchNorm)
    momentum = round(1 - layer.number("momentum", 0.99), 12)  # Keras gives the share of the old value
    return call.add(make(eps=layer.number("epsilon", 1e-3), momentum=momentum), _channels(call))


def _layer_norm(call: KerasCall) -> Value:
    value, layer = call.input, call.layer
    axes = tuple(sorted(value.axes[axis] for axis in value.several_axes(layer.get("axis", -1))))
    eps = layer.number("epsilon", 1e-3)
    if layer.kind == "RMSNormalization" or layer.flag("rms_scaling"):
        weight = WeightShape("weight", tuple(value.type.shape[axis] for axis in axes))
        op = NamedNorm("rms_norm", axes, eps, weight_shapes=(weight,))
        return call.add(omitting(op, "rms_scaling" if layer.flag("rms_scaling") else None), value)
    stated = None if axes == (value.type.channel_axis,) else axes
    return call.add(_affine(call, norm.LayerNorm)(eps=eps, axes=stated), value)


def _group_norm(call: KerasCall) -> Value:
    value = _channels(call)
    is_per_channel = signed(call.layer.get("groups"), "groups") == -1
    groups = value.type.channels if is_per_channel else call.layer.count("groups")
    make = _affine(call, norm.GroupNorm)
    return call.add(make(groups=groups, eps=call.layer.number("epsilon", 1e-3)), value)


def _unit_norm(call: KerasCall) -> Value:
    value = call.input
    return call.add(activation.Normalize(spec_axis(value, _one_axis(value, call.layer.get("axis", -1)))), value)


def _standardize(call: KerasCall) -> Value:
    value = call.input
    kept = value.several_axes(call.layer.get("axis", []))
    shape = laid_out([size if axis in kept else 1 for axis, size in enumerate(value.shape)], value.axes)
    op = norm.Standardize(shape[1:] if call.layer.get("mean") is None else None)
    return call.add(omitting(op, "invert" if call.layer.flag("invert") else None), value)


def _rescale(call: KerasCall) -> Value:
    layer = call.layer
    if isinstance(layer.get("scale"), list) or isinstance(layer.get("offset"), list):
        return call.add(norm.Standardize(None), call.input)
    by, offset = layer.number("scale", 1.0), layer.number("offset", 0.0)
    return call.add(activation.Scale(by, offset=offset), call.input)


def _layer_scale(call: KerasCall) -> Value:
    value = with_channels(call, call.input, call.input.rank - 1)
    return call.add(activation.Scale(init=call.layer.number("init_values", 1.0)), value)


def _dropout(call: KerasCall) -> Value:
    layer, value = call.layer, call.input
    rate, mask = layer.number("rate", 0.5), listed(layer.get("noise_shape", []))
    op = Dropout(rate)
    if layer.kind.startswith("Spatial"):
        channel_axis = 1 if layer.get("data_format") == "channels_first" else value.rank - 1
        op = Dropout(rate, module=f"Dropout{value.rank - 2}d", mask_axes=2)
        op = op if value.axes[channel_axis] == 1 else omitting(Dropout(rate), "a mask for each channel")
    elif layer.kind == "GaussianDropout":
        op = omitting(op, "Gaussian noise")
    elif layer.kind == "Dropout" and mask == [None, *[1] * (value.rank - 1)]:
        op = DropPath(rate)
    elif mask:
        op = omitting(op, "a noise_shape")
    elif layer.kind == "AlphaDropout":
        op = Dropout(rate, module="AlphaDropout", mask_axes=value.rank)
    return call.add(op, value)


def _softmax(call: KerasCall) -> Value:
    call.arguments.keywords.setdefault("mask", call.inputs[1:])  # it may be given by position
    return softmax(call, call.input, call.layer.get("axis", -1))


LAYERS: dict[str, Handler] = {
    "Activation": lambda call: activate(call, call.input),
    "Softmax": _softmax,
    "ThresholdedReLU": lambda call: call.add(Pointwise("threshold"), call.input),
    "PReLU": _prelu,
    "GroupNormalization": _group_norm,
    "UnitNormalization": _unit_norm,
    "Normalization": _standardize,
    "Rescaling": _rescale,
    # These two come with keras.applications.
    "LayerScale": _layer_scale,
    "StochasticDepth": lambda call: call.add(DropPath(call.layer.number("drop_path_rate", 0)), call.input),
    **dict.fromkeys(_RECTIFIERS, _rectify),
    **dict.fromkeys(("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization"), _batch_norm),
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_norm),
    **dict.fromkeys(("Dropout", "AlphaDropout", "GaussianDropout"), _dropout),
    **{f"SpatialDropout{rank}D": _dropout for rank in (1, 2, 3)},
}
