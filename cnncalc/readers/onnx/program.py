"""All that a file says, whatever the size of its inputs."""

from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from cnncalc.errors import Error
from cnncalc.readers.onnx.parameters import assign_roles, weights_among_inputs
from cnncalc.readers.onnx.steps import STANDARD_DOMAINS, Body, Inliner, OnnxStep
from cnncalc.readers.onnx.stored import DTYPES, constant
from cnncalc.readers.onnx.wire import load_without_weights, text

_NAMELESS_AXES = ("?", "None", "-1")  # as some converters write them


class Declared(NamedTuple):
    dims: tuple[int | str, ...] | None  # a dynamic axis has a name, which may be empty
    dtype: str


class Program(NamedTuple):
    body: Body
    inputs: dict[str, Declared]
    declared: dict[str, Declared]  # of the other tensors, where the file says
    initializers: frozenset[str]
    readers: dict[str, list[OnnxStep]]  # of each tensor's values, as against its shape
    opset: int
    is_from_pytorch: bool
    proto: Any


def read_program(path: Path) -> Program:
    model = load_without_weights(path)
    try:
        return _read_model(model)
    except (ValueError, TypeError, IndexError) as error:
        raise Error(f"{path} is not a valid ONNX model: {error}", "export or download it again") from None


def _read_model(model: Any) -> Program:
    graph, inliner = model.graph, Inliner(model)
    body, initializers = inliner.body(graph), inliner.initializers
    readers: dict[str, list[OnnxStep]] = defaultdict(list)
    for inner in body.with_subgraphs():
        for step in inner.steps:
            if step.op not in ("Shape", "Size"):
                for name in (*step.inputs, *(name for branch in step.bodies for name in branch.outputs)):
                    readers[name].append(step)
    inputs = {info.name: _declared(info) for info in graph.input if info.name not in body.constants}
    fixed = [name for name, (dims, _) in list(inputs.items())[1:] if dims and all(isinstance(n, int) for n in dims)]
    for name in weights_among_inputs(fixed, initializers, readers):
        dims, dtype = inputs.pop(name)
        body.constants[name] = constant(tuple(map(int, dims or ())), dtype)
        initializers.add(name)
    is_from_pytorch = model.producer_name == "pytorch"
    assign_roles(graph, body, initializers, readers, is_from_pytorch)
    shaped = (info for info in (*graph.value_info, *graph.output) if info.type.tensor_type.HasField("shape"))
    declared = {info.name: _declared(info) for info in shaped}
    opset = max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=1)
    return Program(body, inputs, declared, frozenset(initializers), dict(readers), opset, is_from_pytorch, model)


def _declared(info: Any) -> Declared:
    tensor = info.type.tensor_type
    dims = (dim.dim_value if dim.dim_value > 0 else text(dim.dim_param) for dim in tensor.shape.dim)
    shape = tuple("" if dim in _NAMELESS_AXES else dim for dim in dims) if tensor.HasField("shape") else None
    return Declared(shape, DTYPES.get(tensor.elem_type, "float32"))
