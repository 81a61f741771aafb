"""The small networks that `calibrate` times. None is a zoo model, so the zoo stays a fair test of the result.

Each repeats one block at one size: cuDNN tunes every new conv shape, which takes far longer than timing it.
"""

from collections.abc import Callable, Iterator
from itertools import count
from math import log2
from random import Random
from typing import Any, NamedTuple

from cnncalc.analysis.footprint import DeviceKind

Layer = str | dict[str, Any]
Block = Callable[[int, Random], list[Layer]]  # from a width; it keeps the shape of its input

# The sides of the maps, and the widths that networks have there.
_WIDTHS = {
    112: (16, 24, 32, 64),
    56: (32, 48, 64, 128),
    28: (64, 96, 128, 256),
    14: (128, 192, 256, 512),
    8: (256, 384, 512),
}
# There are seven, which is coprime with the number of families, so each family meets each batch size.
# None stands for a batch large enough to keep any GPU busy.
_BATCHES = {"cuda": (None, None, 1, None, None, None, 16), "cpu": (1, 2, 1, 16, 1, 8, 1)}
_BUSY_VALUES = (2**25, 2**26)  # in a block's input
_LARGEST_BATCH = 1024


class CalibrationNetwork(NamedTuple):
    family: str
    network: dict[str, Any]  # a spec
    batch: int


def _conv(out: int, kernel: object, **options: object) -> Layer:
    return {"conv": {"out": out, "kernel": kernel, "padding": "same", "norm": "batch", "act": "relu", **options}}


def _depthwise(kernel: int, stride: int = 1) -> Layer:
    return {"depthwise_conv": {"kernel": kernel, "stride": stride, "padding": kernel // 2, "norm": "batch"}}


def _concat(*branches: list[Layer]) -> Layer:
    return {"concat": {"branches": list(branches)}}


def _grouped(width: int, random: Random) -> list[Layer]:
    return [{"bottleneck": {"out": width, "width": 2 * width, "groups": width // random.choice((2, 4, 8))}}]


def _inverted(width: int, random: Random) -> list[Layer]:
    kernel, act = random.choice((3, 5)), random.choice(("relu6", "hardswish"))
    return [{"inverted_residual": {"out": width, "expansion": 3, "kernel": kernel, "act": act}}]


def _gated(width: int, random: Random) -> list[Layer]:
    return [_conv(width, 1, act="silu"), {"se": {"reduction": 4, "act": "silu"}}]


def _strided_depthwise(width: int, random: Random) -> list[Layer]:
    return [_concat([], [], []), _depthwise(random.choice((3, 5)), 2), _conv(4 * width, 1), {"pixel_shuffle": 2}]


def _pooled(pool: str) -> Block:
    def block(width: int, random: Random) -> list[Layer]:
        if random.random() < 0.5:
            return [{pool: {"kernel": 3, "stride": 1, "padding": 1}}, _conv(width, 1)]
        window = random.choice(({"kernel": 2}, {"kernel": 3, "stride": 2, "padding": 1}))
        return [{pool: window}, _conv(width, 1), {"upsample": 2}]

    return block


def _dense(width: int, random: Random) -> list[Layer]:
    return [_concat([], [], [_conv(32, 3)]), "batch_norm", "relu", _conv(width, 1)]


def _resampled(width: int, random: Random) -> list[Layer]:
    return [_conv(2 * width, 3, stride=2, padding=1), {"conv_transpose": {"out": width, "kernel": 2, "stride": 2}}]


def _shuffled(width: int, random: Random) -> list[Layer]:
    kept: list[Layer] = [{"slice": {"start": 0, "stop": width // 2}}]
    filtered: list[Layer] = [{"slice": {"start": width // 2}}, _conv(width // 2, 1), _depthwise(3)]
    return [_concat(kept, filtered), {"channel_shuffle": 2}]


def _wide_kernels(width: int, random: Random) -> list[Layer]:
    return [{"pad": 2}, _conv(width // 4, 5, padding=0), _conv(width, random.choice(([1, 7], [7, 1])))]


def _scores(width: int, random: Random) -> list[Layer]:
    scores: list[Layer] = [{"matmul": {"from": ["prev", "prev"], "transpose": True}}, "softmax"]
    return [{"linear": {"out": width, "name": "values"}}, *scores, {"matmul": {"from": ["prev", "values"]}}]


_BLOCKS: dict[str, Block] = {
    "bottleneck": lambda width, _: [{"bottleneck": {"out": 2 * width, "width": width // 2}}],
    "plain": lambda width, _: [_conv(width, 3, norm="none")],
    "inverted": _inverted,
    "gated": _gated,
    "max pool": _pooled("max_pool"),
    "basic": lambda width, _: [{"basic": width}],
    "dense": _dense,
    "strided depthwise": _strided_depthwise,
    "convnext": lambda width, _: [{"convnext": {"layer_scale": 0.1}}],
    "grouped": _grouped,
    "transformer": lambda width, _: ["transformer_encoder"],
    "perceptron": lambda width, _: [{"linear": {"out": width, "act": "relu"}}],
    "resampled": _resampled,
    "shuffled": _shuffled,
    "average pool": _pooled("avg_pool"),
    "wide kernels": _wide_kernels,
    "group norm": lambda width, _: [_conv(width, 1, norm={"group": 8})],
    "scores": _scores,
}


def calibration_networks(kind: DeviceKind) -> Iterator[CalibrationNetwork]:
    """An endless sequence, the same in every run. The families take turns, so that a short run covers them all."""
    random, families, batches = Random(0), list(_BLOCKS), _BATCHES[kind]
    for index in count():
        turn, position = divmod(index, len(families))
        size = list(_WIDTHS)[(2 * turn + position + 2) % len(_WIDTHS)]
        yield _network(families[position], size, batches[index % len(batches)], kind, random)


def _network(family: str, size: int, batch: int | None, kind: DeviceKind, random: Random) -> CalibrationNetwork:
    width = random.choice(_WIDTHS[size])
    head: list[Layer] = ["global_avg_pool"]
    stem: list[Layer]
    if family == "perceptron":
        width, size = random.choice((1024, 2048, 3072)), 1
        shape, stem, head = [width], [], []
    elif family in ("transformer", "scores"):
        width, size = random.choice((192, 384, 512)), random.choice((8, 12, 16))
        shape, stem = [3, 8 * size, 8 * size], [{"patch_embedding": {"out": width, "patch": 8}}]
        head = [{"mean": "tokens"}]
    else:
        out = 2 * width if family == "bottleneck" else width
        if size >= 56:
            kernel = random.choice((3, 3, 7))
            shape, stem = [3, 2 * size, 2 * size], [_conv(out, kernel, stride=2, padding=kernel // 2)]
        else:
            shape, stem = [64, size, size], [_conv(out, 1)]
    repeat = (10 if batch else 6) if kind == "cuda" else 4 if batch == 1 else 2
    network = {
        "input": shape,
        "blocks": {"unit": {"layers": _BLOCKS[family](width, random)}},
        "layers": [*stem, {"unit": {"repeat": repeat}}, *head, {"linear": 96}],
    }
    busy = 2 ** round(log2(random.choice(_BUSY_VALUES) / (width * size**2)))
    return CalibrationNetwork(family, network, batch or min(busy, _LARGEST_BATCH))
