"""Rules for the ops that make a constant out of sizes."""

from math import ceil, prod

from cnncalc.errors import SizeError
from cnncalc.graph.tensor import is_float
from cnncalc.readers.onnx.reading import Reading, Value, rule
from cnncalc.readers.onnx.stored import MAX_VALUES, constant


@rule("Shape")
def _shape(r: Reading) -> Value:
    sizes = r.value(0).type.shape[r.attribute("start") : r.attribute("end")]
    return constant((len(sizes),), "int64", sizes).with_role("constant")


@rule("Size")
def _size(r: Reading) -> Value:
    return constant((), "int64", (r.value(0).type.elements,)).with_role("constant")


@rule("Range")
def _range(r: Reading) -> Value:
    (start,), (limit,), (delta,) = map(r.setting, range(3))
    count = max(ceil((limit - start) / delta), 0)
    values = tuple(start + n * delta for n in range(count)) if count <= MAX_VALUES else None
    return constant((count,), r.value(0).type.dtype, values).with_role("constant")


@rule("ConstantOfShape")
def _constant_of_shape(r: Reading) -> Value:
    shape, fill = r.setting(0), r.attribute("value", constant((1,), "float32", (0.0,)))
    if min(shape, default=0) < 0:
        raise SizeError(f"a tensor cannot have the shape {list(shape)}")
    dtype, count = fill.type.dtype, prod(shape)
    result = constant(shape, dtype, fill.values * count if fill.values and count <= MAX_VALUES else None)
    # A file is stripped of its weights by storing their shapes alone. Exporters use this op for masks and zeros.
    is_stripped = r.step.inputs[0] in r.program.initializers and not r.program.is_from_pytorch
    return result.with_role("parameter") if is_stripped and is_float(dtype) and count > 1 else result
