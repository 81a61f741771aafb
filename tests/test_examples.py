"""The specs in examples/ do what their comments say. Expected figures are sums done by hand."""

import pytest

import cnncalc
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def analyze(name, input=None, **args):
    return cnncalc.analyze(str(EXAMPLES / name), input=input, args=args).to_dict()


def outputs(report):
    return {output["name"]: output["shape"] for output in report["outputs"]}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_runs_without_warnings(path):
    assert not cnncalc.analyze(path).warnings
    assert path.read_text().startswith("# ")


def test_net():
    stem, stage1, stage2 = 49 * 3 * 64, 4 * 9 * 64 * 64, (9 + 1) * 64 * 128 + 3 * 9 * 128 * 128
    totals = analyze("net.yaml")["totals"]
    assert totals["params"] == stem + stage1 + stage2 + 2 * 5 * (64 + 128) + 129 * 1000
    assert totals["macs"] == stem * 112**2 + stage1 * 56**2 + stage2 * 28**2 + 128 * 1000
    assert totals["receptive_field"] == [7 + 2 * 2 + 5 * 2 * 4 + 3 * 2 * 8] * 2
    assert analyze("net.yaml", 320, width=96)["layers"][0]["shape"] == [1, 96, 160, 160]


@pytest.mark.parametrize(("variant", "per_position"), [("plain", 589_824), ("bottleneck", 69_632)])
def test_bottleneck(variant, per_position):
    report = analyze(f"bottleneck.yaml:{variant}")
    assert report["outputs"][0]["shape"] == [1, 256, 56, 56]
    assert report["totals"]["macs"] == per_position * 56 * 56
    assert report["totals"]["receptive_field"] == [3, 3]


def test_unet():
    report = analyze("unet.yaml")
    assert outputs(report) == {"head": [1, 2, 256, 256]}
    full = 9 * 32 * (3 + 32 + 64 + 32) + 32 * 2
    half = 9 * 64 * (32 + 64 + 128 + 64) + 4 * 64 * 32
    quarter = 9 * 128 * (64 + 128) + 4 * 128 * 64
    assert report["totals"]["macs"] == full * 256**2 + half * 128**2 + quarter * 64**2


def test_unet_names_the_sizes_that_work():
    with pytest.raises(cnncalc.Error, match="concatenate") as caught:
        analyze("unet.yaml", 250)
    assert "248x248" in caught.value.help
    assert "252x252" in caught.value.help


def test_fpn():
    report = analyze("fpn.yaml")
    assert outputs(report) == {"p3": [1, 256, 80, 80], "p4": [1, 256, 40, 40], "p5": [1, 256, 20, 20]}
    resnet50_without_head = 25_557_032 - 2049 * 1000
    assert report["totals"]["params"] == resnet50_without_head + (512 + 1024 + 2048 + 3 * 9 * 256 + 6) * 256


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenet_v2", "efficientnet_b0"])
def test_fpn_on_other_backbones_at_an_odd_size(backbone):
    report = analyze("fpn.yaml", "3x301x417", backbone=backbone)
    assert outputs(report) == {"p3": [1, 256, 38, 53], "p4": [1, 256, 19, 27], "p5": [1, 256, 10, 14]}


def test_audio():
    frames = (16000 - 400) // 160 + 1
    totals = analyze("audio.yaml")["totals"]
    assert totals["macs"] == frames * (400 * 64 + 5 * 3 * 64 * 64) + 64 * 35
    assert totals["receptive_field"] == [400 + 160 * 2 * (1 + 2 + 4 + 8 + 16)]
    assert totals["output_stride"] == [160]


def test_siamese_counts_weights_once_and_work_twice():
    weights = [9 * 32, 9 * 32 * 64, 9 * 64 * 128, 128 * 64]
    tower_macs = sum(count * size**2 for count, size in zip(weights, (32, 16, 8, 1)))
    totals = analyze("siamese.yaml")["totals"]
    assert totals["params"] == sum(weights) + 32 + 64 + 128 + 64 + 65
    assert totals["macs"] == 2 * tower_macs + 64
