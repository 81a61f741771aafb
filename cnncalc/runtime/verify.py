"""`cnncalc verify`: every analytic figure against a real run on the CPU."""

from cnncalc.analysis.report import Report
from cnncalc.errors import MachineError
from cnncalc.measured.findings import Verification
from cnncalc.resolve import Model
from cnncalc.runtime.checks import check_backward_macs, check_macs, check_params, check_shapes
from cnncalc.runtime.device import Cpu, is_out_of_memory, require_memory
from cnncalc.runtime.gradients import check_receptive_field
from cnncalc.runtime.subject import subject_of
from cnncalc.torch_state import seeded


def verify_model(model: Model, report: Report) -> Verification:
    try:
        return _verify(model, report)
    except (RuntimeError, MemoryError) as problem:
        if is_out_of_memory(problem):
            raise MachineError(f"{report.name} does not fit in memory", "verify it at a smaller --input") from None
        raise


def _verify(model: Model, report: Report) -> Verification:
    cpu = Cpu()
    require_memory(cpu, 8 * report.totals.params)
    with seeded(cpu.torch_device):
        subject = subject_of(model, report.graph)
        subject.module.eval()
        inputs = subject.inputs(cpu.torch_device)
        findings = [
            check_shapes(subject, inputs),
            check_params(subject, report),
            check_macs(subject, report, inputs),
            check_backward_macs(subject, report, inputs),
        ]
        del subject
        return Verification(report, [*findings, check_receptive_field(model, report)])
