"""Rules for activations, arithmetic, casts and quantisation."""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose
from typing import Any

from cnncalc.graph.builder import arithmetic, fusion
from cnncalc.graph.builder.arithmetic import is_per_channel
from cnncalc.graph.builder.layout import spec_axis
from cnncalc.graph.network import Tensor
from cnncalc.graph.op import SPEC_OPS, Op, omitting
from cnncalc.graph.ops import activation
from cnncalc.graph.ops.conv import Convolution
from cnncalc.graph.ops.dense import Linear
from cnncalc.graph.ops.dropout import Dropout
from cnncalc.graph.ops.layout import Copy
from cnncalc.graph.ops.merge import Pointwise
from cnncalc.graph.ops.norm import GroupNorm
from cnncalc.graph.tensor import is_float
from cnncalc.readers.onnx.reading import Reading, Value, function_name, rule
from cnncalc.readers.onnx.stored import DTYPES, Stored, constant

_FUNCTIONS = (
    *("Exp", "Log", "Sqrt", "Reciprocal", "Neg", "Erf", "Floor", "Ceil", "Round", "Sign", "Pow", "Mod", "Min", "Max"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Mean", "Shrink"),
    *("Log1p", "Expm1"),
    *("Softplus", "Softsign", "Selu", "Celu", "ThresholdedRelu"),
    *("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot"),
    *("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or", "Xor", "Not", "IsNaN", "IsInf"),
)
_DEFAULTS: dict[str, dict[str, float]] = {  # the attributes that PyTorch's function takes for granted
    "Selu": {"alpha": 1.67326, "gamma": 1.0507},
    "IsInf": {"detect_negative": 1, "detect_positive": 1},
}
# What dynamic quantisation multiplies a product by, to undo its scales.
_RESCALING = constant((), "float32")


def _is_scalar(value: Value, beside: Sequence[Value]) -> bool:
    """A stored number that changes no shape is part of the op, and leaves no layer."""
    rank = max((len(other.type.shape) for other in beside if other is not value), default=-1)
    is_number = isinstance(value, Stored) and value.type.elements == 1 and not value.origin.is_weight
    return is_number and len(value.type.shape) <= rank


def _without_scalars(operands: Sequence[Value]) -> Sequence[Value]:
    return [value for value in operands if not _is_scalar(value, operands)] or operands


def _combined(r: Reading, op: Op, operands: Sequence[Value], weights: Sequence[Value] = ()) -> Tensor:
    kept = _without_scalars(operands)
    op = omitting(op, "a constant" if len(kept) < len(operands) else None)
    return r.add(op, *map(r.as_tensor, kept), *map(r.as_weight, weights))


def pointwise(r: Reading, name: str, operands: Sequence[Value], weights: Sequence[Value] = ()) -> Tensor:
    return _combined(r, Pointwise(name), operands, weights)


@rule("Relu", "Sigmoid", "Tanh", "Abs", "Mish", "HardSwish")
def _activation(r: Reading) -> Value:
    return r.add(arithmetic.pointwise(function_name(r.step.op)), r.tensor())


@rule("LeakyRelu")
def _leaky_relu(r: Reading) -> Value:
    return r.add(activation.LeakyReLU(round(r.attribute("alpha", 0.01), 7)), r.tensor())


@rule("Elu")
def _elu(r: Reading) -> Value:
    return r.add(activation.ELU(round(r.attribute("alpha", 1.0), 7)), r.tensor())


@rule("Gelu")
def _gelu(r: Reading) -> Value:
    return r.add(activation.GELU("tanh" if r.attribute("approximate") == "tanh" else "none"), r.tensor())


@rule("Swish")
def _swish(r: Reading) -> Value:
    return r.add(activation.SiLU() if r.attribute("alpha", 1) == 1 else Pointwise("swish"), r.tensor())


@rule("HardSigmoid")
def _hard_sigmoid(r: Reading) -> Value:
    is_pytorchs = isclose(r.attribute("alpha", 0.2), 1 / 6, rel_tol=1e-3) and r.attribute("beta", 0.5) == 0.5
    return r.add(
        activation.Hardsigmoid() if is_pytorchs else Pointwise("hardsigmoid", omitted="another slope"), r.tensor()
    )


@rule("Clip")
def _clip(r: Reading) -> Value:
    bounds = [_known(r, 1, "min"), _known(r, 2, "max")]
    if bounds in ([(0,), (6,)], [(0,), (None,)]):
        return r.add(activation.ReLU6() if bounds[1] == (6,) else activation.ReLU(), r.tensor())
    return pointwise(r, "clamp", r.operands())


def _known(r: Reading, index: int, attribute: str) -> tuple[Any, ...]:
    """A setting that changes no shape; empty if it is computed."""
    return (getattr(r.value(index), "values", None) or ()) if r.has(index) else (r.attribute(attribute),)


@rule("PRelu")
def _prelu(r: Reading) -> Value:
    source, slopes = r.tensor(), r.value(1)
    if slopes.type.elements == 1 or is_per_channel(slopes.type.shape, source.type, source.type.channel_axis):
        return r.add(activation.PReLU(slopes.type.elements), source, weights=[slopes])
    return pointwise(r, "prelu", [source], [slopes])


@rule("Softmax", "LogSoftmax", "Hardmax")
def _softmax(r: Reading) -> Value:
    source, is_old = r.tensor(), r.program.opset < 13
    shape = source.type.shape
    axis = r.axis(r.attribute("axis", 1 if is_old else -1), len(shape))
    axes = tuple(range(axis, len(shape))) if is_old and max(shape[axis + 1 :], default=1) > 1 else (axis,)
    return r.add(arithmetic.softmax(function_name(r.step.op), source.type, axes), source)


@rule("LpNormalization")
def _normalize(r: Reading) -> Value:
    source = r.tensor()
    axis = r.axis(r.attribute("axis", -1), len(source.type.shape))
    return r.add(omitting(activation.Normalize(spec_axis(source.type, axis)), r.changed(p=2)), source)


@rule("Dropout")
def _dropout(r: Reading) -> list[Value]:
    ratio = next((value for value in _known(r, 1, "ratio") if value is not None), 0.5)
    source, is_off = r.tensor(), _known(r, 2, "training_mode") in ((None,), (False,))
    op = omitting(Dropout(round(ratio, 7)), None if is_off else "training_mode")
    return [r.add(op, source), constant(source.type.shape, "bool")]


@rule(*_FUNCTIONS)
def _function(r: Reading) -> Value:
    if r.step.op == "Pow" and (result := _with_number(r, r.operands())):
        return result
    omitted = r.changed(**_DEFAULTS.get(r.step.op, {}))
    return _combined(r, Pointwise(function_name(r.step.op), omitted=omitted or ""), r.operands())


@rule("Where")
def _where(r: Reading) -> Value:
    return _combined(r, Pointwise("where", r.value(1).type.dtype), r.operands())


@rule("Add", "Sum", "Sub", "Mul", "Div")
def _arithmetic(r: Reading) -> Value:
    operands = r.operands()
    if r.step.op == "Mul" and any(value is _RESCALING for value in operands):
        return next((value for value in operands if isinstance(value, Tensor)), _RESCALING)
    if r.attribute("broadcast") and "axis" in r.step.attributes:  # before opset 7
        source, other = operands
        missing = len(source.type.shape) - r.attribute("axis") - len(other.type.shape)
        if isinstance(other, Stored):
            operands[1] = other.reshaped(other.type.shape + (1,) * missing)
    if len(operands) == 1:
        return operands[0]
    if len(operands) == 2:
        for index in (0, 1) if r.step.op in ("Add", "Mul") else (0,):
            if layer := _as_layer(r, operands[index], operands[1 - index]):
                return layer
        if result := _with_number(r, operands):
            return result
    function, kept = function_name(r.step.op), _without_scalars(operands)
    if function == "divide":
        rounding = None if is_float(operands[0].type.dtype) else "whole numbers"
        return _combined(r, omitting(Pointwise("divide"), rounding), operands)
    if len(kept) == 1:
        return pointwise(r, function, operands)
    alike = len({value.type.roles for value in kept}) == 1
    return _combined(r, SPEC_OPS[function](from_last_axis=not alike), operands)  # type: ignore[call-arg]


def _with_number(r: Reading, operands: Sequence[Value]) -> Tensor | None:
    """The step's result, if one of its two operands is a tensor of floats and the other a known number."""
    for source, number in operands, operands[::-1]:
        values = number.values if isinstance(number, Stored) and _is_scalar(number, [source]) else None
        if values and isinstance(source, Tensor) and is_float(source.type.dtype):
            return r.add(arithmetic.with_number(function_name(r.step.op), values[0], number is operands[0]), source)
    return None


def _as_layer(r: Reading, source: Value, other: Value) -> Tensor | None:
    """The layer that this sum or product completes or is: a bias, a gated activation, a scale or an embedding."""
    if not isinstance(source, Tensor) or not source.type.shape:
        return None
    op, type = r.step.op, source.type
    if isinstance(other, Tensor):
        gate = r.private_node(source, "Sigmoid", "HardSigmoid") if op == "Mul" else None
        gated = gate and fusion.gated_activation(gate, other)
        return r.merge_into(gate, gated) if gate and gated else None
    can_be_bias = op == "Add" and other.is_whole and other.origin.role != "constant"
    if can_be_bias and (node := r.private_node(source, "MatMul", "Gemm", "Conv", "ConvTranspose")):
        layer = node.op
        if isinstance(layer, Linear | Convolution) and not layer.bias:
            axis = len(type.shape) - 1 if isinstance(layer, Linear) else 1
            if other.type.shape and is_per_channel(other.type.shape, type, axis):
                return r.merge_into(node, replace(layer, bias=True), other)
    if can_be_bias and (affine := _affine_norm(r, source, other)):
        return affine
    is_parameter = other.origin.role == "parameter" and other.is_whole
    learned = arithmetic.with_parameter(function_name(op), type, other.type.shape) if is_parameter else None
    return r.add(learned, source, weights=[other]) if learned else None


def _affine_norm(r: Reading, source: Tensor, bias: Stored) -> Tensor | None:
    """Gives a group norm the scale and the bias that follow it."""
    scale = r.private_node(source, "Mul")
    if not scale or not isinstance(scale.op, activation.Scale) or not scale.weights or scale is not r.graph.nodes[-1]:
        return None
    norm = r.private_node(scale.inputs[0], "Reshape")
    if not norm or not isinstance(norm.op, GroupNorm) or not is_per_channel(bias.type.shape, norm.output.type, 1):
        return None
    norm.weights = scale.weights
    r.graph.rollback(r.graph.checkpoint() - 1)
    return r.merge_into(norm, replace(norm.op, affine=True), bias)


def _converted(r: Reading, dtype: str) -> Value:
    source = r.value(0)
    if isinstance(source, Stored):
        return Stored(source.type._replace(dtype=dtype), source.origin)
    return source if source.type.dtype == dtype else r.add(Copy("cast", dtype), source)


@rule("Cast", "CastLike")
def _cast(r: Reading) -> Value:
    return _converted(r, r.value(1).type.dtype if r.has(1) else DTYPES[r.attribute("to")])


@rule("QuantizeLinear", "DequantizeLinear")
def _quantize(r: Reading) -> Value:
    """A quantised graph is read as the float model that it stands for."""
    return r.value(0) if is_float(r.value(0).type.dtype) else _converted(r, "float32")


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(r: Reading) -> list[Value]:
    return [r.value(0), _RESCALING, constant((), "uint8")]
