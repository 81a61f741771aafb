"""Every registered op against PyTorch, with arguments drawn from the types of its fields."""

import pytest
import torch

import cnncalc
from cnncalc.graph.ops import SPEC_OPS
from cnncalc.spec.primitives import primitive
from tests.support.oracle import assert_counts_match, assert_fields_match
from tests.support.random_layers import valid_reports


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
