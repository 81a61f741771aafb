"""Modules that `build` uses and that an export never copies. Some have their op's cost but not its values.

A graph holds no values, so every tensor here is real-valued, and a number that was part of an op is taken as 1.
"""

from collections.abc import Sequence
from functools import reduce
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from cnncalc.graph.ops import recurrent

_PACKAGES = SimpleNamespace(torch=torch, F=functional)  # as the table of functions names them


class WithWeights(nn.Module):
    """Has random weights of a sensible size, each given by its name, its shape and whether it is a buffer."""

    def __init__(self, shapes: Sequence[tuple[str, tuple[int, ...], bool]]) -> None:
        super().__init__()
        self.names = [name for name, _, _ in shapes]
        for name, shape, is_buffer in shapes:
            if is_buffer:
                self.register_buffer(name, torch.empty(shape))
            else:
                self.register_parameter(name, nn.Parameter(torch.empty(shape)))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for buffer in self.buffers():
            buffer.fill_(1)
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.normal_(parameter, std=max(*parameter.shape, 1) ** -0.5)
            else:
                nn.init.uniform_(parameter, 0.25, 1)

    def weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self.names]


class Parameter(WithWeights):
    def __init__(self, shape: tuple[int, ...], is_buffer: bool = False) -> None:
        super().__init__([("weight", shape, is_buffer)])

    def forward(self) -> Tensor:
        return self.weights()[0]


class Standardize(WithWeights):
    def __init__(self, shape: tuple[int, ...] | None) -> None:
        super().__init__(
            [] if shape is None else [("mean", shape, True), ("variance", shape, True), ("count", (), True)]
        )

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.weights()[:2] or (x.new_zeros(()), x.new_ones(()))
        return (x - mean) / variance.sqrt()


class PReLU(Parameter):
    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return functional.prelu(x.flatten(1), self.weights()[0].expand(x.shape[1:]).flatten()).view_as(x)


class WithSettings(nn.Module):
    def __init__(self, *settings: Any) -> None:
        super().__init__()
        self.settings = settings

    def extra_repr(self) -> str:
        return ", ".join(map(repr, self.settings))


class Constant(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.value = torch.ones(shape)  # not a buffer, since it is no part of the model's state

    def _apply(self, fn: Any, recurse: bool = True) -> "Constant":
        self.value = fn(self.value)
        return self

    def forward(self) -> Tensor:
        return self.value


class Function(WithSettings):
    """A function of torch, by its name and the number of its operands."""

    def forward(self, *operands: Tensor) -> Tensor:
        name, arity = self.settings
        function = attrgetter(name)(_PACKAGES)
        first, *rest = *operands, *[operands[0].new_ones(()) for _ in range(arity - len(operands))]
        if name == "torch.pow":
            first = first.abs()  # the exponent is not known to be whole
        if arity == 2:
            result: Tensor = reduce(function, rest, first)
        else:
            result = function(first != 0 if name == "torch.where" else first, *rest)
        return result if result.is_floating_point() else result.float()


class Statistic(WithSettings):
    def forward(self, x: Tensor) -> Tensor:
        name, axes, keepdim = self.settings
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keepdim or axis not in axes]
        if name in ("torch.prod", "torch.argmax", "torch.argmin"):  # these take one axis
            x, axes = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)), -1
        result: Tensor = attrgetter(name)(_PACKAGES)(x, dim=axes).reshape(shape)
        return result if result.is_floating_point() else result.float()


class Einsum(WithSettings):
    def forward(self, *operands: Tensor) -> Tensor:
        return torch.einsum(*self.settings, *operands)


class ScaledDotProduct(WithSettings):
    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
        scale, is_causal, dropout, is_grouped = self.settings
        return functional.scaled_dot_product_attention(
            query,
            key,
            value,
            bias,
            dropout * self.training,
            is_causal and bias is None,
            scale=scale,
            enable_gqa=is_grouped,
        )


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.long().remainder(self.num_embeddings))


class Recurrent(WithWeights):
    """An imported recurrent layer, which also reads and returns states."""

    def __init__(self, op: recurrent.Recurrent, features: int) -> None:
        options = {"proj_size": op.projection} if op.projection else {}
        make = getattr(nn, op.name.upper())
        layer = make(
            features, op.out, op.layers, bias=op.bias, bidirectional=op.bidirectional, device="meta", **options
        )
        weights = [(name, weight.shape, False) for name, weight in layer.named_parameters()]
        super().__init__([weight for weight in weights if not (op.has_one_bias and "bias_hh" in weight[0])])
        self.op = op

    def forward(self, x: Tensor, *given: Tensor) -> tuple[Tensor, ...] | Tensor:
        op, weights = self.op, []
        for name, weight in zip(self.names, self.weights()):  # PyTorch's kernels take no bias or two
            weights += [weight, torch.zeros_like(weight)] if op.has_one_bias and "bias" in name else [weight]
        time = int(op.batch_first and not op.is_step)
        x = x[None] if op.is_step else x
        widths = (op.state_width, op.out)[: op.state_count]
        states = [x.new_zeros(op.layers * op.directions, x.shape[1 - time], width) for width in widths]
        if [state.numel() for state in given] == [state.numel() for state in states]:
            states = [state.reshape_as(zeros) for state, zeros in zip(given, states)]
        kernel = getattr(torch, "rnn_tanh" if op.name == "rnn" else op.name)
        options = op.bias, op.layers, op.dropout * self.training, torch.is_grad_enabled(), op.bidirectional, bool(time)
        steps, *last = kernel(x, states if op.name == "lstm" else states[0], weights, *options)
        if op.is_step:
            return tuple(state[0] for state in last) if op.name == "lstm" else last[0][0]
        return (steps if op.sequence else steps.select(time, -1), *last)
