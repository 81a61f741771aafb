"""Layers that release 0.1.0 stored in a baseline, in the form that they have today.

It recorded some imported ops under other names or with other settings. The new settings cannot always be worked out
from the old ones, so a stored layer takes them from a layer of the model that agrees with all that was stored.
"""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cnncalc.analysis.diff import LayerSummary

# Each name of today, with the older names of some of its layers. Underscores do not count.
_OLDER_NAMES = """
    exp:exponential neg:negative abs:absolute trunc:fix sigmoid:expit pow:power remainder:mod flip:reverse
    floordivide:floordiv,rfloordiv clamp:clip,clipbyvalue threshold:thresholdedrelu softshrink:shrink average:mean
    maximum:max minimum:min max:amax,globalmaxpool min:amin globalavgpool:mean any:max all:min norm:l1,l2,lp
    eq:equal ne:notequal lt:less le:lessequal,lessorequal gt:greater ge:greaterequal,greaterorequal
    logicaland:and,bitwiseand logicalor:or,ror,bitwiseor logicalxor:xor,rxor,bitwisexor logicalnot:not,invert,bitwisenot
    bitwiseand:and bitwiseor:or,ror bitwisexor:xor,rxor bitwisenot:invert rmsnorm:simplifiedlayernorm
    bitshift:lshift,rshift,bitwiseleftshift,bitwiserightshift reciprocal:divide rpow:pow
    flatten:reshape reshape:flatten globalavgpool:adaptiveavgpool globalmaxpool:adaptivemaxpool
"""
_RENAMED = {(old, pair.split(":")[0]) for pair in _OLDER_NAMES.split() for old in pair.split(":")[1].split(",")}
_RESTATED = ("function", "dtype", "over", "keepdims", "result", "stop")  # the op and the shape say what these do


def up_to_date(stored: Sequence["LayerSummary"], current: Sequence["LayerSummary"]) -> list["LayerSummary"]:
    identities, names = {layer.identity for layer in current}, {layer.name: layer for layer in current}
    layers: list[LayerSummary] = []
    for layer in stored:
        if layer.op == "log" and layer.name not in names and layers and layers[-1].name == f"{layer.name[:-3]}act":
            layer = layers.pop()._replace(op="log_softmax", settings={})  # Keras's was read as softmax, then log
        if layer.name not in names and layer.identity not in identities and _is_dropped(layer, layers):
            continue
        if layer.identity not in identities or (layer.name in names and names[layer.name].identity != layer.identity):
            matches = [match for match in current if _is_same(layer, match)]
            layer = min(matches, key=lambda match: match.name != layer.name, default=layer)._replace(name=layer.name)
        layers.append(layer)
    return layers


def _is_same(old: "LayerSummary", new: "LayerSummary") -> bool:
    if (old.shape, old.params, old.macs) != (new.shape, new.params, new.macs):
        return False
    ops = old.op.replace("_", ""), new.op.replace("_", "")
    compared = (old.settings.keys() & new.settings.keys()).difference(_RESTATED) | {"frozen"}
    return (ops[0] == ops[1] or ops in _RENAMED) and all(_agree(key, old, new) for key in compared)


def _agree(key: str, old: "LayerSummary", new: "LayerSummary") -> bool:
    """Axes that were counted from the end, or with the batch, are now counted as a spec does."""
    stored, current = old.settings.get(key, ""), new.settings.get(key, "")
    if key == "axis" and stored.removeprefix("-").isdecimal():
        return new.axis == int(stored) + (len(old.shape) if stored.startswith("-") else 1)
    if key == "order" and stored.count(",") > current.count(","):
        return re.findall(r"\d+", stored) == ["0", *(str(int(axis) + 1) for axis in re.findall(r"\d+", current))]
    return stored.removesuffix(".0") == current.removesuffix(".0")


def _is_dropped(layer: "LayerSummary", earlier: Sequence["LayerSummary"]) -> bool:
    """A number in Keras was a constant tensor, and a reshape that changed no size gave roles to the one before it."""
    if layer.op == "constant":
        return set(layer.shape) == {1}
    return layer.op == "reshape" and [(last.op, last.shape) for last in earlier[-1:]] == [("reshape", layer.shape)]
