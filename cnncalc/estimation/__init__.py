"""Predicts time on a device from a graph: amounts of work (`work`) times a card's rate for each (`card`)."""

from importlib import import_module
from typing import Any

_HOMES = {"estimate": "estimates", "calibrate": "calibration"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cnncalc.estimation' has no attribute {name!r}")
    return getattr(import_module(f"cnncalc.estimation.{_HOMES[name]}"), name)
