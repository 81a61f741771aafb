"""The inputs of an ONNX model: what their axes hold, and their sizes after `--input` and `--batch`."""

from collections.abc import Sequence

from cnncalc.errors import Error
from cnncalc.graph.tensor import BATCH, CHANNEL, SPATIAL, TOKEN, UNKNOWN, TensorType, format_sizes
from cnncalc.readers.onnx.program import Program
from cnncalc.spec.inputs import InputRequest, Inputs, change_inputs
from cnncalc.text import either

_NOT_SET = 0
_ON_MAPS = {
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "com.microsoft.FusedConv", "MaxPool", "AveragePool"),
    *("GlobalAveragePool", "GlobalMaxPool", "BatchNormalization", "InstanceNormalization", "SpaceToDepth"),
}
_KEEP_AXES = {
    *("Add", "Sub", "Mul", "Div", "Cast", "Identity", "Pad", "Slice", "Concat", "Clip", "Relu", "Resize", "Split"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Transpose"),
}


def choose_inputs(model_name: str, program: Program, requests: Sequence[InputRequest], batch: int) -> Inputs:
    # As `change_inputs` has them: the batch first, even on an input that has none.
    types = {name: _declared_type(program, name, batch) for name in program.inputs}
    for request in requests:
        sized = {name for name, type in types.items() if _batch_axis(program, name) is not None or not type.elements}
        open_to_it = {name: type for name, type in types.items() if name in sized or request.keys() != {None}}
        for name, type in change_inputs(open_to_it or types, request, batch).items():
            if name in types:
                types[name] = _in_file_order(name, types[name], type, program)
    symbols: dict[int | str, int] = {}
    shapes = {name: _place_batch(program, name, type) for name, type in types.items()}
    for name, type in shapes.items():
        symbols |= {dim: size for dim, size in zip(program.inputs[name].dims or (), type.shape) if dim and size}
    inputs = {}
    for name, type in shapes.items():
        dims = program.inputs[name].dims
        shape = tuple(size or symbols.get(dim, _NOT_SET) for dim, size in zip(dims or type.shape, type.shape))
        if _NOT_SET in shape:
            raise _needs_sizes(model_name, program, name, types[name])
        inputs[name] = type._replace(shape=shape)
    return inputs


def exported_inputs(program: Program, inputs: Inputs) -> Inputs:
    """`inputs`, with each axis that the file fixes at the size that it has there."""
    exported = dict(inputs)
    for name, type in inputs.items():
        for axis, dim in enumerate(program.inputs[name].dims or ()):
            if isinstance(dim, int):
                type = exported[name] = type.resized(axis, dim)
    return exported


def fixed_batch(program: Program) -> int | None:
    batch = _main_batch(program)
    return batch if isinstance(batch, int) else None


def _named_batch_axis(dims: Sequence[int | str]) -> int | None:
    return next((axis for axis, dim in enumerate(dims) if "batch" in str(dim).lower()), None)


def _main_batch(program: Program) -> int | str | None:
    """The batch axis of the first input that has one, as declared."""
    shapes = [dims for dims, _ in program.inputs.values() if dims and len(dims) > 1]
    dims = next((dims for dims in shapes if len(dims) > 3), shapes[0] if shapes else None)
    return dims[_named_batch_axis(dims) or 0] if dims else None


def _batch_axis(program: Program, name: str) -> int | None:
    dims, batch = program.inputs[name].dims, _main_batch(program)
    if not dims:
        return None if dims == () else 0
    if (named := _named_batch_axis(dims)) is not None:
        return named
    if isinstance(batch, str) and batch and batch in dims:
        return dims.index(batch)
    return 0 if dims[0] == batch or (isinstance(dims[0], str) and len(dims) > 1) else None


def _declared_type(program: Program, name: str, batch: int) -> TensorType:
    dims, dtype = program.inputs[name]
    if dims is None:
        return TensorType((batch, _NOT_SET), BATCH + UNKNOWN, dtype)
    batch_axis = _batch_axis(program, name)
    sizes = [dim if isinstance(dim, int) else _NOT_SET for axis, dim in enumerate(dims) if axis != batch_axis]
    roles = UNKNOWN * len(sizes) if batch_axis is None else _roles(program, name, sizes, dtype)
    return TensorType((batch, *sizes), BATCH + roles, dtype)


def _roles(program: Program, name: str, sizes: Sequence[int], dtype: str) -> str:
    if len(sizes) < 2:
        return (TOKEN if dtype in ("int32", "int64") else CHANNEL) * len(sizes)
    channel = _channel_axis(program, name, len(sizes) + 1)
    if not channel and len(sizes) == 2:
        return TOKEN + CHANNEL
    channel = channel or (len(sizes) if sizes[-1] in (1, 3, 4) and sizes[0] not in (1, 2, 3, 4) else 1)
    return "".join(CHANNEL if axis == channel else SPATIAL for axis in range(1, len(sizes) + 1))


def _channel_axis(program: Program, name: str, rank: int) -> int | None:
    """The axis of an input that the first layer on maps takes for channels."""
    orders = {name: tuple(range(rank))}
    for step in program.body.steps:
        if order := next((orders[read] for read in step.inputs if read in orders), None):
            if step.op in _ON_MAPS:
                return order[1]
            if step.op == "Transpose":
                permutation = step.attributes.get("perm", range(rank)[::-1])
                if not isinstance(permutation, tuple | range) or set(permutation) != set(order):
                    continue
                order = tuple(order[int(axis)] for axis in permutation)
            if step.op in _KEEP_AXES:
                orders.update(dict.fromkeys(step.outputs, order))
    return None


def _in_file_order(name: str, declared: TensorType, asked: TensorType, program: Program) -> TensorType:
    """A channels-last input may be given as the file has it, or channels first like any other model's."""
    if program.inputs[name].dims is None:
        roles = BATCH + _roles(program, name, asked.shape[1:], declared.dtype)
        return TensorType(asked.shape, roles, declared.dtype)
    if len(asked.shape) != len(declared.shape):
        raise Error(
            f"the input '{name}' has {len(declared.shape) - 1} axes besides the batch, but {asked} has "
            f"{len(asked.shape) - 1}",
            "leave out the batch, and use --batch" if len(asked.shape) > len(declared.shape) else None,
        )
    batch, *sizes = asked.shape
    if declared.roles.endswith(SPATIAL + CHANNEL) and sizes[0] == declared.channels != sizes[-1]:
        sizes = [*sizes[1:], sizes[0]]
    return declared._replace(shape=(batch, *sizes))


def _place_batch(program: Program, name: str, type: TensorType) -> TensorType:
    order = list(range(1, len(type.shape)))
    if (axis := _batch_axis(program, name)) is not None:
        order.insert(axis, 0)
    return TensorType(tuple(type.shape[a] for a in order), "".join(type.roles[a] for a in order), type.dtype)


def _needs_sizes(model_name: str, program: Program, name: str, type: TensorType) -> Error:
    dims = program.inputs[name].dims
    option = "--input " + (f"{name}=" if len(program.inputs) > 1 else "")
    if dims is None:
        return Error(f"{model_name} gives no shape for its input '{name}'", f"add one, such as {option}3x224x224")
    unset = [str(dim or "?") for dim, size in zip(dims, _place_batch(program, name, type).shape) if not size]
    example = format_sizes(
        size or (3 if role == CHANNEL else 224) for size, role in zip(type.shape[1:], type.roles[1:])
    )
    return Error(
        f"the input '{name}' of {model_name} is dynamic along {either(unset, 'and')}",
        f"give its size without the batch, such as {option}{example}",
    )
