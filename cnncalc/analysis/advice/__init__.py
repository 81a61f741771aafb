"""Likely design mistakes. A rule reports only what it can prove, and nothing about an op that it cannot follow."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from cnncalc.analysis.advice.linearity import stacked_linear_maps, useless_biases
from cnncalc.analysis.advice.pixels import field_holes, skipped_pixels
from cnncalc.analysis.advice.waste import heavy_head, unaligned_channels, unused_layers
from cnncalc.analysis.advice.wiring import Finding, Wiring
from cnncalc.analysis.report import Report
from cnncalc.errors import unknown

RULES: dict[str, Callable[[Wiring], Iterable[Finding]]] = {
    "unused-layer": unused_layers,
    "useless-bias": useless_biases,
    "skipped-pixels": skipped_pixels,
    "field-holes": field_holes,
    "stacked-linear": stacked_linear_maps,
    "unaligned-channels": unaligned_channels,
    "heavy-head": heavy_head,
}
_FOLD_FROM = 3


class Advice(NamedTuple):
    rule: str
    layers: tuple[str, ...]  # the reason and the fix describe the first; the others have the same fault
    reason: str
    fix: str

    def to_dict(self) -> dict[str, Any]:
        layers = {"layer": self.layers[0], "layers": list(self.layers)}
        return {"rule": self.rule, **layers, "reason": self.reason, "fix": self.fix}


def read_rules(given: str | Iterable[str]) -> set[str]:
    """Reads rule names, or `all`. One string may list several, separated by commas."""
    rules: set[str] = set()
    for text in [given] if isinstance(given, str) else given:
        for word in str(text).split(","):
            name = word.strip().lower().replace("_", "-")
            if name not in (*RULES, "all"):
                raise unknown("rule", word.strip(), [*RULES, "all"])
            rules.update(RULES if name == "all" else [name])
    return rules


def advise(report: Report, rules: Iterable[str] = RULES) -> list[Advice]:
    wiring = Wiring(report)
    alike: dict[tuple[str, str], list[Finding]] = {}
    for rule in rules:
        for finding in RULES[rule](wiring):
            alike.setdefault((rule, finding.kind), []).append(finding)
    return [
        Advice(rule, tuple(finding.layer for finding in group), group[0].reason, group[0].fix)
        for (rule, _), findings in alike.items()
        for group in ([findings] if len(findings) >= _FOLD_FROM else [[finding] for finding in findings])
    ]
