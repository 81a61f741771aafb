"""Ops that Keras has and no primitive matches."""

from collections.abc import Sequence
from math import prod

from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Channelwise, Op, Product, WeightShape, internal
from cnncalc.graph.ops.activation import Activation, Scale
from cnncalc.graph.ops.conv import Conv
from cnncalc.graph.ops.foreign import Opaque
from cnncalc.graph.ops.norm import LayerNorm
from cnncalc.graph.ops.pool import AxisReduction
from cnncalc.graph.tensor import BATCH, Shape, TensorType, Types


class RMSNorm(LayerNorm):
    name = "rms_norm"


class Standardize(Channelwise):
    """(x - mean) / sqrt(variance), by statistics that were gathered from data and that broadcast from `shape`."""

    name = "standardize"
    kind = "norm"

    shape: Shape | None  # None where they are constants, and so not weights

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        if self.shape is None:
            return ()
        shapes = {"mean": self.shape, "variance": self.shape, "count": ()}
        return tuple(WeightShape(name, shape, True) for name, shape in shapes.items())


class Rescale(Scale):
    """x times `by`, plus `offset`."""

    offset: float = internal(default=0.0)


class PositionwisePReLU(Activation):
    """A PReLU whose slopes differ by position, as they do by default in Keras."""

    name = "prelu"

    shape: Shape  # without the batch

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("weight", self.shape),)


class Sum(AxisReduction):
    name = statistic = "sum"


class Min(AxisReduction):
    name = statistic = "min"


class ConvLSTM(Op):
    """An LSTM whose products are convs. It reads (batch, channels, time, ...), and then any initial states.

    The outputs are the sequence, or with `last_only` its last step, and then the two last states.
    """

    name = "conv_lstm"
    kind = "conv"
    arity = (1, 3)
    knows_what_it_saves = False

    gates: Conv  # from one step of the input to the four gates
    last_only: bool

    def _step(self, source: TensorType) -> TensorType:
        return source.as_map(source.shape[1], source.shape[3:])

    def infer_all(self, inputs: Types) -> Types:
        source = inputs[0]
        state = self.gates.infer((self._step(source),)).resized(1, self.gates.out // 4)
        sequence = source.as_map(state.shape[1], (source.shape[2], *state.shape[2:]))
        return state if self.last_only else sequence, state, state

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        recurrent = WeightShape("recurrent_weight", (self.gates.out, self.gates.out // 4, *self.gates.kernel))
        return (recurrent, *self.gates.weights((self._step(inputs[0]),)))

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        steps, state = inputs[0].shape[2], self.infer_all(inputs)[1]
        positions = state.elements // state.channels
        weights = self.weights(inputs)
        recurrent, direct = (positions * prod(weight.shape) for weight in weights[:2])
        everything = (*range(len(inputs)), *(weight.name for weight in weights))
        return (
            Product(steps * direct),
            Product(recurrent, (1,) if len(inputs) > 1 else (), ("recurrent_weight",)),  # from the initial state
            Product((steps - 1) * recurrent, everything, ("recurrent_weight",)),
        )

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        return {self.name: 4 * inputs[0].shape[2] * self.infer_all(inputs)[1].elements}

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return merge([field.lost() for field in fields])


class Unread(Opaque):
    """A layer whose code is not in the file, or whose input has no known shape. Only a live model tells its weights."""

    weight_shapes: tuple[Shape, ...] = ()
    after: str = ""  # the op that lost the shape, if nothing else keeps this one from being counted

    def describe(self, inputs: Types) -> str:
        return f"ops after {self.after}" if self.after else self.name

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return tuple(WeightShape(f"weight{index}", shape) for index, shape in enumerate(self.weight_shapes))


def loser_of_shape(op: Op) -> str:
    """The op to blame, given one whose output has no known shape."""
    return op.after if isinstance(op, Unread) and op.after else op.name


class UnknownType(TensorType):
    """The type of a tensor of which only the batch is known."""

    __slots__ = ()

    def __str__(self) -> str:
        return "?"


def unknown_type(batch: int) -> UnknownType:
    return UnknownType((batch,), BATCH, "float32")
