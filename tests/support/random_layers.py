"""One-layer networks for any op of the spec language, with arguments drawn from the types of its fields."""

import random
from typing import Literal, get_args, get_origin

import cnncalc
from cnncalc.graph import op as types
from cnncalc.spec.primitives import primitive
from cnncalc.spec.values import required_type

INPUTS = ["8x36", "8x24x30", "8x12x12x12", "8", {"tokens": 36, "channels": 8}]
VALUES = {
    bool: [True, False],
    int: [0, 1, 3, -1],
    float: [0.5],
    types.Probability: [0.25],
    types.Count: [1, 2, 4, 8],
    types.Sizes: [1, 2, 3, 4, 6, [3, 2], [1, 2, 3]],
    types.Margins: [0, 1],
    types.Indices: [[0], [1, 0], [2, 0, 1], [-1], [4, -1], [2, 2, -1]],
    types.Scales: [2, 3, 1.5, 0.5, [1, 2]],
    types.Pairs: [1, [[0, 2]], [2, 1]],
    types.Padding: [0, 1, 2, "same", "causal", [[0, 1]], [[2, 1]]],
    types.Axis: ["channels", "tokens", "width", 0, -1],
}


def valid_reports(name, wanted):
    rng, layer, reports = random.Random(name), primitive(name), {}
    for _ in range(400):
        arguments = {}
        for field in layer.fields.values():
            annotation = required_type(field.type)
            if field.name in layer.required or rng.random() < 0.6:
                choices = get_args(annotation) if get_origin(annotation) is Literal else VALUES[annotation]
                arguments[field.name] = rng.choice(choices)
        arguments["from"] = ["prev", "input"][: max(layer.op.arity[0], rng.randint(1, min(layer.op.arity[1] or 2, 2)))]
        # The learned scale makes gradients flow into the op, so that its backward MACs count on both sides.
        spec = {"input": rng.choice(INPUTS), "layers": ["scale", {name: arguments}]}
        try:
            reports[str(spec)] = cnncalc.analyze(spec, batch=2)
        except cnncalc.Error:
            continue
        if len(reports) == wanted:
            break
    return reports
