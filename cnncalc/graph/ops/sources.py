"""Tensors that are computed from no input of the network."""

from collections.abc import Sequence

from cnncalc.graph.field import Field
from cnncalc.graph.op import Op, WeightShape
from cnncalc.graph.recipe import Module, build_layer
from cnncalc.graph.tensor import TensorType, Types


class TensorSource(Op):
    kind = "view"
    arity = (0, 0)

    result: TensorType

    def infer(self, inputs: Types) -> TensorType:
        return self.result

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return Field()


class ConstantTensor(TensorSource):
    name = "constant"
    is_bound_to_batch = True

    def torch_module(self, inputs: Types) -> Module:
        return build_layer("Constant", self.result.shape, is_exact=False)


class Parameter(TensorSource):
    """A weight or buffer that is read as a plain tensor, or that the pass never reads at all."""

    name = "parameter"

    is_buffer: bool = False
    is_unused: bool = False

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return (WeightShape("weight", self.result.shape, self.is_buffer),)

    def describe(self, inputs: Types) -> str:
        return ("unused " if self.is_unused else "") + ("buffer" if self.is_buffer else "parameter")

    def torch_module(self, inputs: Types) -> Module:
        return build_layer("Parameter", self.result.shape, self.is_buffer)
