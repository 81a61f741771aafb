"""Seeded random graphs against PyTorch: shapes, parameters, MACs, backward MACs and receptive fields."""

import pytest

from tests.support.oracle import assert_counts_match, assert_fields_match
from tests.support.random_graphs import random_report


@pytest.mark.parametrize("seed", [*range(60), 1248, 1553, 1779, 50215])  # the last four pad what they have cropped
def test_random_graph_matches_pytorch(seed):
    report = random_report(seed)
    assert_counts_match(report)
    assert assert_fields_match(report) > 0
