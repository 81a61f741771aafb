"""The definitions that exported source may need, by name."""

import re
from collections.abc import Iterable
from functools import cache

from cnncalc.writers.python.layout import INDENT, statement, wrap
from cnncalc.writers.python.snippets import DEFINITIONS, ONE_LINERS


@cache
def helpers() -> dict[str, str]:
    """The source of each, after those that it uses."""
    written = {re.split(r"\W", source)[1]: source for source in DEFINITIONS.strip().split("\n\n\n")}
    return written | {name: _module_source(name, *row) for name, row in ONE_LINERS.items()}


def _module_source(name: str, expression: str, *parameters: str) -> str:
    attributes = {attribute: f"self.{attribute}" for attribute, _ in (part.split(":") for part in parameters)}
    lines = [f"class {name}(nn.Module):"]
    if parameters:
        lines += [*wrap(f"def __init__(self, {', '.join(parameters)}) -> None:", 1), f"{2 * INDENT}super().__init__()"]
        lines += [*(f"{2 * INDENT}self.{attribute} = {attribute}" for attribute in attributes), ""]
    lines.append(f"{INDENT}def forward(self, x: Tensor) -> Tensor:")
    return "\n".join(lines + statement("return ", expression.format("x", **attributes), 2))


def inline_template(name: str) -> str | None:
    """The expression that can be written in place of a module, if it has one that reads its input only once."""
    expression = ONE_LINERS.get(name, ("",))[0]
    return expression if expression.count("{0}") == 1 else None


def helper_sources(names: Iterable[str]) -> list[str]:
    """These helpers, and the ones that they call or inherit from."""
    needed, sources = set(names), []
    for name, source in reversed(helpers().items()):
        if name in needed:
            sources.append(source)
            needed.update(re.findall(r"(?<![\w.])\w+(?=[(),])", source))
    return sources[::-1]
