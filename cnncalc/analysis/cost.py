"""Parameters, MACs and the other counts, by layer and in all."""

from math import prod
from typing import NamedTuple

from cnncalc.graph.network import Graph, Weight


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


def backward_macs(graph: Graph) -> list[int]:
    """Each product runs again for each of its sides that needs a gradient, in the layers that feed an output."""
    needing, reached = graph.gradients
    found = [0] * len(graph.nodes)
    for index, node in enumerate(graph.nodes):
        if node.facts.macs and index in reached:
            operands = set(needing[index])
            for macs, left, right in node.facts.products:
                found[index] += macs * (2 - operands.isdisjoint(left) - operands.isdisjoint(right))
    return found
