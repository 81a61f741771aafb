"""A spec's graph at another size, made from an earlier one without running through the spec again."""

from cnncalc.errors import Error
from cnncalc.graph.network import Graph
from cnncalc.graph.op import BoundOp
from cnncalc.spec.inputs import Inputs


def resized(earlier: Graph, inputs: Inputs) -> Graph | None:
    """`earlier` must not have read the size of a map, as `like` and `$x.height` do.

    None if the spec has to be run after all: it fails at this size, or sees other channels, as after a flatten.
    """
    if [(t.name, t.type.roles, t.type.channels) for t in earlier.inputs] != [
        (name, type.roles, type.channels) for name, type in inputs.items()
    ]:
        return None
    graph = Graph(earlier.name, next(iter(inputs.values())).shape[0])
    twins = {tensor: graph.add_input(tensor.name, inputs[tensor.name]) for tensor in earlier.inputs}
    alike: dict[BoundOp, BoundOp] = {}
    for node in earlier.nodes:
        try:
            twin = graph.add(node.name, node.op, [*map(twins.__getitem__, node.inputs)], node.weights)
        except Error:
            return None
        if alike.get(twin.facts) is not node.facts:
            if not _look_alike(twin.facts, node.facts):
                return None
            alike[twin.facts] = node.facts
        twins[node.outputs[0]] = twin.outputs[0]
    graph.outputs = {name: twins[tensor] for name, tensor in earlier.outputs.items()}
    graph.groups, graph.gradients = earlier.groups, earlier.gradients
    return graph


def _look_alike(new: BoundOp, old: BoundOp) -> bool:
    """To the lines of a spec that come after."""
    a, b = new.outputs[0], old.outputs[0]
    return a.roles == b.roles and a.channels == b.channels and new.weights == old.weights
