"""No output replaces a file that the command read."""

import json
import os
import shutil
from pathlib import Path

import pytest

import cnncalc
from cnncalc.commands.sweep.grid import Grid
from tests.support import ROOT

BLOCKS = '{"blocks": {"b": [{"conv": {"out": 4, "kernel": 3}}]}}'
COMMANDS = ["shapes", "check", "estimate", "explain", "verify", "profile", "probe", "compare lenet5"]


@pytest.fixture(autouse=True)
def spec(folder):
    Path("blocks.json").write_text(BLOCKS)
    Path("net.yaml").write_text("include: blocks.json\ninput: 3x8x8\nlayers: [b]")


def assert_refused(cli, command, file):
    before = Path(file).read_bytes()
    status, out, err = cli(*command.split())
    assert (status, out, Path(file).read_bytes()) == (2, "", before)
    assert err.startswith("error: ") and "would overwrite" in err  # before any progress is reported


@pytest.mark.parametrize("command", [*COMMANDS, "sweep --vary input=8,9", "export --format yaml"])
def test_an_included_file(cli, command):
    assert_refused(cli, f"{command} net.yaml -o blocks.json", "blocks.json")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_through_a_link(cli, link):
    link("blocks.json", "out.svg")
    assert_refused(cli, "shapes net.yaml --plot out.svg", "blocks.json")
    assert_refused(cli, "shapes net.yaml --format csv -o out.svg", "blocks.json")
    for result in cnncalc.analyze("net.yaml"), cnncalc.sweep("net.yaml", {"input": [8]}):
        with pytest.raises(cnncalc.Error, match="would overwrite"):
            result.plot("out.svg")
    assert Path("out.svg").read_text() == BLOCKS


@pytest.mark.parametrize("command", ["check", "profile"])
@pytest.mark.parametrize("file", ["pyproject.toml", "blocks.json"])
def test_the_configuration_and_its_models(cli, command, file):
    Path("pyproject.toml").write_text('[tool.cnncalc]\nmodels = ["net.yaml"]')
    assert_refused(cli, f"{command} --format json -o {file}", file)


@pytest.mark.parametrize(
    "command", ["estimate lenet5 --gpu", "sweep lenet5 --vary classes=2 --gpu", "calibrate --refit"]
)
def test_a_calibration(cli, command):
    shutil.copy(ROOT / "tests/data/calibration-v1.json", "mine.json")
    assert_refused(cli, f"{command} mine.json -o mine.json", "mine.json")


def test_the_numbers_of_a_convolution(cli):
    Path("numbers.json").write_text('{"image": [[1, 2], [3, 4]], "kernel": [[1]]}')
    assert_refused(cli, "convolve numbers.json -o numbers.json", "numbers.json")


def test_the_file_of_an_interrupted_run(cli, monkeypatch):
    def one_then_ctrl_c(grid):
        yield 0
        raise KeyboardInterrupt

    monkeypatch.setattr(Grid, "numbers", one_then_ctrl_c)
    os.link("blocks.json", "out.partial.json")
    Path("out.json").write_text("earlier")
    assert cli("sweep", "net.yaml", "--vary", "input=8,9", "-o", "out.json").status == 130
    assert (Path("out.json").read_text(), Path("out.partial.json").read_text()) == ("earlier", BLOCKS)
    assert json.loads(Path("out.partial.partial.json").read_text())["evaluated"] == 1


def test_a_file_that_is_imported_only_as_the_model_runs(cli):
    Path("imported_late.py").write_text("SCALE = 2")
    Path("late.py").write_text(
        "from torch import nn\nclass Net(nn.ReLU):\n    def forward(self, x):\n"
        "        return x * __import__('imported_late').SCALE if x.shape[-1] > 8 else x + 1"
    )
    assert_refused(cli, "profile late.py:Net --input 3x9x9 --format json -o imported_late.py", "imported_late.py")
    # Only the second design imports it, and by then there is a result to keep.
    done = cli(
        *[
            "sweep",
            "late.py:Net",
            "--input",
            "3x8x8",
            "--vary",
            "input=8,9",
            "--format",
            "json",
            "-o",
            "imported_late.py",
        ]
    )
    assert (done.status, Path("imported_late.py").read_text()) == (0, "SCALE = 2")
    assert json.loads(Path("imported_late.result.py").read_text())["evaluated"] == 2
    assert "imported_late.result.py" in done.err


def test_what_an_earlier_call_read_may_be_replaced():
    cnncalc.analyze("net.yaml")
    cnncalc.export("lenet5", "net.yaml")
    assert cnncalc.analyze("net.yaml").totals.params == 61_706
