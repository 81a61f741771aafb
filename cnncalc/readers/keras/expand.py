"""Writes a model's layers into a graph, one call after another."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from cnncalc.errors import Error, LimitError
from cnncalc.graph.network import Graph, Weight
from cnncalc.graph.ops.activation import Identity
from cnncalc.graph.tensor import TensorType
from cnncalc.readers.keras import activations, core, layout, maps, raw, sequences
from cnncalc.readers.keras.call import Call, Handler, Uncountable, Value
from cnncalc.readers.keras.config import DAMAGED, LIVE_WEIGHTS, Arguments, Layer, Reference, leaves, listed
from cnncalc.readers.keras.unread import SavedShapes, add_unread, is_unknown, label
from cnncalc.readers.keras.wiring import Wiring, read_wiring
from cnncalc.text import either, shorten

MAX_DEPTH = 100

# What reading a value of the wrong type or length raises. Settings that decide a figure are checked one by one.
MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)

_LAYERS: dict[str, Handler] = activations.LAYERS | core.LAYERS | maps.LAYERS | sequences.LAYERS

# Users give their own layers these names too, and older files name no module. Keras's own has this setting.
_TELLING_SETTINGS = {
    "Attention": "use_scale",
    "MultiHeadAttention": "key_dim",
    "LayerNormalization": "axis",
    "RMSNormalization": "axis",
    "GroupNormalization": "groups",
    "Normalization": "axis",
    "LayerScale": "projection_dim",
    "StochasticDepth": "drop_path_rate",
    "CustomScaleLayer": "scale",
}
_ORDER_READERS = ("reshape", "getitem", "split")


def plain_name(name: str) -> str:
    """A dot would start a new level of the path."""
    return name.replace(".", "_")


class Expansion:
    def __init__(
        self, graph: Graph, model: Layer, is_keras2: bool, stated: Mapping[str, str | TensorType], is_resized: bool
    ) -> None:
        self.graph = graph
        self.model = model
        self.is_keras2 = is_keras2
        self.stated = stated  # outputs of unread layers, from the user
        self.is_resized = is_resized
        self.weights: dict[Hashable, Sequence[Weight]] = {}
        self.unread: set[str] = set()
        self.unweighed: dict[str, None] = {}  # classes whose weights are not known
        self.wirings: dict[Layer, Wiring] = {}

    def run(self, inputs: list[Value]) -> None:
        model = self.model
        kinds = [label(layer).lower() for layer in model.walk()]
        keeps_order = "flatten" in kinds and any(kind in _ORDER_READERS for kind in kinds[kinds.index("flatten") :])
        frozen = not model.flag("trainable", True)
        call = Call(self.graph, model, Arguments([inputs], {}), "", (), frozen, self.weights, keeps_order)
        for value, reference in zip(self._model(call, 0), self.wirings[model].outputs):
            name = plain_name(reference.layer) or value.tensor.name
            while name in self.graph.outputs:
                name = f"{name}_{len(self.graph.outputs)}"
            self.graph.outputs[name] = value.tensor
        if self.unweighed:
            self.graph.warnings.append(
                f"any weights of {either(self.unweighed, 'and')} are left out of the parameters; "
                "cnncalc.analyze() counts them in a live model"
            )
        if needless := sorted(self.stated.keys() - self.unread):
            raise Error(f"the output of {needless[0]} follows from its config", "--set is for Lambda and custom layers")

    def _model(self, call: Call, depth: int) -> list[Value]:
        model = call.layer
        if depth > MAX_DEPTH:
            raise LimitError(f"models are nested more than {MAX_DEPTH} deep, which is the limit")
        if model not in self.wirings:
            self.wirings[model] = read_wiring(model)
        wiring = self.wirings[model]
        values = self._bind(call, wiring)

        def look_up(leaf: Any) -> Any:
            if not isinstance(leaf, Reference):
                return leaf
            found = values.get((leaf.layer, leaf.call), [])
            if leaf.output >= len(found):
                raise Error(f"{shorten(model.name)} reads an output of '{shorten(leaf.layer)}' that it lacks", DAMAGED)
            return found[leaf.output]

        reserved = {plain_name(layer.name) for layer in model.layers}
        taken = set() if depth else {tensor.name for tensor in self.graph.inputs}
        # Keras 3 asks only the layer itself and the outermost model; Keras 2 asks every model in between.
        frozen = call.frozen if self.is_keras2 else not self.model.flag("trainable", True)
        for layer, index, arguments, saved in wiring.steps:
            name = base = plain_name(layer.name)
            while name in taken or (name != base and name in reserved):
                name = f"{base}_call{index + 1}" if name == base else name + "_"
            taken.add(name)
            inner = Call(
                self.graph,
                layer,
                arguments.map(look_up),
                f"{call.path}.{name}" if depth else name,
                layer.shared_id or (call.identity, layer.name),
                frozen or not layer.flag("trainable", True),
                self.weights,
                call.keeps_order,
            )
            values[layer.name, index] = self._step(inner, saved, depth + 1)
        return [look_up(reference) for reference in wiring.outputs]

    def _bind(self, call: Call, wiring: Wiring) -> dict[tuple[str, int], list[Value]]:
        wanted, given = list(leaves(wiring.inputs)), call.operands
        by_name = call.argument(0, "inputs")
        if isinstance(by_name, dict) and not isinstance(wiring.inputs, dict):
            given = [by_name[end.layer] for end in wanted] if all(end.layer in by_name for end in wanted) else given
        if len(wanted) != len(given) or not all(isinstance(value, Value) for value in given):
            raise Error(f"{shorten(call.layer.name)} takes {len(wanted)} inputs, but gets {len(call.inputs)}", DAMAGED)
        return {(end.layer, 0): [value] for end, value in zip(wanted, given)}

    def _step(self, call: Call, saved: SavedShapes, depth: int) -> list[Value]:
        nodes = self.graph.nodes
        start = len(nodes)
        try:
            outputs = self._outputs(call, saved, depth)
            if len(nodes) == start:  # every layer has a row
                outputs[0] = call.add(Identity(), outputs[0])
        except Error as error:
            error.layer = error.layer or call.path
            raise
        except MALFORMED as cause:
            fault = Error(f"cannot read the settings or the inputs of this {shorten(label(call.layer))}", DAMAGED)
            fault.layer = call.path
            raise fault from cause
        first, *rest = nodes[start:]
        if not rest and not call.layer.is_model:
            for tensor in first.outputs:
                tensor.name = call.path + tensor.name.removeprefix(first.name)
            first.name = call.path
        elif call.layer.is_model or any(not node.name.endswith(".act") for node in rest):
            self.graph.groups[call.path] = label(call.layer)
        return outputs

    def _outputs(self, call: Call, saved: SavedShapes, depth: int) -> list[Value]:
        if call.layer.is_model:
            return self._model(call, depth)
        start, is_blind = len(self.graph.nodes), any(map(is_unknown, call.inputs))
        try:
            if call.layer.kind == "TimeDistributed" and not (is_blind or call.layer.is_custom):
                return self._time_distributed(call, depth)
            if not is_blind and (handler := _find_handler(call)):
                return listed(handler(call))
        except Uncountable:
            del self.graph.nodes[start:]
        name = plain_name(call.layer.name)
        self.unread.add(name)
        outputs = add_unread(call, saved, self.stated.get(name), self.is_resized)
        if not (is_blind or call.layer.is_raw_op or call.layer.kind == "Lambda" or LIVE_WEIGHTS in call.layer.entry):
            self.unweighed[call.layer.kind] = None
        if not is_blind and any(map(is_unknown, outputs)):
            self.graph.warnings.append(
                f"the output shape of {call.path} ({label(call.layer)}) cannot be known without running it, so "
                f"no layer that reads it is counted; state it with --set {name}=same or --set {name}=CxHxW"
            )
        return outputs

    def _time_distributed(self, call: Call, depth: int) -> list[Value]:
        """The steps join the batch, and leave it again."""
        layer, value = call.layer.layers[0], call.input
        frozen = call.frozen or not layer.flag("trainable", True)
        inner = replace(call, layer=layer, identity=layer.shared_id or call.identity, frozen=frozen)
        if len(call.operands) > 1 or value.rank < 3:
            raise Uncountable
        if layer.kind in ("Dense", "Activation", "Dropout"):  # these treat the steps alike as it is
            return self._outputs(inner, SavedShapes(), depth + 1)
        folded = layout.fold_steps(call, value)
        path = call.part_name(plain_name(layer.name))
        inner = replace(inner, arguments=Arguments([folded], {}), path=path, parts={})
        return [
            output if is_unknown(output) else layout.unfold_steps(call, output, value.shape[1])
            for output in self._step(inner, SavedShapes(), depth + 1)
        ]


def _find_handler(call: Call) -> Handler | None:
    if call.layer.is_raw_op:
        return raw.find_handler(call)
    return _LAYERS[call.layer.kind] if _is_plain_layer(call.layer) else None


def _is_plain_layer(layer: Layer) -> bool:
    """Whether it is one of Keras's own, with the weights that its class has when it is new."""
    if layer.kind in _TELLING_SETTINGS and _TELLING_SETTINGS[layer.kind] not in layer.settings:
        return False
    policy = layer.settings.get("dtype")
    is_quantized = "_from_" in policy if isinstance(policy, str) else "mode" in (policy or {}).get("config", {})
    return layer.kind in _LAYERS and not (layer.is_custom or is_quantized or layer.get("lora_rank"))
