"""The values that a spec can hold, and how each is read as the type of an op's field."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias, Union, get_args, get_origin

from cnncalc.common.text import either, shorten
from cnncalc.errors import Error, suggest
from cnncalc.graph.op import Axis, Count, Indices, Margins, Padding, Pairs, Probability, Scales, Sizes
from cnncalc.graph.tensor import AXIS_NAMES
from cnncalc.spec.aliases import WORD_ALIASES, fold


class Keywords(tuple[tuple[str, Any], ...]):
    """A mapping, stored as pairs so that it can be a cache key. It never equals a list, and in it true is not 1."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keywords) and repr(self) == repr(other)


Number: TypeAlias = int | Fraction
Value: TypeAlias = Number | str | tuple[Any, ...] | None

_FLAGS = {"yes": True, "on": True, "no": False, "off": False}


def show(value: Value) -> str:
    """A value as it would be typed."""
    if isinstance(value, Keywords):
        return "{" + ", ".join(f"{key}: {show(part)}" for key, part in value) + "}"
    if isinstance(value, tuple):
        return "[" + ", ".join(map(show, value)) + "]"
    if isinstance(value, Fraction):
        return repr(float(value)) if Fraction(repr(float(value))) == value else str(value)
    return value if isinstance(value, str) else str(value).lower()


def as_number(value: Value) -> Number:
    if isinstance(value, int | Fraction):
        return value
    help = f"write ${value} for the argument of that name" if isinstance(value, str) else None
    raise Error(f"'{shorten(show(value))}' is not a number", help)


def as_flag(value: Value) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if value.lower() not in _FLAGS:
        raise Error(f"'{shorten(value)}' is neither true nor false", "write true, false, or a comparison")
    return _FLAGS[value.lower()]


class _Mismatch(Exception):
    def __init__(self, help: str | None = None) -> None:
        self.help = help


def _whole(value: Value, least: int | None = None) -> int:
    if isinstance(value, Fraction):
        raise _Mismatch("use //, round, ceil, floor or divisible to get a whole number")
    if type(value) is not int or (least is not None and value < least):
        raise _Mismatch
    return value


def _real(value: Value, least: float, most: float = float("inf")) -> Fraction:
    if isinstance(value, bool) or not isinstance(value, int | Fraction) or not least <= value <= most:
        raise _Mismatch
    return Fraction(value)


def _positive(value: Value) -> Fraction:
    if not value:
        raise _Mismatch
    return _real(value, 0)


def _flag(value: Value) -> bool:
    if value not in (True, False) and str(value).lower() not in _FLAGS:
        raise _Mismatch
    return as_flag(value)


def _each(value: Value) -> tuple[Value, ...]:
    if value == () or isinstance(value, Keywords):
        raise _Mismatch
    return value if isinstance(value, tuple) else (value,)


def _pair(value: Value) -> tuple[int, int]:
    sides = _each(value)
    if len(sides) > 2:
        raise _Mismatch
    return _whole(sides[0], 0), _whole(sides[-1], 0)


def _choice(value: Value, choices: tuple[str, ...]) -> str:
    word = fold(show(value))
    for spelling in word, WORD_ALIASES.get(word):
        for choice in choices:
            if fold(choice) == spelling:
                return choice
    raise _Mismatch(suggest(show(value), choices, otherwise="") or None)


_READERS: dict[object, Callable[[Value], object]] = {
    bool: _flag,
    int: _whole,
    float: lambda value: float(_real(value, float("-inf"))),
    Probability: lambda value: float(_real(value, 0, 1)),
    Count: lambda value: _whole(value, 1),
    Sizes: lambda value: tuple([_whole(size, 1) for size in _each(value)]),
    Margins: lambda value: tuple([_whole(size, 0) for size in _each(value)]),
    Indices: lambda value: tuple(map(_whole, _each(value))),
    Scales: lambda value: tuple(map(_positive, _each(value))),
    Pairs: lambda value: tuple(map(_pair, _each(value))),
    Padding: lambda value: (
        _choice(value, ("valid", "same", "causal")) if isinstance(value, str) else tuple(map(_pair, _each(value)))
    ),
    Axis: lambda value: _choice(value, AXIS_NAMES) if isinstance(value, str) else _whole(value),
}
_PLAIN_TYPES: dict[object, str] = {bool: "true or false", int: "a whole number", float: "a number"}


def required_type(annotation: Any) -> Any:
    """The type without any `| None`."""
    if get_origin(annotation) in (Union, UnionType):
        return next(option for option in get_args(annotation) if option is not NoneType)
    return annotation


def describe_type(annotation: Any) -> str:
    wanted = required_type(annotation)
    if get_origin(wanted) is Literal:
        return either(get_args(wanted))
    return _PLAIN_TYPES.get(wanted) or str(wanted.__metadata__[0])


def reader_of(annotation: Any, what: str) -> Callable[[Value], Any]:
    """A function that converts a spec's value to that type, or raises an Error that names `what`."""
    wanted = required_type(annotation)
    convert = partial(_choice, choices=get_args(wanted)) if get_origin(wanted) is Literal else _READERS[wanted]

    def read(value: Value) -> Any:
        try:
            return None if value is None and wanted is not annotation else convert(value)
        except _Mismatch as mismatch:
            raise Error(f"{what} must be {describe_type(wanted)}, not {shorten(show(value))}", mismatch.help) from None

    return read


def read_as(annotation: Any, value: Value, what: str) -> Any:
    return reader_of(annotation, what)(value)
