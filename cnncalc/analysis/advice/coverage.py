"""Which rows and columns of each tensor are read, followed back from the units that are wanted.

Axes are followed one by one, and an op that cannot be followed reads everything. So a unit may count as read when it
is not, but never the other way round.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

from cnncalc.graph.field import Field
from cnncalc.graph.network import Node, Tensor
from cnncalc.graph.op import Facts
from cnncalc.graph.ops.conv import ConvTranspose
from cnncalc.graph.ops.merge import Concat, Elementwise
from cnncalc.graph.ops.resize import Pad, Upsample
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.graph.window import Sampling

MAX_UNITS = 2**22

# By axis, a mask whose bit n is set if unit n is read. An axis that is left out is read in full.
Coverage = dict[int, int]


def everything(size: int) -> int:
    return (1 << size) - 1


def trace_back(
    nodes: Sequence[Node], wanted: Mapping[Tensor, Coverage], filled: Collection[Node] = ()
) -> dict[Tensor, Coverage]:
    """What every path from `wanted` reads. The `filled` layers read between their dilated taps too."""
    found = dict(wanted)
    for node in reversed(nodes):
        if any(tensor in found for tensor in node.outputs):
            for index, tensor in enumerate(node.reads):
                read = read_by(node, found.get(node.output, {}), index, node in filled)
                if (known := found.get(tensor)) is not None:
                    read = {axis: mask | known[axis] for axis, mask in read.items() if axis in known}
                found[tensor] = read
    return found


def read_by(node: Node, wanted: Coverage, index: int = 0, filled: bool = False) -> Coverage:
    """What a node reads of one input to give the `wanted` part of its output."""
    op = node.op
    if index >= len(node.inputs) or len(node.outputs) > 1 or not (wanted or isinstance(op, Sliding)):
        return {}
    mode = op.mode if isinstance(op, Pad) else "replicate" if isinstance(op, Upsample) else "zeros"
    mode = op.settings.get("padding_mode", mode)
    read = {}
    for axis, output_axis, sampling in _samplings(node.facts, index, filled):
        size, output_size = node.inputs[index].type.shape[axis], node.output.type.shape[output_axis]
        farthest = max((abs(end) for taps in sampling.taps if taps for end in (taps[0], taps[-1])), default=0)
        if max(size, farthest, output_size, output_size // len(sampling.taps) * sampling.step) <= MAX_UNITS:
            mask = _sample(wanted.get(output_axis, everything(output_size)), sampling, size, mode)
            if mask != everything(size):
                read[axis] = mask
    return read


def _samplings(facts: Facts, index: int, filled: bool) -> Iterator[tuple[int, int, Sampling]]:
    """An axis of the input, the axis of the output that runs along it, and how the one reads the other."""
    op, source = facts.op, facts.inputs[index]
    if isinstance(op, Sliding):
        for axis, window in enumerate(op.windows(source), 2):
            if filled:
                window = window._replace(kernel=window.span, dilation=1)
            if sampling := window.transposed_sampling() if isinstance(op, ConvTranspose) else window.sampling():
                yield axis, axis, sampling
    elif len(facts.inputs) == 1 or isinstance(op, Elementwise | Concat):
        # The op's own rule for receptive fields says what it reads, when its input is taken as the image.
        probe = Field.of_input(0, source)
        fields = [probe if n == index else Field() for n in range(len(facts.inputs))]
        field = op.field(fields, facts.inputs, facts.outputs[0])
        for track in () if field.is_global else field.tracks:
            if not track.packing:
                taps = tuple(range(seen[0], seen[1] + 1) if seen else range(0) for seen in track.reach.intervals)
                yield probe.tracks[track.input_axis].axis, track.axis, Sampling(track.reach.step, taps)


@lru_cache(maxsize=256)
def _sample(wanted: int, sampling: Sampling, size: int, mode: str) -> int:
    lead = -min([0, *(taps.start for taps in sampling.taps if taps)])  # room for the padding in front
    units, read = f"{wanted:b}"[::-1], 0
    for phase, taps in enumerate(sampling.taps):
        if taps and (own := units[phase :: len(sampling.taps)]):
            starts = int(("0" * (sampling.step - 1)).join(own)[::-1], 2)
            read |= _repeat(starts, len(taps), taps.step) << (taps.start + lead)
    inside = read >> lead & everything(size)
    if mode != "zeros":
        before = (unit - lead for unit in _units(read & everything(lead)))
        after = (unit + size for unit in _units(read >> (lead + size)))
        for unit in (*before, *after):
            inside |= 1 << _copied_from(unit, size, mode)
    return inside


def _repeat(mask: int, count: int, gap: int) -> int:
    """`count` copies of a mask, `gap` apart, by doubling."""
    done = 1
    while done < count:
        more = min(done, count - done)
        mask |= mask << more * gap
        done += more
    return mask


def _units(mask: int) -> Iterable[int]:
    return (unit for unit, bit in enumerate(f"{mask:b}"[::-1]) if bit == "1")


def _copied_from(unit: int, size: int, mode: str) -> int:
    """The unit of the map that a unit of its padding repeats."""
    if mode == "circular":
        return unit % size
    if mode == "reflect":
        unit = -unit if unit < 0 else 2 * (size - 1) - unit
    return min(max(unit, 0), size - 1)
