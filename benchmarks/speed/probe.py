"""By default `cnncalc probe` takes under a minute on a CPU.

With no arguments it times the three zoo models that cost most to probe; otherwise, the models that are named.
"""

import sys

from benchmarks.tools.harness import CNNCALC, Targets, run_process

COSTLIEST = ("efficientnet_b7", "unet", "densenet201")


def main() -> None:
    targets = Targets()
    for model in sys.argv[1:] or COSTLIEST:
        cost = run_process([*CNNCALC, "probe", model, "--device", "cpu"])
        targets.at_most(f"seconds to probe {model}", cost.seconds, 60, f"in {cost.megabytes:,.0f} MB")
    targets.exit()


if __name__ == "__main__":
    main()
