"""Is `cnncalc explain` as quick as `cnncalc shapes`? Whole processes, taking turns."""

from benchmarks.tools.harness import CNNCALC, Targets, time_processes

ROUNDS = 11
NOISE = 1.1  # the ratio that still counts as equally quick
CASES = {
    "resnet50": [[], ["stem"], ["stage4.2", "--at", "3,3"]],
    "densenet201": [[], ["stage3"]],
}


def main() -> None:
    targets = Targets()
    for model, cases in CASES.items():
        commands = [["shapes", model], *(["explain", model, *rest] for rest in cases)]
        costs = time_processes({" ".join(command): [*CNNCALC, *command] for command in commands}, ROUNDS)
        shapes = costs.pop(f"shapes {model}").seconds
        for name, cost in costs.items():
            detail = f"{cost.seconds * 1000:.0f} ms against {shapes * 1000:.0f} ms"
            targets.at_most(f"{name}, over shapes", cost.seconds / shapes, NOISE, detail)
    targets.exit()


if __name__ == "__main__":
    main()
