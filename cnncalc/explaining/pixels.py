"""Which input pixels one unit sees."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cnncalc.analysis.fields import extent_of
from cnncalc.analysis.report import Report
from cnncalc.errors import Error, LimitError
from cnncalc.explaining.fields import GLOBAL_NOTE, why_no_field
from cnncalc.explaining.steps import Section, Step
from cnncalc.explaining.term import Term, named
from cnncalc.graph.field import Field, Track
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import Op
from cnncalc.graph.ops.conv import ConvTranspose
from cnncalc.graph.ops.resize import Pad
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.graph.reach import Interval, Reach
from cnncalc.graph.tensor import SPATIAL, format_sizes
from cnncalc.graph.window import padding_source

MAX_SPAN = 1_000_000
_WORDS = {1: ("position",), 2: ("row", "column"), 3: ("plane", "row", "column")}
_USAGE = {1: "one number", 2: "ROW,COL", 3: "PLANE,ROW,COL"}


class Seen(NamedTuple):
    """Along one spatial axis of one input. Pixels count from 0, and both ends are included."""

    input: str
    axis: int
    unbounded: Interval | None  # as if the image had no border
    pixels: Interval | None  # the first and last that really reach the unit
    pixel_count: int  # fewer than lie between those, where dilation or a stride leaves gaps


class Sight(NamedTuple):
    layer: str
    unit: tuple[int, ...]
    is_global: bool
    axes: list[Seen]
    section: Section

    def to_dict(self) -> dict[str, Any]:
        axes = [
            {key: list(value) if isinstance(value, tuple) else value for key, value in seen._asdict().items()}
            for seen in self.axes
        ]
        return {"layer": self.layer, "unit": list(self.unit), "global": self.is_global, "axes": axes}


def sight_of(report: Report, tensor: Tensor, unit: tuple[int, ...]) -> Sight:
    field = report.fields[tensor]
    if not extent_of(tensor, field):
        earlier = report.field_tensor if report.extent else None
        raise Error(
            f"--at needs a layer with a local field, but that of {tensor.name} is {why_no_field(field)}",
            f"name another layer, such as {earlier.name}" if earlier else None,
        )
    grid = dict(sorted({_place(track): _size(tensor, track) for track in field.tracks}.items()))
    if len(unit) != len(grid) or any(not 0 <= index < size for index, size in zip(unit, grid.values())):
        raise Error(
            f"{tensor.name} has {format_sizes(grid.values())} units, and none at {','.join(map(str, unit))}",
            f"give {_USAGE.get(len(grid), 'a number for each axis')}, from {','.join('0' * len(grid))} "
            f"to {','.join(str(size - 1) for size in grid.values())}",
        )
    indices = dict(zip(grid, unit))
    found = {track: _pixels(report, tensor, track, indices[_place(track)]) for track in field.tracks}
    unseen = {track.input for track, pixels in found.items() if not pixels}  # with no row, it sees no column either
    axes, steps = [], []
    for track in field.tracks:
        source, index = report.graph.inputs[track.input], indices[_place(track)]
        pixels = set() if track.input in unseen else found[track]
        ends = (min(pixels), max(pixels)) if pixels else None
        axes.append(Seen(source.name, track.input_axis, track.reach.at(index), ends, len(pixels)))
        steps += _steps(axes[-1], source, track.reach, index, len(report.graph.inputs) > 1)
    if field.is_global:
        steps.append(Step("global", "Besides these", None, GLOBAL_NOTE))
    section = Section(tensor.name, "unit", f"what the unit at {','.join(map(str, unit))} sees", steps)
    return Sight(tensor.name, unit, field.is_global, axes, section)


def _place(track: Track) -> tuple[int, int]:
    """Orders the axes of the grid, also where several are packed into one axis of tokens."""
    return track.axis, -track.packing.inner if track.packing else 0


def _size(tensor: Tensor, track: Track) -> int:
    return track.packing.size if track.packing else tensor.type.shape[track.axis]


def _twin(field: Field, track: Track) -> Track | None:
    return next((own for own in field.tracks if own[:2] == track[:2]), None)


def _pixels(report: Report, tensor: Tensor, track: Track, index: int) -> set[int]:
    """Follows the unit back a layer at a time, since each layer's border cuts off paths of its own."""
    if max(track.reach.spans) > MAX_SPAN:
        raise LimitError(f"the field of {tensor.name} spans more than {MAX_SPAN:,} pixels, which is the limit for --at")
    units, wraps = {tensor: {index}}, False
    for node in reversed(report.graph.nodes):
        wanted = set[int]().union(*[units.pop(output, ()) for output in node.outputs])
        for n, source in enumerate(node.inputs if wanted else ()):
            if own := _twin(report.fields[source], track):
                if n == 0 and type(node.op).field is Op.field:  # it works on each position by itself, as most layers do
                    units.setdefault(source, set()).update(wanted)
                    continue
                mode = node.op.mode if isinstance(node.op, Pad) else node.op.settings.get("padding_mode", "zeros")
                wraps |= mode != "zeros"
                size = _size(source, own)
                read = {padding_source(unit, size, mode) for unit in _reads(report, node, n, own, wanted)}
                units.setdefault(source, set()).update(unit for unit in read if unit is not None)
    pixels = units.get(report.graph.inputs[track.input], set())
    # Unlike this walk, the reach knows which channels a slice has dropped.
    first, last = track.reach.at(index) or (0, -1)
    return pixels if wraps else {pixel for pixel in pixels if first <= pixel <= last}


def _reads(report: Report, node: Node, n: int, track: Track, units: set[int]) -> Iterable[int]:
    """The units of input `n` that those of the output read along a track, with those in the padding."""
    op, inputs, outputs = node.facts[:3]
    if isinstance(op, Sliding) and track.axis >= 2:
        window = op.windows(inputs[0])[track.axis - 2]
        sampling = window.transposed_sampling() if isinstance(op, ConvTranspose) else window.sampling()
        assert sampling
        step, taps = sampling
        return {tap + unit // len(taps) * step for unit in units for tap in taps[unit % len(taps)]}
    # The op's own rule for fields, asked as if this input were the image.
    fields = [Field()] * len(inputs)
    fields[n] = Field(tuple(own._replace(reach=Reach()) for own in report.fields[node.inputs[n]].tracks))
    local = _twin(op.field(fields, inputs, outputs[0]), track)
    intervals = filter(None, map(local.reach.at, units)) if local else ()
    return {unit for first, last in intervals for unit in range(first, last + 1)}


def _steps(seen: Seen, source: Tensor, reach: Reach, index: int, names_input: bool) -> list[Step]:
    sizes = [source.type.shape[axis] for axis in source.type.axes(SPATIAL)]
    word = _WORDS[len(sizes)][seen.axis] if len(sizes) in _WORDS else f"axis {seen.axis} position"
    ending, axes = f" of {source.name}" * names_input, (seen.axis,)
    steps = []
    for end, pixel, start in zip(("first", "last"), seen.unbounded or (), reach.at(0) or (0, 0)):
        term = Term(pixel)
        if reach.period == 1:
            moved = named(reach.step, "", "output stride") * named(index, "", "index of the unit")
            term = moved + (named(abs(start), "", "") * (1 if start > 0 else -1) if start else 0)
        steps.append(Step(end, f"{end.title()} {word}{ending}", term, axes=axes))
    return [*steps, Step("pixels", f"{word.title()}s seen{ending}", None, _verdict(seen), axes)]


def _verdict(seen: Seen) -> str:
    if not (seen.pixels and seen.unbounded):
        return "none: no pixel reaches this unit"
    first, last = seen.pixels
    text = f"{first} to {last}" if last > first else str(first)
    if seen.pixel_count <= last - first:
        text += f", with gaps ({seen.pixel_count:,} of those {last - first + 1:,})"
    cuts = {"before": first - seen.unbounded[0], "after": seen.unbounded[1] - last}
    if cut := " and ".join(f"{count:,} {side}" for side, count in cuts.items() if count > 0):
        return f"{text}; the border cuts off {cut}"
    return text
