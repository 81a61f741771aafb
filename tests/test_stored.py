"""Files that an earlier release stored open whole. A format's new version adds a sample here, and removes none."""

import json

import cnncalc
from cnncalc.commands.profile.baseline import Baseline
from tests.support import ROOT

DATA = ROOT / "tests/data"


def test_baseline_of_schema_1():
    (stored,) = json.loads((DATA / "baseline-v1.json").read_text())["results"]
    (row,) = Baseline(DATA / "baseline-v1.json").rows.values()
    passes = "inference", "forward", "backward", "train_step"
    assert {name: timing.samples_ms for name, timing in row.timings.items()} == {
        n: stored[n]["samples_ms"] for n in passes
    }
    assert [layer.name for layer in row.layers] == list(row.layers_ms) == [layer["name"] for layer in stored["layers"]]


def test_calibration_of_version_1():
    path = DATA / "calibration-v1.json"
    (row,) = cnncalc.estimate("resnet18", gpu=path).to_dict()["results"]
    assert row["inference_basis"] == "calibrated"
    assert cnncalc.calibrate(refit=path).to_dict()["measurements"] == json.loads(path.read_text())["measurements"]
