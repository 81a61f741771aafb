"""Whether a pass is slower than it was: a change must be both beyond doubt and large enough to matter."""

from math import inf
from typing import Any, Literal, NamedTuple

from cnncalc.analysis.diff import Pair
from cnncalc.runtime.timing import Timing

Word = Literal["slower", "inconclusive", "faster", "same"]
_GRAVEST_FIRST: tuple[Word, ...] = ("slower", "inconclusive", "faster", "same")

# How far the median of an unchanged model moves from one process to the next, which its own samples cannot show.
# Time that the GPU bounds is far steadier than time that the host does.
DEVICE_DRIFT = 0.01
HOST_DRIFT = 0.10
_LONE_SAMPLE_DOUBT = 1.5


class Change(NamedTuple):
    verdict: Word
    old_ms: float
    new_ms: float
    low: float  # bounds on the ratio of new to old, drift included
    high: float

    @property
    def ratio(self) -> float:
        return self.new_ms / self.old_ms

    def to_dict(self) -> dict[str, Any]:
        interval = [self.low, self.high] if self.high < inf else None
        return {"verdict": self.verdict, "baseline_ms": self.old_ms, "ratio": self.ratio, "interval": interval}


def _bounds(timing: Timing) -> tuple[float, float]:
    if timing.spread is None:  # too few samples for an interval
        return min(timing.samples_ms) / _LONE_SAMPLE_DOUBT, max(timing.samples_ms) * _LONE_SAMPLE_DOUBT
    return timing.interval_ms


def compare_timings(old: Timing, new: Timing, least_effect: float) -> Change:
    (old_low, old_high), (new_low, new_high) = _bounds(old), _bounds(new)
    low, high = new_low / old_high, new_high / old_low if old_low else inf
    drift = 1 + (HOST_DRIFT if old.reference_ms or new.reference_ms else DEVICE_DRIFT)
    # If a fixed workload slowed as well, so much of the change is the machine's; likewise if it sped up.
    machine = new.reference_ms / old.reference_ms if old.reference_ms and new.reference_ms else 1
    surely_above, surely_below = low / drift / max(machine, 1), high * drift / min(machine, 1)
    ratio, limit = new.median_ms / old.median_ms, 1 + least_effect
    verdict: Word = "inconclusive"
    if ratio > limit and surely_above > 1:
        verdict = "slower"
    elif ratio < 1 / limit and surely_below < 1:
        verdict = "faster"
    elif ratio <= limit and high <= max(limit, drift):
        verdict = "same"
    return Change(verdict, old.median_ms, new.median_ms, surely_above, surely_below)


class Culprit(NamedTuple):
    pair: Pair
    extra_ms: float | None  # forward and backward; None unless both runs timed their layers

    def to_dict(self) -> dict[str, Any]:
        pair = self.pair
        return {"name": pair.layer.name, "change": pair.change, "macs": pair.macs, "extra_ms": self.extra_ms}


class Judgement(NamedTuple):
    """One row against its row in the baseline."""

    changes: dict[str, Change]
    memory: tuple[int, int] | None  # the training peak, old and new
    is_bigger: bool
    culprits: list[Culprit]
    measurements: int = 1

    @property
    def verdict(self) -> Word:
        found = {change.verdict for change in self.changes.values()}
        return next((word for word in _GRAVEST_FIRST if word in found), "inconclusive")

    @property
    def fails(self) -> bool:
        return self.is_bigger or self.verdict == "slower"

    def confirmed_by(self, again: "Judgement") -> "Judgement":
        """A pass stays slower only if it is slower every time."""
        changes = {
            name: change._replace(verdict="inconclusive")
            if change.verdict == "slower" and self.changes.get(name, change).verdict != "slower"
            else change
            for name, change in again.changes.items()
        }
        return again._replace(changes=changes, measurements=self.measurements + 1)

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "bigger": self.is_bigger,
            "baseline_memory": self.memory and self.memory[0],
            "measurements": self.measurements,
            **{name: change.to_dict() for name, change in self.changes.items()},
            "layers": [culprit.to_dict() for culprit in self.culprits] if self.fails else [],
        }
