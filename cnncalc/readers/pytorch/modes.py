"""Whether a module's training pass can differ from its eval pass, which spares most models a second reading."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import nn
from torch.nn.modules import batchnorm, dropout

from cnncalc.readers.pytorch import rules
from cnncalc.readers.pytorch.calls import Modules, is_stock

# Their nodes are the same in either mode.
_ALIKE_IN_BOTH = (nn.Module, batchnorm._NormBase, batchnorm._BatchNorm)


def asks_for_its_mode(modules: Modules) -> bool:
    """True if any code that the modules can reach by name mentions `training`, or if they hold code of their own."""
    kinds: set[type] = set(map(type, modules))
    if any(map(_class_asks, kinds)):
        return True
    stock = set(filter(is_stock, kinds))
    for module in modules:
        state = vars(module)
        if state["_forward_hooks"] or state["_forward_pre_hooks"] or "forward" in state:
            return True
        if type(module) not in stock and any(map(_is_users_code, filter(callable, state.values()))):
            return True
    return False


def _is_users_code(value: Any) -> bool:
    return callable(value) and not (getattr(value, "__module__", None) or "").startswith("torch.")


@lru_cache(maxsize=1024)
def _class_asks(kind: type) -> bool:
    whole = rules.for_module(kind)
    if kind.__module__ == dropout.__name__ or (whole and whole.handling.plain_name == "drop_path"):
        return False
    members = [member for base in kind.__mro__ if base not in _ALIKE_IN_BOTH for member in vars(base).values()]
    pending = [getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members]
    seen: set[FunctionType] = set()
    while pending:
        function = pending.pop()
        if isinstance(function, FunctionType) and function not in seen and function.__name__ != "__init__":
            seen.add(function)
            names = set(_names(function.__code__))
            if "training" in names:
                return True
            pending += filter(_is_users_code, _reached_from(function, names))
    return False


def _reached_from(function: FunctionType, names: set[str]) -> Iterator[Any]:
    """What it wraps or closes over, the globals that it names, and what it names in those that are Python modules."""
    yield getattr(function, "__wrapped__", None)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not set
            yield cell.cell_contents
    for found in map(function.__globals__.get, names):
        yield from map(vars(found).get, names) if isinstance(found, ModuleType) else (found,)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
        elif isinstance(constant, str):
            yield constant
