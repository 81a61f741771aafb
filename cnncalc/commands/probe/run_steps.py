"""Trains on one fixed batch with the profiler's training step."""

from collections.abc import Callable
from math import ceil, isfinite, nan

from torch import Tensor
from torch.optim import Optimizer, lr_scheduler

from cnncalc.commands.probe.result import Trial
from cnncalc.commands.probe.settings import ProbeSettings, Schedule
from cnncalc.readers.pytorch.state import seeded
from cnncalc.runtime.passes import Workload
from cnncalc.runtime.subject import Subject

# The loss takes logits, and could not fall far if it were given probabilities.
_TO_LOGITS: dict[str, Callable[[Tensor], Tensor]] = {
    "softmax": lambda output: output.float().clamp_min(1e-30).log(),
    "sigmoid": lambda output: output.float().logit(1e-7),
}


class FixedBatch(Workload):
    """A workload whose targets depend on the seed and not on the model, and which keeps its last loss."""

    def __init__(self, subject: Subject, inputs: tuple[Tensor, ...], precision: str, layout: str, seed: int) -> None:
        super().__init__(subject, inputs, precision, layout)
        self.seed = seed
        self.last_loss = nan

    def forward(self) -> None:
        super().forward()
        graph = self.subject.graph
        for index, tensor in enumerate(list(graph.outputs.values())[: len(self.outputs)]):
            if tensor.producer is not None and (undo := _TO_LOGITS.get(graph.nodes[tensor.producer].op.name)):
                self.outputs[index] = undo(self.outputs[index])

    def loss(self) -> Tensor:
        with seeded(self.device, self.seed):  # the first call draws the targets
            loss = super().loss()
        self.last_loss = float(loss.detach())
        return loss

    def blind_loss(self) -> float | None:
        """The entropy of the labels, if all the targets are labels."""
        if any(target.is_floating_point() for target in self._targets.values()):
            return None
        shares = [labels.cpu().bincount() / len(labels) for labels in self._targets.values()]
        return sum(float(-share.xlogy(share).sum()) for share in shares)


def train(workload: FixedBatch, settings: ProbeSettings, trial: Trial, announce: Callable[[str], None]) -> None:
    """Fills in the trial's losses as they come, and stops at one that is not finite."""
    training = workload.training()
    step = workload.train_step(training, settings.step.step_options, settings.learning_rate)
    assert workload.optimizer
    advance = _scheduler(settings.schedule, workload.optimizer, settings.steps)
    skipped = 0
    for index in range(settings.steps):
        if index % ceil(settings.steps / 10) == 0:
            announce(f"step {index + 1} of {settings.steps}")
        scale = workload.scaler.get_scale()
        step()
        trial.losses.append(workload.last_loss)
        if not isfinite(workload.last_loss):
            break
        skipped += workload.scaler.get_scale() < scale
        trial.learning_rates.append(float(workload.optimizer.param_groups[0]["lr"]))
        advance(workload.last_loss)
    else:
        workload.clear()
        workload.forward()
        workload.loss()
        trial.losses.append(workload.last_loss)
    workload.clear()
    trial.blind_loss = workload.blind_loss()
    if skipped:
        trial.notes.append(f"gradients overflowed in FP16, so the loss scaler skipped {skipped} of the steps")


def _scheduler(schedule: Schedule, optimizer: Optimizer, steps: int) -> Callable[[float], None]:
    """A function to call with the loss after each step. Every schedule is scaled to the length of the run."""
    if schedule == "plateau":
        return lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.1, patience=max(steps // 10, 2)).step
    schedulers: dict[str, Callable[[], lr_scheduler.LRScheduler]] = {
        "constant": lambda: lr_scheduler.ConstantLR(optimizer, factor=1),
        "step": lambda: lr_scheduler.StepLR(optimizer, ceil(steps / 3), gamma=0.1),
        "exponential": lambda: lr_scheduler.ExponentialLR(optimizer, 0.01 ** (1 / steps)),
        "cosine": lambda: lr_scheduler.CosineAnnealingLR(optimizer, steps),
    }
    scheduler = schedulers[schedule]()
    return lambda loss: scheduler.step()
