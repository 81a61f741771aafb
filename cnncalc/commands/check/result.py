"""The result of `cnncalc check`: budgets and advice, model by model."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cnncalc.analysis.advice import Advice
from cnncalc.analysis.batch_statistics import NEEDS_LARGER_BATCH, values_per_channel
from cnncalc.analysis.report import Report
from cnncalc.commands.budgets import BUDGETS, Limits, Verdict, least_field, plain_value
from cnncalc.commands.versions import Versions
from cnncalc.render.result import SCHEMA, Result

_VALUES: dict[str, Callable[[Report], float | None]] = {
    "max_params": lambda report: report.totals.params,
    "max_macs": lambda report: report.totals.macs,
    "max_memory": lambda report: report.memory.training_peak,
    "min_receptive_field": least_field,
}
_TOTALS = {"params": "max_params", "macs": "max_macs", "training_peak": "max_memory"}


def _values(key: str, versions: Versions) -> tuple[float | None, float | None]:
    """Before and now."""
    old, new = (_VALUES[key](report) if report and report.complete else None for report in (versions.old, versions.new))
    return old, new


def judge(versions: Versions, for_memory: Versions, limits: Limits) -> list[Verdict]:
    """Leaves out `max-latency`, which takes a measurement."""
    verdicts = []
    for key in filter(limits.__contains__, _VALUES):
        judged = for_memory if key == "max_memory" else versions
        (before, value), report = _values(key, judged), judged.new
        verdict = BUDGETS[key].judge(report.name, limits[key], value, report.graph.batch, report.conditions.precision)
        verdicts.append(verdict._replace(before=before))
    return verdicts


class CheckedModel(NamedTuple):
    report: Report
    verdicts: list[Verdict]
    advice: list[Advice]
    versions: Versions
    for_memory: Versions  # at a larger batch if none is stated and the model cannot train on one sample

    def totals(self) -> dict[str, tuple[float | None, float | None]]:
        """Before and now."""
        return {
            name: _values(key, self.for_memory if key == "max_memory" else self.versions)
            for name, key in _TOTALS.items()
        }


class Check(Result):
    def __init__(self, models: list[CheckedModel], rules: list[str], strict: bool, against: str | None = None) -> None:
        self.models = models
        self.rules = rules
        self.strict = strict
        self.against = against

    def _passes(self, model: CheckedModel) -> bool:
        return all(verdict.passed for verdict in model.verdicts) and not (self.strict and model.advice)

    @property
    def passed(self) -> bool:
        return all(map(self._passes, self.models))

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 1

    @property
    def warnings(self) -> list[str]:
        warnings = []
        for report, verdicts, _, _, for_memory in self.models:
            warnings += report.warnings
            has_peak = any(verdict.budget.key == "max_memory" for verdict in verdicts)
            if has_peak and values_per_channel(for_memory.new.training_graph) == 1:
                warnings.append(f"{report.name}: {NEEDS_LARGER_BATCH}")
        return warnings

    def verdict_dicts(self, model: CheckedModel) -> list[dict[str, Any]]:
        return [
            verdict.to_dict() | ({"before": plain_value(verdict.before)} if self.against else {})
            for verdict in model.verdicts
        ]

    def _change_dict(self, model: CheckedModel) -> dict[str, Any]:
        totals = {name: {"before": old, "now": new} for name, (old, new) in model.totals().items()}
        layers = [pair.to_dict() for pair in model.versions.changes()]
        return {"note": model.versions.why_no_old, **totals, "layers": layers}

    def to_dict(self) -> dict[str, Any]:
        results = [
            {
                "model": model.report.name,
                "passed": self._passes(model),
                "budgets": self.verdict_dicts(model),
                "advice": [advice.to_dict() for advice in model.advice],
                **({"change": self._change_dict(model)} if self.against else {}),
            }
            for model in self.models
        ]
        against = {"against": self.against} if self.against else {}
        return {"schema": SCHEMA, "passed": self.passed, "strict": self.strict, **against, "results": results}
