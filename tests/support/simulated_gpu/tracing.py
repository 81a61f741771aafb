"""Puts the simulated kernels into torch.profiler's traces, as CUPTI does with real ones."""

import torch
from torch.autograd import DeviceType, profiler
from torch.autograd.profiler_util import FunctionEvent

_PREFIX = "simulated kernel|"


def record(op, inputs, card, ms):
    """Leaves an empty range in the trace, whose name describes the kernel."""
    if torch.autograd._profiler_enabled():
        suffix = "_fp16" if inputs and inputs[0].dtype == torch.float16 else ""
        with profiler.record_function(f"{_PREFIX}{op.overloadpacket.__name__}{suffix}|{card}|{ms}"):
            pass


def _with_kernels(events):
    for event in events:
        yield event
        if not event.name.startswith(_PREFIX):
            continue
        _, name, card, ms = event.name.split("|")
        start, end, microseconds = event.time_range.start, event.time_range.end, 1e3 * float(ms)
        # As in torch 2.13, an event for the tracer's own overhead has the id of its op, and so gets its kernels too.
        overhead = FunctionEvent(event.id, "Command Buffer Full", event.thread, start, end, use_device="cuda", stack=[])
        for carrier in event, overhead:
            carrier.append_kernel(name, int(card), microseconds)
        yield overhead
        on_card = {"use_device": "cuda", "device_type": DeviceType.CUDA, "stack": []}
        yield FunctionEvent(event.id, name, event.thread, end, end + microseconds, **on_card)


def install():
    supported = torch.autograd._supported_activities() | {profiler.ProfilerActivity.CUDA}
    torch.autograd._supported_activities = profiler._supported_activities = lambda: supported
    parse = profiler.profile._parse_kineto_results
    profiler.profile._parse_kineto_results = lambda *args, **kwargs: list(_with_kernels(parse(*args, **kwargs)))
