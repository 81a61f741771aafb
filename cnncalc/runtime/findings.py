"""The outcome of holding analytic figures against a real run."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.render.result import SCHEMA, Result


class Mismatch(NamedTuple):
    where: str
    analytic: str
    measured: str


class Finding(NamedTuple):
    check: str
    passed: bool | None  # None where the check could not be made; `detail` says why
    detail: str
    mismatches: Sequence[Mismatch] = ()
    figures: Mapping[str, Any] = MappingProxyType({})

    @staticmethod
    def of(check: str, detail: str, mismatches: Sequence[Mismatch], **figures: Any) -> "Finding":
        return Finding(check, not mismatches, detail, mismatches, figures)

    def to_dict(self) -> dict[str, Any]:
        mismatches = [mismatch._asdict() for mismatch in self.mismatches]
        return {"passed": self.passed, "detail": self.detail, "mismatches": mismatches, **self.figures}


def all_passed(findings: Sequence[Finding]) -> bool:
    return all(finding.passed is not False for finding in findings)


def findings_dict(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"passed": all_passed(findings), **{finding.check: finding.to_dict() for finding in findings}}


class Verification(Result):
    view = "verify"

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
