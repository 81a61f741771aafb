"""The result of `cnncalc verify`."""

from typing import Any

from cnncalc.analysis.report import Report
from cnncalc.render.result import SCHEMA, Result
from cnncalc.runtime.findings import Finding, all_passed, findings_dict


class Verification(Result):
    def __init__(self, report: Report, findings: list[Finding]) -> None:
        self.report = report
        self.findings = findings
        self.passed = all_passed(findings)

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 1

    @property
    def warnings(self) -> list[str]:
        return self.report.warnings

    def to_dict(self) -> dict[str, Any]:
        checks = findings_dict(self.findings)
        return {"schema": SCHEMA, "model": self.report.name, "passed": self.passed, "checks": checks}
