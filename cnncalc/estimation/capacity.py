"""The largest batch that fits in a GPU's memory."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from cnncalc.analysis.memory import measure_memory
from cnncalc.analysis.report import Report
from cnncalc.errors import Error
from cnncalc.resolve import Model
from cnncalc.spec.model import SpecModel

_CONTEXT_BYTES = 2**30
_SPARE_SHARE = 0.1
_VAST = 2**44  # a batch larger than any count of bytes that does not grow with the batch


class LargestBatches(NamedTuple):
    """0 if not even one sample fits, and None if that is unknown."""

    inference: int | None = None
    training: int | None = None


def reserve_bytes(memory_bytes: int) -> int:
    """For the CUDA context, the libraries' workspaces and the allocator's gaps, which the peaks leave out."""
    return _CONTEXT_BYTES + int(_SPARE_SHARE * memory_bytes)


def largest_batches(model: Model, report: Report, room: int) -> LargestBatches:
    """A peak is the highest of many sums, each a straight line in the batch, so it takes few readings of the model."""
    weight_count = report.totals.params + report.totals.buffers

    @cache
    def peaks(batch: int, training: bool) -> tuple[int | None, int | None]:
        try:
            graph = model.graph(batch, explain_sizes=False, training=training)
        except Error:  # the model is written for one batch size
            return None, None
        memory = measure_memory(graph, graph, weight_count, report.conditions)
        return memory.inference_peak, memory.training_peak

    memory, differs = report.memory, report.graph.differs_in_training
    return LargestBatches(
        _largest(report, memory.inference_peak, lambda batch: peaks(batch, False)[0], room),
        _largest(report, memory.training_peak, lambda batch: peaks(batch, differs)[1], room),
    )


def _largest(report: Report, peak: int | None, peak_at: Callable[[int], int | None], room: int) -> int | None:
    weights, batch = report.memory.weights, report.graph.batch
    if peak is None or peak <= weights:
        return None
    if room <= weights:
        return 0
    guess = batch * (room - weights) // (peak - weights)
    if getattr(report.graph, "ran_on_values", False):
        # Reading it at a large batch would take that much real memory. Upward, the first guess is a safe one.
        return guess if peak <= room else None
    fits, overflows = (batch, None) if peak <= room else (0, batch)
    if isinstance(report.model, SpecModel) and (vast := peak_at(_VAST)):
        slope, intercept = divmod(vast, _VAST)  # of the steepest line
        guess = (room - intercept) // slope
        if guess >= batch and peak == intercept + slope * batch:
            return guess
        overflows = min(guess + 1, overflows or guess + 1)
    while overflows is None or overflows > fits + 1:
        tried = max(guess if overflows is None else min(guess, overflows - 1), fits + 1)
        if (found := peak_at(tried)) is None or (found - peak) * (tried - batch) <= 0:
            return None
        fits, overflows = (tried, overflows) if found <= room else (fits, tried)
        guess = tried + (room - found) * (tried - batch) // (found - peak)
        if not min(batch, tried) < guess + 1 < max(batch, tried):  # beyond its ends, a secant lies below the peak
            overflows = min(guess + 1, overflows or guess + 1)
        batch, peak = tried, found
    return fits
