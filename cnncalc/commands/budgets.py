"""Limits that a model must keep to."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.common.units import format_bytes, format_milliseconds, parse_bytes, parse_count, parse_milliseconds


class Budget(NamedTuple):
    key: str  # the option, as Python spells it
    title: str
    parse: Callable[[object], float]
    format: Callable[[float], str] = "{:,}".format

    def judge(self, model: str, limit: float, value: float | None) -> "Verdict":
        """An unknown value never passes."""
        passed = value is not None and (value >= limit if self.key.startswith("min") else value <= limit)
        return Verdict(model, self, limit, value, passed)


BUDGETS = {
    budget.key: budget
    for budget in (
        Budget("max_params", "parameters", parse_count),
        Budget("max_macs", "MACs", parse_count),
        Budget("min_receptive_field", "receptive field", parse_count),
        Budget("max_latency", "latency", parse_milliseconds, format_milliseconds),
        Budget("max_memory", "training memory", parse_bytes, format_bytes),
    )
}

Limits = dict[str, float]


class Verdict(NamedTuple):
    model: str
    budget: Budget
    limit: float
    value: float | None  # infinite for a global receptive field
    passed: bool

    def to_dict(self) -> dict[str, Any]:
        value = "global" if self.value == inf else self.value
        return {"budget": self.budget.key, "limit": self.limit, "value": value, "passed": self.passed}


def read_limits(given: Mapping[str, object], config: Mapping[str, object]) -> Limits:
    """The budgets among `given`; those left as None come from the project's configuration."""
    chosen = {key: config.get(key) if value is None else value for key, value in given.items()}
    return {key: BUDGETS[key].parse(value) for key, value in chosen.items() if value is not None}


def least_field(report: Report) -> float | None:
    """The receptive field along the axis where it is smallest."""
    return inf if report.is_global else min(report.extent.span) if report.extent else None


def judge_report(report: Report, limits: Limits) -> list[Verdict]:
    values = {
        "max_params": report.totals.params,
        "max_macs": report.totals.macs,
        "min_receptive_field": least_field(report),
        "max_memory": report.memory.training_peak if "max_memory" in limits else None,
    }
    return [
        BUDGETS[key].judge(report.name, limit, values[key] if report.complete else None)
        for key, limit in limits.items()
    ]
