"""The raw timings of a calibration, which its file keeps so that they can be fitted again."""

from typing import Any, NamedTuple

from cnncalc.analysis.footprint import DeviceKind, Precision
from cnncalc.estimation.card import Task, one_of, positive, reading_card
from cnncalc.estimation.terms import Layout


class Measurement(NamedTuple):
    family: str
    network: dict[str, Any]  # a spec, with its input
    batch: int
    task: Task
    median_ms: float


class Run(NamedTuple):
    environment: dict[str, Any]
    kind: DeviceKind
    memory_bytes: int | None
    cache_bytes: int
    precision: Precision
    layout: Layout
    measurements: list[Measurement]
    skipped: list[str]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"measurements": [measurement._asdict() for measurement in self.measurements]}


def read_run(data: Any, where: str) -> Run:
    with reading_card(data, where):
        return Run(
            {**data["environment"], "device": str(data["environment"]["device"])},
            one_of(DeviceKind, data, "kind"),
            None if data["memory_bytes"] is None else int(positive(data, "memory_bytes")),
            int(positive(data, "cache_bytes")),
            one_of(Precision, data, "precision"),
            one_of(Layout, data, "layout"),
            [
                Measurement(
                    str(row["family"]),
                    dict(row["network"]),
                    max(int(positive(row, "batch")), 1),
                    one_of(Task, row, "task"),
                    positive(row, "median_ms"),
                )
                for row in data["measurements"]
            ],
            list(map(str, data["skipped"])),
        )
