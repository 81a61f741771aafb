"""A built module gets its weights from the op's settings and from PyTorch, and not from `Op.weights`."""

from math import prod

import pytest

from cnncalc.graph.network import Graph
from cnncalc.graph.ops import SPEC_OPS
from cnncalc.resolve import resolve
from cnncalc.runtime.build import Network
from cnncalc.writers.modules import module_for
from tests.support.pytorch_cases import CASES
from tests.support.random_layers import valid_reports


def assert_weights_are_independent(graph: Graph, monkeypatch):
    with monkeypatch.context() as patch:
        for node in graph.nodes:
            patch.setattr(type(node.op), "weights", lambda *_: pytest.fail("the module was made from Op.weights"))
        for node in graph.nodes:
            module_for(node)
    module = Network(graph)
    for node in graph.nodes:
        state = module.get_submodule(node.name).state_dict()
        state.pop("num_batches_tracked", None)
        listed = {weight.name: prod(weight.shape) for weight in node.facts.weights}
        assert {name: tensor.numel() for name, tensor in state.items()} == listed


@pytest.mark.parametrize("name", SPEC_OPS)
def test_spec_ops(name, monkeypatch):
    for report in valid_reports(name, wanted=4).values():
        assert_weights_are_independent(report.graph, monkeypatch)


@pytest.mark.parametrize("name", ["lstm", "gru", "lstm cell", "embedding", "unused", "addmm"])
def test_imported_ops(name, monkeypatch):
    make, input, _ = CASES[name]
    assert_weights_are_independent(resolve(make(), input).graph(2), monkeypatch)
