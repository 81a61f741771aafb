"""Imports run one way, inside functions too, and only the parts that run models import torch."""

import ast

import pytest

from tests.support import ROOT

PACKAGE = ROOT / "cnncalc"

# A part may import those before it.
ORDER = (
    *("common", "errors", "graph", "spec", "readers", "resolve", "analysis"),
    *("writers", "estimation", "runtime", "render", "commands", "cli"),
)
EXCEPTIONS = {
    "common": {"errors"},
    "analysis": {"render"},
    "estimation": {"commands"},
    "runtime": {"render"},
    "render": {"commands"},
    "commands": {"cli"},
}


def imports(node):
    """Not those under TYPE_CHECKING, which never run."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (alias.name for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            yield from (f"{child.module}.{alias.name}" for alias in child.names)
        elif not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from imports(child)


@pytest.mark.parametrize(
    "part", sorted({path.stem for path in PACKAGE.glob("[a-z]*") if path.suffix in ("", ".py")} - {"zoo"})
)
def test_imports(part):
    allowed = {*ORDER[: ORDER.index(part) + 1], *EXCEPTIONS.get(part, ()), "__version__", ""}
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for name in imports(ast.parse(path.read_text(encoding="utf-8"))):
            top, _, rest = name.partition(".")
            if top == "cnncalc":
                assert rest.partition(".")[0] in allowed, f"{path} imports {name}"
            elif top in ("torch", "fvcore"):
                assert part == "runtime" or "pytorch" in path.parts or path.stem.startswith("run"), (
                    f"{path} imports {name}"
                )
