"""The plot of `cnncalc compare --diff`, which is that of its two models."""

from cnncalc.commands.compare import plot as compare
from cnncalc.commands.compare.result import Comparison
from cnncalc.commands.diff.result import Diff
from cnncalc.render.plots.canvas import Plot


def plot(diff: Diff) -> Plot:
    return compare.plot(Comparison(diff.versions))
