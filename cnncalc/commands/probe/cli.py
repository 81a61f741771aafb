from typing import Annotated

from cnncalc.cli.measuring import STEP, ClipNorm, ClipValue, Device, Optimizer, Text, WeightDecay, option
from cnncalc.cli.options import All, Depth, Format, Input, Models, Output, Plot, Set, read_depth, read_settings
from cnncalc.cli.output import Destination


def probe(
    models: Models = None,
    init: Annotated[Text, option(None, "NAME", "he or glorot. Default: he, or a module's own.")] = None,
    seed: Annotated[int, option(None, "N", "Of the weights, inputs and targets. Default: 0.")] = 0,
    device: Device = None,
    batch: Annotated[int | None, option(None, "N", "Default: 16, or fewer for a large model.")] = None,
    steps: Annotated[int, option(STEP, "N", "Take this many steps on one batch, and show the loss.")] = 0,
    learning_rate: Annotated[
        float | None, option(STEP, "X", "Default: 0.01 for sgd, 0.001 for adamw.", "--learning-rate", "--lr")
    ] = None,
    schedule: Annotated[Text, option(STEP, "NAME", "constant (default), step, exponential, cosine or plateau.")] = None,
    precision: Annotated[Text, option(STEP, "NAME", "fp32 (the default), tf32, fp16 or bf16.")] = None,
    optimizer: Optimizer = None,
    weight_decay: WeightDecay = None,
    clip_norm: ClipNorm = None,
    clip_value: ClipValue = None,
    input: Input = None,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Tell whether a model will train: its signals by depth at initialisation, and its loss on one batch."""
    from cnncalc.cli.progress import progress_bar
    from cnncalc.commands import probe as probing

    destination = Destination(format, output, models or (), plot)
    folding = read_depth(depth, all)
    with progress_bar() as progress:
        result = probing.probe(
            models or [],
            input,
            batch,
            read_settings(set),
            device=device,
            init=init,
            seed=seed,
            steps=steps,
            learning_rate=learning_rate,
            schedule=schedule,
            precision=precision,
            optimizer=optimizer,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            clip_value=clip_value,
            progress=progress,
        )
    destination.finish(result, depth=folding)
