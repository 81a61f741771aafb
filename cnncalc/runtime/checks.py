"""The calculator's shapes and counts, each held against the running module."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from cnncalc.analysis.report import Report
from cnncalc.graph.network import Node
from cnncalc.graph.tensor import format_sizes
from cnncalc.measured.findings import Finding, Mismatch
from cnncalc.runtime.counters import count_backward_macs, count_with_fvcore
from cnncalc.runtime.subject import Subject

_FVCORE_NAMES = {"adaptive_avg_pool2d": "pooling"}


def check_shapes(subject: Subject, inputs: tuple[Tensor, ...]) -> Finding:
    seen: dict[Node, tuple[int, ...]] = {}

    def record(node: Node, outputs: Sequence[Tensor]) -> None:
        seen[node] = tuple(outputs[0].shape)

    with torch.no_grad(), subject.watching(lambda node: None, record):
        subject.module(*inputs)
    mismatches = [
        Mismatch(node.name, format_sizes(node.output.type.shape), format_sizes(seen.get(node, ["nothing"])))
        for node in subject.graph.nodes
        if seen.get(node) != node.output.type.shape
    ]
    return Finding.of("shapes", f"{len(subject.graph.nodes):,} layers, against a forward pass", mismatches)


def check_params(subject: Subject, report: Report) -> Finding:
    parameters = dict(subject.module.named_parameters())  # a tied one comes once, under its first name
    real: Counter[str] = Counter()
    for name, parameter in parameters.items():
        real[name.rpartition(".")[0]] += parameter.numel()
    mismatches = _by_owner(subject, [layer.params for layer in report.layers], real)
    trainable = sum(parameter.numel() for parameter in parameters.values() if parameter.requires_grad)
    buffers = sum(b.numel() for name, b in subject.module.named_buffers() if not name.endswith("num_batches_tracked"))
    mismatches += _differing("all trainable", report.totals.trainable_params, trainable)
    mismatches += _differing("all buffers", report.totals.buffers, buffers)
    return Finding.of("params", f"{report.totals.params:,}, against the module's own", mismatches)


def check_macs(subject: Subject, report: Report, inputs: tuple[Tensor, ...]) -> Finding:
    counted = count_with_fvcore(subject, inputs)
    mismatches = _by_owner(subject, [node.facts.macs for node in subject.graph.nodes], counted.macs_by_module)
    macs = report.totals.macs
    mismatches += _differing("fvcore's total", macs + sum(counted.others.values()), counted.total)
    terms = [f"{count:,} {_FVCORE_NAMES.get(op, op.replace('_', ' '))}" for op, count in counted.others.items()]
    detail = f"{macs:,}, against fvcore layer by layer"
    if terms:
        detail += f"; its total of {counted.total:,} = {' + '.join([f'{macs:,}', *terms])}"
    return Finding.of("macs", detail, mismatches, fvcore_total=counted.total, fvcore_others=counted.others)


def check_backward_macs(subject: Subject, report: Report, inputs: tuple[Tensor, ...]) -> Finding:
    mismatches = _differing("all layers", report.totals.backward_macs, count_backward_macs(subject, inputs))
    return Finding.of("backward_macs", f"{report.totals.backward_macs:,}, against what autograd runs", mismatches)


def _differing(where: str, analytic: int, real: int) -> list[Mismatch]:
    return [] if analytic == real else [Mismatch(where, f"{analytic:,}", f"{real:,}")]


def _by_owner(subject: Subject, by_node: list[int], real: Counter[str]) -> list[Mismatch]:
    """Compares a count module by module. A module inside a layer, like a projection in attention, is that layer's."""
    analytic: Counter[str] = Counter()
    for node, count in zip(subject.graph.nodes, by_node):
        analytic[subject.owner(node)] += count
    gathered: Counter[str] = Counter()
    for path, count in real.items():
        while path and path not in analytic:
            path = path.rpartition(".")[0]
        gathered[path] += count
    return [
        found
        for path in {**analytic, **gathered}
        for found in _differing(path or "the model", analytic[path], gathered[path])
    ]
