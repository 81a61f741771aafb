import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

import cnncalc
from cnncalc.analysis.lcs import common_positions

CONV = {"conv": {"out": 8, "kernel": 3, "padding": 1}}
OLD = [CONV, "relu", CONV, CONV, "relu", CONV, "relu"]


def changes(old, new):
    result = cnncalc.diff([{"input": "8x10x10", "layers": layers} for layers in (old, new)]).to_dict()
    return [(change["change"], change["name"], change["params"], change["macs"]) for change in result["diff"]]


def test_one_inserted_layer_is_one_change_wherever_it_goes():
    for position in range(len(OLD) + 1):
        new = [*OLD[:position], "relu", *OLD[position:]]
        assert [change[0] for change in changes(OLD, new)] == ["added"]
        assert [change[0] for change in changes(new, OLD)] == ["removed"]
    assert changes(OLD, [*OLD[:3], "relu", *OLD[3:]]) == [("added", "relu2", 0, 0)]


def test_a_changed_layer_carries_its_cost():
    new = [*OLD[:3], {"conv": {"out": 8, "kernel": 5, "padding": 2}}, *OLD[4:], "tanh"]
    assert changes(OLD, new) == [("changed", "conv3", 64 * 16, 64 * 16 * 100), ("added", "tanh1", 0, 0)]


def test_a_new_spelling_or_name_is_no_change():
    assert changes([CONV], [{"Conv2D": {"filters": 8, "kernel_size": [3, 3], "padding": "same", "name": "x"}}]) == []


def test_an_added_block_is_found_in_its_own_stage():
    result = cnncalc.diff(["resnet50", "resnet50(depths=[3, 4, 7, 3])"])
    assert {(pair.change, pair.layer.name[:8]) for pair in result.changes} == {("added", "stage3.6")}
    assert sum(pair.macs for pair in result.changes) == 14 * 14 * (2 * 1024 * 256 + 9 * 256 * 256)


def test_a_change_of_width_adds_and_removes_nothing():
    def chain(*widths):
        return [{"conv": {"out": width, "kernel": 1, "act": "relu"}} for width in widths]

    assert {change[0] for change in changes(chain(8, 16, 32, 64), chain(16, 32, 64, 128))} == {"changed"}


def test_a_skip_from_another_layer_is_a_change():
    def skip_from(name, *inserted):
        return [{"relu": {"name": "a"}}, {"tanh": {"name": "b"}}, CONV, *inserted, {"add": ["prev", name]}]

    (pair,) = cnncalc.diff([{"input": "8x10x10", "layers": skip_from(name)} for name in "ab"]).changes
    assert (pair.old.settings["from"], pair.new.settings["from"]) == ("[conv1, a]", "[conv1, b]")
    assert changes(skip_from("a"), skip_from("a", "sigmoid")) == [("added", "sigmoid1", 0, 0)]


def test_an_added_op_that_cannot_be_counted_has_unknown_macs():
    import torch

    class Inverse(torch.nn.Module):
        def forward(self, x):
            return torch.linalg.inv(x)

    models = [torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), *more) for more in ([], [Inverse()])]
    assert {change["macs"] for change in cnncalc.diff(models, input="3x4x4").to_dict()["diff"]} == {None}


def test_command(cli):
    for name, layers in ("old", [{"dropout": 0.1}]), ("new", [{"dropout": 0.2}, CONV]):
        Path(f"{name}.json").write_text(json.dumps({"input": "8x10x10", "layers": layers}))
    status, out, _ = cli("compare", "old.json", "new.json", "--diff")
    assert status == 0
    assert "1 added, 0 removed, 1 changed" in out
    assert "p 0.1 -> 0.2" in out
    assert "+57,600" in out


def test_one_value_for_every_axis_is_the_same_as_one_for_each():
    assert changes([{"upsample": 2}], [{"upsample": [2, 2]}]) == []


@pytest.mark.parametrize("seed", range(20))
def test_matching_finds_a_longest_common_subsequence(seed):
    rng = random.Random(seed)
    a, b = (rng.choices("abc", k=rng.randint(0, 30)) for _ in range(2))
    lengths = [0] * (len(b) + 1)
    for x in a:
        above = list(lengths)
        for j, y in enumerate(b):
            lengths[j + 1] = above[j] + 1 if x == y else max(above[j + 1], lengths[j])
    pairs = list(common_positions(a, b))
    assert len(pairs) == lengths[-1]
    assert all(a[i] == b[j] for i, j in pairs)
    assert all(i < k and j < m for (i, j), (k, m) in pairwise(pairs))


def test_a_layer_added_all_along_a_long_network():
    found = changes([CONV, "relu"] * 1500, [CONV, "tanh", "relu"] * 1500)
    assert [change[0] for change in found] == ["added"] * 1500
