"""Runs of nodes that compute what one op does.

They suit a file whose exporter split that op up, and an export. A PyTorch graph is analysed as it ran: unfused,
`x * sigmoid(x)` really saves more memory.
"""

from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import Op
from cnncalc.graph.ops.activation import Hardsigmoid, Hardswish, Sigmoid, SiLU
from cnncalc.graph.ops.layout import ChannelShuffle, Permute
from cnncalc.graph.tensor import Shape

_GATED: dict[type[Op], Op] = {Sigmoid: SiLU(), Hardsigmoid: Hardswish()}


def gated_activation(gate: Node, x: Tensor) -> Op | None:
    """The activation of `x` that equals `x` times the output of `gate`."""
    return _GATED.get(type(gate.op)) if x in gate.inputs else None


def channel_shuffle(split: Node, swap: Node, shape: Shape) -> Op | None:
    """The shuffle that equals the reshape `split`, then the transpose `swap`, then a reshape to `shape`."""
    source, grouped = split.inputs[0].type, split.output.type
    if not isinstance(swap.op, Permute) or source.shape != shape or source.channel_axis != 1:
        return None
    if tuple(swap.op.full_order(grouped)) != (0, 2, 1, *range(3, len(grouped.shape))):
        return None
    batch, groups, width, *_ = grouped.shape
    return ChannelShuffle(groups) if shape[:2] == (batch, groups * width) else None
