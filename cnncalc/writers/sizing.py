"""What a fixed size stands for, so that an exported network still works at another input size and batch."""

from collections.abc import Callable
from fractions import Fraction
from functools import cached_property

from cnncalc.graph.network import Graph, Node, Tensor
from cnncalc.graph.ops.layout import Expand
from cnncalc.graph.ops.merge import Concat, Elementwise
from cnncalc.graph.ops.resize import Crop, Upsample
from cnncalc.graph.ops.tokens import Untokens
from cnncalc.graph.tensor import BATCH, SPATIAL, VECTOR, Shape

_MOST_STEPS = 8  # from a resize to the merge that it prepares for


class Sizing:
    def __init__(self, graph: Graph, read_doubled: Callable[[], Graph | None] = lambda: None) -> None:
        """`graph` has a batch of 1, and `read_doubled` gives the model at a batch of 2, if it can."""
        self.graph, self.read_doubled = graph, read_doubled
        self.first_reader = {tensor: node for node in reversed(graph.nodes) for tensor in node.inputs}

    @cached_property
    def _doubled(self) -> dict[str, Shape]:
        graph = self.read_doubled()
        return {node.name: node.output.type.shape for node in graph.nodes} if graph else {}

    def batch_axis(self, node: Node) -> int | None:
        """The axis of the output that grows with the batch. Its role is lost where heads are folded into it."""
        shape, roles, _ = node.output.type
        if len(doubled := self._doubled.get(node.name, ())) != len(shape):
            return max(roles.find(BATCH), 0) if shape and not isinstance(node.op, Expand) else None
        return next((axis for axis, size in enumerate(shape) if size != doubled[axis]), None)

    def batch_source(self, node: Node) -> Tensor | None:
        """For an expand that repeats its input for each sample, an earlier tensor with the batch in front."""
        if not isinstance(node.op, Expand) or (axis := self.batch_axis(node)) is None:
            return None
        source, from_last = node.inputs[0], axis - len(node.op.shape)
        shape = self._doubled.get(source.name, source.type.shape)
        if source.producer is None or (len(shape) >= -from_last and shape[from_last] > 1):
            return None
        for index in reversed(range(node.output.producer or 0)):
            tensor = self.graph.nodes[index].output
            if tensor.type.shape[:1] == (1,) and self._doubled.get(tensor.name, ())[:1] == (2,):
                return tensor
        return self.graph.inputs[0]

    def like(self, node: Node) -> Tensor | None:
        """An earlier map whose size the node's output follows."""
        if not (isinstance(node.op, Upsample | Crop | Untokens) and node.op.size):
            return None
        if isinstance(node.op, Untokens) or max(node.inputs[0].type.shape[2:]) == 1:
            return self._ancestor(node.inputs[0], node)
        if partner := self._partner(node):
            return self._ancestor(partner, node)
        return next((tensor for tensor in self.graph.inputs if _fits(tensor, node)), None)

    def scale(self, node: Node) -> tuple[Fraction, ...] | None:
        """The whole factors that a resize to a size comes to."""
        if not (isinstance(node.op, Upsample) and node.op.size):
            return None
        factors = tuple(map(Fraction, node.output.type.shape[2:], node.inputs[0].type.shape[2:]))
        return factors if all(factor.denominator == 1 for factor in factors) and max(factors) > 1 else None

    def _partner(self, node: Node) -> Tensor | None:
        tensor = node.output
        for _ in range(_MOST_STEPS):
            reader = self.first_reader.get(tensor)
            if not reader or not _fits(reader.output, node):
                break
            if isinstance(reader.op, Concat | Elementwise):
                others = (other for other in reader.inputs if other is not tensor and self._ancestor(other, node))
                return next(others, None)
            tensor = reader.output
        return None

    def _ancestor(self, tensor: Tensor, node: Node) -> Tensor | None:
        """The nearest map of the node's size that `tensor` comes from, and that exists before the node runs."""
        while not _fits(tensor, node) or (tensor.producer or 0) >= (node.output.producer or 0) > 0:
            if tensor.producer is None or not (inputs := self.graph.nodes[tensor.producer].inputs):
                return None
            tensor = inputs[0]
        return None if tensor is node.output else tensor


def _fits(tensor: Tensor, node: Node) -> bool:
    return tensor.type.roles.startswith(VECTOR + SPATIAL) and tensor.type.shape[2:] == node.output.type.shape[2:]
