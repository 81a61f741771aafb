"""The shell steps of the example workflows, run on a pull request's merge commit with a fake `gh` and `pip`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pytest
import yaml

from tests.support import ROOT
from tests.support.projects import commit, git, linear_factory, linear_spec, save_linear_onnx, write

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")

CONFIG = "[tool.cnncalc]\nmax-params = 12\n" + "".join(
    f'[[tool.cnncalc.model]]\nname = "{name}"\nmodel = "{model}"\ninput = "4"\n'
    for name, model in {"spec": "net.yaml", "code": "net.py:make", "exported": "net.onnx"}.items()
)


def load(name):
    return yaml.safe_load((ROOT / "examples" / name).read_text(encoding="utf-8"))


@pytest.fixture
def run_job(folder):
    """Runs a job's steps as GitHub does, in a new folder. Returns whether it passed, and its summary."""
    python = shlex.quote(sys.executable)
    tools = {
        "cnncalc": f'PYTHONPATH={shlex.quote(str(ROOT))} exec {python} -P -m cnncalc "${{@/#cuda/cpu}}" $MORE_OPTIONS',
        "gh": f'exec {python} -P {shlex.quote(str(ROOT / "tests/support/fake_gh.py"))} "$@"',
        "pip": '[[ "$1 $2" == "install cnncalc[onnx,keras] @ git+https://"* ]]',
        "python3": 'mkdir -p "$3/bin"',
    }
    for name, script in tools.items():
        write({f"bin/{name}": f"#!/usr/bin/env bash\n{script}\n"})
        Path("bin", name).chmod(0o755)

    def run(file, name, **event):
        workflow = load(file)
        job, temp = workflow["jobs"][name], Path(mkdtemp(dir=folder))
        assert event.keys() == job.get("env", {}).keys()
        (workspace := temp / "workspace").mkdir()
        (summary := temp / "summary").touch()
        environment = os.environ | workflow.get("env", {}) | event | {"FAKE_GITHUB": str(folder / "github.json")}
        environment |= {"RUNNER_TEMP": str(temp), "GITHUB_STEP_SUMMARY": str(summary), "GITHUB_PATH": f"{temp}/path"}
        environment["PATH"] = f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        flags = "-eo pipefail" if workflow.get("defaults") == {"run": {"shell": "bash"}} else "-e"
        passed = True
        for step in job["steps"]:
            action, settings = step.get("uses", "").partition("@")[0], step.get("with", {})
            if not (passed or step.get("if") == "${{ !cancelled() }}"):
                continue
            if action == "actions/checkout":
                git("clone", "-q", f"--depth={settings.get('fetch-depth', 1)}", (folder / "origin").as_uri(), workspace)
            elif action == "actions/upload-artifact":
                report = Path(settings["path"].replace("${{ runner.temp }}", str(temp)))
                write({folder / "artifacts" / settings["name"] / report.name: report.read_bytes()})
            elif "run" in step:
                command = ["bash", *flags.split(), "-c", step["run"]]
                passed = not subprocess.run(command, cwd=workspace, env=environment).returncode
        return passed, summary.read_text()

    return run


def merge_pull_request(folder, monkeypatch, config, width):
    """The models start at a width of 1. The target branch then moves the spec to 2, and the pull request the rest."""
    (folder / "origin").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("origin")
        save_linear_onnx("net.onnx", 1)
        write({"net.py": linear_factory("from sizes import WIDTH"), "sizes.py": "WIDTH = 1"})
        commit({"pyproject.toml": config, "net.yaml": linear_spec(1)})
        git("checkout", "-qb", "feature")
        save_linear_onnx("net.onnx", 3)
        commit({"sizes.py": f"WIDTH = {width}"})
        git("checkout", "-q", "main")
        commit({"net.yaml": linear_spec(2)})
        git("merge", "-q", "--no-ff", "--no-edit", "feature")


@pytest.mark.parametrize(("width", "result"), [(3, "ok"), (4, "FAILED")])
def test_the_budgets_job(run_job, folder, monkeypatch, width, result):
    merge_pull_request(folder, monkeypatch, CONFIG, width)
    passed, summary = run_job("github-workflow.yml", "budgets")
    rows = [line.replace("*", "").strip("| ").split(" | ") for line in summary.splitlines() if "max 12" in line]
    assert [(before, now, verdict) for _, before, now, _, verdict in rows] == [
        ("8", "8", "ok"),
        ("4", str(4 * width), result),
        ("4", "12", "ok"),
    ]
    assert passed == (result == "ok")
    assert (folder / "artifacts/cnncalc-budgets/report.md").read_text() == summary


def test_the_speed_job(run_job, folder, monkeypatch):
    """On the CPU, and with a memory budget that nothing can meet, so that noise cannot change the outcome."""
    config = '[[tool.cnncalc.model]]\nname = "code"\nmodel = "net.py:make"\ninput = "4"\nmax-memory = "1B"\n'
    merge_pull_request(folder, monkeypatch, config, 3)
    monkeypatch.setenv("MORE_OPTIONS", "--max-time 0.02 --precision fp32")
    passed, summary = run_job("github-workflow.yml", "speed")
    assert not passed and "HEAD^1" in summary.replace("\\", "") and "FAILED" in summary
    assert (folder / "artifacts/cnncalc-speed/report.md").read_text() == summary


@pytest.mark.skipif(not shutil.which("jq"), reason="the fake gh needs jq")
def test_one_comment_is_kept_up_to_date(run_job, folder):
    def comments_after(conclusion, sha="abc"):
        run = {"RUN": "1", "RUN_URL": "run-1", "CONCLUSION": conclusion, "BRANCH": "guest:feature", "SHA": sha}
        assert run_job("github-comment.yml", "comment", GH_TOKEN="", GH_REPO="team/nets", **run)[0]
        comments = json.loads(Path("github.json").read_text())["comments"]
        assert comments[:2] == others
        return [comment["body"] for comment in comments[2:]]

    others = [
        {"id": 0, "user": {"login": "guest"}, "body": "<!-- cnncalc --> quoted"},
        {"id": 1, "user": {"login": "github-actions[bot]"}, "body": "Coverage rose."},
    ]
    pulls = [{"number": 7, "head": {"label": "guest:feature", "sha": "abc"}}]
    write({"github.json": json.dumps({"pulls": pulls, "comments": others})})
    (first,) = comments_after("failure")
    assert "[failure](run-1)" in first
    write({"artifacts/cnncalc-budgets/report.md": "all met\n", "artifacts/cnncalc-speed/report.md": "same\n"})
    (second,) = comments_after("success")
    assert second.endswith("[success](run-1)\n\nall met\n\nsame\n")
    assert comments_after("failure", sha="outdated") == [second]
    assert load("github-comment.yml")[True]["workflow_run"]["workflows"] == [load("github-workflow.yml")["name"]]
