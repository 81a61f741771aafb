"""The longest common subsequence of two lists. difflib takes cubic time on lists as repetitive as networks are."""

from collections.abc import Hashable, Iterator, Sequence

_MOST_BITS = 2**29


def common_positions(a: Sequence[Hashable], b: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """Pairs of positions with equal items, in order. Of several ways to match, it takes the earliest."""
    if len(a) * len(b) > _MOST_BITS:  # halves may match a little less, but fit in memory
        i, j = len(a) // 2, len(b) // 2
        yield from common_positions(a[:i], b[:j])
        yield from ((i + x, j + y) for x, y in common_positions(a[i:], b[j:]))
        return
    # Each row of the usual table, filled from the ends of the lists, is one integer: a bit is set where leaving out
    # that item of b loses no match.
    masks: dict[Hashable, int] = {}
    for bit, item in enumerate(reversed(b)):
        masks[item] = masks.get(item, 0) | 1 << bit
    row = ones = (1 << len(b)) - 1
    rows = []
    for item in reversed(a):
        matches = row & masks.get(item, 0)
        rows.append(row := ((row + matches) | (row - matches)) & ones)
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] == b[j]:
            yield i, j
            i, j = i + 1, j + 1
        elif rows[len(a) - 1 - i] >> (len(b) - 1 - j) & 1:
            j += 1
        else:
            i += 1
