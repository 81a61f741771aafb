"""Shape arithmetic: steps on small constants are computed, and leave no layers."""

from collections.abc import Callable
from functools import reduce
from math import ceil, prod
from typing import Any

from cnncalc.errors import SizeError
from cnncalc.readers.onnx.layout import slices
from cnncalc.readers.onnx.reading import Reading, Value, rule
from cnncalc.readers.onnx.stored import DTYPES, MAX_VALUES, Origin, Stored, constant, is_float, plain_type

# Ops that are one NumPy function, applied from left to right if they have several inputs.
_FUNCTIONS = {
    "Add": "add",
    "Sum": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Min": "minimum",
    "Max": "maximum",
    "Equal": "equal",
    "Less": "less",
    "Greater": "greater",
    "LessOrEqual": "less_equal",
    "GreaterOrEqual": "greater_equal",
    "And": "logical_and",
    "Or": "logical_or",
    "Xor": "logical_xor",
    "Not": "logical_not",
    "Neg": "negative",
    "Abs": "abs",
    "Floor": "floor",
    "Ceil": "ceil",
    "Round": "rint",
    "Sqrt": "sqrt",
    "Reciprocal": "reciprocal",
    "Sign": "sign",
    "Exp": "exp",
    "Log": "log",
}
_REDUCTIONS = {"ReduceProd": "prod", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min"}


def _divide(np: Any, r: Reading, a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _slice(np: Any, r: Reading, a: Any, *_: Any) -> Any:
    cuts = slices(r)
    return a[tuple(cuts.get(axis, slice(None)) for axis in range(a.ndim))]


def _reduce(np: Any, r: Reading, a: Any, *_: Any) -> Any:
    axes = r.setting("axes", 1) or (() if r.attribute("noop_with_empty_axes") else None)
    return getattr(np, _REDUCTIONS[r.step.op])(a, axes, keepdims=bool(r.attribute("keepdims", 1)))


def _clip(np: Any, r: Reading, a: Any, *_: Any) -> Any:
    (low,), (high,) = r.setting("", 1, (r.attribute("min"),)), r.setting("", 2, (r.attribute("max"),))
    return np.clip(a, low, high).astype(a.dtype)


def _scatter(np: Any, r: Reading, a: Any, indices: Any, updates: Any) -> Any:
    if r.attribute("reduction", "none") != "none":
        return None
    a[tuple(np.moveaxis(indices, -1, 0))] = updates
    return a


def _function(np: Any, r: Reading, *arrays: Any) -> Any:
    function = getattr(np, _FUNCTIONS[r.step.op])
    return function(*arrays) if function.nin == 1 else reduce(function, arrays)


_FOLDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "Div": _divide,
    "Slice": _slice,
    "Clip": _clip,
    "ScatterND": _scatter,
    "Relu": lambda np, r, a: np.maximum(a, 0),
    "Pow": lambda np, r, a, b: np.power(a.astype("float64"), b).astype(a.dtype),
    "Mod": lambda np, r, a, b: np.fmod(a, b) if r.attribute("fmod") else a % b,
    "Where": lambda np, r, *arrays: np.where(*arrays),
    "Concat": lambda np, r, *arrays: np.concatenate(arrays, r.attribute("axis", 1)),
    "Gather": lambda np, r, a, indices: np.take(a, indices, r.attribute("axis", 0)),
    "Transpose": lambda np, r, a: np.transpose(a, r.attribute("perm")),
    "Cast": lambda np, r, a: a.astype(_numpy_type(DTYPES[r.attribute("to")])),
    "CastLike": lambda np, r, a, b: a.astype(b.dtype),
    "Expand": lambda np, r, a, shape: a * np.ones(shape, a.dtype),
    "Tile": lambda np, r, a, times: np.tile(a, times),
    "Split": lambda np, r, a, *_: np.split(
        a, np.cumsum(sizes)[:-1] if (sizes := r.setting("split", 1)) else len(r.step.outputs), r.attribute("axis", 0)
    ),
}


def _numpy_type(dtype: str) -> str:
    return "float32" if dtype.startswith(("bfloat", "float8")) else dtype


def fold(r: Reading) -> list[Value] | None:
    """The results of a step on constants, or None if they are not worked out."""
    operands = [value for value in r.operands() if isinstance(value, Stored) and value.values is not None]
    if r.step.op not in _FOLDS or len(operands) != len(r.operands()):
        return None
    if r.step.op in ("Expand", "Tile") and abs(prod(operands[1].values or ())) > MAX_VALUES:
        return None
    if prod({value.type.shape: value.type.elements for value in operands}.values()) > 256 * MAX_VALUES:
        return None  # broadcasting might make it vast
    import numpy as np

    arrays = [np.array(value.values, _numpy_type(value.type.dtype)).reshape(value.type.shape) for value in operands]
    with np.errstate(all="ignore"):
        result = _FOLDS[r.step.op](np, r, *arrays)
    if result is None:
        return None
    return [
        constant(array.shape, array.dtype.name, tuple(array.ravel().tolist()) if array.size <= MAX_VALUES else None)
        for array in map(np.asarray, result if isinstance(result, list) else [result])
    ]


@rule("Shape")
def _shape(r: Reading) -> Value:
    sizes = r.value(0).type.shape[r.attribute("start") : r.attribute("end")]
    return constant((len(sizes),), "int64", sizes)


@rule("Size")
def _size(r: Reading) -> Value:
    return constant((), "int64", (r.value(0).type.elements,))


@rule("ConstantOfShape")
def _constant_of_shape(r: Reading) -> Value:
    shape, fill = r.setting("", 0), r.attribute("value", constant((1,), "float32", (0.0,)))
    if min(shape, default=0) < 0:
        raise SizeError(f"a tensor cannot have the shape {list(shape)}")
    dtype, count = fill.type.dtype, prod(shape)
    # A file is stripped of its weights by storing their shapes alone. Exporters use this op for masks and zeros.
    is_stripped = r.step.inputs[0] in r.program.initializers and not r.program.is_from_pytorch
    origin = Origin(object(), shape, is_stripped and is_float(dtype) and count > 1)
    values = fill.values * count if fill.values and count <= MAX_VALUES else None
    return Stored(plain_type(shape, dtype), origin, values)


@rule("Range")
def _range(r: Reading) -> Value:
    (start,), (limit,), (delta,) = (r.setting("", index) for index in range(3))
    count = max(ceil((limit - start) / delta), 0)
    values = tuple(start + n * delta for n in range(count)) if count <= MAX_VALUES else None
    return constant((count,), r.value(0).type.dtype, values)
