"""Fits a card to timings taken on the user's own device."""

import os
import re
from collections.abc import Callable
from typing import Any, get_args

from cnncalc.analysis.footprint import Conditions
from cnncalc.api import Quantity, require_torch
from cnncalc.errors import Error, MachineError
from cnncalc.estimation.card import Card, Task, find_card, read_json
from cnncalc.estimation.latency import read_setting
from cnncalc.estimation.measurements import Run, read_run
from cnncalc.estimation.work import Setting, total, work_of
from cnncalc.options import read_device
from cnncalc.resolve import resolve
from cnncalc.results import SCHEMA, Result
from cnncalc.units import parse_seconds

DEFAULT_SECONDS = 100
_FEWEST_FAMILIES = 6


class Calibration(Result):
    """Its JSON is the file that `--gpu` reads."""

    view = "calibrate"

    def __init__(self, run: Run) -> None:
        self.run = run
        self.card = _fit_card(run)

    @property
    def warnings(self) -> list[str]:
        found = [f"not timed: {what}" for what in self.run.skipped]
        if any(fit.is_poor for fit in self.card.fits):
            found.append("the timings fit poorly; try again with the machine idle, or with a longer --max-time")
        return found

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **self.card.to_dict(), **self.run.to_dict()}


def calibrate(
    device: str | None = None,
    *,
    max_time: Quantity = None,
    precision: str | None = None,
    layout: str | None = None,
    refit: str | os.PathLike[str] | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Calibration:
    """Times small networks on this machine and fits the estimator to them. Give the result to `estimate` as `gpu`.

    `refit` names an earlier calibration, whose timings are fitted again; nothing is then run.
    """
    if refit is not None:
        if any(option is not None for option in (device, max_time, precision, layout)):
            raise Error("a refit times nothing, so it takes no device, time, precision or layout", "leave them out")
        path = os.fspath(refit)
        return Calibration(read_run(read_json(path), path))
    seconds = parse_seconds(DEFAULT_SECONDS if max_time is None else max_time)
    if seconds <= 0:
        raise Error(f"max-time must be above 0, not {max_time}")
    name = None if device is None else read_device(device)
    require_torch()
    from cnncalc.runtime.calibration import time_probes
    from cnncalc.runtime.device import default_device

    name = name or default_device()
    conditions, chosen = read_setting("cpu" if name == "cpu" else "cuda", precision, layout)
    return Calibration(time_probes(name, conditions, chosen, seconds, progress or (lambda *_: None)))


def _fit_card(run: Run) -> Card:
    from cnncalc.estimation.fitting import Observation, fit_rates

    setting = Setting(Conditions(run.kind, run.precision), run.layout, run.cache_bytes)
    fits = []
    for task in get_args(Task):
        own = [row for row in run.measurements if row.task == task]
        if (families := len({row.family for row in own})) < _FEWEST_FAMILIES:
            message = f"only {families} kinds of network were timed, and a fit needs {_FEWEST_FAMILIES}"
            if run.skipped:
                raise MachineError(message, f"not timed: {run.skipped[0]}")
            raise Error(message, "allow more time with --max-time")
        observations = [
            Observation(family, batch, total(work_of(resolve(network).graph(batch), task, setting)), ms)
            for family, network, batch, _, ms in own
        ]
        fits.append(fit_rates(observations, task, setting)[0])
    title = run.environment["device"].removeprefix("CPU: ")
    if threads := run.environment.get("threads"):
        title += f", {threads} thread{'s' * (threads != 1)}"
    # A card of the same name gives the ratios between precisions.
    sheet = next(filter(None, map(find_card, re.findall(r"\w+", title))), None) if run.kind == "cuda" else None
    return Card(
        "cpu" if run.kind == "cpu" else re.sub(r"\W+", "-", title.lower().removeprefix("nvidia ")),
        title,
        run.kind,
        run.memory_bytes,
        run.cache_bytes,
        None,
        sheet.flops_per_s if sheet else {},
        f"cnncalc calibrate, with torch {run.environment.get('torch')}",
        tuple(fits),
    )
