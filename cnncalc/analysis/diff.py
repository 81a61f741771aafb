"""The layers that were added, removed or changed between two versions of a network."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from cnncalc.analysis.lcs import common_positions
from cnncalc.analysis.renamed_ops import up_to_date
from cnncalc.analysis.report import Report
from cnncalc.graph.network import Graph, Node
from cnncalc.graph.ops.resize import Pad
from cnncalc.graph.ops.sliding import Sliding


class LayerSummary(NamedTuple):
    """Enough of a layer to recognise it later, from a stored baseline too."""

    name: str
    op: str
    label: str
    settings: dict[str, str]
    shape: tuple[int, ...]
    params: int
    macs: int | None  # None for an op that cannot be counted
    is_stored: bool = False  # read from a baseline, which an earlier release may have written
    axis: int | None = None  # the position in `shape` of the setting `axis`; it is not stored

    @property
    def identity(self) -> Hashable:
        """Everything but the name, because inserting one unnamed ReLU renames every ReLU after it."""
        return self.op, *self.settings.items(), self.shape, self.params, self.macs

    def to_dict(self) -> dict[str, Any]:
        return dict(zip(self._fields[:-2], self)) | {"settings": dict(self.settings), "shape": list(self.shape)}


def summarise(report: Report) -> list[LayerSummary]:
    summaries = []
    for node, params, *_ in report.layers:
        settings = {field.name: getattr(node.op, field.name) for field in node.op.spec_fields()}
        if isinstance(node.op, Sliding):  # however they were spelled
            windows = node.op.windows(node.facts.inputs[0])
            settings |= {name: [getattr(w, name) for w in windows] for name in ("kernel", "stride", "dilation")}
            settings["padding"] = [[w.before, w.after] for w in windows]
        if isinstance(node.op, Pad) and node.op.value:
            settings["value"] = node.op.value
        if any(weight.frozen for weight in node.weights if not weight.is_buffer):
            settings["frozen"] = True
        shown = {name: _as_typed(value) for name, value in settings.items()}
        shape, macs = node.output.type.shape, node.facts.macs if node.op.is_counted else None
        axis = node.output.type.axis(settings["axis"]) if "axis" in settings else None
        summaries.append(LayerSummary(node.name, node.op.name, node.describe(), shown, shape, params, macs, axis=axis))
    return summaries


def _as_typed(value: object) -> str:
    """The value as a spec would write it: a tuple of equal values becomes one value."""
    if isinstance(value, tuple):
        parts = list(map(_as_typed, value))
        return parts[0] if len(set(parts)) == 1 else f"[{', '.join(parts)}]"
    return str(value).lower()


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
    def macs(self) -> int | None:
        old, new = (side.macs if side else 0 for side in self)
        return None if old is None or new is None else new - old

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
    """Pairs the layers by content and again by name, and keeps the pairing with fewer changes.

    Names mislead after an insertion, and sizes mislead after a change of width.
    """
    if old and old[0].is_stored:
        old = up_to_date(old, new)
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
    i = j = head
    for x, y in common_positions(a[head : len(a) - tail], b[head : len(b) - tail]):
        yield from _align(old[i : head + x], new[j : head + y], likenesses[1:])
        yield Pair(old[head + x], new[head + y])
        i, j = head + x + 1, head + y + 1
    yield from _align(old[i : len(a) - tail], new[j : len(b) - tail], likenesses[1:])
    yield from map(Pair, old[len(a) - tail :], new[len(b) - tail :])


def _common_start(a: list[Hashable], b: list[Hashable]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _sources(graph: Graph, places: dict[str, int]) -> dict[int, list[frozenset[int]]]:
    """For each layer that both networks have, the nearest such layers upstream of each of its inputs.

    A layer is identified by its place in the list of pairs.
    """
    origins = {tensor: frozenset([-1 - index]) for index, tensor in enumerate(graph.inputs)}
    sources = {}
    for node in graph.nodes:
        read = [origins[tensor] for tensor in node.inputs]
        if (place := places.get(node.name)) is not None:
            sources[place], read = read, [frozenset([place])]
        origins |= dict.fromkeys(node.outputs, frozenset().union(*read))
    return sources


def _with_rewiring(pairs: list[Pair], old: Graph, new: Graph) -> Iterator[Pair]:
    """Gives a `from` setting to each layer whose inputs now come from other layers, so that it counts as changed."""
    matched = {place: (before, after) for place, (before, after) in enumerate(pairs) if before and after}
    were = _sources(old, {before.name: place for place, (before, _) in matched.items()})
    are = _sources(new, {after.name: place for place, (_, after) in matched.items()})
    nodes = [{node.name: node for node in graph.nodes} for graph in (old, new)]

    def with_inputs(layer: LayerSummary, named: dict[str, Node]) -> LayerSummary:
        names = ", ".join(tensor.name for tensor in named[layer.name].inputs)
        return layer._replace(settings=layer.settings | {"from": f"[{names}]"})

    for place, pair in enumerate(pairs):
        a, b = were.get(place, ()), are.get(place, ())
        is_rewired = len(a) != len(b) or any(x and y and x.isdisjoint(y) for x, y in zip(a, b))
        yield Pair(*map(with_inputs, matched[place], nodes)) if is_rewired else pair


def changed_layers(old: Report, new: Report) -> list[Pair]:
    pairs = _with_rewiring(align(summarise(old), summarise(new)), old.graph, new.graph)
    return [pair for pair in pairs if pair.change != "same"]
