"""The view of `cnncalc check`."""

from math import inf
from typing import Any

from cnncalc.analysis.advice import Advice
from cnncalc.commands.budgets import Verdict
from cnncalc.commands.check.result import Check
from cnncalc.render.document import Cell, Column, Document, Table, Text, heading, verdict_cell, words

_MOST_NAMES = 3


def budget_section(verdicts: list[Verdict]) -> Document:
    failures = sum(not verdict.passed for verdict in verdicts)
    rows = []
    for model, budget, limit, value, passed in verdicts:
        shown = "unknown" if value is None else "global" if value == inf else budget.format(value)
        bound = f"{budget.key[:3]} {budget.format(limit)}"
        rows.append([Cell(model), Cell(budget.title), Cell(shown), Cell(bound), verdict_cell(passed)])
    columns = [words("model"), words("budget"), Column("value"), Column("limit"), words("result")]
    return [
        heading(f"Budgets: {failures} of {len(rows)} failed" if failures else "Budgets: all met"),
        Table(columns, rows),
    ]


def _advice_table(advice: Advice) -> Table:
    first, *others = advice.layers
    rows: list[list[Cell | str]] = [[Cell(advice.rule, style="bold yellow"), Cell(first, style="bold")]]
    rows += [["why", advice.reason], ["fix", advice.fix]]
    if others:
        more = f" and {len(others) - _MOST_NAMES:,} more" if len(others) > _MOST_NAMES else ""
        rows.append(["likewise", ", ".join(others[:_MOST_NAMES]) + more])
    return Table([words(""), words("")], rows)


def document(check: Check) -> Document:
    verdicts = [verdict for model in check.models for verdict in model.verdicts]
    parts = budget_section(verdicts) if verdicts else []
    for model in check.models if check.rules else ():
        found = len(model.advice)
        outcome = f"{found} finding{'s' * (found > 1)}" if found else "none"
        parts += [heading(f"Advice for {model.report.name}: {outcome}"), *map(_advice_table, model.advice)]
    if any(model.advice for model in check.models):
        effect = "Advice fails this check, which is strict." if check.strict else "Advice fails only with --strict."
        parts.append(Text(f"{effect} --ignore RULE turns a rule off.", "dim"))
    return parts


def records(check: Check) -> list[dict[str, Any]]:
    """A row for each budget and for each finding, or one that only names a model with neither."""
    blank = dict.fromkeys(("model", "budget", "limit", "value", "passed", "rule", "layer", "layers", "reason", "fix"))
    rows = []
    for model in check.models:
        own = [verdict.to_dict() for verdict in model.verdicts]
        own += [advice.to_dict() | {"passed": not check.strict} for advice in model.advice]
        rows += [blank | {"model": model.report.name} | row for row in own or [{"passed": True}]]
    return rows
