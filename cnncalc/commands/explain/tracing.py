"""Follows one unit back to the input a layer at a time, since each layer's border cuts off paths of its own.

Units are held as runs of neighbours, so that a field without gaps costs the same however wide it is.
"""

from collections.abc import Iterable, Iterator
from itertools import islice, product

from cnncalc.analysis.report import Report
from cnncalc.errors import LimitError
from cnncalc.graph.field import Field, Track
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import Op
from cnncalc.graph.ops.resize import Pad
from cnncalc.graph.reach import Interval, Reach
from cnncalc.graph.window import Sampling, padding_source

MAX_RUNS = 500_000  # in all the layers together
_MOST_BOXES = 16  # of one tensor

Box = dict[Track, list[Interval]]  # every unit that lies in these rows and in these columns


def units_along(tensor: Tensor, track: Track) -> int:
    return track.packing.size if track.packing else tensor.type.shape[track.axis]


def trace_back(report: Report, tensor: Tensor, unit: dict[Track, int]) -> dict[Track, list[Interval]]:
    """The pixels that reach a unit along each of its tracks, as runs in order."""
    starts = {track.input for track in unit}
    boxes = {tensor: [{track: [(at, at)] for track, at in unit.items() if track.input == start} for start in starts]}
    wraps, room = False, MAX_RUNS
    for node in reversed(report.graph.nodes):
        wanted = [box for output in node.outputs for box in boxes.pop(output, ())]
        mode = node.op.mode if isinstance(node.op, Pad) else node.op.settings.get("padding_mode", "zeros")
        for (n, source), box in product(enumerate(node.inputs), wanted):
            found: Box = {}
            for track, runs in box.items():
                if own := _twin(report.fields[source], track):
                    sampling = _sampling(report, node, n, own)
                    read = list(islice(_read(runs, sampling), room + 1)) if sampling else []
                    room -= len(read)
                    if room < 0:
                        message = f"the field of {tensor.name} has too many gaps"
                        raise LimitError(message, f"--at follows at most {MAX_RUNS:,} runs of units")
                    wraps |= mode != "zeros"
                    found[track] = _joined(_unpadded(read, units_along(source, own), mode))
            if found and all(found.values()):  # with no row, it reads no column either
                _add_box(boxes.setdefault(source, []), found)
    pixels = {
        track: _joined(run for box in boxes.get(report.graph.inputs[track.input], ()) for run in box.get(track, ()))
        for track in unit
    }
    if wraps:
        return pixels
    # Unlike this walk, the reach knows which channels a slice has dropped.
    return {track: list(_within(runs, *track.reach.at(unit[track]) or (0, -1))) for track, runs in pixels.items()}


def _add_box(boxes: list[Box], box: Box) -> None:
    """Paths stay apart unless together they fill a box: a border may yet cut off one's rows, and so its columns."""
    for other in boxes:
        if other.keys() == box.keys():
            union = {track: _joined([*box[track], *other[track]]) for track in box}
            is_filled = union in (box, other) or sum(box[track] != other[track] for track in box) == 1
            if is_filled or len(boxes) >= _MOST_BOXES:
                boxes.remove(other)
                return _add_box(boxes, union)
    return boxes.append(box)


def _twin(field: Field, track: Track) -> Track | None:
    return next((own for own in field.tracks if own[:2] == track[:2]), None)


def _sampling(report: Report, node: Node, n: int, track: Track) -> Sampling | None:
    """Which units of input `n` each unit of the output reads, along a track of that input."""
    op, inputs, output = node.op, node.facts.inputs, node.output.type
    if n == 0 and track.axis >= 2 and (samplings := op.samplings(inputs)):
        return samplings[track.axis - 2]
    is_aligned = inputs[n].shape[2:] == output.shape[2:] and track.axis >= 2 and not track.packing
    if (n == 0 and type(op).field is Op.field) or (op.kind == "merge" and is_aligned):
        return Sampling.shift(0)
    # The op's own rule for fields, asked as if this input were the image.
    fields = [Field()] * len(inputs)
    fields[n] = Field(tuple(own._replace(reach=Reach()) for own in report.fields[node.inputs[n]].tracks))
    local = _twin(op.field(fields, inputs, output), track)
    return _as_sampling(local.reach) if local else None


def _as_sampling(reach: Reach) -> Sampling:
    return Sampling(reach.step, tuple(range(seen[0], seen[1] + 1) if seen else range(0) for seen in reach.intervals))


def _read(runs: list[Interval], sampling: Sampling) -> Iterator[Interval]:
    step, taps = sampling
    for first, last in runs:
        for unit in range(first, last + 1)[: len(taps)]:  # one of each phase
            turn, phase = divmod(unit, len(taps))
            turns = (last - unit) // len(taps) + 1
            yield from _sums(range(turn * step, (turn + turns) * step, step), taps[phase])


def _sums(a: range, b: range) -> Iterable[Interval]:
    """Each number of one plus each of the other."""
    if not b:
        return ()
    for run, starts in (a, b), (b, a):
        if run.step == 1 and run.stop - run.start >= starts.step:
            return [(run[0] + starts[0], run[-1] + starts[-1])]
    run, starts = (a, b) if a.step == 1 else (b, a)
    if run.step == 1:
        return ((start + run[0], start + run[-1]) for start in starts)
    return ((x + y, x + y) for x in a for y in b)


def _unpadded(runs: list[Interval], size: int, mode: str) -> Iterator[Interval]:
    """What lies in the padding stands for the units that it was copied from, if any."""
    yield from _within(runs, 0, size - 1)
    for first, last in runs if mode != "zeros" else ():
        for ends in (first, min(last, -1)), (max(first, size), last):
            if ends[0] <= ends[1]:
                sources = [padding_source(unit, size, mode) or 0 for unit in ends]
                yield min(sources), max(sources)


def _within(runs: list[Interval], low: int, high: int) -> Iterator[Interval]:
    return ((max(first, low), min(last, high)) for first, last in runs if max(first, low) <= min(last, high))


def _joined(runs: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for first, last in sorted(runs):
        if joined and first <= joined[-1][1] + 1:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined
