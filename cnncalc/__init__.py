"""An exact, instant calculator and a profiler for convolutional networks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cnncalc.errors import Error, LimitError, MachineError, SizeError

if TYPE_CHECKING:
    from cnncalc.api import analyze, build, compare, diff, profile, verify
    from cnncalc.calibrating import calibrate
    from cnncalc.checking import check
    from cnncalc.convolving import convolve
    from cnncalc.estimation import estimate
    from cnncalc.explaining import explain
    from cnncalc.exporting import export
    from cnncalc.probing import probe
    from cnncalc.sweeping import sweep

__version__ = "0.1.0"
__all__ = [
    "Error",
    "LimitError",
    "MachineError",
    "SizeError",
    "analyze",
    "build",
    "calibrate",
    "check",
    "compare",
    "convolve",
    "diff",
    "estimate",
    "explain",
    "export",
    "probe",
    "profile",
    "sweep",
    "verify",
]

# Each function is imported on first use, so that no command starts slower for another's sake.
_OUTSIDE_API = {
    "calibrate": "calibrating",
    "check": "checking",
    "convolve": "convolving",
    "estimate": "estimation",
    "explain": "explaining",
    "export": "exporting",
    "probe": "probing",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'cnncalc' has no attribute {name!r}")
    function = globals()[name] = getattr(import_module(f"cnncalc.{_OUTSIDE_API.get(name, 'api')}"), name)
    return function


def __dir__() -> list[str]:
    return __all__
