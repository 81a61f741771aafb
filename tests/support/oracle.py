"""Holds a graph's figures against PyTorch."""

from cnncalc.runtime import checks
from cnncalc.runtime.field_check import GradientProbe, interior_positions
from cnncalc.runtime.subject import Subject


def assert_counts_match(report):
    subject = Subject(report.graph)
    subject.module.eval()
    inputs = subject.inputs("cpu")
    for finding in (
        checks.check_shapes(subject, inputs),
        checks.check_params(subject, report),
        checks.check_macs(subject, report, inputs),
        checks.check_backward_macs(subject, report, inputs),
    ):
        assert finding.passed, finding


def assert_fields_match(report):
    """Every phase of every layer whose field clears the borders. Returns how many layers that was."""
    graph = report.graph
    probe = GradientProbe(graph, [node.output for node in graph.nodes])
    checked = set()
    for node, _, _, extent, _ in report.layers:
        for track in report.fields[node.output].tracks if extent else ():
            for position in (interior_positions(report, node.output, track) or ())[:12]:
                assert track.reach.at(position) == probe.interval(node.output, track, position), node.name
                checked.add(node)
    return len(checked)
