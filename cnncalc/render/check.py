"""The view of `cnncalc check`."""

from math import inf
from typing import Any

from cnncalc.analysis.budgets import Check, Verdict
from cnncalc.render.document import Cell, Column, Document, Table, heading, verdict_cell, words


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


def document(check: Check) -> Document:
    return budget_section([verdict for verdicts in check.verdicts for verdict in verdicts])


def records(check: Check) -> list[dict[str, Any]]:
    return [{"model": verdict.model, **verdict.to_dict()} for verdicts in check.verdicts for verdict in verdicts]
