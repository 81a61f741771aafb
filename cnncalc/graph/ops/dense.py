"""Matrix products: linear layers, matmul and attention."""

from collections.abc import Sequence

from cnncalc.errors import Error, SizeError
from cnncalc.graph.field import Field, merge
from cnncalc.graph.op import Count, Lanes, Op, Product, WeightShape, internal
from cnncalc.graph.ops.merge import broadcast_shapes
from cnncalc.graph.ops.tokens import require_tokens
from cnncalc.graph.saving import STATISTIC_BYTES, SavedTensors, TrainingContext, other_factors
from cnncalc.graph.tensor import CHANNEL, SPATIAL, TOKEN, TOKENS, UNKNOWN, VECTOR, TensorType, Types


class Linear(Op, name="linear"):
    """A fully connected layer, on a vector or on each token."""

    kind = "linear"
    appends = ("norm", "act")
    part = "linear"
    autocast = "half"

    out: Count
    bias: bool = True
    any_axis: bool = internal(default=False)  # act on the last axis whatever it holds, as PyTorch does

    def infer(self, inputs: Types) -> TensorType:
        source = inputs[0]
        if source.roles.startswith(VECTOR + SPATIAL) and not self.any_axis:
            raise Error(
                f"linear needs a vector or tokens, but gets a {source} map",
                "put flatten or global_avg_pool before it, or use a conv with kernel 1",
            )
        return source.resized(len(source.shape) - 1, self.out)

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        matrix = WeightShape("weight", (self.out, inputs[0].shape[-1]))
        return (matrix, WeightShape("bias", (self.out,))) if self.bias else (matrix,)

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        return (Product(inputs[0].elements * self.out),)

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        return {"bias": output.elements} if self.bias else {}

    def saves(self, context: TrainingContext) -> SavedTensors:
        return SavedTensors((0,) if context.trains else (), weights=context.needs_gradient[0])

    def output_is_disposable(self, inputs: Types) -> bool:
        return len(inputs[0].shape) == 2  # on more axes PyTorch returns a view

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0].mix((len(output.shape) - 1,), inputs[0])

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        return [merge(set(lanes[0]))] * self.out if output.roles.endswith(CHANNEL) else None


class MatMul(Op, name="matmul"):
    """The matrix product of two layers over their last two axes; `transpose` swaps those of the second."""

    kind = "matmul"
    arity = (2, 2)
    autocast = "half"

    transpose: bool = False

    def infer(self, inputs: Types) -> TensorType:
        a, b = inputs
        if any(tensor.roles == VECTOR or len(tensor.shape) < 2 for tensor in inputs) or (
            len(a.shape) != len(b.shape) and a.roles[0] == b.roles[0] != UNKNOWN
        ):
            raise Error(f"cannot multiply {a} by {b}", "matmul needs two matrices, or stacks of them of one rank")
        inner, columns = (-1, -2) if self.transpose else (-2, -1)
        stack = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
        if a.shape[-1] != b.shape[inner] or stack is None:
            fits = stack is not None and a.shape[-1] == b.shape[columns]
            raise SizeError(
                f"cannot multiply {a} by {b}{' transposed' if self.transpose else ''}",
                f"set transpose: {str(not self.transpose).lower()}" if fits else None,
            )
        roles = a.roles[:-1].rjust(len(stack) + 1, UNKNOWN)
        last = b.roles[columns]
        if CHANNEL not in roles and last in (TOKEN, SPATIAL):
            last = CHANNEL  # the scores of a position against all the others are its channels
        elif last == CHANNEL and CHANNEL in roles:
            last = UNKNOWN
        return TensorType((*stack, a.shape[-2], b.shape[columns]), roles + last, a.dtype)

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        return (Product(output.elements * inputs[0].shape[-1], (0,), (1,)),)

    def saves(self, context: TrainingContext) -> SavedTensors:
        return other_factors(context)

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        rank = len(output.shape)
        moved = []
        for field, source, inner in zip(fields, inputs, (1, 1 if self.transpose else 2)):
            own = len(source.shape)
            moved.append(field.mix((own - inner,), source).move(range(rank - own, rank)))
        left, right = moved
        if self.transpose:
            right = right.move([*range(rank - 2), rank - 1, rank - 2])
        if any(track.axis == rank - 2 for track in left.tracks):
            right = right.mix((rank - 1,), output)
        return merge((left, right))


class Attention(Op, name="attention"):
    """Multi-head attention on tokens, with its four projections; `from: [q, kv]` is cross-attention."""

    kind = "attention"
    arity = (1, 2)
    autocast = "half"

    heads: Count
    bias: bool = True

    def infer(self, inputs: Types) -> TensorType:
        for source in inputs:
            require_tokens(source, self.name)
        queries = inputs[0]
        if queries.channels % self.heads:
            raise Error(f"{queries.channels} channels do not split into {self.heads} heads")
        return queries._replace(roles=TOKENS)

    def weights(self, inputs: Types) -> tuple[WeightShape, ...]:
        width, context = inputs[0].channels, inputs[-1].channels
        found = []
        for name, source in ("query", width), ("key", context), ("value", context), ("out", width):
            found.append(WeightShape(f"{name}.weight", (width, source)))
            if self.bias:
                found.append(WeightShape(f"{name}.bias", (width,)))
        return tuple(found)

    def products(self, inputs: Types, output: TensorType) -> tuple[Product, ...]:
        batch, queries, width = output.shape
        _, keys, context_width = inputs[-1].shape
        context = len(inputs) - 1
        query, key, value = (0, "query.weight"), (context, "key.weight"), (context, "value.weight")
        return (
            Product(batch * queries * width * width, (0,), ("query.weight",)),
            Product(batch * keys * context_width * width, (context,), ("key.weight",)),
            Product(batch * keys * context_width * width, (context,), ("value.weight",)),
            Product(batch * queries * keys * width, query, key),
            Product(batch * queries * keys * width, query + key, value),
            Product(batch * queries * width * width, query + key + value, ("out.weight",)),
        )

    def other_ops(self, inputs: Types, output: TensorType) -> dict[str, int]:
        batch, queries, width = output.shape
        keys = inputs[-1].shape[1]
        scores = {"softmax": batch * self.heads * queries * keys}
        return {"bias": 2 * batch * (queries + keys) * width, **scores} if self.bias else scores

    def saves(self, context: TrainingContext) -> SavedTensors:
        """The fused kernel keeps the queries, keys, values and its result, and one statistic per row of scores."""
        batch, queries, width = context.output.shape
        values = 2 * batch * (queries + context.inputs[-1].shape[1]) * width
        extra = values * context.width + STATISTIC_BYTES * batch * self.heads * queries
        return SavedTensors(
            tuple(range(len(context.inputs))) if context.trains else (), weights=True, extra_bytes=extra
        )

    def field(self, fields: Sequence[Field], inputs: Types, output: TensorType) -> Field:
        return fields[0]._replace(is_global=True)  # the query is a local path

    def route(self, lanes: Sequence[Lanes], inputs: Types, output: TensorType) -> Lanes | None:
        return [merge(set(lanes[0]))] * output.channels

    def describe(self, inputs: Types) -> str:
        return f"attention h{self.heads}"
