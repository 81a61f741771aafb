"""The result of `cnncalc export`."""

from typing import Any

from cnncalc.render.result import SCHEMA, Result


class Export(Result):
    def __init__(self, name: str, format: str, text: str, warnings: list[str]) -> None:
        self.name = name
        self.format = format
        self.text = text
        self._warnings = warnings

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "model": self.name, "format": self.format, "text": self.text}

    def render(self, format: str = "table", *, width: int = 80, **options: Any) -> str:
        """By default, or in the export's own format, it is the exported text, as the command prints it."""
        if format in ("table", self.format):
            self.check_options(options)
            return self.text
        return super().render(format, width=width, **options)
