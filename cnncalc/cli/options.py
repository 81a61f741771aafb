"""The options that several commands have."""

import glob
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cnncalc.analysis.rows import ALL
from cnncalc.common.text import shorten
from cnncalc.errors import Error
from cnncalc.render import FORMATS
from cnncalc.spec.loading import zoo_models

_MODEL_HELP = "A spec file, a name from `cnncalc models`, timm:NAME, file.py:Net, or an ONNX or Keras file."


def _complete_model(incomplete: str) -> list[str]:
    files = (path + os.sep * os.path.isdir(path) for path in glob.iglob(glob.escape(incomplete) + "*"))
    return [*(name for name in zoo_models() if name.startswith(incomplete)), *sorted(files)]


Model = Annotated[str, Argument(metavar="MODEL", help=_MODEL_HELP, show_default=False, autocompletion=_complete_model)]
Models = Annotated[
    list[str] | None, Argument(metavar="MODEL...", help=_MODEL_HELP, show_default=False, autocompletion=_complete_model)
]
Input = Annotated[
    list[str] | None,
    Option("--input", metavar="SHAPE", help="3x320x320, or 320 to resize. For several inputs, NAME=SHAPE for each."),
]
Batch = Annotated[int, Option("--batch", metavar="N", help="Batch size.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set one of the model's arguments.")]
Format = Annotated[
    str | None,
    Option(
        "--format",
        metavar="NAME",
        help="table (the default), json, csv, markdown, latex or html.",
        autocompletion=lambda: FORMATS,
    ),
]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write to a file, whose extension gives the format.")
]
Plot = Annotated[Path | None, Option("--plot", metavar="FILE", help="Draw a picture too, as .png, .svg or .pdf.")]
Device = Annotated[str, Option("--device", metavar="NAME", help="Give memory as on cuda or cpu.")]
Precision = Annotated[str, Option("--precision", metavar="NAME", help="Give memory in fp32, or mixed fp16 or bf16.")]
Optimizer = Annotated[str, Option("--optimizer", metavar="NAME", help="Give memory for sgd (with momentum) or adamw.")]
MaxParams = Annotated[str | None, Option("--max-params", metavar="COUNT", help="Most parameters, such as 26M.")]
MaxMacs = Annotated[str | None, Option("--max-macs", metavar="COUNT", help="Most MACs for the batch, such as 4.1G.")]
MaxMemory = Annotated[str | None, Option("--max-memory", metavar="BYTES", help="Highest training peak, such as 8GiB.")]
MinField = Annotated[
    str | None,
    Option("--min-receptive-field", metavar="PIXELS", help="Least field on each axis. A global field meets any."),
]
Depth = Annotated[int | None, Option("--depth", min=1, metavar="N", help="Fold layers to N parts of their names.")]
All = Annotated[bool, Option("--all", help="Show every layer.")]


def read_settings(pairs: list[str] | None) -> dict[str, str]:
    settings = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise Error(f"cannot read --set {shorten(pair)}", "write KEY=VALUE, such as --set width=96")
        settings[key.strip()] = value
    return settings


def read_depth(depth: int | None, unfold: bool) -> int | None:
    if depth and unfold:
        raise Error("--depth and --all contradict each other", "give one of them")
    return ALL if unfold else depth
