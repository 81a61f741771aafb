"""Ops that only imported models have. They are no part of the spec language, and their axes count the batch."""

from collections.abc import Sequence
from typing import ClassVar

from cnncalc.errors import SizeError
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Kind, Op, WeightShape, internal
from cnncalc.graph.ops.layout import Reshaping, Transposing
from cnncalc.graph.ops.merge import Elementwise
from cnncalc.graph.tensor import TensorType, Types


class Source(Op):
    """A tensor that is computed from no input of the network."""

    kind = "view"
    arity = (0, 0)

    result: TensorType

    def infer(self, inputs: Types) -> TensorType:
        return self.result

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return Field()


class Constant(Source):
    name = "constant"


class Parameter(Source):
    """A weight or buffer that is read as a plain tensor, or that the pass never reads at all."""

    name = "parameter"

    is_buffer: bool = False
    is_unused: bool = False

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("weight", self.result.shape, self.is_buffer),)

    def describe(self, inputs: Types) -> str:
        return ("unused " if self.is_unused else "") + ("buffer" if self.is_buffer else "parameter")


class Named(Op):
    """An op that goes by the name that its framework gives it."""

    function: str

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function


class Pointwise(Named, Elementwise):
    """Any function of the values at one position of its inputs, which broadcast as in NumPy: exp, divide, where."""

    arity = (1, None)
    phrase = "broadcast {} with {}"

    from_last_axis: bool = internal(default=True)
    dtype: str | None = None  # of the output, if not that of the inputs

    def infer(self, inputs: Types) -> TensorType:
        output = super().infer(inputs)
        return output._replace(dtype=self.dtype or output.dtype)


class View(Reshaping):
    name = "reshape"

    result: TensorType

    def infer(self, inputs: Types) -> TensorType:
        if self.result.elements != inputs[0].elements:
            raise SizeError(f"cannot reshape {inputs[0]} to {self.result}")
        return self.result


class Transpose(Transposing):
    name = "permute"

    order: tuple[int, ...]

    def full_order(self, source: TensorType) -> Sequence[int]:
        return self.order


class Rearrange(Named):
    """Has no MACs, but moves or mixes positions in a way that is not followed: gather, roll, sort, cumsum."""

    kind: ClassVar[Kind] = "copy"
    arity = (0, None)

    results: Types

    def infer_all(self, inputs: Types) -> Types:
        return self.results

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return merge([Field(), *(field.lost() for field in fields)])


class Opaque(Rearrange):
    """An op whose cost is unknown. It makes the totals incomplete."""

    kind = "other"
    is_counted = False
