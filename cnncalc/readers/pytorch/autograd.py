"""Whether autograd records a call. No tensor of the pass requires a gradient, so the graph has to tell."""

import sys
from inspect import getargvalues
from traceback import walk_stack
from types import FrameType

import torch
from torch.autograd.function import FunctionCtx

from cnncalc.readers.pytorch.tape import Tape


def needs_gradient(tape: Tape, held: torch.Tensor) -> bool:
    value = tape.find(held)
    if held.requires_grad or value is None or value.is_detached:
        return held.requires_grad
    pending, seen = [value.tensor, *value.writes], set()
    while pending:
        tensor = pending.pop()
        if tensor and tensor.producer is not None and tensor not in seen:
            seen.add(tensor)
            if (node := tape.producer(tensor)).facts.is_differentiable:
                if any(weight.is_trainable for weight in node.weights):
                    return True
                pending += node.reads
    return False


class GradientMode:
    """Gradients are off inside a custom autograd function, such as a reentrant checkpoint, but may still pass it."""

    def __init__(self) -> None:
        self.is_switched_on = True  # by the code outside all such functions
        self.functions: dict[FrameType, bool] = {}  # those that are running, and whether an argument needs a gradient

    def switch(self, is_on: bool) -> None:
        if not _in_custom_function():
            self.is_switched_on = is_on

    def stops_gradients(self, tape: Tape) -> bool:
        """For a call that is made while they are off."""
        if not (self.is_switched_on and _in_custom_function()) or torch.is_inference_mode_enabled():
            return True
        frames = [frame for frame, _ in walk_stack(sys._getframe()) if _runs_function(frame)]
        known = self.functions
        self.functions = {frame: known[frame] if frame in known else _has_gradient(tape, frame) for frame in frames}
        return not all(self.functions.values())


def _in_custom_function() -> bool:
    return not torch._C._is_fwd_grad_enabled()  # which no_grad leaves on


def _arguments(frame: FrameType) -> list[object]:
    names, rest, _, values = getargvalues(frame)
    return [*map(values.get, names), *(values.get(rest, ()) if rest else ())]


def _runs_function(frame: FrameType) -> bool:
    """PyTorch announces the start of a custom function in no other way."""
    return frame.f_code.co_name == "forward" and isinstance(next(iter(_arguments(frame)), None), FunctionCtx)


def _has_gradient(tape: Tape, frame: FrameType) -> bool:
    return any(isinstance(held, torch.Tensor) and needs_gradient(tape, held) for held in _arguments(frame))
