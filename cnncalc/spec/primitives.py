"""An op as the spec language sees it: its argument names, and how their values make the op."""

from dataclasses import MISSING
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from cnncalc.errors import Error, either
from cnncalc.graph.op import Count, Op
from cnncalc.graph.ops import SPEC_OPS
from cnncalc.graph.ops.resize import Crop, Upsample
from cnncalc.graph.ops.tokens import Untokens
from cnncalc.spec.aliases import fold, op_spelling
from cnncalc.spec.values import Value, read_as

_OP_NAMES = {fold(name): name for name in SPEC_OPS}


class Primitive:
    def __init__(self, op: type[Op]) -> None:
        self.op = op
        self.name = op.name
        self.description = (op.__doc__ or "").partition("\n")[0].removesuffix(".")
        self.fields = {field.name: field for field in op.spec_fields()}

    @cached_property
    def parameters(self) -> list[str]:
        """The documented arguments, first one first."""
        return [*self.fields, *(["like"] if self.op in (Upsample, Crop, Untokens) else []), *self.op.appends]

    @cached_property
    def spellings(self) -> dict[str, str]:
        # `inplace` is accepted from pasted PyTorch; what runs in place is worked out from the graph.
        return {fold(name): name for name in (*self.parameters, "in_channels", "inplace")}

    def is_required(self, name: str) -> bool:
        return name in self.fields and self.fields[name].default is MISSING


@cache
def primitive(name: str) -> Primitive:
    return Primitive(SPEC_OPS[name])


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
        name: read_as(field.type, given[name], name)
        for name, field in target.fields.items()
        if given.get(name) is not None  # none leaves an argument at its default
    }
    if missing := [name for name in target.fields if target.is_required(name) and name not in settings]:
        example = ", ".join(f"{name}: ..." for name in target.fields if target.is_required(name))
        raise Error(f"{target.name} needs {either(missing, 'and')}", f"write {target.name}: {{{example}}}")
    if "norm" in appended:
        settings.setdefault("bias", False)
    in_channels = read_as(Count | None, given.get("in_channels"), "in_channels")
    return Recipe(target.op(**settings), tuple(appended.items()), in_channels)
