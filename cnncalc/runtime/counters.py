"""Counts of what PyTorch really runs, made without the calculator's formulas."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from cnncalc.runtime.subject import Subject

with warnings.catch_warnings(action="ignore"):  # fvcore uses torch.jit, which warns that it is deprecated
    from fvcore.nn import FlopCountAnalysis
    from fvcore.nn.jit_handles import conv_flop_count, get_shape

_FVCORE_PRODUCTS = ("conv", "linear", "addmm", "matmul", "mm", "bmm", "einsum")


class UnfusedAttention(TorchFunctionMode):
    """Runs attention as its two matmuls, which counters can see. Masks and dropout change no count."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not functional.scaled_dot_product_attention:
            return func(*args, **(kwargs or {}))
        query, key, value = (*args, *(kwargs[name] for name in ("query", "key", "value")[len(args) :]))[:3]
        return (query @ key.transpose(-1, -2) * query.shape[-1] ** -0.5).softmax(-1) @ value


class FvcoreCount(NamedTuple):
    macs_by_module: Counter[str]  # each module's own, without its children's
    others: dict[str, int]  # what fvcore adds for work that is not MACs, by its name for the op
    total: int


class _KeepingAll(nn.Module):
    """Returns every layer's output, since a trace drops what feeds none."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model = subject.module
        self.subject = subject

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        kept: list[Tensor] = []
        with self.subject.watching(lambda node: None, lambda node, outputs: kept.extend(outputs)), UnfusedAttention():
            self.model(*inputs)
        return tuple(kept)


def _string_padded_conv(inputs: list[Any], outputs: list[Any]) -> Counter[str]:
    return Counter(conv=conv_flop_count(get_shape(inputs[0]), get_shape(inputs[1]), get_shape(outputs[0]), False))


def _broadcast_matmul(inputs: list[Any], outputs: list[Any]) -> Counter[str]:
    return Counter(matmul=prod(get_shape(outputs[0])) * get_shape(inputs[0])[-1])


def count_with_fvcore(subject: Subject, inputs: tuple[Tensor, ...]) -> FvcoreCount:
    analysis = FlopCountAnalysis(_KeepingAll(subject), inputs)
    # fvcore has no rule for padding="same", and its rule for matmul ignores broadcasting.
    analysis.set_op_handle("aten::_convolution_mode", _string_padded_conv, "aten::matmul", _broadcast_matmul)
    analysis.unsupported_ops_warnings(False).uncalled_modules_warnings(False).tracer_warnings("none")
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        by_module = analysis.by_module_and_operator()
    macs: Counter[str] = Counter()
    for name, counts in by_module.items():
        if name:
            path, count = name.removeprefix("model").removeprefix("."), sum(int(counts[op]) for op in _FVCORE_PRODUCTS)
            macs[path] += count
            if path:
                macs[path.rpartition(".")[0]] -= count
    others = {op: int(count) for op, count in by_module[""].items() if op not in _FVCORE_PRODUCTS and count}
    return FvcoreCount(macs, others, int(analysis.total()))


class ProductCounter(TorchDispatchMode):
    """Adds up the MACs of the conv gradients and matmuls that autograd dispatches."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.macs: int = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name == "convolution_backward":
            gradient, source, weight, *_, transposed, _, _, (for_input, for_weight, _) = args
            positions = source if transposed else gradient
            self.macs += positions.numel() // positions.shape[1] * weight.numel() * (for_input + for_weight)
        elif name in ("mm", "bmm", "addmm", "baddbmm", "mv", "dot"):
            self.macs += output.numel() * args[-2].shape[-1]
        return output


def count_backward_macs(subject: Subject, inputs: tuple[Tensor, ...]) -> int:
    with torch.enable_grad(), UnfusedAttention():
        outputs = [output for output in subject.outputs(subject.module(*inputs)) if output.requires_grad]
    with ProductCounter() as counter:
        torch.autograd.backward(outputs, [torch.ones_like(output) for output in outputs])
    subject.module.zero_grad()
    return int(counter.macs)
