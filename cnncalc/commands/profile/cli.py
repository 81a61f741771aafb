from pathlib import Path
from typing import Annotated

from typer import Option

import cnncalc
from cnncalc.cli.measuring import STEP, ClipNorm, ClipValue, Device, Optimizer, Text, WeightDecay, option
from cnncalc.cli.options import All, Depth, Format, Input, Models, Output, Plot, Set, read_depth, read_settings
from cnncalc.cli.output import Destination
from cnncalc.cli.progress import progress_bar

_MEASURING, _GATING = "Measuring", "Gating"


def profile(
    models: Models = None,
    device: Device = None,
    precision: Annotated[Text, option(_MEASURING, "LIST", "Of fp32, tf32, fp16, bf16. Default: fp32,fp16.")] = None,
    batch: Annotated[Text, option(_MEASURING, "LIST", "Such as 1,32,256. Default: 64 on CUDA, 1 on a CPU.")] = None,
    mode: Annotated[Text, option(_MEASURING, "NAME", "eager (the default), graph (CUDA graphs) or compile.")] = None,
    layout: Annotated[
        Text, option(_MEASURING, "NAME", "contiguous, channels_last, or auto: channels last except in fp32.")
    ] = None,
    max_time: Annotated[Text, option(_MEASURING, "TIME", "Longest sampling of each pass. Default: 3s.")] = None,
    layers: Annotated[
        bool, Option("--layers", help="Time each layer too, as a plot or page does.", rich_help_panel=_MEASURING)
    ] = False,
    train_step: Annotated[
        bool, Option("--train-step", help="Time a whole training step too.", rich_help_panel=STEP)
    ] = False,
    optimizer: Optimizer = None,
    weight_decay: WeightDecay = None,
    clip_norm: ClipNorm = None,
    clip_value: ClipValue = None,
    max_latency: Annotated[Text, option(_GATING, "TIME", "Longest median inference time, such as 5ms.")] = None,
    max_memory: Annotated[Text, option(_GATING, "BYTES", "Highest training peak, such as 8GiB.")] = None,
    baseline: Annotated[Path | None, option(_GATING, "FILE", "Compare with the JSON of an earlier run.")] = None,
    max_slowdown: Annotated[Text, option(_GATING, "PERCENT", "Smallest slowdown that fails. Default: 5%.")] = None,
    input: Input = None,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Time real inference, forward and backward passes, and cross-check the calculator.

    With no MODEL it takes `models` from `[tool.cnncalc]` in pyproject.toml, or else vgg16 and resnet50.
    """
    destination = Destination(format, output, [*(models or ()), *([str(baseline)] if baseline else ())], plot)
    folding = read_depth(depth, all)
    with progress_bar() as progress:
        result = cnncalc.profile(
            models,
            device,
            input=input,
            args=read_settings(set),
            precision=precision,
            batch=batch,
            mode=mode,
            layout=layout,
            max_time=max_time,
            layers=layers or destination.draws or None,
            train_step=train_step or None,
            optimizer=optimizer,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            clip_value=clip_value,
            max_latency=max_latency,
            max_memory=max_memory,
            baseline=baseline,
            max_slowdown=max_slowdown,
            progress=progress,
        )
    destination.finish(result, depth=folding)
