"""One network has the same layers and figures in PyTorch, ONNX and Keras, and saves what autograd does."""

import os
import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import cnncalc
from cnncalc.analysis.diff import align, summarise
from cnncalc.analysis.footprint import Conditions
from tests.support import ROOT
from tests.support.onnx_models import info, node, ones, save_model
from tests.support.pytorch_cases import Lambda

os.environ["KERAS_BACKEND"] = "torch"
keras = pytest.importorskip("keras")
K = keras.ops
pytestmark = pytest.mark.filterwarnings("ignore")

CPU = Conditions("cpu", "fp32")
TWO, BORDER = np.float32(2), ((0, 0), (1, 2), (1, 2), (0, 0))


def step(op, inputs="c", **attributes):
    return [node(op, inputs, "y", **attributes)]


# What follows a conv: in PyTorch; in ONNX, with its constants; and in Keras, if that has the same layers.
CASES = {
    "x + 2": (lambda x: x + 2, step("Add", "k c"), {"k": TWO}, lambda x: 2 + x),
    "x - 2": (lambda x: x - 2, step("Sub", "c k"), {"k": TWO}, lambda x: x - 2),
    "2 - x": (lambda x: 2 - x, step("Sub", "k c"), {"k": TWO}, lambda x: 2 - x),
    "x * 2": (lambda x: x * 2, step("Mul", "c k"), {"k": TWO}, lambda x: x * 2),
    "x / 2": (lambda x: x / 2, step("Div", "c k"), {"k": TWO}, lambda x: x / 2),
    "2 / x": (lambda x: 2 / x, step("Div", "k c"), {"k": TWO}, lambda x: 2 / x),
    "x ** 2": (lambda x: x**2, step("Pow", "c k"), {"k": TWO}, lambda x: x**2),
    "2 ** x": (lambda x: 2**x, step("Pow", "k c"), {"k": TWO}, lambda x: 2**x),
    "flatten": (lambda x: x.flatten(1), step("Flatten"), {}, keras.layers.Flatten()),
    "split channels": (lambda x: x.view(2, 2, 2, 8, 8), step("Reshape", "c k"), {"k": [2, 2, 2, 8, 8]}, None),
    "join space": (lambda x: x.flatten(2), step("Reshape", "c k"), {"k": [2, 4, 64]}, None),
    "vector to map": (
        lambda x: x.flatten(1).view(2, 16, 4, 4),
        [node("Flatten", "c", "f"), *step("Reshape", "f k")],
        {"k": [2, 16, 4, 4]},
        None,
    ),
    "transpose": (
        lambda x: x.transpose(2, 3),
        step("Transpose", perm=[0, 1, 3, 2]),
        {},
        lambda x: K.swapaxes(x, 1, 2),
    ),
    "slice": (
        lambda x: x[:, :, 1::3],
        step("Slice", "c start stop axis by"),
        {"start": [1], "stop": [99], "axis": [2], "by": [3]},
        lambda x: x[:, 1::3],
    ),
    "concat": (lambda x: torch.cat([x, x], -1), step("Concat", "c c", axis=3), {}, lambda x: K.concatenate([x, x], 2)),
    "softmax": (lambda x: x.softmax(-2), step("Softmax", axis=2), {}, lambda x: K.softmax(x, 1)),
    "mean": (lambda x: x.mean((2, 3)), step("ReduceMean", axes=[2, 3], keepdims=0), {}, lambda x: K.mean(x, (1, 2))),
    "global pool": (nn.AdaptiveMaxPool2d(1), step("GlobalMaxPool"), {}, keras.layers.GlobalMaxPool2D(keepdims=True)),
    "pad": (
        nn.ZeroPad2d((1, 2, 1, 2)),
        step("Pad", "c k"),
        {"k": [0, 0, 1, 1, 0, 0, 2, 2]},
        lambda x: K.pad(x, BORDER),
    ),
    "reflect": (
        nn.ReflectionPad2d((1, 2, 1, 2)),
        step("Pad", "c k", mode="reflect"),
        {"k": [0, 0, 1, 1, 0, 0, 2, 2]},
        lambda x: K.pad(x, BORDER, "reflect"),
    ),
    "pad channels": (
        lambda x: F.pad(x, (0, 0, 0, 0, 1, 0), value=2),
        step("Pad", "c k fill"),
        {"k": [0, 1, 0, 0, 0, 0, 0, 0], "fill": TWO},
        lambda x: K.pad(x, ((0, 0), (0, 0), (0, 0), (1, 0)), constant_values=2),
    ),
    "depth to space": (nn.PixelShuffle(2), step("DepthToSpace", blocksize=2), {}, None),
    "space to depth": (
        lambda x: F.channel_shuffle(F.pixel_unshuffle(x, 2), 4),
        step("SpaceToDepth", blocksize=2),
        {},
        None,
    ),
}


def in_pytorch(function, **parts):
    return Lambda(lambda s, x: function(s.conv(x)), conv=nn.Conv2d(4, 4, 3), **parts)


def in_onnx(steps, **constants):
    return save_model([node("Conv", "x w b", "c"), *steps], (2, 4, 10, 10), w=ones(4, 4, 3, 3), b=ones(4), **constants)


def analyzed(model):
    return cnncalc.analyze(model, input="4x10x10", batch=2)


def figures(report):
    layers = [(node.op.name, node.output.type) for node in report.graph.nodes]
    fields = [layer["receptive_field"] for layer in report.to_dict()["layers"]]
    return layers, fields, report.memory_under(CPU).saved_for_backward


def saved_by_autograd(module):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda nothing: nothing):
        module(torch.rand(2, 4, 10, 10))
    weights = {weight.data_ptr() for weight in module.parameters()}
    storages = [tensor.untyped_storage() for tensor in saved if tensor.dim()]  # without the numbers
    return sum(
        {storage.data_ptr(): storage.nbytes() for storage in storages if storage.data_ptr() not in weights}.values()
    )


@pytest.mark.parametrize("name", CASES)
def test_every_format_gives_the_same_layers(name, folder):
    function, steps, constants, in_keras = CASES[name]
    module = in_pytorch(function)
    expected = figures(analyzed(module))
    assert expected[0][-1][1].shape == module(torch.rand(2, 4, 10, 10)).shape
    assert expected[2] == saved_by_autograd(module)
    assert figures(analyzed(in_onnx(steps, **constants))) == expected
    if in_keras:
        source = keras.Input((10, 10, 4))
        assert figures(analyzed(keras.Model(source, in_keras(keras.layers.Conv2D(4, 3)(source))))) == expected


def test_a_layer_scale_is_one_layer(folder):
    module = in_pytorch(lambda x: x * module.gamma, gamma=nn.Parameter(torch.ones(4, 1, 1)))
    expected = figures(analyzed(module))
    assert (expected[0][-1][0], expected[2]) == ("scale", saved_by_autograd(module))
    assert figures(analyzed(in_onnx(step("Mul", "c k"), k=ones(4, 1, 1)))) == expected


def test_a_gate_is_fused_in_onnx_and_in_an_export_but_not_in_a_module(folder):
    module = in_pytorch(lambda x: x * x.sigmoid())
    assert figures(analyzed(module))[2] == saved_by_autograd(module)
    assert "silu" in cnncalc.export(module, input="4x10x10", format="yaml").text
    fused = analyzed(in_onnx([node("Sigmoid", "c", "s"), *step("Mul", "c s")]))
    assert figures(fused) == figures(analyzed(in_pytorch(F.silu)))


REGIONS = nn.Parameter(torch.zeros(3, 5), requires_grad=False)  # in the file they are a weight


def roi_pool(x):
    return pytest.importorskip("torchvision").ops.roi_pool(x, REGIONS, 2)


@pytest.mark.parametrize(
    ("steps", "constants", "function"),
    [
        (step("LpPool", kernel_shape=[2, 2]), {}, nn.LPPool2d(2, 2, 1)),
        (step("LpPool", kernel_shape=[2, 2], dilations=[2, 2]), {"opset": 18}, nn.LPPool2d(2, 3, 1)),
        (step("MaxRoiPool", "c k", pooled_shape=[2, 2]), {"k": ones(3, 5)}, roi_pool),
        (step("MeanVarianceNormalization"), {}, lambda x: F.batch_norm(x, None, None, training=True)),
        (
            [
                node("ArgMax", "x", "a", axis=1),
                node("ReduceMax", "a", "m"),
                node("Reshape", "m k", "axes"),
                node("ReduceMax", "c axes", "r"),
                *step("Identity", "r"),
            ],
            {"k": [1], "opset": 18, "declared": [info("r", (2, 1, 8, 8))]},
            lambda x: x.amax(1, keepdim=True),
        ),
    ],
)
def test_rare_onnx_forms_save_what_pytorch_does(steps, constants, function, folder):
    assert figures(analyzed(in_onnx(steps, **constants)))[2] == saved_by_autograd(in_pytorch(function, regions=REGIONS))


@pytest.mark.parametrize(
    ("function", "old", "is_same"),
    [
        (lambda x: x.softmax(2), {"axis": "-2"}, True),
        (lambda x: x.softmax(3), {"axis": "-2"}, False),
        (lambda x: x.softmax(1), {"axis": "-2"}, False),
        (lambda x: x.transpose(2, 3), {"order": "[0, 1, 3, 2]"}, True),
        (lambda x: x.transpose(2, 3), {"order": "[0, 1, 2, 3]"}, False),
    ],
)
def test_a_stored_axis_matches_by_its_position(function, old, is_same):
    conv, layer = summarise(analyzed(in_pytorch(function)))
    pairs = align([conv._replace(is_stored=True), layer._replace(settings=old, is_stored=True)], [conv, layer])
    assert (pairs[1].change == "same") == is_same


def test_only_the_graph_takes_nodes_out():
    cuts = re.compile(r"del .*\.nodes\b|graph\.nodes(\[.*\])? = |graph\.nodes\.(pop|remove|clear)")
    paths = [*(ROOT / "cnncalc/readers").rglob("*.py"), ROOT / "cnncalc/writers/lowering.py"]
    assert [path.name for path in paths if cuts.search(path.read_text(encoding="utf-8"))] == []
