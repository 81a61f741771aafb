"""The least time in which a device could run each layer, given its arithmetic rate and its memory bandwidth."""

from math import prod
from typing import NamedTuple

from cnncalc.analysis.footprint import Conditions, footprints
from cnncalc.analysis.report import Report
from cnncalc.graph.network import Node
from cnncalc.graph.ops.conv import Convolution

# Winograd's F(4x4, 3x3) multiplies 2.25 times per output where a direct conv does so 9 times; FFTs come near that
# figure at any kernel size.
_FEWEST_MULTIPLICATIONS = 2.25
_RATE_MARGIN = 1.5  # a measured rate can fall short of the best that the device can do


class Ceilings(NamedTuple):
    flops_per_s: float
    bytes_per_s: float


class Work(NamedTuple):
    macs: int
    bytes: int
    fewest_macs: float  # with Winograd's algorithm or FFTs

    def compute_ms(self, ceilings: Ceilings) -> float:
        return 2e3 * self.macs / ceilings.flops_per_s

    def memory_ms(self, ceilings: Ceilings) -> float:
        return 1e3 * self.bytes / ceilings.bytes_per_s


def _work(node: Node, macs: int, moved: int) -> Work:
    taps = prod(node.facts.weights[0].shape[2:]) if isinstance(node.op, Convolution) else 1
    return Work(macs, moved, macs / max(taps / _FEWEST_MULTIPLICATIONS, 1))


def forward_work(report: Report, conditions: Conditions) -> list[Work]:
    """One entry for each node. A compiler may drop a layer that feeds no output, so its fewest MACs are 0."""
    graph = report.graph
    unused = set(graph.unused())
    works = [
        _work(node, node.facts.macs, footprint.moved_bytes)
        for node, footprint in zip(graph.nodes, footprints(graph, conditions))
    ]
    return [work._replace(fewest_macs=0) if node in unused else work for node, work in zip(graph.nodes, works)]


def backward_work(report: Report, conditions: Conditions) -> list[Work]:
    """A gradient is the size of its tensor, so a backward pass moves about as much as the forward one, or more."""
    reached = report.graph.gradients.reached
    return [
        _work(node, macs, footprint.moved_bytes if index in reached and not node.op.passes_gradient_on else 0)
        for index, ((node, _, macs, *_), footprint) in enumerate(
            zip(report.layers, footprints(report.graph, conditions))
        )
    ]


def floor_ms(works: list[Work], ceilings: Ceilings) -> float:
    """The roofline, layer by layer. Caches, fused kernels and fast convs can each beat it a little."""
    return sum(max(work.compute_ms(ceilings), work.memory_ms(ceilings)) for work in works)


def physical_limit_ms(works: list[Work], ceilings: Ceilings) -> float:
    """A lower bound on any run: the fewest multiplications at a generous rate, with no time for memory traffic."""
    return 2e3 * sum(work.fewest_macs for work in works) / (_RATE_MARGIN * ceilings.flops_per_s)
