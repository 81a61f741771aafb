"""Calls that need no rule of their own: questions, constants, and ops known only by their results."""

from typing import TYPE_CHECKING, Any

import torch

from cnncalc.graph.ops.foreign import Opaque, Rearrange, words
from cnncalc.graph.tensor import BATCH, UNKNOWN, TensorType
from cnncalc.readers.pytorch.rules.table import NeedsIndices, Refusal, rule
from cnncalc.readers.pytorch.shadows import tensors_in
from cnncalc.readers.pytorch.tape import type_of

if TYPE_CHECKING:
    from cnncalc.readers.pytorch.recorder import Recorder


QUESTIONS = words("""
    shape size dim ndim ndimension numel nelement dtype device layout stride storage_offset element_size itemsize nbytes
    len is_contiguous is_floating_point is_complex is_cuda is_cpu is_meta is_mps is_xpu is_sparse is_nested is_quantized
    is_mkldnn is_leaf requires_grad grad grad_fn names get_device hash result_type _set_grad_enabled _version _base
    is_inference _is_view is_same_size
""")

WITHOUT_MACS = words("""
    gather scatter scatter_add scatter_reduce index index_select index_put index_add index_copy index_fill index_reduce
    masked_select masked_scatter take take_along_dim put roll flip fliplr flipud rot90 repeat tile repeat_interleave
    sort argsort msort topk kthvalue median nanmedian mode quantile cumsum cumprod cummax cummin logcumsumexp diff
    nonzero argwhere unique unique_consecutive _unique2 searchsorted bucketize bincount histc isin multinomial
    tril triu diag diag_embed diagflat diagonal trace fill_diagonal block_diag meshgrid cartesian_prod outer ger kron
    unfold fold im2col col2im as_strided view_as_real view_as_complex real imag complex polar conj resolve_conj
    hstack vstack dstack column_stack atleast_1d atleast_2d atleast_3d broadcast_tensors slice_scatter select_scatter
    setitem getitem copy fill zero resize set grid_sample grid_sampler grid_sampler_2d glu pad_sequence
    max_unpool1d max_unpool2d max_unpool3d fractional_max_pool2d fractional_max_pool3d max_pool2d_with_indices
    max_pool1d_with_indices max_pool3d_with_indices adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices
    adaptive_max_pool3d_with_indices upsample_nearest2d upsample_bilinear2d upsample_bicubic2d reflection_pad2d
    nms roi_align roi_pool ps_roi_align ps_roi_pool _pack_padded_sequence _pad_packed_sequence _weight_norm renorm
    var_mean std_mean aminmax count_nonzero cosine_similarity pairwise_distance linalg_vecdot
    lift_fresh reversed affine_grid_generator hsplit vsplit dsplit H mH adjoint deepcopy sum_to_size grid_sampler_3d
    upsample_nearest1d upsample_nearest3d upsample_linear1d upsample_trilinear3d _upsample_bilinear2d_aa
    reflection_pad1d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    normal uniform bernoulli exponential random poisson native_dropout cross_entropy_loss nll_loss_nd mse_loss l1_loss
    smooth_l1_loss huber_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits
    fake_quantize_per_tensor_affine fake_quantize_per_channel_affine fused_moving_avg_obs_fake_quant
""")


def constant(call: "Recorder") -> Any:
    """Work on constants alone gives a constant, and no node."""
    result = call.run()
    if call.escaped and call.args and (call.name == "lift_fresh" or type(call.args[0]).__name__ == "ndarray"):
        return call.keep([call.emit(Opaque("numpy", (type_of(result),)), *call.escaped)])
    for held in tensors_in(result):
        if not call.find(held):
            first = next(tensors_in(call.args), None)
            is_view = first is not None and torch._C._is_alias_of(held, call.shadow(first))  # type: ignore[attr-defined]
            call.bind(held, None, first if is_view else None)
    return result


@rule("zeros_like ones_like empty_like full_like rand_like randn_like randint_like")
@rule("zeros ones empty full arange linspace eye rand randn randint randperm")
@rule("new_zeros new_ones new_empty new_full new_empty_strided new_tensor new")
def from_shape(call: "Recorder", *args: Any, **kwargs: Any) -> Any:
    result = call.run()
    call.bind(result, None)
    return result


@rule("numpy array")
def to_numpy(call: "Recorder", input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    result = call.run()
    call.escaped.append(call.read(input))
    return result


def assign(call: "Recorder", *args: Any) -> None:
    """Setting `data` or `requires_grad` on a weight would outlast the pass."""
    if call.name == "data=" and id(args[0]) not in call.stored:
        old = call.find(args[0])
        tensor = call.overwritten(call.read(args[0]) if old else None, call.read(args[1]))
        if call.has_values or old:
            call.func(*args)
        call.bind(args[0], tensor)
        call.values[id(args[0])].is_detached = bool(old and old.is_detached)
    elif call.has_values or (call.find(args[0]) and id(args[0]) not in call.stored):
        call.func(*args)


@rule("requires_grad retain_grad share_memory")
def flag(call: "Recorder", input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return input


def differentiate(call: "Recorder", *args: Any, **kwargs: Any) -> Any:
    raise Refusal("cannot count a forward pass that takes gradients itself")


@rule("register_hook")
def hook(call: "Recorder", input: torch.Tensor, function: Any) -> Any:
    return torch.zeros((), requires_grad=True).register_hook(function)  # type: ignore[no-untyped-call]


def require_indices(call: "Recorder", held: torch.Tensor) -> None:
    if held.is_floating_point():
        tensor = call.read(held)
        read = {tensor, *(source for node in call.graph.upstream([tensor]) for source in node.inputs)}
        if names := {found.name for found in call.graph.inputs if found in read and "float" in found.type.dtype}:
            raise NeedsIndices(names)


@rule("one_hot embedding_bag")
def from_indices(call: "Recorder", input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    require_indices(call, input)
    return unknown(call)


def like(result: torch.Tensor, source: TensorType | None) -> TensorType:
    """The result's type. Its axes are taken to hold what the source's do as far as their sizes bear that out."""
    if source is None or not result.dim() or not source.shape:
        return type_of(result)
    has_batch = source.roles[0] == BATCH and result.shape[0] == source.shape[0]
    rest = source.roles[1:] if result.dim() == len(source.shape) else UNKNOWN * (result.dim() - 1)
    return type_of(result, (BATCH if has_batch else UNKNOWN) + rest)


def unknown(call: "Recorder", *args: Any, **kwargs: Any) -> Any:
    """Nothing is known of it but its results, and perhaps that it has no MACs."""
    result = call.run(is_pure=True)
    results = list(tensors_in(result)) if call.target is None else [call.target]
    if not results:
        return result
    operands = list(tensors_in((call.args, call.kwargs)))
    if not operands or (call.handling.is_free and all(map(call.is_constant, operands))):
        return constant(call)
    inputs = call.operands()
    types = tuple(like(held, inputs[0].type) for held in results)
    node = call.add((Rearrange if call.handling.is_free else Opaque)(call.name.strip("_"), types), inputs)
    return call.keep(node.outputs)
