"""The inputs of a module: which it takes, their shapes, and tensors to pass for them."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cnncalc.common.text import either
from cnncalc.errors import Error, unknown
from cnncalc.graph.tensor import SPATIAL, VECTOR, Shape, TensorType
from cnncalc.readers import Example
from cnncalc.spec.inputs import InputRequest, Inputs, change_input, read_input

_WHOLE_NUMBERS = ("_ids", "attention_mask", "pixel_mask")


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


def map_type(shape: Shape) -> TensorType:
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
    types = dict.fromkeys(needed, map_type((batch, *default))) if default else {}
    examples: dict[str, Tensor] = {}
    named: set[str] = set()
    for key, value in (item for request in requests for item in sorted(request.items(), key=_has_name)):
        if key is None:  # a vector with a shape of its own keeps it
            targets = [found for found in needed if found not in named or types[found].roles != VECTOR] or [*needed]
        else:
            targets = [_parameter(name, key, signature, needed)]
            named.update(targets)
        for target in targets:
            if isinstance(value, Example):
                examples[target] = value.tensor
                types[target] = _example_type(value.tensor, next(iter(examples.values())), batch)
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


def _has_name(item: tuple[str | None, object]) -> bool:
    return item[0] is not None


def _example_type(example: Tensor, first: Tensor, batch: int) -> TensorType:
    """An example has a batch axis if it starts as the first example does."""
    shape = tuple(example.shape)
    if example is first and not example.numel():
        raise Error(f"an example of shape {list(shape)} is empty", "pass at least one sample")
    if batch > 1 and shape and shape[:1] == first.shape[:1]:
        shape = (batch, *shape[1:])
    return map_type(shape)._replace(dtype=dtype_name(example.dtype))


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
