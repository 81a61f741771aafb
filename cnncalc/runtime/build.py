"""A graph as a trainable `nn.Module`."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from cnncalc.graph.network import Graph, Node, Weight
from cnncalc.graph.storage import in_place_nodes
from cnncalc.runtime import layers
from cnncalc.writers.modules import Module, module_for

WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Group(nn.Module):
    """Holds the layers whose names start alike."""

    def __getitem__(self, key: int | str) -> nn.Module:
        return child(self, (str(key),))


def child(module: nn.Module, path: tuple[str, ...]) -> nn.Module:
    """Quicker than `get_submodule`, and right for a layer named `type` or `train` too."""
    for name in path:
        module = module._modules[name]  # type: ignore[assignment]
    return module


class _Step(NamedTuple):
    path: tuple[str, ...]
    inputs: tuple[int, ...]
    releases: tuple[int, ...]  # the values that no later step reads


class Network(nn.Module):
    """Takes its inputs in order or by name, and returns a tensor, or a tuple if it has several outputs."""

    def __init__(self, graph: Graph, stand_in: Callable[[Node], nn.Module | None] | None = None) -> None:
        """`stand_in` may give a node another module than its own; nothing then runs in place."""
        super().__init__()
        self._input_names = [tensor.name for tensor in graph.inputs]
        slots = {tensor: slot for slot, tensor in enumerate([*graph.inputs, *(node.output for node in graph.nodes)])}
        self._outputs = [slots[tensor] for tensor in graph.outputs.values()]
        last_reader = {slots[t]: node for node in graph.nodes for t in (*node.inputs, node.output)}
        in_place = set() if stand_in else in_place_nodes(graph)
        holders: dict[Weight, list[tuple[nn.Module, str]]] = {}
        self._steps = []
        for node in graph.nodes:
            path = tuple(node.name.split("."))
            module = stand_in(node) if stand_in else None
            if module is None:
                module = _make_layer(node, node in in_place, holders)
            self._place(path, module)
            touched = {slots[t] for t in (*node.inputs, node.output)}.difference(self._outputs)
            releases = tuple(slot for slot in touched if last_reader[slot] is node)
            self._steps.append(_Step(path, tuple(slots[tensor] for tensor in node.inputs), releases))
        self._tied_buffers = [places for weight, places in holders.items() if weight.is_buffer and len(places) > 1]

    def _place(self, path: tuple[str, ...], module: nn.Module) -> None:
        parent: nn.Module = self
        for name in path[:-1]:
            if name not in parent._modules:
                parent._modules[name] = Group()
            parent = child(parent, (name,))
        parent._modules[path[-1]] = module

    def forward(self, *inputs: Tensor, **named: Tensor) -> Tensor | tuple[Tensor, ...]:
        if len(inputs) + len(named) != len(self._input_names):
            raise TypeError(f"expected the inputs {', '.join(self._input_names)}")
        values: list[Any] = [*inputs, *[named[name] for name in self._input_names[len(inputs) :]]]
        for path, sources, releases in self._steps:
            # Looked up each time, so that a layer that the user has replaced takes effect.
            values.append(child(self, path)(*[values[slot] for slot in sources]))
            for slot in releases:
                values[slot] = None
        outputs = tuple([values[slot] for slot in self._outputs])
        return outputs if len(outputs) > 1 else outputs[0]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Moving a module keeps tied parameters tied, but copies tied buffers apart.
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for (first, first_name), *others in self._tied_buffers:
            for module, name in others:
                setattr(module, name, getattr(first, first_name))
        return self


def _before(step: nn.Module, module: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (step.forward(*inputs),)


def _after(step: nn.Module, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Any:
    return step.forward(output)


def construct(recipe: Module) -> nn.Module:
    package, _, name = recipe.constructor.partition(".")
    module: nn.Module = getattr(nn if package == "nn" else layers, name)(*recipe.args, **recipe.kwargs)
    # Hooks, not wrappers, so that every layer is the plain module and its weights have the plain names.
    if recipe.before:
        module.register_forward_pre_hook(partial(_before, construct(recipe.before)))
    if recipe.after:
        module.register_forward_hook(partial(_after, construct(recipe.after)))
    return module


def _make_layer(node: Node, in_place: bool, holders: dict[Weight, list[tuple[nn.Module, str]]]) -> nn.Module:
    recipe = module_for(node, in_place)
    if not node.weights:
        return construct(recipe)
    device = torch.get_default_device()
    with torch.device("meta"):  # so that weights are not drawn twice
        module = construct(recipe)
    module.to_empty(device=device).apply(_initialise)
    for name, weight in node.named_weights().items():
        owner_path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(owner_path)
        if weight in holders:
            setattr(owner, attribute, getattr(*holders[weight][0]))
        elif not weight.is_buffer:
            getattr(owner, attribute).requires_grad_(weight.is_trainable)
        holders.setdefault(weight, []).append((owner, attribute))
    return module


def _initialise(module: nn.Module) -> None:
    if isinstance(module, WEIGHTED):
        fan_in: float = module.weight[0].numel()
        if not isinstance(module, nn.Linear) and module.transposed:
            fan_in = module.in_channels / module.groups * max(prod(module.kernel_size) / prod(module.stride), 1)
        nn.init.normal_(module.weight, std=(2 / fan_in) ** 0.5)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    elif callable(reset := getattr(module, "reset_parameters", None)):
        reset()
