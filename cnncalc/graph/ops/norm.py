"""Normalisation layers."""

from collections.abc import Sequence
from math import prod

from cnncalc.errors import Error, SizeError
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Channelwise, Count, Indices, Lanes, Op, Probability, WeightShape, internal
from cnncalc.graph.saving import STATISTIC_BYTES, SavedTensors, TrainingContext
from cnncalc.graph.tensor import Shape, TensorType, Types


class Norm(Op):
    kind = "norm"

    def normalized_shape(self, source: TensorType) -> Shape:
        return (source.channels,)

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        shape = self.normalized_shape(inputs[0])
        settings = self.settings
        learned = {"weight": settings.get("scale", True), "bias": settings.get("center", True)}
        return tuple(WeightShape(name, shape) for name in learned if settings["affine"] and learned[name])

    def statistics(self, source: TensorType) -> int:
        """How many means it takes in training."""
        raise NotImplementedError

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors((0,), extra_bytes=2 * STATISTIC_BYTES * self.statistics(context.inputs[0]))


def _position_axes(source: TensorType) -> list[int]:
    return [axis for axis in range(1, len(source.shape)) if axis != source.channel_axis]


class BatchNorm(Norm, Channelwise, name="batch_norm"):
    """Batch normalisation. Its running mean and variance are buffers. `scale` and `center` are its weight and bias."""

    affine: bool = True
    eps: float = 1e-5
    momentum: Probability = 0.1
    scale: bool = True
    center: bool = True

    def infer(self, inputs: Types) -> TensorType:
        if len(inputs[0].shape) > 5:
            raise Error(f"batch_norm takes at most 3 spatial axes, but gets {inputs[0]}")
        return inputs[0]

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        shape = self.normalized_shape(inputs[0])
        statistics = WeightShape("running_mean", shape, True), WeightShape("running_var", shape, True)
        return super().weights(inputs) + statistics

    def statistics(self, source: TensorType) -> int:
        return source.channels

    def output_is_disposable(self, inputs: Types) -> bool:
        return inputs[0].channel_axis == 1


class GroupNorm(Norm, name="group_norm"):
    """Normalisation over each group of channels, across the whole image."""

    autocast = "full"

    groups: Count
    affine: bool = True
    eps: float = 1e-5
    scale: bool = True
    center: bool = True

    def infer(self, inputs: Types) -> TensorType:
        if inputs[0].channels % self.groups:
            raise Error(f"{inputs[0].channels} channels do not split into {self.groups} groups")
        return inputs[0]

    def statistics(self, source: TensorType) -> int:
        return source.shape[0] * self.groups

    def output_is_disposable(self, inputs: Types) -> bool:
        return inputs[0].channel_axis == 1

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix(range(1, len(output.shape)), output, keep_local=True)

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        return lanes[0]  # the statistics are a global path

    def describe(self, inputs: Types) -> str:
        return f"group_norm g{self.groups}"


class InstanceNorm(Norm, Channelwise, name="instance_norm"):
    """Normalisation of each channel across the whole image."""

    affine: bool = False
    eps: float = 1e-5

    def infer(self, inputs: Types) -> TensorType:
        if max(inputs[0].map_sizes(self.name)) == 1:
            raise SizeError(f"instance_norm needs more than one position, but gets {inputs[0]}")
        return inputs[0]

    def statistics(self, source: TensorType) -> int:
        return source.shape[0] * source.channels

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix(_position_axes(output), output, keep_local=True)


class LayerNorm(Norm, name="layer_norm"):
    """Normalisation over the channels at each position."""

    autocast = "full"

    affine: bool = True
    eps: float = 1e-5
    scale: bool = True
    center: bool = True
    axes: Indices | None = internal(default=None)  # positions in the full shape, in place of the channels

    def normalized_axes(self, source: TensorType) -> tuple[int, ...]:
        return self.axes or (source.channel_axis,)

    def normalized_shape(self, source: TensorType) -> Shape:
        return tuple(source.shape[axis] for axis in self.normalized_axes(source))

    def statistics(self, source: TensorType) -> int:
        return source.elements // prod(self.normalized_shape(source))

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix(self.normalized_axes(output), output, keep_local=True)

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        mixes = self.normalized_axes(output) == (output.channel_axis,)
        return [merge(set(lanes[0]))] * len(lanes[0]) if mixes else None


class LocalResponseNorm(Op, name="local_response_norm"):
    """AlexNet's normalisation over `size` neighbouring channels."""

    kind = "norm"
    autocast = "full"

    size: Count = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0

    def infer(self, inputs: Types) -> TensorType:
        inputs[0].map_sizes(self.name)
        return inputs[0]

    def saves(self, context: TrainingContext) -> SavedTensors:
        """It is made of plain ops, which keep the padded squares, and the divisor before and after its power."""
        channels = context.output.shape[1]
        return SavedTensors(
            (0,), extra_bytes=context.width * context.output.elements // channels * (3 * channels + self.size - 1)
        )
