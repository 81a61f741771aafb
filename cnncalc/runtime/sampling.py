"""Times a pass until its median is known well enough, or time is up."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from math import ceil
from statistics import fmean, median

import torch

from cnncalc.measured.timing import Timing, median_interval
from cnncalc.runtime.device import Device
from cnncalc.runtime.passes import Pass

_TIGHT = 0.01  # the width of the median's interval, relative to it
_FEWEST_SAMPLES = 6  # the fewest that give a 95% interval
_SHORTEST_SAMPLE_MS = 2.0
_ROUND_MS = 100.0  # work is queued this far ahead, and the stopping rule is tried in between
_LEAST_SECONDS = {False: 0.25, True: 1.0}  # by whether the host bounds the pass: a host's speed wanders


def time_calls(device: Device, work: Pass, calls: int) -> tuple[list[list[float]], float, set[str]]:
    """The time of each phase of each call; how long the host took to issue them; and why the device was slowed."""
    marks = []
    start = time.perf_counter()
    for _ in range(calls):
        work.prepare()
        marks.append([device.mark()])
        for phase in work.phases.values():
            phase()
            marks[-1].append(device.mark())
    issuing_ms = 1e3 * (time.perf_counter() - start)
    throttled = device.throttle_reasons()  # while the device is still busy
    device.synchronize()
    return [[device.elapsed_ms(*pair) for pair in pairwise(call)] for call in marks], issuing_ms, throttled


def sample(device: Device, work: Pass, max_seconds: float) -> dict[str, Timing]:
    """The pass must already have run once or twice."""
    device.synchronize()
    start = time.perf_counter()
    with _collector_paused():
        (first,), issuing_ms, throttled = time_calls(device, work, 1)
        call_ms = max(sum(first), 1e-3)
        launch_bound = device.is_asynchronous and issuing_ms > 0.9 * call_ms
        host_bound = launch_bound or not device.is_asynchronous
        calls_per_sample = ceil(_SHORTEST_SAMPLE_MS / call_ms)
        round_ms = min(_ROUND_MS, 1e3 * max_seconds / 4)
        samples_per_round = ceil(round_ms / (call_ms * calls_per_sample))
        samples = [first] if samples_per_round == 1 and calls_per_sample == 1 else []
        if not samples:  # a short pass has not yet raised the clocks or filled the caches
            time_calls(device, work, ceil(samples_per_round * calls_per_sample / 2))
        references = [_reference_ms(device)] if host_bound else []
        while not samples or not _is_enough(samples, time.perf_counter() - start, host_bound, max_seconds):
            calls, _, reasons = time_calls(device, work, samples_per_round * calls_per_sample)
            throttled |= reasons
            for index in range(0, len(calls), calls_per_sample):
                samples.append(list(map(fmean, zip(*calls[index : index + calls_per_sample]))))
            if host_bound:
                references.append(_reference_ms(device))
    reference = median(references) if references else None
    return {
        name: Timing([round(ms, 6) for ms in phase], calls_per_sample, launch_bound, sorted(throttled), reference)
        for name, phase in zip(work.phases, zip(*samples))
    }


def _is_enough(samples: list[list[float]], seconds: float, host_bound: bool, max_seconds: float) -> bool:
    if seconds + sum(samples[-1]) / 2e3 >= max_seconds:
        return True
    if len(samples) < _FEWEST_SAMPLES or seconds < _LEAST_SECONDS[host_bound]:
        return False
    intervals = [(median(phase), *median_interval(phase)) for phase in zip(*samples)]
    return all(high - low <= _TIGHT * middle for middle, low, high in intervals)


def _reference_ms(device: Device) -> float:
    """A fixed piece of work, which shows how fast the host is just now: at launching kernels, or at running them."""
    size, calls = (8, 100) if device.is_asynchronous else (256, 6)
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
