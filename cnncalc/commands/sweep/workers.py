"""Spreads a long sweep over the cores.

The pool is loky's. That of `multiprocessing` imports the caller's script again in each worker, which breaks every
script that lacks a `__main__` guard.
"""

import gc
import os
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import islice
from threading import Thread
from typing import Any

from cnncalc.commands.sweep.job import Evaluator, Job, Outcome
from cnncalc.errors import MachineError

_TRIAL_SECONDS = 0.2
_WORTH_A_POOL_SECONDS = 2.0
_CHUNK_SECONDS = 0.05
_LONGEST_CHUNK = 64


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def evaluate_all(evaluator: Evaluator, jobs: int, opening_seconds: float) -> Generator[Outcome, None, None]:
    """Yields outcomes in the grid's order. The first designs run in this process, to see if workers are worth it."""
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
    """Whether a worker can read the model too. It cannot read standard input, a pipe or a live module."""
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


def _spread(job: Job, numbers: Iterator[int], count: int, chunk: int) -> Iterator[Outcome]:
    from loky import BrokenProcessPool, ProcessPoolExecutor

    pending: deque[Any] = deque()
    environment = {"OMP_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
    try:
        pool = ProcessPoolExecutor(count, initializer=_start_worker, initargs=(job, os.getpid()), env=environment)
        try:
            while some := list(islice(numbers, chunk)):
                with _ctrl_c_deferred():
                    pending.append(pool.submit(_evaluate_chunk, some))
                if len(pending) >= 3 * count:  # enough that no worker waits, and few enough to keep in memory
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
        finally:
            for future in pending:
                future.cancel()
            pool.shutdown()
    except BrokenProcessPool:
        raise MachineError("a worker of the sweep stopped", "if memory ran out, use fewer with --jobs") from None
    except OSError as problem:
        raise MachineError(f"cannot start the sweep's workers: {problem.strerror}", "use --jobs 1") from None


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """A worker that starts meanwhile inherits the signal mask, so Ctrl-C cannot interrupt its imports."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            from multiprocessing.resource_tracker import ensure_running

            ensure_running()  # loky would start it with the first worker, and starting it clears the mask
            stack.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            )
        yield


_worker_evaluator: Callable[[], Evaluator]


def _start_worker(job: Job, parent: int) -> None:
    global _worker_evaluator
    _worker_evaluator = cache(lambda: Evaluator(job))  # opened by the first chunk, whose errors reach the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends the workers
    os.dup2(2, 1)  # whatever a user's model prints must not mix with the rows
    if sys.platform != "win32":
        Thread(target=_end_with, args=[parent], daemon=True).start()


def _end_with(parent: int) -> None:
    """A parent that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _evaluate_chunk(numbers: list[int]) -> list[Outcome]:
    outcomes = list(map(_worker_evaluator().evaluate, numbers))
    if not gc.get_freeze_count():  # loky runs a full collection every second, which need not visit all that is imported
        gc.freeze()
    return outcomes
