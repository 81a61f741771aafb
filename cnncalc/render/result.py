"""What the results of all commands have in common."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SCHEMA = 1
INTERRUPTED = 130  # the exit status after Ctrl-C


class Result:
    view: ClassVar[str]  # the module of render/ that lays it out

    def to_dict(self) -> dict[str, Any]:
        """The data of `--format json`."""
        raise NotImplementedError

    @property
    def warnings(self) -> list[str]:
        """What a command says on stderr."""
        return []

    @property
    def exit_status(self) -> int:
        return 0

    def render(self, format: str = "table", **options: Any) -> str:
        """The text of `--format`. `options` are the command's own, such as `depth`."""
        from cnncalc.render import render  # render/ builds on every result, so it is imported on use

        return render(self, format, **options)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """The picture of `--plot`, which is also written to `path` if that names a .png, .svg or .pdf file."""
        from cnncalc.render.plots import draw

        return draw(self, None if path is None else Path(path))

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from cnncalc.render.page import to_fragment

        return to_fragment(self)

    def __str__(self) -> str:
        return self.render()
