from typing import Annotated, Any

from typer import Option

from cnncalc.cli.options import All, Depth, Format, Input, Models, Output, Plot, Set, read_depth, read_settings
from cnncalc.cli.output import Destination


def _option(metavar: str, help: str, *names: str, panel: str | None = "Fitting one batch") -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Text = str | None
Number = float | None


def probe(
    models: Models = None,
    init: Annotated[Text, _option("NAME", "he or glorot. Default: he, or a module's own.", panel=None)] = None,
    seed: Annotated[int, _option("N", "Of the weights, inputs and targets. Default: 0.", panel=None)] = 0,
    device: Annotated[Text, _option("NAME", "cuda, cuda:N or cpu. Default: CUDA if there is one.", panel=None)] = None,
    batch: Annotated[int | None, _option("N", "Default: 16, or fewer for a large model.", panel=None)] = None,
    steps: Annotated[int, _option("N", "Take this many training steps, and show the loss.")] = 0,
    learning_rate: Annotated[
        Number, _option("X", "Default: 0.01 for sgd, 0.001 for adamw.", "--learning-rate", "--lr")
    ] = None,
    schedule: Annotated[Text, _option("NAME", "constant (the default), step, exponential, cosine or plateau.")] = None,
    precision: Annotated[Text, _option("NAME", "fp32 (the default), tf32, fp16 or bf16.")] = None,
    optimizer: Annotated[Text, _option("NAME", "sgd (the default, with momentum) or adamw.")] = None,
    weight_decay: Annotated[Number, _option("X", "Default: 1e-4.")] = None,
    clip_norm: Annotated[Number, _option("X", "Clip gradients to this global norm.")] = None,
    clip_value: Annotated[Number, _option("X", "Clip each gradient value to this size.")] = None,
    input: Input = None,
    set: Set = None,
    depth: Depth = None,
    all: All = False,
    format: Format = None,
    output: Output = None,
    plot: Plot = None,
) -> None:
    """Tell whether a model will train: its signals by depth at initialisation, and its loss on one batch."""
    from cnncalc import probing
    from cnncalc.cli.progress import progress_bar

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
