"""The time of a pass on a card, and how far that figure can be trusted."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from cnncalc.analysis.footprint import Conditions, DeviceKind, Optimizer, Precision
from cnncalc.analysis.report import Report
from cnncalc.analysis.roofline import Ceilings, backward_work, forward_work
from cnncalc.errors import Error
from cnncalc.estimation.card import Card, Fit, Task, load_card
from cnncalc.estimation.terms import OVERLAP, TERMS, Layout
from cnncalc.estimation.work import Amounts, Setting, has_attention, total, untimed_name, work_of
from cnncalc.options import read_option
from cnncalc.text import either

__all__ = ["Basis", "Card", "Estimate", "inference_ms", "load_card", "predict", "read_setting"]

Basis = Literal["calibrated", "rough", "extrapolated", "bound"]

LAYOUT_NAMES = {"contiguous": "NCHW", "channels_last": "channels last"}
_TYPICAL_PEAKS = {"fp32": 1.0, "tf32": 2.0, "fp16": 4.0, "bf16": 4.0}  # relative, for a GPU without a datasheet
_ASSUMED_SHARE = 0.1  # of the time, beyond which rates that were never fitted make it an extrapolation
# On the RTX 3090, training takes this much longer than its work would at the rates of inference.
_TRAINING_SLOWDOWN, _TRAINING_BAND = 1.28, (0.87, 1.3)
_WORTH_SAYING = 0.02
_CALLS = frozenset(name for name, term in TERMS.items() if term.unit == "call")
# These rule at a small batch, so beside a note on the batch they need none of their own.
_FIXED_COSTS = _CALLS | {"kernels", "conv_weight_bytes", "linear_weight_bytes", "optimizer_bytes"}


class Estimate(NamedTuple):
    ms: float
    basis: Basis  # a rough figure comes from timings that fitted poorly; a bound is a lower one
    reasons: tuple[str, ...] = ()  # why it is not calibrated, and what it assumes
    band_ms: tuple[float, float] | None = None  # held nine in ten unseen networks; an extrapolation may stray further
    launch_bound: bool = False  # the host takes longer to issue the work than the GPU to do it
    layers_ms: tuple[float, ...] = ()  # beside the graph's nodes, if asked for


def read_setting(
    kind: DeviceKind, precision: str | None, layout: str | None, optimizer: str = "sgd"
) -> tuple[Conditions, Layout]:
    """The defaults are FP16 autocast on a GPU, FP32 on a CPU, and NCHW."""
    chosen = read_option(Precision, "precision", precision or ("fp16" if kind == "cuda" else "fp32"))
    if kind == "cpu" and chosen == "tf32":
        raise Error("TF32 is a format of NVIDIA GPUs, and the device is a CPU", "use fp32, fp16 or bf16")
    conditions = Conditions(kind, chosen, read_option(Optimizer, "optimizer", optimizer))
    return conditions, read_option(Layout, "layout", layout or "contiguous")


_known_setting = lru_cache(maxsize=16)(read_setting)


def inference_ms(report: Report, card: Card, precision: Precision | None = None) -> Estimate:
    """In eager mode and NCHW."""
    return predict(report, card, "inference", *_known_setting(card.kind, precision, None))


def predict(
    report: Report, card: Card, task: Task, conditions: Conditions, layout: Layout, by_layer: bool = False
) -> Estimate:
    if card.flops_per_s and conditions.precision not in card.flops_per_s:
        raise Error(f"{card.name} has no {conditions.precision}", f"use {either(card.flops_per_s)}")
    if card.fits:
        estimate = _in_order(report, card, task, Setting(conditions, layout, card.cache_bytes), by_layer)
    else:
        estimate = _roofline(report, card, task, conditions)
    uncounted = report.uncounted
    if task == "training":
        uncounted = [node for node in report.training_graph.nodes if not node.op.is_counted]
    if not uncounted:
        return estimate
    names = either(dict.fromkeys(node.describe() for node in uncounted), "and")
    return estimate._replace(
        basis="bound", band_ms=None, reasons=(f"the cost of {names} is unknown", *estimate.reasons)
    )


def _roofline(report: Report, card: Card, task: Task, conditions: Conditions) -> Estimate:
    assert card.bytes_per_s
    ceilings = Ceilings(card.flops_per_s[conditions.precision], card.bytes_per_s)
    halves = [forward_work(report, conditions), *([backward_work(report, conditions)] if task == "training" else [])]
    layers = [
        sum([max(work.compute_ms(ceilings), work.memory_ms(ceilings)) for work in works]) for works in zip(*halves)
    ]
    return Estimate(sum(layers), "bound", (f"{card.name} is known only from its datasheet",), layers_ms=tuple(layers))


def _in_order(report: Report, card: Card, task: Task, setting: Setting, by_layer: bool) -> Estimate:
    """TF32 only allows more kernels than FP32 has, so it is never slower. If only TF32 was timed, FP32 gives way."""
    own = _fitted(report, card, task, setting, by_layer)
    timed = {fit.precision for fit in card.fits}
    trusts_tf32 = "tf32" in timed and "fp32" not in timed
    if setting.conditions.precision != ("fp32" if trusts_tf32 else "tf32"):
        return own
    conditions = setting.conditions._replace(precision="tf32" if trusts_tf32 else "fp32")
    other = _fitted(report, card, task, setting._replace(conditions=conditions), by_layer)
    chosen = (max if trusts_tf32 else min)(own, other, key=lambda estimate: estimate.ms)
    return chosen._replace(basis=own.basis, reasons=own.reasons)


def _fitted(report: Report, card: Card, task: Task, setting: Setting, by_layer: bool) -> Estimate:
    precision = setting.conditions.precision
    fit = max(card.fits, key=lambda fit: (fit.task == task, fit.precision == precision, fit.layout == setting.layout))
    rates = _rates(card, fit, task, precision)
    graph = report.graph if task == "inference" else report.training_graph
    works = work_of(graph, task, setting)
    amounts = total(works)
    widening = 0.0
    if fit.half_norms and fit.task == task and "widened_bytes" in amounts:
        widening, rates = amounts["widened_bytes"] * rates["widened_bytes"], {**rates, "widened_bytes": 0.0}
    host, device = _host_and_device(amounts, rates)
    power = OVERLAP if card.kind == "cuda" else 1
    ms: float = (host**power + device**power) ** (1 / power)
    if not ms:
        return Estimate(0.0, "bound", ("the model does no work",), layers_ms=(0.0,) * len(works))

    # Each side's part of the whole, over its own length.
    host_part, device_part = pow(host / ms, power - 1), pow(device / ms, power - 1)

    def spent(work: Amounts) -> float:
        issuing, running = _host_and_device(work, rates)
        return issuing * host_part + running * device_part

    reasons = _departures(fit, task, setting, graph.batch)
    if not reasons and card.kind == "cuda" and ms < fit.least_kernel_ms * amounts["kernels"] / 2:
        reasons.append("its layers are smaller than any that were timed")

    def weight(work: Amounts) -> float:
        """An op whose cost is a guess may take far longer, so a wait for the host does not excuse it."""
        return max(spent(work), ms * _host_and_device(work, rates)[1] / device) if reasons and device else spent(work)

    untimed: dict[str, float] = defaultdict(float)
    for name in fit.assumed.intersection(amounts).difference(_FIXED_COSTS if reasons else ()):
        untimed[TERMS[name].label] += spent({name: amounts[name]})
    for node, work in zip(graph.nodes, works):
        if label := untimed_name(node.facts):
            untimed[label] += weight(work)
    if sum(untimed.values()) > _ASSUMED_SHARE * ms:
        least = min(_WORTH_SAYING * ms, max(untimed.values()))
        labels = sorted(label for label, share in untimed.items() if share >= least)
        reasons.append(f"the timings say little of the cost of {either(labels, 'and')}")
    basis: Basis = "extrapolated" if reasons else "rough" if fit.is_poor else "calibrated"
    if fit.is_poor:
        reasons.append(
            f"the calibration fitted poorly, with a median error of {fit.accuracy.median:.0%}; "
            "repeat it with the machine idle"
        )
    if widening * device_part > _WORTH_SAYING * ms:
        reasons.append(
            f"the timings ran norms in FP16; autocast's own FP32 adds about {widening * device_part / ms:.0%}"
        )
    accuracy = fit.attention_accuracy if has_attention(amounts) else fit.accuracy
    low, high = (accuracy.low, accuracy.high) if fit.task == task else _TRAINING_BAND
    return Estimate(
        ms,
        basis,
        tuple(reasons),
        (ms * low, (ms + widening * device_part) * high),
        card.kind == "cuda" and host > device,
        tuple(map(spent, works)) if by_layer else (),
    )


def _host_and_device(amounts: Amounts, rates: Mapping[str, float]) -> tuple[float, float]:
    host = device = 0.0
    for name, amount in amounts.items():
        if name in _CALLS:
            host += amount * rates[name]
        else:
            device += amount * rates[name]
    return host, device


def _rates(card: Card, fit: Fit, task: Task, precision: Precision) -> Mapping[str, float]:
    """At another precision the bytes are counted anew, and a GPU's MACs scale with its peak rate."""
    if (task, precision) == (fit.task, fit.precision) or card.kind == "cpu":
        return fit.rates
    peaks = card.flops_per_s if fit.precision in card.flops_per_s else _TYPICAL_PEAKS
    slowdown = 1.0 if task == fit.task else _TRAINING_SLOWDOWN
    factors = {"mac": slowdown * peaks[fit.precision] / peaks[precision], "byte": slowdown}
    return {name: rate * factors.get(TERMS[name].unit, 1.0) for name, rate in fit.rates.items()}


def _departures(fit: Fit, task: Task, setting: Setting, batch: int) -> list[str]:
    reasons = []
    if fit.task != task:
        reasons.append(f"only {fit.task} was timed on this device")
    if fit.precision != setting.conditions.precision:
        reasons.append(f"the timings are in {fit.precision}, not {setting.conditions.precision}")
    if fit.layout != setting.layout:
        reasons.append(f"the timings are in {LAYOUT_NAMES[fit.layout]}, not {LAYOUT_NAMES[setting.layout]}")
    if not fit.batches[0] <= batch <= fit.batches[1]:
        reasons.append(f"the timings are of batches from {fit.batches[0]:,} to {fit.batches[1]:,}")
    return reasons
