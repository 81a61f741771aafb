"""Checks a graph's figures against PyTorch."""

from cnncalc.runtime.checks import check_counts
from cnncalc.runtime.field_check import compare_layers
from cnncalc.runtime.subject import Subject


def assert_counts_match(report):
    """Shapes, parameters, MACs, backward MACs, and to the byte, the saved tensors wherever they can be checked."""
    *exact, saved = check_counts(Subject(report.graph), report)
    for finding in exact:
        assert finding.passed, finding
    assert saved.passed is not False, saved
    assert saved.figures.get("bytes") == saved.figures.get("measured_bytes"), saved


def assert_fields_match(report):
    """Every phase of every layer whose field clears the borders. Returns how many layers that was."""
    by_layer = compare_layers(report, report.graph.nodes)
    for mismatches in by_layer.values():
        assert not mismatches, mismatches
    return len(by_layer)
