"""The helper source that exports copy and that built modules run."""

import pickle
import subprocess
import sys

import pytest
import torch

import cnncalc
from cnncalc.writers.python.helpers import helper_sources, helpers

IMPORTS = "import torch\nfrom torch import Tensor, nn\nfrom torch.nn import functional as F"


def test_each_helper_brings_all_that_it_needs_and_is_formatted(folder):
    pytest.importorskip("ruff")
    for name in helpers():
        (folder / f"helper_{name}.py").write_text("\n\n\n".join([IMPORTS, *helper_sources([name])]) + "\n")
    for command in ["check", "--select", "F821,E501"], ["format", "--check"]:
        subprocess.run([sys.executable, "-m", "ruff", *command, "--isolated", "."], check=True)


def test_a_module_that_is_built_of_helpers_can_be_pickled():
    module = pickle.loads(pickle.dumps(cnncalc.build({"input": "1x4x4", "layers": [{"crop": 2}, "tokens", "scale"]})))
    assert module(torch.arange(16.0).view(1, 1, 4, 4)).tolist() == [[[5], [6], [9], [10]]]


def test_an_export_loads_neither_torch_nor_the_runtime(process):
    code = "import cnncalc, sys; cnncalc.export('vit_b_16', format='python'); print(*sys.modules)"
    modules = process("-c", code).out.split()
    assert "cnncalc.writers.python.helpers" in modules
    assert not {"torch", "cnncalc.runtime"} & set(modules)
