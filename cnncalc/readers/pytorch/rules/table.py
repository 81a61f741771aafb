"""The table of rules, each of which turns one kind of call into nodes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from cnncalc.errors import Error

Rule = Callable[..., Any]
R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}
COSTLY: set[str] = set()  # calls that are recorded even when all their operands are constants


class Unfit(Exception):
    """The rule does not cover this form of the call."""


class Refusal(Error):
    """PyTorch takes the call, but it cannot be what was meant, or cannot be read."""


class NeedsIndices(Exception):
    """These inputs of the network are used as indices, but were given as real numbers."""

    def __init__(self, names: set[str]) -> None:
        super().__init__("an index must be a whole number")
        self.names = names


class Handling(NamedTuple):
    name: str
    plain_name: str
    rule: Rule
    is_in_place: bool = False
    is_free: bool = False  # known to have no MACs
    body: Callable[..., Any] | None = None  # to run in its place, so that the calls inside are recorded


def rule(names: str, costly: bool = False) -> Callable[[R], R]:
    """A rule takes the recorder, then the arguments of the functions that it is registered for."""

    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        COSTLY.update(names.split() if costly else ())
        return function

    return register


def sizes(value: int | Sequence[int]) -> tuple[int, ...]:
    """One value where the axes agree, as a spec would have it."""
    if isinstance(value, list | tuple):
        return (int(value[0]),) if len(set(value)) == 1 else tuple(map(int, value))
    return (int(value),)  # type: ignore[arg-type]


def pairs(value: int | Sequence[int]) -> tuple[tuple[int, int], ...]:
    return tuple([(size, size) for size in sizes(value)])


def hashable(value: Any) -> Any:
    return tuple(value) if type(value) is list else value
