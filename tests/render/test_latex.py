import re
import shutil
import subprocess

import pytest

import cnncalc
from cnncalc.render.document import Column, Table, words
from cnncalc.render.formats import to_latex

PROSE = "a reason that goes on for much longer than a line " * 4


def test_only_prose_that_is_too_long_wraps():
    columns = [words("name"), Column("MACs"), words("why")]
    assert "{tabular}{lrl}" in to_latex([Table(columns, [["a", "1", "a short reason"]])])
    assert "{tabular}{lrp{" in to_latex([Table(columns, [["a", "1", PROSE]])])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_prose_stays_on_the_page(tmp_path):
    conv = {"conv": {"out": 30, "kernel": "$kernel", "bias": True}}
    spec = {"input": "3x8x8", "args": {"kernel": 1}, "layers": [conv, "batch_norm", conv, conv]}
    results = cnncalc.check(spec, max_params=1), cnncalc.sweep(spec, {"kernel": [1, 99]})
    twice = to_latex([Table([words("why"), Column("MACs"), words("fix")], [[PROSE, "1,000", PROSE]])])
    body = "\n".join([twice, *(result.render("latex") for result in results)])
    (tmp_path / "all.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0
    assert not re.findall(r"Overfull \\hbox.*", done.stdout)
