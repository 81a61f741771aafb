"""Imports run one way, and only the parts that run models import torch."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "cnncalc"

# A part may import those above it.
ORDER = (
    *(
        "text",
        "errors",
        "units",
        "torch_state",
        "results",
        "config",
        "graph",
        "spec",
        "catalog",
        "readers",
        "resolve",
        "analysis",
        "options",
    ),
    *("writers", "measured", "api", "estimation", "runtime"),
    *("checking", "sweeping", "explaining", "convolving", "exporting", "probing", "render", "cli"),
)


def imports_at_load(path):
    """Not those inside a function or under TYPE_CHECKING, which are put off for start-up's sake or never run."""
    for statement in ast.parse(path.read_text(encoding="utf-8")).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)


@pytest.mark.parametrize(
    "part", sorted({path.stem for path in PACKAGE.glob("[a-z]*") if path.suffix in ("", ".py")} - {"zoo"})
)
def test_imports(part):
    allowed = {*ORDER[: ORDER.index(part) + 1], "__version__"}
    for path in [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]:
        for name in imports_at_load(path):
            top, _, rest = name.partition(".")
            if top == "cnncalc":
                assert rest.partition(".")[0] in allowed, f"{path} imports {name}"
            elif top in ("torch", "fvcore"):
                assert part in ("runtime", "torch_state") or "pytorch" in path.parts, f"{path} imports {name}"
