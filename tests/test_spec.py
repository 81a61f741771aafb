"""The spec language: what it means, and how it refuses."""

import json
import random
from pathlib import Path
from textwrap import dedent

import pytest

import cnncalc


@pytest.fixture
def read(folder):
    def analyze(text, suffix="", **options):
        Path("net.yaml").write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return cnncalc.analyze("net.yaml" + suffix, **options).to_dict()

    return analyze


@pytest.fixture
def lines(read):
    return lambda *layers, input="4x16x16", top="": read(
        f"input: {input}\n{top}layers:\n" + "".join(f"  - {x}\n" for x in layers)
    )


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


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ("covn: {out: 1, kernel: 1}", "did you mean conv?"),
        ("covn: {if: false}", "did you mean conv?"),
        ("conv: {out: 1, kernal: 1}", "did you mean kernel?"),
        ("conv: {out: 1, out: 2}", "appears twice"),
        ("conv: {out: 1, filters: 2}", "out is given twice"),
        ("conv: 8", "conv needs kernel"),
        ("conv: {out: 7 / 2, kernel: 1}", "not 3.5"),
        ("conv: {out: true, kernel: 1}", "not true"),
        ("conv: {out: $chanels, kernel: 1}", "did you mean $channels?"),
        ("conv: {out: 6, kernel: 1, groups: 3}", "4 input channels do not split into 3 groups"),
        ("conv: {out: 1, kernel: [1, 2, 3]}", "3 values, but the input has 2"),
        ("conv: {out: 1, kernel: 1, padding: sane}", "did you mean same?"),
        ("conv: {out: 1, kernel: 1, in_channels: 3}", "the input has 4"),
        ("conv: {out: 1, kernel: 1, act: rellu}", "did you mean relu"),
        ("conv: {out: 1, kernel: 19}", "19x19 does"),
        ("conv: {out: max(1, kernel: 1}", "never closed"),
        ("Conv1d: {out: 1, kernel: 1}", "1D maps"),
        ("conv: {out: \"__import__('os')\", kernel: 1}", "cannot read"),
        ("conv: {out: open(1), kernel: 1}", "unknown function"),
        ("conv: {out: 1 // 0, kernel: 1}", "division by zero"),
        ("conv: {out: 9 ** 9 ** 9, kernel: 1}", "2**63"),
        ("conv: {out: 1e999999999, kernel: 1}", "2**63"),
        ("linear: 10", "flatten"),
        ("relu: {from: inptu}", "did you mean input?"),
        ("relu: {if: flase}", "neither true nor false"),
        ("relu: {name: a.b}", "no dots"),
        ("relu: {repeat: 100001}", "100,000 layers"),
        ("relu: 3", "takes no value"),
        ("add", "2 or more inputs"),
        ("residual: {body: [conv: {out: 8, kernel: 1}]}", "cannot add 8x16x16 and 4x16x16"),
        ("max_pool: {kernel: 2, padding: 2}", "half the window"),
        ("upsample: {scale: 2, size: 4}", "exactly one"),
        ("bottleneck: {out: 8, groups: 3}", "do not split into 3 groups"),
        ("resnet18: {until: stage9}", "did you mean"),
    ],
)
def test_error_names_its_line_and_cause(lines, layer, words):
    with pytest.raises(cnncalc.Error) as caught:
        lines("identity", layer)
    assert words in str(caught.value)
    assert "--> net.yaml:4" in str(caught.value)
    assert f"4 |   - {layer}" in str(caught.value)


def test_an_error_in_a_block_shows_the_call_too(lines):
    with pytest.raises(cnncalc.Error) as caught:
        lines("relu", "unit: 5 / 2", top="blocks: {unit: {args: {n: 1}, layers: [conv: {out: $n, kernel: 1}]}}\n")
    assert "--> net.yaml:2 (unit1.conv1)" in str(caught.value)
    assert "reached from net.yaml:5: - unit: 5 / 2" in str(caught.value)


def test_a_size_clash_names_the_stride_and_the_sizes_that_work(lines):
    layers = "relu: {name: skip}", "max_pool: 2", "upsample: 2", "concat: {from: [prev, skip], name: merge}"
    with pytest.raises(cnncalc.SizeError) as caught:
        lines(*layers, input="64x25x25")
    assert str(caught.value) == dedent("""\
        cannot concatenate 64x24x24 with 64x25x25
          --> net.yaml:6 (merge)
        6 |   - concat: {from: [prev, skip], name: merge}
        help: an input of 25x25 does not survive the halving at line 4; 24x24 and 26x26 do""")
    with pytest.raises(cnncalc.SizeError, match="40x24 and 40x26 do"):
        lines(*layers, input="64x40x25")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"", "has no layers"),
        (b"- relu", "not a list"),
        (b"input: 3\nlayer: []", "did you mean layers?"),
        (b"layers: [relu]", "has no input"),
        (b"input: 3\nlayers:\n\t- relu", "not tabs"),
        (b"input: 3\nlayers:\n  - linear:\n    out: 3", "indent it further"),
        ("input:\u00a03\nlayers: [relu]".encode(), "non-breaking"),
        ("input: 3\nlayers:\n  - linear: {out: \u201c3\u201d}".encode(), "curly quote"),
        (b"```yaml\ninput: 3\nlayers: [relu]\n```", "Markdown"),
        (b"input: 3\nlayers: [relu\n", "closing bracket"),
        (b"input: 3\nlayers: [relu]\nversion: 2", "version 1 only"),
        (b"input: 3\nlayers: [relu: {name: a}, relu: {name: a}]", "already taken"),
        (b"name: caf\xe9\ninput: 3\nlayers: [relu]", "UTF-8"),
        (b"input: 224x224x3\nlayers: [conv: {out: 8, kernel: 7}]", "channels come first"),
        (b"input: 3\nlayers: [linear: {out: 4, name: a}, linear: {share: a}]", "cannot share the 4x3 weight"),
        (b"include: net.yaml", "100 levels"),
        (b"input: 3\nblocks: {b: [b]}\nlayers: [b]", "100 levels"),
        (b"input: 3\nblocks: {b: [linear: {out: 1, act: b}]}\nlayers: [b]", "100 levels"),
        (b"layers: " + b"[" * 100_000, "100 levels"),
        (b"input: 3x8x8\nlayers: [upsample: {scale: 2, repeat: 600}]", "2**63"),
        (
            b"input: 3\nargs:\n  a0: 1\n"
            + b"".join(b"  a%d: [$a%d, $a%d]\n" % (n + 1, n, n) for n in range(40))
            + b"layers: [linear: $a40]",
            "1000 values",
        ),
        (
            b"input: 3\nargs:\n  a0: 1\n"
            + b"".join(b"  a%d: [$a%d]\n" % (n + 1, n) for n in range(200))
            + b"layers: [linear: $a200]",
            "100 levels",
        ),
        (b"input: 3\nlayers: [relu: {repeat: 5000, name: a}, add: {from: [a.*], repeat: 5000}]", "more work"),
        (b"input: 3\nlayers: [relu: {repeat: 99999, name: " + b"a" * 12_000 + b"}]", "more work"),
        (b"input: 3\nlayers: [linear: " + b"1" * 40_000 + b"!]", "2**63"),
        (b"input: 3\nlayers: [type: '']", "needs the name"),
        (b"input: 3\nlayers: [concat: {from: [input, input], axis: -2}]", "leave out the batch"),
        (b"input: [1, 2 ** 63]\nlayers: [slice: {axis: width, start: 1}]", "2**63"),
        (b"#" * 2_000_001, "2 MB"),
        (
            b"a0: &a0 [x, x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(60)),
            "aliases",
        ),
        (b"input: 3\nblocks: {b: [relu: {repeat: 99999}]}\nlayers: [b: {repeat: 99999}]", "100,000 layers"),
        (b"input: 3\nblocks: {b: [relu: {repeat: 99999, if: $i < 0}]}\nlayers: [b: {repeat: 99999}]", "100,000 layers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_file(read, text, words):
    with pytest.raises(cnncalc.Error) as caught:
        read(text)
    assert words in str(caught.value)


MISREAD = {
    "3x224x224": ["224x224x3", "1x3x224x224", "8x3x224x224", "3x3x224x224", "1x224x224x3", "32x224x224x3"],
    "1x28x28": ["28x28x1", "28x28", "1x1x28x28", "64x1x28x28", "64x28x28x1"],
    "3x8x8": ["8x8x3"],
    "64x56x56": ["56x56x64"],
    "1x16000": ["16000x1"],
    "1x64x64x64": ["64x64x64x1"],
}


@pytest.mark.parametrize(("input", "meant"), [(input, meant) for meant in MISREAD for input in MISREAD[meant]])
def test_a_misread_input_that_happens_to_fit_is_warned_of(input, meant):
    (warning,) = cnncalc.analyze("conv(out=8, kernel=1)", input=input).warnings
    assert "channels come first" in warning
    assert warning.endswith(f" {meant}?")


@pytest.mark.parametrize(
    "input", ["3x224x224", "2048x7x7", "512x3x3", "512x1x1", "64x64x64", "3x16x112x112", "1x64x64x64", "80x3000", "784"]
)
def test_usual_inputs_are_not_warned_of(input):
    assert cnncalc.analyze("relu", input=input).warnings == []


def test_an_escape_that_yaml_lacks_is_named(read):
    with pytest.raises(cnncalc.Error, match="ensure_ascii=False"):
        read(json.dumps({"input": 8, "name": "\N{GRINNING FACE}", "layers": ["relu"]}))


def test_models_by_call():
    def inputs(*arguments, **options):
        return [found["shape"] for found in cnncalc.analyze(*arguments, **options).to_dict()["inputs"]]

    assert inputs("resnet18(classes=10, input=320)", input=64) == [[1, 3, 320, 320]]
    assert inputs("ResNet18", input="64x96") == inputs("resnet18", input=(3, 64, 96)) == [[1, 3, 64, 96]]
    assert inputs("attention(2)", input={"tokens": 5, "channels": 8}, batch=2) == [[2, 5, 8]]
    layer = cnncalc.analyze("conv(8, kernel=(3, 1), norm={group: 2}, act='relu')", input="3x8x8").to_dict()
    assert (shape(layer), layer["totals"]["params"]) == ([8, 6, 8], 72 + 16)


def test_mangled_specs_and_names_raise_only_our_error(folder):
    rng = random.Random(0)
    samples = [path.read_text() for path in sorted((Path(__file__).parent.parent / "examples").glob("*.yaml"))]
    pieces = [
        *"{}[](),:$*&-.#'\"\n\t 0x",
        "-1",
        "0",
        "1e9",
        "$i",
        "none",
        "[]",
        "{}",
        "prev",
        "share",
        "from",
        "repeat",
        "$input.height",
    ]
    for _ in range(1200):
        is_name = rng.random() < 0.3
        text = "conv(out=8, kernel=[3, 3], norm={group: 2}, input=3x9x9)" if is_name else rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 3]) :]
        Path("net.yaml").write_text(text)
        try:
            graph = cnncalc.resolve.resolve(text if is_name else "net.yaml").graph(explain_sizes=False)
        except cnncalc.Error as error:
            assert str(error)
        else:
            assert str(cnncalc.analysis.report.Report(graph))


@pytest.mark.parametrize(("sources", "passed"), [("[prev, input]", "conv1"), ("[input, prev]", "input")])
def test_a_merge_that_is_turned_off_passes_its_first_input(lines, sources, passed):
    report = lines("conv: {out: 4, kernel: 1}", f"add: {{from: {sources}, if: false}}", "relu")
    assert report["layers"][-1]["inputs"] == [passed]


@pytest.mark.parametrize(
    ("layer", "help"),
    [
        ("linear: {out: $widths[0]}", "$name.0"),
        ("linear: {out: ${width}}", "without braces"),
        ("linear: int(3 / 2)", "floor"),
        ("chunk: 2", "slice"),
        ('"timm:xception65": {}', "cnncalc export"),
        ("add: {from: [-1, 0]}", "prev is the layer above"),
        ("concat: {from: [input, prev], dim: 1}", "axis: channels"),
        ("concat: {from: [input, prev], axis: 1}", "channels are axis 0"),
    ],
)
def test_habits_from_other_tools_get_help(lines, layer, help):
    with pytest.raises(cnncalc.Error) as caught:
        lines("conv: {out: 8, kernel: 1}", layer)
    assert help in caught.value.help


def test_a_tensor_s_batch_is_never_dropped():
    import torch

    assert cnncalc.analyze("relu", torch.zeros(1, 3, 8, 8)).to_dict()["inputs"][0]["shape"] == [1, 3, 8, 8]
    with pytest.raises(cnncalc.Error, match="batch="):
        cnncalc.analyze("relu", torch.zeros(2, 3, 8, 8))


def test_arguments_that_differ_in_case_stay_apart(read):
    report = read("input: 3\nargs: {C: 4, c: 2}\nlayers: [linear: $C, linear: $c]", args={"C": 100})
    assert [layer["shape"][1] for layer in report["layers"]] == [100, 2]


def test_a_refused_value_does_not_spoil_an_equal_one(lines):
    with pytest.raises(cnncalc.Error, match="not true"):
        lines("conv: {out: 7, kernel: 1, norm: {group: true}}")
    assert lines("conv: {out: 7, kernel: 1, norm: {group: 1}}")["totals"]["params"] == 28 + 14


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


@pytest.mark.parametrize("options", [{"precision": ["fp16"]}, {"device": []}, {"args": "a=3"}, {"args": [("a", 3)]}])
def test_an_option_of_the_wrong_type_is_our_error(options):
    with pytest.raises(cnncalc.Error):
        cnncalc.analyze("lenet5", **options)
