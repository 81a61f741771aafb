"""torchvision's detectors and optical flow, and Hugging Face's ResNet, ViT and DETR built from their configs.

Each is held against the products that PyTorch dispatches in a real pass. Needs transformers.
"""

import sys

import torchvision
import transformers as hf

import cnncalc
from benchmarks.tools.harness import Targets
from cnncalc.resolve import resolve
from cnncalc.runtime.counters import count_dispatched_macs
from cnncalc.runtime.user_module import subject_of


def models():
    """Each with a name and an input. The detectors resize their input, so a small one saves nothing."""
    yield "ResNet", hf.ResNetForImageClassification(hf.ResNetConfig()), "3x224x224"
    yield "ViT", hf.ViTForImageClassification(hf.ViTConfig()), None
    backbone = hf.ResNetConfig(out_features=["stage4"])
    yield "DETR", hf.DetrForObjectDetection(hf.DetrConfig(backbone_config=backbone)), "3x320x320"
    for name in torchvision.models.list_models(torchvision.models.detection):
        yield name, f"torchvision:{name}", None
    yield "raft_small", "torchvision:raft_small", "128x128"


def main(names):
    targets = Targets()
    for name, model, input in models():
        if names and name not in names:
            continue
        report = cnncalc.analyze(model, input)
        subject = subject_of(resolve(model, input), report.graph)
        subject.module.eval()
        macs = count_dispatched_macs(subject, subject.inputs("cpu")).macs.total()
        params = sum(parameter.numel() for parameter in subject.module.parameters())
        is_exact = report.complete and (report.totals.macs, report.totals.params) == (macs, params)
        detail = f"{report.totals.params:,} parameters" + (", on real tensors" if report.graph.ran_on_values else "")
        detail += "" if is_exact else f"; PyTorch has {macs:,} and {params:,}; {report.warnings}"
        targets.record(f"{name}, GMACs", report.totals.macs / 1e9, "exact", is_exact, detail)
    targets.exit()


if __name__ == "__main__":
    main(sys.argv[1:])
