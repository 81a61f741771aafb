"""Runs command lines on the simulated GPU: in this process, or each in a fork of one that has imported torch."""

import multiprocessing
import os
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from subprocess import CompletedProcess

from tests.support.simulated_gpu.machine import load, switch_on

_SLOW_IMPORTS = ("torch._dynamo", "fvcore.nn")  # neither starts CUDA, which a fork could not then use


def run_command(arguments):
    """The arguments are Python's if they start with -m, -c or a script, and otherwise cnncalc's."""
    switch_on()
    match arguments:
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code]:
            exec(code, {"__name__": "__main__"})
        case [script, *_] if script.endswith(".py"):
            sys.argv = list(arguments)
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.argv = ["cnncalc", *arguments]
            runpy.run_module("cnncalc", run_name="__main__")


@contextmanager
def fork_server():
    """Yields `run(*arguments, **variables)`, which runs a command line in a new process, in the current folder."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_server) as server:

        def run(*arguments, **variables):
            inherited = {
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("SIMULATED_GPU_", "CUDA_VISIBLE_DEVICES"))
            }
            return server.submit(_run_in_fork, list(map(str, arguments)), inherited | variables, os.getcwd()).result()

        yield run


def _start_server():
    load()
    for module in _SLOW_IMPORTS:
        import_module(module)


def _run_in_fork(arguments, environment, folder):
    with tempfile.TemporaryDirectory() as outputs:
        paths = Path(outputs, "out"), Path(outputs, "err")

        def main():
            for descriptor, path in enumerate(paths, 1):
                os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(environment)
            run_command(arguments)

        process = multiprocessing.get_context("fork").Process(target=main)
        process.start()
        process.join()
        return CompletedProcess(arguments, process.exitcode, *(path.read_text() for path in paths))
