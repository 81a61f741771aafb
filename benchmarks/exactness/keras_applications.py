"""Every keras.applications model, read from its saved config, against Keras's own figures.

    python -m benchmarks.exactness.keras_applications [--cache FOLDER] [NAME ...]

Keras builds each model on PyTorch's meta device, and torch.utils.flop_counter counts its forward pass.
"""

import argparse
import inspect
import json
import os
import sys
import tempfile
from math import prod
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import torch
from torch.utils.flop_counter import FlopCounterMode

import cnncalc


def measure(name: str, folder: Path) -> dict[str, int]:
    """Keras's figures. They and the config are kept in `folder`."""
    kept = folder / f"{name}.figures"
    if not kept.exists():
        keras.backend.clear_session()
        with keras.device("meta"):
            sized = {"input_shape": (224, 224, 3)} if name.startswith("MobileNetV3") else {}  # no size of its own
            model = getattr(keras.applications, name)(weights=None, **sized)
            with FlopCounterMode(display=False) as counter, torch.no_grad():
                model(torch.empty(1, *model.input_shape[1:], device="meta"))
        (folder / f"{name}.json").write_text(model.to_json())
        trainable = sum(prod(weight.shape) for weight in model.trainable_weights)
        macs = counter.get_total_flops() // 2
        kept.write_text(json.dumps({"trainable": trainable, "total": model.count_params(), "macs": macs}))
    return json.loads(kept.read_text())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--cache", type=Path, help="keeps Keras's figures between runs")
    options = parser.parse_args()
    names = options.names or [name for name, _ in inspect.getmembers(keras.applications, inspect.isfunction)]
    misses = 0
    print(f"{'model':20}{'trainable':>13}{'total':>13}{'MACs':>16}  field")
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            expected = measure(name, folder)
            report = cnncalc.analyze(folder / f"{name}.json")
            totals = report.totals
            found = {"trainable": totals.trainable_params, "total": totals.params + totals.buffers, "macs": totals.macs}
            exact = found == expected and report.complete
            misses += not exact
            field = f"{report.extent.span[0] if report.extent else '-':>5}"
            verdict = "exact" if exact else f"MISS: Keras has {expected}"
            print(f"{name:20}{found['trainable']:13,}{found['total']:13,}{found['macs']:16,}  {field}  {verdict}")
    print(f"{len(names) - misses} of {len(names)} exact, with Keras {keras.__version__}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
