"""JSON, CSV, Markdown and LaTeX. In each, the user's names stay plain text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cnncalc.common.text import printable
from cnncalc.graph.tensor import format_sizes
from cnncalc.render.document import Cell, Column, Document, Table, as_cell

# An underscore inside a word is no markup, and escaping it would only clutter names.
_MARKDOWN_SPECIAL = re.compile(r"[\\`*\[\]|~$#!&<>]|(?<![^\W_])_|_(?![^\W_])")
_MARKDOWN_LIVE = re.compile(r"@|(?<=www)\.|:(?=//)")  # would mention someone, or make a link
_LATEX_SPECIAL = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "[": "{[}", "]": "{]}", "*": "{*}"}
)
_LATEX_LINE, _LATEX_GAP, _NARROWEST_PROSE = 66, 2.8, 14  # characters, with a margin, on the page of a plain article
_FORMULA_SHARE = 0.68


def to_json(data: Mapping[str, Any]) -> str:
    """Indented down to the records, each of which takes one line: easy to read, to grep and to diff."""
    return _indented(data, "") + "\n"


def _indented(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and (not indent or any(map(_holds_records, value.values()))):
        parts = [f"{inner}{json.dumps(key)}: {_indented(part, inner)}" for key, part in value.items()]
        return "{\n" + ",\n".join(parts) + f"\n{indent}}}"
    if isinstance(value, list) and _holds_records(value):
        return "[\n" + ",\n".join(inner + _indented(part, inner) for part in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)


def _holds_records(value: Any) -> bool:
    return bool(value) and (isinstance(value, dict) or (isinstance(value, list) and isinstance(value[0], dict)))


def to_csv(records: Iterable[Mapping[str, Any]]) -> str:
    rows = [{key: _csv_value(value) for key, value in record.items()} for record in records]
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _csv_value(value: object) -> object:
    if isinstance(value, list | tuple):
        value = " ".join(value) if all(isinstance(part, str) for part in value) else format_sizes(value)
    if isinstance(value, str):  # a spreadsheet would run these as formulas
        return "'" + printable(value) if value.lstrip().startswith(("=", "+", "-", "@")) else printable(value)
    return str(value).lower() if isinstance(value, bool) else value


def _markdown(text: str) -> str:
    escaped = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text)).replace("\\<", "&lt;")
    return _MARKDOWN_LIVE.sub("\\g<0>&#8203;", escaped)


def _markdown_cell(cell: Cell) -> str:
    return f"`{cell.text}`" if cell.math else _markdown(cell.text)


def to_markdown(document: Document) -> str:
    parts = []
    for part in document:
        if not isinstance(part, Table):
            text = _markdown(part.text)
            parts.append(f"### {text}" if part.is_heading else f"**{text}**" if "bold" in part.style else text)
            continue
        if part.math:
            parts.append(f"```math\n{part.math}\n```")
            continue
        rows = [[_markdown(column.title) for column in part.columns]]
        rows.append(["---:" if column.is_figure else ":---" for column in part.columns])
        for row in part.rows:
            cells = [(_markdown_cell(cell), "bold" in cell.style) for cell in map(as_cell, row)]
            rows.append([f"**{text}**" if text and is_bold else text for text, is_bold in cells])
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX_SPECIAL)


def _latex_cell(cell: Cell) -> str:
    return rf"$\displaystyle {cell.math}$" if cell.math else _latex(cell.text)


def to_latex(document: Document) -> str:
    """A fragment that needs no package."""
    parts = []
    for part in document:
        if not isinstance(part, Table):
            parts.append(
                rf"\noindent\textbf{{{_latex(part.text)}}}" if part.is_heading else rf"\noindent {_latex(part.text)}"
            )
            continue
        if part.math:
            parts.append(rf"\begin{{flushleft}}${part.math}$\end{{flushleft}}")
            continue
        parts.append(_latex_table(part))
    return "\n\n".join(parts) + "\n"


def _latex_table(table: Table) -> str:
    titles = [Cell(column.title) for column in table.columns]
    rows = [list(map(as_cell, row)) for row in table.rows]
    shares = _wrapped_columns(table.columns, [titles, *rows])
    ending = r" \tabularnewline" if shares else r" \\"  # \raggedright gives \\ another meaning
    gap = r" \noalign{\smallskip}" * any(row[-1].math for row in rows)  # a fraction needs room

    def line(cells: list[Cell]) -> str:
        return (
            " & ".join(r"\raggedright " * (index in shares) + _latex_cell(c) for index, c in enumerate(cells)) + ending
        )

    alignment = "".join(
        rf"p{{{shares[index]:.2f}\linewidth}}" if index in shares else "r" if column.is_figure else "l"
        for index, column in enumerate(table.columns)
    )
    lines = [rf"\noindent\begin{{tabular}}{{{alignment}}}", r"\hline"]
    if any(title.text for title in titles):
        lines += [line(titles), r"\hline"]
    return "\n".join([*lines, *(line(row) + gap for row in rows), r"\hline", r"\end{tabular}"])


def _wrapped_columns(columns: Sequence[Column], rows: list[list[Cell]]) -> dict[int, float]:
    """The share of the line for each column of formulas, or of prose that would run off the page."""
    texts = [[row[index].text for row in rows if index < len(row)] for index in range(len(columns))]
    widths = {index: float(max(map(len, cells))) for index, cells in enumerate(texts)}
    shares = {}
    if any(row[-1].math for row in rows):
        shares[len(columns) - 1] = _FORMULA_SHARE
        widths[len(columns) - 1] = _FORMULA_SHARE * _LATEX_LINE
    least = {
        index: max([_NARROWEST_PROSE, *(len(word) for text in texts[index] for word in text.split())])
        for index, column in enumerate(columns)
        if not column.is_figure and index not in shares
    }
    spare = {index: widths[index] - width for index, width in least.items() if widths[index] > width}
    excess = sum(widths.values()) + _LATEX_GAP * len(columns) - _LATEX_LINE
    if excess > 0 and spare:
        given_up = min(excess / sum(spare.values()), 1)
        shares |= {index: (widths[index] - given_up * slack) / _LATEX_LINE for index, slack in spare.items()}
    return shares
