"""Products that only imported models have: einsum, fused attention and recurrent layers, and table look-up."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Literal

from cnncalc.errors import Error, SizeError
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Op, Operand, Product, WeightShape
from cnncalc.graph.ops.merge import broadcast_shapes
from cnncalc.graph.saving import INPUT, STATISTIC_BYTES, SavedTensors, TrainingContext, other_factors
from cnncalc.graph.tensor import BATCH, CHANNEL, SPATIAL, TOKEN, UNKNOWN, TensorType, Types

_GATES = {"rnn": 1, "gru": 3, "lstm": 4}


@lru_cache(maxsize=256)
def read_equation(equation: str, ranks: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
    """A letter for each axis of each operand and of the result. The axes under `...` get digits, from the last."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    written = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(written, ranks)]
    if len(written) != len(ranks) or any(n < 0 or (n and "..." not in term) for term, n in zip(written, hidden)):
        raise Error(f"the einsum '{equation}' does not fit operands of {', '.join(map(str, ranks))} axes")
    digits = "".join(map(str, reversed(range(max(hidden)))))
    terms = tuple(term.replace("...", digits[len(digits) - n :]) for term, n in zip(written, hidden))
    if not arrow:
        result = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    result = result.replace("...", digits)
    if not set(result) <= set("".join(terms)):
        raise Error(f"the result of the einsum '{equation}' has an axis that no operand has")
    return terms, result


class Einsum(Op):
    """A sum of products. Operands are contracted in pairs from left to right.

    An axis that only one side of a pair has is summed first, and a pair with no axis to contract has no MACs.
    """

    name = "einsum"
    kind = "matmul"
    autocast = "half"
    arity = (1, None)

    equation: str

    def terms(self, inputs: Types) -> tuple[tuple[str, ...], str]:
        return read_equation(self.equation, tuple(len(source.shape) for source in inputs))

    def infer(self, inputs: Types) -> TensorType:
        terms, result = self.terms(inputs)
        sizes: dict[str, int] = {}
        roles: dict[str, str] = {}
        for term, source in zip(terms, inputs):
            for letter, size, role in zip(term, source.shape, source.roles):
                if size != 1 and sizes.get(letter, 1) not in (1, size):
                    raise SizeError(f"in the einsum '{self.equation}', one axis is both {sizes[letter]} and {size}")
                sizes[letter] = size if size != 1 else sizes.get(letter, 1)
                if roles.get(letter, UNKNOWN) == UNKNOWN:
                    roles[letter] = role
        found = ""
        for letter in result:
            found += UNKNOWN if roles[letter] in found and roles[letter] != SPATIAL else roles[letter]
        return TensorType(tuple(sizes[letter] for letter in result), found, inputs[0].dtype)

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        terms, result = self.terms(inputs)
        held, *rest = ({a: n for a, n in zip(term, source.shape) if n != 1} for term, source in zip(terms, inputs))
        found = []
        for index, operand in enumerate(rest, 1):
            later = set(result).union(*rest[index:])
            contracted = [size for letter, size in held.items() if letter in operand and letter not in later]
            held = {letter: size for letter, size in (held | operand).items() if letter in later}
            if contracted:
                found.append(Product(prod(held.values()) * prod(contracted), tuple(range(index)), (index,)))
        return tuple(found)

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        return {} if self.products(inputs, output) else {self.name: output.elements}

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        terms, result = self.terms(inputs)
        moved = []
        for field, term, source in zip(fields, terms, inputs):
            mixed = field.mix([axis for axis, letter in enumerate(term) if letter not in result], source)
            moved.append(mixed.move([result.find(letter) for letter in term]))
        return merge(moved)

    def describe(self, inputs: Types) -> str:
        return f"einsum {self.equation.replace(' ', '')}"

    def saves(self, context: TrainingContext) -> SavedTensors:
        return other_factors(context)


class Contraction(Einsum):
    """A matmul, written as an einsum so that no axis has to move. It has MACs even where the inner size is 1."""

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        return super().products(inputs, output) or (Product(output.elements, (0,), (1,)),)


class ScaledDotProduct(Op):
    """softmax(q k' * scale) v, without projections. The inputs are q, k and v, as (..., heads, tokens, channels).

    A fourth input is a mask or a bias on the scores. Keys and values may have fewer heads, each serving a group.
    Masked scores are counted like the others.
    """

    name = "scaled_dot_product"
    kind = "attention"
    autocast = "half"
    arity = (3, 4)

    scale: float | None = None
    is_causal: bool = False
    dropout: float = 0.0

    def infer(self, inputs: Types) -> TensorType:
        query, key, value = inputs[:3]
        if min(len(source.shape) for source in inputs[:3]) >= 2:
            heads = query.shape[-3] if len(query.shape) > 2 else 1
            stacks = [
                (*source.shape[:-3], heads)
                if source.shape[:-2] and heads % source.shape[-3] == 0
                else source.shape[:-2]
                for source in inputs[:3]
            ]
            stack = broadcast_shapes(stacks)
            if stack is not None and query.shape[-1] == key.shape[-1] and key.shape[-2] == value.shape[-2]:
                shape = (*stack, query.shape[-2], value.shape[-1])
                return TensorType(shape, query.roles.rjust(len(shape), UNKNOWN), query.dtype)
        raise SizeError(f"cannot attend with queries of {query} to keys of {key} and values of {value}")

    def is_grouped(self, inputs: Types) -> bool:
        heads = [source.shape[-3] for source in inputs[:3] if len(source.shape) > 2]
        return len(heads) == 3 and min(heads[1:]) < heads[0]

    def scores(self, inputs: Types, output: TensorType) -> int:
        return prod(output.shape[:-1]) * inputs[1].shape[-2]

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        scores = self.scores(inputs, output)
        return (
            Product(scores * inputs[0].shape[-1], (0,), (1,)),
            Product(scores * output.shape[-1], (0, 1, *range(3, len(inputs))), (2,)),
        )

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        return {"softmax": self.scores(inputs, output)}

    def saves(self, context: TrainingContext) -> SavedTensors:
        """The fused kernel keeps one statistic for each row of scores, and not the scores."""
        query, key, value = context.inputs[:3]
        rows = prod(context.output.shape[:-1])
        fits_kernel = (
            len(query.shape) == 4 and query.shape[-1] == value.shape[-1] and not any(context.needs_gradient[3:])
        )
        if not context.on_cuda and (self.dropout or not fits_kernel):
            # Plain ops keep the scaled queries and keys, and the scores. Dropout adds its mask and its result.
            scores = self.scores(context.inputs, context.output) * (3 if self.dropout else 1)
            return SavedTensors(extra_bytes=STATISTIC_BYTES * (query.elements + key.elements + value.elements + scores))
        return SavedTensors(tuple(range(len(context.inputs))), output=True, extra_bytes=STATISTIC_BYTES * rows)

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        if self.is_causal or (len(inputs) > 3 and inputs[3].dtype == "bool"):
            return merge([field.lost() for field in fields])  # what the mask hides is not known here
        rank = len(output.shape)
        moved = []
        for index, (field, source) in enumerate(zip(fields, inputs)):
            own = len(source.shape)
            mixed = field.mix((own - 2 if index in (1, 2) else own - 1,), source)
            moved.append(mixed.move(range(rank - own, rank)))
        return merge(moved)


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


class Embedding(Op):
    """Looks each index up in a table of `count` rows of `width` values."""

    name = "embedding"
    kind = "copy"

    count: int
    width: int
    dtype: str = "float32"

    def saves(self, context: TrainingContext) -> SavedTensors:
        return INPUT

    def infer(self, inputs: Types) -> TensorType:
        source = inputs[0]
        return TensorType((*source.shape, self.width), source.roles.replace(CHANNEL, TOKEN) + CHANNEL, self.dtype)

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("weight", (self.count, self.width)),)
