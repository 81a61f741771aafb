"""Builds and loads the libraries that replace CUDA's, and sets up the machine that they simulate."""

import ctypes
import glob
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path

HERE = Path(__file__).parent
_LIBRARIES = {"libcuda.so.1": "cuda.c", "libnvidia-ml.so.1": "nvml.c"}


class Machine(ctypes.Structure):
    """The struct in machine.h."""

    _fields_ = (
        ("memory_bytes", ctypes.c_size_t),
        ("installed_cards", ctypes.c_int),
        ("visible_cards", ctypes.c_int),
        ("capabilities", ctypes.c_int * 8),
        ("driver_version", ctypes.c_int),
        ("throttle_flags", ctypes.c_int),
        ("spills", ctypes.c_int),
        ("is_mig", ctypes.c_int),
        ("is_integrated", ctypes.c_int),
    )


def _torch_folder():
    return Path(find_spec("torch").origin).parent


def _header_folders():
    """NVIDIA's wheel of the runtime lacks the `crt` headers, which Triton's wheel has."""
    packages = _torch_folder().parent
    return [packages / "nvidia/cu13/include", packages / "triton/backends/nvidia/include"]


def why_unavailable():
    """The reason that the simulated GPU cannot run here, or None."""
    if sys.platform != "linux":
        return "the simulated GPU needs Linux"
    if not (run_path(str(_torch_folder() / "version.py"))["cuda"] or "").startswith("13."):
        return "the simulated GPU needs a torch that was built with CUDA 13"
    if not shutil.which("cc"):
        return "the simulated GPU needs a C compiler, cc"
    for header in "cuda_runtime_api.h", "crt/host_defines.h":
        if not any((folder / header).exists() for folder in _header_folders()):
            return f"the simulated GPU needs CUDA's header {header}"
    return None


def load():
    """Imports torch on top of the libraries. Symbols that are loaded first win over those of CUDA's own runtime."""
    assert "torch" not in sys.modules, "the simulated GPU must be loaded before torch"
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    includes = [f"-I{folder}" for folder in _header_folders()]
    with tempfile.TemporaryDirectory() as folder:
        for name, source in _LIBRARIES.items():
            built = f"{folder}/{name}"
            command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", *includes, HERE / source, "-o", built]
            subprocess.run(command, check=True)
            ctypes.CDLL(built, ctypes.RTLD_GLOBAL)
    import tests.support.simulated_gpu.kernels  # noqa: F401


def switch_on():
    """Sets the machine up from the environment. From here on, `cuda` tensors work and the clock is virtual."""
    from tests.support.simulated_gpu import kernels

    def setting(name, default):
        return os.environ.get(f"SIMULATED_GPU_{name}", default)

    cuda = ctypes.CDLL("libcuda.so.1")
    installed = [int(capability.replace(".", "")) for capability in setting("CARDS", "9.0").split(",")]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = installed if chosen is None else [installed[int(index)] for index in chosen.split(",") if index]
    major, minor = map(int, setting("DRIVER", "13.0").split("."))
    kind = setting("KIND", "")

    machine = Machine.in_dll(cuda, "machine")
    machine.memory_bytes = int(float(setting("GIB", 80)) * 2**30)
    machine.installed_cards, machine.visible_cards = len(installed), len(visible)
    machine.capabilities[: len(visible)] = visible
    machine.driver_version = 1000 * major + 10 * minor
    machine.throttle_flags = int(setting("THROTTLE", "0"), 0)
    machine.spills, machine.is_mig, machine.is_integrated = kind == "windows", kind == "mig", kind == "jetson"

    if cuda.cudaGetDeviceCount(ctypes.byref(ctypes.c_int())):
        return  # CUDA does not work on this machine, and work on the CPU needs the real clock
    cuda.read_clock_ms.restype = ctypes.c_double
    time.perf_counter = timeit.default_timer = lambda: cuda.read_clock_ms() / 1e3
    # The simulated host never waits for a core, so Linux's record of the real one's waits is hidden.
    real_glob = glob.glob
    glob.glob = lambda pattern, **options: [] if str(pattern).endswith("/schedstat") else real_glob(pattern, **options)
    kernels.install(lambda card, ms: cuda.launch(card, ctypes.c_double(ms)), float(setting("SLOWDOWN", 1)))
