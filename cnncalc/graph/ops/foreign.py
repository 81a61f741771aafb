"""Ops that only imported models have. They are no part of the spec language, and their axes count the batch."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

from cnncalc.errors import SizeError
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Channelwise, Kind, Op, Product, WeightShape, internal
from cnncalc.graph.ops.dense import MatMul
from cnncalc.graph.ops.layout import Reshaping, Transposing
from cnncalc.graph.ops.merge import Elementwise
from cnncalc.graph.ops.pool import Reduction
from cnncalc.graph.ops.saved_by_name import SAVERS, SAVES_UNKNOWN, all_inputs, indices_and_masks, words
from cnncalc.graph.saving import INDEX_BYTES, STATISTIC_BYTES, Autocast, SavedTensors, TrainingContext
from cnncalc.graph.tensor import BATCH, UNKNOWN, TensorType, Types
from cnncalc.graph.window import Sampling

# Of functions that readers name, as PyTorch runs them.
_FULL_PRECISION = words("""
    exp expm1 log log2 log10 log1p pow rpow square rsqrt reciprocal softplus acos asin cosh sinh tan erfinv sum prod
    norm cumsum cumprod logsumexp log_softmax softmin layer_norm group_norm rms_norm renorm mse_loss
""")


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
    with_indices: bool = internal(default=False, kw_only=True)  # it keeps where its values were, as sort does

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.function

    @property
    def autocast(self) -> Autocast:  # type: ignore[override]
        return "full" if self.function in _FULL_PRECISION else "widest"

    @property
    def knows_what_it_saves(self) -> bool:  # type: ignore[override]
        return self.function not in SAVES_UNKNOWN

    def saves(self, context: TrainingContext) -> SavedTensors:
        name = self.function
        if self.with_indices:
            keeps_input = "pool" in name or name.startswith("cum")
            return SavedTensors((0,) * keeps_input, extra_bytes=INDEX_BYTES * context.output.elements)
        saved = SAVERS.get(name, indices_and_masks if self.kind in ("copy", "view") else all_inputs)(context)
        if context.in_place and saved.inputs[:1] == (0,):  # PyTorch keeps a copy of what is overwritten
            copied = context.width * context.inputs[0].elements
            return saved._replace(inputs=saved.inputs[1:], extra_bytes=saved.extra_bytes + copied)
        return saved


class Pointwise(Named, Elementwise):  # type: ignore[misc]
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


class Repack(View):
    """A reshape that has to copy, since the values do not lie in memory in their order."""

    kind = "copy"  # type: ignore[assignment]


class Copy(Named, Channelwise):
    """The same values in new memory, or as another `dtype`: contiguous, clone, cast."""

    kind = "copy"

    dtype: str | None = None

    def infer(self, inputs: Types) -> TensorType:
        return inputs[0]._replace(dtype=self.dtype or inputs[0].dtype)


class Detach(Channelwise):
    """Passes values on, and no gradient back."""

    name = "detach"
    kind = "view"
    stops_gradient: ClassVar[bool] = True


class Overwritten(Channelwise):
    """The values of the first input, with the gradient going to the second: a write that autograd does not record."""

    name = "overwritten"
    kind = "view"
    arity = (2, 2)
    passes_gradient_on = True


class Expand(Op):
    """Repeats axes of size 1, and adds axes in front, without copying."""

    name = "expand"
    kind = "view"

    shape: tuple[int, ...]

    def infer(self, inputs: Types) -> TensorType:
        return TensorType(self.shape, inputs[0].roles.rjust(len(self.shape), UNKNOWN), inputs[0].dtype)

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        axes = range(len(self.shape) - len(inputs[0].shape), len(self.shape))
        stretched = any(inputs[0].shape[track.axis] != self.shape[axes[track.axis]] for track in fields[0].tracks)
        return fields[0].lost() if stretched else fields[0].move(axes)


class PadAxes(Op):
    """Adds a border of `value` along any axes, the batch included. A negative margin cuts."""

    name = "pad"
    kind = "copy"

    margins: tuple[tuple[int, int], ...]  # before and after, for every axis
    value: float = 0.0

    def infer(self, inputs: Types) -> TensorType:
        return inputs[0]._replace(shape=tuple(size + sum(pair) for size, pair in zip(inputs[0].shape, self.margins)))

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        field = fields[0]
        for axis, (before, after) in enumerate(self.margins):
            if before or after:
                field = field.slide((Sampling.shift(-before),), axis)
        return field

    def picks_channels(self, inputs: Types) -> bool:
        return min(self.margins[inputs[0].channel_axis]) < 0


class Reduce(Named, Reduction):
    """Any statistic of whole axes: sum, var, argmax."""

    axes: tuple[int, ...]
    keepdims: bool = False
    dtype: str | None = None

    @property
    def statistic(self) -> str:  # type: ignore[override]
        return self.function

    def saves(self, context: TrainingContext) -> SavedTensors:
        is_extreme = self.function in ("min", "max") and not self.with_indices  # these names are pointwise ones too
        return SavedTensors((0,), output=True) if is_extreme else super().saves(context)

    def reduced(self, source: TensorType) -> tuple[tuple[int, ...], bool]:
        return self.axes, self.keepdims

    def infer(self, inputs: Types) -> TensorType:
        return super().infer(inputs)._replace(dtype=self.dtype or inputs[0].dtype)


class Standardize(Named):
    """Rescales values by statistics of `axes`, with any weights: RMS norm, log-softmax, a norm with no bias."""

    kind = "norm"

    axes: tuple[int, ...]
    held: tuple[WeightShape, ...] = ()

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return self.held

    def saves(self, context: TrainingContext) -> SavedTensors:
        if not ("norm" in self.function and self.axes):
            return super().saves(context)
        groups = prod(size for axis, size in enumerate(context.output.shape) if axis not in self.axes)
        statistics = STATISTIC_BYTES * groups * (1 if self.function == "rms_norm" else 2)
        if self.function == "instance_norm":  # a batch norm over all samples' channels, with its weights repeated
            statistics += STATISTIC_BYTES * groups * sum(weight.name != "bias" for weight in self.held)
        if self.function != "rms_norm" or context.on_cuda:
            return SavedTensors((0,), extra_bytes=statistics)
        # A CPU has no fused kernel for it, so the product with the weight keeps the normalised values.
        normalized = context.width * context.output.elements * context.trains
        return SavedTensors(
            (0,) * context.needs_gradient[0], extra_bytes=normalized + statistics * context.needs_gradient[0]
        )

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix(self.axes, output, keep_local=True)


class MatrixProduct(MatMul):
    """A matmul of any two stacks of matrices, whatever their axes hold."""

    copied: tuple[int, ...] = internal(default=())  # the inputs that have to be laid out anew as one stack

    def saves(self, context: TrainingContext) -> SavedTensors:
        factors = super().saves(context).inputs
        copies = sum(prod(context.inputs[n].shape[-2:]) for n in factors if n in self.copied)
        kept = tuple(n for n in factors if n not in self.copied)
        return SavedTensors(kept, extra_bytes=context.width * prod(context.output.shape[:-2]) * copies)

    def infer(self, inputs: Types) -> TensorType:
        output = super().infer(tuple(source._replace(roles=source.roles.replace(BATCH, UNKNOWN)) for source in inputs))
        is_batched = any(source.roles[0] == BATCH and len(source.shape) == len(output.shape) > 2 for source in inputs)
        return output._replace(roles=BATCH + output.roles[1:]) if is_batched or self._rows_are_batch(inputs) else output

    def _rows_are_batch(self, inputs: Types) -> bool:
        return inputs[0].roles[0] == BATCH and len(inputs[0].shape) == len(inputs[1].shape) == 2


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
    borrowed: tuple[int, ...] = internal(default=(), kw_only=True)  # indices that their own op keeps already

    def saves(self, context: TrainingContext) -> SavedTensors:
        saved = super().saves(context)
        return saved._replace(inputs=tuple(n for n in saved.inputs if n not in self.borrowed))

    def infer_all(self, inputs: Types) -> Types:
        return self.results

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return merge([Field(), *(field.lost() for field in fields)])


class DeformConv(Rearrange):
    """A conv whose taps are moved by the inputs after the first. Sampling between pixels is not counted as MACs."""

    kind = "conv"

    held: tuple[WeightShape, ...]

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        return self.held

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        return (Product(output.elements * prod(self.held[0].shape[1:]), tuple(range(len(inputs)))),)

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        return {"bias": output.elements} if len(self.held) > 1 else {}


class Opaque(Rearrange):
    """An op whose cost is unknown. It makes the totals incomplete."""

    kind = "other"
    is_counted = False
