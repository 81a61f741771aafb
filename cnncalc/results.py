"""What the results of all commands have in common."""

from typing import Any, ClassVar

SCHEMA = 1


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

    def __str__(self) -> str:
        return self.render()
