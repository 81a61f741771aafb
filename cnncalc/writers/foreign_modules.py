"""The PyTorch module for each op that only imported models have, or None where there is none."""

from collections.abc import Callable
from typing import Any

from cnncalc.graph.op import Op
from cnncalc.graph.ops import foreign, keras, pool, products, values
from cnncalc.graph.tensor import TensorType, Types
from cnncalc.writers.recipe import Module, Option, call, on_axes, reduction, sides_of

# By the readers' names for them, without underscores: the function in torch, and how many operands it takes.
_FUNCTIONS = {
    **{name: (name, 1) for name in ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "rsqrt", "square", "neg")},
    **{name: (name, 1) for name in ("reciprocal", "erf", "sign", "floor", "ceil", "round", "isnan", "isinf")},
    **{name: (name, 1) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "atanh")},
    **{name: (name, 1) for name in ("selu", "celu", "softplus", "softsign", "hardsigmoid", "hardtanh", "logsigmoid")},
    **{name: (name, 1) for name in ("hardshrink", "softshrink", "tanhshrink")},
    **dict.fromkeys(("clip", "clipbyvalue", "clamp", "clippedrelu"), ("relu6", 1)),
    "negative": ("neg", 1),
    "exponential": ("exp", 1),
    "swish": ("silu", 1),
    "not": ("logical_not", 1),
    "logicalnot": ("logical_not", 1),
    "where": ("where", 3),
    "addcmul": ("addcmul", 3),
    **{name: (name, 2) for name in ("add", "subtract", "multiply", "divide", "pow", "maximum", "minimum")},
    **{name: (name, 2) for name in ("less", "greater", "remainder")},
    "power": ("pow", 2),
    "max": ("maximum", 2),
    "min": ("minimum", 2),
    "mod": ("remainder", 2),
    "equal": ("eq", 2),
    "notequal": ("ne", 2),
    "floordivide": ("floor_divide", 2),
    **{f"{side}{word}equal": (f"{side}_equal", 2) for side in ("less", "greater") for word in ("", "or")},
    **{f"{start}{name}": (f"logical_{name}", 2) for name in ("and", "or", "xor") for start in ("", "logical")},
}
# Their modules differ from the model's in a setting that the readers drop, or to suit any operand.
_STAND_INS = {
    "celu",
    "hardsigmoid",
    "hardtanh",
    "hardshrink",
    "softshrink",
    "relu6",
    "silu",
    "round",
    "remainder",
    "pow",
}
_STATISTICS = {"min": "amin", "amin": "amin", "var": "var", "std": "std"}


def is_bound_to_batch(op: Op) -> bool:
    """Whether the op's module holds a shape that may have the batch in it."""
    return isinstance(op, foreign.View | foreign.Constant | foreign.Expand)


def torch_function(op: Op) -> tuple[str | None, int]:
    return _FUNCTIONS.get(op.name.replace("_", ""), (None, 0))


def is_stand_in(op: Op, x: Types) -> bool:
    """Whether its module costs what the op does, but may give other values."""
    if op.name == "cast":
        return op.infer(x).dtype != x[0].dtype
    if isinstance(op, foreign.Pointwise) and not isinstance(op, values.Offset):
        function, arity = torch_function(op)
        return function in _STAND_INS or len(x) < arity
    if isinstance(op, keras.Standardize):
        return op.shape is None
    if isinstance(op, products.ScaledDotProduct):
        return op.is_causal and len(x) > 3
    if isinstance(op, foreign.Standardize | foreign.Reduce):
        return op.name in ("rms_norm", "var", "std")
    return isinstance(op, foreign.Constant | products.Recurrent | values.Noise)


def _layer(name: str, /, *args: Any) -> Module:
    return Module(f"foreign_layers.{name}", args, {})


def _pointwise(op: foreign.Pointwise, x: Types) -> Module | None:
    if op.function == "cast":
        return _layer("Copy")
    function, arity = torch_function(op)
    return _layer("Function", function, arity) if function and (len(x) <= arity or arity == 2) else None


def _reduction(op: pool.Reduction, x: Types) -> Module | None:
    if op.statistic in ("sum", "mean", "max"):
        return reduction(op.statistic, *op.reduced(x[0]))
    return _layer("Statistic", _STATISTICS[op.statistic], *op.reduced(x[0])) if op.statistic in _STATISTICS else None


def _rms_norm(source: TensorType, axes: tuple[int, ...], **settings: Any) -> Module:
    module = Module("foreign_layers.RMSNorm", (tuple(source.shape[axis] for axis in axes),), settings)
    return on_axes(module, axes, len(source.shape) - len(axes))


def _standardize(op: foreign.Standardize, x: Types) -> Module | None:
    if op.function == "log_softmax":
        return call("nn.LogSoftmax", dim=Option(op.axes[0], None)) if len(op.axes) == 1 else None
    return _rms_norm(x[0], op.axes, elementwise_affine=bool(op.held)) if op.function == "rms_norm" else None


def _recurrent(op: products.Recurrent, x: Types) -> Module:
    settings = {name: value for name, value in op.settings.items() if name != "packed_batch"}
    return Module("foreign_layers.Recurrent", (x[0].shape[-1],), settings)


FOREIGN_MODULES: dict[type[Op], Callable[[Any, Types], Module | None]] = {
    foreign.Constant: lambda op, x: _layer("Constant", op.result.shape),
    foreign.Parameter: lambda op, x: _layer("Parameter", op.result.shape, op.is_buffer),
    foreign.View: lambda op, x: _layer("View", op.result.shape),
    foreign.Expand: lambda op, x: _layer("Expand", op.shape),
    foreign.Copy: lambda op, x: _layer("Copy"),
    foreign.Detach: lambda op, x: call("layers.Detach"),
    foreign.PadAxes: lambda op, x: call("layers.Pad", margins=sides_of(op.margins), value=op.value),
    foreign.Pointwise: _pointwise,
    foreign.Reduce: _reduction,
    foreign.Standardize: _standardize,
    products.Einsum: lambda op, x: _layer("Einsum", op.equation),
    products.ScaledDotProduct: lambda op, x: _layer(
        "ScaledDotProduct", op.scale, op.is_causal, op.dropout, op.is_grouped(x)
    ),
    products.Embedding: lambda op, x: _layer("Embedding", op.count, op.width),
    products.Recurrent: _recurrent,
    values.Offset: lambda op, x: call("layers.Plus", number=op.by),
    values.Noise: lambda op, x: call("nn.Identity"),
    values.OtherDropout: lambda op, x: call(f"nn.{op.module}", p=op.p),
    keras.Sum: _reduction,
    keras.Min: _reduction,
    keras.Rescale: lambda op, x: _layer("Rescale", op.by, op.offset),
    keras.Standardize: lambda op, x: _layer("Standardize", op.shape),
    keras.PositionwisePReLU: lambda op, x: _layer("PReLU", op.shape),
    keras.RMSNorm: lambda op, x: _rms_norm(
        x[0], op.normalized_axes(x[0]), eps=op.eps, elementwise_affine=op.affine and op.scale
    ),
}
