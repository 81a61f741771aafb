"""How often `profile --baseline` is wrong on a CPU. Every run is a process of its own. Takes about eight minutes."""

import json
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.tools.harness import CNNCALC, Targets

PAIRS = 20
SPEC = """
input: 64x32x32
args: {layers: 10}
layers:
  - conv: {out: 64, kernel: 3, padding: 1, norm: batch, act: relu, repeat: $layers}
"""


def profile(output, *options):
    status = subprocess.run([*CNNCALC, "profile", *options, "-o", output], capture_output=True).returncode
    return status, json.loads(output.read_text())["results"][0]["baseline"]


def main():
    targets, unchanged, slower = Targets(), [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "net.yaml").write_text(SPEC)
        profile(folder / "0.json", folder / "net.yaml", "--device", "cpu", "--precision", "fp32", "--batch", "2")
        for pair in range(PAIRS):  # each unchanged run is the next pair's baseline
            baseline = ("--baseline", folder / f"{pair}.json")
            unchanged.append(profile(folder / f"{pair + 1}.json", *baseline))
            slower.append(profile(folder / "slower.json", *baseline, "--set", "layers=13"))

    def detail(runs):
        ratios = [judgement["inference"]["ratio"] for _, judgement in runs]
        verdicts = dict(Counter(judgement["verdict"] for _, judgement in runs))
        return f"{verdicts}; inference ratios {min(ratios):.2f} to {max(ratios):.2f}, median {median(ratios):.2f}"

    targets.at_most(f"false failures in {PAIRS}", sum(status != 0 for status, _ in unchanged), 0, detail(unchanged))
    caught = sum(status == 1 and judgement["verdict"] == "slower" for status, judgement in slower)
    targets.at_least(f"30% slowdowns caught in {PAIRS}", caught, PAIRS - 1, detail(slower))
    targets.exit()


if __name__ == "__main__":
    main()
