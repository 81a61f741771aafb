"""The outcome of holding analytic figures against a real run."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from types import MappingProxyType
from typing import Any, NamedTuple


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
        return {"passed": self.passed, "detail": self.detail, "mismatches": mismatches, **deepcopy(dict(self.figures))}


def all_passed(findings: Sequence[Finding]) -> bool:
    return all(finding.passed is not False for finding in findings)


def findings_dict(findings: Sequence[Finding]) -> dict[str, Any]:
    return {"passed": all_passed(findings), **{finding.check: finding.to_dict() for finding in findings}}
