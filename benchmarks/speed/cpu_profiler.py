"""On a CPU: built models beside torchvision's own, and how much of a pass the per-layer times account for."""

import time
from functools import partial
from statistics import median

import torch
import torchvision

import cnncalc
from benchmarks.tools.harness import Targets

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "densenet121", "efficientnet_b0", "convnext_tiny")


def infer(module, images):
    with torch.no_grad():
        module(images)


def train(module, images):
    module.zero_grad()
    module(images).sum().backward()


def time_ratio(ours, theirs, seconds=4.0):
    """The median over back-to-back pairs, in alternating order, which cancels the machine's drift."""
    ratios, deadline = [], time.perf_counter() + seconds
    ours(), theirs()
    while len(ratios) < 10 or time.perf_counter() < deadline:
        times = {}
        for call in (ours, theirs)[:: 1 if len(ratios) % 2 else -1]:
            start = time.perf_counter()
            call()
            times[call] = time.perf_counter() - start
        ratios.append(times[ours] / times[theirs])
    return median(ratios)


def main():
    targets, images = Targets(), torch.randn(1, 3, 224, 224)
    for name in MODELS:
        modules = cnncalc.build(name), torchvision.models.get_model(name)
        for run in infer, train:
            ratio = time_ratio(*(partial(run, module.train(run is train), images) for module in modules))
            targets.at_most(f"{name} {run.__name__}: time over torchvision's", ratio, 1.03)
    for row in cnncalc.profile(MODELS[:4], "cpu", precision="fp32", layers=True).rows:
        halves = row.layer_times.values()
        gap = sum(half.unattributed_ms for half in halves) / sum(half.whole_ms for half in halves)
        targets.at_most(f"{row.report.name}: unattributed time, %", 100 * abs(gap), 10)
    targets.exit()


if __name__ == "__main__":
    main()
