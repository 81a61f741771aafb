"""The layers that were added, removed or changed between two versions of a network."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal, NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.results import SCHEMA, Result


class LayerSummary(NamedTuple):
    """Enough of a layer to recognise it later, from a stored baseline too."""

    name: str
    op: str
    label: str
    settings: dict[str, str]
    shape: tuple[int, ...]
    params: int
    macs: int

    @property
    def identity(self) -> Hashable:
        """All but the name: inserting one unnamed ReLU renames every ReLU after it."""
        return self.op, *self.settings.items(), self.shape, self.params, self.macs

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"shape": list(self.shape)}


def summarise(report: Report) -> list[LayerSummary]:
    summaries = []
    for node, params, *_ in report.layers:
        settings = dict(node.op.settings)
        if isinstance(node.op, Sliding):  # however they were spelled
            windows = node.op.windows(node.facts.inputs[0])
            settings |= {name: [getattr(w, name) for w in windows] for name in ("kernel", "stride", "dilation")}
            settings["padding"] = [[w.before, w.after] for w in windows]
        if any(weight.frozen for weight in node.weights if not weight.is_buffer):
            settings["frozen"] = True
        shown = {name: str(value).lower() for name, value in settings.items()}
        shape = node.output.type.shape
        summaries.append(LayerSummary(node.name, node.op.name, node.describe(), shown, shape, params, node.facts.macs))
    return summaries


class Pair(NamedTuple):
    """A layer before and after. One side is None for a layer that was added or removed."""

    old: LayerSummary | None
    new: LayerSummary | None

    @property
    def change(self) -> Literal["added", "removed", "changed", "same"]:
        if self.old and self.new:
            return "same" if self.old.identity == self.new.identity else "changed"
        return "added" if self.new else "removed"

    @property
    def layer(self) -> LayerSummary:
        layer = self.new or self.old
        assert layer
        return layer

    @property
    def params(self) -> int:
        return (self.new.params if self.new else 0) - (self.old.params if self.old else 0)

    @property
    def macs(self) -> int:
        return (self.new.macs if self.new else 0) - (self.old.macs if self.old else 0)

    def to_dict(self) -> dict[str, Any]:
        old, new = (side and side.to_dict() for side in self)
        return {
            "change": self.change,
            "name": self.layer.name,
            "params": self.params,
            "macs": self.macs,
            "old": old,
            "new": new,
        }


Layers = Sequence[LayerSummary]
Likeness = Callable[[LayerSummary], Hashable]

# From the surest sign of being the same layer to the weakest. Each is tried in the gaps that the one before leaves.
_BY_NATURE: tuple[Likeness, ...] = (
    lambda layer: (layer.name, layer.identity) if "." in layer.name else layer.identity,
    lambda layer: layer.identity,
    lambda layer: (layer.name, layer.op) if "." in layer.name else layer.label,
    lambda layer: layer.op,
)
_BY_NAME: tuple[Likeness, ...] = (lambda layer: (layer.name, layer.op), *_BY_NATURE)


def align(old: Layers, new: Layers) -> list[Pair]:
    """Names mislead after an insertion, and sizes after a change of width; the shorter account of the two is true."""
    if [layer[:2] for layer in old] == [layer[:2] for layer in new]:
        return list(map(Pair, old, new))
    accounts = [list(_align(old, new, likenesses)) for likenesses in (_BY_NATURE, _BY_NAME)]
    return min(accounts, key=lambda pairs: sum(pair.change != "same" for pair in pairs))


def _align(old: Layers, new: Layers, likenesses: Sequence[Likeness]) -> Iterator[Pair]:
    if not (likenesses and old and new):
        yield from (Pair(layer, None) for layer in old)
        yield from (Pair(None, layer) for layer in new)
        return
    a, b = (list(map(likenesses[0], layers)) for layers in (old, new))
    # Matching ends come off first: that is quick, and keeps a lone edit from being matched out of place.
    head = _common_start(a, b)
    tail = _common_start(a[head:][::-1], b[head:][::-1])
    yield from map(Pair, old[:head], new[:head])
    matcher = SequenceMatcher(None, a[head : len(a) - tail], b[head : len(b) - tail], autojunk=len(a) > 2000)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        before, after = old[head + i : head + i_end], new[head + j : head + j_end]
        yield from map(Pair, before, after) if tag == "equal" else _align(before, after, likenesses[1:])
    yield from map(Pair, old[len(a) - tail :], new[len(b) - tail :])


def _common_start(a: list[Hashable], b: list[Hashable]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


class Diff(Result):
    view = "diff"

    def __init__(self, old: Report, new: Report) -> None:
        self.old, self.new = old, new
        self.changes = [pair for pair in align(summarise(old), summarise(new)) if pair.change != "same"]

    @property
    def warnings(self) -> list[str]:
        return self.old.warnings + self.new.warnings

    def to_dict(self) -> dict[str, Any]:
        models = [self.old.to_dict(), self.new.to_dict()]
        return {"schema": SCHEMA, "models": models, "diff": [pair.to_dict() for pair in self.changes]}
