"""Which nodes write over their input. Built modules and the memory figures follow this one rule."""

from collections import Counter

from cnncalc.graph.network import Graph, Node


def in_place_nodes(graph: Graph) -> set[Node]:
    return graph.in_place if graph.keeps_module_structure else safe_in_place_nodes(graph)


def safe_in_place_nodes(graph: Graph) -> set[Node]:
    """Nodes whose first input has no other reader, in the forward pass or the backward."""
    readers = Counter([tensor for node in graph.nodes for tensor in node.reads])
    readers.update(graph.outputs.values())
    found = set()
    for node in graph.nodes:
        if not node.op.can_overwrite_input:
            continue
        source = node.inputs[0]
        if source.producer is not None and readers[source] == 1 and source.type == node.outputs[0].type:
            producer = graph.nodes[source.producer]
            if producer.op.output_is_disposable(producer.facts.inputs):
                found.add(node)
    return found
