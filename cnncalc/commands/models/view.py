"""The view of `cnncalc models`."""

from typing import Any

from cnncalc.commands.models.result import Catalog
from cnncalc.render.document import Column, Document, Table, Text, heading, words


def document(catalog: Catalog) -> Document:
    models = [[entry.name, str(entry.year), entry.description] for entry in catalog.sections["models"]]
    parts: Document = [heading("Models"), Table([words("name"), Column("year"), words("description")], models)]
    for section in "blocks", "layers":
        rows = [[entry.name, entry.description] for entry in catalog.sections[section]]
        parts += [heading(section.title()), Table([words("name"), words("description")], rows)]
    return [*parts, Text("cnncalc models NAME prints the YAML of any of these, with its arguments.", "dim")]


def records(catalog: Catalog) -> list[dict[str, Any]]:
    return [
        {"kind": section.removesuffix("s"), **entry._asdict(), "args": list(entry.args)}
        for section, entries in catalog.sections.items()
        for entry in entries
    ]
