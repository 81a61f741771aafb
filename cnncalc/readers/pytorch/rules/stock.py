"""The commonest of PyTorch's own layers, read from their settings. This skips their Python, which is most of the time.

Each gives the very node that the rule for its function would, under the same key.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import nn

from cnncalc.graph.op import Op
from cnncalc.graph.ops import activation, norm
from cnncalc.readers.pytorch.rules.elementwise import made
from cnncalc.readers.pytorch.rules.layers import conv_op

State = dict[str, Any]  # a module's attributes


class Shortcut(NamedTuple):
    """For a layer that gets a channels-first map in two dimensions."""

    function: str
    read: Callable[[State], tuple[Op, Sequence[Any]] | None]  # the op and its weights, or None to run the layer


def _conv(state: State) -> tuple[Op, Sequence[Any]] | None:
    held = state["_parameters"]
    weight, bias = held.get("weight"), held.get("bias")
    if weight is None or "bias" not in held or state["padding_mode"] != "zeros":
        return None
    op = conv_op(weight.shape, bias is not None, state["stride"], state["padding"], state["dilation"], state["groups"])
    return op, (weight,) if bias is None else (weight, bias)


def _batch_norm(state: State) -> tuple[Op, Sequence[Any]] | None:
    held, buffers = state["_parameters"], state["_buffers"]
    weights = held.get("weight"), held.get("bias"), buffers.get("running_mean"), buffers.get("running_var")
    if weights[0] is None or weights[1] is None or weights[2] is None or not state["track_running_stats"]:
        return None
    return made(norm.BatchNorm, True, state["eps"], state["momentum"] or 0.0), weights


def _plain(function: str, op: Op) -> Shortcut:
    return Shortcut(function, lambda state: (op, ()))


SHORTCUTS: dict[type, Shortcut] = {
    nn.Conv2d: Shortcut("conv2d", _conv),
    nn.BatchNorm2d: Shortcut("batch_norm", _batch_norm),
    nn.ReLU: _plain("relu", made(activation.ReLU)),
    nn.ReLU6: _plain("hardtanh", made(activation.ReLU6)),
    nn.SiLU: _plain("silu", made(activation.SiLU)),
    nn.Hardswish: _plain("hardswish", made(activation.Hardswish)),
    nn.Hardsigmoid: _plain("hardsigmoid", made(activation.Hardsigmoid)),
    nn.Sigmoid: _plain("sigmoid", made(activation.Sigmoid)),
}
