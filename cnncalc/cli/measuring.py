"""The options that `profile` and `probe` share."""

from typing import Annotated, Any

from typer import Option

STEP = "Training step"


def option(panel: str | None, metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Text = str | None
Device = Annotated[Text, option(None, "NAME", "cuda, cuda:N or cpu. Default: CUDA if there is one.")]
Optimizer = Annotated[Text, option(STEP, "NAME", "sgd (the default, with momentum) or adamw.")]
WeightDecay = Annotated[float | None, option(STEP, "X", "Default: 1e-4.")]
ClipNorm = Annotated[float | None, option(STEP, "X", "Clip gradients to this global norm.")]
ClipValue = Annotated[float | None, option(STEP, "X", "Clip each gradient value to this size.")]
