"""Which PyTorch module each op is, as data, so that it can be built or written out as source."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cnncalc.errors import Error
from cnncalc.graph.network import Node
from cnncalc.graph.op import SPEC_OPS, Op
from cnncalc.graph.ops import activation, conv, dense, layout, merge, norm, pool, resize, tokens
from cnncalc.graph.tensor import TensorType, Types
from cnncalc.graph.window import Window, per_axis


class Module(NamedTuple):
    """A constructor call: `nn.X` is PyTorch's, and `layers.X` and `foreign_layers.X` are in `runtime`."""

    constructor: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Weightless steps that fit the module to its tensor, such as padding that it cannot do itself.
    before: "Module | None" = None
    after: "Module | None" = None


def _call(constructor: str, /, *args: Any, **kwargs: Any) -> Module:
    return Module(constructor, args, kwargs)


def _rank(source: TensorType) -> int:
    return len(source.shape) - 2


def _geometry(windows: Sequence[Window], *names: str) -> dict[str, tuple[int, ...]]:
    fields = {"kernel_size": "kernel", "padding": "before"}
    return {name: tuple(getattr(window, fields.get(name, name)) for window in windows) for name in names}


def _pad(pairs: Sequence[tuple[int, int]], mode: str = "zeros", value: float = 0.0) -> Module:
    sides = tuple(side for pair in reversed(pairs) for side in pair)
    if mode == "zeros":
        return _call(f"nn.ConstantPad{len(pairs)}d", sides, value)
    name = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}[mode]
    return _call(f"nn.{name}Pad{len(pairs)}d", sides)


def _conv(op: conv.Conv, x: Types) -> Module:
    windows = op.windows(x[0])
    settings = _geometry(windows, "kernel_size", "stride", "dilation")
    module = _call(f"nn.Conv{len(windows)}d", x[0].shape[1], op.out, **settings, groups=op.groups, bias=op.bias)
    if any(window.before != window.after for window in windows):
        return module._replace(before=_pad([(w.before, w.after) for w in windows], op.padding_mode))
    module.kwargs.update(_geometry(windows, "padding"), padding_mode=op.padding_mode)
    return module


def _conv_transpose(op: conv.ConvTranspose, x: Types) -> Module:
    windows = op.windows(x[0])
    settings = _geometry(windows, "kernel_size", "stride", "dilation")
    module = _call(
        f"nn.ConvTranspose{len(windows)}d", x[0].shape[1], op.out, **settings, groups=op.groups, bias=op.bias
    )
    ends = [window.after - extra for window, extra in zip(windows, op.extras(x[0]))]  # net units trimmed after
    if all(0 <= w.before - end < max(w.stride, w.dilation) for w, end in zip(windows, ends)):
        extras = tuple(window.before - end for window, end in zip(windows, ends))
        module.kwargs.update(_geometry(windows, "padding"), output_padding=extras)
        return module
    module.kwargs.update(output_padding=tuple(max(-end, 0) for end in ends))
    return module._replace(after=_pad([(-w.before, -max(end, 0)) for w, end in zip(windows, ends)]))


def _window_pool(op: pool.WindowPool, x: Types) -> Module:
    windows, is_max = op.windows(x[0]), isinstance(op, pool.MaxPool)
    settings = _geometry(windows, "kernel_size", "stride", *(["dilation"] if is_max else []))
    module = _call(f"nn.{'Max' if is_max else 'Avg'}Pool{len(windows)}d", **settings)
    sizes = x[0].shape[2:]
    # PyTorch pads evenly, by at most half the kernel; in 3D it averages no window larger than its input.
    is_too_small = not is_max and len(sizes) == 3 and any(size < w.kernel for w, size in zip(windows, sizes))
    if all(w.before == w.after <= w.kernel // 2 for w in windows) and not is_too_small:
        module.kwargs.update(_geometry(windows, "padding"), ceil_mode=op.ceil_mode)
        return module
    pairs = [
        (w.before, max((w.output_size(size) - 1) * w.stride + w.span - size - w.before, 0) if w.ceil_mode else w.after)
        for w, size in zip(windows, sizes)
    ]
    return module._replace(before=_pad(pairs, value=float("-inf") if is_max else 0.0))


def _adaptive_pool(op: pool.AdaptivePool, x: Types) -> Module:
    statistic = "Max" if isinstance(op, pool.AdaptiveMaxPool) else "Avg"
    return _call(f"nn.Adaptive{statistic}Pool{_rank(x[0])}d", per_axis(op.size, _rank(x[0]), "size"))


def _reduction(op: pool.Reduction, x: Types) -> Module:
    axes, keep = op.reduced(x[0])
    if not (isinstance(op, pool.GlobalPool) and axes == tuple(range(2, len(x[0].shape))) and len(axes) <= 3):
        return _call(f"layers.{op.statistic.title()}", axes, keep)
    module = _call(f"nn.Adaptive{'Avg' if op.statistic == 'mean' else 'Max'}Pool{len(axes)}d", 1)
    return module if keep else module._replace(after=_call("nn.Flatten"))


def _on_axis(module: Module, axis: int, wanted: int) -> Module:
    """For a module that expects the channels at `wanted`."""
    if axis == wanted:
        return module
    return module._replace(before=_call("layers.MoveAxis", axis, wanted), after=_call("layers.MoveAxis", wanted, axis))


def _channels_first(module: Module, source: TensorType) -> Module:
    return _on_axis(module, source.channel_axis, 1)


def _batch_norm(op: norm.BatchNorm, x: Types) -> Module:
    settings = {"affine": op.affine, "eps": op.eps, "momentum": op.momentum}
    return _channels_first(_call(f"nn.BatchNorm{max(_rank(x[0]), 1)}d", x[0].channels, **settings), x[0])


def _layer_norm(op: norm.LayerNorm, x: Types) -> Module:
    axes = op.normalized_axes(x[0])
    module = _call("nn.LayerNorm", op.normalized_shape(x[0]), eps=op.eps, elementwise_affine=op.affine)
    return _on_axis(module, axes[0], len(x[0].shape) - 1) if len(axes) == 1 else module


def _upsample(op: resize.Upsample, x: Types) -> Module:
    rank, is_linear = _rank(x[0]), op.mode.endswith("linear")
    settings: dict[str, Any] = {"mode": ("linear", "bilinear", "trilinear")[rank - 1] if is_linear else op.mode}
    if op.align_corners:
        settings["align_corners"] = True
    if op.scale is None:
        return _call("nn.Upsample", size=op.infer(x).shape[2:], **settings)
    factors = [float(scale) for scale in per_axis(op.scale, rank, "scale")]
    for axis, (size, wanted) in enumerate(zip(x[0].shape[2:], op.infer(x).shape[2:])):
        if int(size * factors[axis]) < wanted:  # in floating point, 100 * 0.29 falls short of 29
            factors[axis] *= 1 + 1e-12
    return _call("nn.Upsample", scale_factor=tuple(factors), **settings)


def _elementwise(op: merge.Elementwise, x: Types) -> Module:
    module = _call(f"layers.{op.name.title()}")
    rank = max(len(source.shape) for source in x)
    if not op.from_last_axis and any(len(source.shape) < rank for source in x):
        module.kwargs["channel_axis"] = max(axes[1] for axes in op.placements(x))
    return module


def _pixels(op: resize.PixelShuffle | resize.PixelUnshuffle, x: Types) -> Module:
    return _call(f"{'nn' if _rank(x[0]) == 2 else 'layers'}.{type(op).__name__}", op.scale)


def _slice(op: layout.Slice, x: Types) -> Module:
    return _call("layers.Slice", x[0].axis(op.axis), op.start, op.stop, op.step)


def _same_name(op: Op, x: Types) -> Module:
    """PyTorch has a module of this op's name, with its arguments in its order."""
    return _call(f"nn.{type(op).__name__}", *op.settings.values())


MODULES: dict[type[Op], Callable[[Any, Types], Module | None]] = {
    conv.Conv: _conv,
    conv.ConvTranspose: _conv_transpose,
    pool.WindowPool: _window_pool,
    pool.AdaptivePool: _adaptive_pool,
    pool.Reduction: _reduction,
    dense.Linear: lambda op, x: _call("nn.Linear", x[0].shape[-1], op.out, bias=op.bias),
    dense.MatMul: lambda op, x: _call("layers.MatMul", op.transpose),
    dense.Attention: lambda op, x: _call("layers.Attention", x[0].channels, x[-1].channels, op.heads, op.bias),
    norm.BatchNorm: _batch_norm,
    norm.GroupNorm: lambda op, x: _channels_first(
        _call("nn.GroupNorm", op.groups, x[0].channels, eps=op.eps, affine=op.affine), x[0]
    ),
    norm.InstanceNorm: lambda op, x: _channels_first(
        _call(f"nn.InstanceNorm{_rank(x[0])}d", x[0].channels, **op.settings), x[0]
    ),
    norm.LayerNorm: _layer_norm,
    norm.LocalResponseNorm: _same_name,
    activation.Activation: _same_name,
    activation.PReLU: lambda op, x: _channels_first(_same_name(op, x), x[0]),
    activation.Abs: lambda op, x: _call("layers.Abs"),
    activation.Softmax: lambda op, x: _call("nn.Softmax", x[0].axis(op.axis)),
    activation.Normalize: lambda op, x: _call("layers.Normalize", x[0].axis(op.axis)),
    activation.Scale: lambda op, x: (
        _call("layers.Scale", x[0].channels, len(x[0].shape) - 1 - x[0].channel_axis, op.init)
        if op.by is None
        else _call("layers.Times", op.by)
    ),
    activation.Dropout: _same_name,
    activation.DropPath: lambda op, x: _call("layers.DropPath", op.p),
    activation.Identity: _same_name,
    merge.Elementwise: _elementwise,
    merge.Concat: lambda op, x: _call("layers.Concat", x[0].axis(op.axis)),
    resize.Upsample: _upsample,
    resize.Pad: lambda op, x: _pad(op.margins(x[0]), op.mode),
    resize.Crop: lambda op, x: _call("layers.Crop", op.infer(x).shape[2:]),
    resize.PixelShuffle: _pixels,
    resize.PixelUnshuffle: _pixels,
    layout.Flatten: _same_name,
    layout.Reshape: lambda op, x: _call("layers.Reshape", op.shape),
    layout.Transposing: lambda op, x: _call("layers.Permute", tuple(op.full_order(x[0]))),
    layout.Slice: _slice,
    layout.ChannelShuffle: lambda op, x: _call("layers.ChannelShuffle", op.groups, x[0].channel_axis),
    tokens.Tokens: lambda op, x: _call("layers.Tokens"),
    tokens.Untokens: lambda op, x: _call("layers.Untokens", op.infer(x).shape[2:]),
    tokens.ClassToken: lambda op, x: _call("layers.ClassToken", x[0].channels),
    tokens.PositionEmbedding: lambda op, x: _call("layers.PositionEmbedding", x[0].shape[1:]),
}


def module_for(node: Node, in_place: bool = False) -> Module:
    rows = MODULES
    if type(node.op) not in SPEC_OPS.values():
        from cnncalc.writers.foreign_modules import FOREIGN_MODULES

        rows = MODULES | FOREIGN_MODULES
    row = next((rows[kind] for kind in type(node.op).__mro__ if kind in rows), None)
    module = row(node.op, node.facts.inputs) if row else None
    if module is None:
        raise Error(
            f"{node.name} cannot be built: there is no PyTorch module for {node.describe()}",
            "shapes, compare, check and estimate work without building it",
        )
    if in_place and node.op.can_overwrite_input:
        module.kwargs["inplace"] = True
    return module
