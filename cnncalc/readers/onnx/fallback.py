"""Steps that no rule covers. Their shapes come from the onnx package or the file, and their cost is not guessed."""

from cnncalc.graph.network import Tensor
from cnncalc.graph.ops.unknown import Opaque, Rearrange, UnfollowedReduction
from cnncalc.graph.tensor import TensorType, unknown_type
from cnncalc.readers.onnx.reading import RULES, Reading, Value, function_name
from cnncalc.readers.onnx.stored import DTYPES, Role, Stored, plain_type

WITHOUT_MACS = {
    *("Reshape", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Resize", "Upsample", "Expand", "Tile", "Range"),
    *("GatherND", "GatherElements", "Scatter", "ScatterND", "ScatterElements", "OneHot", "Trilu", "EyeLike", "CumSum"),
    *("TopK", "NonZero", "Compress", "Unique", "NonMaxSuppression", "ReverseSequence", "Col2Im"),
    *("GridSample", "RoiAlign", "MaxRoiPool", "MaxUnpool", "AveragePool", "LpPool", "CenterCropPad", "ConstantOfShape"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli", "Multinomial"),
    *("RotaryEmbedding", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"),
    *("CumProd", "LogCumSumExp", "TensorScatter"),
}
# The roles of inputs that are weights wherever the file keeps them, by index.
_WEIGHT_INPUTS: dict[str, dict[int, Role]] = {
    **{op: {1: "parameter", 2: "parameter"} for op in ("Conv", "ConvTranspose", "Gemm", "MatMul")},
    "BatchNormalization": {1: "parameter", 2: "parameter", 3: "buffer", 4: "buffer"},
}


def is_unshaped(value: Value) -> bool:
    return value.type.is_unknown


def read_without_rule(r: Reading) -> list[Value]:
    step, unknown = r.step, unknown_type(r.graph.batch)
    shaped = not any(map(is_unshaped, r.operands()))
    inferred = _infer(r) if shaped and "." not in step.op and not step.bodies else {}
    tensors = _tensors_read(r)
    results = []
    for name in step.outputs:
        type = inferred.get(name) or _declared(r, name) or unknown
        if tensors and type != unknown and len(tensors[0].type.roles) == len(type.shape):
            type = type._replace(roles=tensors[0].type.roles)
        results.append(type)
    if step.op in WITHOUT_MACS and shaped and all(type != unknown for type, n in zip(results, step.outputs) if n):
        kind = UnfollowedReduction if step.op.startswith("Reduce") else Rearrange
        return list(r.add_node(kind(function_name(step.op), tuple(results)), tensors).outputs)
    after = r.graph.loser_of_shape(tensors) if step.op in RULES or step.op in WITHOUT_MACS else ""
    return list(r.add_node(Opaque(step.op, tuple(results) or (unknown,), after=after), tensors).outputs)


def _tensors_read(r: Reading) -> list[Tensor]:
    """With the weights, so that they are still counted, and all that the step's subgraphs take from outside."""
    roles = _WEIGHT_INPUTS.get(r.step.op, {})
    values: list[Value] = []
    for index, name in enumerate(r.step.inputs):
        if name:
            value = r.values[name]
            if index in roles and isinstance(value, Stored) and value.origin.role in ("open", "parameter"):
                value = value.with_role(roles[index])
            values.append(value)
    for body in r.step.bodies:
        values += [r.values[name] for name in body.captured]
        values += [value for inner in body.with_subgraphs() for value in inner.constants.values()]
    return [r.as_tensor(value) for value in values if isinstance(value, Tensor) or value.origin.is_weight]


def _declared(r: Reading, name: str) -> TensorType | None:
    """What the file says of a tensor, unless the inputs are not the ones that it speaks of."""
    dims, dtype = r.program.declared.get(name, (None, ""))
    if dims is None or r.original:
        return None
    sizes: dict[int | str, int] = {dim: dim for dim in dims if isinstance(dim, int)}
    for tensor in r.graph.inputs:
        sizes |= {dim: size for dim, size in zip(r.program.inputs[tensor.name].dims or (), tensor.type.shape) if dim}
    return plain_type(tuple(sizes[dim] for dim in dims), dtype) if all(dim in sizes for dim in dims) else None


def _infer(r: Reading) -> dict[str, TensorType]:
    from onnx import checker, defs, helper, shape_inference

    codes = {dtype: code for code, dtype in reversed(DTYPES.items())}
    node = helper.make_node(r.step.op, r.step.inputs, r.step.outputs)
    node.attribute.extend(
        helper.make_attribute(proto.name, r.attribute(proto.name)) if proto.ref_attr_name else proto
        for proto in r.step.proto.attribute
        if proto.name in r.step.attributes
    )
    types, data = {}, {}
    for name in filter(None, r.step.inputs):
        value = r.values[name]
        shape, _, dtype = value.type
        types[name] = helper.make_tensor_type_proto(codes[dtype], shape)
        if isinstance(value, Stored) and value.values is not None:
            data[name] = helper.make_tensor(name, codes[dtype], shape, value.values)
    try:
        schema = defs.get_schema(r.step.op, r.program.opset)
        outputs = shape_inference.infer_node_outputs(schema, node, types, data)
    except (defs.SchemaError, checker.ValidationError, shape_inference.InferenceError):
        return {}
    inferred = {}
    for name, output in outputs.items():
        tensor = output.tensor_type
        if tensor.HasField("shape") and all(
            dim.HasField("dim_value") and dim.dim_value >= 0 for dim in tensor.shape.dim
        ):
            sizes = tuple(dim.dim_value for dim in tensor.shape.dim)
            inferred[name] = plain_type(sizes, DTYPES.get(tensor.elem_type, "float32"))
    return inferred
