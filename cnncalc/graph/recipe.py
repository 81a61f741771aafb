"""A call of a PyTorch module's constructor, as data, so that it can be built or written out as source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cnncalc.graph.tensor import TensorType


class Module(NamedTuple):
    """`nn.X` is PyTorch's. `layers.X` and `build_layers.X` are in `runtime`; the latter are never exported."""

    constructor: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Weightless steps that fit the module to its tensor, such as padding that it cannot do itself.
    before: "Module | None" = None
    after: "Module | None" = None
    without: str | None = None  # a weight to take out of the module, as the bias of a norm that only scales
    names: tuple[str, ...] = ()  # what `args` stand for
    defaults: Mapping[str, Any] = {}  # the constructor's defaults for `kwargs`
    is_exact: bool = True  # false if it costs what the op does, but may give other values


class Option(NamedTuple):
    """An argument that goes by keyword, and that source leaves out where it has the constructor's default."""

    value: Any
    default: Any


def call(constructor: str, /, **arguments: Any) -> Module:
    """A call of the constructor. An `Option` is passed by keyword, and any other argument by position."""
    options = {name: value for name, value in arguments.items() if isinstance(value, Option)}
    required = {name: value for name, value in arguments.items() if name not in options}
    values = {name: option.value for name, option in options.items()}
    defaults = {name: option.default for name, option in options.items()}
    return Module(constructor, tuple(required.values()), values, names=tuple(required), defaults=defaults)


def compact(values: Sequence[Any]) -> Any:
    """One value where the axes agree."""
    return values[0] if len(set(values)) == 1 else tuple(values)


def on_axes(module: Module, axes: Sequence[int], first: int) -> Module:
    """The module, with steps that move those axes side by side from `first` on, and back afterwards."""
    present, wanted = compact(axes), compact(range(first, first + len(axes)))
    if present == wanted:
        return module
    return module._replace(
        before=call("layers.MoveAxis", source=present, destination=wanted),
        after=call("layers.MoveAxis", source=wanted, destination=present),
    )


def build_layer(name: str, /, *args: Any, is_exact: bool = True) -> Module:
    return Module(f"build_layers.{name}", args, {}, is_exact=is_exact)


def channels_first(source: TensorType, constructor: str, **arguments: Any) -> Module:
    return on_axes(call(constructor, **arguments), [source.channel_axis], 1)


def sides_of(pairs: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Margins as PyTorch takes them: flat, and from the last axis."""
    return tuple(side for pair in reversed(pairs) for side in pair)


def padding_module(pairs: Sequence[tuple[int, int]], mode: str = "zeros", value: float = 0.0) -> Module:
    if mode == "zeros":
        return call(f"nn.ConstantPad{len(pairs)}d", margins=sides_of(pairs), value=value)
    name = {"reflect": "Reflection", "replicate": "Replication", "circular": "Circular"}[mode]
    return call(f"nn.{name}Pad{len(pairs)}d", margins=sides_of(pairs))
