"""The samples of one timed pass, and what can be said from them."""

from collections.abc import Sequence
from math import floor, inf, sqrt
from statistics import median, quantiles
from typing import Any, NamedTuple

from cnncalc.runtime.host import BUSY

FEWEST_FOR_INTERVAL = 6  # samples, for a 95% interval of the median
NOISY_SPREAD = 0.1
_DRIFT = 0.1


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """A 95% confidence interval from order statistics, which assumes no distribution.

    Three to five samples give their range, at less confidence; fewer bound nothing.
    """
    if len(samples) < 3:
        return 0.0, inf
    ordered = sorted(samples)
    rank = max(floor((len(ordered) - 1.96 * sqrt(len(ordered)) - 1) / 2), 0)
    return ordered[rank], ordered[-1 - rank]


class Timing(NamedTuple):
    samples_ms: Sequence[float]
    calls_per_sample: int = 1  # a very short pass is averaged over several calls
    launch_bound: bool = False
    throttled: Sequence[str] = ()
    reference_ms: float | None = None  # of a fixed workload that ran on the host between the samples
    host_bound: bool = False  # the host's speed decides the time: on a CPU, or when a GPU waits for launches
    waiting: float = 0.0  # the share of the time in which other processes kept this one from running
    turns_ms: Sequence[float] = ()  # if it alternated with another version of the pass, its median in each turn

    @property
    def median_ms(self) -> float:
        return median(self.samples_ms)

    @property
    def interval_ms(self) -> tuple[float, float]:
        return median_interval(self.samples_ms)

    @property
    def spread(self) -> float | None:
        """The interquartile range over the median."""
        if len(self.samples_ms) < 3:
            return None
        low, middle, high = quantiles(self.samples_ms, method="inclusive")
        return (high - low) / middle if middle else 0.0

    @property
    def noisy(self) -> bool:
        return (self.spread or 0) > NOISY_SPREAD

    @property
    def busy(self) -> bool:
        return self.host_bound and self.waiting > BUSY

    @property
    def slowing(self) -> bool:
        """Whether the last third ran clearly slower than the first, as on a machine that heats up or gets busy."""
        third = len(self.samples_ms) // 3
        early, late = median_interval(self.samples_ms[:third]), median_interval(self.samples_ms[-third:])
        return late[0] > early[1] * (1 + _DRIFT)

    def to_dict(self) -> dict[str, Any]:
        return {
            "median_ms": self.median_ms,
            "interval_ms": list(self.interval_ms) if self.interval_ms[1] < inf else None,
            "spread": self.spread,
            "noisy": self.noisy,
            "slowing": self.slowing,
            "throttled": list(self.throttled),
            "launch_bound": self.launch_bound,
            "host_bound": self.host_bound,
            "waiting": self.waiting,
            "reference_ms": self.reference_ms,
            "calls_per_sample": self.calls_per_sample,
            "samples_ms": list(self.samples_ms),
        }

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Timing":
        samples = [float(sample) for sample in data["samples_ms"]]
        if not (samples and all(0 <= sample < inf for sample in samples) and median(samples)):
            raise ValueError("a pass has no usable samples")
        reference, waiting = float(data["reference_ms"] or 0), float(data.get("waiting", 0))
        if not (0 <= reference < inf and 0 <= waiting <= 1):
            raise ValueError("a pass has an impossible reference_ms or waiting")
        return Timing(
            samples,
            int(data["calls_per_sample"]),
            bool(data["launch_bound"]),
            data["throttled"],
            reference or None,
            bool(data.get("host_bound", reference)),  # release 0.1.0 timed the reference only for such a pass
            waiting,
        )
