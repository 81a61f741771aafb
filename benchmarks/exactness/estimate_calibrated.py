"""Calibrates this machine, then predicts zoo models that it did not time.

python -m benchmarks.exactness.estimate_calibrated --device cpu -o calibration.json
"""

import argparse
import json
import time
from pathlib import Path
from statistics import median

import cnncalc
from benchmarks.tools.harness import Targets
from cnncalc.commands.calibrate.run import time_model
from cnncalc.estimation.latency import kernel_context, predict, read_timing_options
from cnncalc.resolve import resolve
from cnncalc.runtime.device import open_device

# Model, batch, and whether training is timed too. Those that take longest to tune on a GPU come last.
HELD_OUT = {
    "cuda": (
        ("resnet50", 256, True),
        ("vgg11_bn", 128, False),
        ("resnet18", 1, True),
        ("vit_b_16", 128, True),
        ("mobilenet_v1", 256, False),
        ("convnext_tiny", 128, False),
        ("resnet101", 256, True),
        ("squeezenet1_1", 256, False),
        ("resnet34", 1, True),
        ("resnext50_32x4d", 256, False),
        ("efficientnet_b0", 256, False),
        ("shufflenet_v2_x1_0", 256, False),
    ),
    "cpu": (
        *((name, 1, True) for name in ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "squeezenet1_1")),
        *((name, 1, False) for name in ("alexnet", "vgg11", "googlenet", "inception_v3", "densenet121")),
        *((name, 1, False) for name in ("resnext50_32x4d", "se_resnet50", "mobilenet_v1", "mobilenet_v3_large")),
        *((name, 1, False) for name in ("shufflenet_v2_x1_0", "convnext_tiny", "vit_b_16", "wrn_16_8")),
        *((name, 8, False) for name in ("resnet34", "mobilenet_v3_small", "efficientnet_b0")),
    ),
}
HELD_OUT_SECONDS = {"cuda": 27, "cpu": 120}  # no model is started after this
SAMPLING_SECONDS = {"cuda": 0.2, "cpu": 0.6}


def time_held_out(device_name):
    device, start, rows = open_device(device_name), time.perf_counter(), []
    conditions, layout = read_timing_options(device_name, None, None)
    for name, batch, trains in HELD_OUT[device_name]:
        if time.perf_counter() - start > HELD_OUT_SECONDS[device_name]:
            break
        tasks = ("inference", "training")[: 1 + trains]
        try:
            timings = time_model(device, resolve(name), batch, conditions, layout, tasks, SAMPLING_SECONDS[device_name])
        except RuntimeError as problem:
            print(f"{name} was not timed: {problem}")
            continue
        rows += [{"model": name, "batch": batch, "task": task, "ms": own.median_ms} for task, own in timings.items()]
    return rows


def score(card, rows, targets):
    """Adds the prediction to each row."""
    print(f"{'model':20}{'batch':>6} {'pass':10}{'measured ms':>12}{'predicted':>11}{'error':>7}")
    for row in rows:
        estimate = predict(resolve(row["model"]).graph(row["batch"]), card, row["task"], kernel_context(card))
        row |= {"predicted_ms": estimate.ms, "basis": estimate.basis, "error": estimate.ms / row["ms"] - 1}
        print("{model:20}{batch:6} {task:10}{ms:12.2f}{predicted_ms:11.2f}{error:+7.0%}  {basis}".format(**row))
    for task in "inference", "training":
        if errors := [100 * abs(row["error"]) for row in rows if row["task"] == task]:
            targets.at_most(f"{task}: median error on {len(errors)} zoo timings, %", median(errors), 15)


def calibrated(device_name, targets, output=None, max_time=None):
    """Returns the calibration file's data, with the zoo's timings under "held_out". `output` gets it as it grows."""
    calibration = cnncalc.calibrate(device_name, max_time=max_time)
    found = calibration.to_dict()

    def save():
        if output:
            Path(output).write_text(json.dumps(found) + "\n")

    save()
    print(calibration, *calibration.warnings, sep="\n", flush=True)
    found["held_out"] = time_held_out(device_name)
    save()
    score(calibration.card, found["held_out"], targets)
    save()
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=HELD_OUT, default="cpu")
    parser.add_argument("--max-time", help="of the calibration")
    parser.add_argument("-o", "--output", type=Path, help="the calibration, with the zoo's timings")
    parser.add_argument("--refit", type=Path, help="an earlier output, to fit and score again without timing anything")
    options, targets = parser.parse_args(), Targets()
    if options.refit:
        calibration = cnncalc.calibrate(refit=options.refit)
        print(calibration)
        score(calibration.card, json.loads(options.refit.read_text())["held_out"], targets)
    else:
        calibrated(options.device, targets, options.output, options.max_time)
    targets.exit()


if __name__ == "__main__":
    main()
