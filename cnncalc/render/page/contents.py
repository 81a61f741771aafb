"""What goes on the page of each kind of result. A layer tree takes the place of a table of layers."""

from typing import Any, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.rows import ALL
from cnncalc.commands.compare.result import Comparison
from cnncalc.commands.layer_tree import Tree, cost_tree, time_tree
from cnncalc.commands.profile.result import Profile
from cnncalc.commands.profile.view_layers import layer_section
from cnncalc.common.text import either
from cnncalc.render import document_of
from cnncalc.render.document import Document, Text
from cnncalc.render.result import Result


class Contents(NamedTuple):
    title: str
    document: Document
    trees: list[Tree]


def contents_of(result: Result, **options: Any) -> Contents:
    depth = options.get("depth")
    if isinstance(result, Report):
        heading, _, *totals = document_of(result, depth=ALL)
        return _titled([heading, *totals], [cost_tree("Layers", result, depth)], result.name)
    if isinstance(result, Comparison):
        trees = [cost_tree(f"Layers of {report.name}", report, depth or 1) for report in result.reports]
        return Contents(either((report.name for report in result.reports), "and"), document_of(result), trees)
    document = document_of(result, **options)
    if isinstance(result, Profile):
        replaced = [part for row in result.rows for part in layer_section(row, depth)]
        trees = [time_tree(row, depth or 1) for row in result.rows if row.layer_times]
        if not trees:
            reports = {row.report.name: row.report for row in result.rows}
            trees = [cost_tree(f"Layers of {name}", report, depth or 1) for name, report in reports.items()]
        return _titled([part for part in document if part not in replaced], trees, result.view)
    return _titled(document, [], result.view)


def _titled(document: Document, trees: list[Tree], otherwise: str) -> Contents:
    """The heading that leads a document is the page's."""
    if document and isinstance(first := document[0], Text) and first.is_heading:
        return Contents(first.text, document[1:], trees)
    return Contents(f"cnncalc {otherwise}", document, trees)
