"""A simulated GPU, which shows that the CUDA code runs. None of its figures says anything about a real card.

    python -m tests.support.simulated_gpu profile --device cuda    # a cnncalc command
    python -m tests.support.simulated_gpu -m pytest -m cuda        # a module, a script.py, or -c CODE

PyTorch's own allocator, events, streams, graphs, autocast and GradScaler run on it, and cnncalc is not patched.
`time.perf_counter` is a virtual clock that only CUDA calls move, so a busy machine changes no figure.

These environment variables describe the machine, and CUDA_VISIBLE_DEVICES works as usual:

    SIMULATED_GPU_CARDS     the compute capability of each card, such as 9.0,7.5 (default 9.0)
    SIMULATED_GPU_GIB       the memory of each card (default 80)
    SIMULATED_GPU_DRIVER    the newest CUDA that the driver supports (default 13.0)
    SIMULATED_GPU_SLOWDOWN  a factor on the time of every kernel (default 1)
    SIMULATED_GPU_THROTTLE  NVML's flags for throttled clocks, such as 0x4
    SIMULATED_GPU_KIND      windows: allocations that do not fit succeed
                            mig: NVML refuses to answer about the card
                            jetson: the card shares the host's memory, and reports none of it as free
"""
