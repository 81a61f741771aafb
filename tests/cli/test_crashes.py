"""Exit status 1 means that a check failed, so no crash may give it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

needs_a_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full and a POSIX shell")
MISMATCH = "raise RuntimeError('operator torchvision::nms does not exist')"


@pytest.fixture
def with_library(folder, process):
    """Runs Python with a package of that name and source ahead of the real one."""

    def run(name, source, *arguments):
        (package := folder / "site" / name).mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(source)
        return process(*arguments, PYTHONPATH=os.pathsep.join([str(package.parent), str(ROOT)]))

    return run


@pytest.mark.parametrize(
    ("library", "source", "command", "cause"),
    [
        ("torchvision", MISMATCH, "check torchvision:resnet18", "torchvision::nms"),
        ("torchvision", MISMATCH, "check net.py:Net --input 3x8x8", "torchvision::nms"),
        ("pynvml", "print 'of Python 2'", "verify lenet5", "SyntaxError"),
        ("torch", "raise OSError('libcudnn.so.9: cannot open')", "profile lenet5", "libcudnn"),
        ("matplotlib", "import its_missing_part", "probe lenet5 --plot p.png", "its_missing_part"),
        ("jinja2", "", "check lenet5 -o page.html", "cannot import name"),
        ("yaml", "1 / 0", "check lenet5", "ZeroDivisionError"),
        ("typer", "raise ImportError('no click')", "--version", "no click"),
    ],
)
def test_a_broken_library_exits_3_with_its_name_the_cause_and_the_fix(with_library, library, source, command, cause):
    Path("net.py").write_text("import torchvision\nNet = torchvision.models.resnet18")
    status, out, err = with_library(library, source, "-m", "cnncalc", *command.split())
    assert (status, out) == (3, "")
    assert err.startswith(f"error: {library} is installed, but cannot be used")
    assert cause in err and "pip install" in err and "Traceback" not in err


@pytest.mark.parametrize(
    ("library", "call"),
    [("torch", "build('lenet5')"), ("yaml", "analyze"), ("matplotlib", "analyze('lenet5').plot()")],
)
def test_a_broken_library_is_a_machine_error_in_python(with_library, library, call):
    code = f"import cnncalc\ntry: cnncalc.{call}\nexcept cnncalc.MachineError as error: print(error)"
    assert with_library(library, "1 / 0", "-c", code).out.startswith(f"{library} is installed, but")


def test_a_library_too_old_for_a_function_that_we_call_is_named():
    import pynvml

    from cnncalc.common.libraries import library_error

    def error_in(module):
        with pytest.raises(AttributeError) as caught:
            exec("pynvml.nvmlOfTheFuture", {"__name__": module, "pynvml": pynvml})
        return library_error(caught.value)

    assert "pip uninstall pynvml" in error_in("cnncalc.runtime.device").help
    assert error_in("users_model") is None


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        *(
            (fault, 70)
            for fault in ("KeyError(1)", "EOFError()", "SystemExit(1)", "SystemExit('x')", "GeneratorExit()")
        ),
        ("BrokenPipeError(32, 'gone')", 141),
        ("OSError(24, 'Too many open files')", 3),
    ],
)
def test_an_unexpected_exception_has_a_status_of_its_own(process, fault, status):
    code = (
        "import cnncalc.commands.check as check, cnncalc.__main__ as main\n"
        f"def fail(*_): raise {fault}\ncheck.read_rules = fail\nmain.run()"
    )
    done = process("-c", code, "check", "lenet5")
    assert (done.status, "this is a bug in cnncalc" in done.err) == (status, status == 70)


def shell(command):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHON": sys.executable}
    line = f'"$PYTHON" -m cnncalc {command}'
    return subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)


@needs_a_full_device
@pytest.mark.parametrize("stderr", ["2>/dev/full", "2>&-"])
def test_the_state_of_stderr_does_not_change_the_status(folder, stderr):
    warns = "sweep lenet5 --vary classes=2 --gpu t4"
    expected = {warns: 0, f"{warns} --max-params 1": 1, "check nothing": 2, "check --no-such-option": 2}
    assert {command: shell(f"{command} {stderr}").returncode for command in expected} == expected


@needs_a_full_device
def test_a_closed_stdout_matters_only_if_the_result_goes_there(folder):
    for command in "check lenet5", "--help":
        done = shell(f"{command} >&-")
        assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert shell("check lenet5 >&- 2>/dev/full").returncode == 3
    assert shell("check lenet5 -o a.json >&-").returncode == 0
    assert shell("check lenet5 --max-params 1 -o b.json >&-").returncode == 1
    assert shell("check - <&-").returncode == 2


@needs_a_full_device
@pytest.mark.parametrize(("command", "status"), [("--help", 141), ("--version", 141), ("check lenet5", 0)])
def test_a_pipe_with_no_reader(folder, command, status):
    read, write = os.pipe()
    os.close(read)
    arguments = [sys.executable, "-m", "cnncalc", *command.split()]
    done = subprocess.run(arguments, stdout=write, stderr=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(ROOT)})
    os.close(write)
    assert (done.returncode, done.stderr) == (status, b"")
