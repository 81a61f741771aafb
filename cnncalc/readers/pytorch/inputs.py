"""The inputs of a module: which it takes, their shapes, and tensors to pass for them."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cnncalc.errors import Error, unknown
from cnncalc.graph.network import Graph
from cnncalc.graph.ops.dense import Attention, Linear
from cnncalc.graph.ops.layout import Transposing
from cnncalc.graph.ops.norm import LayerNorm
from cnncalc.graph.ops.products import Recurrent
from cnncalc.graph.tensor import BATCH, CHANNEL, SPATIAL, TOKENS, VECTOR, Shape, TensorType
from cnncalc.readers import Example
from cnncalc.spec.inputs import InputRequest, Inputs, change_input, read_input
from cnncalc.text import either

_CONVS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_WHOLE_NUMBERS = ("_ids", "attention_mask", "pixel_mask")
_TORCHVISION_INPUTS = {
    "segmentation": (3, 520, 520),
    "detection": (3, 800, 800),
    "optical_flow": (3, 520, 960),
    "inception": (3, 299, 299),
    "video": None,  # the size differs from one model to the next
    "efficientnet": None,
}


class Signature(NamedTuple):
    """The parameters of a forward method."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    positional: tuple[str, ...]
    takes_any: bool

    def bind(self, tensors: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """By position as far as can be, which is what hooks expect."""
        named = dict(tensors)
        ordered = []
        for name in self.positional:
            if name not in named:
                break
            ordered.append(named.pop(name))
        if not self.names and self.takes_any:
            ordered += [named.pop(name) for name in list(named) if name.rstrip("0123456789") == "input"]
        return ordered, named


def signature_of(module: nn.Module) -> Signature:
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]  # type: ignore[attr-defined]
        names = tuple(argument.name for argument in arguments)
        return Signature(names, tuple(found.name for found in arguments if not found.has_default_value()), names, False)
    forward = module.forward
    return _signature(forward.__func__, 1) if inspect.ismethod(forward) else _signature.__wrapped__(forward, 0)


@lru_cache(maxsize=256)
def _signature(function: Any, skipped: int) -> Signature:
    parameters = list(inspect.signature(function).parameters.values())
    named = [found for found in parameters[skipped:] if found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD)]
    return Signature(
        tuple(found.name for found in named),
        tuple(found.name for found in named if found.default is found.empty),
        tuple(found.name for found in named if found.kind != found.KEYWORD_ONLY),
        any(found.kind in (found.VAR_POSITIONAL, found.VAR_KEYWORD) for found in parameters),
    )


def stated_input(module: nn.Module) -> Shape | None:
    """The shape that a module's library records for it."""
    if isinstance(config := getattr(module, "pretrained_cfg", None), Mapping) and "input_size" in config:
        patches = getattr(module, "patch_embed", None)
        _, *sizes = config["input_size"]
        return (_first_channels(module)[0], *(getattr(patches, "img_size", None) or sizes))
    if isinstance(example := getattr(module, "example_input_array", None), Tensor):
        return tuple(example.shape[1:])
    size = getattr(getattr(module, "config", module), "image_size", None)
    package = type(module).__module__.split(".")
    if package[:2] == ["torchvision", "models"]:
        size = size or getattr(getattr(module, "transform", None), "fixed_size", None)
        if any(type(part).__name__ == "PatchMergingV2" for part in getattr(module, "features", ())):
            size = 256
    elif package[0] != "transformers":
        first = module[0] if isinstance(module, nn.Sequential) and len(module) else module
        return (first.in_features,) if type(first) is nn.Linear else None
    if size:
        return (_first_channels(module)[0], *((size, size) if isinstance(size, int) else size))
    shape = _TORCHVISION_INPUTS.get(package[2], (3, 224, 224)) if package[0] == "torchvision" else None
    return shape and (_first_channels(module)[0], *shape[1:])


def _first_channels(module: nn.Module) -> tuple[int, int]:
    """The input channels and the spatial rank of the first conv, or 3 and 0 if there is none."""
    first = next((part for part in module.modules() if isinstance(part, _CONVS)), None)
    return (first.in_channels or 3, len(first.kernel_size)) if first is not None else (3, 0)


def _map_type(shape: Shape) -> TensorType:
    return TensorType(shape, (VECTOR + SPATIAL * len(shape))[: len(shape)])


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Request(NamedTuple):
    types: Inputs
    examples: dict[str, Tensor]
    unnamed: frozenset[str]  # the inputs whose shape was not given by their name


def choose_inputs(
    name: str, module: nn.Module, default: Shape | None, requests: Sequence[InputRequest], batch: int
) -> Request:
    signature = signature_of(module)
    main = getattr(module, "main_input_name", None)
    needed = signature.required or ((main,) if main in signature.names else signature.names[:1]) or ("input",)
    declared = dict.fromkeys(needed, _map_type((batch, *default))) if default else {}
    types, examples = dict(declared), {}
    named: set[str] = set()
    for request in requests:
        for key, value in sorted(request.items(), key=lambda item: item[0] is not None):
            if key is None:  # a vector with a shape of its own keeps it
                targets = [found for found in needed if found not in named or types[found].roles != VECTOR] or [*needed]
            else:
                targets = [_parameter(name, key, signature, needed)]
                named.update(targets)
            for target in targets:
                if isinstance(value, Example):
                    examples[target] = example = value.tensor
                    is_batched = example.dim() and example.shape[:1] == next(iter(examples.values())).shape[:1]
                    shape = (batch, *value) if is_batched and batch > 1 else tuple(example.shape)
                    types[target] = _map_type(shape)._replace(dtype=dtype_name(example.dtype))
                else:
                    examples.pop(target, None)
                    types[target] = change_input(types[target], value) if target in types else read_input(value, batch)
    if missing := [parameter for parameter in needed if parameter not in types]:
        if len(needed) == 1 and not types:
            raise Error(f"{name} does not say what input it takes", "add --input 3x224x224, or input= in Python")
        if signature.required:
            wanted = " ".join(f"--input {parameter}=SHAPE" for parameter in missing)
            raise Error(f"{name} needs a shape for {either(missing, 'and')}", f"add {wanted}")
    floating = next((dtype_name(weight.dtype) for weight in module.parameters() if weight.is_floating_point()), None)
    for target in types.keys() - examples.keys():
        dtype = "int64" if target.endswith(_WHOLE_NUMBERS) else floating or "float32"
        types[target] = types[target]._replace(dtype=dtype)
    order = {parameter: index for index, parameter in enumerate(signature.names)}
    types = dict(sorted(types.items(), key=lambda item: order.get(item[0], len(order))))
    return Request(types, examples, frozenset(types.keys() - named - examples.keys()))


def require_shapes_of_indices(model: str, request: Request) -> None:
    """The shape of an image is not that of the indices beside it."""
    alike = {name: type for name, type in request.types.items() if name in request.unnamed and len(type.shape) > 2}
    indices = [name for name, type in alike.items() if type.dtype == "int64"]
    if 0 < len(indices) < len(alike):
        raise Error(
            f"{model} needs a separate shape for {either(indices, 'and')}, which it reads as whole numbers",
            "add " + " ".join(f"--input {name}=SHAPE" for name in indices),
        )


def _parameter(model: str, key: str, signature: Signature, needed: Sequence[str]) -> str:
    if key.isdecimal() and (int(key) < len(signature.names) or signature.takes_any):
        return signature.names[int(key)] if int(key) < len(signature.names) else f"input{int(key) or ''}"
    if key == "input" and key not in signature.names and len(needed) == 1:
        return needed[0]
    if key in signature.names or signature.takes_any:
        return key
    raise unknown("input", key, signature.names, f"{model} takes {either(signature.names or ['none'], 'and')}")


def starts_with_conv(module: nn.Module) -> bool:
    layers = (part for part in module.modules() if isinstance(part, (*_CONVS, nn.Linear, nn.Embedding, nn.RNNBase)))
    return isinstance(next(layers, None), _CONVS)


def as_image_sizes(module: nn.Module, request: Request) -> Iterator[Inputs]:
    """The inputs, if `224` or `224x224` gave only the sizes of what the first conv reads. Fewest changes first."""
    channels, rank = _first_channels(module)
    groups: dict[str | None, Inputs] = {}  # inputs that got one shape together change together
    for name, type in request.types.items():
        sizes = type.shape[1:]
        if rank and name not in request.examples and len(sizes) in (1, rank) and type.roles != TOKENS:
            shape = (type.shape[0], channels, *(sizes * rank)[:rank])
            group = groups.setdefault(None if name in request.unnamed else name, {})
            group[name] = _map_type(shape)._replace(dtype=type.dtype)
    for count in range(1, len(groups) + 1):
        if count <= 2 or count >= len(groups) - 1:  # every choice among five, and not too many among more
            for chosen in combinations(groups.values(), count):
                yield request.types | {name: type for group in chosen for name, type in group.items()}


def as_they_are_read(graph: Graph) -> Inputs:
    """The inputs, with the channels last in those that the first layers treat so."""
    types = {}
    for tensor in graph.inputs:
        types[tensor.name] = type = tensor.type
        if not type.roles.startswith(VECTOR + SPATIAL):
            continue
        last = len(type.shape) - 1
        axes = {tensor: last}  # where that axis lies in each tensor that has seen no weights yet
        for node in graph.nodes:
            if (axis := next((axes[source] for source in node.inputs if source in axes), None)) is None:
                continue
            op = node.op
            if isinstance(op, Transposing):
                axes[node.output] = op.full_order(node.facts.inputs[0]).index(axis)
            elif isinstance(op, Linear | LayerNorm | Recurrent | Attention) or op.kind == "conv":
                if axis == 1 if op.kind == "conv" else axis == last == 2:
                    types[tensor.name] = type._replace(
                        roles=BATCH + SPATIAL * (last - 1) + CHANNEL if op.kind == "conv" else TOKENS
                    )
                break
            elif len(node.output.type.shape) == len(type.shape):
                axes[node.output] = axis
    return types


def make_input(type: TensorType, example: Tensor | None, device: torch.device | str) -> Tensor:
    """Random where it is real-valued. Whole numbers are ones: a valid index, and a mask that hides nothing."""
    dtype = getattr(torch, type.dtype)
    if example is not None and not example.is_meta:
        example = example.detach().to(device)
        rows = torch.arange(type.shape[0], device=device) % len(example) if example.dim() else ...
        return example[rows].clone()
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(type.shape, dtype=dtype, device=device)
    return torch.ones(type.shape, dtype=dtype, device=device)


def named_outputs(returned: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Each tensor in what a module returned, with the keys and positions that lead to it."""
    if isinstance(returned, Tensor):
        yield path, returned
        return
    parts: Any = ()
    if isinstance(returned, Mapping):
        parts = returned.items()
    elif is_dataclass(returned):
        parts = [(field.name, getattr(returned, field.name, None)) for field in fields(returned)]
    elif isinstance(returned, list | tuple):
        parts = zip(getattr(returned, "_fields", range(len(returned))), returned)
    elif not isinstance(returned, nn.Module):
        with suppress(TypeError):
            parts = [(key, part) for key, part in vars(returned).items() if isinstance(part, Tensor)]
    for key, part in parts:
        yield from named_outputs(part, f"{path}.{key}" if path else str(key))
