"""A cache of the wiring of expanded specs, from which a graph at another size is made without running the spec."""

from collections.abc import Hashable
from threading import Lock
from typing import NamedTuple

from cnncalc.errors import Error
from cnncalc.graph.gradients import GradientFlow
from cnncalc.graph.network import Graph, Weight
from cnncalc.graph.op import BoundOp, Op
from cnncalc.spec.inputs import Inputs

_MOST_TEMPLATES = 64
_MOST_LAYERS = 5000  # of one template


class _NodeTemplate(NamedTuple):
    name: str
    op: Op  # as the spec wrote it, before `specialize` has seen any size
    sources: tuple[int, ...]  # positions among the graph's inputs followed by its nodes
    weights: tuple[Weight, ...]
    bound: BoundOp  # at the size that the spec was run at


class GraphTemplate:
    """A graph's layers and wiring. It shares nothing mutable with that graph, or with the graphs that it makes."""

    def __init__(self, graph: Graph, ops: list[Op]) -> None:
        """The spec must not have read the size of a map, as `like` and `$x.height` do."""
        positions = {tensor: n for n, tensor in enumerate([*graph.inputs, *(node.output for node in graph.nodes)])}
        self.nodes = [
            _NodeTemplate(node.name, op, tuple(map(positions.__getitem__, node.inputs)), (*node.weights,), node.facts)
            for node, op in zip(graph.nodes, ops)
        ]
        self.outputs = {name: positions[tensor] for name, tensor in graph.outputs.items()}
        self.groups, self.gradients = dict(graph.groups), _copy_of(graph.gradients)

    def graph(self, name: str, inputs: Inputs) -> Graph | None:
        """None if the spec has to be run after all: it fails at this size, or sees other channels after a flatten."""
        graph = Graph(name, next(iter(inputs.values())).shape[0])
        tensors = [graph.add_input(*named_type) for named_type in inputs.items()]
        compared: dict[BoundOp, BoundOp] = {}
        for path, op, sources, weights, bound in self.nodes:
            try:
                node = graph.add(path, op, [*map(tensors.__getitem__, sources)], weights)
            except Error:
                return None
            if compared.get(node.facts) is not bound:
                if not _look_alike(node.facts, bound):
                    return None
                compared[node.facts] = bound
            tensors.append(node.outputs[0])
        graph.outputs = {output: tensors[position] for output, position in self.outputs.items()}
        graph.groups, graph.gradients = dict(self.groups), _copy_of(self.gradients)
        return graph


def _copy_of(flow: GradientFlow) -> GradientFlow:
    return GradientFlow(dict(flow.needing), set(flow.reached))


def _look_alike(new: BoundOp, old: BoundOp) -> bool:
    """Whether the later lines of a spec could not tell the two apart."""
    a, b = new.outputs[0], old.outputs[0]
    return a.roles == b.roles and a.channels == b.channels and new.weights == old.weights


class TemplateCache:
    """Keeps the newest templates. Threads may share it."""

    def __init__(self) -> None:
        self.templates: dict[Hashable, GraphTemplate] = {}
        self._lock = Lock()

    def graph(self, key: Hashable, name: str, inputs: Inputs) -> Graph | None:
        template = self.templates.get(key)
        return template.graph(name, inputs) if template else None

    def store(self, key: Hashable, graph: Graph, ops: list[Op]) -> None:
        if len(graph.nodes) <= _MOST_LAYERS:
            template = GraphTemplate(graph, ops)
            with self._lock:
                self.templates[key] = template
                if len(self.templates) > _MOST_TEMPLATES:
                    del self.templates[next(iter(self.templates))]


TEMPLATES = TemplateCache()
