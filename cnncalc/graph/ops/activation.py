"""Activations, and the other ops that treat each value by itself."""

from collections.abc import Sequence
from typing import ClassVar, Literal

from cnncalc.errors import Error
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Axis, Channelwise, Count, Lanes, Op, Probability, WeightShape
from cnncalc.graph.saving import INPUT, NOTHING, OUTPUT, SavedTensors, TrainingContext
from cnncalc.graph.tensor import TensorType, Types


class Activation(Channelwise):
    kind = "activation"
    backward_reads: ClassVar[Literal["input", "output", "either"]] = "input"

    def saves(self, context: TrainingContext) -> SavedTensors:
        if self.backward_reads == "output" or (context.in_place and self.backward_reads == "either"):
            return OUTPUT
        # Working in place does not help here: PyTorch keeps a copy of what was overwritten.
        return SavedTensors(extra_bytes=context.width * context.output.elements) if context.in_place else INPUT


class InPlaceActivation(Activation):
    can_overwrite_input = True


class ReLU(InPlaceActivation, name="relu"):
    """max(x, 0)."""

    backward_reads = "output"


class ReLU6(InPlaceActivation, name="relu6"):
    """min(max(x, 0), 6)."""


class LeakyReLU(InPlaceActivation, name="leaky_relu"):
    """x above zero, `slope` times x below."""

    backward_reads = "either"

    slope: Probability = 0.01


class PReLU(Activation, name="prelu"):
    """A leaky ReLU that learns its slope: one, or with `slopes: $channels` one per channel."""

    autocast = "half"

    slopes: Count = 1

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        if self.slopes not in (1, inputs[0].channels):
            raise Error(f"prelu has {self.slopes} slopes for {inputs[0].channels} channels", "use 1 or $channels")
        return (WeightShape("weight", (self.slopes,)),)


class ELU(InPlaceActivation, name="elu"):
    """x above zero, `alpha` times (exp(x) - 1) below."""

    backward_reads = "either"

    alpha: float = 1.0


class GELU(Activation, name="gelu"):
    """x times the normal distribution function of x."""

    approximate: Literal["none", "tanh"] = "none"


class SiLU(InPlaceActivation, name="silu"):
    """x times sigmoid(x), also called swish."""


class Mish(InPlaceActivation, name="mish"):
    """x times tanh(softplus(x))."""


class Hardswish(InPlaceActivation, name="hardswish"):
    """x times hardsigmoid(x)."""


class Hardsigmoid(InPlaceActivation, name="hardsigmoid"):
    """relu6(x + 3) / 6."""


class Sigmoid(Activation, name="sigmoid"):
    """1 / (1 + exp(-x))."""

    backward_reads = "output"


class Tanh(Activation, name="tanh"):
    """The hyperbolic tangent."""

    backward_reads = "output"


class Abs(Activation, name="abs"):
    """The absolute value."""


class AxisActivation(Op):
    """An activation that rescales each value by a statistic of one axis."""

    kind = "activation"
    autocast = "full"

    axis: Axis = "channels"

    def infer(self, inputs: Types) -> TensorType:
        inputs[0].axis(self.axis)
        return inputs[0]

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix((output.axis(self.axis),), output, keep_local=True)

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        return [merge(set(lanes[0]))] * len(lanes[0]) if output.axis(self.axis) == output.channel_axis else None


class Softmax(AxisActivation, name="softmax"):
    """exp(x), scaled to sum to 1 along an axis."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        return OUTPUT


class Normalize(AxisActivation, name="normalize"):
    """x, scaled to unit length along an axis."""

    def saves(self, context: TrainingContext) -> SavedTensors:
        lengths = context.output.elements // context.output.shape[context.output.axis(self.axis)]
        return SavedTensors((0,), extra_bytes=2 * context.width * lengths)


class Scale(Channelwise, name="scale"):
    """Multiplies by a learned factor per channel that starts at `init`, or by the constant `by`."""

    kind = "activation"
    autocast = "weights"

    by: float | None = None
    init: float = 1.0

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("weight", (inputs[0].channels,)),) if self.by is None else ()

    def saves(self, context: TrainingContext) -> SavedTensors:
        return INPUT if context.trains else NOTHING


class Shift(Channelwise, name="shift"):
    """Adds a learned value per channel, which starts at 0."""

    kind = "activation"
    autocast = "weights"

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("bias", (inputs[0].channels,)),)

    def saves(self, context: TrainingContext) -> SavedTensors:
        return NOTHING


class Dropout(Channelwise, name="dropout"):
    """Zeroes each value with probability `p`, in training."""

    kind = "view"

    p: Probability = 0.5

    def is_random(self) -> bool:
        return self.p > 0

    def saves(self, context: TrainingContext) -> SavedTensors:
        mask_width = (
            1 if context.on_cuda and not context.in_place else context.width
        )  # only the fused kernel keeps booleans
        return SavedTensors(extra_bytes=mask_width * context.output.elements) if self.p else NOTHING


class DropPath(Dropout, name="drop_path"):
    """Zeroes each whole sample with probability `p`, in training: stochastic depth."""

    p: Probability = 0.0

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors(extra_bytes=context.width * context.output.shape[0]) if self.p else NOTHING


class Identity(Channelwise, name="identity"):
    """Passes its input on; useful to give it a name."""

    kind = "view"
    passes_gradient_on = True
