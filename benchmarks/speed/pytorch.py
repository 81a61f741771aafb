"""Time to analyse a live module, beside four other counters; and the memory that a named model takes, by its size.

Needs torchinfo and ultralytics-thop. Each counter gets the module as a user has it: on the CPU, with real weights.
"""

import warnings

from benchmarks.tools.harness import CNNCALC, Targets, time_calls, time_processes

MODELS = ("resnet18", "resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_b_16")
MODELS += ("mobilenet_v3_small", "shufflenet_v2_x1_0")  # many layers and little arithmetic: the hardest case
SMALL, LARGE = "timm:vit_tiny_patch16_224", "timm:vit_giant_patch14_224"  # 6 million and 1.01 billion parameters


def counters(module):
    import thop
    import torch
    import torchinfo
    from fvcore.nn import FlopCountAnalysis
    from torch.utils.flop_counter import FlopCounterMode

    import cnncalc

    x = torch.randn(1, 3, 224, 224)

    def flop_counter():
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            module(x)
        return counter.get_total_flops()

    def fvcore():
        return FlopCountAnalysis(module, x).unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()

    return {
        "totals": lambda: cnncalc.analyze(module, input="3x224x224").totals,
        "whole report": lambda: cnncalc.analyze(module, input="3x224x224").to_dict(),
        "fvcore": fvcore,
        "torchinfo": lambda: torchinfo.summary(module, input_data=x, verbose=0).total_mult_adds,
        "thop": lambda: thop.profile(module, (x,), verbose=False),
        "flop_counter": flop_counter,
    }


def main():
    targets = Targets()
    costs = time_processes({name: [*CNNCALC, "shapes", name] for name in (SMALL, LARGE)}, rounds=1)
    small, large = costs[SMALL].megabytes, costs[LARGE].megabytes
    targets.at_most("peak memory, 1B over 6M parameters", large / small, 1.05, f"{large:.0f} and {small:.0f} MB")

    import torchvision

    warnings.simplefilter("ignore")
    for name in MODELS:
        seconds = time_calls(counters(torchvision.models.get_model(name).eval()), rounds=7)
        ours = {part: seconds.pop(part) for part in ("totals", "whole report")}
        rival = min(seconds, key=seconds.get)
        for part, own in ours.items():
            detail = f"{1e3 * own:.1f} ms, {rival} {1e3 * seconds[rival]:.1f} ms"
            targets.at_least(f"{name}, {part}, times faster", seconds[rival] / own, 3, detail)
    targets.exit()


if __name__ == "__main__":
    main()
