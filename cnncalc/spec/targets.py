"""Looks up the layers that `use`, `norm` and `act` name. These are values, so they are known only at run time."""

from functools import lru_cache

from cnncalc.common.text import shorten
from cnncalc.errors import Error
from cnncalc.spec.aliases import fold
from cnncalc.spec.calls import Target, first_parameter, parameter_name
from cnncalc.spec.definitions import Spec
from cnncalc.spec.primitives import find_primitive
from cnncalc.spec.scope import Arguments
from cnncalc.spec.values import Keywords, Value, as_flag, show


@lru_cache(maxsize=256)
def find_target(spec: Spec, callers: tuple[Spec, ...], word: str) -> Target:
    """`callers` are searched last, so that a user's block can be passed to a zoo model but never shadows the zoo's."""
    return spec.blocks.get(fold(word)) or find_primitive(word) or spec.find_block(word, callers)


@lru_cache(maxsize=256, typed=True)
def appended_layer(spec: Spec, callers: tuple[Spec, ...], role: str, value: Value) -> tuple[Target, Arguments, bool]:
    """The target and arguments of `norm: batch` or `act: {leaky_relu: 0.1}`, and whether it is frozen."""
    if isinstance(value, str):
        word, given = value, None
    elif isinstance(value, Keywords) and len(value) == 1:
        ((word, given),) = value
    else:
        example = "batch or {group: 32}" if role == "norm" else "relu or {leaky_relu: 0.1}"
        raise Error(f"{role} must be one layer, not {shorten(show(value))}", f"for example, {example}")
    is_short_for_norm = role == "norm" and fold(word) not in spec.blocks
    target = (find_primitive(f"{word}_norm") if is_short_for_norm else None) or find_target(spec, callers, word)
    if not isinstance(given, Keywords):
        return target, {} if given is None else {first_parameter(target): given}, False
    arguments = {parameter_name(target, name): part for name, part in given if name != "frozen"}
    return target, arguments, as_flag(dict(given).get("frozen"))
