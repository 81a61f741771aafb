"""The view of an export in formats other than its own."""

from typing import Any

from cnncalc.commands.export.result import Export
from cnncalc.render.document import Document, Text


def document(export: Export) -> Document:
    return [Text(f"{export.name} as {export.format}: {len(export.text.splitlines()):,} lines.")]


def records(export: Export) -> list[dict[str, Any]]:
    return [{"model": export.name, "format": export.format, "text": export.text}]
