"""The result of `cnncalc check`: budgets and advice, model by model."""

from typing import Any, NamedTuple

from cnncalc.analysis.advice import Advice, advise
from cnncalc.analysis.batch_statistics import NEEDS_LARGER_BATCH, values_per_channel
from cnncalc.analysis.report import Report
from cnncalc.commands.budgets import Limits, Verdict, judge_report
from cnncalc.render.result import SCHEMA, Result


class CheckedModel(NamedTuple):
    report: Report
    verdicts: list[Verdict]
    advice: list[Advice]


class Check(Result):
    def __init__(self, reports: list[Report], limits: Limits, rules: list[str], strict: bool) -> None:
        self.rules = rules
        self.strict = strict
        self.models = [CheckedModel(report, judge_report(report, limits), advise(report, rules)) for report in reports]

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
        found = []
        for report, verdicts, _ in self.models:
            found += report.warnings
            has_peak = any(verdict.budget.key == "max_memory" for verdict in verdicts)
            if has_peak and values_per_channel(report.training_graph) == 1:
                found.append(f"{report.name}: {NEEDS_LARGER_BATCH}")
        return found

    def to_dict(self) -> dict[str, Any]:
        results = [
            {
                "model": model.report.name,
                "passed": self._passes(model),
                "budgets": [verdict.to_dict() for verdict in model.verdicts],
                "advice": [advice.to_dict() for advice in model.advice],
            }
            for model in self.models
        ]
        return {"schema": SCHEMA, "passed": self.passed, "strict": self.strict, "results": results}
