"""What autograd keeps of the functions that readers know only by name, as PyTorch runs them."""

from collections.abc import Callable

from cnncalc.graph.saving import INDEX_BYTES, INPUT, NOTHING, OUTPUT, SavedTensors, TrainingContext, other_factors
from cnncalc.graph.tensor import is_float

Saver = Callable[[TrainingContext], SavedTensors]


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def all_inputs(context: TrainingContext) -> SavedTensors:
    return SavedTensors(tuple(range(len(context.inputs))))


def indices_and_masks(context: TrainingContext) -> SavedTensors:
    return SavedTensors(tuple(n for n, source in enumerate(context.inputs) if not is_float(source.dtype)))


def _inputs_and_output(context: TrainingContext) -> SavedTensors:
    return all_inputs(context)._replace(output=True)


def _output_bytes(context: TrainingContext) -> int:
    return context.width * context.output.elements


def _input_and_indices(context: TrainingContext) -> SavedTensors:
    return SavedTensors((0,), extra_bytes=INDEX_BYTES * context.output.elements)


def _output_if_in_place(context: TrainingContext) -> SavedTensors:
    return OUTPUT if context.in_place else INPUT


def _quotient(context: TrainingContext) -> SavedTensors:
    return all_inputs(context) if any(context.needs_gradient[1:]) else other_factors(context)


def _added_product(context: TrainingContext) -> SavedTensors:
    factors = other_factors(context._replace(needs_gradient=context.needs_gradient[1:]))
    return SavedTensors(tuple(n + 1 for n in factors.inputs))


def _lerp(context: TrainingContext) -> SavedTensors:
    has_weights = len(context.inputs) == 3
    return all_inputs(context) if has_weights and context.needs_gradient[2] else SavedTensors((2,) * has_weights)


def _gathered(context: TrainingContext) -> SavedTensors:
    """ONNX's Gather takes whole slices, as index_select does, which needs no values."""
    has_index_for_each = context.inputs[-1].shape == context.output.shape
    return all_inputs(context) if has_index_for_each else indices_and_masks(context)


def _added_at_indices(context: TrainingContext) -> SavedTensors:
    return SavedTensors((1, 2)) if context.needs_gradient[-1] else NOTHING


def _written_at_indices(context: TrainingContext) -> SavedTensors:
    return SavedTensors((1, 2) if context.needs_gradient[-1] else (1,))


def _weight_norm(context: TrainingContext) -> SavedTensors:
    return all_inputs(context)._replace(extra_bytes=context.width * context.inputs[-1].elements)


# An operand that is a plain number is not among the inputs.
_NAMES: dict[Saver, str] = {
    lambda context: NOTHING: """
        add subtract neg negative cast expand floor ceil round trunc fix frac sign sum mean deg2rad rad2deg
        conj_physical
    """,
    lambda context: OUTPUT: "exp exp2 expm1 expit sqrt rsqrt reciprocal tan log_softmax softmin ndtri",
    indices_and_masks: "masked_fill where",
    all_inputs: """
        glu take masked_select var_mean renorm mse_loss
        grid_sample grid_sampler grid_sampler_2d grid_sampler_3d
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    """,
    _inputs_and_output: """
        rpow std norm logsumexp prod cumprod amin amax aminmax median nanmedian scatter_reduce index_reduce
        sgn i0e i1 i1e log_ndtr erfcx
    """,
    other_factors: "multiply outer ger kron linalg_vecdot",
    _quotient: "divide",
    _added_product: "addcmul",
    lambda context: SavedTensors((1, 2) if context.needs_gradient[-1] else (2,)): "addcdiv",
    lambda context: SavedTensors(all_inputs(context).inputs, output=len(context.inputs) > 1): "pow",
    lambda context: all_inputs(context) if any(context.needs_gradient[1:]) else NOTHING: "fmod remainder",
    _lerp: "lerp",
    _gathered: "gather gather_elements",
    _added_at_indices: "index_add",
    _written_at_indices: "index_copy put",
    lambda context: SavedTensors((1,) * context.needs_gradient[-1]): "scatter_add",
    lambda context: SavedTensors((1,)): "roi_align",
    _input_and_indices: "take_along_dim fractional_max_pool2d fractional_max_pool3d",
    _output_if_in_place: "selu celu",
    lambda context: _output_if_in_place(context)._replace(extra_bytes=_output_bytes(context)): "rrelu",
    lambda context: SavedTensors((0,), extra_bytes=0 if context.on_cuda else _output_bytes(context)): "log_sigmoid",
    _weight_norm: "weight_norm",
}
SAVERS = {name: saver for saver, names in _NAMES.items() for name in names.split()}

# Made of several ops whose results are kept too, or working on complex numbers.
SAVES_UNKNOWN = words("""
    cosine_similarity pairwise_distance quantile logcumsumexp cross_entropy_loss nll_loss_nd l1_loss smooth_l1_loss
    huber_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits std_mean nanmean msort native_dropout
    fake_quantize_per_tensor_affine fake_quantize_per_channel_affine fused_moving_avg_obs_fake_quant
    hypot copysign ldexp nextafter float_power rmod complex polar view_as_complex roi_pool ps_roi_pool ps_roi_align
""")
