"""What the spec language means."""

from pathlib import Path

import pytest

import cnncalc


def names(report):
    return [layer["name"] for layer in report["layers"]]


def shape(report):
    return report["outputs"][0]["shape"][1:]


def test_names(lines):
    report = lines(
        "conv: {out: 4, kernel: 1, norm: batch, act: relu, name: stem}",
        "conv: {out: 4, kernel: 1, if: false}",
        "conv: {out: 4, kernel: 1}",
        "relu: {name: conv3, repeat: 2}",
        "conv: {out: 4, kernel: 1}",
        "residual: {body: [relu6], repeat: 1, name: r}",
        "identity: {name: no}",
    )
    assert names(report) == [
        *("stem.conv", "stem.norm", "stem.act", "conv2", "conv3.0", "conv3.1", "conv4", "r.0.relu6_1", "r.0.add", "no")
    ]
    assert report["model"] == "net"


def test_from_reaches_groups_their_parts_and_all_copies(lines):
    report = lines(
        "conv: {out: 2 + $i, kernel: 1, act: relu, repeat: 3, name: a}", "concat: {from: [input, a, a.0.conv, a.*]}"
    )
    assert report["layers"][-1]["inputs"] == ["input", "a.2.act", "a.0.conv", "a.0.act", "a.1.act", "a.2.act"]
    assert shape(report) == [4 + 4 + 2 + 9, 16, 16]


def test_repeat_first_and_if(lines):
    assert shape(lines("conv: {out: 2 * $channels, kernel: 1, repeat: 3, first: {stride: 2}}")) == [32, 8, 8]
    assert names(lines("relu: {repeat: 4, if: $i % 2 == 1, name: r}")) == ["r.1", "r.3"]
    assert names(
        lines("conv: {out: 1, kernel: 1, repeat: 0}", "conv: {out: 1 / 0 * $x, kernel: 1, if: no}", "relu")
    ) == ["relu1"]


def test_an_output_that_is_turned_off_is_dropped(read):
    spec = """
        input: 8
        args: {aux: false}
        layers:
          - linear: {out: 2, name: side, if: $aux}
          - linear: {out: 3, from: input, name: main}
        outputs: [main, side]
    """
    assert read(spec)["outputs"] == [{"name": "main", "shape": [1, 3]}]
    assert [output["name"] for output in read(spec, args={"aux": True})["outputs"]] == ["main", "side"]


def test_share(lines):
    first = "conv: {out: 4, kernel: 3, padding: 1, norm: batch, frozen: true, name: a}"
    totals = lines(first, "conv: {share: a, repeat: 2}")["totals"]
    assert (totals["params"], totals["trainable_params"], totals["buffers"]) == (144 + 8, 0, 8)
    assert lines(first, "conv: {share: a, norm: batch}")["totals"]["params"] == 144 + 16
    assert lines(first, "conv: {share: a, norm: none, dilation: 2}")["totals"]["params"] == 144 + 8
    stage = "basic: {out: 8, repeat: 2, first: {stride: 2}, name: left}"
    one, two = lines(stage)["totals"], lines(stage, "basic: {share: left, from: input}")["totals"]
    assert (two["params"], two["macs"]) == (one["params"], 2 * one["macs"])


def test_scope(read):
    report = read("""
        input: 3x32x32
        args: {width: 5}
        blocks:
          bottleneck:
            args: {out: $width + $channels, kernel: $out - 7}
            layers: [conv: {out: $out, kernel: $kernel, bias: false}]
          join:
            inputs: [x, skip]
            layers: [upsample: {like: skip}, concat: {from: [prev, skip]}]
        layers:
          - bottleneck: {name: mine}
          - resnet50: {until: stage1, from: input, name: zoo}
          - use: {block: join, from: [zoo.stem, mine]}
    """)
    assert report["layers"][0]["params"] == 3 * 8
    assert "zoo.stage1.2.conv3.conv" in names(report)
    assert not any("stage2" in name for name in names(report))
    assert shape(report) == [64 + 8, 32, 32]


def test_include_and_variants(read):
    Path("lib").mkdir()
    Path("lib/blocks.yaml").write_text(
        "args: {k: 3}\nblocks: {wide: {args: {out: required}, layers: [conv: {out: $out, kernel: $k}]}}"
    )
    spec = """
        include: [lib/blocks.yaml]
        input: 1x9x9
        args: {width: 2, k: 1}
        variants: {big: {width: 6, input: 13}}
        layers: [wide: $width]
    """
    assert shape(read(spec)) == [2, 7, 7]
    assert (shape(read(spec, ":big")), read(spec, ":big")["model"]) == ([6, 11, 11], "big")
    assert shape(read(spec, ":big(width=7)", input="1x5x6")) == [7, 3, 4]
    Path("lib/blocks.yaml").write_text(
        "blocks: {wide: {args: {out: required}, layers: [conv: {out: $out, kernel: 2}]}}"
    )
    assert shape(read(spec)) == [2, 8, 8]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("0.1 * 30", 3),
        ("(0.1 + 0.2) * 10", 3),
        ("1e3", 1000),
        ("1e-3 * 2000", 2),
        ("'12'", 12),
        ("010", 10),
        ("7 // 2 + 7 % 4 * 2 ** 3", 27),
        ("divisible($w * 0.35, 8)", 16),
        ("max(1, min($w, 5), 2) + ceil(1 / 3) + floor(2.9) + round(2.6)", 11),
        ("3 if 1 < $w <= 32 and not $mode == slow else 4", 3),
        ("$list.1 + $input.width + $channels", 9 + 16 + 4),
        ("$w-1", 31),
        ("floor(64 ** (1 / 3)) + 1 / 16 ** -0.5", 8),
        ("2 if true or 1 / ($w - 32) else 1", 2),
    ],
)
def test_expression(lines, expression, value):
    top = "args: {w: 32, mode: fast, list: [8, 9]}\n"
    assert shape(lines(f"conv: {{out: {expression}, kernel: 1}}", top=top))[0] == value


@pytest.mark.parametrize(
    "layer",
    [
        "conv: {out: 8, kernel: 3x5, padding: 0x3}",
        "conv: {out: 8, kernel: (3, 5), padding: (0, 3)}",
        "conv: {out: 8, kernel: 3 × 5, padding: [[0, 0], [3, 3]]}",
        "conv: {out:8, kernel:3x5, padding:0x3}",
        "Conv2d: {in_channels: 4, out_channels: 8, kernel_size: [3, 5], padding: [0, 3]}",
        "CONV2D: {Filters: 8, kernelSize: '3x5', padding: 0x3, use_bias: True, activation: linear}",
        "{type: conv, out: 8, kernel: 3x5, padding: 0x3}",
        "conv: {<<: {out: 8, kernel: 1}, kernel: 3x5, padding: 0x3}",
    ],
)
def test_spellings(lines, layer):
    report = lines(layer)
    assert (shape(report), report["totals"]["params"]) == ([8, 14, 18], 8 * 4 * 15 + 8)


def test_more_spellings(lines):
    layers = (
        "Conv2DTranspose: {filters: 2, kernel_size: 2, strides: 2}",
        "UpSampling2D: {size: 2}",
        "ReLU: {inplace: true}",
    )
    assert shape(lines(*layers, "BatchNorm2d: {num_features: 2}", "GlobalAveragePooling2D", "swish")) == [2]
    assert lines(*layers)["outputs"][0]["shape"] == [1, 2, 64, 64]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_they_are_saved(read, encoding):
    text = "input: 3 x 8 x 8\r\nlayers:\r\n  - conv: {out: 2, kernel: 3, name: 卷积}  \r\n  - conv: 3\r\n"
    with pytest.raises(cnncalc.Error, match=r"4 \|   - conv: 3\n"):
        read(text.encode(encoding))
    assert names(read(text.removesuffix("  - conv: 3\r\n").encode(encoding))) == ["卷积"]


def test_models_by_call():
    def inputs(*arguments, **options):
        return [found["shape"] for found in cnncalc.analyze(*arguments, **options).to_dict()["inputs"]]

    assert inputs("resnet18(classes=10, input=320)", input=64) == [[1, 3, 320, 320]]
    assert inputs("ResNet18", input="64x96") == inputs("resnet18", input=(3, 64, 96)) == [[1, 3, 64, 96]]
    assert inputs("attention(2)", input={"tokens": 5, "channels": 8}, batch=2) == [[2, 5, 8]]
    layer = cnncalc.analyze("conv(8, kernel=(3, 1), norm={group: 2}, act='relu')", input="3x8x8").to_dict()
    assert (shape(layer), layer["totals"]["params"]) == ([8, 6, 8], 72 + 16)


@pytest.mark.parametrize(("sources", "passed"), [("[prev, input]", "conv1"), ("[input, prev]", "input")])
def test_a_merge_that_is_turned_off_passes_its_first_input(lines, sources, passed):
    report = lines("conv: {out: 4, kernel: 1}", f"add: {{from: {sources}, if: false}}", "relu")
    assert report["layers"][-1]["inputs"] == [passed]


def test_arguments_that_differ_in_case_stay_apart(read):
    report = read("input: 3\nargs: {C: 4, c: 2}\nlayers: [linear: $C, linear: $c]", args={"C": 100})
    assert [layer["shape"][1] for layer in report["layers"]] == [100, 2]


def test_what_is_turned_off_is_dropped_from_outputs_and_shares(read):
    report = read("""
        input: 4
        layers:
          - linear: {out: 4, repeat: 3, if: $i != 1, name: a}
          - linear: {share: a, name: "b("}
          - relu: {repeat: 2, if: false, name: c}
          - add: {branches: [[], [relu: {name: d}]], if: false}
        outputs: ["b(", c.*, d]
    """)
    assert (names(report), len(report["outputs"])) == (["a.0", "a.2", "b(.0", "b(.2"], 1)


def test_a_lone_layer_takes_arguments_that_it_does_not_state():
    report = cnncalc.analyze("conv(8, kernel_size=3)", "4x9x9", args={"stride": 2, "kernel": 5, "out": 1})
    assert report.to_dict()["outputs"][0]["shape"] == [1, 8, 4, 4]
    with pytest.raises(cnncalc.Error, match="given twice"):
        cnncalc.analyze("conv(64, out=32, kernel=3)", "4x9x9")
