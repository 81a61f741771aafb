"""Measures what flows through each layer in one training pass."""

from collections.abc import Sequence
from functools import partial
from math import hypot, inf, isnan

import torch
from torch import Tensor

from cnncalc.commands.probe.result import Signal, Signals
from cnncalc.graph.network import Node
from cnncalc.runtime.passes import Workload
from cnncalc.runtime.subject import Subject

_CAN_DIE = ("relu", "relu6")


def survey(workload: Workload, backward: bool = True) -> Signals:
    subject = workload.subject
    signals = {node: Signal() for node in subject.graph.nodes}

    # Measured at once, since the next layer may write over the tensor.
    def leave(node: Node, outputs: Sequence[Tensor]) -> None:
        tensors = [tensor for tensor in outputs if tensor.is_floating_point() and tensor.numel()]
        if tensors:
            _measure(signals[node], node, [tensor.detach() for tensor in tensors])
        for tensor in tensors:
            if backward and tensor.requires_grad:
                watched = tensor if node.op.kind == "view" else _whole(tensor)
                watched.register_hook(partial(_measure_gradient, signals[node]))  # type: ignore[no-untyped-call]

    workload.module.train()
    workload.clear()
    with subject.watching(lambda node: None, leave), torch.set_grad_enabled(backward):
        workload.forward()
    if any(output.requires_grad for output in workload.outputs) and backward:
        workload.backward()
        _measure_weights(subject, signals)
    workload.clear()
    return signals


def _whole(output: Tensor) -> Tensor:
    """Some layers return a view of their result, and a view loses its hooks when the next layer writes over it."""
    base = output._base
    return base if base is not None and base.requires_grad and base.numel() == output.numel() else output


def _number(tensor: Tensor) -> float:
    """A NaN counts as infinite, since here it comes from arithmetic on values that overflowed."""
    return inf if isnan(value := float(tensor)) else value


def _largest(tensor: Tensor) -> float:
    low, high = torch.aminmax(tensor)
    return max(_number(low.abs()), _number(high.abs()))


def _squarable(tensor: Tensor, largest: float) -> Tensor:
    return tensor.float() if 1e-12 < largest < 1e12 else tensor.double()


def _norm(tensor: Tensor, largest: float) -> float:
    return _number(_squarable(tensor, largest).square().sum().sqrt())  # `norm` sums naively on a CPU, and drifts


def _measure(signal: Signal, node: Node, tensors: list[Tensor]) -> None:
    values = tensors[0] if len(tensors) == 1 else torch.cat([tensor.flatten() for tensor in tensors])
    signal.largest = _largest(values)
    if values.numel() > 1:
        values = _squarable(values, signal.largest)
        signal.variance = _number((values - values.mean()).square_().mean())
    if node.op.name in _CAN_DIE and values.dim() == len(node.output.type.shape) > 1:
        others = [axis for axis in range(values.dim()) if axis != node.output.type.channel_axis]
        signal.dead = float((values.amax(others) == 0).double().mean())


def _measure_gradient(signal: Signal, gradient: Tensor | None) -> None:
    if gradient is not None:
        largest = _largest(gradient)
        signal.largest_gradient = max(signal.largest_gradient or 0, largest)
        signal.gradient_norm = hypot(signal.gradient_norm or 0, _norm(gradient, largest))


def _measure_weights(subject: Subject, signals: Signals) -> None:
    parameters = dict(subject.module.named_parameters(remove_duplicate=False))
    for node, signal in signals.items():
        for name, weight in node.named_weights().items():
            parameter = parameters.get(subject.weight_path(node, name))
            if parameter is None or parameter.grad is None or not parameter.numel():
                continue
            gradient = parameter.grad.to_dense()
            norm = _norm(gradient, _largest(gradient))
            signal.weight_gradient_norm = hypot(signal.weight_gradient_norm or 0, norm)
            if weight is node.weights[0]:
                signal.starts_at_zero = norm > 0 and not parameter.any()
