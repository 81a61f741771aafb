"""The rule for input sizes that lose no pixel."""

import pytest
import torch

import cnncalc

DOWN = {"conv": {"out": 1, "kernel": 3, "stride": 2}}
NETWORKS = {
    "valid convs": [DOWN, {"conv": {"out": 1, "kernel": 4, "stride": 3}}, {"avg_pool": 2}],
    "a skip": [
        {
            "residual": {
                "body": [
                    {"avg_pool": 3},
                    {"conv": {"out": 1, "kernel": 2, "stride": 2, "padding": "same"}},
                    {"upsample": 6},
                ]
            }
        }
    ],
    "a cropped skip": [
        {"identity": {"name": "skip"}},
        *(DOWN, DOWN, {"conv_transpose": {"out": 1, "kernel": 4, "stride": 4, "name": "up"}}),
        {"crop": {"from": "skip", "like": "up"}},
        {"add": {"from": ["prev", "up"]}},
    ],
    "padding that covers some remainders": [
        {"conv": {"out": 1, "kernel": 2}},
        {"conv": {"out": 1, "kernel": 5, "stride": 4, "padding": 1}},
    ],
}


def every_pixel_matters(layers, size):
    try:
        module = cnncalc.build({"input": [1, size], "layers": layers})
    except cnncalc.SizeError:
        return False
    x = torch.ones(1, 1, size, requires_grad=True)
    module(x).sum().backward()
    return bool(x.grad.all())


@pytest.mark.parametrize("name", NETWORKS)
def test_the_rule_is_what_gradients_show(name):
    layers = NETWORKS[name]
    working = [size for size in range(1, 50) if every_pixel_matters(layers, size)]
    (rule,) = cnncalc.analyze({"input": [1, working[-1]], "layers": layers}).size_rules
    assert [size for size in range(1, 50) if rule.holds(size)] == working


def test_the_2015_u_net(cli):
    assert cnncalc.analyze("unet").to_dict()["input_sizes"] == [{"first": [188], "step": 16}] * 2
    assert "188 + 16n; 572x572 is one" in cli("shapes", "unet").out
    assert "570x570 is not one" in cli("shapes", "unet", "--input", "570").out


def test_no_rule_where_any_size_will_do_or_only_one():
    assert cnncalc.analyze("resnet50").size_rules is None
    fixed = {"input": "1x9", "layers": [DOWN, {"reshape": [2, 2]}]}
    assert cnncalc.analyze(fixed).size_rules is None


def test_a_norm_that_needs_two_positions_leaves_the_rule():
    layers = [{"max_pool": 2}, "instance_norm", {"upsample": 2}, {"add": ["prev", "input"]}]
    assert (
        cnncalc.analyze({"input": "1x4x4", "layers": layers}).to_dict()["input_sizes"]
        == [{"first": [2], "step": 2}] * 2
    )
