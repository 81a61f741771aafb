from pathlib import Path
from typing import Annotated, Any

from typer import Option

from cnncalc import api
from cnncalc.cli.options import All, Depth, Format, Input, Models, Output, Plot, Set, read_depth, read_settings
from cnncalc.cli.output import Destination
from cnncalc.cli.progress import progress_bar


def _option(panel: str, metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


_MEASURING, _STEP, _GATING = "Measuring", "Training step", "Gating"
Text = str | None


def profile(
    models: Models = None,
    device: Annotated[Text, _option(_MEASURING, "NAME", "cuda, cuda:N or cpu. Default: CUDA if there is one.")] = None,
    precision: Annotated[Text, _option(_MEASURING, "LIST", "Of fp32, tf32, fp16, bf16. Default: fp32,fp16.")] = None,
    batch: Annotated[Text, _option(_MEASURING, "LIST", "Such as 1,32,256. Default: 64 on CUDA, 1 on a CPU.")] = None,
    mode: Annotated[Text, _option(_MEASURING, "NAME", "eager (the default), graph (CUDA graphs) or compile.")] = None,
    layout: Annotated[
        Text, _option(_MEASURING, "NAME", "contiguous, channels_last, or auto: channels last except in fp32.")
    ] = None,
    max_time: Annotated[Text, _option(_MEASURING, "TIME", "Longest sampling of each pass. Default: 3s.")] = None,
    layers: Annotated[
        bool, Option("--layers", help="Time each layer too, as a plot or page does.", rich_help_panel=_MEASURING)
    ] = False,
    train_step: Annotated[
        bool, Option("--train-step", help="Time a whole training step too.", rich_help_panel=_STEP)
    ] = False,
    optimizer: Annotated[Text, _option(_STEP, "NAME", "sgd (the default, with momentum) or adamw.")] = None,
    weight_decay: Annotated[float | None, _option(_STEP, "X", "Default: 1e-4.")] = None,
    clip_norm: Annotated[float | None, _option(_STEP, "X", "Clip gradients to this global norm.")] = None,
    clip_value: Annotated[float | None, _option(_STEP, "X", "Clip each gradient value to this size.")] = None,
    max_latency: Annotated[Text, _option(_GATING, "TIME", "Longest median inference time, such as 5ms.")] = None,
    max_memory: Annotated[Text, _option(_GATING, "BYTES", "Highest training peak, such as 8GiB.")] = None,
    baseline: Annotated[Path | None, _option(_GATING, "FILE", "Compare with the JSON of an earlier run.")] = None,
    max_slowdown: Annotated[Text, _option(_GATING, "PERCENT", "Smallest slowdown that fails. Default: 5%.")] = None,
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
        result = api.profile(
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
