"""Peak memory, found by following every tensor's life through a pass as PyTorch runs it.

The workspaces of cuDNN and cuBLAS are left out: the libraries choose them at run time.
"""

from itertools import accumulate
from math import prod
from operator import add
from typing import NamedTuple

from cnncalc.analysis.footprint import FULL, Conditions, Footprint, footprints, width_of
from cnncalc.graph.network import Graph, Tensor, Weight

_OPTIMIZER_STATES = {"sgd": 1, "adamw": 2, "none": 0}  # SGD has momentum


class Memory(NamedTuple):
    """In bytes. Both peaks include the weights and the input. None where an op of unknown cost makes it unknown."""

    weights: int
    inference_peak: int | None
    saved_for_backward: int | None
    training_peak: int | None


class Levels(NamedTuple):
    """The bytes in use at each step of a pass."""

    inference: list[int]
    training: list[int]
    saved_for_backward: int


def measure_memory(graph: Graph, training: Graph, weight_count: int, conditions: Conditions) -> Memory:
    levels = memory_levels(graph, training, weight_count, conditions)
    return Memory(FULL * weight_count, max(levels.inference), levels.saved_for_backward, max(levels.training))


def memory_levels(graph: Graph, training: Graph, weight_count: int, conditions: Conditions) -> Levels:
    """`training` is the graph of the training pass, which for most models is the same one."""
    held = FULL * weight_count + sum(map(_input_bytes, graph.inputs))
    prints = footprints(graph, conditions)
    inference = _Forward(graph, prints, is_training=False)
    if training is not graph:
        graph, prints = training, footprints(training, conditions)
    forward = _Forward(graph, prints, is_training=True)
    backward, gradients = _backward(graph, prints, forward)
    held_in_training = held + gradients * _OPTIMIZER_STATES[conditions.optimizer]
    return Levels(
        [held + level for level in inference.levels],
        [held_in_training + level for level in forward.levels + backward],
        forward.saved_bytes,
    )


def _input_bytes(tensor: Tensor) -> int:
    return tensor.type.elements * width_of(tensor.type.dtype)


class _Forward:
    """A storage goes by the index of the node that allocates it; those of the inputs count down from -1."""

    def __init__(self, graph: Graph, prints: list[Footprint], is_training: bool) -> None:
        count = len(prints)
        storage = {tensor: -1 - index for index, tensor in enumerate(graph.inputs)}
        sizes = [0] * count + [_input_bytes(tensor) for tensor in reversed(graph.inputs)]
        last_use = list(range(len(sizes)))
        kept = [0] * count  # what a node allocates that is not its output, and that lives on
        passing = [0] * count  # and what does not
        first_saver: dict[int, int] = {}
        saving = graph.gradients.reached if is_training else ()
        for index, (node, own) in enumerate(zip(graph.nodes, prints)):
            for tensor in node.reads:
                last_use[storage[tensor]] = index
            if not (own.aliases_in_training if is_training else own.aliases_in_inference):
                home, sizes[index] = index, own.output_bytes
            elif node.inputs:
                home = storage[node.inputs[0]]
            else:  # a constant, or a weight, which is counted apart
                home, sizes[index] = index, 0 if node.weights else own.output_bytes
            for tensor in node.outputs:
                storage[tensor] = home
            passing[index] = own.cast_bytes
            if index in saving:
                for n in own.saved_inputs:
                    first_saver.setdefault(storage[node.inputs[n]], index)
                if own.saves_output:
                    first_saver.setdefault(home, index)
                if own.saved_own_bytes:
                    kept[index] = own.saved_own_bytes
                    passing[index] = max(own.cast_bytes - own.saved_own_bytes, 0)

        outputs = {storage[tensor] for tensor in graph.outputs.values()}
        changes = [*map(add, sizes, kept), 0]
        for home in range(count):
            if home not in first_saver and home not in outputs:
                changes[last_use[home] + 1] -= sizes[home]
        levels = list(accumulate(changes))
        self.levels: list[int] = [0, *map(add, levels, passing)]
        self.left_bytes = levels[-1]
        self.saved_bytes = sum(kept) + sum([sizes[home] for home in first_saver])
        # The backward pass runs in reverse, so the first node to have saved a tensor is the last to need it.
        self.freed_after = kept
        for home, index in first_saver.items():
            if home >= 0:
                kept[index] += sizes[home]


def _backward(graph: Graph, prints: list[Footprint], forward: _Forward) -> tuple[list[int], int]:
    """Its levels, and the size of the weights' gradients."""
    needing = graph.gradients.needing
    gradients = {
        tensor: tensor.type.elements * prints[tensor.producer].width
        for tensor in graph.outputs.values()
        if tensor.producer is not None and tensor.producer in needing
    }
    # The loss keeps about one FP32 copy of each output.
    level = forward.left_bytes + sum([size + FULL * tensor.type.elements for tensor, size in gradients.items()])
    levels = [level]
    trained: set[Weight] = set()
    trained_bytes = 0
    for node, own, freed in zip(reversed(graph.nodes), reversed(prints), reversed(forward.freed_after)):
        arrived = 0
        for tensor in node.outputs:
            arrived += gradients.pop(tensor, 0)
        if not arrived:
            continue
        summed = 0  # gradients that are added to one already there, and then dropped
        for tensor, size in zip(node.inputs, own.input_bytes):
            if tensor.producer in needing:
                level += size
                if tensor in gradients:
                    summed += size
                gradients[tensor] = size
        for weight in node.weights:
            size = FULL * prod(weight.shape)
            if weight.computed_from:
                level += size - gradients.get(weight.computed_from, 0)
                gradients[weight.computed_from] = size
            elif not (weight.frozen or weight.is_buffer or weight in trained):
                trained.add(weight)
                trained_bytes += size
                level += size
        if not node.op.passes_gradient_on:
            levels.append(level)
        level -= arrived + summed + freed
    return [*levels, level], trained_bytes
