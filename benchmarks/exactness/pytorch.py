"""Parameters and MACs of every torchvision and timm model, against PyTorch's own counts.

The first run takes several minutes for the counts in `tools.pytorch_oracle`, which are then kept. Names on the command
line, such as timm:resnet50, are checked in place of all.
"""

import resource
import sys

import timm

import cnncalc
from benchmarks.tools.harness import Targets
from benchmarks.tools.pytorch_oracle import expected, timm_names, torchvision_names


def fault(name, oracle):
    """Why the model is not exact, or None."""
    if "error" in oracle:
        return f"PyTorch could not count it: {oracle['error']}"
    try:
        report = cnncalc.analyze(name)
    except Exception as problem:
        return f"{type(problem).__name__}: {problem}".partition("\n")[0]
    found = {"input": list(report.graph.inputs[0].type.shape[1:]), **report.totals._asdict()}
    wrong = [f"{key} {found[key]}, not {oracle[key]}" for key in oracle if found[key] != oracle[key] and key != "input"]
    if found["input"] != list(oracle["input"]):
        wrong.insert(0, f"input {found['input']}, not {oracle['input']}")
    return "; ".join(wrong + report.warnings) or None


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def main(names):
    faults = {}
    for name, oracle in expected(names or torchvision_names() + timm_names()):
        before = peak_megabytes()
        faults[name] = fault(name, oracle)
        if (growth := peak_megabytes() - before) > 200:
            print(f"     {name}: raised the peak memory by {growth:.0f} MB", flush=True)
        if faults[name]:
            print(f"     {name}: {faults[name]}", flush=True)
    if names:
        sys.exit(any(faults.values()))
    targets = Targets()
    for library, least in ("torchvision", 100), ("timm", 98):
        exact = [not found for name, found in faults.items() if name.startswith(library)]
        targets.at_least(f"{library}, % exact", 100 * sum(exact) / len(exact), least, f"{sum(exact)} of {len(exact)}")
    families = [models for family in timm.list_modules() if (models := timm.list_models(module=family))]
    missed = [models[0] for models in families if all(faults[f"timm:{name}"] for name in models)]
    targets.at_most("timm families with no exact model", len(missed), 0, f"of {len(families)} {' '.join(missed)}")
    targets.exit()


if __name__ == "__main__":
    main(sys.argv[1:])
