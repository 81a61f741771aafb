"""A network's layers as a tree of their dotted names, with a figure to sort by behind every cell."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cnncalc.analysis.report import Report
from cnncalc.analysis.rows import SCREEN, Fold, fold_layers
from cnncalc.commands.figures import field_cell, stride_cell
from cnncalc.commands.profile.result import Row, bound_of
from cnncalc.common.units import format_bytes, format_rate, significant
from cnncalc.graph.network import Graph
from cnncalc.render.document import UNKNOWN, Cell, Column, count_cell, share_cell, words

Figure = tuple[Cell, float | str | None]  # as shown, and as sorted


class Branch(NamedTuple):
    path: str
    name: str
    level: int  # counts from 1
    has_children: bool
    figures: list[Figure]


class Tree(NamedTuple):
    title: str
    columns: Sequence[Column]  # an optional one is left out on a phone
    branches: list[Branch]  # each followed by its children
    depth: int  # the levels that show at first


def _tree(
    title: str, graph: Graph, columns: Sequence[Column], figures: Callable[[Fold], list[Figure]], depth: int | None
) -> Tree:
    found: list[tuple[Fold, int, bool]] = []
    leaves: set[int] = set()
    level = 0
    while len(leaves) < len(graph.nodes):
        level += 1
        for fold in fold_layers(graph, level):
            if fold.start not in leaves:
                is_leaf = fold.stop - fold.start == 1 and graph.nodes[fold.start].name == fold.name
                leaves.update([fold.start] if is_leaf else [])
                found.append((fold, level, not is_leaf))
    found.sort(key=lambda entry: (entry[0].start, entry[1]))
    branches = [
        Branch(fold.name, fold.name.rpartition(".")[2], level, has_children, figures(fold))
        for fold, level, has_children in found
    ]
    levels = sorted(branch.level for branch in branches)
    fitting = max(levels[SCREEN] - 1, 1) if len(levels) > SCREEN else levels[-1]
    return Tree(title, [words("layer"), *columns], branches, depth or fitting)


def _macs(graph: Graph, fold: Fold) -> int | None:
    nodes = graph.nodes[fold.start : fold.stop]
    return sum(node.facts.macs for node in nodes) if all(node.op.is_counted for node in nodes) else None


def cost_tree(title: str, report: Report, depth: int | None) -> Tree:
    def figures(fold: Fold) -> list[Figure]:
        node, _, _, extent, is_global = report.layers[fold.stop - 1]
        is_known = report.fields[node.output].known
        params = sum(layer.params for layer in report.layers[fold.start : fold.stop])
        macs, whole = _macs(report.graph, fold), report.totals.macs
        share = share_cell(macs or 0, whole, whole) if report.complete else Cell(UNKNOWN)
        return [
            (Cell(fold.label), fold.label),
            (Cell(str(node.output.type)), node.output.type.elements),
            (field_cell(extent, is_global, is_known), extent and max(extent.span)),
            (stride_cell(extent, is_known), extent and max(extent.stride)),
            (count_cell(params), params),
            (count_cell(macs), macs),
            (share, macs),
        ]

    columns = [words("op", True), Column("output"), Column("field", is_optional=True)]
    columns += [Column("stride", is_optional=True), Column("params"), Column("MACs"), Column("share", is_optional=True)]
    return _tree(title, report.graph, columns, figures, depth)


def time_tree(row: Row, depth: int | None) -> Tree:
    graph, works, halves = row.report.graph, row.work("forward"), row.layer_times.values()
    whole = sum(half.whole_ms for half in halves)

    def figures(fold: Fold) -> list[Figure]:
        times = [sum(half.layers_ms[fold.start : fold.stop]) for half in halves]
        own, macs = works[fold.start : fold.stop], _macs(graph, fold)
        moved = sum(work.bytes for work in own)
        rate = 2e3 * macs / times[0] if macs and times[0] else None
        bound = bound_of(own, row.ceilings) if row.ceilings and macs is not None else None
        return [
            (Cell(fold.label), fold.label),
            *((Cell(significant(spent)), spent) for spent in times),
            (count_cell(macs), macs),
            (Cell(format_bytes(moved)), moved),
            (Cell(format_rate(rate).replace(" ", "") if rate else "-"), rate),
            (Cell(bound or "-"), bound),
            (share_cell(sum(times), whole, whole), sum(times)),
        ]

    columns = [words("op", True), *(Column(f"{name} ms") for name in row.layer_times)]
    columns += [Column(title, is_optional=True) for title in ("MACs", "bytes", "FLOP/s")]
    unattributed = significant(sum(half.unattributed_ms for half in halves))
    title = f"{row.title}, by layer, in eager mode: {significant(whole)} ms, of which {unattributed} ms unattributed"
    return _tree(title, graph, [*columns, words("bound", True), Column("share")], figures, depth)
