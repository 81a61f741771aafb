"""Results to pictures. A result can be drawn if a module here, named as its view is, has a `plot` for it.

Importing matplotlib takes most of a second, so only the modules below do.
"""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from cnncalc.common.files import write_file
from cnncalc.common.text import either
from cnncalc.errors import Error, require
from cnncalc.render.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cnncalc.render.plots.canvas import Plot

_EXTENSIONS = (".png", ".svg", ".pdf")


def plot_format(path: Path) -> str:
    if path.suffix.lower() not in _EXTENSIONS:
        raise Error(f"cannot tell what kind of picture {path} is", f"end its name in {either(_EXTENSIONS)}")
    require("matplotlib")
    return path.suffix.lower()[1:]


def has_plot(result: Result) -> bool:
    return find_spec(f"cnncalc.commands.{result.view}.plot") is not None


def plot_of(result: Result) -> "Plot":
    if not has_plot(result):
        raise Error("this result has no plot", "those of analyze, compare, diff, sweep, profile and probe have one")
    require("matplotlib")
    plot: Plot = import_module(f"cnncalc.commands.{result.view}.plot").plot(result)
    return plot


def draw(result: Result, path: Path | None) -> "Figure":
    format = plot_format(path) if path else None
    plot = plot_of(result)
    from cnncalc.render.plots import canvas

    with canvas.style(format):
        figure = canvas.figure_of(plot)
        if path and format:
            write_file(path, canvas.encode(figure, format))
    return figure
