"""`cnncalc.verify`."""

from typing import TYPE_CHECKING

from cnncalc.analysis.options import read_batch
from cnncalc.analysis.report import Report
from cnncalc.errors import require_torch
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve

if TYPE_CHECKING:
    from cnncalc.runtime.findings import Verification


def verify(model: ModelLike, input: InputLike = None, batch: int = 1, args: ArgsLike = None) -> "Verification":
    """Runs the model in PyTorch, and checks every analytic figure against what really happens."""
    resolved = resolve(model, input, args)
    report = Report(resolved.graph(read_batch(batch)))
    require_torch()
    from cnncalc.commands.verify.run import verify_model

    return verify_model(resolved, report)
