"""Exports models as PyTorch source and as specs, and reads each file back to compare its figures.

Usage: python -m benchmarks.exactness.export [MODEL...]. By default: the zoo, and common torchvision and timm CNNs.
A refusal is listed with its reason. A file that reads back to other figures, or that ruff faults, is a miss.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import cnncalc
from cnncalc.spec.loading import zoo_models

TORCHVISION = """
    alexnet vgg16_bn resnet50 resnext50_32x4d densenet121 squeezenet1_1 googlenet(aux_logits=False)
    inception_v3(aux_logits=False) mobilenet_v2 mobilenet_v3_small mnasnet1_0 shufflenet_v2_x1_0 regnet_y_400mf
    efficientnet_b0 efficientnet_v2_s convnext_tiny vit_b_16 deeplabv3_resnet50 lraspp_mobilenet_v3_large r3d_18
"""
TIMM = """
    resnet50d seresnet50 resnetv2_50 res2net50_26w_4s ecaresnet26t tf_efficientnet_b0 mobilenetv3_large_100 mixnet_s
    ghostnet_100 rexnet_100 convnext_tiny regnety_008 cspresnet50 dla34 hrnet_w18_small repvgg_a0 xception41 dpn68
"""
FIGURES = ("params", "trainable_params", "macs", "backward_macs", "activations", "depth", "receptive_field")


def outcome(model: str, path: Path, expected: dict) -> str:
    try:
        text = cnncalc.export(model, path).text
    except cnncalc.Error as error:
        return f"refused: {error.message}"
    name = str(path)
    if path.suffix == ".py":
        name += ":" + text.rpartition("\nclass ")[2].partition("(")[0]
        for command in ["check"], ["format", "--check"]:
            if subprocess.run(
                [sys.executable, "-m", "ruff", *command, "--isolated", path], capture_output=True
            ).returncode:
                return f"MISS: ruff {command[0]}"
    try:
        found = cnncalc.analyze(name).to_dict()["totals"]
    except cnncalc.Error as error:
        return f"MISS: {error.message}"
    wrong = [figure for figure in FIGURES if expected[figure] not in (None, found[figure])]
    return f"MISS: {', '.join(wrong)}" if wrong else f"{text.count(chr(10))} lines"


def main() -> int:
    warnings.simplefilter("ignore")
    imported = [f"torchvision:{name}" for name in TORCHVISION.split()] + [f"timm:{name}" for name in TIMM.split()]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for index, model in enumerate(sys.argv[1:] or [*zoo_models(), *imported]):
            expected = cnncalc.analyze(model).to_dict()["totals"]
            rows.append([outcome(model, Path(folder, f"net{index}.{end}"), expected) for end in ("py", "yaml")])
            print(f"{model[-40:]:40}  py {rows[-1][0]:10}  yaml {rows[-1][1]}", flush=True)
    for language, column in zip(("py", "yaml"), zip(*rows)):
        print(f"{language}: {sum(cell.endswith(' lines') for cell in column)} of {len(column)} exact")
    return any(cell.startswith("MISS") for row in rows for cell in row)


if __name__ == "__main__":
    sys.exit(main())
