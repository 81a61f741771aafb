"""The result of `cnncalc compare --diff`."""

from typing import Any

from cnncalc.commands.compare.result import against_dict
from cnncalc.commands.versions import Versions
from cnncalc.render.result import SCHEMA, Result


class Diff(Result):
    """Of two models, or with `against`, of two versions of each. `old`, `new` and `changes` are the first pair's."""

    def __init__(self, versions: list[Versions], against: str | None = None) -> None:
        self.versions, self.against = versions, against
        self.changes_by_model = [pair.changes() for pair in versions]
        self.old, self.new, self.changes = versions[0].old, versions[0].new, self.changes_by_model[0]

    @property
    def warnings(self) -> list[str]:
        return [warning for pair in self.versions for report in pair.reports for warning in report.warnings]

    def to_dict(self) -> dict[str, Any]:
        models = [report.to_dict() for pair in self.versions for report in pair.reports]
        diff = [
            ({"model": pair.new.name} if self.against else {}) | change.to_dict()
            for pair, changes in zip(self.versions, self.changes_by_model)
            for change in changes
        ]
        return {"schema": SCHEMA, "models": models, "diff": diff, **against_dict(self.against, self.versions)}
