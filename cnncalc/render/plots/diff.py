"""The plot of `cnncalc compare --diff`, which is that of its two models."""

from cnncalc.analysis.comparison import Comparison
from cnncalc.analysis.diff import Diff
from cnncalc.render.plots import compare
from cnncalc.render.plots.canvas import Plot


def plot(diff: Diff) -> Plot:
    return compare.plot(Comparison([diff.old, diff.new]))
