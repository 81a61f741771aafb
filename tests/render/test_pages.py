import html
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import cnncalc

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
NAME = """</title><img src=x onerror="alert(1)"> {{ 7 * 7 }} id="a" &lt;"""
SMALL = {"input": "3x8x8", "layers": [{"conv": {"out": 4, "kernel": 3, "act": "relu"}}]}


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def count(self, name):
        return sum(tag == name for tag, _ in self.tags)

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def test_a_page_holds_every_layer_and_needs_nothing_else(cli, folder):
    assert cli("shapes", "densenet201", "-o", "page.html").status == 0
    source = (folder / "page.html").read_text(encoding="utf-8")
    page = Page(source)
    assert len(source.encode()) < 1_000_000
    assert "20,013,928" in page.texts and page.count("svg") == 4
    assert {node.name for node in cnncalc.analyze("densenet201").graph.nodes} <= set(page.values("title"))
    assert not re.search(r"https?:|@import|url\((?!#)", source) and not page.values("src")
    ids = page.values("id")
    assert len(ids) == len(set(ids))
    assert {link[1:] for link in page.values("xlink:href")} | set(re.findall(r"url\(#(.*?)\)", source)) <= set(ids)


def test_names_stay_plain_text():
    report = cnncalc.analyze(SMALL | {"name": NAME})
    report.graph.nodes[0].name = NAME  # a foreign model may call a layer anything
    for source in report.render("html"), report._repr_html_():
        page = Page(source)
        assert not page.count("img") and not page.values("onerror")
        assert f"{NAME}: input 3x8x8, batch 1" in page.texts and NAME in page.texts


def test_a_notebook_gets_tables_and_no_script():
    page = Page(cnncalc.compare(["lenet5", "resnet18"])._repr_html_())
    assert page.count("table") == 3 and "11,689,512" in page.texts
    assert not page.count("script") and not page.count("html")


def test_compare_has_a_tree_for_each_model(cli):
    page = Page(cli("compare", "lenet5", "alexnet", "--format", "html").out)
    assert {"Layers of lenet5", "Layers of alexnet"} <= set(page.texts) and page.count("svg") == 6


def test_other_results_get_a_page_of_their_tables(cli):
    page = Page(cli("check", "lenet5", "--max-params", "1M", "--format", "html").out)
    assert page.count("table") and not page.count("svg") and not page.count("script")


def test_a_profile_page_times_each_layer(cli):
    options = "--input 3x8x8 --device cpu --precision fp32 --max-time 10ms --format html"
    page = Page(cli("profile", "conv(out=4, kernel=3, act=relu)", *options.split()).out)
    assert any("by layer" in text for text in page.texts)
    assert "conv1.act" in page.values("title") and page.count("svg") == 3


SESSION = """<script>
const shown = () => [...document.querySelectorAll(".tree tbody tr")]
  .filter(row => row.offsetHeight).map(row => row.cells[0].title);
const press = text => [...document.querySelectorAll("button")].find(button => button.textContent === text).click();
const seen = {start: shown()};
for (const [step, button] of [["folded", "Fold all"], ["opened", "stage2"], ["largest", "params"],
    ["smallest", "params"], ["restored", "params"], ["closed", "stage2"], ["all", "Unfold all"]]) {
  press(button);
  seen[step] = shown();
}
seen.paper = getComputedStyle(document.body).backgroundColor;
seen.label = getComputedStyle(document.querySelector("svg text")).fill;
seen.overflow = Math.max(...[document.documentElement, ...document.querySelectorAll(".scroll")]
  .map(box => box.scrollWidth - box.clientWidth));
parent.postMessage(JSON.stringify(seen), "*");
</script>"""
# A browser's window cannot be made as narrow as a phone, but a frame can.
PHONE = """<script>onmessage = event => document.querySelector("pre").textContent = event.data</script>
<pre></pre><iframe src="page.html" width="360" height="740"></iframe>"""
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --virtual-time-budget=5000 --dump-dom"
DARK = "--blink-settings=preferredColorScheme=0"


@pytest.mark.skipif(not BROWSER, reason="no chromium on PATH")
def test_the_tree_folds_and_sorts_on_a_dark_phone(tmp_path):
    report = cnncalc.analyze("resnet50")
    (tmp_path / "page.html").write_text(report.render("html") + SESSION, encoding="utf-8")
    (tmp_path / "phone.html").write_text(PHONE)
    command = [BROWSER, *FLAGS.split(), DARK, f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    done = subprocess.run([*command, (tmp_path / "phone.html").as_uri()], capture_output=True, text=True, timeout=120)
    seen = json.loads(html.unescape(re.search("<pre>(.*)</pre>", done.stdout)[1]))

    top, blocks = ["stem", "stage1", "stage2", "stage3", "stage4", "pool", "head"], [f"stage2.{n}" for n in range(4)]
    assert "stage3.5" in seen["start"] and len(seen["start"]) < 30
    assert seen["folded"] == seen["closed"] == top
    assert seen["opened"] == seen["restored"] == [*top[:3], *blocks, *top[3:]]
    assert seen["largest"] == ["stage4", "stage3", "head", "stage2", *blocks, "stage1", "stem", "pool"]
    assert seen["smallest"] == ["pool", "stem", "stage1", "stage2", *blocks[1:], blocks[0], "head", "stage3", "stage4"]
    layers = [node.name for node in report.graph.nodes]
    assert [name for name in seen["all"] if name in layers] == layers
    assert (seen["paper"], seen["label"]) == ("rgb(22, 24, 28)", "rgb(228, 228, 228)")
    assert seen["overflow"] == 0
