"""One pass over a program, which turns its steps into the layers of a graph."""

from collections.abc import Iterable

from cnncalc.common.text import shorten
from cnncalc.errors import Error, SizeError
from cnncalc.graph.network import Graph, Tensor
from cnncalc.graph.ops.activation import Identity
from cnncalc.graph.ops.sources import Parameter
from cnncalc.readers.onnx import elementwise, layout, maps, products, sources  # noqa: F401 (they register their rules)
from cnncalc.readers.onnx.dialects import as_plain
from cnncalc.readers.onnx.fallback import WITHOUT_MACS, is_unshaped, read_without_rule
from cnncalc.readers.onnx.naming import name_layers
from cnncalc.readers.onnx.program import Program
from cnncalc.readers.onnx.reading import RULES, NoRuleError, Reading, Value
from cnncalc.readers.onnx.steps import Body, OnnxStep
from cnncalc.readers.onnx.stored import Stored, constant
from cnncalc.spec.inputs import Inputs

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "RNN", "GRU", "LSTM"}
_SHAPED_BY_OPERAND = {"Reshape", "Squeeze", "Unsqueeze", "Slice", "Split", "CastLike"}
_SIZED_BY_OPERAND = {"Reshape", "Expand", "Split", "Concat", "Add", "Sub", "Mul", "Div", "Where", "Gemm", "MatMul"}


def walk(name: str, program: Program, inputs: Inputs, batch: int, original: Reading | None = None) -> Reading:
    r = Reading(Graph(name, batch), program, original)
    r.values |= {input: r.graph.add_input(input, type) for input, type in inputs.items()}
    read: set[str] = set()
    for output, value in zip(program.body.outputs, _run(r, program.body, read)):
        r.step = _placeholder_step(output)
        tensor = r.as_tensor(value)
        r.graph.outputs[output] = tensor if tensor.producer is not None else r.add(Identity(), tensor)
    _add_unused_weights(r, read)
    name_layers(r)
    if lost := next((node for node in r.graph.nodes if any(map(is_unshaped, node.outputs))), None):
        r.graph.warnings.append(f"the shape after {lost.name} is not known, so the layers that need it are not counted")
    return r


def _placeholder_step(name: str) -> OnnxStep:
    """For a layer that comes from no node."""
    return OnnxStep("", name, (), (), {}, {}, None)


def _add_unused_weights(r: Reading, read: set[str]) -> None:
    """Those that no step reads, or only the steps of a branch that is not taken."""
    counted = {key for key, *_ in r.weights}
    for body in r.program.body.with_subgraphs():
        for name, stored in body.constants.items():
            if stored.origin.is_weight and name not in read and stored.origin.key not in counted:
                r.step = _placeholder_step(name)
                r.add(Parameter(stored.type, stored.origin.role == "buffer", is_unused=True), weights=[stored])


def _run(r: Reading, body: Body, read: set[str]) -> list[Value]:
    """Gives the outputs of `body`, and adds the names of the tensors that it reads to `read`."""
    r.values |= body.constants
    for written in body.steps:
        read.update(written.inputs)
        try:
            for step in as_plain(written):
                r.step = step
                _require(r, filter(None, step.inputs))
                results = _run(r, branch, read) if (branch := _branch_taken(r)) else _read_step(r)
                for name, value in zip(step.outputs, results):
                    if name:
                        r.define(name, value)
        except Error as error:
            if isinstance(error, SizeError) and not error.layer and _pins_a_size(r):
                error.help = "the file pins a size here, despite its dynamic axes; export it at the size that you need"
            error.layer = error.layer or _place(r, written)
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            malformed = Error(f"this {written.op} node is not valid: {error}", "check the file with onnx.checker")
            malformed.layer = _place(r, written)
            raise malformed from error
    _require(r, body.outputs)
    return [r.values[name] for name in body.outputs]


def _branch_taken(r: Reading) -> Body | None:
    if r.step.op != "If" or not isinstance(condition := r.value(0), Stored) or not condition.values:
        return None
    branch: Body = r.step.attributes["then_branch" if condition.values[0] else "else_branch"]
    return branch


def _pins_a_size(r: Reading) -> bool:
    """Whether the step holds a size that suits only one of those that the inputs claim to take."""
    is_dynamic = any(isinstance(dim, str) for dims, _ in r.program.inputs.values() for dim in dims or ())
    has_stored = any(isinstance(r.values.get(name), Stored) for name in r.step.inputs)
    return is_dynamic and has_stored and r.step.op in _SIZED_BY_OPERAND


def _place(r: Reading, step: OnnxStep) -> str:
    return f"{r.graph.name} ({step.name or next(iter(step.outputs), step.op)})"


def _require(r: Reading, names: Iterable[str]) -> None:
    for name in names:
        if name not in r.values:
            raise Error(f"no node writes the tensor '{shorten(name)}'", "check the file with onnx.checker")


def _read_step(r: Reading) -> list[Value]:
    op, operands = r.step.op, r.operands()
    if any(map(is_unshaped, operands)):
        return read_without_rule(r)
    constants = [value for value in operands if isinstance(value, Stored) and not value.origin.is_weight]
    if len(constants) < len(operands) or op in _PRODUCTS or not (op in RULES or op in WITHOUT_MACS):
        return _apply_rule(r)
    results = _folded(r, constants) or _shapes_alone(r)
    # A weight is still one when a constant gives its shape, but what is computed from a constant is never a weight.
    data = constants[:1] if op in _SHAPED_BY_OPERAND else constants
    if any(value.origin.role == "constant" for value in data):
        return [value.with_role("constant") if isinstance(value, Stored) else value for value in results]
    return results


def _folded(r: Reading, operands: list[Stored]) -> list[Value] | None:
    if any(value.values is None for value in operands):
        return None
    from cnncalc.readers.onnx.folding import fold

    return fold(r, operands)


def _shapes_alone(r: Reading) -> list[Value]:
    """A step on constants gives constants, even where their values are not worked out."""
    checkpoint = r.graph.checkpoint()
    results = _apply_rule(r)
    if any(map(is_unshaped, results)) or any(node.weights for node in r.graph.nodes[checkpoint:]):
        return results
    r.graph.rollback(checkpoint)
    return [constant(value.type.shape, value.type.dtype) if isinstance(value, Tensor) else value for value in results]


def _apply_rule(r: Reading) -> list[Value]:
    checkpoint = r.graph.checkpoint()
    if rule := RULES.get(r.step.op):
        try:
            results = rule(r)
        except NoRuleError:
            r.graph.rollback(checkpoint)
        else:
            return results if isinstance(results, list) else [results]
    return read_without_rule(r)
