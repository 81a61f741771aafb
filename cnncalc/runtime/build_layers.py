"""Modules that `build` uses and that an export never copies. Some only cost what their op does.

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
    """Takes the settings of the op of the same name."""

    def __init__(self, features: int, **settings: Any) -> None:
        options = {"proj_size": settings["projection"]} if settings["projection"] else {}
        options |= {"bias": settings["biases"] > 0, "bidirectional": settings["bidirectional"], "device": "meta"}
        layer = getattr(nn, settings["cell"].upper())(features, settings["out"], settings["layers"], **options)
        weights = [(name, weight.shape, False) for name, weight in layer.named_parameters()]
        super().__init__([weight for weight in weights if settings["biases"] > 1 or "bias_hh" not in weight[0]])
        self.settings = settings

    def _flat_weights(self) -> list[Tensor]:
        """PyTorch's kernels take no bias or two."""
        found = []
        for name, weight in zip(self.names, self.weights()):
            is_lone_bias = self.settings["biases"] == 1 and name.startswith("bias")
            found += [weight, torch.zeros_like(weight)] if is_lone_bias else [weight]
        return found

    def forward(self, x: Tensor, *given: Tensor) -> tuple[Tensor, ...] | Tensor:
        cell, hidden, layers, both_ways = (self.settings[key] for key in ("cell", "out", "layers", "bidirectional"))
        is_step, width = self.settings["is_step"], self.settings["projection"] or hidden
        widths = (width, hidden) if cell == "lstm" else (width,)
        time = int(self.settings["batch_first"] and not is_step)
        x = x[None] if is_step else x
        shapes = [(layers * (1 + both_ways), x.shape[1 - time], width) for width in widths]
        states = [x.new_zeros(shape) for shape in shapes]
        if [state.numel() for state in given] == [state.numel() for state in states]:
            states = [state.reshape(shape) for state, shape in zip(given, shapes)]
        kernel = getattr(torch, "rnn_tanh" if cell == "rnn" else cell)
        dropout = self.settings["dropout"] * self.training
        options = bool(self.settings["biases"]), layers, dropout, torch.is_grad_enabled(), both_ways, bool(time)
        steps, *last = kernel(x, states if cell == "lstm" else states[0], self._flat_weights(), *options)
        if is_step:
            return tuple(state[0] for state in last) if cell == "lstm" else last[0][0]
        return (steps if self.settings["sequence"] else steps.select(time, -1), *last)
