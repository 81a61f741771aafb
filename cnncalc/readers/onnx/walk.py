"""One pass over a program, which turns its steps into the layers of a graph."""

from cnncalc.errors import Error, SizeError
from cnncalc.graph.network import Graph, Tensor
from cnncalc.graph.ops.activation import Identity
from cnncalc.graph.ops.foreign import Parameter
from cnncalc.readers.onnx import elementwise, layout, maps, products  # noqa: F401 (they register their rules)
from cnncalc.readers.onnx.dialects import as_plain
from cnncalc.readers.onnx.fallback import WITHOUT_MACS, is_unshaped, read_without_rule
from cnncalc.readers.onnx.folding import fold
from cnncalc.readers.onnx.naming import name_layers
from cnncalc.readers.onnx.program import Body, Program, Step
from cnncalc.readers.onnx.reading import RULES, NoRuleError, Reading, Value
from cnncalc.readers.onnx.stored import Stored, constant
from cnncalc.spec.inputs import Inputs
from cnncalc.text import shorten

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "RNN", "GRU", "LSTM"}
_SIZED_BY_OPERAND = {"Reshape", "Expand", "Split", "Concat", "Add", "Sub", "Mul", "Div", "Where", "Gemm", "MatMul"}


def walk(name: str, program: Program, inputs: Inputs, batch: int, original: Reading | None = None) -> Reading:
    r = Reading(Graph(name, batch), program, original)
    r.values |= {name: r.graph.add_input(name, type) for name, type in inputs.items()}
    for name, value in zip(program.body.outputs, _run(r, program.body)):
        r.step = Step("", name, (), (), {}, {}, None)
        tensor = r.as_tensor(value)
        r.graph.outputs[name] = tensor if tensor.producer is not None else r.add(Identity(), tensor)
    read = {name for step in program.body.all_steps() for name in step.inputs}.union(program.body.outputs)
    for name, stored in program.body.constants.items():
        if stored.origin.is_learned and name not in read:
            r.step = Step("", name, (), (), {}, {}, None)
            r.add(Parameter(stored.type, stored.origin.is_buffer, is_unused=True), weights=[stored])
    name_layers(r)
    if lost := next((node for node in r.graph.nodes if any(map(is_unshaped, node.outputs))), None):
        r.graph.warnings.append(f"the shape after {lost.name} is not known, so the layers that need it are not counted")
    return r


def _run(r: Reading, body: Body) -> list[Value]:
    r.values |= body.constants
    for written in body.steps:
        try:
            for step in as_plain(written):
                r.step = step
                _require(r, step.inputs)
                r.values.update((name, value) for name, value in zip(step.outputs, _read_step(r)) if name)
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


def _pins_a_size(r: Reading) -> bool:
    """Whether the step holds a size that suits only one of those that the inputs claim to take."""
    is_dynamic = any(isinstance(dim, str) for dims, _ in r.program.inputs.values() for dim in dims or ())
    has_stored = any(isinstance(r.values.get(name), Stored) for name in r.step.inputs)
    return is_dynamic and has_stored and r.step.op in _SIZED_BY_OPERAND


def _place(r: Reading, step: Step) -> str:
    return f"{r.graph.name} ({step.name or next(iter(step.outputs), step.op)})"


def _require(r: Reading, names: tuple[str, ...]) -> None:
    for name in names:
        if name and name not in r.values:
            raise Error(
                f"the tensor '{shorten(name)}' is read before any node writes it",
                "check the file with onnx.checker; its nodes must be in running order",
            )


def _read_step(r: Reading) -> list[Value]:
    step, operands = r.step, r.operands()
    if any(map(is_unshaped, operands)):
        return read_without_rule(r)
    if step.op == "If" and isinstance(condition := r.value(0), Stored) and condition.values:
        return _run(r, step.attributes["then_branch" if condition.values[0] else "else_branch"])
    stored = [value for value in operands if isinstance(value, Stored)]
    if len(stored) < len(operands) or step.op in _PRODUCTS or not (step.op in RULES or step.op in WITHOUT_MACS):
        return _apply_rule(r)
    if _scales_quantised(r):
        return [constant(max((value.type.shape for value in stored), key=len), stored[0].type.dtype)]
    if any(value.origin.is_learned for value in stored):
        return _apply_rule(r)
    return fold(r) or _shapes_alone(r)


def _scales_quantised(r: Reading) -> bool:
    """Whether this is the product of an input's scale and a weight's, which dynamic quantisation writes out."""
    writers = (r.program.writers.get(name) for name in r.step.inputs)
    return r.step.op == "Mul" and any(writer and writer.op == "DynamicQuantizeLinear" for writer in writers)


def _shapes_alone(r: Reading) -> list[Value]:
    """A step on constants gives constants, even where their values are not worked out."""
    count = len(r.graph.nodes)
    results = _apply_rule(r)
    if any(map(is_unshaped, results)) or any(node.weights for node in r.graph.nodes[count:]):
        return results
    del r.graph.nodes[count:]
    return [constant(value.type.shape, value.type.dtype) if isinstance(value, Tensor) else value for value in results]


def _apply_rule(r: Reading) -> list[Value]:
    count = len(r.graph.nodes)
    if rule := RULES.get(r.step.op):
        try:
            results = rule(r)
        except NoRuleError:
            del r.graph.nodes[count:]
        else:
            return results if isinstance(results, list) else [results]
    return read_without_rule(r)
