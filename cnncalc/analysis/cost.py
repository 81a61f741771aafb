"""Parameters, MACs and the other counts, by layer and in all."""

from math import prod
from typing import NamedTuple

from cnncalc.graph.network import Graph, Node, Tensor, Weight
from cnncalc.graph.op import Operand


class Totals(NamedTuple):
    params: int
    trainable_params: int
    buffers: int
    macs: int
    flops: int
    backward_macs: int
    activations: int
    depth: int
    other_ops: dict[str, int]


class Costs(NamedTuple):
    """The lists run beside `graph.nodes`."""

    params: list[int]
    backward_macs: list[int]
    totals: Totals


def count(graph: Graph) -> Costs:
    params = []
    seen: set[Weight] = set()
    frozen = buffers = macs = activations = 0
    other_ops: dict[str, int] = {}
    depths = dict.fromkeys(graph.inputs, 0)
    for node in graph.nodes:
        own = 0
        for weight in node.weights:
            if weight not in seen and not weight.computed_from:
                seen.add(weight)
                size = prod(weight.shape)
                if weight.is_buffer:
                    buffers += size
                else:
                    own += size
                    frozen += size * weight.frozen
        params.append(own)
        facts = node.facts
        for name, elements in facts.other_ops.items():
            other_ops[name] = other_ops.get(name, 0) + elements
        depth = 0
        for tensor in node.reads:
            if depths[tensor] > depth:
                depth = depths[tensor]
        if facts.macs:
            macs += facts.macs
            activations += prod(facts.outputs[0].shape)
            depth += 1
        for tensor in node.outputs:
            depths[tensor] = depth
    backward = backward_macs(graph)
    total = sum(params)
    deepest = max(depths.values(), default=0)
    totals = Totals(total, total - frozen, buffers, macs, 2 * macs, sum(backward), activations, deepest, other_ops)
    return Costs(params, backward, totals)


def tensors_needing_gradients(graph: Graph) -> set[Tensor]:
    """Those computed from a trainable weight: what PyTorch marks `requires_grad`."""
    needing: set[Tensor] = set()
    for node in graph.nodes:
        if node.op.stops_gradient or node.outputs[0].type.dtype.startswith(("int", "uint", "bool")):
            continue
        if not needing.isdisjoint(node.reads) or any(weight.is_trainable for weight in node.weights):
            needing.update(node.outputs)
    return needing


def nodes_in_backward_pass(graph: Graph, needing: set[Tensor]) -> set[Node]:
    """Those that a gradient reaches from the outputs."""
    reached = needing.intersection(graph.outputs.values())
    found = set()
    for node in reversed(graph.nodes):
        if not reached.isdisjoint(node.outputs):
            found.add(node)
            reached.update(needing.intersection(node.reads))
    return found


def backward_macs(graph: Graph) -> list[int]:
    """Each product runs again for each of its sides that needs a gradient, in the layers that feed an output."""
    needing = tensors_needing_gradients(graph)
    live = nodes_in_backward_pass(graph, needing)
    return [_node_backward_macs(node, needing) if node.facts.macs and node in live else 0 for node in graph.nodes]


def _node_backward_macs(node: Node, needing: set[Tensor]) -> int:
    wanted: set[Operand] = {index for index, tensor in enumerate(node.inputs) if tensor in needing}
    for (name, _, _), weight in zip(node.facts.weights, node.weights):
        if weight.is_trainable or weight.computed_from in needing:
            wanted.add(name)
    total = 0
    for macs, left, right in node.facts.products:
        total += macs * (2 - wanted.isdisjoint(left) - wanted.isdisjoint(right))
    return total
