"""The amounts of work in a whole pass, node by node."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache

from cnncalc.analysis.cost import backward_macs
from cnncalc.analysis.footprint import FULL, Footprint, footprints
from cnncalc.estimation.card import Task
from cnncalc.estimation.kernels import Amounts, Form, KernelContext, node_work
from cnncalc.estimation.terms import TERMS
from cnncalc.graph.network import Graph, Tensor, Weight
from cnncalc.graph.op import BoundOp
from cnncalc.graph.ops.dense import Embedding
from cnncalc.graph.ops.recurrent import Recurrent
from cnncalc.graph.ops.sliding import Sliding
from cnncalc.graph.ops.unknown import Rearrange

_OPTIMIZER_PASSES = {"sgd": 7, "adamw": 9, "none": 0}  # over the weights, with unscaling the gradients


def work_of(graph: Graph, task: Task, context: KernelContext) -> list[Amounts]:
    """One entry for each node, in the order of `graph.nodes`. The result is cached, and must not be changed."""
    return _forward(graph, context)[1] if task == "inference" else _training_step(graph, context)


@lru_cache(maxsize=1)  # inference and training mostly share their graph, and are asked for in turn
def _forward(graph: Graph, context: KernelContext) -> tuple[list[Footprint], list[Amounts]]:
    forms: dict[Tensor, Form] = {}
    for tensor in graph.inputs:
        rank = len(tensor.type.shape)
        forms[tensor] = Form(1 if context.layout == "channels_last" and rank > 3 else rank - 1)
    node_footprints, works = footprints(graph, context.conditions), []
    for node, footprint in zip(graph.nodes, node_footprints):
        work, form = node_work(node.facts, footprint, context, *map(forms.get, node.inputs))
        works.append(work)
        for tensor in node.outputs:
            rank = len(tensor.type.shape)
            forms[tensor] = form if form.inner < rank else form._replace(inner=rank - 1)
    return node_footprints, works


def _training_step(graph: Graph, context: KernelContext) -> list[Amounts]:
    """The forward pass, the backward pass and the optimiser's step."""
    passes = _OPTIMIZER_PASSES[context.conditions.optimizer]
    seen: set[Weight] = set()
    works = []
    for node, footprint, work, macs in zip(graph.nodes, *_forward(graph, context), backward_macs(graph)):
        if node.output.producer in graph.gradients.reached:
            if node.op.is_random():
                work = work | {"broadcast_bytes": 2 * footprint.output_bytes}
            work = {
                name: amount * (1 + (macs / node.facts.macs if TERMS[name].unit == "mac" else TERMS[name].backward))
                for name, amount in work.items()
            }
            if trained := {weight for weight in node.weights if weight.is_trainable and weight not in seen}:
                seen |= trained
                work["optimizer_bytes"] = passes * FULL * sum([weight.elements for weight in trained])
        works.append(work)
    return works


def total(works: list[Amounts]) -> Amounts:
    amounts: Amounts = defaultdict(float)
    for work in works:
        for name, amount in work.items():
            amounts[name] += amount
    return amounts


def has_attention(amounts: Mapping[str, float]) -> bool:
    return "attention_macs" in amounts or "matmul_macs" in amounts


@lru_cache(maxsize=4096)
def untimed_name(facts: BoundOp) -> str | None:
    """A name for the op if no timed network has it, and otherwise None. It is costed like the most similar op."""
    op = facts.op
    if isinstance(op, Sliding):
        windows = op.windows(facts.inputs[0])
        if len(windows) != 2:
            return f"{len(windows)}D {op.name}"
        return f"dilated {op.name}" if any(window.dilation > 1 for window in windows) else None
    if op.name in ("instance_norm", "local_response_norm"):
        return op.name
    return op.name if isinstance(op, Rearrange | Recurrent | Embedding) and op.is_counted else None
