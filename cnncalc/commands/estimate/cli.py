from typing import Annotated

from typer import Option

from cnncalc.cli.options import All, Depth, Format, Input, Models, Output, Set, read_depth, read_settings
from cnncalc.cli.output import Destination
from cnncalc.commands import estimate as estimates
from cnncalc.estimation.card import card_names

_GPU_HELP = (
    f"{', '.join(card_names())}, or a file from `calibrate`. Repeat it for several. Default: {estimates.DEFAULT_GPU}."
)
Text = str | None


def estimate(
    models: Models = None,
    gpu: Annotated[list[str] | None, Option(metavar="NAME", help=_GPU_HELP, show_default=False)] = None,
    batch: Annotated[int | None, Option(metavar="N", help="Batch size. Default: 256 on a GPU, 1 on a CPU.")] = None,
    precision: Annotated[
        Text, Option(metavar="NAME", help="fp32, tf32, or mixed fp16 or bf16. Default: fp16 on a GPU, fp32 on a CPU.")
    ] = None,
    layout: Annotated[Text, Option(metavar="NAME", help="nchw (the default) or channels_last.")] = None,
    optimizer: Annotated[str, Option(metavar="NAME", help="Train with sgd (with momentum) or adamw.")] = "sgd",
    input: Input = None,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
) -> None:
    """Predict inference and training time, memory and the largest batch on a GPU, without running anything."""
    destination = Destination(format, output, [*(models or ()), *(gpu or ())])
    folding = read_depth(depth, all)
    result = estimates.estimate(
        models or [],
        gpu,
        batch,
        input=input,
        args=read_settings(set),
        precision=precision,
        layout=layout,
        optimizer=optimizer,
    )
    destination.finish(result, depth=folding)
