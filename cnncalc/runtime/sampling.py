"""Times a pass until its median is known well enough, or time is up."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from math import ceil
from statistics import fmean, median
from typing import Any

import torch

from cnncalc.runtime.device import Device
from cnncalc.runtime.passes import Pass
from cnncalc.runtime.timing import Timing, median_interval

_TIGHT = 0.01  # the width of the median's interval, relative to it
_FEWEST_SAMPLES = 6  # the fewest that give a 95% interval
_SHORTEST_SAMPLE_MS = 2.0
_ROUND_MS = 50.0  # between tries of the stopping rule
_LEAST_SECONDS = 0.2
_LEAST_SECONDS_ON_HOST = 1.0  # a host's speed wanders

Marks = list[Any]  # the start of one call, and the end of each of its phases


def _issue(device: Device, work: Pass) -> Marks:
    work.prepare()
    marks = [device.mark()]
    for phase in work.phases.values():
        phase()
        marks.append(device.mark())
    return marks


def _read(device: Device, marks: Marks) -> list[float]:
    return [device.elapsed_ms(*pair) for pair in pairwise(marks)]


def time_calls(device: Device, work: Pass, calls: int) -> list[list[float]]:
    """The milliseconds of each phase of each call."""
    return [_read(device, marks) for marks in [_issue(device, work) for _ in range(calls)]]


def _stream(device: Device, work: Pass, calls: int) -> Iterator[list[float]]:
    """Samples without end, each the mean of some calls.

    A GPU is kept one sample ahead, as in a real loop: a pass that starts on an idle GPU also waits for the host.
    """
    ahead, queue = 1 if device.is_asynchronous else 0, []
    while True:
        queue.append([_issue(device, work) for _ in range(calls)])
        if len(queue) > ahead:
            yield [fmean(phase) for phase in zip(*(_read(device, marks) for marks in queue.pop(0)))]


def sample(device: Device, work: Pass, max_seconds: float) -> dict[str, Timing]:
    """The pass must already have run once or twice."""
    device.synchronize()
    with _collector_paused():
        start = time.perf_counter()
        marks = _issue(device, work)
        issuing_ms = 1e3 * (time.perf_counter() - start)
        first = _read(device, marks)
        call_ms = max(sum(first), 1e-3)
        launch_bound = device.is_asynchronous and issuing_ms > 0.9 * call_ms
        host_bound = launch_bound or not device.is_asynchronous
        least_seconds = _LEAST_SECONDS_ON_HOST if host_bound else _LEAST_SECONDS
        calls = ceil(_SHORTEST_SAMPLE_MS / call_ms)
        per_round = ceil(min(_ROUND_MS, 1e3 * max_seconds / 8) / (call_ms * calls))
        stream = _stream(device, work, calls)
        samples = [] if device.is_asynchronous or per_round > 1 else [first]
        for _ in range(per_round - 1):  # a short pass has not yet raised the clocks or filled the caches
            next(stream)
        references: list[float] = []
        throttled: set[str] = set()
        while True:
            if host_bound:
                references.append(_reference_ms(device))
            if samples and _is_enough(samples, time.perf_counter() - start, least_seconds, max_seconds):
                break
            samples += [next(stream) for _ in range(per_round)]
            throttled |= device.throttle_reasons()
        device.synchronize()
    reference = median(references) if references else None
    return {
        name: Timing([round(ms, 6) for ms in phase], calls, launch_bound, sorted(throttled), reference)
        for name, phase in zip(work.phases, zip(*samples))
    }


def _is_enough(samples: list[list[float]], seconds: float, least_seconds: float, max_seconds: float) -> bool:
    if seconds + sum(samples[-1]) / 2e3 >= max_seconds:
        return True
    if len(samples) < _FEWEST_SAMPLES or seconds < least_seconds:
        return False
    intervals = [(median(phase), *median_interval(phase)) for phase in zip(*samples)]
    return all(high - low <= _TIGHT * middle for middle, low, high in intervals)


def _reference_ms(device: Device) -> float:
    """A fixed piece of work, which shows how fast the host is just now: at launching kernels, or at running them."""
    size, calls = (8, 50) if device.is_asynchronous else (256, 4)
    matrix = torch.ones(size, size, device=device.torch_device)
    times = []
    for _ in range(3):
        start = time.perf_counter()
        for _ in range(calls):
            matrix @ matrix
        device.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return median(times)


@contextmanager
def _collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
