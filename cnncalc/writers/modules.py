"""The PyTorch module of a node. Building and exporting both follow it."""

from cnncalc.errors import Error
from cnncalc.graph.network import Node
from cnncalc.graph.recipe import Module


def find_module(node: Node, in_place: bool = False) -> Module | None:
    module = node.op.torch_module(node.facts.inputs)
    if module and node.op.can_overwrite_input:
        kwargs, defaults = {**module.kwargs, "inplace": in_place}, {**module.defaults, "inplace": False}
        return module._replace(kwargs=kwargs, defaults=defaults)
    return module


def module_for(node: Node, in_place: bool = False) -> Module:
    if module := find_module(node, in_place):
        return module
    raise Error(
        f"{node.name} cannot be built: there is no PyTorch module for {node.describe()}",
        "shapes, compare, check and estimate work without building it",
    )
