"""Breaks long lines of generated Python where the usual formatters would."""

import re
from collections.abc import Iterator

WIDTH = 88
INDENT = "    "


def _outermost(text: str) -> Iterator[int]:
    """The positions that no bracket encloses. Generated strings hold no brackets or spaces."""
    depth = 0
    for position, letter in enumerate(text):
        depth -= letter in ")]"
        if depth == 0:
            yield position
        depth += letter in "(["


def _split(text: str, *separators: str) -> list[str]:
    """Each piece after the first starts with its separator."""
    cuts = [position for position in _outermost(text) if text.startswith(separators, position)]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, len(text)])]


def is_compound(text: str) -> bool:
    """Whether it has an operator that no bracket encloses."""
    return len(_split(text, " ")) > 1


def _operands(text: str) -> list[str]:
    for separators in (" for ",), (" if ", " else "), (" + ", " - "), (" * ", " / ", " @ "):
        if len(parts := _split(text, *separators)) > 1:
            return [part.strip() for part in parts]
    return [text]


def statement(start: str, expression: str, level: int) -> list[str]:
    """`start` is what stands before the expression, as `x = ` does."""
    indent = INDENT * level
    if len(indent + start + expression) <= WIDTH or not start:
        return wrap(start + expression, level)
    links = re.sub(r"^(\w+)\n", r"\1", "\n".join(_split(expression, "."))).split("\n")
    broken = wrap(start + expression, level)
    if len(_operands(expression)) > 1 or (len(broken[0]) > WIDTH >= len(indent + INDENT + expression)):
        broken = [f"{indent}{start}(", *_item(expression, level + 1), f"{indent})"]
    elif len(links) > 2 and all(link.endswith(")") for link in links):  # a chain of calls
        broken = [f"{indent}{start}(", *(indent + INDENT + link for link in links), f"{indent})"]
    return broken


def _item(text: str, level: int, end: str = "") -> list[str]:
    if len(INDENT * level + text + end) <= WIDTH:
        return [INDENT * level + text + end]
    *parts, last = _operands(text)
    return [line for part in (*parts, last + end) for line in wrap(part, level)]


def wrap(text: str, level: int) -> list[str]:
    """At its last pair of brackets: the contents on one line, or else an item on each."""
    indent = INDENT * level
    brackets = [position for position in _outermost(text) if text[position] in "([)]"]
    pairs = [(start, stop) for start, stop in zip(brackets[::2], brackets[1::2]) if stop > start + 1]
    if len(indent + text) <= WIDTH or not pairs:
        return [indent + text]
    start, stop = pairs[0] if text.startswith("def ") else pairs[-1]
    inside = text[start + 1 : stop]
    items = [item.removeprefix(", ") for item in _split(inside, ", ")]
    if len(items) == 1 or len(indent + INDENT + inside) <= WIDTH:
        middle = _item(inside, level + 1)
    else:
        middle = [line for item in items for line in _item(item, level + 1, ",")]
    return [indent + text[: start + 1], *middle, indent + text[stop:]]
