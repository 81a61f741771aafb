"""How often the timing gate is wrong on a CPU. Every run is a process of its own.

python -m benchmarks.exactness.cpu_gate [idle] [busy] [against]

Each part takes 5 to 20 minutes on 2 cores, and needs the machine to itself.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.tools.harness import CNNCALC, Targets

SPEC = """
input: 64x32x32
args: {{layers: {}}}
layers:
  - conv: {{out: 64, kernel: 3, padding: 1, norm: batch, act: relu, repeat: $layers}}
"""
SETTINGS = ("net.yaml", "--device", "cpu", "--precision", "fp32", "--batch", "2")
LOAD_PER_CORE = 3

targets = Targets()


def profile(folder, output, *options):
    """The exit status, and the judgement of the only row."""
    done = subprocess.run([*CNNCALC, "profile", *options, "-o", output], cwd=folder, capture_output=True, text=True)
    if done.returncode not in (0, 1):
        raise RuntimeError(done.stderr)
    return done.returncode, json.loads((folder / output).read_text())["results"][0]["baseline"]


def describe(runs):
    ratios = [judgement["inference"]["ratio"] for _, judgement in runs]
    verdicts = dict(Counter(judgement["verdict"] for _, judgement in runs))
    return f"{verdicts}; inference ratios {min(ratios):.3f} to {max(ratios):.3f}, median {median(ratios):.3f}"


def count_failures(what, unchanged):
    failures = sum(status != 0 for status, _ in unchanged)
    targets.at_most(f"{what}: false failures in {len(unchanged)}", failures, 0, describe(unchanged))


def count_caught(what, slower, share):
    """More layers also take more memory, so only the verdict on time counts."""
    caught = sum(status == 1 and judgement["verdict"] == "slower" for status, judgement in slower)
    targets.at_least(f"{what} caught in {len(slower)}", caught, share * len(slower), describe(slower))


def with_baselines(folder, runs, layers, *options):
    """Runs of 10 layers and of `layers`. Each unchanged run is the next pair's baseline."""
    (folder / "net.yaml").write_text(SPEC.format(10))
    profile(folder, "0.json", *SETTINGS, *options)
    for run in range(runs):
        baseline = ("--baseline", f"{run}.json")
        unchanged = profile(folder, f"{run + 1}.json", *baseline)
        yield unchanged, profile(folder, "slower.json", *baseline, "--set", f"layers={layers}")


def idle(folder, runs):
    unchanged, slower = zip(*with_baselines(folder, runs, 13))
    count_failures("baseline, idle", unchanged)
    count_caught("baseline, idle: 30% slowdowns", slower, 0.95)


def _keep_busy(seed):
    chance = random.Random(seed)
    while True:
        end = time.monotonic() + chance.expovariate(1 / 2)
        while time.monotonic() < end:
            pass
        time.sleep(chance.expovariate(1 / 2))


@contextmanager
def load():
    """Processes that each spin and sleep in turn, for 2 s on average."""
    seeds = range(LOAD_PER_CORE * len(os.sched_getaffinity(0)))
    with multiprocessing.Pool(len(seeds)) as pool:
        pool.map_async(_keep_busy, seeds, chunksize=1)
        yield


def busy(folder, runs):
    with load():
        unchanged, slower = zip(*with_baselines(folder, runs, 20, "--max-time", "1s"))
    count_failures("baseline, busy", unchanged)
    missed = sum(judgement["verdict"] in ("same", "faster") for _, judgement in slower)
    targets.at_most(f"baseline, busy: 2x regressions called same or faster in {runs}", missed, 0, describe(slower))


def against(folder, runs):
    (folder / "net.yaml").write_text(SPEC.format(20))
    identity = ("-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid")
    for command in ("init",), ("add", "net.yaml"), (*identity, "commit", "-m", "Add the model"):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)

    def run(layers):
        (folder / "net.yaml").write_text(SPEC.format(layers))
        return profile(folder, "run.json", *SETTINGS, "--against", "HEAD", "--max-slowdown", "2%")

    unchanged, slower = zip(*((run(20), run(21)) for _ in range(runs)))
    count_failures("--against, idle", unchanged)
    count_caught("--against, idle: 5% slowdowns", slower, 0.9)


def main():
    parts = {part.__name__: part for part in (idle, busy, against)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options.runs)
    targets.exit()


if __name__ == "__main__":
    main()
