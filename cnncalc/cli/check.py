from typing import Annotated

from typer import Option

from cnncalc import api
from cnncalc.cli.options import Batch, Format, Input, Models, Output, Set, read_settings
from cnncalc.cli.output import Destination


def check(
    models: Models = None,
    max_params: Annotated[str | None, Option(metavar="COUNT", help="Most parameters, such as 26M.")] = None,
    max_macs: Annotated[str | None, Option(metavar="COUNT", help="Most MACs for the batch, such as 4.1G.")] = None,
    min_receptive_field: Annotated[
        str | None, Option(metavar="PIXELS", help="Least field on each axis. A global field meets any minimum.")
    ] = None,
    input: Input = None,
    batch: Batch = 1,
    set: Set = None,
    format: Format = None,
    output: Output = None,
) -> None:
    """Hold models to budgets without running them, and exit 1 past one.

    Models and budgets that are left out come from `[tool.cnncalc]` in pyproject.toml.
    """
    destination = Destination(format, output, models or ())
    budgets = {"max_params": max_params, "max_macs": max_macs, "min_receptive_field": min_receptive_field}
    destination.finish(api.check(models, input, batch, read_settings(set), **budgets))
