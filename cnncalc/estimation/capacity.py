"""The largest batch that fits in a GPU's memory."""

from typing import NamedTuple

from cnncalc.analysis.memory import Memory, measure_memory
from cnncalc.analysis.report import Report
from cnncalc.errors import Error
from cnncalc.resolve import Model

_CONTEXT_BYTES = 2**30
_SPARE_SHARE = 0.1


class LargestBatches(NamedTuple):
    """0 if not even one sample fits, and None if that is unknown."""

    inference: int | None = None
    training: int | None = None


def reserve_bytes(memory_bytes: int) -> int:
    """For the CUDA context, the libraries' workspaces and the allocator's gaps, which the peaks leave out."""
    return _CONTEXT_BYTES + int(_SPARE_SHARE * memory_bytes)


def largest_batches(model: Model, report: Report, room: int) -> LargestBatches:
    return LargestBatches(*(_Search(model, report, peak).largest(room) for peak in ("inference_peak", "training_peak")))


class _Search:
    def __init__(self, model: Model, report: Report, peak_name: str) -> None:
        self.model, self.report, self.peak_name = model, report, peak_name

    def largest(self, room: int) -> int | None:
        """A peak is the highest of sums that each grow in step with the batch, so a few secants find the batch."""
        memory, batch = self.report.memory, self.report.graph.batch
        peak: int | None = getattr(memory, self.peak_name)
        if peak is None or peak <= memory.weights:
            return None
        if room <= memory.weights:
            return 0
        guess = batch * (room - memory.weights) // (peak - memory.weights)
        if getattr(self.report.graph, "ran_on_values", False):
            # Reading it at a large batch would take that much real memory. Upward, the first guess is a safe one.
            return guess if peak <= room else None
        fits, overflows = (batch, None) if peak <= room else (0, batch)
        while overflows is None or overflows > fits + 1:
            tried = max(guess if overflows is None else min(guess, overflows - 1), fits + 1)
            if (found := self._peak_at(tried)) is None or (found - peak) * (tried - batch) <= 0:
                return None
            fits, overflows = (tried, overflows) if found <= room else (fits, tried)
            guess = tried + (room - found) * (tried - batch) // (found - peak)
            if not min(batch, tried) < guess + 1 < max(batch, tried):  # beyond its ends, a secant lies below the peak
                overflows = min(guess + 1, overflows or guess + 1)
            batch, peak = tried, found
        return fits

    def _peak_at(self, batch: int) -> int | None:
        totals = self.report.totals
        differs = self.peak_name == "training_peak" and self.report.graph.differs_in_training
        try:
            graph = self.model.graph(batch, explain_sizes=False, training=differs)
        except Error:  # the model is written for one batch size
            return None
        memory: Memory = measure_memory(graph, graph, totals.params + totals.buffers, self.report.conditions)
        peak: int | None = getattr(memory, self.peak_name)
        return peak
