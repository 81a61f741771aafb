"""Raw ops between layers: `keras.ops` and operators in Keras 3, TensorFlow's functions in Keras 2."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from math import prod
from typing import Any

from cnncalc.graph.builder.arithmetic import reduction, with_number
from cnncalc.graph.builder.maps import depth_to_space, pad, space_to_depth
from cnncalc.graph.op import Op, PaddingMode, omitting
from cnncalc.graph.ops import activation
from cnncalc.graph.ops.autograd import Detach
from cnncalc.graph.ops.functions import FUNCTIONS
from cnncalc.graph.ops.layout import Copy
from cnncalc.graph.ops.merge import Pointwise
from cnncalc.graph.ops.norm import NamedNorm
from cnncalc.graph.ops.reduce import Reduce
from cnncalc.graph.ops.sources import ConstantTensor
from cnncalc.graph.ops.unknown import Rearrange
from cnncalc.readers.keras import core, layout, maps
from cnncalc.readers.keras.activations import SPELLINGS, pointwise, rectifier, softmax
from cnncalc.readers.keras.call import Handler, KerasCall, Uncountable, Value
from cnncalc.readers.keras.config import Arguments, Layer, check_rank, leaves, listed, signed, whole

# Keras's and TensorFlow's names for the reductions in the table of functions.
REDUCTIONS = {"amax": "max", "amin": "min"} | {
    prefix + name: name
    for name in ("mean", "max", "min", "sum", "prod", "logsumexp", "var", "std", "any", "all")
    for prefix in ("", "reduce")
}
_ARITHMETIC = {"biasadd": "add", "sub": "subtract", "mul": "multiply"}
_ARITHMETIC |= dict.fromkeys(("truedivide", "truediv", "realdiv"), "divide")
_PAD_MODES: dict[str, PaddingMode] = {"constant": "zeros", "reflect": "reflect"}
_OPERAND_NAMES = ("condition", "x", "x1", "a", "y", "x2", "b", "bias")
# TensorFlow's functions that have the names of those below, but other meanings.
_NAMESAKES = ("image.transpose", "strings.", "sparse.", "ragged.", "random.", "experimental.")


def function_name(layer: Layer) -> str:
    """Without its package: `tf.math.reduce_mean` is `reduce_mean`."""
    if layer.kind == "TensorFlowOpLayer":
        return str(layer.get("node_def", {}).get("op"))
    return str(layer.get("function", layer.kind)).rpartition(".")[2]


def find_handler(call: KerasCall) -> Handler | None:
    if any(name in str(call.layer.get("function")) for name in _NAMESAKES):
        return None
    if call.layer.kind == "TensorFlowOpLayer":  # its constants are kept apart, by position
        operands = call.operands
        for position, constant in sorted((int(key), value) for key, value in call.layer.get("constants", {}).items()):
            operands.insert(position, constant)
        attributes = call.layer.get("node_def", {}).get("attr", {})
        keywords = {"keepdims": attributes.get("keep_dims", {}).get("b"), "alpha": attributes.get("alpha", {}).get("f")}
        if function_name(call.layer) == "ConcatV2":
            operands = [operands[:-1], operands[-1]]
        if attributes.keys() - {"T", "Tidx", "Tshape", "Tperm", "Tpaddings", "Tdim", "N", "keep_dims", "alpha"}:
            return None
        call.arguments = Arguments(operands, keywords)
    return _OPS.get(function_name(call.layer).replace("_", "").lower().removesuffix("v2"))


def _fixed(call: KerasCall, position: int | None, *names: str, default: Any = None) -> Any:
    """An argument that must be known without running the model."""
    argument = call.argument(position, *names, default=default)
    if any(isinstance(leaf, Value) for leaf in leaves(argument)):
        raise Uncountable
    return argument


def _operands(call: KerasCall) -> list[Any]:
    positional, keywords = call.arguments
    return [*positional, *(keywords[name] for name in _OPERAND_NAMES if keywords.get(name) is not None)]


def _constant_shape(constant: Any) -> tuple[int, ...]:
    if isinstance(constant, list) and constant:
        return (len(constant), *_constant_shape(constant[0]))
    if not isinstance(constant, int | float):
        raise Uncountable
    return ()


def _broadcast(call: KerasCall, op: Op) -> Value:
    """As in NumPy, from Keras's last axis."""
    operands = _operands(call)
    if len(operands) == 2 and (numbers := [operand for operand in operands if isinstance(operand, int | float)]):
        return call.add(with_number(op.name, numbers[0], number_first=numbers[0] is operands[0]), call.input)
    if len(operands) < 2 or _fixed(call, None, "data_format") == "NCHW":
        raise Uncountable
    shapes = [operand.shape if isinstance(operand, Value) else _constant_shape(operand) for operand in operands]
    rank = max(map(len, shapes))
    shapes = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    tensors = [layout.reshape(call, x, shape) for x, shape in zip(operands, shapes) if isinstance(x, Value)]
    aligned = layout.align(call, tensors)
    model, values = aligned[0], []
    for operand, shape in zip(operands, shapes):
        if isinstance(operand, Value):
            values.append(aligned.pop(0))
        else:
            constant = ConstantTensor(model.type._replace(shape=layout.laid_out(shape, model.axes)))
            values.append(Value(call.add_node(constant, []).output, model.axes))
    return call.add(op, *values)


def _apply(call: KerasCall, op: Op) -> Value:
    if len(call.inputs) > 1:  # a bound or a shift that is itself a tensor
        raise Uncountable
    return call.add(op, call.input)


def _rectify(call: KerasCall, kind: str) -> Value:
    positional, keywords = call.arguments
    settings = call.layer.settings | dict(zip(("alpha", "max_value", "threshold"), positional[1:])) | keywords
    return _apply(call, rectifier(kind, {name: value for name, value in settings.items() if value is not None}))


def _leaky_relu(call: KerasCall) -> Value:
    return _apply(call, activation.LeakyReLU(float(_fixed(call, 1, "negative_slope", "alpha", default=0.2))))


def _gelu(call: KerasCall) -> Value:
    return _apply(call, activation.GELU("tanh" if _fixed(call, 1, "approximate") else "none"))


def _softmax(call: KerasCall, function: str) -> Value:
    if call.layer.settings.get("axis", -1) is None:
        return call.add(NamedNorm(function, tuple(range(call.input.rank))), call.input)
    return softmax(call, call.input, _fixed(call, 1, "axis", default=-1), function=function)


def _cast(call: KerasCall) -> Value:
    dtype = str(_fixed(call, 1, "dtype"))
    if not dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
        raise Uncountable
    return _apply(call, Copy("cast", dtype))


def _reduce(call: KerasCall, function: str) -> Value:
    value, keep = call.input, bool(_fixed(call, 2, "keepdims"))
    axes = value.several_axes(_fixed(call, 1, "axis", default=list(range(value.rank))))
    if not axes:
        return value
    if 0 in axes and not keep:  # a tensor keeps an axis for the batch
        if len(axes) < value.rank:
            raise Uncountable
        return layout.reshape(call, call.add(Reduce(function, tuple(axes), True), value), (1,))
    op = reduction(function, value.type, tuple(sorted(value.axes[axis] for axis in axes)), keep)
    is_test = function in ("any", "all") and value.type.dtype != "bool"
    result = call.add(omitting(op, "numbers as truth values" if is_test else None), value)
    return result if keep else layout.without_axes(call, result.tensor, value, axes)


def _tensors(call: KerasCall) -> list[Value]:
    values = list(leaves(call.argument(0, "xs", "x", "values", "inputs")))
    if not all(isinstance(value, Value) for value in values):
        raise Uncountable
    return values


def _with_new_axis(call: KerasCall, value: Value, stated: Any) -> Value:
    rank = value.rank + len(listed(stated))
    new, sizes = {signed(axis, "an axis") % rank for axis in listed(stated)}, list(value.shape)
    return layout.reshape(call, value, tuple(1 if axis in new else sizes.pop(0) for axis in range(rank)))


def _stack(call: KerasCall) -> Value:
    axis = _fixed(call, 1, "axis", default=0)
    return core.concatenate(call, [_with_new_axis(call, value, axis) for value in _tensors(call)], axis)


def _squeeze(call: KerasCall) -> Value:
    value = call.input
    ones = [axis for axis in range(1, value.rank) if value.shape[axis] == 1]
    gone = value.several_axes(_fixed(call, 1, "axis", default=ones))
    shape = [size for axis, size in enumerate(value.shape) if axis not in gone]
    return layout.reshape(call, value, layout.fill_shape(shape, value.type.elements, value))


def _reshape(call: KerasCall) -> Value:
    value, saved_batch = call.input, call.context.saved_batch
    stated = listed(_fixed(call, 1, "newshape", "new_shape", "shape")) or [1]
    check_rank(stated)
    first, *rest = (-1 if size is None else signed(size, "a size") for size in stated)
    if first != -1:  # it holds the batch that the model was saved with
        if prod(rest) == prod(value.shape[1:]):
            first = value.shape[0]
        elif saved_batch and first % saved_batch == 0:
            first = first // saved_batch * call.graph.batch
        elif first == 1 and not saved_batch:
            first = call.graph.batch
        elif call.graph.batch != saved_batch:
            raise Uncountable
    return layout.reshape(call, value, layout.fill_shape([first, *rest], value.type.elements, value))


def _transpose(call: KerasCall) -> Value:
    value = call.input
    return layout.transpose(call, value, _fixed(call, 1, "axes", "perm", default=list(range(value.rank))[::-1]))


def _swap_axes(call: KerasCall) -> Value:
    value = call.input
    first, second = value.axis(_fixed(call, 1, "axis1")), value.axis(_fixed(call, 2, "axis2"))
    return layout.transpose(call, value, [{first: second, second: first}.get(a, a) for a in range(value.rank)])


def _get_item(call: KerasCall) -> Value:
    value, keys = call.input, listed(_fixed(call, 1, "key", "slice_spec"))
    if any(isinstance(key, list | dict) for key in keys):
        raise Uncountable
    rest = [slice(None)] * (value.rank - sum(key is not None and key is not ... for key in keys))
    at = keys.index(...) if ... in keys else len(keys)
    shape, axis = [], 0
    for key in (*keys[:at], *rest, *keys[at + 1 :]):
        if key is None:
            shape.append(1)
            continue
        if isinstance(key, slice) and not all(isinstance(n, int | None) for n in (key.start, key.stop, key.step)):
            raise Uncountable
        units = range(value.shape[axis])[key]
        if isinstance(units, int):
            units = range(units, units + 1)
        else:
            shape.append(len(units))
        if units.step < 0:
            value = call.add(Rearrange("flip", (value.type,)), value)
            units = units[::-1]
        value = layout.cut(call, value, axis, units)
        axis += 1
    return layout.reshape(call, value, tuple(shape) or (1,))


def _split(call: KerasCall) -> list[Value]:
    value = call.input
    axis = value.axis(_fixed(call, 2, "axis", default=0))
    size, stated = value.shape[axis], _fixed(call, 1, "indices_or_sections", "num_or_size_splits")
    if not isinstance(stated, list):
        _, width = layout.fill_shape([whole(stated, "the number of pieces"), -1], size, value)
        stated = range(width, size, width)
    elif call.layer.kind == "TFOpLambda":  # TensorFlow lists the pieces' sizes
        stated = list(accumulate(size - sum(stated) - 1 if n == -1 else n for n in stated))[:-1]
    return [
        layout.cut(call, value, axis, range(size)[start:stop]) for start, stop in pairwise(chain([0], stated, [size]))
    ]


def _pad(call: KerasCall) -> Value:
    value = call.input
    stated = _fixed(call, 1, "pad_width", "paddings")
    pairs = stated if isinstance(listed(stated)[0], list) else [stated]
    margins = [(whole(pair[0], "padding", 0), whole(pair[-1], "padding", 0)) for pair in map(listed, pairs)]
    stored = [(margins * value.rank if len(margins) == 1 else margins)[value.axes.index(n)] for n in range(value.rank)]
    fill = _fixed(call, 3, "constant_values", default=0)
    mode = _PAD_MODES.get(str(_fixed(call, 2, "mode", default="constant")).lower())
    if mode and (op := pad(value.type, tuple(stored), mode, float(fill))):
        return call.add(op, value)
    shape = tuple(size + sum(pair) for size, pair in zip(value.type.shape, stored))
    return call.add(Rearrange("pad", (value.type._replace(shape=shape),)), value)


def _image(call: KerasCall) -> Value:
    is_first = _fixed(call, None, "data_format") in ("channels_first", "NCHW")
    if call.input.rank != 4:
        raise Uncountable
    return layout.as_map(call, call.input, 1 if is_first else 3)


def _resize(call: KerasCall) -> Value:
    sizes = tuple(whole(size, "size") for size in _fixed(call, 1, "size"))
    if len(sizes) != 2 or _fixed(call, None, "preserve_aspect_ratio"):
        raise Uncountable
    return maps.resize(call, _image(call), sizes, maps.resize_method(call))


def _shuffle_pixels(call: KerasCall, ops: Callable[[int, int], Sequence[Op]]) -> Value:
    value = _image(call)
    for op in ops(value.type.channels, whole(_fixed(call, 1, "block_size"), "block_size")):
        value = call.add(op, value)
    return value


def _matmul(call: KerasCall) -> Value:
    values = _operands(call)
    if len(values) != 2 or not all(isinstance(value, Value) and value.rank > 2 for value in values):
        raise Uncountable
    left = "ji" if _fixed(call, None, "transpose_a") or _fixed(call, None, "adjoint_a") else "ij"
    right = "kj" if _fixed(call, None, "transpose_b") or _fixed(call, None, "adjoint_b") else "jk"
    return core.einsum(call, f"...{left},...{right}->...ik", values, is_matmul=True)


def _einsum(call: KerasCall) -> Value:
    equation = _fixed(call, 0, "subscripts", "equation")
    if not isinstance(equation, str) or equation.count(",") + 1 != len(call.inputs):
        raise Uncountable
    return core.einsum(call, equation, call.inputs)


def _reorder(call: KerasCall, function: str) -> Value:
    return _apply(call, Rearrange(function, (call.input.type,)))


_OPS: dict[str, Handler] = {
    **{
        spelling: partial(_apply if FUNCTIONS[name].operands == 1 else _broadcast, op=pointwise(name))
        for spelling, name in (SPELLINGS | _ARITHMETIC).items()
    },
    **{spelling: partial(_reduce, function=name) for spelling, name in REDUCTIONS.items()},
    **dict.fromkeys(("identity", "converttotensor", "copy"), lambda call: call.input),
    **dict.fromkeys(
        ("concatenate", "concat"),
        lambda call: core.concatenate(call, _tensors(call), _fixed(call, 1, "axis", default=0)),
    ),
    **dict.fromkeys(("pad", "mirrorpad"), _pad),
    **dict.fromkeys(("flip", "reverse"), partial(_reorder, function="flip")),
    "roll": partial(_reorder, function="roll"),
    "where": partial(_broadcast, op=Pointwise("where", dtype="float32")),
    "stopgradient": partial(_apply, op=Detach()),
    "relu": partial(_rectify, kind="ReLU"),
    "elu": partial(_rectify, kind="ELU"),
    "leakyrelu": _leaky_relu,
    "gelu": _gelu,
    "softmax": partial(_softmax, function="softmax"),
    "logsoftmax": partial(_softmax, function="log_softmax"),
    "cast": _cast,
    "stack": _stack,
    "expanddims": lambda call: _with_new_axis(call, call.input, _fixed(call, 1, "axis")),
    "squeeze": _squeeze,
    "reshape": _reshape,
    "transpose": _transpose,
    "swapaxes": _swap_axes,
    "getitem": _get_item,
    "split": _split,
    "resize": _resize,
    "depthtospace": partial(_shuffle_pixels, ops=depth_to_space),
    "spacetodepth": partial(_shuffle_pixels, ops=space_to_depth),
    "matmul": _matmul,
    "einsum": _einsum,
}
