"""A call of a PyTorch module's constructor, as data, so that it can be built or written out as source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Module(NamedTuple):
    """`nn.X` is PyTorch's. `layers.X` and `foreign_layers.X` are in `runtime`; the latter are never written out."""

    constructor: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # Weightless steps that fit the module to its tensor, such as padding that it cannot do itself.
    before: "Module | None" = None
    after: "Module | None" = None
    without: str | None = None  # a weight to take out of the module, as the bias of a norm that only scales
    names: tuple[str, ...] = ()  # what `args` stand for
    defaults: Mapping[str, Any] = {}  # the constructor's own, of `kwargs`


class Option(NamedTuple):
    """An argument that goes by keyword, and that source leaves out where it has the constructor's default."""

    value: Any
    default: Any


def call(constructor: str, /, **arguments: Any) -> Module:
    """Those that are not an `Option` go by position."""
    options = {name: found for name, found in arguments.items() if isinstance(found, Option)}
    required = {name: value for name, value in arguments.items() if name not in options}
    values = {name: option.value for name, option in options.items()}
    defaults = {name: option.default for name, option in options.items()}
    return Module(constructor, tuple(required.values()), values, names=tuple(required), defaults=defaults)


def compact(values: Sequence[Any]) -> Any:
    """One value where the axes agree."""
    return values[0] if len(set(values)) == 1 else tuple(values)


def on_axes(module: Module, axes: Sequence[int], first: int) -> Module:
    """For a module that expects those axes side by side, from `first` on."""
    found, wanted = compact(axes), compact(range(first, first + len(axes)))
    if found == wanted:
        return module
    return module._replace(
        before=call("layers.MoveAxis", source=found, destination=wanted),
        after=call("layers.MoveAxis", source=wanted, destination=found),
    )


def reduction(statistic: str, axes: Sequence[int], keepdim: bool) -> Module:
    return call(f"layers.{statistic.title()}", axes=compact(axes), keepdim=Option(keepdim, False))


def sides_of(pairs: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    """Margins as PyTorch takes them: flat, and from the last axis."""
    return tuple(side for pair in reversed(pairs) for side in pair)
