"""How each layer is written in PyTorch source: as a module, or as an expression on its inputs."""

import ast
import json
import re
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.ops import SPEC_OPS, foreign, keras, layout, merge, pool, products, resize
from cnncalc.graph.ops.dense import Attention
from cnncalc.graph.tensor import BATCH
from cnncalc.writers.lowering import refusal
from cnncalc.writers.modules import Module, module_for
from cnncalc.writers.outline import Step, number_text
from cnncalc.writers.python_layout import INDENT, WIDTH, statement
from cnncalc.writers.sizing import Sizing

PARAMETER, BUFFER, ATTENTION = "nn.Parameter", "nn.Buffer", "nn.MultiheadAttention"

_DEFAULTS = {
    **dict.fromkeys(("stride", "dilation", "groups", "num_parameters"), "1"),
    **dict.fromkeys(("padding", "output_padding"), "0"),
    **dict.fromkeys(("bias", "affine", "elementwise_affine"), "True"),
    **dict.fromkeys(("ceil_mode", "align_corners", "inplace"), "False"),
    "padding_mode": '"zeros"',
    "mode": '"nearest"',
    "approximate": '"none"',
    "eps": "1e-05",
    "momentum": "0.1",
    "negative_slope": "0.01",
}
# The names of the arguments that `modules` gives by position, by the start of the constructor's name.
_POSITIONAL = {
    "nn.Conv": ("in_channels", "out_channels", "kernel_size"),
    "nn.Linear": ("in_features", "out_features"),
    "nn.BatchNorm": ("channels",),
    "nn.InstanceNorm": ("channels",),
    "nn.LayerNorm": ("channels",),
    "nn.GroupNorm": ("num_groups", "channels"),
    "nn.LocalResponseNorm": ("size", "alpha", "beta", "k"),
    "nn.LeakyReLU": ("negative_slope",),
    "nn.PReLU": ("num_parameters",),
    "nn.GELU": ("approximate",),
    "nn.ELU": ("alpha",),
    "nn.Dropout": ("p",),
    "nn.Adaptive": ("output_size",),
    "nn.MaxPool": ("kernel_size",),
    "nn.AvgPool": ("kernel_size",),
    "nn.Embedding": ("num_embeddings", "embedding_dim"),
    ATTENTION: ("channels", "num_heads"),
    "nn.Pixel": ("factor",),
    "nn.Softmax": ("dim",),
    "nn.LogSoftmax": ("dim",),
    "nn.": ("margins", "value"),
}
_PER_AXIS = ("kernel_size", "stride", "padding", "output_padding", "dilation", "scale_factor", "size", "output_size")
_EXPRESSIONS = {
    "nn.Flatten": "torch.flatten({0}, 1)",
    "layers.Abs": "torch.abs({0})",
    "layers.Times": "{0} * {factor}",
    "layers.Normalize": "F.normalize({0}, dim={axis})",
    "layers.Mean": "{0}.mean({axes}, keepdim={keepdim})",
    "layers.Max": "{0}.amax({axes}, keepdim={keepdim})",
    "layers.MoveAxis": "{0}.movedim({source}, {destination})",
    "layers.Permute": "{0}.permute{sizes}",
    "layers.Tokens": "{0}.flatten(2).transpose(1, 2)",
}
_SIGNS = {"add": " + ", "subtract": " - ", "multiply": " * ", "divide": " / "}
# Functions with no setting that a reader may have dropped, and the number of their operands.
_FUNCTIONS = {
    **dict.fromkeys(("exp", "log", "sqrt", "rsqrt", "square", "neg", "reciprocal", "erf", "sin", "cos", "selu"), 1),
    **dict.fromkeys(("maximum", "minimum", "pow"), 2),
    **dict.fromkeys(("addcmul", "where"), 3),
}
_OWN_HELPERS = '''
def center_crop(x: Tensor, like: Tensor) -> Tensor:
    for axis in range(2, x.dim()):
        x = x.narrow(axis, (x.shape[axis] - like.shape[axis]) // 2, like.shape[axis])
    return x


def without(name: str, norm: nn.Module) -> nn.Module:
    """The norm, with only one of its weight and its bias."""
    setattr(norm, name, None)
    return norm
'''


class Helper(NamedTuple):
    source: str
    base: str | None
    parameters: tuple[str, ...] | None  # None where they are its base's


@cache
def helpers() -> dict[str, Helper]:
    """The definitions that a file may need. Those of built modules are read as text, since they import torch."""
    text = (Path(__file__).parent.parent / "runtime" / "layers.py").read_text(encoding="utf-8") + _OWN_HELPERS
    lines, found = text.replace("functional.", "F.").split("\n"), {}
    for node in ast.parse(text).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            start = next((part for part in node.body if getattr(part, "name", "") == "__init__"), None)
            found[node.name] = Helper(
                _tidy(lines[node.lineno - 1 : node.end_lineno]),
                next((base.id for base in getattr(node, "bases", ()) if isinstance(base, ast.Name)), None),
                tuple(argument.arg for argument in start.args.args[1:]) if isinstance(start, ast.FunctionDef) else None,
            )
    return found


def _tidy(lines: list[str]) -> str:
    """Wrapped like the rest of the file."""
    wrapped = []
    for line in lines:
        parts = re.fullmatch(r"( *)(return |\w+ = |)(.*)", line)
        assert parts
        is_long = len(line) > WIDTH
        wrapped += statement(parts[2], parts[3], len(parts[1]) // len(INDENT)) if is_long else [line]
    return "\n".join(wrapped)


def helper_sources(names: Iterable[str]) -> list[str]:
    needed = set()
    for name in names:
        ancestor: str | None = name
        while ancestor:
            needed.add(ancestor)
            ancestor = helpers()[ancestor].base
    return [helper.source for name, helper in helpers().items() if name in needed]


def positional_names(constructor: str) -> tuple[str, ...]:
    if constructor.startswith("nn."):
        return next(names for start, names in _POSITIONAL.items() if constructor.startswith(start))
    helper = helpers()[constructor.removeprefix("layers.")]
    return positional_names(helper.base) if helper.parameters is None and helper.base else helper.parameters or ()


def attribute_of(node: Node, weight: str) -> str:
    """Where a weight lies in its module. PyTorch packs attention's projections together where it can."""
    if not isinstance(node.op, Attention):
        return weight
    projection, _, part = weight.partition(".")
    if projection == "out":
        return f"out_proj.{part}"
    is_packed = part == "bias" or node.inputs[0].type.channels == node.inputs[-1].type.channels
    return f"in_proj_{part}" if is_packed else f"{projection[0]}_proj_weight"


def is_expression(step: Step) -> bool:
    return "{0}" in step.kind


def literal(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, float):
        return number_text(value) if isfinite(value) else f'float("{value}")'
    return json.dumps(re.sub(r"[^\w,>.-]", "", value)) if isinstance(value, str) else repr(value)


def layer_steps(node: Node, sizing: Sizing, in_place: bool) -> list[Step]:
    """More than one where PyTorch's module needs its input padded or its axes moved."""
    op = node.op
    like = sizing.like(node)
    is_in_list = node.name.rpartition(".")[2].isdecimal()
    if isinstance(op, foreign.Parameter):
        shape = {"shape": literal(op.result.shape)}
        return [Step(node.name, BUFFER if op.is_buffer else PARAMETER, [], node.output, [node], shape)]
    if found := _resized_like(node) if like else _expression(node):
        inputs = [*node.inputs, like] if like else list(node.inputs)
        return [Step(node.name, found[0], inputs, node.output, [node], found[1])]
    module = _module(node, in_place)
    if scale := sizing.scale(node):
        settings = {name: value for name, value in module.kwargs.items() if name != "size"}
        module = module._replace(kwargs={"scale_factor": tuple(map(int, scale)), **settings})
    parts = [part for part in (module.before, module, module.after) if part]
    steps = [_step(part, node, is_in_list) for part in parts]
    for part, step in zip(parts, steps):
        if part is not module:
            step.nodes = []
            step.name += "_pad" if "Pad" in part.constructor else "_in" if part is module.before else "_out"
        elif op.can_overwrite_input:
            step.args.setdefault("inplace", "False")
            step.defaults["inplace"] = "False"
        elif isinstance(op, keras.HalfAffine):
            step.args["omitted"] = literal(op.omitted)
    for above, step in pairwise(steps):
        above.output = Tensor(above.name, node.output.type)
        step.inputs = [above.output]
    return steps


def _module(node: Node, in_place: bool) -> Module:
    """`module_for` also has stand-ins that only cost the same as an op. Those are never written."""
    op = node.op
    if isinstance(op, products.Embedding):
        return Module("nn.Embedding", (op.count, op.width), {})
    if type(op) is Attention:  # PyTorch's own, which is also read back as one layer
        width, context = node.inputs[0].type.channels, node.inputs[-1].type.channels
        widths = {} if context == width else {"kdim": context, "vdim": context}
        return Module(ATTENTION, (width, op.heads), {**widths, "batch_first": True, "bias": op.bias})
    is_exact = SPEC_OPS.get(op.name) is type(op) or isinstance(op, layout.Transposing | foreign.MatrixProduct)
    is_half_affine = isinstance(op, keras.HalfAffine) and not isinstance(op, keras.RMSNorm)
    if is_exact or is_half_affine or (isinstance(op, foreign.Standardize) and op.name == "log_softmax"):
        return module_for(node, in_place)
    if isinstance(op, foreign.Pointwise | foreign.Constant):
        raise refusal(node, "the export", help="cnncalc reads shapes and no values, so its constants are not known")
    raise refusal(node, "the export", help="a diagram (.mmd or .dot) takes any op")


def _step(module: Module, node: Node, is_in_list: bool) -> Step:
    constructor = module.constructor
    values = dict(zip(positional_names(constructor), module.args)) | module.kwargs
    values = dict(sorted(values.items(), key=lambda item: item[0] == "bias"))
    step = Step(node.name, constructor.removeprefix("layers."), list(node.inputs), node.output, [node])
    for name, value in values.items():
        if isinstance(value, tuple) and (len(set(value)) == 1 if name in _PER_AXIS else len(value) == 1):
            value = value[0] if name in (*_PER_AXIS, "channels", "axes") else value
        # A scale is written in full, since its last digit can decide a size.
        step.args[name] = repr(value) if name == "scale_factor" else literal(value)
    if constructor in _EXPRESSIONS and not is_in_list:
        step.kind = _EXPRESSIONS[constructor]
    elif constructor.startswith("nn."):
        step.defaults = {name: _DEFAULTS[name] for name in step.args if name in _DEFAULTS}
        if "InstanceNorm" in constructor:
            step.defaults["affine"] = "False"
        elif "Pool" in constructor:
            step.defaults.pop("stride", None)
        elif constructor == "nn.ELU":
            step.defaults["alpha"] = "1.0"
    return step


def _resized_like(node: Node) -> tuple[str, dict[str, str]]:
    if isinstance(node.op, resize.Crop):
        return "center_crop({0}, {1})", {}
    if not isinstance(node.op, resize.Upsample):
        return "{0}.transpose(1, 2).unflatten(2, {1}.shape[2:])", {}
    settings = {name: literal(value) for name, value in module_for(node).kwargs.items() if name != "size"}
    stated = "".join(f", {name}={value}" for name, value in settings.items() if value != _DEFAULTS[name])
    return f"F.interpolate({{0}}, size={{1}}.shape[2:]{stated})", {}


def _expression(node: Node) -> tuple[str, dict[str, str]] | None:
    """A template on the node's inputs, and the values of its named fields."""
    op, types = node.op, node.facts.inputs
    operands = [f"{{{index}}}" for index in range(len(types))]
    shape, roles, _ = node.output.type
    if isinstance(op, merge.Elementwise):
        if op.name in _SIGNS and len(types) > 1:
            for index, axes in enumerate(op.placements(types)):
                if len(axes) < len(shape) and not op.from_last_axis:
                    operands[index] += f"[{', '.join(':' if axis in axes else 'None' for axis in range(len(shape)))}]"
            return _SIGNS[op.name].join(operands), {}
        return (f"torch.{op.name}({', '.join(operands)})", {}) if _FUNCTIONS.get(op.name) == len(types) else None
    if isinstance(op, merge.Concat):
        return f"torch.cat([{', '.join(operands)}], dim={types[0].axis(op.axis)})", {}
    if op.kind == "matmul" and "transpose" in op.settings:
        return "{0} @ {1}" + ".transpose(-2, -1)" * op.settings["transpose"], {}
    if isinstance(op, layout.Slice):
        bounds = {"start": op.start or None, "stop": op.stop}
        stated = {name: str(value) for name, value in bounds.items() if value is not None}
        span = ":".join([*(f"{{{name}}}" * (name in stated) for name in bounds), *[str(op.step)] * (op.step > 1)])
        return f"{{0}}[{':, ' * types[0].axis(op.axis)}{span}]", stated
    if isinstance(op, foreign.View | layout.Reshape):
        free = max(roles.find(BATCH), 0)  # the size that grows with the batch
        return "{0}.reshape({shape})", {"shape": literal([-1 if n == free else size for n, size in enumerate(shape)])}
    if isinstance(op, foreign.Expand) and len(shape) == len(types[0].shape):
        return "{0}.expand({shape})", {"shape": literal([-1 if a == b else b for a, b in zip(types[0].shape, shape)])}
    if isinstance(op, foreign.PadAxes):
        sides = [side for pair in reversed(op.margins) for side in pair]
        return f"F.pad({{0}}, {{sides}}, value={literal(op.value)})", {"sides": literal(sides)}
    if isinstance(op, foreign.Reduce | keras.Sum) and op.statistic in ("sum", "mean"):
        return _reduction(op, node)
    if isinstance(op, products.Einsum):
        return f"torch.einsum({literal(op.equation)}, {', '.join(operands)})", {}
    if isinstance(op, products.ScaledDotProduct):
        options = [f"scale={literal(op.scale)}"] * (op.scale is not None) + ["is_causal=True"] * op.is_causal
        options += ["enable_gqa=True"] * op.is_grouped(types)
        options += [f"dropout_p={literal(op.dropout)} * self.training"] * bool(op.dropout)
        return f"F.scaled_dot_product_attention({', '.join(operands + options)})", {}
    return ("{0}.detach()", {}) if isinstance(op, foreign.Detach) else None


def _reduction(op: pool.Reduction, node: Node) -> tuple[str, dict[str, str]]:
    axes, keep = op.reduced(node.inputs[0].type)
    return f"{{0}}.{op.statistic}({literal(axes[0] if len(axes) == 1 else axes)}{', keepdim=True' * keep})", {}
