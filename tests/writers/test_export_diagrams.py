import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import cnncalc

SKIPPING = {
    "input": "3x8x8",
    "layers": [
        {"conv": {"out": 4, "kernel": 1, "name": "a"}},
        {"conv": {"out": 4, "kernel": 3, "padding": 1, "name": "b"}},
        {"concat": {"from": ["a", "b"], "name": "c"}},
    ],
}
HOSTILE = 'a"]; <b>&amp; \\N `x` $$y$$ %%{init} #35; \x1b[2J\n*z*'


def test_edges_carry_shapes_and_skips_are_dashed():
    text = cnncalc.export(SKIPPING, format="mermaid").text
    assert re.findall(r'n(\d) (\S+)\|"(.+)"\| n(\d)', text) == [
        ("0", "-->", "3x8x8", "1"),
        ("1", "-->", "4x8x8", "2"),
        ("1", "-.->", "4x8x8", "3"),
        ("2", "-->", "4x8x8", "3"),
        ("3", "-->", "8x8x8", "4"),
    ]


@pytest.mark.parametrize("options", [[], ["--all"], ["--depth", "3"]])
def test_resnet50_shows_its_sixteen_skips(options, cli):
    text = cli("export", "resnet50", "--format", "dot", *options).out
    assert text.count('[label="+"') + len(re.findall(r'\\nadd"', text)) == 16
    assert text.count("dashed") == (12 if options else 16)  # unfolded, a projection is a branch of its own


def test_folds_as_shapes_does(cli, folder):
    assert cli("export", "resnet50", "--depth", "1", "-o", "net.dot").status == 0
    boxes = re.findall(r'n\d+ \[label="(\w+)', (folder / "net.dot").read_text())
    assert boxes == ["input", "stem", "stage1", "stage2", "stage3", "stage4", "pool", "head", "output"]


def test_mermaid_names_are_plain_text():
    text = cnncalc.export({"input": 4, "layers": [{"relu": {"name": HOSTILE}}]}, format="mmd").text
    (label,) = re.findall(r'n1\("(.*)<br/>relu"\)', text)
    assert re.fullmatch(r"([\w ]|#\d+;)+", label)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == HOSTILE.replace("\x1b", r"\x1b").replace(
        "\n", r"\n"
    )


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_draws_names_as_typed():
    text = cnncalc.export({"name": HOSTILE, "input": 4, "layers": [{"relu": {"name": HOSTILE}}]}, format="dot").text
    svg = subprocess.run(["dot", "-Tsvg"], input=text, capture_output=True, text=True, check=True).stdout
    drawn = [found.text for found in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
    assert HOSTILE.replace("\x1b", r"\x1b").replace("\n", r"\n") in drawn
