"""The result of `cnncalc compare --diff`."""

from typing import Any

from cnncalc.commands.compare.result import Comparison
from cnncalc.commands.versions import Versions
from cnncalc.render.result import SCHEMA


class Diff(Comparison):
    """Of two models, or with `against`, of two versions of each. `old`, `new` and `changes` are the first pair's."""

    def __init__(self, versions: list[Versions], against: str | None = None) -> None:
        super().__init__(versions, against)
        self.changes_by_model = [pair.changes() for pair in versions]
        self.old, self.new, self.changes = versions[0].old, versions[0].new, self.changes_by_model[0]

    def to_dict(self) -> dict[str, Any]:
        models = [report.to_dict() for report in self.reports]
        diff = [
            ({"model": pair.new.name} if self.against else {}) | change.to_dict()
            for pair, changes in zip(self.versions, self.changes_by_model)
            for change in changes
        ]
        return {"schema": SCHEMA, "models": models, "diff": diff, **self._against_dict()}
