"""The HTML page of `cnncalc compare`, which adds a tree of each model's layers."""

from cnncalc.commands.compare.result import Comparison
from cnncalc.commands.compare.view import document
from cnncalc.commands.layer_tree import cost_tree
from cnncalc.common.text import either
from cnncalc.render.page.parts import Page


def page(comparison: Comparison) -> Page:
    trees = [cost_tree(f"Layers of {report.name}", report, 1) for report in comparison.reports]
    return Page(document(comparison), trees, either((report.name for report in comparison.reports), "and"))
