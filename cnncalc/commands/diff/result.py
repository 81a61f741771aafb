"""The result of `cnncalc compare --diff`."""

from typing import Any

from cnncalc.analysis.diff import changed_layers
from cnncalc.analysis.report import Report
from cnncalc.render.result import SCHEMA, Result


class Diff(Result):
    def __init__(self, old: Report, new: Report) -> None:
        self.old, self.new = old, new
        self.changes = changed_layers(old, new)

    @property
    def warnings(self) -> list[str]:
        return self.old.warnings + self.new.warnings

    def to_dict(self) -> dict[str, Any]:
        models = [self.old.to_dict(), self.new.to_dict()]
        return {"schema": SCHEMA, "models": models, "diff": [pair.to_dict() for pair in self.changes]}
