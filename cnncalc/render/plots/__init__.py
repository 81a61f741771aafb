"""Plots to pictures. Importing matplotlib takes most of a second, so only the modules below do."""

from pathlib import Path
from typing import TYPE_CHECKING

from cnncalc.common.files import write_file
from cnncalc.common.libraries import require
from cnncalc.common.text import either
from cnncalc.errors import Error

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from cnncalc.render.plots.canvas import Plot

_EXTENSIONS = (".png", ".svg", ".pdf")


def plot_format(path: Path) -> str:
    if path.suffix.lower() not in _EXTENSIONS:
        raise Error(f"cannot tell what kind of picture {path} is", f"end its name in {either(_EXTENSIONS)}")
    require("matplotlib")
    return path.suffix.lower()[1:]


def draw(plot: "Plot", path: Path | None) -> "Figure":
    format = plot_format(path) if path else None
    from cnncalc.render.plots import canvas

    with canvas.style(format):
        figure = canvas.figure_of(plot)
        if path and format:
            write_file(path, canvas.encode(figure, format))
    return figure
