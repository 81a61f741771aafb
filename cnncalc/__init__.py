"""An exact, instant calculator and a profiler for convolutional networks."""

from importlib import import_module
from typing import Any

from cnncalc.api import analyze, build, compare, diff, profile, verify
from cnncalc.errors import Error, LimitError, MachineError, SizeError

__version__ = "0.1.0"

# Imported on first use, so that no command starts slower for another's sake.
_HOMES = {
    "check": "checking",
    "sweep": "sweeping",
    "estimate": "estimation",
    "calibrate": "estimation",
    "explain": "explaining",
    "convolve": "convolving",
    "export": "exporting",
    "probe": "probing",
}
__all__ = [
    "Error",
    "LimitError",
    "MachineError",
    "SizeError",
    "analyze",
    "build",
    "compare",
    "diff",
    "profile",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cnncalc' has no attribute {name!r}")
    return getattr(import_module(f"cnncalc.{_HOMES[name]}"), name)
