"""Which PyTorch module each op is. Building and exporting both follow these rows.

A row reads the op's settings and never `Op.weights`, so that `verify` can check the latter against the module.
"""

from collections.abc import Callable, Sequence
from typing import Any

from cnncalc.errors import Error
from cnncalc.graph.network import Node
from cnncalc.graph.op import Op
from cnncalc.graph.ops import activation, conv, dense, layout, merge, norm, pool, resize, tokens
from cnncalc.graph.tensor import TensorType, Types
from cnncalc.graph.window import Window, per_axis
from cnncalc.writers.foreign_modules import FOREIGN_MODULES
from cnncalc.writers.recipe import Module, Option, call, compact, on_axes, reduction, sides_of

__all__ = ["Module", "module_for"]


def _rank(source: TensorType) -> int:
    return len(source.shape) - 2


def _options(op: Op, *names: str) -> dict[str, Option]:
    """Settings that have the same name and default in PyTorch."""
    return {name: Option(op.settings[name], op.__dataclass_fields__[name].default) for name in names}


def _same_name(op: Op, x: Types) -> Module:
    """PyTorch has a module of this class's name, with its arguments."""
    return call(f"nn.{type(op).__name__}", **_options(op, *(found.name for found in op.spec_fields())))


def _geometry(windows: Sequence[Window], pads: bool) -> dict[str, Any]:
    kernel, stride, dilation, before, *_ = map(compact, zip(*windows))
    padding = Option(before if pads else 0, 0)
    return {"kernel_size": kernel, "stride": Option(stride, 1), "padding": padding, "dilation": Option(dilation, 1)}


def _pad(pairs: Sequence[tuple[int, int]], mode: str = "zeros", value: float = 0.0) -> Module:
    if mode == "zeros":
        return call(f"nn.ConstantPad{len(pairs)}d", margins=sides_of(pairs), value=value)
    name = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}[mode]
    return call(f"nn.{name}Pad{len(pairs)}d", margins=sides_of(pairs))


def _conv(op: conv.Conv, x: Types) -> Module:
    windows = op.windows(x[0])
    is_even = all(window.before == window.after for window in windows)
    module = call(
        f"nn.Conv{len(windows)}d",
        in_channels=x[0].shape[1],
        out_channels=op.out,
        **_geometry(windows, is_even),
        **_options(op, "groups", "bias"),
        padding_mode=Option(op.padding_mode if is_even else "zeros", "zeros"),
    )
    return module if is_even else module._replace(before=_pad([(w.before, w.after) for w in windows], op.padding_mode))


def _conv_transpose(op: conv.ConvTranspose, x: Types) -> Module:
    windows = op.windows(x[0])
    ends = [window.after - extra for window, extra in zip(windows, op.extras(x[0]))]  # net units trimmed after
    trims_itself = all(0 <= w.before - end < max(w.stride, w.dilation) for w, end in zip(windows, ends))
    extras = [w.before - end if trims_itself else max(-end, 0) for w, end in zip(windows, ends)]
    module = call(
        f"nn.ConvTranspose{len(windows)}d",
        in_channels=x[0].shape[1],
        out_channels=op.out,
        **_geometry(windows, trims_itself),
        output_padding=Option(compact(extras), 0),
        **_options(op, "groups", "bias"),
    )
    trim = _pad([(-w.before, -max(end, 0)) for w, end in zip(windows, ends)])
    return module if trims_itself else module._replace(after=trim)


def _window_pool(op: pool.WindowPool, x: Types, fill: float, **options: Option) -> Module:
    windows, pads_itself = op.windows(x[0]), op.pads_itself(x[0])
    settings = _geometry(windows, pads_itself) | {"ceil_mode": Option(op.ceil_mode and pads_itself, False)}
    settings["stride"] = settings["stride"]._replace(default=None)
    if isinstance(op, pool.AvgPool):
        del settings["dilation"]
    module = call(f"nn.{type(op).__name__}{len(windows)}d", **settings, **options)
    return module if pads_itself else module._replace(before=_pad(op.margins(x[0]), value=fill))


def _avg_pool(op: pool.AvgPool, x: Types) -> Module:
    if op.pads_itself(x[0]) or op.divides_evenly(x[0]):
        return _window_pool(op, x, 0.0, **_options(op, "count_include_pad"))
    kernel, stride, *_ = map(compact, zip(*op.windows(x[0])))
    margins, counted = sides_of(op.margins(x[0])), sides_of(op.counted_margins(x[0]))
    return call("layers.UnevenAvgPool", kernel_size=kernel, stride=stride, margins=margins, counted=counted)


def _adaptive_pool(op: pool.AdaptivePool, x: Types) -> Module:
    return call(f"nn.{type(op).__name__}{_rank(x[0])}d", output_size=compact(op.size))


def _reduction(op: pool.Reduction, x: Types) -> Module:
    axes, keep = op.reduced(x[0])
    if not (isinstance(op, pool.GlobalPool) and axes == tuple(range(2, len(x[0].shape))) and len(axes) <= 3):
        return reduction(op.statistic, axes, keep)
    module = call(f"nn.Adaptive{'Avg' if op.statistic == 'mean' else 'Max'}Pool{len(axes)}d", output_size=1)
    return module if keep else module._replace(after=call("nn.Flatten"))


def _channels_first(source: TensorType, constructor: str, **arguments: Any) -> Module:
    return on_axes(call(constructor, **arguments), [source.channel_axis], 1)


def _affine_norm(op: norm.BatchNorm | norm.GroupNorm | norm.LayerNorm, constructor: str, **arguments: Any) -> Module:
    """PyTorch's norms have both a weight and a bias, or neither."""
    is_affine = op.affine and (op.scale or op.center)
    flag = "elementwise_affine" if isinstance(op, norm.LayerNorm) else "affine"
    module = call(constructor, **arguments, **{flag: Option(is_affine, True)})
    return module._replace(without="bias" if op.scale else "weight") if is_affine and op.scale != op.center else module


def _batch_norm(op: norm.BatchNorm, x: Types) -> Module:
    constructor = f"nn.BatchNorm{max(_rank(x[0]), 1)}d"
    module = _affine_norm(op, constructor, channels=x[0].channels, **_options(op, "eps", "momentum"))
    return on_axes(module, [x[0].channel_axis], 1)


def _group_norm(op: norm.GroupNorm, x: Types) -> Module:
    module = _affine_norm(op, "nn.GroupNorm", num_groups=op.groups, channels=x[0].channels, **_options(op, "eps"))
    return on_axes(module, [x[0].channel_axis], 1)


def _layer_norm(op: norm.LayerNorm, x: Types) -> Module:
    axes, shape = op.normalized_axes(x[0]), op.normalized_shape(x[0])
    channels = shape[0] if len(shape) == 1 else shape
    module = _affine_norm(op, "nn.LayerNorm", channels=channels, **_options(op, "eps"))
    return on_axes(module, axes, len(x[0].shape) - len(axes))


def _per_channel(source: TensorType, constructor: str, **options: Option) -> Module:
    axes_after = Option(len(source.shape) - 1 - source.channel_axis, 0)
    return call(constructor, channels=source.channels, axes_after=axes_after, **options)


def _scale(op: activation.Scale, x: Types) -> Module:
    if op.by is not None:
        return call("layers.Times", factor=op.by)
    return _per_channel(x[0], "layers.Scale", **_options(op, "init"))


def _upsample(op: resize.Upsample, x: Types) -> Module:
    rank, sizes = _rank(x[0]), op.infer(x).shape[2:]
    mode = ("linear", "bilinear", "trilinear")[rank - 1] if op.mode.endswith("linear") else op.mode
    options = {"mode": Option(mode, "nearest"), "align_corners": Option(op.align_corners or None, None)}
    if op.scale is None:
        return call("nn.Upsample", size=Option(compact(sizes), None), **options)
    factors = [float(scale) for scale in per_axis(op.scale, rank, "scale")]
    for axis, (size, wanted) in enumerate(zip(x[0].shape[2:], sizes)):
        if int(size * factors[axis]) < wanted:  # in floating point, 100 * 0.29 falls short of 29
            factors[axis] *= 1 + 1e-12
    return call("nn.Upsample", scale_factor=Option(compact(factors), None), **options)


def _elementwise(op: merge.Elementwise, x: Types) -> Module:
    has_vector = not op.from_last_axis and len({len(source.shape) for source in x}) > 1
    channel_axis = max(axes[1] for axes in op.placements(x)) if has_vector else None
    return call(f"layers.{type(op).__name__}", channel_axis=Option(channel_axis, None))


def _pixels(op: resize.PixelShuffle | resize.PixelUnshuffle, x: Types) -> Module:
    return call(f"{'nn' if _rank(x[0]) == 2 else 'layers'}.{type(op).__name__}", factor=op.scale)


# A class with no row takes that of its nearest base.
MODULES: dict[type[Op], Callable[[Any, Types], Module | None]] = {
    conv.Conv: _conv,
    conv.ConvTranspose: _conv_transpose,
    pool.MaxPool: lambda op, x: _window_pool(op, x, float("-inf")),
    pool.AvgPool: _avg_pool,
    pool.AdaptivePool: _adaptive_pool,
    pool.Reduction: _reduction,
    dense.Linear: lambda op, x: call(
        "nn.Linear", in_features=x[0].shape[-1], out_features=op.out, **_options(op, "bias")
    ),
    dense.MatMul: lambda op, x: call("layers.MatMul", transpose=op.transpose),
    dense.Attention: lambda op, x: call(
        "layers.Attention", width=x[0].channels, context_width=x[-1].channels, heads=op.heads, bias=op.bias
    ),
    norm.BatchNorm: _batch_norm,
    norm.GroupNorm: _group_norm,
    norm.InstanceNorm: lambda op, x: _channels_first(
        x[0], f"nn.InstanceNorm{_rank(x[0])}d", channels=x[0].channels, **_options(op, "eps", "affine")
    ),
    norm.LayerNorm: _layer_norm,
    norm.LocalResponseNorm: lambda op, x: call(
        "nn.LocalResponseNorm", size=op.size, **_options(op, "alpha", "beta", "k")
    ),
    activation.Activation: _same_name,
    activation.LeakyReLU: lambda op, x: call("nn.LeakyReLU", negative_slope=op.slope),
    activation.PReLU: lambda op, x: _channels_first(x[0], "nn.PReLU", num_parameters=op.slopes),
    activation.Abs: lambda op, x: call("layers.Abs"),
    activation.Softmax: lambda op, x: call("nn.Softmax", dim=Option(x[0].axis(op.axis), None)),
    activation.Normalize: lambda op, x: call("layers.Normalize", axis=x[0].axis(op.axis)),
    activation.Scale: _scale,
    activation.Shift: lambda op, x: _per_channel(x[0], "layers.Shift"),
    activation.Dropout: lambda op, x: call("nn.Dropout", p=op.p),
    activation.DropPath: lambda op, x: call("layers.DropPath", p=op.p),
    activation.Identity: _same_name,
    merge.Elementwise: _elementwise,
    merge.Concat: lambda op, x: call("layers.Concat", axis=x[0].axis(op.axis)),
    resize.Upsample: _upsample,
    resize.Pad: lambda op, x: _pad(op.margins(x[0]), op.mode),
    resize.Crop: lambda op, x: call("layers.Crop", sizes=op.infer(x).shape[2:]),
    resize.PixelShuffle: _pixels,
    resize.PixelUnshuffle: _pixels,
    layout.Flatten: _same_name,
    layout.Reshape: lambda op, x: call("layers.Reshape", sizes=op.shape),
    layout.Transposing: lambda op, x: call("layers.Permute", order=tuple(op.full_order(x[0]))),
    layout.Slice: lambda op, x: call(
        "layers.Slice", axis=x[0].axis(op.axis), start=op.start, stop=op.stop, step=op.step
    ),
    layout.ChannelShuffle: lambda op, x: call("layers.ChannelShuffle", groups=op.groups, axis=x[0].channel_axis),
    tokens.Tokens: lambda op, x: call("layers.Tokens"),
    tokens.Untokens: lambda op, x: call("layers.Untokens", sizes=op.infer(x).shape[2:]),
    tokens.ClassToken: lambda op, x: call("layers.ClassToken", channels=x[0].channels),
    tokens.PositionEmbedding: lambda op, x: call("layers.PositionEmbedding", shape=x[0].shape[1:]),
    **FOREIGN_MODULES,
}


def find_module(node: Node, in_place: bool = False) -> Module | None:
    row = next((MODULES[kind] for kind in type(node.op).__mro__ if kind in MODULES), None)
    module = row(node.op, node.facts.inputs) if row else None
    if module and node.op.can_overwrite_input:
        kwargs, defaults = {**module.kwargs, "inplace": in_place}, {**module.defaults, "inplace": False}
        return module._replace(kwargs=kwargs, defaults=defaults)
    return module


def module_for(node: Node, in_place: bool = False) -> Module:
    if module := find_module(node, in_place):
        return module
    raise Error(
        f"{node.name} cannot be built: there is no PyTorch module for {node.describe()}",
        "shapes, compare, check and estimate work without building it",
    )
