"""An ONNX model as plain values: its steps in order, with functions inlined and constants set apart."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from cnncalc.errors import Error, LimitError
from cnncalc.graph.network import MAX_LAYERS
from cnncalc.readers.onnx.stored import DTYPES, Stored, constant, is_float, read_tensor
from cnncalc.readers.onnx.wire import load_without_weights

_MAX_NESTING = 100
_MAX_STEPS = 10 * MAX_LAYERS  # most steps of some exports are shape arithmetic
_TENSOR, _GRAPH, _SPARSE_TENSOR = 4, 5, 11
_ATTRIBUTE_FIELDS = {1: "f", 2: "i", 3: "s", 6: "floats", 7: "ints", 8: "strings"}
_FX_WEIGHTS = re.compile(r"%[pb]_\w+")
_WEIGHT_NAME = re.compile(r"\.(weight|bias)$")
_PATH = re.compile(r"::|\.\D")  # as in onnx::MatMul_7 and blocks.0.gamma, but not input.1
_TAKE_WEIGHTS = {"Conv", "ConvTranspose", "BatchNormalization", "InstanceNormalization", "LayerNormalization", "PRelu"}
_FOLDED_BY_PYTORCH = re.compile(r"val_\d+")
# The inputs that say how an op works, and so are never weights.
_SETTINGS = dict.fromkeys(("Reshape", "Resize", "Upsample", "Slice", "Pad", "Expand", "Tile", "Split", "TopK"), 1)
_SETTINGS |= dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "Clip"), 1) | {"Range": 0, "ConstantOfShape": 0}


class Declared(NamedTuple):
    dims: tuple[int | str, ...] | None  # a dynamic axis has a name, which may be empty
    dtype: str


class Step(NamedTuple):
    op: str  # with its domain in front, unless that is the standard one
    name: str
    inputs: tuple[str, ...]  # empty for an optional input that is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    metadata: dict[str, str]
    proto: Any

    @property
    def pytorch_call(self) -> str:
        """The call that this step is all or part of, as PyTorch's dynamo exporter notes it."""
        return self.metadata.get("pkg.torch.onnx.fx_node", "")

    @property
    def pytorch_weights(self) -> tuple[str, ...]:
        return tuple(_FX_WEIGHTS.findall(self.pytorch_call))

    @property
    def bodies(self) -> list["Body"]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]


class Body(NamedTuple):
    steps: list[Step]
    constants: dict[str, Stored]
    outputs: tuple[str, ...]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            for body in step.bodies:
                yield from body.all_steps()
            yield step


class Program(NamedTuple):
    body: Body
    inputs: dict[str, Declared]
    declared: dict[str, Declared]  # of the other tensors, where the file says
    initializers: frozenset[str]
    readers: dict[str, list[Step]]  # of each tensor's values, as against its shape
    writers: dict[str, Step]
    opset: int
    is_from_pytorch: bool


def read_program(path: Path) -> Program:
    model = load_without_weights(path)
    try:
        return _read_model(model)
    except (ValueError, TypeError, IndexError) as error:
        raise Error(f"{path} is not a valid ONNX model: {error}", "export or download it again") from None


def _read_model(model: Any) -> Program:
    graph = model.graph
    body = _Inliner(model).body(graph, _text, {}, "", 0)
    initializers = frozenset(_initializers(graph))
    readers: dict[str, list[Step]] = defaultdict(list)
    writers = {}
    for step in body.all_steps():
        writers.update(dict.fromkeys(step.outputs, step))
        if step.op not in ("Shape", "Size"):
            for name in (*step.inputs, *(name for inner in step.bodies for name in inner.outputs)):
                readers[name].append(step)
    inputs = {_text(info.name): _declared(info) for info in graph.input if info.name not in initializers}
    for name in _weights_left_out(inputs, readers):
        dims, dtype = inputs.pop(name)
        body.constants[name] = constant(tuple(map(int, dims or ())), dtype)
        initializers |= {name}
    is_from_pytorch = model.producer_name == "pytorch"
    buffers = {info.name for info in graph.value_info if any(p.value == "BUFFER" for p in _metadata(info))}
    for name in initializers - _settings(body):
        stored = body.constants[name]
        can_learn = is_float(stored.type.dtype) or stored.type.dtype in ("int8", "uint8")
        if is_from_pytorch and _FOLDED_BY_PYTORCH.fullmatch(name):  # a mask, unless it was folded from a weight
            can_learn &= any(step.op in ("Add", "Mul") and step.pytorch_weights for step in readers.get(name, ()))
        if can_learn and stored.type.elements > 1:
            origin = stored.origin._replace(is_learned=True, is_buffer=name in buffers)
            body.constants[name] = stored._replace(origin=origin)
    return Program(
        body,
        inputs,
        {info.name: _declared(info) for info in (*graph.value_info, *graph.output) if _declared(info).dims is not None},
        initializers,
        dict(readers),
        writers,
        max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=1),
        is_from_pytorch,
    )


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # as protobuf gives a string that it cannot decode
        raise ValueError("a name is not text")
    return name


def _metadata(proto: Any) -> Any:
    return getattr(proto, "metadata_props", ())


def _initializers(graph: Any) -> dict[str, Any]:
    return {t.name: t for t in graph.initializer} | {t.values.name: t for t in graph.sparse_initializer}


def _weights_left_out(inputs: dict[str, Declared], readers: Mapping[str, list[Step]]) -> list[str]:
    """An export without parameters lists them as inputs, after the real ones."""
    fixed = [name for name, (dims, _) in list(inputs.items())[1:] if dims and all(isinstance(n, int) for n in dims)]
    certain = {
        name
        for name in fixed
        if _WEIGHT_NAME.search(name)
        or any(step.op in _TAKE_WEIGHTS and name in step.inputs[1:] for step in readers.get(name, ()))
    }
    first = next((index for index, name in enumerate(fixed) if name in certain), len(fixed))
    return [name for index, name in enumerate(fixed) if name in certain or (index > first and _PATH.search(name))]


def _settings(body: Body) -> set[str]:
    """The tensors that shapes, scales and bounds are computed from."""
    found: set[str] = set()
    for step in reversed(list(body.all_steps())):
        if step.op not in ("Shape", "Size") and not found.isdisjoint(step.outputs):
            is_arithmetic = step.op in ("Concat", "Cast", "Identity", "Mul", "Div", "Add", "Sub", "Slice", "Gather")
            found.update(step.inputs if is_arithmetic else ())
        if step.op in _SETTINGS:
            found.update(filter(None, step.inputs[_SETTINGS[step.op] :]))
    return found


def _declared(info: Any) -> Declared:
    tensor = info.type.tensor_type
    dims = tuple(dim.dim_value if dim.dim_value > 0 else _text(dim.dim_param) for dim in tensor.shape.dim)
    return Declared(dims if tensor.HasField("shape") else None, DTYPES.get(tensor.elem_type, "float32"))


class _Inliner:
    def __init__(self, model: Any) -> None:
        self.functions = {(f.domain, f.name, getattr(f, "overload", "")): f for f in model.functions}
        self.serials = count()

    def body(self, graph: Any, rename: Callable[[str], str], given: Mapping[str, Any], scope: str, depth: int) -> Body:
        constants = {rename(name): read_tensor(tensor) for name, tensor in _initializers(graph).items()}
        body = Body([], constants, tuple(rename(info.name) for info in graph.output))
        self._extend(body, graph.node, rename, given, scope, depth)
        return body

    def _extend(
        self, body: Body, nodes: Any, rename: Callable[[str], str], given: Mapping[str, Any], scope: str, depth: int
    ) -> None:
        """`given` holds the attributes of the call, where `nodes` are those of a function."""
        if depth > _MAX_NESTING:
            raise LimitError(f"functions or subgraphs nest more than {_MAX_NESTING} deep, which is the limit")
        for node in nodes:
            if (serial := next(self.serials)) > _MAX_STEPS:
                raise LimitError(f"the file expands to more than {_MAX_STEPS:,} nodes, which is the limit")
            attributes = {}
            for found in node.attribute:
                if not found.ref_attr_name:
                    attributes[found.name] = self._attribute(found, rename, given, scope, depth)
                elif found.ref_attr_name in given:
                    attributes[found.name] = given[found.ref_attr_name]
            op = _text(node.op_type) if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
            name = _text(node.name)
            if scope and not name.startswith("/"):
                name = f"{scope}/{name or node.op_type}"
            inputs, outputs = tuple(map(rename, node.input)), tuple(map(rename, node.output))
            metadata = {entry.key: _text(entry.value) for entry in _metadata(node)}
            step = Step(op, name, inputs, outputs, attributes, metadata, node)
            if function := self.functions.get((node.domain, node.op_type, getattr(node, "overload", ""))):
                self._call(body, function, step, serial, depth + 1)
            elif op == "Constant":
                body.constants[outputs[0]] = _constant_node(*attributes.values())
            else:
                body.steps.append(step)

    def _call(self, body: Body, function: Any, call: Step, serial: int, depth: int) -> None:
        names = dict.fromkeys(("", *function.input), "") | dict(zip(function.input, call.inputs))
        names |= {inner: outer for inner, outer in zip(function.output, call.outputs) if outer}
        defaults = {found.name: self._attribute(found, _text, {}, "", depth) for found in function.attribute_proto}
        scope = call.name or f"{function.name}_{serial}"
        given = defaults | call.attributes
        self._extend(body, function.node, lambda name: names.get(name, f"{name}@{serial}"), given, scope, depth)

    def _attribute(
        self, found: Any, rename: Callable[[str], str], given: Mapping[str, Any], scope: str, depth: int
    ) -> Any:
        if found.type == _GRAPH:
            return self.body(found.g, rename, given, scope, depth + 1)
        if found.type in (_TENSOR, _SPARSE_TENSOR):
            return read_tensor(found.t if found.type == _TENSOR else found.sparse_tensor)
        if found.type not in _ATTRIBUTE_FIELDS:
            return None
        value = getattr(found, _ATTRIBUTE_FIELDS[found.type])
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return value if isinstance(value, int | float) else tuple(value)


def _constant_node(value: Any) -> Stored:
    if isinstance(value, Stored):
        return value
    values, shape = (value, (len(value),)) if isinstance(value, tuple) else ((value,), ())
    return constant(shape, "float32" if any(isinstance(one, float) for one in values) else "int64", values)
