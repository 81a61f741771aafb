"""PyTorch modules against their own exports."""

import pytest
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import cnncalc

pytestmark = pytest.mark.filterwarnings("ignore")


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.SiLU(), nn.GroupNorm(2, 8))
        self.twice = nn.Conv2d(8, 8, 3, padding=1, groups=2)
        self.tied = nn.Conv2d(8, 8, 3, padding=1, groups=2)
        self.tied.weight = self.twice.weight
        self.up = nn.ConvTranspose2d(8, 8, 2, 2)
        self.norms = nn.Sequential(nn.LayerNorm(8), nn.LayerNorm(8), nn.LayerNorm(8, elementwise_affine=False))
        self.qkv = nn.Linear(8, 24)
        self.head = nn.Linear(8, 1)
        self.gain = nn.Parameter(torch.tensor([0.3]))

    def forward(self, x):
        x = self.up(self.tied(self.twice(self.twice(self.stem(x)))))
        x = x * self.gain + torch.tensor([1.0, 2, 3, 4, 5, 6, 7, 9]).view(8, 1, 1)
        x = nn.functional.interpolate(x, scale_factor=0.5, mode="bilinear")
        query, key, value = self.qkv(self.norms(x.flatten(2).transpose(1, 2))).chunk(3, -1)
        return self.head(((query @ key.transpose(1, 2)).softmax(-1) @ value).mean(1))


def module_macs(module, *shape):
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(shape))
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("options", [{"dynamo": True}, {"dynamo": False}, {"dynamo": False, "opset_version": 11}])
def test_an_export_with_dynamic_axes(folder, options):
    module = Mixed().eval()
    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(module, (torch.zeros(2, 3, 16, 16),), "m.onnx", input_names=["x"], dynamic_axes=axes, **options)
    report = cnncalc.analyze("m.onnx", input="3x24x32", batch=3)
    assert report.complete
    assert report.totals.macs == module_macs(module, 3, 3, 24, 32)
    assert report.totals.params == sum(weight.numel() for weight in module.parameters())
    assert {"stem.0", "stem.1", "stem.2", "up", "head"} <= {node.name for node in report.graph.nodes}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)
        self.register_buffer("mean", torch.rand(4))
        self.plain = torch.rand(4)

    def forward(self, x):
        positions = torch.arange(12.0).view(3, 4).sin()
        return ((self.table(x) - self.mean.view(1, 1, 4)) * self.plain + positions) @ self.table.weight.T


def test_what_the_dynamo_exporter_folds_keeps_its_role(folder):
    torch.onnx.export(Tied().eval(), (torch.zeros(1, 3, dtype=torch.int64),), "m.onnx", dynamo=True)
    totals = cnncalc.analyze("m.onnx").totals
    assert (totals.params, totals.buffers, totals.macs) == (20, 4, 60)


@pytest.mark.parametrize("name", ["shufflenet_v2_x1_0", "mobilenet_v3_small"])
def test_a_fixed_size_export_equals_the_zoo_at_any_size(folder, name):
    module = torchvision.models.get_model(name).eval()
    torch.onnx.export(module, (torch.zeros(1, 3, 64, 64),), "m.onnx", dynamo=False)
    for input, batch in (64, 1), (64, 2), (224, 4):
        ours, zoos = (cnncalc.analyze(model, input, batch).to_dict()["totals"] for model in ("m.onnx", name))
        for figure in "macs", "activations", "depth", "receptive_field", "output_stride", "global":
            assert ours[figure] == zoos[figure]


def test_a_fixed_size_transformer_takes_another_batch(folder):
    module = torchvision.models.VisionTransformer(32, 16, 1, 2, 8, 16, num_classes=3).eval()
    torch.onnx.export(module, (torch.zeros(1, 3, 32, 32),), "m.onnx", dynamo=False)
    report = cnncalc.analyze("m.onnx", batch=3)
    patches, projections, scores, mlp, head = 4 * 768 * 8, 4 * 5 * 8 * 8, 2 * 5 * 5 * 8, 2 * 5 * 8 * 16, 8 * 3
    assert report.totals.macs == 3 * (patches + projections + scores + mlp + head)
    assert report.totals.params == sum(weight.numel() for weight in module.parameters())
    assert report.to_dict()["totals"]["receptive_field"] == [16, 16]


def test_an_export_without_parameters(folder):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Linear(6, 5), nn.Flatten(), nn.Linear(120, 2)).eval()
    torch.onnx.export(module, (torch.zeros(1, 3, 8, 8),), "m.onnx", dynamo=False, export_params=False)
    report = cnncalc.analyze("m.onnx", batch=2)
    assert len(report.graph.inputs) == 1
    assert (report.totals.params, report.totals.macs) == (112 + 35 + 242, module_macs(module, 2, 3, 8, 8))


def test_a_fixed_size_group_norm_takes_another_size(folder):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4)).eval()
    torch.onnx.export(module, (torch.zeros(1, 3, 8, 8),), "m.onnx", dynamo=False)
    layers = cnncalc.analyze("m.onnx", input=12).to_dict()["layers"]
    assert [(layer["op"], layer["shape"]) for layer in layers] == [
        (op, [1, 4, 10, 10]) for op in ("conv", "group_norm")
    ]
