"""`[[tool.cnncalc.model]]`, a model's files, and the batch and precision of a verdict."""

import csv
import io
import json

import pytest

import cnncalc
from cnncalc.commands.targets import open_targets
from cnncalc.resolve import resolve
from tests.support.projects import linear_factory, linear_spec, save_linear_onnx, write

PROJECT = {
    "pyproject.toml": """
        [tool.cnncalc]
        models = ["nets/plain.yaml"]
        max-macs = 100
        max-latency = "5ms"
        precision = "bf16"

        [[tool.cnncalc.model]]
        name = "wide"
        model = "nets/two.yaml"
        input = { left = "8", right = "8" }
        args = { width = 5 }
        batch = 3
        precision = "fp16"
        max-macs = 119
    """,
    "nets/plain.yaml": linear_spec(2),
    "nets/two.yaml": """
        inputs: {left: 4, right: 4}
        args: {width: 1}
        layers:
          - add: {from: [left, right]}
          - linear: {out: $width, bias: false}
    """,
}


def verdicts(*models, **options):
    result = cnncalc.check(list(models), **options)
    return [(v.model, v.value, v.limit, v.batch, v.precision) for model in result.models for v in model.verdicts]


def test_each_table_wins_over_the_project_and_options_over_both(folder, monkeypatch):
    write(PROJECT)
    monkeypatch.chdir("nets")
    wide = ("wide", 3 * 8 * 5, 119, 3, "fp16")
    assert verdicts() == [("plain", 8, 100, 1, "bf16"), wide]
    assert verdicts("wide") == verdicts("two.yaml") == verdicts(folder / "nets/two.yaml") == [wide]
    assert verdicts("wide", batch=1, precision="fp32", args={"width": 2}, max_macs=7) == [("wide", 16, 7, 1, "fp32")]
    with open_targets("wide", None, None) as (target,):
        assert target.limits == {"max_macs": 119, "max_latency": 5}


def test_a_configured_module_is_found_from_a_subfolder(folder, monkeypatch):
    table = '[[tool.cnncalc.model]]\nname = "net"\nmodel = "pkg.net:make"\ninput = "4"\nmax-params = 9'
    write({"pyproject.toml": table, "pkg/net.py": linear_factory("", "int(open('width').read())"), "width": "2"})
    monkeypatch.chdir("pkg")
    assert verdicts() == [("net", 8, 9, 1, "fp32")]


def test_every_format_gives_the_batch_and_precision(cli):
    write(PROJECT)
    for format in "table", "markdown":
        assert "wide, at batch 3 in fp16" in cli("check", "--format", format).out
    (row,) = csv.DictReader(io.StringIO(cli("check", "wide", "--format", "csv").out))
    (verdict,) = json.loads(cli("check", "wide", "--format", "json").out)["results"][0]["budgets"]
    assert (row["batch"], row["precision"], verdict["batch"], verdict["precision"]) == ("3", "fp16", 3, "fp16")


def test_compare_takes_the_configured_models_and_shows_their_batches(cli):
    write(PROJECT)
    rows = [line.split() for line in cli("compare").out.splitlines()]
    assert ["Batch", "1", "3"] in rows


def test_memory_alone_is_judged_at_2_if_a_batch_norm_cannot_train_on_1(folder):
    spec = {"input": 4, "layers": [{"linear": {"out": 2, "bias": False}}, "batch_norm"]}
    macs, memory = verdicts(spec, max_macs=8, max_memory="1GiB")
    assert (macs[1], macs[3], memory[3]) == (8, 1, 2)
    assert memory == verdicts(spec, batch=2, max_memory="1GiB")[0]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('name = "a"', "has no model"),
        ('model = "lenet5"\nbach = 8', "did you mean batch"),
        ('model = "lenet5"\nbatch = "8"', "must be a whole number"),
        ('model = "lenet5"\nbatch = true', "must be a whole number"),
        ('model = "lenet5"\nbatch = 0', "batch in [[tool.cnncalc.model]] of pyproject.toml"),
        ('model = "lenet5"\nprecision = "fp61"', "fp16"),
        ('model = "lenet5"\nargs = "classes=3"', "must be a table"),
        ('model = "lenet5"\nargs = { clases = 3 }', "did you mean classes"),
        ('model = "lenet5"\nmax-memory = "lots"', "max-memory in"),
        ('model = "lenet5"\nargs = { classes = 2024-10-10 }', "TOML reads 2024-10-10 as a date or time"),
        ('model = "lenet5"\nargs = { classes = { a = [10:30:00] } }', "TOML reads 10:30:00 as a date or time"),
        ('model = "lenet5"\ninput = [1, 32, 2024-10-10]', "TOML reads 2024-10-10 as a date or time"),
        ('model = "lenet5"\ninput = { input = 2024-10-10T10:30:00 }', "as a date or time"),
        ('model = "lenet5"\ninput = 2024-10-10', "must be a shape"),
        ('model = ""', "must be a string"),
        ('model = "lenet5"\nname = "a"\n[[tool.cnncalc.model]]\nmodel = "vgg16"\nname = "a"', "two models"),
    ],
)
def test_a_bad_table_is_an_error(cli, lines, message):
    write({"pyproject.toml": f"[[tool.cnncalc.model]]\n{lines}\n"})
    status, _, err = cli("check")
    assert status == 2 and message in " ".join(err.split())


def test_a_mistyped_name_is_corrected(cli):
    write(PROJECT)
    assert "did you mean wide" in cli("check", "wiide").err


def test_single_brackets_are_explained(cli):
    write({"pyproject.toml": '[tool.cnncalc.model]\nmodel = "lenet5"'})
    assert "[[tool.cnncalc.model]]" in cli("check").err


def test_a_specs_files_include_those_whose_blocks_are_overridden_or_unused(folder):
    block = "blocks:\n  unit: [relu]\n"
    write({"net.yaml": f"include: lib/a.yaml\n{block}{linear_spec(2)}", "lib/a.yaml": f"include: b.yaml\n{block}"})
    write({"lib/b.yaml": block})
    assert resolve("net.yaml").source_files() == [folder / name for name in ("net.yaml", "lib/a.yaml", "lib/b.yaml")]


def test_onnx_files_have_their_data_and_go_by_their_paths(folder):
    for version, width in ("a", 2), ("b", 3):
        (folder / version).mkdir()
        save_linear_onnx(f"{version}/net.onnx", width)
    assert resolve("a/net.onnx").source_files() == [folder / "a/net.onnx", folder / "a/net.onnx.data"]
    assert [row[:2] for row in verdicts("a/net.onnx", "b/net.onnx", max_params=9)] == [
        ("a/net.onnx", 8),
        ("b/net.onnx", 12),
    ]


def test_a_keras_folder_has_all_its_files(folder):
    layers = [{"class_name": "Dense", "config": {"name": "dense", "units": 2, "batch_input_shape": [None, 4]}}]
    config = {"class_name": "Sequential", "config": {"name": "net", "layers": layers}}
    files = {"net/assets/words.txt": "", "net/config.json": json.dumps(config), "net/model.weights.h5": ""}
    write(files)
    assert resolve("net").source_files() == [folder / name for name in files]
