"""Parameters and MACs of torchvision's and timm's models as PyTorch itself counts them, with no help from cnncalc.

torch.utils.flop_counter runs on the meta device, where fused attention is counted too. Results are kept in the
temporary folder for each version of the libraries. Run this file to fill that cache ahead of `exactness.pytorch`.
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import timm
import torch
import torchvision
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

CACHE = Path(tempfile.gettempdir(), f"cnncalc-oracle-{torch.__version__}-{timm.__version__}.jsonl")
_DRAWS = {"normal_", "uniform_", "erfinv_", "trunc_normal_", "kaiming_uniform_", "clamp_", "mul_", "add_", "div_"}


class SkipDraws(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        target = args[0] if args else (kwargs or {}).get("tensor")
        if getattr(func, "__name__", "") in _DRAWS and target.is_meta:
            return target
        return func(*args, **(kwargs or {}))


class RememberShapes(TorchDispatchMode):
    """Meta kernels are slow, and most calls repeat an earlier one."""

    results = {}  # noqa: RUF012

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.is_view or func._schema.is_mutable or not (args and getattr(args[0], "is_meta", False)):
            return func(*args, **(kwargs or {}))
        key = func, _layout(args), _layout(list((kwargs or {}).items()))
        if key not in self.results:
            self.results[key] = func(*args, **(kwargs or {}))
        found = self.results[key]
        return tuple(map(_alike, found)) if isinstance(found, tuple | list) else _alike(found)


def _layout(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_layout, value)) if isinstance(value, list | tuple) else (type(value), value)


def _alike(x):
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device) if torch.is_tensor(x) else x


def torchvision_names():
    families = torchvision.models, torchvision.models.segmentation, torchvision.models.video
    return [f"torchvision:{name}" for family in families for name in torchvision.models.list_models(family)]


def timm_names():
    return [f"timm:{name}" for name in timm.list_models()]


def _create(name):
    """The module and the input that its library documents."""
    library, name = name.split(":")
    if library == "timm":
        module = timm.create_model(name)
        return module, module.pretrained_cfg["input_size"]
    package = torchvision.models.get_model_builder(name).__module__
    transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    if "segmentation" in package:
        return torchvision.models.get_model(name, weights_backbone=None), (3, 520, 520)
    if "video" in package:
        return torchvision.models.get_model(name), (3, 16, *transform.crop_size)
    size = (
        torchvision.models.get_model_weights(name)["IMAGENET1K_V1"].transforms()
        if name[:3] == "vit" and name != "vit_h_14"
        else transform
    )
    size = 224 if name == "vit_h_14" else size.crop_size[0]
    options = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    return torchvision.models.get_model(name, **options), (3, size, size)


def _count(name, device):
    with torch.device(device), SkipDraws():
        module, shape = _create(name)
    module.to("meta").eval()
    with RememberShapes(), FlopCounterMode(display=False) as counter:
        module(torch.empty(1, *shape, device="meta"))
    return {
        "input": shape,
        "params": sum(p.numel() for p in module.parameters()),
        "macs": counter.get_total_flops() // 2,
    }


def expected(names):
    """Yields each name with its input, parameters and MACs, or with the error that stopped PyTorch."""
    lines = CACHE.read_text().splitlines() if CACHE.exists() else []
    known = dict(map(json.loads, lines))
    for name in names:
        if name not in known:
            for device in "meta", "cpu":  # some constructors read values, which the meta device has none of
                try:
                    with warnings.catch_warnings(action="ignore"):
                        known[name] = _count(name, device)
                    break
                except Exception as problem:
                    known[name] = {"error": f"{type(problem).__name__}: {problem}"[:200]}
            with CACHE.open("a") as file:
                print(json.dumps([name, known[name]]), file=file)
        yield name, known[name]


if __name__ == "__main__":
    print(sum(1 for _ in expected(sys.argv[1:] or torchvision_names() + timm_names())), "models in", CACHE)
