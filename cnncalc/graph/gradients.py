"""Where gradients flow, as autograd has it. No size has a say in this."""

from typing import TYPE_CHECKING, NamedTuple

from cnncalc.graph.op import Operand
from cnncalc.graph.tensor import is_float

if TYPE_CHECKING:
    from cnncalc.graph.network import Graph


class GradientFlow(NamedTuple):
    """Nodes go by their index, as in `Tensor.producer`."""

    # The nodes whose outputs PyTorch marks `requires_grad`, each with the operands that need a gradient.
    needing: dict[int | None, frozenset[Operand]]
    # Those that the backward pass runs: not the ones behind a detach, or that feed no output. Empty if nothing trains.
    reached: set[int | None]


def trace_gradients(graph: "Graph") -> GradientFlow:
    needing: dict[int | None, frozenset[Operand]] = {}
    for index, node in enumerate(graph.nodes):
        operands: list[Operand] = [n for n, tensor in enumerate(node.inputs) if tensor.producer in needing]
        for wanted, weight in zip(node.facts.weights, node.weights):
            if weight.computed_from.producer in needing if weight.computed_from else weight.is_trainable:
                operands.append(wanted.name)
        if operands and not node.op.stops_gradient and is_float(node.outputs[0].type.dtype):
            needing[index] = frozenset(operands)
    reached = {tensor.producer for tensor in graph.outputs.values()}
    for index in reversed(range(len(graph.nodes))):
        if index in reached and index in needing:
            for tensor in graph.nodes[index].reads:
                reached.add(tensor.producer)
    return GradientFlow(needing, reached & needing.keys())


def needs_of(operands: frozenset[Operand], input_count: int) -> tuple[tuple[bool, ...], bool]:
    """Whether each input needs a gradient, and whether any weight does."""
    inputs = tuple([n in operands for n in range(input_count)])
    return inputs, len(operands) > sum(inputs)
