"""Every registered op against PyTorch, with arguments drawn from the types of its fields."""

import random
from typing import Literal, get_args, get_origin

import pytest
import torch

import cnncalc
from cnncalc.graph import op as types
from cnncalc.graph.ops import SPEC_OPS
from cnncalc.spec.primitives import primitive
from cnncalc.spec.values import required_type
from tests.support.oracle import assert_counts_match, assert_fields_match

INPUTS = ["8x36", "8x24x30", "8x12x12x12", "8", {"tokens": 36, "channels": 8}]
VALUES = {
    bool: [True, False],
    int: [0, 1, 3, -1],
    float: [0.5],
    types.Probability: [0.25],
    types.Count: [1, 2, 4, 8],
    types.Sizes: [1, 2, 3, 4, 6, [3, 2], [1, 2, 3]],
    types.Margins: [0, 1],
    types.Indices: [[0], [1, 0], [2, 0, 1], [-1], [4, -1], [2, 2, -1]],
    types.Scales: [2, 3, 1.5, 0.5, [1, 2]],
    types.Pairs: [1, [[0, 2]], [2, 1]],
    types.Padding: [0, 1, 2, "same", "causal", [[0, 1]], [[2, 1]]],
    types.Axis: ["channels", "tokens", "width", 0, -1],
}


def valid_reports(name, wanted):
    rng, layer, found = random.Random(name), primitive(name), {}
    for _ in range(400):
        arguments = {}
        for field in layer.fields.values():
            annotation = required_type(field.type)
            if field.name in layer.required or rng.random() < 0.6:
                choices = get_args(annotation) if get_origin(annotation) is Literal else VALUES[annotation]
                arguments[field.name] = rng.choice(choices)
        arguments["from"] = ["prev", "input"][: max(layer.op.arity[0], rng.randint(1, min(layer.op.arity[1] or 2, 2)))]
        # The learned scale makes gradients flow into the op, so that its backward MACs count on both sides.
        spec = {"input": rng.choice(INPUTS), "layers": ["scale", {name: arguments}]}
        try:
            found[str(spec)] = cnncalc.analyze(spec, batch=2)
        except cnncalc.Error:
            continue
        if len(found) == wanted:
            break
    return found


@pytest.mark.parametrize("name", SPEC_OPS)
def test_op_matches_pytorch(name):
    reports = valid_reports(name, wanted=3 + 4 * len(primitive(name).fields))
    assert reports
    for spec, report in reports.items():
        print(spec)
        assert_counts_match(report)
        assert_fields_match(report)


def run(layer, x):
    return cnncalc.build({"input": list(x.shape[1:]), "layers": [layer]}).eval()(x)


def test_uneven_padding_goes_after():
    x = torch.arange(1.0, 5).view(1, 1, 4)
    assert run({"max_pool": {"kernel": 3, "stride": 2, "padding": "same"}}, x).tolist() == [[[3, 4]]]
    assert run({"max_pool": {"kernel": 2, "stride": 1, "padding": "causal"}}, -x).tolist() == [[[-1, -1, -2, -3]]]
    assert run({"crop": 1}, x).tolist() == [[[2]]]


def test_shuffles_match_pytorch():
    x = torch.randn(2, 8, 4, 6)
    assert run({"channel_shuffle": 2}, x).equal(torch.channel_shuffle(x, 2))
    assert cnncalc.runtime.layers.PixelShuffle(2)(x).equal(torch.pixel_shuffle(x, 2))
    assert cnncalc.runtime.layers.PixelUnshuffle(2)(x).equal(torch.pixel_unshuffle(x, 2))


def test_attention_matches_pytorch():
    ours = cnncalc.build({"input": {"tokens": 5, "channels": 8}, "layers": [{"attention": 2}]}).attention1
    theirs = torch.nn.MultiheadAttention(8, 2, batch_first=True)
    with torch.no_grad():
        theirs.in_proj_weight.copy_(torch.cat([ours.query.weight, ours.key.weight, ours.value.weight]))
        theirs.out_proj.weight.copy_(ours.out.weight)
    x = torch.randn(3, 5, 8)
    torch.testing.assert_close(ours(x), theirs(x, x, x)[0])


def test_a_vector_lines_up_with_the_channels_not_the_width():
    spec = {"input": "3x3x3", "layers": ["global_max_pool", {"multiply": {"from": ["input", "prev"]}}]}
    x = torch.randn(2, 3, 3, 3)
    assert cnncalc.build(spec)(x).equal(x * x.amax((2, 3), keepdim=True))
