"""Settings from `[tool.cnncalc]` in the nearest pyproject.toml."""

import os
import tomllib
from pathlib import Path
from typing import Any

from cnncalc.errors import Error, unknown

KEYS = (
    "models",
    "max-params",
    "max-macs",
    "min-receptive-field",
    "max-latency",
    "max-memory",
    "max-slowdown",
)


def load_config() -> dict[str, Any]:
    """Keys come back with underscores, as the Python API spells them."""
    here = Path.cwd()
    path = next((found for folder in (here, *here.parents) if (found := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return {}
    shown = os.path.relpath(path)
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
    except (OSError, ValueError) as problem:
        raise Error(f"cannot read {shown}: {problem}") from None
    table = tools.get("cnncalc", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise Error(f"tool.cnncalc in {shown} must be a table", "start it with the line [tool.cnncalc]")
    for key in table:
        if key.replace("_", "-") not in KEYS:
            raise unknown(f"key in [tool.cnncalc] of {shown}:", key, KEYS)
    config = {key.replace("-", "_"): value for key, value in table.items()}
    if "models" in config:
        models = config["models"] if isinstance(config["models"], list) else [config["models"]]
        if not all(isinstance(model, str) for model in models):
            raise Error(f"models in {shown} must be a list of names", 'for example, models = ["net.yaml"]')
        config["models"] = [_from_folder(model, path.parent) for model in models]
    return config


def _from_folder(model: str, folder: Path) -> str:
    """A file is named relative to pyproject.toml, wherever the command runs."""
    file = model.partition("(")[0].partition(":")[0]
    return os.path.relpath(folder / file) + model.removeprefix(file) if os.path.isfile(folder / file) else model
