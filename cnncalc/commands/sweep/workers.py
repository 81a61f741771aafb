"""Spreads a long sweep over the cores.

A worker is a new interpreter that imports only cnncalc. Those of `multiprocessing` would import the caller's script
again, which breaks every script that lacks a `__main__` guard.
"""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import islice

from cnncalc.commands.sweep.job import Evaluator, Job, Outcome
from cnncalc.errors import Error, MachineError

_TRIAL_SECONDS = 0.2
_WORTH_A_POOL_SECONDS = 2.0
_CHUNK_SECONDS = 0.05
_LONGEST_CHUNK = 64


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def evaluate_all(evaluator: Evaluator, jobs: int, opening_seconds: float) -> Generator[Outcome, None, None]:
    """In the grid's order. The first designs run here, and show whether the rest are worth starting workers for."""
    grid = evaluator.job.grid
    numbers, spent = grid.numbers(), 0.0
    may_spread = jobs > 1 and _can_open_again(evaluator.job)
    for done, number in enumerate(numbers, 1):
        start = time.perf_counter()
        outcome = evaluator.evaluate(number)
        spent += time.perf_counter() - start
        yield outcome
        left = (grid.count - done) * spent / done
        if may_spread and spent > _TRIAL_SECONDS and left > _WORTH_A_POOL_SECONDS + 3 * opening_seconds:
            chunk = min(max(int(_CHUNK_SECONDS * done / spent), 1), _LONGEST_CHUNK)
            yield from _spread(evaluator.job, numbers, min(jobs, 2 + int(left), grid.count - done), chunk)


def _can_open_again(job: Job) -> bool:
    """Not so for standard input, a pipe or a live module."""
    if isinstance(job.model, str | os.PathLike):
        text = os.fspath(job.model).strip()
        if text == "-" or text.startswith(("/dev/", "/proc/")) or (os.path.exists(text) and not os.path.isfile(text)):
            return False
    elif not isinstance(job.model, dict):
        return False
    try:
        pickle.dumps(job)
    except (pickle.PicklingError, TypeError, AttributeError):
        return False
    return bool(sys.executable)


class _Worker:
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent alone, which then ends the workers
        )

    def send(self, message: object) -> None:
        assert self.process.stdin
        with suppress(OSError):  # `receive` reports a worker that has died
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()

    def receive(self) -> list[Outcome]:
        assert self.process.stdout
        try:
            reply: list[Outcome] | Error = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise MachineError("a worker of the sweep stopped", "if memory ran out, use fewer with --jobs") from None
        if isinstance(reply, Error):
            raise reply
        return reply

    def end(self) -> None:
        with suppress(OSError), self.process:
            self.process.kill()


def _spread(job: Job, numbers: Iterator[int], count: int, chunk: int) -> Iterator[Outcome]:
    workers: list[_Worker] = []
    owing: deque[_Worker] = deque()  # a worker once for each chunk that it has been sent, in the order sent

    def assign(worker: _Worker) -> None:
        if some := list(islice(numbers, chunk)):
            worker.send(some)
            owing.append(worker)

    try:
        for _ in range(count):
            workers.append(_Worker())
        for worker in workers:
            worker.send(job)
        for worker in workers * 3:  # none waits for work while the others' results are read
            assign(worker)
        while owing:
            worker = owing.popleft()
            outcomes = worker.receive()
            assign(worker)
            yield from outcomes
    except OSError as problem:
        raise MachineError(f"cannot start the sweep's workers: {problem.strerror}", "use --jobs 1") from None
    finally:
        for worker in workers:
            worker.end()


def serve() -> None:
    """A worker's whole life: read the job, then answer chunks of design numbers until the parent goes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a user's model prints must not mix with the replies
    with suppress(EOFError, BrokenPipeError), replies:
        try:
            evaluator = Evaluator(pickle.load(sys.stdin.buffer))
            while True:
                replies.write(pickle.dumps(list(map(evaluator.evaluate, pickle.load(sys.stdin.buffer)))))
                replies.flush()
        except Error as error:
            replies.write(pickle.dumps(error))
