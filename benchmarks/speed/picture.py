"""A plot or page for DenseNet-201 takes under 3 s as a whole process, and the page is under 1 MB."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.tools.harness import CNNCALC, Targets, time_processes

OPTIONS = {"png": "--plot", "svg": "--plot", "pdf": "--plot", "html": "-o"}


def main() -> None:
    targets = Targets()
    with TemporaryDirectory() as folder:
        paths = {kind: Path(folder, f"densenet201.{kind}") for kind in OPTIONS}
        commands = {kind: [*CNNCALC, "shapes", "densenet201", OPTIONS[kind], str(paths[kind])] for kind in OPTIONS}
        for kind, cost in time_processes(commands, rounds=5).items():
            targets.at_most(f"seconds to write densenet201.{kind}", cost.seconds, 3)
        targets.at_most("megabytes in the page", paths["html"].stat().st_size / 1e6, 1)
    targets.exit()


if __name__ == "__main__":
    main()
