"""Grids of exact numbers: as aligned text in a terminal, and as matrices where mathematics can be typeset."""

from collections.abc import Sequence

from cnncalc.commands.convolve.grids import Grid, Number
from cnncalc.render.document import Column, Document, Table

Titled = tuple[str, Grid]

_ENDLESS_PLACES = 4
_ROOM = 78
_GAP = "  "


def format_number(value: Number) -> str:
    """Every digit. A decimal that never ends is cut after a few, and says so: 0.3333..."""
    numerator, denominator = abs(value.numerator), value.denominator
    places = denominator.bit_length()  # enough for any decimal that ends
    is_endless = 10**places % denominator != 0
    if is_endless:
        places = _ENDLESS_PLACES + max(len(str(denominator)) - len(str(numerator)) - 1, 0)
    whole, digits = divmod(numerator * 10**places // denominator, 10**places)
    text = f"{whole}.{digits:0{places}}"
    return "-" * (value < 0) + (text + "..." if is_endless else text.rstrip("0").rstrip("."))


def side_by_side(grids: Sequence[Titled]) -> Document:
    """As many in a row as fit. A grid that is too wide by itself gets numbered rows and columns, and can be split."""
    rows: list[list[Titled]] = [[]]
    for titled in grids:
        if rows[-1] and sum(map(_width, (*rows[-1], titled))) > _ROOM:
            rows.append([])
        rows[-1].append(titled)
    return [_numbered(*row[0]) if _width(row[0]) > _ROOM else _table(row) for row in rows]


def product_table(grids: Sequence[Titled]) -> Table:
    """Two grids, and their product value by value."""
    return _table(grids, (("*", r"\odot"), ("=", "=")))


def _texts(grid: Grid) -> list[list[str]]:
    return [list(map(format_number, line)) for line in grid]


def _lines(grid: Grid) -> list[str]:
    texts = _texts(grid)
    widths = [max(map(len, column)) for column in zip(*texts)]
    return [f"[{_GAP.join(map(str.rjust, line, widths))}]" for line in texts]


def _width(titled: Titled) -> int:
    return max(len(titled[0]), len(_lines(titled[1])[0])) + len(_GAP)


def _table(grids: Sequence[Titled], signs: Sequence[tuple[str, str]] = ()) -> Table:
    """It starts with an empty column, which is what a narrow terminal repeats when it splits a table."""
    height = len(grids[0][1])
    columns, cells, math = [Column("")], [[""] * height], []
    for index, (title, grid) in enumerate(grids):
        if index and signs:
            sign, latex = signs[index - 1]
            columns.append(Column(""))
            cells.append([sign * (row == height // 2) for row in range(height)])
            math.append(latex)
        elif index:
            math.append(r"\quad\allowbreak")
        columns.append(Column(title, stays_with_previous=bool(index and signs)))
        cells.append(_lines(grid))
        math.append(_matrix(title, grid))
    return Table(columns, list(zip(*cells)), "\n".join(math))


def _numbered(title: str, grid: Grid) -> Table:
    columns = [Column(title), *(Column(str(index)) for index in range(len(grid[0])))]
    return Table(columns, [[str(index), *line] for index, line in enumerate(_texts(grid))], _matrix(title, grid))


def _matrix(title: str, grid: Grid) -> str:
    body = r" \\ ".join(" & ".join(line) for line in _texts(grid)).replace("...", r"\ldots")
    matrix = rf"\left[\begin{{array}}{{{'r' * len(grid[0])}}} {body} \end{{array}}\right]"
    return rf"\begin{{array}}{{c}} \mbox{{{title}}} \\ {matrix} \end{{array}}" if title else matrix
