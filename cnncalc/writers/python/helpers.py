"""The definitions that exported source may need. Those of `runtime.layers` are read as text: it imports torch."""

import ast
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cnncalc.writers.python.layout import INDENT, WIDTH, statement

_FUNCTIONS = '''
def center_crop(x: Tensor, like: Tensor) -> Tensor:
    for axis in range(2, x.dim()):
        x = x.narrow(axis, (x.shape[axis] - like.shape[axis]) // 2, like.shape[axis])
    return x


def without(name: str, norm: nn.Module) -> nn.Module:
    """The norm, with only one of its weight and its bias."""
    setattr(norm, name, None)
    return norm
'''


class Helper(NamedTuple):
    source: str
    base: str | None
    template: str | None  # its `forward` as an expression, with {0} for the input and {name} for an attribute


@cache
def helpers() -> dict[str, Helper]:
    text = (Path(__file__).parents[2] / "runtime" / "layers.py").read_text(encoding="utf-8") + _FUNCTIONS
    text = text.replace("functional.", "F.")
    lines = text.split("\n")
    return {
        node.name: Helper(
            "\n".join(line for long in lines[node.lineno - 1 : node.end_lineno] for line in _wrapped(long)),
            next((base.id for base in getattr(node, "bases", ()) if isinstance(base, ast.Name)), None),
            _template(node),
        )
        for node in ast.parse(text).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


def _wrapped(line: str) -> list[str]:
    parts = re.fullmatch(r"( *)(return |\w+ = |)(.*)", line)
    assert parts
    return statement(parts[2], parts[3], len(parts[1]) // len(INDENT)) if len(line) > WIDTH else [line]


def _template(definition: ast.ClassDef | ast.FunctionDef) -> str | None:
    match definition.body[-1]:
        case ast.FunctionDef(name="forward", body=[ast.Return(ast.Call() | ast.BinOp() as value)]):
            template, reads = re.subn(r"(?<![\w.])x\b", "{0}", ast.unparse(value).replace("'", '"'))
            return re.sub(r"\bself\.(\w+)", r"{\1}", template) if reads == 1 else None
    return None


def helper_sources(names: Iterable[str]) -> list[str]:
    needed = set()
    for name in names:
        ancestor: str | None = name
        while ancestor:
            needed.add(ancestor)
            ancestor = helpers()[ancestor].base
    return [helper.source for name, helper in helpers().items() if name in needed]
