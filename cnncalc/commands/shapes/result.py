"""The result of `cnncalc shapes`."""

from typing import Any

from cnncalc.analysis.report import Report
from cnncalc.render.result import SCHEMA, Result


class Shapes(Report, Result):
    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **super().to_dict()}
