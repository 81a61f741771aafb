"""An op as the spec language sees it: its argument names, and how their values make the op."""

from dataclasses import MISSING
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from cnncalc.common.text import either
from cnncalc.errors import Error
from cnncalc.graph.op import Count, Op
from cnncalc.graph.ops import SPEC_OPS
from cnncalc.spec.aliases import fold, op_spelling
from cnncalc.spec.values import Value, reader_of

_OP_NAMES = {fold(name): name for name in SPEC_OPS}
_read_in_channels = reader_of(Count | None, "in_channels")


class Primitive:
    def __init__(self, op: type[Op]) -> None:
        self.op = op
        self.name = op.name
        self.description = (op.__doc__ or "").partition("\n")[0].removesuffix(".")
        self.fields = {field.name: field for field in op.spec_fields()}
        self.readers = {name: reader_of(field.type, name) for name, field in self.fields.items()}
        self.required = [name for name, field in self.fields.items() if field.default is MISSING]

    @cached_property
    def parameters(self) -> list[str]:
        """The documented arguments. A bare value, as in `conv: 64`, is for the first."""
        return [*self.fields, *(["like"] if self.op.takes_like else []), *self.op.appends]

    @cached_property
    def spellings(self) -> dict[str, str]:
        # `inplace` is accepted from pasted PyTorch; what runs in place is worked out from the graph.
        return {fold(name): name for name in (*self.parameters, "in_channels", "inplace")}


@cache
def primitive(name: str) -> Primitive:
    return Primitive(SPEC_OPS[name])


@lru_cache(maxsize=256)
def find_primitive(word: str) -> Primitive | None:
    name = _OP_NAMES.get(op_spelling(word)[0])
    return primitive(name) if name else None


class Recipe(NamedTuple):
    op: Op
    appended: tuple[tuple[str, Value], ...]  # ("norm", "batch"), ("act", "relu")
    in_channels: int | None


@lru_cache(maxsize=4096, typed=True)
def make_recipe(target: Primitive, names: tuple[str, ...], *values: Value) -> Recipe:
    given = dict(zip(names, values))
    # Keras calls no activation "linear".
    appended = {role: given[role] for role in target.op.appends if given.get(role) not in (None, False, "linear")}
    settings = {
        name: read(given[name])
        for name, read in target.readers.items()
        if given.get(name) is not None  # none leaves an argument at its default
    }
    if missing := [name for name in target.required if name not in settings]:
        example = ", ".join(f"{name}: ..." for name in target.required)
        raise Error(f"{target.name} needs {either(missing, 'and')}", f"write {target.name}: {{{example}}}")
    if "norm" in appended:
        settings.setdefault("bias", False)
    in_channels = _read_in_channels(given.get("in_channels"))
    return Recipe(target.op(**settings), tuple(appended.items()), in_channels)
