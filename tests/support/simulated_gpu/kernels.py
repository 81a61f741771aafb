"""Runs the ops on `cuda` tensors, whose memory is really the host's, and tells the clock how long each would take.

An op on small tensors is computed by its CPU kernel. An op on a large one only allocates its outputs, so that whole
networks run in seconds: shapes and memory are right, and the values are ones.
"""

from functools import cache, partial

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.flop_counter import flop_registry

from tests.support.simulated_gpu import tracing

aten = torch.ops.aten

# A slow card beside a slow host (see LAUNCH_MS in cuda.c), so that few calls fill the time that a pass is sampled for.
FLOPS_PER_S = {torch.float32: 2e12, torch.float16: 8e12, torch.bfloat16: 8e12}
BYTES_PER_S = 1e11
SHORTEST_KERNEL_MS = 0.05
MOST_COMPUTED_VALUES = 2**16

_HALVES = (torch.float16, torch.bfloat16)
_NO_KERNEL = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided, aten._unsafe_view),
    *(aten.set_, aten.resize_, aten.record_stream, aten.is_pinned, aten._has_compatible_shallow_copy_type),
}
_READS_VALUES = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select, aten.bincount, aten._unique2}
_COPIES = {aten._to_copy, aten.copy_}
_TAKES_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


def _batch_norm(x, *rest):
    return *aten.native_batch_norm(x, *rest), x.new_empty(0, dtype=torch.uint8)


def _batch_norm_backward(x, gradient, *weight_and_statistics):
    *tensors, eps, _ = weight_and_statistics
    return aten.native_batch_norm_backward(gradient, x, *tensors, True, eps, [True] * 3)


def _softmax(op, x, dim, widens):
    return op(x.float() if widens else x, dim, False)


def _softmax_backward(op, gradient, output, dim, input_dtype):
    return op(gradient, output, dim, gradient.dtype).to(input_dtype)


# Calls that only CUDA's kernels accept.
_CPU_VERSIONS = {
    aten.cudnn_batch_norm: _batch_norm,
    aten.cudnn_batch_norm_backward: _batch_norm_backward,
    **{op: partial(_softmax, op) for op in (aten._softmax, aten._log_softmax)},
    **{op: partial(_softmax_backward, op) for op in (aten._softmax_backward_data, aten._log_softmax_backward_data)},
}


def _mapped(change, value):
    """Changes each tensor and device in some arguments or results."""
    if isinstance(value, Tensor | torch.device):
        return change(value)
    if isinstance(value, list | tuple):
        return type(value)([_mapped(change, item) for item in value])
    if isinstance(value, dict):
        return {name: _mapped(change, item) for name, item in value.items()}
    return value


def _tensors(value):
    leaves = []
    _mapped(leaves.append, value)
    return [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def _on_host(value):
    """The same memory as a CPU tensor, which does not keep it allocated."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not value.is_cuda:
        return value
    storage = value.untyped_storage()
    alias = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), torch.device("cpu"), storage.nbytes())
    return torch.empty(0, dtype=value.dtype, device="cpu").set_(
        alias, value.storage_offset(), value.shape, value.stride()
    )


def _on_meta(value):
    if isinstance(value, torch.device):
        return torch.device("meta")
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")


def _layout(value):
    return value if isinstance(value, torch.device) else (value.shape, value.stride(), value.dtype)


def _is_large(tensor):
    """By its storage, since a small view of a large tensor has no values either."""
    return tensor.untyped_storage().nbytes() > MOST_COMPUTED_VALUES * tensor.itemsize


def _compute(op, args, kwargs):
    kernel = _CPU_VERSIONS.get(op.overloadpacket, op)
    if op.overloadpacket in flop_registry and (dtype := args[0].dtype) in _HALVES:
        # Tensor cores add up in FP32, and the CPU's own half-precision products are slow.
        return _mapped(lambda output: output.to(dtype), kernel(*_mapped(Tensor.float, args), **kwargs))
    return kernel(*args, **kwargs)


def _compute_into(outputs, op, args, kwargs):
    for output, values in zip(outputs, _tensors(_compute(op, args, kwargs))):
        output.copy_(values)


def _fill(outputs):
    for output in outputs:
        output.fill_(1)


@cache
def _launches_a_kernel(op):
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    return op.namespace == "aten" and not is_view and op.overloadpacket not in _NO_KERNEL


class Kernels(TorchDispatchMode):
    def __init__(self, launch, slowdown):
        super().__init__()
        self.launch = launch
        self.slowdown = slowdown
        self.captured = []  # a function and its milliseconds for each kernel of the latest graph
        self.meta_results = {}

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or the first op would spend seconds on importing it

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not _launches_a_kernel(op):
            return op(*args, **kwargs)
        inputs, target = _tensors((args, kwargs)), kwargs.get("device")
        cards = [place for place in (target, *(x.device for x in inputs)) if place and place.type == "cuda"]
        if not cards or (target and target.type == "meta"):
            return op(*args, **kwargs)
        card = torch.cuda.current_device() if cards[0].index is None else cards[0].index
        self._check_devices(op, inputs, target, card, kwargs.get("non_blocking"))

        result, run = self._prepare(op, args, kwargs, inputs, target or cards[0])
        ms = self._milliseconds(op, args, kwargs, inputs, result)
        if torch.cuda.is_current_stream_capturing():
            self.captured.append((run, ms))
        else:
            run()
            self.launch(card, ms)
            tracing.record(op, inputs, card, ms)
        return result

    def _check_devices(self, op, inputs, target, card, is_non_blocking):
        """Refuses tensors on different devices, and waits for the card where the host needs its values."""
        packet = op.overloadpacket
        places = {x.device for x in inputs if x.is_cuda or x.dim() or packet in _COPIES}
        if len(places) > 1 and packet not in _COPIES | _TAKES_CPU_INDICES:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {op} found {places}")
        crosses = packet in _COPIES and any(place and place.type == "cpu" for place in (*places, target))
        if packet in _READS_VALUES or (crosses and not is_non_blocking):
            torch.cuda.current_stream(card).synchronize()

    def _prepare(self, op, args, kwargs, inputs, device):
        """Returns the op's result, allocated, and a function that writes its values."""
        is_large = any(map(_is_large, inputs)) and op.overloadpacket not in _READS_VALUES
        if op._schema.is_mutable:
            result = kwargs.get("out", args[0]) if op._schema.returns else None
            if is_large:
                return result, partial(_fill, self._readable(result))
            return result, partial(_compute, op, *_mapped(_on_host, (args, kwargs)))

        if is_large or not inputs:
            template = self._meta_result(op, args, kwargs)
            is_large = is_large or any(map(_is_large, _tensors(template)))
        if not is_large:
            args, kwargs = _mapped(_on_host, (args, kwargs))
            template = _compute(op, args, kwargs)
        result = _mapped(lambda output: torch.empty_like(output, device=device), template)
        if is_large:
            return result, partial(_fill, self._readable(result))
        outputs = _mapped(_on_host, _tensors(result))
        if torch.cuda.is_current_stream_capturing():
            return result, partial(_compute_into, outputs, op, args, kwargs)
        return result, lambda: [output.copy_(values) for output, values in zip(outputs, _tensors(template))]

    def _readable(self, result):
        """The outputs whose values something may go on to read."""
        return [_on_host(output) for output in _tensors(result) if not (output.is_cuda and _is_large(output))]

    def _meta_result(self, op, args, kwargs):
        key = op, repr(_mapped(_layout, (args, kwargs)))
        if key not in self.meta_results:
            self.meta_results[key] = _compute(op, *_mapped(_on_meta, (args, kwargs)))
        return self.meta_results[key]

    def _milliseconds(self, op, args, kwargs, inputs, result):
        """The roofline's time."""
        seconds = sum(tensor.nbytes for tensor in {*inputs, *_tensors(result)}) / BYTES_PER_S
        if count_flops := flop_registry.get(op.overloadpacket):
            rate = FLOPS_PER_S.get(inputs[0].dtype, FLOPS_PER_S[torch.float32])
            seconds = max(seconds, count_flops(*args, **kwargs, out_val=result) / rate)
        return self.slowdown * max(1e3 * seconds, SHORTEST_KERNEL_MS)


def install(launch, slowdown):
    """`launch(card, ms)` queues a kernel on the clock."""
    kernels = Kernels(launch, slowdown)
    graph_type = torch.cuda.CUDAGraph
    begin_capture, launch_graph = graph_type.capture_begin, graph_type.replay

    def capture_begin(graph, *args, **kwargs):
        graph.kernels = kernels.captured = []
        begin_capture(graph, *args, **kwargs)

    def replay(graph):
        launch_graph(graph)
        with _disable_current_modes(), torch.no_grad():
            for run, _ in graph.kernels:
                run()
        launch(torch.cuda.current_device(), sum(ms for _, ms in graph.kernels))

    graph_type.capture_begin, graph_type.replay = capture_begin, replay
    for backend in "flash", "mem_efficient", "cudnn":  # these attention kernels have no CPU version
        getattr(torch.backends.cuda, f"enable_{backend}_sdp")(False)
    torch._C._set_only_lift_cpu_tensors(True)  # or `torch.tensor(..., device="cuda")` would bypass the mode
    tracing.install()
    kernels.__enter__()
