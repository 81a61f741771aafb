"""Fits one fixed batch with the profiler's training step."""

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


class Lesson(Workload):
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


def fit(lesson: Lesson, settings: ProbeSettings, trial: Trial, announce: Callable[[str], None]) -> None:
    """Fills in the trial's losses as they come, and stops at one that is not finite."""
    training = lesson.training()
    step = lesson.train_step(training, settings.step.step_options, settings.learning_rate)
    assert lesson.optimizer
    advance = _scheduler(settings.schedule, lesson.optimizer, settings.steps)
    skipped = 0
    for index in range(settings.steps):
        if index % ceil(settings.steps / 10) == 0:
            announce(f"step {index + 1} of {settings.steps}")
        scale = lesson.scaler.get_scale()
        step()
        trial.losses.append(lesson.last_loss)
        if not isfinite(lesson.last_loss):
            break
        skipped += lesson.scaler.get_scale() < scale
        trial.learning_rates.append(float(lesson.optimizer.param_groups[0]["lr"]))
        advance(lesson.last_loss)
    else:
        lesson.clear()
        lesson.forward()
        lesson.loss()
        trial.losses.append(lesson.last_loss)
    lesson.clear()
    trial.blind_loss = lesson.blind_loss()
    if skipped:
        trial.notes.append(f"gradients overflowed in FP16, so the loss scaler skipped {skipped} of the steps")


def _scheduler(schedule: Schedule, optimizer: Optimizer, steps: int) -> Callable[[float], None]:
    """Each is scaled to the length of the run. It is told the loss after each step."""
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
