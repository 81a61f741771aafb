"""Quantised and fused ops, as the plain ones that cost the same."""

from typing import Any

from cnncalc.readers.onnx.steps import OnnxStep

# The plain op, and which inputs are its own; the others are scales and zero points.
_PLAIN: dict[str, tuple[str, tuple[int, ...]]] = {
    "QLinearConv": ("Conv", (0, 3, 8)),
    "ConvInteger": ("Conv", (0, 1)),
    "QLinearMatMul": ("MatMul", (0, 3)),
    "MatMulInteger": ("MatMul", (0, 1)),
}
_PLAIN |= {
    f"com.microsoft.{name}": plain
    for name, plain in {
        "QuantizeLinear": ("QuantizeLinear", (0, 1, 2)),
        "DequantizeLinear": ("DequantizeLinear", (0, 1, 2)),
        "QLinearConv": ("Conv", (0, 3, 8)),
        "QGemm": ("Gemm", (0, 3, 6)),
        "DynamicQuantizeMatMul": ("MatMul", (0, 1, 4)),
        "MatMulIntegerToFloat": ("MatMul", (0, 1, 6)),
        "QLinearAdd": ("Add", (0, 3)),
        "QLinearMul": ("Mul", (0, 3)),
        "QLinearConcat": ("Concat", tuple(range(2, 3000, 3))),
        "QLinearSigmoid": ("Sigmoid", (0,)),
        "QLinearLeakyRelu": ("LeakyRelu", (0,)),
        "QLinearSoftmax": ("Softmax", (0,)),
        "QLinearAveragePool": ("AveragePool", (0,)),
        "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,)),
        "FusedConv": ("Conv", (0, 1, 2)),
        "FusedGemm": ("Gemm", (0, 1, 2)),
        "Gelu": ("Gelu", (0,)),
        "BiasGelu": ("Add", (0, 1)),
        "QuickGelu": ("Swish", (0,)),
    }.items()
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "com.microsoft.BiasGelu": {"activation": "Gelu"},
    "com.microsoft.QuickGelu": {"alpha": 1.702},
}


def plain_op(step: OnnxStep) -> str:
    return _PLAIN[step.op][0] if step.op in _PLAIN and not step.attributes.get("channels_last") else step.op


def as_plain(step: OnnxStep) -> list[OnnxStep]:
    if step.op not in _PLAIN or step.attributes.get("channels_last"):
        return [step]
    op, indices = _PLAIN[step.op]
    inputs = tuple(step.inputs[index] for index in indices if index < len(step.inputs))
    attributes = _DEFAULTS.get(step.op, {}) | step.attributes
    steps = [step._replace(op=op, inputs=inputs, attributes=attributes)]
    if step.op.endswith("FusedConv") and any(step.inputs[3:]):
        steps.append(step._replace(op="Add", inputs=(*step.outputs, step.inputs[3]), attributes={}))
    if activation := attributes.get("activation"):
        names = ("min", "max") if activation == "Clip" else ("alpha", "beta")
        settings = dict(zip(names, attributes.get("activation_params", ())))
        settings |= {name: attributes[f"activation_{name}"] for name in names if f"activation_{name}" in attributes}
        steps.append(step._replace(op=activation, inputs=step.outputs, attributes=settings))
    return steps
