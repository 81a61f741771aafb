"""Recurrent layers."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from cnncalc.errors import Error
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Op, Operand, Product, WeightShape
from cnncalc.graph.ops.conv import Conv
from cnncalc.graph.recipe import Module, build_layer
from cnncalc.graph.tensor import BATCH, CHANNEL, TOKEN, UNKNOWN, TensorType, Types

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


class Recurrent(Op):
    """A stack of RNN, LSTM or GRU layers, with weights named and shaped as in PyTorch.

    The inputs are the sequence, or one step without the time axis, and then any initial states. The outputs are the
    sequence, the last hidden state and an LSTM's last cell state; after a lone step, the states alone.
    """

    kind = "linear"
    autocast = "half"
    knows_what_it_saves = False
    arity = (1, None)

    cell: Literal["rnn", "lstm", "gru"]
    hidden: int
    layers: int = 1
    bidirectional: bool = False
    biases: int = 2  # vectors per layer and direction: PyTorch and ONNX have two, Keras mostly one
    projection: int = 0
    batch_first: bool = True
    last_only: bool = False  # the first output is the last step alone, as by default in Keras
    is_step: bool = False
    packed_batch: int = 0  # sequences of unequal lengths, whose steps are all rows of one matrix

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.cell

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def width(self) -> int:
        return self.projection or self.hidden

    def time_axis(self, source: TensorType) -> int:
        return int(self.batch_first and len(source.shape) > 2)

    def infer_all(self, inputs: Types) -> Types:
        source = inputs[0]
        if len(source.shape) + self.is_step not in (2, 3):
            raise Error(f"{self.cell} needs {'a vector' if self.is_step else 'a sequence'}, but gets {source}")
        widths = (self.width, self.hidden) if self.cell == "lstm" else (self.width,)
        if self.is_step:
            return tuple(source.resized(len(source.shape) - 1, width) for width in widths)
        time = self.time_axis(source)
        batch = (source.shape[1 - time],) if len(source.shape) > 2 else (self.packed_batch,) * bool(self.packed_batch)
        roles = BATCH * len(batch) + CHANNEL
        stack = self.layers * self.directions
        states = (TensorType((stack, *batch, width), UNKNOWN + roles, source.dtype) for width in widths)
        steps = TensorType((*batch, self.width * self.directions), roles, source.dtype)
        if not self.last_only:
            shape = (*source.shape[:-1], steps.shape[-1])
            steps = TensorType(
                shape, (roles[:time] + TOKEN + roles[time:]) if len(shape) > 2 else TOKEN + CHANNEL, source.dtype
            )
        return (steps, *states)

    def _units(self, source: TensorType) -> list[tuple[int, str, int]]:
        """For each layer and direction: the layer, the ending of its weights' names and the width that it reads."""
        return [
            (layer, f"_l{layer}{direction}", self.width * self.directions if layer else source.shape[-1])
            for layer in range(self.layers)
            for direction in ("", "_reverse")[: self.directions]
        ]

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        gates = _GATES[self.cell] * self.hidden
        found = []
        for _, end, width in self._units(inputs[0]):
            found += [
                WeightShape("weight_ih" + end, (gates, width)),
                WeightShape("weight_hh" + end, (gates, self.width)),
            ]
            found += [WeightShape(name + end, (gates,)) for name in ("bias_ih", "bias_hh")[: self.biases]]
            if self.projection:
                found.append(WeightShape("weight_hr" + end, (self.projection, self.hidden)))
        return tuple(found)

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        source = inputs[0]
        rows, gates = prod(source.shape[:-1]), _GATES[self.cell] * self.hidden
        first = rows if self.is_step else self.packed_batch or rows // source.shape[self.time_axis(source)]
        names = [weight.name for weight in self.weights(inputs)]
        states = tuple(range(1, len(inputs)))
        found = []
        for layer, end, width in self._units(source):
            lower = tuple(n for n in names for at, other, _ in self._units(source) if at < layer and n.endswith(other))
            below: tuple[Operand, ...] = (0, *states, *lower) if layer else (0,)
            state = (*below, *states, *(name for name in names if name.endswith(end)))
            found += [
                Product(rows * gates * width, below, ("weight_ih" + end,)),
                Product(first * gates * self.width, states[:1], ("weight_hh" + end,)),  # from the initial state
                Product((rows - first) * gates * self.width, state, ("weight_hh" + end,)),
                Product(rows * self.projection * self.hidden, state, ("weight_hr" + end,)),
            ]
        return tuple(product for product in found if product.macs)

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        units = prod(inputs[0].shape[:-1]) * self.layers * self.directions * self.hidden
        return {self.cell: units * _GATES[self.cell]}

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return merge([field.lost() for field in fields])

    def describe(self, inputs: Types) -> str:
        return (
            self.cell + (f" x{self.layers}" if self.layers > 1 else "") + (" both ways" if self.bidirectional else "")
        )

    def torch_module(self, inputs: Types) -> Module:
        return build_layer("Recurrent", inputs[0].shape[-1], is_exact=False, **self.settings)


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
