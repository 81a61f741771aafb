"""The view of `cnncalc compare --diff`."""

from collections import Counter
from typing import Any

from cnncalc.analysis.diff import Pair
from cnncalc.commands.compare.changes.result import Diff
from cnncalc.commands.compare.view import totals_table
from cnncalc.graph.tensor import format_sizes
from cnncalc.render.document import Cell, Column, Document, Table, Text, count_cell, heading, words

_STYLES = {"added": "green", "removed": "red", "changed": "yellow"}


def describe_change(pair: Pair) -> str:
    old, new = pair
    if not (old and new):
        return f"{pair.layer.label}, {format_sizes(pair.layer.shape[1:])}"
    differences = [f"{old.label} -> {new.label}"] if old.label != new.label else []
    if old.shape != new.shape:
        differences.append(f"{format_sizes(old.shape[1:])} -> {format_sizes(new.shape[1:])}")
    if not differences:
        for name in {**old.settings, **new.settings}:
            before, after = old.settings.get(name, "false"), new.settings.get(name, "false")
            if before != after:
                differences.append(f"{name} {before} -> {after}")
    return ", ".join(differences) or f"{new.label}, with another input"


def count_changes(changes: list[Pair]) -> str:
    counts: Counter[str] = Counter(pair.change for pair in changes)
    return ", ".join(f"{counts[change]} {change}" for change in _STYLES)


def changes_table(changes: list[Pair]) -> Table:
    rows = [
        [
            Cell(pair.layer.name),
            Cell(pair.change, style=_STYLES[pair.change]),
            Cell(describe_change(pair)),
            count_cell(pair.params, sign=True),
            count_cell(pair.macs, sign=True),
        ]
        for pair in changes
    ]
    return Table([words("layer"), words("change"), words("what"), Column("params"), Column("MACs")], rows)


def document(diff: Diff) -> Document:
    parts: Document = []
    for versions, changes in zip(diff.versions, diff.changes_by_model):
        if versions.old:
            parts.append(heading(f"Layers from {versions.old.name} to {versions.new.name}: {count_changes(changes)}"))
            parts += [changes_table(changes) if changes else Text("The layers are the same."), heading("Totals")]
        else:
            parts.append(heading(f"{versions.new.name}: {versions.why_no_old}"))
        parts.append(totals_table(versions.reports))
    return parts


def records(diff: Diff) -> list[dict[str, Any]]:
    return [
        ({"model": versions.new.name} if diff.against else {})
        | {"change": p.change, "name": p.layer.name, "what": describe_change(p), "params": p.params, "macs": p.macs}
        for versions, changes in zip(diff.versions, diff.changes_by_model)
        for p in changes
    ]
