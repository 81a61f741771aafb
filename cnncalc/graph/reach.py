"""Which input pixels the units along one axis can see, on an image with no border."""

from functools import lru_cache
from math import gcd, lcm
from typing import NamedTuple

from cnncalc.graph.window import MAX_PERIOD, Sampling

Interval = tuple[int, int]  # first and last pixel


class Reach(NamedTuple):
    """Unit j sees `intervals[j]`; then the pattern repeats, `step` pixels on. So its size is not the image's.

    An interval is None where a unit sees nothing, as in the gaps of a transposed conv whose stride exceeds its kernel.
    """

    step: int = 1
    intervals: tuple[Interval | None, ...] = ((0, 0),)

    @property
    def period(self) -> int:
        return len(self.intervals)

    @property
    def spans(self) -> list[int]:
        return [seen[1] - seen[0] + 1 for seen in self.intervals if seen]

    def at(self, unit: int) -> Interval | None:
        turns, phase = divmod(unit, len(self.intervals))
        seen = self.intervals[phase]
        return seen and (seen[0] + turns * self.step, seen[1] + turns * self.step)


@lru_cache(maxsize=4096)
def sample(reach: Reach, sampling: Sampling) -> Reach | None:
    """The reach after an op, or None if its period is too long to follow."""
    turns = reach.period // gcd(reach.period, sampling.step)
    if turns * len(sampling.taps) > MAX_PERIOD:
        return None
    period, step = reach.period, reach.step
    units = [(taps, shift) for shift in range(0, turns * sampling.step, sampling.step) for taps in sampling.taps]
    if ordered := all(sampling.taps) and _ordered_ends(reach):
        firsts, lasts = ordered
        ends = [(taps[0] + shift, taps[-1] + shift) for taps, shift in units]
        intervals: list[Interval | None] = [
            (firsts[a % period] + a // period * step, lasts[b % period] + b // period * step) for a, b in ends
        ]
    else:  # taps a period apart see the same interval shifted, so the extremes lie within a period of either end
        intervals = [_hull([reach.at(t + shift) for t in (*taps[:period], *taps[-period:])]) for taps, shift in units]
    return Reach(turns * sampling.step * step // period, tuple(intervals))


def unite(a: Reach, b: Reach) -> Reach | None:
    """The reach of two paths merged, or None if they drift apart or their joint period is too long."""
    period = lcm(a.period, b.period)
    if a.step * b.period != b.step * a.period or period > MAX_PERIOD:
        return None
    return Reach(a.step * period // a.period, tuple(_hull([a.at(unit), b.at(unit)]) for unit in range(period)))


def _ordered_ends(reach: Reach) -> list[list[int]] | None:
    """The first pixels and the last pixels, if every unit has them and neither ever goes backward."""
    if None in reach.intervals:
        return None
    ends = [[*pixels, pixels[0] + reach.step] for pixels in zip(*reach.intervals)]
    return ends if all(pixels == sorted(pixels) for pixels in ends) else None


def _hull(intervals: list[Interval | None]) -> Interval | None:
    seen = [interval for interval in intervals if interval]
    return (min(first for first, _ in seen), max(last for _, last in seen)) if seen else None
