"""`cnncalc.check`."""

from collections.abc import Sequence

from cnncalc.analysis.advice import RULES, read_rules
from cnncalc.analysis.options import read_batch, read_conditions
from cnncalc.analysis.report import Report
from cnncalc.commands.budgets import read_limits
from cnncalc.commands.check.result import Check
from cnncalc.commands.config import load_config
from cnncalc.common.units import Quantity
from cnncalc.errors import Error
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve_all, several


def check(
    models: "ModelLike | Sequence[ModelLike] | None" = None,
    input: InputLike = None,
    batch: int = 1,
    args: ArgsLike = None,
    device: str = "cuda",
    precision: str = "fp32",
    optimizer: str = "sgd",
    *,
    max_params: Quantity = None,
    max_macs: Quantity = None,
    max_memory: Quantity = None,
    min_receptive_field: Quantity = None,
    ignore: str | Sequence[str] = (),
    strict: bool | None = None,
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
