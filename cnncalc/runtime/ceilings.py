"""The device's own limits, measured: its best arithmetic rate at a precision, and its memory bandwidth."""

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

from cnncalc.runtime.device import Device
from cnncalc.runtime.passes import DTYPES, Pass
from cnncalc.runtime.sampling import time_calls

_LONG_ENOUGH_MS = 8.0


def _best_ms(device: Device, run: Callable[[], object], calls: int = 4) -> float:
    run()
    return min(ms for (ms,) in time_calls(device, Pass({"": run}), calls))


def measure_flops_per_s(device: Device, precision: str) -> float:
    """The best over growing matmuls. On a CPU a conv library may outdo the matmul one, so it has its turn too."""
    best = 0.0
    for size in 128, 256, 512, 1024, 2048, 4096, 8192:
        a, b = torch.randn(2, size, size, device=device.torch_device).to(DTYPES[precision])
        runs = [partial(functional.linear, a, b)]
        if not device.is_asynchronous:
            pixels = a.view(1, 16, -1, size).permute(0, 3, 1, 2)
            runs.append(partial(functional.conv2d, pixels, b.view(size, size, 1, 1)))
        ms = min(_best_ms(device, run) for run in runs)
        best = max(best, 2e3 * size**3 / ms)
        if ms > _LONG_ENOUGH_MS:
            break
    return best


def measure_bytes_per_s(device: Device) -> float:
    """Read plus written, in a copy far larger than any cache."""
    source, target = torch.rand(2, 2**26 if device.is_asynchronous else 2**25, device=device.torch_device)
    return 2e3 * int(source.nbytes) / _best_ms(device, partial(target.copy_, source))
