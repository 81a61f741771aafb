"""Shape arithmetic: steps on small constants are computed, and leave no layers.

The onnx package's reference evaluator does the same, but takes several times longer to import than a file takes to
read. Even NumPy is imported only for the files that need it.
"""

from collections.abc import Callable
from functools import reduce
from math import prod
from typing import Any, TypeAlias

import numpy as np

from cnncalc.readers.onnx.layout import slices, split_sizes
from cnncalc.readers.onnx.reading import Reading, Value
from cnncalc.readers.onnx.stored import DTYPES, MAX_VALUES, Stored, constant

Array: TypeAlias = Any

# Ops that are one NumPy function, applied from left to right if they have several inputs.
_FUNCTIONS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Not": np.logical_not,
    "Neg": np.negative,
    "Abs": np.abs,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Sign": np.sign,
    "Exp": np.exp,
    "Log": np.log,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceProd": np.prod,
    "ReduceSum": np.sum,
    "ReduceMax": np.max,
    "ReduceMin": np.min,
}


def _function(r: Reading, *arrays: Array) -> Array:
    function = _FUNCTIONS[r.step.op]
    return function(arrays[0]) if function.nin == 1 else reduce(function, arrays)


def _reduce(r: Reading, a: Array, *_: Array) -> Array:
    axes = r.setting(1, "axes") or (() if r.attribute("noop_with_empty_axes") else None)
    return _REDUCTIONS[r.step.op](a, axes, keepdims=bool(r.attribute("keepdims", 1)))


def _divide(r: Reading, a: Array, b: Array) -> Array:
    """Whole numbers round towards zero."""
    return a / b if a.dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _slice(r: Reading, a: Array, *_: Array) -> Array:
    cuts = slices(r)
    return a[tuple(cuts.get(axis, slice(None)) for axis in range(a.ndim))]


def _split(r: Reading, a: Array, *_: Array) -> list[Array]:
    axis = r.attribute("axis", 0)
    return np.split(a, np.cumsum(split_sizes(r, a.shape[axis]))[:-1], axis)


def _clip(r: Reading, a: Array, *_: Array) -> Array:
    (low,), (high,) = r.setting(1, default=(r.attribute("min"),)), r.setting(2, default=(r.attribute("max"),))
    return a if low is high is None else np.clip(a, low, high).astype(a.dtype)


def _scatter(r: Reading, a: Array, indices: Array, updates: Array) -> Array | None:
    if r.attribute("reduction", "none") != "none":
        return None
    a[tuple(np.moveaxis(indices, -1, 0))] = updates
    return a


_FOLDS: dict[str, Callable[..., Array | list[Array] | None]] = {
    **dict.fromkeys(_FUNCTIONS, _function),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "Div": _divide,
    "Slice": _slice,
    "Split": _split,
    "Clip": _clip,
    "ScatterND": _scatter,
    "Relu": lambda r, a: np.maximum(a, 0),
    "Pow": lambda r, a, b: np.power(a.astype("float64"), b).astype(a.dtype),
    "Mod": lambda r, a, b: np.fmod(a, b) if r.attribute("fmod") else a % b,
    "Where": lambda r, *arrays: np.where(*arrays),
    "Concat": lambda r, *arrays: np.concatenate(arrays, r.attribute("axis", 1)),
    "Gather": lambda r, a, indices: np.take(a, indices, r.attribute("axis", 0)),
    "Transpose": lambda r, a: np.transpose(a, r.attribute("perm")),
    "Cast": lambda r, a: a.astype(_numpy_type(DTYPES[r.attribute("to")])),
    "CastLike": lambda r, a, b: a.astype(b.dtype),
    "Expand": lambda r, a, shape: a * np.ones(shape, a.dtype),
    "Tile": lambda r, a, times: np.tile(a, times),
}


def _numpy_type(dtype: str) -> str:
    return "float32" if dtype.startswith(("bfloat", "float8")) else dtype


def fold(r: Reading, operands: list[Stored]) -> list[Value] | None:
    """The results of a step on constants whose values are known, or None if they are not worked out."""
    if r.step.op not in _FOLDS:
        return None
    if r.step.op in ("Expand", "Tile") and prod(max(n, 1) for n in operands[1].values or ()) > MAX_VALUES:
        return None
    if prod({value.type.shape: value.type.elements for value in operands}.values()) > 256 * MAX_VALUES:
        return None  # broadcasting might make it vast
    arrays = [np.array(value.values, _numpy_type(value.type.dtype)).reshape(value.type.shape) for value in operands]
    with np.errstate(all="ignore"):
        result = _FOLDS[r.step.op](r, *arrays)
    if result is None:
        return None
    return [
        constant(array.shape, array.dtype.name, tuple(array.ravel().tolist()) if array.size <= MAX_VALUES else None)
        for array in map(np.asarray, result if isinstance(result, list) else [result])
    ]
