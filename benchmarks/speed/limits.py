"""Specs at and past each limit, under a cap of 1 GB. Those past a limit must be refused within 5 s."""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.tools.harness import CNNCALC, Targets

GIGABYTE = 10**9
CONV = "kernel: 3, padding: 1"


def spec(*layers, head="input: 8x64x64\n"):
    return head + "layers:\n" + "".join(f"- {layer}\n" for layer in layers)


def doubling_blocks(levels, leaf):
    blocks = "".join(f"  b{n + 1}: [b{n}, b{n}]\n" for n in range(levels))
    return spec(f"b{levels}", head=f"input: 8x64x64\nblocks:\n  b0: {leaf}\n{blocks}")


def aliases(levels):
    lists = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(levels))
    return spec("relu", head=f"input: 8\nargs:\n  a0: &a0 [1]\n{lists}")


WITHIN = {
    "100,000 lines": spec(*["relu"] * 100_000),
    "100,000 copies of a conv": spec(f"conv: {{out: 8, {CONV}, repeat: 100000}}"),
    "100,000 layers in residual blocks": spec(f"basic: {{out: 8, repeat: {100_000 // 7}}}"),
    "100,000 convs, no two alike": spec(f"conv: {{out: 8 + $i, {CONV}, repeat: 100000}}"),
    "2 MB of named convs": spec(*(f"conv: {{out: {8 + n % 7}, {CONV}, name: n{n}}}" for n in range(35_000))),
    "a concat of 40,000 layers, sliced": spec(
        f"conv: {{out: 8, {CONV}, repeat: 40000, name: a}}", "concat: {from: [a.*]}", "slice: {stop: 4}"
    ),
    "10,000 convs after a resize of period 4,093": spec(
        "upsample: {size: 4093}", f"conv: {{out: 1, {CONV}, repeat: 10000}}", head="input: 1x4091x4091\n"
    ),
    "99 levels of blocks": spec(
        "b98", head="input: 8\nblocks:\n  b0: [relu]\n" + "".join(f"  b{n + 1}: [b{n}]\n" for n in range(98))
    ),
}
PAST = {
    "a file of 20 MB": spec(*["relu"] * 3_000_000),
    "280,000 lines": spec(*["relu"] * 280_000),
    "a billion copies": spec("relu: {repeat: 10 ** 9}"),
    "120,000 convs, no two alike": spec(*[f"conv: {{out: 8 + $i, {CONV}, repeat: 60000}}"] * 2),
    "blocks that double 60 times": doubling_blocks(60, "[relu]"),
    "empty blocks that double 60 times": doubling_blocks(60, "[]"),
    "a block that calls itself": spec("b", head="input: 8\nblocks:\n  b: [relu, b]\n"),
    "a million brackets": spec("[" * 10**6),
    "a long expression, 100,000 times": spec(f"relu: {{repeat: 100000, if: max({'$i, ' * 3000}1)}}"),
    "20,000 sums of 20,000 layers": spec("relu: {repeat: 20000, name: a}", "add: {from: [a.*], repeat: 20000}"),
    "a tower of powers": spec("linear: 9 ** 9 ** 9 ** 9"),
    "aliases that expand to a billion": aliases(10),
}


def run(path):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (GIGABYTE, GIGABYTE))

    start = time.perf_counter()
    done = subprocess.run([*CNNCALC, "shapes", path], capture_output=True, text=True, preexec_fn=cap)
    return time.perf_counter() - start, done


if __name__ == "__main__":
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder:
        for title, text in (WITHIN | PAST).items():
            (path := Path(folder, "net.yaml")).write_text(text)
            seconds, done = run(path)
            if title in WITHIN:
                targets.record(f"{title}: seconds", seconds, "counted", done.returncode == 0, done.stderr[:200])
            else:
                is_met = done.returncode == 2 and "limit" in done.stderr and seconds <= 5
                targets.record(f"{title}: seconds", seconds, "refused within 5", is_met)
    targets.exit()
