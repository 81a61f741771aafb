"""Several networks side by side, and where the cost of each sits."""

from collections.abc import Callable
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

from cnncalc.analysis.report import LayerFigures, Report
from cnncalc.commands.versions import Versions
from cnncalc.graph.ops.conv import Conv
from cnncalc.graph.ops.sliding import format_setting
from cnncalc.render.result import SCHEMA, Result

NO_STRIDE = "none"


class Share(NamedTuple):
    params: int = 0
    macs: int = 0


def kind_of(layer: LayerFigures) -> str:
    op = layer.node.op
    if not isinstance(op, Conv):
        return op.name if layer.node.facts.macs else "norm" if op.kind == "norm" else "other"
    if op.groups > 1:
        return "depthwise conv" if op.groups == layer.node.inputs[0].type.shape[1] else "grouped conv"
    return "pointwise conv" if max(op.kernel) == 1 else "spatial conv"


def stride_of(layer: LayerFigures) -> str:
    return format_setting([f"{stride:g}" for stride in layer.extent.stride]) if layer.extent else NO_STRIDE


def _shares(report: Report, key: Callable[[LayerFigures], str]) -> dict[str, Share]:
    shares: dict[str, Share] = {}
    for layer in report.layers:
        if layer.params or layer.node.facts.macs:
            params, macs = shares.get(key(layer), Share())
            shares[key(layer)] = Share(params + layer.params, macs + layer.node.facts.macs)
    return shares


class Comparison(Result):
    def __init__(self, versions: list[Versions], against: str | None = None) -> None:
        self.versions, self.against = versions, against
        self.reports = [report for pair in versions for report in pair.reports]

    @cached_property
    def by_kind(self) -> list[dict[str, Share]]:
        return [_shares(report, kind_of) for report in self.reports]

    @cached_property
    def by_stride(self) -> list[dict[str, Share]]:
        return [_shares(report, stride_of) for report in self.reports]

    @property
    def kinds(self) -> list[str]:
        """The kinds of op that any of the models has, the costliest first."""
        costs = [(-share.macs, kind) for shares in self.by_kind for kind, share in shares.items()]
        return list(dict.fromkeys(kind for _, kind in sorted(costs)))

    @property
    def strides(self) -> list[str]:
        strides = {stride for shares in self.by_stride for stride in shares}
        return sorted(strides, key=lambda text: [inf] if text == NO_STRIDE else list(map(float, text.split("x"))))

    @property
    def warnings(self) -> list[str]:
        return [warning for report in self.reports for warning in report.warnings]

    def _against_dict(self) -> dict[str, Any]:
        """The keys that `--against` adds to JSON."""
        return {"against": self.against, "versions": [pair.status() for pair in self.versions]} if self.against else {}

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "models": [report.to_dict() for report in self.reports],
            "by_kind": [{key: share._asdict() for key, share in shares.items()} for shares in self.by_kind],
            "by_stride": [{key: share._asdict() for key, share in shares.items()} for shares in self.by_stride],
            **self._against_dict(),
        }
