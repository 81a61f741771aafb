"""Small networks whose figures can be worked out by hand, most of a kind that other counters get wrong."""

import pytest
import yaml

import cnncalc
from tests.support import ROOT

REFERENCE = ROOT.parent / "shared/reference/cases.yaml"


def figures(spec, **options):
    report = cnncalc.analyze(spec, **options).to_dict()
    return report["totals"] | {"shape": report["outputs"][0]["shape"][1:], "layers": report["layers"]}


def net(input, *layers):
    return figures({"input": input, "layers": [yaml.load(layer, yaml.BaseLoader) for layer in layers]})


def conv(out, kernel, **more):
    return "conv: " + yaml.dump({"out": out, "kernel": kernel, "bias": False} | more, default_flow_style=True)


UP = "conv_transpose: {out: 8, kernel: 4, stride: 2, padding: 1, bias: no, groups: %d}"
DEPTHWISE = "depthwise_conv: {kernel: 3, padding: 1, bias: no}"
SAME = {"padding": 1}

CASES = {
    "transposed, by its input": (["16x10x10", UP % 1], {"shape": [8, 20, 20], "params": 2048, "macs": 2048 * 100}),
    "transposed depthwise": (["8x10x10", UP % 8], {"shape": [8, 20, 20], "macs": 8 * 16 * 100}),
    "groups in the backward pass": (
        ["1x10x10", conv(32, 1), DEPTHWISE],
        {"macs": 3200 + 28_800, "backward_macs": 3200 + 2 * 28_800},
    ),
    "ceil_mode's last window": (
        ["4x5x5", "max_pool: {kernel: 2, stride: 2, padding: 1, ceil_mode: true}"],
        {"shape": [4, 3, 3]},
    ),
    "same, strided": (["3x16x16", conv(8, 3, stride=2, padding="same")], {"shape": [8, 8, 8], "macs": 216 * 64}),
    "same, transposed": (
        ["4x8x8", "conv_transpose: {out: 4, kernel: 3, stride: 2, padding: same}"],
        {"shape": [4, 16, 16]},
    ),
    "shared weights": (
        ["8x10x10", conv(8, 3, name="a", **SAME), "conv: {share: a}"],
        {"params": 576, "macs": 2 * 57_600, "receptive_field": [5, 5]},
    ),
    "attention": (
        ["16x16x16", "tokens", "attention: 2"],
        {"shape": [256, 16], "params": 4 * 272, "macs": 4 * 2**16 + 2 * 2**20, "backward_macs": 5 * 2**16 + 4 * 2**20},
    ),
    "bias and batch norm": (
        ["3x10x10", conv(16, 3, bias=True, **SAME), "batch_norm", "relu"],
        {"params": 480, "buffers": 32, "macs": 43_200, "flops": 86_400, "activations": 1600, "depth": 1}
        | {"other_ops": {"bias": 1600, "batch_norm": 1600, "relu": 1600}},
    ),
    "a frozen first layer": (
        ["3x10x10", conv(8, 3, frozen=True, **SAME), conv(8, 3, **SAME)],
        {"params": 216 + 576, "trainable_params": 576, "backward_macs": 57_600},
    ),
    "a trained norm in front": (
        ["3x10x10", "batch_norm", conv(8, 3, **SAME)],
        {"macs": 21_600, "backward_macs": 43_200},
    ),
    "a layer that feeds no output": (
        ["3x10x10", conv(8, 3, **SAME), conv(1, 1, **{"from": "input"})],
        {"macs": 21_600 + 300, "backward_macs": 300, "receptive_field": [1, 1]},
    ),
    "3D": (
        ["2x5x8x8", conv(4, [1, 3, 3], stride=[1, 2, 2], padding=[0, 1, 1])],
        {"shape": [4, 5, 4, 4], "macs": 72 * 80, "receptive_field": [1, 3, 3]},
    ),
    "1D, dilated": (["4x50", conv(8, 5, dilation=3)], {"shape": [8, 38], "macs": 160 * 38, "receptive_field": [13]}),
    "branches side by side": (
        ["3x32x32", f"add: {{branches: [[{conv(4, 5, padding=2)}], [{conv(4, 3, **SAME)}]]}}"],
        {"receptive_field": [5, 5], "depth": 1},
    ),
    "causal beside centred": (
        ["1x50", f"add: {{branches: [[{conv(2, 3, padding='causal')}], [{conv(2, 3, **SAME)}]]}}"],
        {"shape": [2, 50], "receptive_field": [4]},
    ),
    "a field per axis": (["3x32x32", conv(4, "1x7"), conv(4, 3)], {"shape": [4, 30, 24], "receptive_field": [3, 9]}),
    "bilinear upsampling and a skip": (
        [
            *("3x32x32", conv(4, 3, name="skip", **SAME), "max_pool: 2", conv(4, 3, **SAME)),
            *("upsample: {scale: 2, mode: bilinear}", "concat: {from: [prev, skip]}", conv(4, 3, **SAME)),
        ],
        {"receptive_field": [12, 12]},
    ),
    "a field that varies by position": (
        ["3x33x33", conv(4, 3, stride=2), "conv_transpose: {out: 4, kernel: 3, stride: 2}"],
        {"shape": [4, 33, 33], "receptive_field": [5, 5], "receptive_field_min": [3, 3]},
    ),
    "three 3x3s": (["3x32x32", conv(8, 3, repeat=3)], {"shape": [8, 26, 26], "receptive_field": [7, 7]}),
    "a gate": (
        [
            *("3x32x32", conv(32, 3, bias=True, name="x", **SAME), "global_avg_pool", "linear: {out: 2, act: relu}"),
            *("linear: {out: $x.channels, act: sigmoid}", "multiply: {from: [x, prev]}"),
        ],
        {
            "shape": [32, 32, 32],
            "params": 896 + 66 + 96,
            "macs": 864 * 1024 + 128,
            "receptive_field": [3, 3],
            "global": True,
        },
    ),
    "a bottleneck": (["256x1x1", conv(64, 1), conv(64, 3, **SAME), conv(256, 1)], {"params": 69_632, "macs": 69_632}),
    "depthwise, then pointwise": (["256x1x1", DEPTHWISE, conv(256, 1)], {"params": 67_840, "macs": 67_840}),
    "Keras's words": (
        [
            "1x28x28",
            "Conv2D: {filters: 32, kernel_size: [3, 3], strides: [1, 1], padding: same, activation: relu}",
            *("MaxPooling2D: {pool_size: [2, 2]}", "BatchNormalization", "Flatten"),
            "Dense: {units: 10, activation: softmax}",
        ],
        {"shape": [10], "params": 320 + 64 + 62_730, "buffers": 64, "macs": 288 * 784 + 62_720},
    ),
    "group statistics": (
        ["4x32x32", conv(4, 3, stride=2), "group_norm: 2"],
        {"receptive_field": [3, 3], "output_stride": [2, 2], "global": True},
    ),
    "divisible": (["3x8x8", conv("divisible(11, 8)", 1)], {"shape": [16, 8, 8], "global": False}),
    "a stride below 1": (["3x8x8", "upsample: 4"], {"receptive_field": [1, 1], "output_stride": [0.25, 0.25]}),
    "one branch sliced back out of a concat": (
        ["2x32x32", f"concat: {{branches: [[], [{conv(2, 7, padding=3)}]]}}", "slice: {stop: 2}"],
        {"receptive_field": [1, 1]},
    ),
    "there and back through tokens": (
        [
            "3x32x32",
            conv(4, 4, stride=4, name="p"),
            "tokens",
            "class_token",
            "linear: 4",
            "slice: {start: 1, axis: tokens}",
            "untokens: {like: p}",
            conv(4, 3),
        ],
        {"receptive_field": [12, 12], "global": False},
    ),
    "unequal strides merged": (
        ["3x16x16", "add: {branches: [[max_pool: 2], [crop: 8]]}"],
        {"receptive_field": None, "output_stride": None},
    ),
    "a period past 4,096": (["1x4099", conv(1, 3, **SAME), "upsample: {size: 4111}"], {"receptive_field": None}),
}


@pytest.mark.parametrize("case", CASES)
def test_hand_calculation(case):
    arguments, expected = CASES[case]
    found = net(*arguments)
    assert {key: found[key] for key in expected} == expected


def test_two_inputs_at_two_scales():
    layers = [
        {"conv": {"from": "image", "out": 8, "kernel": 3, "padding": 1, "name": "a"}},
        {"conv": {"from": "depth", "out": 8, "kernel": 3, "padding": 1}},
        {"upsample": 2},
        {"add": {"from": ["a", "prev"]}},
    ]
    found = figures({"inputs": {"image": "3x16x16", "depth": "1x8x8"}, "layers": layers})
    assert (found["shape"], found["macs"], found["receptive_field"]) == ([8, 16, 16], 216 * 256 + 72 * 64, [3, 3])


def test_work_grows_with_the_batch_and_weights_do_not():
    one, five = figures("resnet18"), figures("resnet18", batch=5)
    assert [five[key] / one[key] for key in ("macs", "backward_macs", "activations", "params")] == [5, 5, 5, 1]


def test_after_global_pooling_there_is_no_field():
    *_, last_map, pool, head = figures("resnet18")["layers"]
    assert (last_map["receptive_field"], last_map["global"]) == ([435, 435], False)
    assert [(layer["receptive_field"], layer["global"]) for layer in (pool, head)] == [(None, True)] * 2


def test_a_huge_input_is_exact():
    assert net("1x100000x100000", conv(1, 3, repeat=2))["macs"] == 9 * (99_998**2 + 99_996**2)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference cases are not beside this checkout")
def test_reference_cases():
    for case in yaml.safe_load(REFERENCE.read_text()):
        found = figures(case["spec"])
        assert {key: found[key] for key in case["expect"]} == case["expect"], case["about"]


def test_attention_written_by_hand_on_tokens_is_global():
    scores = "linear: {out: 4, name: q}", "matmul: {from: [q, q], transpose: true}", "softmax"
    found = net({"tokens": 6, "channels": 4}, *scores, "matmul: {from: [prev, q]}")
    assert (found["macs"], found["global"], found["layers"][0]["global"]) == (96 + 2 * 144, True, False)


@pytest.mark.parametrize(("gate", "field", "is_global"), [("avg_pool: 8", [3, 3], True), ("crop: 1", None, False)])
def test_a_gate_of_one_unit_is_global_only_if_it_has_seen_the_whole_map(gate, field, is_global):
    found = net("4x8x8", conv(4, 3, padding=1), f"multiply: {{branches: [[], [{{{gate}}}, sigmoid]]}}")
    assert (found["receptive_field"], found["global"]) == (field, is_global)


@pytest.mark.parametrize("depth", [1, 1500, 5000])
def test_convs_after_a_resize_with_a_long_period(depth):
    found = net("1x4091", "upsample: {size: 4093}", conv(1, 3, padding=1, repeat=depth))
    spans = [(unit + depth) * 4091 // 4093 - (unit - depth) * 4091 // 4093 + 1 for unit in range(4093)]
    assert (found["receptive_field"], found["receptive_field_min"]) == ([max(spans)], [min(spans)])


@pytest.mark.parametrize(
    ("layers", "params"),
    [
        ("[{conv: {out: 2, kernel: 3}}, global_avg_pool, {linear: 1}]", lambda size: 20 + 3),
        ("[flatten, {linear: 1}]", lambda size: size * size + 1),
        ("[flatten, {reshape: [-1, 1, 1]}, {depthwise_conv: 1}]", lambda size: 2 * size * size),
        ("[{conv: {out: $input.height, kernel: 1}}]", lambda size: 2 * size),
        ("[{max_pool: 2}, {upsample: {like: input}}, position_embedding]", lambda size: size * size),
        ("[tokens, position_embedding]", lambda size: size * size),
    ],
)
def test_a_spec_that_is_read_again_follows_the_new_size(tmp_path, layers, params):
    (path := tmp_path / "net.yaml").write_text(f"input: 1x8x8\nlayers: {layers}")
    for size, batch in (8, 1), (11, 1), (11, 3), (8, 2):
        report = cnncalc.analyze(path, size, batch).to_dict()
        assert (report["totals"]["params"], report["outputs"][0]["shape"][0]) == (params(size), batch)


def test_a_spec_that_is_read_again_follows_its_arguments_and_locates_its_errors(tmp_path):
    (path := tmp_path / "net.yaml").write_text(
        "input: 1x8\nargs: {k: 3}\nlayers:\n- conv: {out: $channels, kernel: $k}"
    )
    assert [figures(path, args={"k": k})["params"] for k in (3, 5, 3)] == [4, 6, 4]
    assert figures(path, input="2x8", args={"k": 3})["params"] == 14
    with pytest.raises(cnncalc.SizeError, match=r"net\.yaml:4"):
        figures(path, input="2x2", args={"k": 3})


def test_a_stride_that_no_image_could_hold_is_unknown():
    layers = net("1x8", conv(1, 1, stride=2, repeat=20_000))["layers"]
    assert [layers[n]["output_stride"] for n in (61, 62, 63, -1)] == [[2**62], None, None, None]


def test_positions_that_are_shuffled_as_channels_have_no_known_field():
    assert net("4x100", "permute: [1, 0]", "pixel_shuffle: 2")["receptive_field"] is None


def test_other_ops_add_up_over_repeated_layers():
    assert net("2x4x4", conv(2, 1, bias=True, act="relu", repeat=3))["other_ops"] == {"bias": 96, "relu": 96}
