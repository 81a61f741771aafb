"""Hold models to budgets and point out likely design mistakes, without running them.

Exits 1 past a budget. Models, budgets and settings that are left out come from `[tool.cnncalc]` in pyproject.toml.
"""

from collections.abc import Sequence
from typing import Annotated

from cnncalc.analysis.advice import RULES, read_rules
from cnncalc.analysis.options import read_batch, read_conditions
from cnncalc.analysis.report import Report
from cnncalc.commands.budgets import read_limits
from cnncalc.commands.check.result import Check
from cnncalc.commands.config import load_config
from cnncalc.commands.options import (
    Args,
    Batch,
    Flag,
    Input,
    MaxMacs,
    MaxMemory,
    MaxParams,
    MemoryDevice,
    MemoryOptimizer,
    MemoryPrecision,
    MinField,
    Models,
)
from cnncalc.errors import Error
from cnncalc.render.result import protects_inputs
from cnncalc.resolve import resolve_all, several

_IGNORE_HELP = f"Turn off advice: {', '.join(RULES)}, or all."


@protects_inputs
def check(
    models: Models = None,
    input: Input = None,
    batch: Batch = 1,
    args: Args = None,
    device: MemoryDevice = "cuda",
    precision: MemoryPrecision = "fp32",
    optimizer: MemoryOptimizer = "sgd",
    *,
    max_params: MaxParams = None,
    max_macs: MaxMacs = None,
    max_memory: MaxMemory = None,
    min_receptive_field: MinField = None,
    ignore: Annotated[str | Sequence[str], Flag("RULE", _IGNORE_HELP, repeats=True)] = (),
    strict: Annotated[bool | None, Flag(None, "Exit 1 on any advice.", names=("--strict/--no-strict",))] = None,
) -> Check:
    """Holds models to budgets, and gives advice by every rule but those in `ignore`. With `strict`, advice fails.

    What is left out comes from `[tool.cnncalc]`, and the rules that it ignores stay ignored.
    """
    config = load_config()
    chosen = several(models) or config.get("models")
    if not chosen:
        raise Error("check needs a model", "name one, or list models in [tool.cnncalc] in pyproject.toml")
    given = {"max_params": max_params, "max_macs": max_macs, "max_memory": max_memory}
    limits = read_limits(given | {"min_receptive_field": min_receptive_field}, config)
    ignored = read_rules(ignore) | read_rules(config.get("ignore", ()))
    rules = [rule for rule in RULES if rule not in ignored]
    if not (limits or rules):
        raise Error("there is nothing to check", "give a budget such as --max-params 26M, or leave a rule on")
    conditions = read_conditions(device, precision, optimizer)
    reports = [Report.of(model, read_batch(batch), conditions) for model in resolve_all(chosen, input, args)]
    return Check(reports, limits, rules, config.get("strict", False) if strict is None else strict)
