"""Ops that only a PyTorch module's own code gives rise to, and that matter only to autograd."""

from math import prod

from cnncalc.graph.op import WeightShape, internal
from cnncalc.graph.ops.dense import Linear
from cnncalc.graph.ops.foreign import Copy, Pointwise, Rearrange
from cnncalc.graph.ops.values import OtherDropout
from cnncalc.graph.saving import NOTHING, SavedTensors, TrainingContext
from cnncalc.graph.tensor import Types


class Alias(Rearrange):
    """A view whose layout is not followed: diagonal, unfold, a part of a constant."""

    kind = "view"


class Leaf(Copy):
    """A tensor that is told to need a gradient. Gradients flow from weights, so it has one, without values."""

    kind = "view"  # type: ignore[assignment]
    passes_gradient_on = True

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("gradient", (0,)),)


class Reciprocal(Pointwise):  # type: ignore[misc]
    """A number over x. PyTorch keeps 1 / x, and multiplies it into another tensor even if the number is 1."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors(extra_bytes=context.width * context.output.elements)


class CopyingLinear(Linear):
    """A linear layer whose input has to be laid out anew as one matrix."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        copied = context.width * context.inputs[0].elements * context.trains
        return super().saves(context)._replace(inputs=(), extra_bytes=copied)


class NoiseDropout(OtherDropout):
    """Multiplies by real numbers, one for each position along the first `mask_axes`."""

    mask_axes: int = internal(default=2)

    def saves(self, context: TrainingContext) -> SavedTensors:
        return (
            SavedTensors(extra_bytes=context.width * prod(context.output.shape[: self.mask_axes]))
            if self.p
            else NOTHING
        )
