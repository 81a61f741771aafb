"""Each Python model has its own imports. The models are one linear layer of 4 * WIDTH weights."""

import copy
import importlib
import os
import pickle
import py_compile
import shutil
import sys
from pathlib import Path

import pytest
import torch

import cnncalc
from cnncalc.resolve import resolve
from cnncalc.runtime.user_module import subject_of
from tests.support.projects import linear_factory, write

LAZY_FORWARD = """
    import importlib
    from torch import nn
    class make(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)
        def forward(self, x):
            {}
            return self.layer(x).repeat(1, WIDTH)
"""
BLOCK = """
    from torch import nn
    WIDTH = {}
    class Block(nn.Linear):
        def forward(self, x):
            from sizes import COPIES
            return super().forward(x).repeat(1, WIDTH * COPIES)
"""


def params(model):
    return cnncalc.analyze(model, input=4).totals.params


def write_block_project(folder, width, copies):
    net = "from blocks import Block\ndef make():\n    return Block(4, 1)\n"
    write({f"{folder}/net.py": net, f"{folder}/blocks.py": BLOCK.format(width)})
    write({f"{folder}/sizes.py": f"COPIES = {copies}"})


@pytest.fixture(autouse=True)
def forget_test_modules(folder):
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("net", "code", "holder", "others"),
    [
        ("net.py", linear_factory("from blocks import WIDTH"), "blocks.py", []),
        ("net.py", linear_factory("from parts.blocks import WIDTH"), "parts/blocks.py", ["parts/__init__.py"]),
        ("net.py", linear_factory("from parts.deep.blocks import WIDTH"), "parts/deep/blocks.py", []),
        ("pkg/net.py", linear_factory("from . import blocks", "blocks.WIDTH"), "pkg/blocks.py", ["pkg/__init__.py"]),
        ("net.py", linear_factory("import importlib", "importlib.import_module('blocks').WIDTH"), "blocks.py", []),
        (
            "a/net.py",
            linear_factory("import sys; sys.path.append(__file__[:-8] + 'lib')\nfrom blocks import WIDTH"),
            "lib/blocks.py",
            [],
        ),
    ],
    ids=["sibling", "package", "namespace", "relative", "in the factory", "own path"],
)
def test_two_versions_import_their_own_files(folder, net, code, holder, others):
    for version, width in ("before", 2), ("after", 9):
        files = {net: code, holder: f"WIDTH = {width}", **dict.fromkeys(others, "")}
        write({f"{version}/{name}": text for name, text in files.items()})
    path = list(sys.path)
    typed = [f"before/{net}:make", f"after/{net}:make"]
    result = cnncalc.check(typed, input=4, max_params=20)
    assert [(v.model, v.value, v.passed) for model in result.models for v in model.verdicts] == [
        (typed[0], 8, True),
        (typed[1], 36, False),
    ]
    assert set(resolve(typed[1], 4).source_files()) == {folder / "after" / name for name in files}
    assert sys.path == path and not {"blocks", "parts", "pkg"} & sys.modules.keys()


@pytest.mark.parametrize("model", ["pkg/net.py:make", "pkg.net:make"])
def test_an_edit_of_the_same_size_and_second_is_read(model):
    write({"pkg/__init__.py": "", "pkg/net.py": linear_factory("from pkg.blocks import WIDTH")})
    write({"pkg/blocks.py": "WIDTH = 2"})
    py_compile.compile("pkg/blocks.py")
    stat = os.stat("pkg/blocks.py")
    assert params(model) == 8
    write({"pkg/blocks.py": "WIDTH = 3"})
    os.utime("pkg/blocks.py", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert params(model) == 12


def test_the_callers_modules_are_left_as_they_were(folder, monkeypatch):
    write({"src/shop/__init__.py": "", "src/shop/sizes.py": "WIDTH = 2"})
    write({"src/shop/net.py": linear_factory("from shop.sizes import WIDTH")})
    monkeypatch.syspath_prepend(folder / "src")  # as an editable install does
    sizes = importlib.import_module("shop.sizes")
    write({"src/shop/sizes.py": "WIDTH = 5"})
    assert params("shop.net:make") == 20
    assert sys.modules["shop.sizes"] is sizes and sizes.WIDTH == 2
    assert "shop.net" not in sys.modules and not hasattr(sys.modules["shop"], "net")


def test_a_module_that_the_caller_loaded_from_off_the_path(folder):
    write({"mine/blocks.py": "WIDTH = 2", "lib/blocks.py": "WIDTH = 3"})
    write({"a.py": linear_factory("import sys; sys.path.append('lib')\nfrom blocks import WIDTH")})
    write({"b.py": linear_factory("from blocks import WIDTH")})
    sys.path.append(str(folder / "mine"))
    blocks = importlib.import_module("blocks")
    sys.path.pop()
    assert [params("a.py:make"), params("b.py:make")] == [12, 8]
    assert sys.modules["blocks"] is blocks


def test_a_library_in_the_projects_venv_is_imported_once(folder, monkeypatch):
    library = ".venv/lib/python3/site-packages"
    write({f"{library}/counter.py": "import itertools\nCALLS = itertools.count(1)"})
    write({"net.py": linear_factory("import counter\nWIDTH = next(counter.CALLS)")})
    monkeypatch.syspath_prepend(folder / library)
    assert [params("net.py:make"), params("net.py:make")] == [4, 8]
    assert resolve("net.py:make", 4).source_files() == [folder / "net.py"]


def test_a_c_extension_is_loaded_once():
    extension = Path(getattr(importlib.import_module("_statistics"), "__file__", ""))
    if not extension.is_file():
        pytest.skip("this Python has no extension file to copy")
    count = "from pkg import _statistics as c\nWIDTH = c.uses = getattr(c, 'uses', 0) + 1"
    write({"pkg/__init__.py": "", "net.py": linear_factory(count)})
    shutil.copy(extension, "pkg")
    assert [params("net.py:make"), params("net.py:make")] == [4, 8]


@pytest.mark.parametrize("line", ["from blocks import WIDTH", "WIDTH = importlib.import_module('blocks').WIDTH"])
def test_two_versions_that_import_in_forward_run_in_turn(folder, line):
    subjects = []
    for version, width in ("before", 2), ("after", 3):
        write({f"{version}/net.py": LAZY_FORWARD.format(line), f"{version}/blocks.py": f"WIDTH = {width}"})
        model = resolve(f"{version}/net.py:make", 4)
        assert folder / version / "blocks.py" in model.source_files()
        subjects.append(subject_of(model, model.graph()).copy())
    assert [subject.module(torch.ones(1, 4))[0].shape[1] for subject in subjects * 2] == [8, 12, 8, 12]
    assert copy.deepcopy(subjects[0].module)(torch.ones(1, 4))[0].shape[1] == 8
    assert "blocks" not in sys.modules


def test_two_versions_compile_in_one_process():
    for version, width in ("before", 2), ("after", 3):
        write_block_project(version, width, 1)
        write({f"{version}/blocks.py": BLOCK.format(width).replace("from sizes import COPIES", "COPIES = 1")})
        model = resolve(f"{version}/net.py:make", 4)
        compiled = torch.compile(subject_of(model, model.graph()).copy().module, backend="eager")
        assert compiled(torch.ones(1, 4))[0].shape[1] == width


def test_built_modules_import_copy_and_pickle_afterwards():
    write_block_project("before", 2, 5)
    write_block_project("after", 3, 7)
    modules = [cnncalc.build(f"{version}/net.py:make") for version in ("before", "after")]
    modules += [*map(copy.deepcopy, modules), *(pickle.loads(pickle.dumps(module)) for module in modules)]
    assert [module(torch.ones(1, 4)).shape[1] for module in modules] == [10, 21] * 3
    assert type(modules[0]).__module__ == "blocks"  # so another process can load its pickle
