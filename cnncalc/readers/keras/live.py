"""The config of a live model, with what only the objects know written into it."""

import json
from contextlib import suppress
from typing import Any

from cnncalc.errors import Error, shorten
from cnncalc.readers.keras.config import LIVE_OUTPUTS, LIVE_WEIGHTS, leaves
from cnncalc.readers.keras.files import SavedModel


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
    trained = {id(weight) for weight in layer.trainable_weights}
    entry[LIVE_WEIGHTS] = [[id(weight), list(weight.shape), id(weight) in trained] for weight in layer.weights]
    with suppress(AttributeError, ValueError):  # it was never called
        if len(layer._inbound_nodes) == 1:
            outputs = list(layer.output) if isinstance(layer.output, tuple) else layer.output
            entry[LIVE_OUTPUTS] = [list(tensor.shape) for tensor in leaves(outputs)]
