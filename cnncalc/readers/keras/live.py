"""The config of a live model, with what only the objects know written into it."""

import json
from contextlib import suppress
from typing import Any

from cnncalc.errors import Error
from cnncalc.readers.keras.config import LIVE_OUTPUTS, LIVE_WEIGHTS, leaves
from cnncalc.readers.keras.files import SavedModel
from cnncalc.text import shorten


def read_live(model: Any) -> SavedModel:
    try:
        config = json.loads(model.to_json())
    except Exception as error:  # from the get_config of the user's own layers
        reason = shorten(" ".join(str(error).split()), 300)
        raise Error(
            f"Keras cannot write the config of this model: {type(error).__name__}: {reason}",
            "give each custom layer a get_config()",
        ) from error
    _annotate(config, model)
    return SavedModel(config, None)


def _annotate(entry: dict[str, Any], layer: Any) -> None:
    """`to_json` forgets which layers are shared between nested models, and all about custom layers."""
    entry["shared_object_id"] = id(layer)
    listed = entry["config"].get("layers")
    if isinstance(listed, list) and hasattr(layer, "layers"):
        children = {child.name: child for child in layer.layers}
        for child in listed:
            if isinstance(child, dict) and (name := child.get("config", {}).get("name")) in children:
                _annotate(child, children[name])
        return
    if entry["class_name"] == "TimeDistributed" and "layer" in entry["config"]:
        _annotate(entry["config"]["layer"], layer.layer)
    trained = {id(weight) for weight in layer.trainable_weights}
    entry[LIVE_WEIGHTS] = [[id(weight), list(weight.shape), id(weight) in trained] for weight in layer.weights]
    with suppress(AttributeError, ValueError):  # Keras keeps no public record of a layer's calls
        calls = [[list(tensor.shape) for tensor in leaves(node.output_tensors)] for node in layer._inbound_nodes]
        if calls and all(shapes == calls[0] for shapes in calls):
            entry[LIVE_OUTPUTS] = calls[0]
