from typing import Annotated

from typer import Option

from cnncalc.analysis.advice import RULES
from cnncalc.cli import options
from cnncalc.cli.output import Destination
from cnncalc.commands import check as checking

Ignore = Annotated[
    list[str] | None, Option("--ignore", metavar="RULE", help=f"Turn off advice: {', '.join(RULES)}, or all.")
]
Strict = Annotated[bool | None, Option("--strict/--no-strict", help="Exit 1 on any advice.", show_default=False)]


def check(
    models: options.Models = None,
    max_params: options.MaxParams = None,
    max_macs: options.MaxMacs = None,
    max_memory: options.MaxMemory = None,
    min_receptive_field: options.MinField = None,
    ignore: Ignore = None,
    strict: Strict = None,
    input: options.Input = None,
    batch: options.Batch = 1,
    set: options.Set = None,
    precision: options.Precision = "fp32",
    optimizer: options.Optimizer = "sgd",
    device: options.Device = "cuda",
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Hold models to budgets and point out likely design mistakes, without running them.

    Exits 1 past a budget. Models, budgets and settings that are left out come from `[tool.cnncalc]` in pyproject.toml.
    """
    destination = Destination(format, output, models or ())
    result = checking.check(
        models,
        input,
        batch,
        options.read_settings(set),
        device,
        precision,
        optimizer,
        max_params=max_params,
        max_macs=max_macs,
        max_memory=max_memory,
        min_receptive_field=min_receptive_field,
        ignore=ignore or (),
        strict=strict,
    )
    destination.finish(result)
