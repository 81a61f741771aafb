"""Modules for the ops that torch.nn has none for.

An export copies these classes as text, so each may need only its base and the imports from torch. Where `forward` is
one expression of `x` and the constructor's arguments, the export writes that expression in the class's place.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Elementwise(nn.Module):
    def __init__(self, channel_axis: int | None = None, inplace: bool = False) -> None:
        super().__init__()
        self.channel_axis = channel_axis  # where a vector among the operands lines up
        self.inplace = inplace

    def aligned(self, operands: tuple[Tensor, ...]) -> list[Tensor]:
        if self.channel_axis is None:
            return list(operands)
        shape = [1] * max(x.dim() for x in operands)
        shape[0], shape[self.channel_axis] = operands[0].shape[0], -1
        return [x.reshape(shape) if x.dim() == 2 else x for x in operands]


class Add(Elementwise):
    def forward(self, *operands: Tensor) -> Tensor:
        total, *rest = self.aligned(operands)
        for x in rest:
            # Under autocast, adding in place would round an FP32 shortcut to half precision.
            total = total.add_(x) if self.inplace and total.dtype == x.dtype else total + x
        return total


class Subtract(Elementwise):
    def forward(self, *operands: Tensor) -> Tensor:
        total, *rest = self.aligned(operands)
        for x in rest:
            total = total - x
        return total


class Multiply(Elementwise):
    def forward(self, *operands: Tensor) -> Tensor:
        total, *rest = self.aligned(operands)
        for x in rest:
            total = total * x
        return total


class AlongAxis(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis


class Concat(AlongAxis):
    def forward(self, *operands: Tensor) -> Tensor:
        return torch.cat(operands, self.axis)


class Normalize(AlongAxis):
    def forward(self, x: Tensor) -> Tensor:
        return functional.normalize(x, dim=self.axis)


class Slice(AlongAxis):
    def __init__(self, axis: int, start: int, stop: int | None, step: int) -> None:
        super().__init__(axis)
        self.index = (*[slice(None)] * axis, slice(start, stop, step))

    def forward(self, x: Tensor) -> Tensor:
        return x[self.index]


class ChannelShuffle(AlongAxis):
    def __init__(self, groups: int, axis: int) -> None:
        super().__init__(axis)
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, self.axis, (self.groups, -1)).transpose(self.axis, self.axis + 1).reshape(x.shape)


class Mean(nn.Module):
    def __init__(self, axes: int | tuple[int, ...], keepdim: bool = False) -> None:
        super().__init__()
        self.axes, self.keepdim = axes, keepdim

    def forward(self, x: Tensor) -> Tensor:
        return x.mean(self.axes, keepdim=self.keepdim)


class Max(Mean):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax(self.axes, keepdim=self.keepdim)


class Sum(Mean):
    def forward(self, x: Tensor) -> Tensor:
        return x.sum(self.axes, keepdim=self.keepdim)


class Detach(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.detach()


class Pad(nn.Module):
    def __init__(self, margins: tuple[int, ...], value: float) -> None:
        super().__init__()
        self.margins, self.value = margins, value

    def forward(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.margins, value=self.value)


class UnevenAvgPool(nn.Module):
    """Pads by `margins`, of which only the `counted` ones count towards a mean."""

    def __init__(
        self,
        kernel_size: int | tuple[int, ...],
        stride: int | tuple[int, ...],
        margins: tuple[int, ...],
        counted: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.window = kernel_size, stride
        self.margins, self.counted = margins, counted

    def forward(self, x: Tensor) -> Tensor:
        pool = (functional.avg_pool1d, functional.avg_pool2d, functional.avg_pool3d)[x.dim() - 3]
        counts = functional.pad(x.new_ones(1, 1, *x.shape[2:]), self.counted, value=1)
        rest = [whole - part for whole, part in zip(self.margins, self.counted)]
        shares = pool(functional.pad(counts, rest), *self.window)
        means: Tensor = pool(functional.pad(x, self.margins), *self.window)
        return means.div_(shares)


class Abs(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


class Times(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Plus(nn.Module):
    def __init__(self, number: float) -> None:
        super().__init__()
        self.number = number

    def forward(self, x: Tensor) -> Tensor:
        return x + self.number


class Scale(nn.Module):
    def __init__(self, channels: int, axes_after: int = 0, init: float = 1.0) -> None:
        super().__init__()
        self.axes_after = axes_after
        self.weight = nn.Parameter(torch.full((channels,), init))

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weight.view(-1, *[1] * self.axes_after)


class Shift(nn.Module):
    def __init__(self, channels: int, axes_after: int = 0) -> None:
        super().__init__()
        self.axes_after = axes_after
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias.view(-1, *[1] * self.axes_after)


class DropPath(nn.Module):
    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p):
            return x
        return x * functional.dropout(x.new_ones(x.shape[0], *[1] * (x.dim() - 1)), self.p)


class MoveAxis(nn.Module):
    def __init__(self, source: int, destination: int) -> None:
        super().__init__()
        self.source, self.destination = source, destination

    def forward(self, x: Tensor) -> Tensor:
        return x.movedim(self.source, self.destination)


class Permute(nn.Module):
    def __init__(self, order: tuple[int, ...]) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(*self.order)


class WithSizes(nn.Module):
    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.sizes = sizes


class Reshape(WithSizes):
    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], *self.sizes)


class Crop(WithSizes):
    def forward(self, x: Tensor) -> Tensor:
        for axis, size in enumerate(self.sizes, 2):
            x = x.narrow(axis, (x.shape[axis] - size) // 2, size)
        return x


class Untokens(WithSizes):
    def forward(self, x: Tensor) -> Tensor:
        return x.transpose(1, 2).reshape(x.shape[0], x.shape[2], *self.sizes)


class Tokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(2).transpose(1, 2)


class PixelShuffle(nn.Module):
    """In any number of dimensions; PyTorch's is 2D only."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        batch, _, *sizes = x.shape
        rank = len(sizes)
        cells = x.reshape(batch, -1, *[self.scale] * rank, *sizes)
        order = [axis for n in range(2, 2 + rank) for axis in (n + rank, n)]
        return cells.permute(0, 1, *order).reshape(batch, -1, *[size * self.scale for size in sizes])


class PixelUnshuffle(PixelShuffle):
    def forward(self, x: Tensor) -> Tensor:
        batch, channels, *sizes = x.shape
        coarse = [size // self.scale for size in sizes]
        cells = x.reshape(batch, channels, *[n for size in coarse for n in (size, self.scale)])
        return cells.permute(0, 1, *range(3, cells.dim(), 2), *range(2, cells.dim(), 2)).reshape(batch, -1, *coarse)


class PositionEmbedding(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.02 * torch.randn(1, *shape))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.weight


class ClassToken(PositionEmbedding):
    def __init__(self, channels: int) -> None:
        super().__init__((1, channels))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.weight.expand(x.shape[0], -1, -1), x], 1)


class MatMul(nn.Module):
    def __init__(self, transpose: bool) -> None:
        super().__init__()
        self.transpose = transpose

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ (b.transpose(-1, -2) if self.transpose else b)


class Attention(nn.Module):
    def __init__(self, width: int, context_width: int, heads: int, bias: bool) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias)
        self.key = nn.Linear(context_width, width, bias)
        self.value = nn.Linear(context_width, width, bias)
        self.out = nn.Linear(width, width, bias)

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        if torch.amp.is_autocast_available(device := x.device.type) and torch.is_autocast_enabled(device):
            # Once here, or each projection would make and keep a copy of its own.
            x = x.to(torch.get_autocast_dtype(device))
            context = None if context is None else context.to(x.dtype)
        context = x if context is None else context
        query, key, value = (
            projected.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(x), self.key(context), self.value(context))
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        output: Tensor = self.out(attended.transpose(1, 2).flatten(2))
        return output
