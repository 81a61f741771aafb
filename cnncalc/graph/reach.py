"""Which input pixels the units along one axis can see, on an image with no border."""

from functools import cached_property, lru_cache
from itertools import pairwise
from math import gcd, lcm
from operator import sub
from typing import NamedTuple
from weakref import WeakValueDictionary

from cnncalc.graph.tensor import MAX_SIZE
from cnncalc.graph.window import MAX_PERIOD, Sampling

Interval = tuple[int, int]  # first and last pixel

_MOST_LOOKS = 2**18  # only a long kernel after a long pattern with gaps comes near


class Pattern:
    """Unit j sees `intervals[j]`; then the pattern repeats, `step` pixels on. So its size is not the image's.

    An interval is None where a unit sees nothing, as in the gaps of a transposed conv whose stride exceeds its kernel.
    """

    def __init__(self, step: int, intervals: tuple[Interval | None, ...]) -> None:
        self.step = step
        self.intervals = intervals

    def at(self, unit: int) -> Interval | None:
        turns, phase = divmod(unit, len(self.intervals))
        seen = self.intervals[phase]
        return seen and (seen[0] + turns * self.step, seen[1] + turns * self.step)

    @cached_property
    def ends(self) -> tuple[list[int], list[int]]:
        """Of the units that see any: the first pixels over one period, and the last pixels over two."""
        seen = [interval for interval in self.intervals if interval]
        return [first for first, _ in seen], [last + shift for shift in (0, self.step) for _, last in seen]

    @cached_property
    def is_ordered(self) -> bool:
        """Whether every unit sees something, and neither its first pixel nor its last ever goes backward."""
        seen = [*self.intervals, self.at(len(self.intervals))]
        return all(a and b and a[0] <= b[0] and a[1] <= b[1] for a, b in pairwise(seen))


_PATTERNS: WeakValueDictionary[object, Pattern] = WeakValueDictionary()


def _pattern(step: int, intervals: tuple[Interval | None, ...]) -> Pattern:
    """Equal patterns are one object, so that a long one is as quick to compare as a short one."""
    return _PATTERNS.setdefault((step, intervals), Pattern(step, intervals))


class Reach(NamedTuple):
    """Unit j sees all that the pattern's units from j + lead to j + lag see.

    A window of stride 1 only moves those two, so it takes no longer after a resize with a long period. They are equal
    unless the pattern is ordered.
    """

    pattern: Pattern = _pattern(1, ((0, 0),))
    lead: int = 0
    lag: int = 0

    @property
    def step(self) -> int:
        return self.pattern.step

    @property
    def period(self) -> int:
        return len(self.pattern.intervals)

    @property
    def intervals(self) -> list[Interval | None]:
        return [self.at(unit) for unit in range(self.period)]

    @property
    def spans(self) -> tuple[int, ...]:
        """The fewest and the most pixels that a unit spans. Empty if no unit sees any."""
        turns, units = divmod(self.lag - self.lead, self.period)
        spans = _spans(self.pattern, units)
        return spans and (spans[0] + turns * self.step, spans[1] + turns * self.step)

    def at(self, unit: int) -> Interval | None:
        first, last = self.pattern.at(unit + self.lead), self.pattern.at(unit + self.lag)
        return first and last and (first[0], last[1])


@lru_cache(maxsize=2 * MAX_PERIOD)
def _spans(pattern: Pattern, units: int) -> tuple[int, ...]:
    """Of the runs that end `units` after they start."""
    firsts, lasts = pattern.ends
    gaps = list(map(sub, lasts[units:], firsts))
    return (min(gaps) + 1, max(gaps) + 1) if gaps else ()


def sample(reach: Reach, sampling: Sampling) -> Reach | None:
    """The reach after an op, or None if its period or its stride is too long to follow."""
    taps = sampling.taps[0]
    if sampling.step == len(sampling.taps) == 1 and taps and (taps[0] == taps[-1] or reach.pattern.is_ordered):
        return Reach(reach.pattern, reach.lead + taps[0], reach.lag + taps[-1])
    return _resample(reach, sampling)


@lru_cache(maxsize=256)
def _resample(reach: Reach, sampling: Sampling) -> Reach | None:
    period = reach.period
    turns = period // gcd(period, sampling.step)
    step = turns * sampling.step * reach.step // period
    if turns * len(sampling.taps) > MAX_PERIOD or step > MAX_SIZE:
        return None
    # Taps a period apart see the same interval shifted, so the extremes lie within a period of either end.
    outer = 1 if reach.pattern.is_ordered else period
    if turns * sum([len(taps[:outer]) for taps in sampling.taps]) > _MOST_LOOKS:
        return None
    intervals = [
        _hull([reach.at(tap + shift) for tap in (*taps[:outer], *taps[-outer:])])
        for shift in range(0, turns * sampling.step, sampling.step)
        for taps in sampling.taps
    ]
    return Reach(_pattern(step, tuple(intervals)))


def unite(a: Reach, b: Reach) -> Reach | None:
    """The reach of two paths merged, or None if they drift apart or their joint period is too long."""
    if a == b or (a.pattern is b.pattern and a.pattern.is_ordered):
        return Reach(a.pattern, min(a.lead, b.lead), max(a.lag, b.lag))
    period = lcm(a.period, b.period)
    if a.step * b.period != b.step * a.period or period > MAX_PERIOD:
        return None
    intervals = tuple(_hull([a.at(unit), b.at(unit)]) for unit in range(period))
    return Reach(_pattern(a.step * period // a.period, intervals))


def _hull(intervals: list[Interval | None]) -> Interval | None:
    seen = [interval for interval in intervals if interval]
    return (min(seen)[0], max([last for _, last in seen])) if seen else None
