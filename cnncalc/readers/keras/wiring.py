"""The order in which a functional model calls its layers, and what each call reads."""

from collections import Counter, defaultdict
from heapq import heapify, heappop, heappush
from itertools import zip_longest
from typing import Any, NamedTuple

from cnncalc.common.text import shorten
from cnncalc.errors import Error
from cnncalc.readers.keras.config import DAMAGED, Arguments, Layer, Reference, SavedShape, leaves, map_leaves
from cnncalc.readers.keras.unread import SavedShapes

EVERY_OUTPUT = -1  # in a Sequential, a layer reads all that the one before it gives

_MAX_OUTPUTS = 4096


class KerasStep(NamedTuple):
    layer: Layer
    call: int
    arguments: Arguments
    saved: SavedShapes


class Wiring(NamedTuple):
    inputs: Any  # references with their declared shapes, in lists and dicts
    steps: list[KerasStep]
    outputs: list[Reference]


def read_wiring(model: Layer) -> Wiring:
    return _functional(model) if "output_layers" in model.settings else _sequential(model)


def _sequential(model: Layer) -> Wiring:
    layers = [layer for layer in model.layers if layer.kind != "InputLayer"]
    declared = model.layers[0].input_shape() if len(layers) < len(model.layers) else None
    source = last = Reference("", 0, 0, declared)
    steps: list[KerasStep] = []
    uses: Counter[str] = Counter()
    for layer, following in zip_longest(layers, layers[1:]):
        index = uses[layer.name]
        uses[layer.name] += 1
        # A layer that is listed twice was built for its first input.
        outputs = following.built_shapes() if following and not uses[following.name] else [None]
        saved = SavedShapes(() if index else layer.built_shapes(), outputs)
        steps.append(KerasStep(layer, index, Arguments([last], {}), saved))
        last = Reference(layer.name, index, EVERY_OUTPUT)
    return Wiring(source, steps, [last])


def _references(arguments: Arguments) -> list[Reference]:
    return [leaf for leaf in arguments.leaves() if isinstance(leaf, Reference)]


def _functional(model: Layer) -> Wiring:
    inputs, outputs = model.ends("input_layers"), list(leaves(model.ends("output_layers")))
    calls = [(layer, index, call) for layer in model.layers for index, call in enumerate(layer.calls)]
    declared = {layer.name: layer.input_shape() if layer.kind == "InputLayer" else None for layer in model.layers}
    if len(declared) < len(model.layers):
        raise Error(f"two layers of {shorten(model.name)} have one name", DAMAGED)

    # Keras counts a nested model's own definition as its call 0: in Keras 3 only among the outputs, and in
    # Keras 2 everywhere, for most kinds of model.
    read = [reference for _, _, call in calls for reference in _references(call)]
    from_zero = {reference.layer for reference in (*read, *outputs) if reference.call == 0}
    nested = [layer for layer in model.layers if layer.is_model]
    shifted = {layer.name for layer in nested if not layer.has_keras3_calls and layer.name not in from_zero}
    at_end = shifted | {layer.name for layer in nested if layer.has_keras3_calls and "output_layers" in layer.settings}

    def renumber(leaf: Any, names: set[str] = shifted) -> Any:
        return (
            leaf._replace(call=max(leaf.call - 1, 0)) if isinstance(leaf, Reference) and leaf.layer in names else leaf
        )

    if shifted:
        calls = [(layer, index, call.map(renumber)) for layer, index, call in calls]
    outputs = [renumber(output, at_end) for output in outputs]
    reads = [_references(call) for _, _, call in calls]
    shapes = _recorded_shapes([*(reference for found in reads for reference in found), *outputs])
    steps = [
        KerasStep(layer, index, call, SavedShapes([r.shape for r in found], shapes.get((layer.name, index), [None])))
        for (layer, index, call), found in zip(calls, reads)
    ]
    inputs = map_leaves(inputs, lambda end: end._replace(call=0, shape=declared.get(end.layer)))
    return Wiring(inputs, _in_running_order(steps, reads), outputs)


def _recorded_shapes(references: list[Reference]) -> dict[tuple[str, int], list[SavedShape | None]]:
    """The outputs of each call, as far as its readers show them."""
    shapes: dict[tuple[str, int], list[SavedShape | None]] = defaultdict(list)
    for layer, call, output, shape in references:
        if output >= _MAX_OUTPUTS:
            raise Error(f"{shorten(layer)} has no output {output}", DAMAGED)
        found = shapes[layer, call]
        found += [None] * (output + 1 - len(found))
        found[output] = found[output] or shape
    return shapes


def _in_running_order(steps: list[KerasStep], reads: list[list[Reference]]) -> list[KerasStep]:
    """As listed, but for the calls of a shared layer, which wait for their inputs."""
    positions = {(step.layer.name, step.call): index for index, step in enumerate(steps)}
    waiting = [{positions[r.layer, r.call] for r in found if (r.layer, r.call) in positions} for found in reads]
    readers = defaultdict(list)
    for index, sources in enumerate(waiting):
        for source in sources:
            readers[source].append(index)
    ready = [index for index, sources in enumerate(waiting) if not sources]
    heapify(ready)
    ordered = []
    while ready:
        index = heappop(ready)
        ordered.append(steps[index])
        for reader in readers[index]:
            waiting[reader].remove(index)
            if not waiting[reader]:
                heappush(ready, reader)
    if stuck := next((step for step, sources in zip(steps, waiting) if sources), None):
        raise Error(f"the layers that feed {shorten(stuck.layer.name)} form a loop", DAMAGED)
    return ordered
