"""What a command puts on its HTML page: a document, and tables that unfold as trees."""

from collections.abc import Sequence
from typing import NamedTuple

from cnncalc.render.document import Cell, Column, Document, Text

Figure = tuple[Cell, float | str | None]  # as shown, and as sorted


class Branch(NamedTuple):
    path: str
    name: str
    level: int  # counts from 1
    has_children: bool
    figures: list[Figure]


class Tree(NamedTuple):
    title: str
    columns: Sequence[Column]  # an optional one is left out on a phone
    branches: list[Branch]  # each followed by its children
    depth: int  # the levels that show at first


class Page(NamedTuple):
    document: Document
    trees: Sequence[Tree] = ()
    title: str | None = None

    def titled(self, otherwise: str) -> "Page":
        """A page with no title takes the heading that its document starts with."""
        if self.title:
            return self
        if self.document and isinstance(first := self.document[0], Text) and first.is_heading:
            return Page(self.document[1:], self.trees, first.text)
        return self._replace(title=otherwise)
