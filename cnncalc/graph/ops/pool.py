"""Pooling: by a window, to a given size, or over whole axes."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar, Literal

from cnncalc.errors import Error
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Channelwise, Indices, Lanes, Op, Padding, Sizes, internal
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.graph.saving import INDEX_BYTES, INPUT, NOTHING, SavedTensors, TrainingContext
from cnncalc.graph.tensor import SPATIAL, TOKEN, TensorType, Types, format_sizes
from cnncalc.graph.window import Window, adaptive_sampling, per_axis, windows

Margins = list[tuple[int, int]]  # before and after, for each spatial axis


class WindowPool(Sliding, Channelwise):
    kind = "pool"

    kernel: Sizes
    stride: Sizes | None = None
    padding: Padding = "valid"
    ceil_mode: bool = False

    def needs_fp32_on_cpu(self, inputs: Types) -> bool:
        return len(inputs[0].shape) == 5

    def windows(self, source: TensorType) -> tuple[Window, ...]:
        dilation = self.settings.get("dilation", (1,))
        sizes = source.map_sizes(self.name)
        return windows(sizes, self.kernel, self.stride or self.kernel, dilation, self.padding, self.ceil_mode)

    def pads_itself(self, source: TensorType) -> bool:
        """Whether PyTorch's layer can: it pads evenly, by at most half the kernel."""
        return all(w.before == w.after <= w.kernel // 2 for w in self.windows(source))

    def margins(self, source: TensorType) -> Margins:
        """The padding that holds every position of the window."""
        found = []
        for w, size in zip(self.windows(source), source.shape[2:]):
            end = (w.output_size(size) - 1) * w.stride + w.span
            found.append((w.before, max(end - w.before - size, 0) if w.ceil_mode else w.after))
        return found

    def infer(self, inputs: Types) -> TensorType:
        source = inputs[0]
        for window in self.windows(source):
            if window.before + window.after > window.span or max(window.before, window.after) >= window.span:
                raise Error(
                    f"padding of {max(window.before, window.after)} is too much for a pooling window of {window.span}",
                    "pad by at most half the window",
                )
        return source.as_map(source.shape[1], self.output_sizes(source))


class MaxPool(WindowPool, name="max_pool"):
    """The largest value in each window. The stride defaults to the kernel."""

    dilation: Sizes = (1,)

    def saves(self, context: TrainingContext) -> SavedTensors:
        saved = self.saved_input(context)
        return saved._replace(extra_bytes=saved.extra_bytes + INDEX_BYTES * context.output.elements)


class AvgPool(WindowPool, name="avg_pool"):
    """The mean of each window, with its padding if `count_include_pad`. The stride defaults to the kernel."""

    count_include_pad: bool = True

    def saves(self, context: TrainingContext) -> SavedTensors:
        saved = self.saved_input(context)
        if self.pads_itself(context.inputs[0]) or self.divides_evenly(context.inputs[0]):
            return saved
        shares = prod(context.output.shape[2:])  # of each window, the part that counts
        return saved._replace(extra_bytes=saved.extra_bytes + shares * context.width)

    def pads_itself(self, source: TensorType) -> bool:
        """In 3D, PyTorch averages no window that is larger than its input."""
        sizes = source.shape[2:]
        is_too_small = len(sizes) == 3 and any(size < w.kernel for w, size in zip(self.windows(source), sizes))
        return super().pads_itself(source) and not is_too_small

    def counted_margins(self, source: TensorType) -> Margins:
        """The padding that counts towards a mean. What a window overhangs by `ceil_mode` never does."""
        return [
            (before, min(after, window.after)) if self.count_include_pad else (0, 0)
            for window, (before, after) in zip(self.windows(source), self.margins(source))
        ]

    def divides_evenly(self, source: TensorType) -> bool:
        return self.counted_margins(source) == self.margins(source)


class AdaptivePool(Channelwise):
    kind = "pool"

    size: Sizes

    def needs_fp32_on_cpu(self, inputs: Types) -> bool:
        return len(inputs[0].shape) == 5

    def infer(self, inputs: Types) -> TensorType:
        source = inputs[0]
        return source.as_map(source.shape[1], per_axis(self.size, len(source.map_sizes(self.name)), "size"))

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        if max(self.size) == 1:
            return fields[0].mix(range(2, len(output.shape)), inputs[0])
        return fields[0].slide(tuple(map(adaptive_sampling, inputs[0].shape[2:], output.shape[2:])))

    def describe(self, inputs: Types) -> str:
        return f"{self.name} {format_sizes(self.size)}"


class AdaptiveAvgPool(AdaptivePool, name="adaptive_avg_pool"):
    """Average pooling to a given size."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        return NOTHING if max(self.size) == 1 else INPUT


class AdaptiveMaxPool(AdaptivePool, name="adaptive_max_pool"):
    """Max pooling to a given size."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors((0,), extra_bytes=INDEX_BYTES * context.output.elements)


class Reduction(Op):
    """An op that leaves one value where whole axes were."""

    kind = "pool"
    statistic: ClassVar[str]

    def reduced(self, source: TensorType) -> tuple[tuple[int, ...], bool]:
        """The axes, and whether they stay with size 1."""
        raise NotImplementedError

    def infer(self, inputs: Types) -> TensorType:
        source = inputs[0]
        axes, keep = self.reduced(source)
        if keep:
            return source._replace(shape=tuple(1 if axis in axes else n for axis, n in enumerate(source.shape)))
        kept = [axis for axis in range(len(source.shape)) if axis not in axes]
        return TensorType(tuple(source.shape[a] for a in kept), "".join(source.roles[a] for a in kept), source.dtype)

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors((0,), output=True) if self.statistic == "max" else NOTHING

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        axes, keep = self.reduced(inputs[0])
        mixed = fields[0].mix(axes, inputs[0])
        return mixed if keep else mixed.move([a - sum(gone < a for gone in axes) for a in range(len(inputs[0].shape))])

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        return [merge(set(lanes[0]))] if inputs[0].channel_axis in self.reduced(inputs[0])[0] else lanes[0]


class GlobalPool(Reduction):
    keepdims: bool = False

    def needs_fp32_on_cpu(self, inputs: Types) -> bool:
        return len(inputs[0].shape) == 5

    def reduced(self, source: TensorType) -> tuple[tuple[int, ...], bool]:
        axes = source.axes(SPATIAL) or source.axes(TOKEN) or range(2, 2 + len(source.map_sizes(self.name)))
        return tuple(axes), self.keepdims


class GlobalAvgPool(GlobalPool, name="global_avg_pool"):
    """The mean of each channel: C values, or Cx1x1 with `keepdims`."""

    statistic = "mean"


class GlobalMaxPool(GlobalPool, name="global_max_pool"):
    """The largest value of each channel: C values, or Cx1x1 with `keepdims`."""

    statistic = "max"

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors((0,), extra_bytes=INDEX_BYTES * context.output.elements)


class AxisReduction(Reduction):
    over: Literal["channels", "space", "tokens"]
    keepdims: bool | None = None
    axes: Indices | None = internal(default=None)  # positions in the full shape, in place of `over`

    def reduced(self, source: TensorType) -> tuple[tuple[int, ...], bool]:
        axes = self.axes or (source.axes(SPATIAL) if self.over == "space" else (source.axis(self.over),))
        if not axes:
            raise Error(f"{source} has no spatial axes")
        return axes, self.over == "channels" if self.keepdims is None else self.keepdims

    def infer(self, inputs: Types) -> TensorType:
        if self.over == "channels" and self.keepdims is False and not self.axes:
            raise Error(f"{self.name} over channels always leaves one channel", "leave out keepdims")
        return super().infer(inputs)

    def describe(self, inputs: Types) -> str:
        return self.name if self.axes else f"{self.name} {self.over}"


class Mean(AxisReduction, name="mean"):
    """The mean over channels (to one channel), or over space or tokens (to C values)."""

    statistic = "mean"


class Max(AxisReduction, name="max"):
    """The largest value over channels (to one channel), or over space or tokens (to C values)."""

    statistic = "max"
