"""What the advice rules share: the nodes that read each tensor and each weight, and the type of a finding."""

from collections import defaultdict
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.graph.network import Node, Tensor, Weight
from cnncalc.graph.tensor import TensorType


class Finding(NamedTuple):
    layer: str
    reason: str
    fix: str
    kind: str = ""  # a rule's findings of one kind are reported together


class Wiring:
    """The part of a graph that feeds its outputs."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.graph = report.graph
        self.outputs = set(self.graph.outputs.values())
        self.nodes = self.graph.upstream(self.outputs)
        self.readers: dict[Tensor, list[Node]] = defaultdict(list)
        self.holders: dict[Weight, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.reads:
                self.readers[tensor].append(node)
            for weight in node.weights:
                self.holders[weight].append(node)

    def producer(self, tensor: Tensor) -> Node | None:
        return None if tensor.producer is None else self.graph.nodes[tensor.producer]

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def before(self, nodes: Iterable[Node]) -> set[Node]:
        """The nodes that any of `nodes` is computed from."""
        return set(self.graph.upstream(tensor for node in nodes for tensor in node.reads))


def parameters_of(nodes: Iterable[Node]) -> set[Weight]:
    return {weight for node in nodes for weight in node.weights if not (weight.is_buffer or weight.computed_from)}


def positions(tensor: TensorType) -> int:
    """The number of pixels or tokens in one sample: 1 for a vector."""
    return prod(size for axis, size in enumerate(tensor.shape) if axis not in (0, tensor.channel_axis))
