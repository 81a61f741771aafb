"""The calculator's shapes and counts, each held against the running module."""

from collections import Counter
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from cnncalc.analysis.report import Report
from cnncalc.common.text import either, shorten
from cnncalc.errors import Error, MachineError
from cnncalc.graph.network import Node, Weight
from cnncalc.graph.tensor import format_sizes
from cnncalc.runtime.counters import count_backward_macs, count_dispatched_macs, count_with_fvcore
from cnncalc.runtime.device import is_out_of_memory
from cnncalc.runtime.findings import Finding, Mismatch
from cnncalc.runtime.subject import Subject

_FVCORE_NAMES = {"adaptive_avg_pool2d": "pooling"}
_INCOMPLETE = "the count is incomplete"


def check_shapes(subject: Subject, inputs: tuple[Tensor, ...]) -> Finding:
    seen: dict[Node, tuple[int, ...]] = {}

    def record(node: Node, outputs: Sequence[Tensor]) -> None:
        if outputs:
            seen[node] = tuple(outputs[0].shape)

    with torch.no_grad(), subject.watching(lambda node: None, record):
        subject.module(*inputs)
    watched = subject.watched()
    mismatches = [
        Mismatch(node.name, format_sizes(node.output.type.shape), format_sizes(seen.get(node, ["nothing"])))
        for node in watched
        if seen.get(node) != node.output.type.shape
    ]
    if not watched:
        return Finding("shapes", None, "its layers run inside TorchScript, where they cannot be watched")
    return _unless_unsure(subject, Finding.of("shapes", f"{len(watched):,} layers, against a forward pass", mismatches))


def check_params(subject: Subject, report: Report) -> Finding:
    parameters = dict(subject.module.named_parameters())  # a tied one comes once, under its first name
    real: Counter[str] = Counter()
    for name, parameter in parameters.items():
        real[name.rpartition(".")[0]] += parameter.numel()
    analytic: Counter[str] = Counter()
    counted: set[Weight] = set()
    for node, layer in zip(subject.graph.nodes, report.layers):
        own = [w for w in dict.fromkeys(node.weights) if not (w in counted or w.is_buffer or w.computed_from)]
        counted.update(own)
        # The layer's figure is what is checked; its weights only say which modules to look in.
        for weight in own[1:]:
            analytic[subject.holder(node, weight)] += weight.elements
        first = subject.holder(node, own[0]) if own else subject.owner(node)
        analytic[first] += layer.params - sum(weight.elements for weight in own[1:])
    mismatches = _by_module(analytic, real)
    trainable = sum(parameter.numel() for parameter in parameters.values() if parameter.requires_grad)
    buffers = sum(b.numel() for name, b in subject.module.named_buffers() if not name.endswith("num_batches_tracked"))
    mismatches += _differing("all trainable", report.totals.trainable_params, trainable)
    mismatches += _differing("all buffers", report.totals.buffers, buffers)
    return Finding.of("params", f"{report.totals.params:,}, against the module's own", mismatches)


def check_macs(subject: Subject, report: Report, inputs: tuple[Tensor, ...]) -> Finding:
    """fvcore cannot trace every module and miscounts some ops, so where it differs, PyTorch's dispatcher decides."""
    try:
        by_fvcore = _against_fvcore(subject, report, inputs)
    except Exception as problem:
        if is_out_of_memory(problem):
            raise
        by_fvcore = None
    if by_fvcore and by_fvcore.passed:
        return by_fvcore
    if not report.complete:
        return Finding("macs", None, _INCOMPLETE)
    macs, hidden_in = count_dispatched_macs(subject, inputs)
    detail = f"{report.totals.macs:,}, against the products that PyTorch runs"
    finding = Finding.of("macs", detail, _differing("all layers", report.totals.macs, macs))
    return _unless_unsure(subject, finding if finding.passed else by_fvcore or finding, hidden_in)


def _against_fvcore(subject: Subject, report: Report, inputs: tuple[Tensor, ...]) -> Finding:
    counted = count_with_fvcore(subject, inputs)
    analytic: Counter[str] = Counter()
    for node in subject.graph.nodes:
        analytic[subject.owner(node)] += node.facts.macs
    mismatches = _by_module(analytic, counted.macs_by_module)
    macs = report.totals.macs
    mismatches += _differing("fvcore's total", macs + sum(counted.others.values()), counted.total)
    terms = [f"{count:,} {_FVCORE_NAMES.get(op, op.replace('_', ' '))}" for op, count in counted.others.items()]
    detail = f"{macs:,}, against fvcore layer by layer"
    if terms:
        detail += f"; its total of {counted.total:,} = {' + '.join([f'{macs:,}', *terms])}"
    return Finding.of("macs", detail, mismatches, fvcore_total=counted.total, fvcore_others=counted.others)


def check_backward_macs(subject: Subject, report: Report, inputs: tuple[Tensor, ...]) -> Finding:
    if not report.complete:
        return Finding("backward_macs", None, _INCOMPLETE)
    try:
        macs, hidden_in = count_backward_macs(subject, inputs)
    except (RuntimeError, Error) as problem:  # the latter from a forward pass that works only without gradients
        if is_out_of_memory(problem) or isinstance(problem, MachineError):
            raise
        reason = str(problem).partition("\n")[0]
        return Finding("backward_macs", None, f"its backward pass cannot run: {shorten(reason, 120)}")
    detail = f"{report.totals.backward_macs:,}, against what autograd runs"
    finding = Finding.of("backward_macs", detail, _differing("all layers", report.totals.backward_macs, macs))
    return _unless_unsure(subject, finding, hidden_in)


def _unless_unsure(subject: Subject, finding: Finding, hidden_in: Collection[str] = ()) -> Finding:
    """A difference is a failure only if the run is a fair witness."""
    if finding.passed:
        return finding
    if hidden_in:
        reason = f"PyTorch runs {either(sorted(hidden_in), 'and')} in a way that hides the products"
    elif subject.doubt:
        reason = subject.doubt
    else:
        return finding
    return Finding(finding.check, None, reason)


def _differing(where: str, analytic: int, real: int) -> list[Mismatch]:
    return [] if analytic == real else [Mismatch(where, f"{analytic:,}", f"{real:,}")]


def _by_module(analytic: Counter[str], real: Counter[str]) -> list[Mismatch]:
    """Compares a count module by module. A module inside a layer, like a projection in attention, is that layer's."""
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
