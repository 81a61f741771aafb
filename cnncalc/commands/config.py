"""Settings from `[tool.cnncalc]` in the nearest pyproject.toml."""

import os
import tomllib
from pathlib import Path
from typing import Any

from cnncalc.common.files import note_inputs
from cnncalc.errors import Error, unknown

KEYS = (
    "models",
    "max-params",
    "max-macs",
    "min-receptive-field",
    "max-latency",
    "max-memory",
    "max-slowdown",
    "ignore",
    "strict",
)


def load_config() -> dict[str, Any]:
    """Keys come back with underscores, as the Python API spells them."""
    here = Path.cwd()
    path = next((found for folder in (here, *here.parents) if (found := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return {}
    note_inputs(lambda: [path])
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
    for key, example in ("models", "net.yaml"), ("ignore", "heavy-head"):
        if key in config:
            config[key] = config[key] if isinstance(config[key], list) else [config[key]]
            if not all(isinstance(name, str) for name in config[key]):
                raise Error(f"{key} in {shown} must be a list of names", f'for example, {key} = ["{example}"]')
    if not isinstance(config.get("strict", False), bool):
        raise Error(f"strict in {shown} must be true or false", "write strict = true, without quotes")
    if "models" in config:
        config["models"] = [_from_folder(model, path.parent) for model in config["models"]]
    return config


def _from_folder(model: str, folder: Path) -> str:
    """A file is named relative to pyproject.toml, wherever the command runs."""
    file = model.partition("(")[0].partition(":")[0]
    return os.path.relpath(folder / file) + model.removeprefix(file) if os.path.isfile(folder / file) else model
