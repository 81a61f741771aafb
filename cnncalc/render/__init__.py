"""Results to text. Each result has a view: a module here with `document` for people and `records` for CSV."""

from importlib import import_module
from typing import Any

from cnncalc.errors import unknown
from cnncalc.render.document import Document
from cnncalc.render.result import Result

FORMATS = ("table", "json", "csv", "markdown", "latex", "html")


def document_of(result: Result, **options: Any) -> Document:
    document: Document = import_module(f"cnncalc.commands.{result.view}.view").document(result, **options)
    return document


def render(result: Result, format: str, width: int = 80, **options: Any) -> str:
    if format == "table":
        from cnncalc.render.terminal import to_text

        return to_text(document_of(result, **options), width)
    if format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if format == "html":
        from cnncalc.render.page import to_page

        return to_page(result, **options)
    from cnncalc.render import formats

    if format == "json":
        return formats.to_json(result.to_dict())
    if format == "csv":
        return formats.to_csv(import_module(f"cnncalc.commands.{result.view}.view").records(result, **options))
    return (formats.to_markdown if format == "markdown" else formats.to_latex)(document_of(result, **options))
