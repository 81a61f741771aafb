"""Parameters and MACs of the onnx package's nine models, and MACs of torchvision models through both exporters."""

import logging
import tempfile
import warnings
from math import prod
from pathlib import Path

import onnx
import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode

import cnncalc
from benchmarks.tools.harness import Targets

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
MODELS = (
    *("resnet18", "resnext50_32x4d", "alexnet", "squeezenet1_1", "densenet121", "googlenet", "mobilenet_v2"),
    *("mobilenet_v3_small", "shufflenet_v2_x1_0", "efficientnet_b0", "regnet_y_400mf", "convnext_tiny", "vit_b_32"),
    *("swin_t", "lraspp_mobilenet_v3_large"),
)
OPTIONS = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
}


def inferred_figures(path: Path) -> tuple[int, int]:
    """Parameters and MACs, from the shapes that the onnx package infers."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    infos = (*graph.input, *graph.value_info, *graph.output)
    shapes = {info.name: [dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in infos}
    stored = {tensor.name for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT}
    stored |= {node.output[0] for node in graph.node if node.op_type == "ConstantOfShape"}
    read, macs = set(), 0
    for node in graph.node:
        read.update(node.input[:3] if node.op_type == "BatchNormalization" else node.input)
        if node.op_type == "Conv":
            macs += prod(shapes[node.input[1]]) * prod(shapes[node.output[0]][2:])
        elif node.op_type == "Gemm":
            macs += prod(shapes[node.input[1]])
    return sum(prod(shapes[name]) for name in stored & read), macs


def module_macs(name: str) -> int:
    """On the meta device, where PyTorch's counter sees attention too."""
    with torch.device("meta"):
        module = torchvision.models.get_model(name, **OPTIONS.get(name, {})) if "regnet" not in name else None
    module = (module or torchvision.models.get_model(name).to("meta")).eval()  # RegNet computes its widths in tensors
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 3, 224, 224, device="meta"))
    return counter.get_total_flops() // 2


def main() -> None:
    targets = Targets()
    exact = 0
    for path in sorted(LIGHT.glob("*.onnx")):
        report, expected = cnncalc.analyze(path), inferred_figures(path)
        exact += report.complete and (report.totals.params, report.totals.macs) == expected
        print(f"{path.stem:26}{report.totals.params:>14,}{report.totals.macs:>16,}   expected {expected}")
    targets.at_least("onnx package models exact", exact, 9)

    logging.disable(logging.WARNING)
    same = 0
    for name in MODELS:
        module, found = torchvision.models.get_model(name, **OPTIONS.get(name, {})).eval(), []
        for dynamo in False, True:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
                path = Path(folder, "model.onnx")
                torch.onnx.export(module, (torch.zeros(1, 3, 224, 224),), path, dynamo=dynamo, verbose=False)
                report = cnncalc.analyze(path)
            found.append(report.totals.macs if report.complete else None)
        expected = module_macs(name)
        same += found == [expected, expected]
        print(f"{name:26} module {expected:>14,}   TorchScript, dynamo {found}", flush=True)
    targets.at_least("torchvision models with the module's MACs from both exporters", same, len(MODELS))
    targets.exit()


if __name__ == "__main__":
    main()
