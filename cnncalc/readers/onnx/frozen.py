"""Sizes that an exporter wrote into the file as constants, carried over to inputs of other sizes."""

from collections.abc import Sequence
from fractions import Fraction
from math import prod

from cnncalc.graph.tensor import Shape


def thaw(wanted: Sequence[int], old: Shape, new: Shape, source: Shape, batches: tuple[int, int]) -> list[int]:
    """The shape for `source` that does what `wanted` did in the export, where it took `old` to `new`.

    Axes that it left alone are left alone. `batches` are that of the export, and that of this pass.
    """
    most = min(len(old), len(new))
    front = next((n for n in range(most) if old[n] != new[n]), most)
    back = next((n for n in range(most - front) if old[-1 - n] != new[-1 - n]), most - front)
    middle = list(wanted[front : len(wanted) - back])
    changed = [axis for axis in range(len(old)) if source[axis] != old[axis]]
    growth = Fraction(batches[1], batches[0])
    if len(changed) == 1 and source[changed[0]] == old[changed[0]] * growth and new:
        holder = _batch_holder(old, changed[0], new, batches[0])
        return [int(size * growth) if axis == holder else size for axis, size in enumerate(new)]
    if len(middle) == 1 and middle != [1]:
        middle = [-1]
    return [*source[:front], *middle, *source[len(source) - back :]]


def _batch_holder(old: Shape, axis: int, new: Shape, batch: int) -> int:
    """The axis of `new` that holds the batch, which `old` has in `axis`, alone or merged with heads or windows."""
    first, last = prod(old[:axis]), prod(old[: axis + 1])
    starts = [prod(new[:n]) for n in range(len(new))]
    for n, start in enumerate(starts):
        if new[n] == batch and first <= start and start * batch <= last:
            return n
    holder = next((n for n, start in enumerate(starts) if start * new[n] > first), len(new) - 1)
    is_channels = holder == len(new) - 1 and holder > 0 and starts[holder] == last
    return holder - 1 if is_channels else holder
