"""The time of a pass on a card, and how far that figure can be trusted."""

from typing import Literal, NamedTuple

from cnncalc.analysis.footprint import Conditions, Precision
from cnncalc.analysis.report import Report
from cnncalc.analysis.roofline import Ceilings, floor_ms, forward_work
from cnncalc.estimation.card import Card, load_card

__all__ = ["Basis", "Card", "Estimate", "inference_ms", "load_card"]

Basis = Literal["calibrated", "extrapolated", "bound"]


class Estimate(NamedTuple):
    ms: float
    basis: Basis  # a bound is a lower one
    reasons: tuple[str, ...] = ()  # why it is not calibrated


def inference_ms(report: Report, card: Card, precision: Precision | None = None) -> Estimate:
    """Without a precision: FP16 autocast on a GPU, and FP32 on a CPU."""
    precision = precision or "fp16"
    assert card.bytes_per_s
    works = forward_work(report, Conditions(card.kind, precision))
    ms = floor_ms(works, Ceilings(card.flops_per_s[precision], card.bytes_per_s))
    return Estimate(ms, "bound", (f"{card.name} is known only from its datasheet",))
