"""Following a running module: which of its submodules is at work, and which call it makes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

# A module's path, a function's name, and how many such calls that module made before. The same in every run.
CallKey = tuple[str, str, int]

_CONTAINERS = (list, dict, set)
_BOOKKEEPING = frozenset(vars(nn.Module()))
_OVERRIDE_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


def walk(root: nn.Module) -> dict[nn.Module, list[str]]:
    """Every module, with each path at which a parent holds it."""
    paths = {root: [""]}

    def visit(module: nn.Module, prefix: str) -> None:
        for name, child in module._modules.items():
            if child is None:
                continue
            if child in paths:
                paths[child].append(prefix + name)
            else:
                paths[child] = [prefix + name]
                if child._modules:
                    visit(child, f"{prefix}{name}.")

    visit(root, "")
    return paths


@cache
def is_stock(kind: type) -> bool:
    """Whether it is one of PyTorch's own layers, whose forward pass keeps nothing."""
    return kind.__module__.startswith("torch.nn.modules.") and not issubclass(kind, nn.RNNBase)


@contextmanager
def left_untouched(modules: dict[nn.Module, list[str]]) -> Iterator[None]:
    """Lends each module a copy of its attributes, and afterwards puts back what its lists and dicts held."""
    originals = [vars(module) for module in modules]
    contents: list[tuple[Any, Any]] = []

    def keep(container: Any, depth: int) -> None:
        contents.append((container, container.copy()))
        for part in container.values() if isinstance(container, dict) else container:
            if depth and isinstance(part, _CONTAINERS):
                keep(part, depth - 1)

    try:
        for module, original in zip(modules, originals):
            state = original.copy()
            for name in "_parameters", "_buffers", "_modules":
                if isinstance(state.get(name), dict):
                    state[name] = state[name].copy()
            object.__setattr__(module, "__dict__", state)
            kind: type = type(module)
            if not is_stock(kind):
                for name in state.keys() - _BOOKKEEPING:
                    if isinstance(state[name], _CONTAINERS):
                        keep(state[name], 2)
        yield
    finally:
        for module, original in zip(modules, originals):
            object.__setattr__(module, "__dict__", original)
        for container, saved in contents:
            container.clear()
            container.extend(saved) if isinstance(container, list) else container.update(saved)


def function_name(func: Any) -> str:
    """As PyTorch spells it, without the marks of an operator: `x += y` is add_, and `x.T` is T."""
    name: str = getattr(func, "__name__", "call")
    if name in ("__get__", "__set__"):
        owner = func.__self__
        return str(getattr(owner, "__name__", None) or owner.fget.__name__) + ("=" if name == "__set__" else "")
    if isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return name.partition(".")[0]
    if name in ("__bool__", "__int__", "__float__", "__complex__", "__long__"):
        return "item"
    return name[2:-2] if name.startswith("__") and name.endswith("__") else name


@cache
def opened(func: FunctionType) -> Callable[..., Any] | None:
    """A function of torch that is written in Python, made to run its body under a mode in place of calling the mode."""
    checks = [name for name in _OVERRIDE_CHECKS if name in func.__code__.co_names]
    if not checks or func.__module__ not in ("torch.nn.functional", "torch.functional"):
        return None
    scope = func.__globals__ | dict.fromkeys(checks, lambda *tensors: False)
    twin = FunctionType(func.__code__, scope, func.__name__, func.__defaults__, func.__closure__)
    twin.__kwdefaults__ = func.__kwdefaults__
    return twin


class Follower(TorchFunctionMode):
    """Sees every call of a torch function and of a submodule, and gives each a key."""

    def __init__(self, modules: dict[nn.Module, list[str]]) -> None:
        self.modules = modules
        self.path = ""
        self.counts: dict[tuple[str, str], int] = {}

    def key(self, name: str) -> CallKey:
        place = self.path, name
        count = self.counts[place] = self.counts.get(place, -1) + 1
        return self.path, name, count

    def call_module(self, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    @contextmanager
    def following(self) -> Iterator[None]:
        """Takes the place of a module's compiled form, which sees its hooks too and costs far less than hooks do."""
        states = [vars(module) for module in self.modules]
        compiled = [state.get("_compiled_call_impl") for state in states]
        call = self.call_module
        for module, state in zip(self.modules, states):
            state["_compiled_call_impl"] = partial(call, module)
        try:
            with ExitStack() as stack:
                if "torch._dynamo" in sys.modules:
                    stack.enter_context(torch.compiler.set_stance("force_eager"))
                with self:
                    yield
        finally:
            for state, previous in zip(states, compiled):
                del state["_compiled_call_impl"]
                if previous:
                    state["_compiled_call_impl"] = previous
