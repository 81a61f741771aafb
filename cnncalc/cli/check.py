from cnncalc import checking
from cnncalc.cli import options
from cnncalc.cli.output import Destination


def check(
    models: options.Models = None,
    max_params: options.MaxParams = None,
    max_macs: options.MaxMacs = None,
    max_memory: options.MaxMemory = None,
    min_receptive_field: options.MinField = None,
    input: options.Input = None,
    batch: options.Batch = 1,
    set: options.Set = None,
    precision: options.Precision = "fp32",
    optimizer: options.Optimizer = "sgd",
    device: options.Device = "cuda",
    format: options.Format = None,
    output: options.Output = None,
) -> None:
    """Hold models to budgets without running them, and exit 1 past one.

    Models and budgets that are left out come from `[tool.cnncalc]` in pyproject.toml.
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
    )
    destination.finish(result)
