"""An exact, instant calculator and a profiler for convolutional networks."""

from cnncalc.api import analyze, build, check, compare, diff, profile, verify
from cnncalc.errors import Error, LimitError, MachineError, SizeError

__version__ = "0.1.0"
__all__ = [
    "Error",
    "LimitError",
    "MachineError",
    "SizeError",
    "analyze",
    "build",
    "check",
    "compare",
    "diff",
    "profile",
    "verify",
]
