"""The result of `cnncalc models`: the built-in models, blocks and layers."""

from copy import deepcopy
from dataclasses import MISSING
from typing import Any, NamedTuple

from cnncalc.graph.ops import SPEC_OPS
from cnncalc.render.result import SCHEMA, Result
from cnncalc.spec.definitions import Block
from cnncalc.spec.loading import builtin_blocks, zoo_models
from cnncalc.spec.primitives import Primitive, primitive
from cnncalc.spec.values import show
from cnncalc.spec.yaml_tree import flow_text


class Entry(NamedTuple):
    name: str
    description: str
    args: dict[str, str]  # with their defaults, as they would be typed
    paper: str | None = None
    year: int | None = None


def _block_entry(block: Block) -> Entry:
    about, args = block.about, {name: flow_text(item) for name, item in block.default_items.items()}
    return Entry(block.name, about["description"], args, about.get("paper"), int(about.get("year", 0)) or None)


def layer_entry(layer: Primitive) -> Entry:
    args = {}
    for name in layer.parameters:
        default = layer.fields[name].default if name in layer.fields else None
        args[name] = "required" if default is MISSING else show(default[0] if isinstance(default, tuple) else default)
    return Entry(layer.name, layer.description, args)


class Catalog(Result):
    def __init__(self) -> None:
        self.sections = {
            "models": [_block_entry(variant.model) for variant in zoo_models().values()],
            "blocks": list(map(_block_entry, builtin_blocks())),
            "layers": [layer_entry(primitive(name)) for name in SPEC_OPS],
        }

    def to_dict(self) -> dict[str, Any]:
        return {"schema": SCHEMA} | {
            name: [deepcopy(entry._asdict()) for entry in entries] for name, entries in self.sections.items()
        }
