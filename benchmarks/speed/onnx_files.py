"""A whole process on a 100 MB ONNX file, against onnx-tool (pip install onnx-tool)."""

import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from benchmarks.tools.harness import CNNCALC, Targets, time_processes

EXPORT = """
import sys, torch, torchvision
model = torchvision.models.resnet50().eval()
torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), sys.argv[1], dynamo=False)
"""
ONNX_TOOL = "import sys, onnx_tool; onnx_tool.model_profile(sys.argv[1])"


def main() -> None:
    if not find_spec("onnx_tool"):
        sys.exit("this benchmark needs onnx-tool: pip install onnx-tool")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet50.onnx")
        subprocess.run([sys.executable, "-W", "ignore", "-c", EXPORT, path], check=True)
        print(f"{path.name}: {path.stat().st_size / 1e6:.0f} MB")
        commands = {
            "cnncalc": [*CNNCALC, "shapes", str(path)],
            "onnx-tool": [sys.executable, "-c", ONNX_TOOL, str(path)],
        }
        ours, theirs = time_processes(commands, rounds=7).values()
    targets = Targets()
    times = f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s"
    targets.at_most("time, as a share of onnx-tool's", ours.seconds / theirs.seconds, 0.5, times)
    sizes = f"{ours.megabytes:.0f} MB against {theirs.megabytes:.0f} MB"
    targets.at_most("peak memory, as a share of onnx-tool's", ours.megabytes / theirs.megabytes, 1, sizes)
    targets.exit()


if __name__ == "__main__":
    main()
