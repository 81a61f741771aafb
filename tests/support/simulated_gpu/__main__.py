import sys

from tests.support import simulated_gpu
from tests.support.simulated_gpu.machine import load, why_unavailable
from tests.support.simulated_gpu.processes import run_command

if sys.argv[1:] in ([], ["-h"], ["--help"]):
    print(simulated_gpu.__doc__)
elif reason := why_unavailable():
    print(reason, file=sys.stderr)
    sys.exit(3)
else:
    load()
    run_command(sys.argv[1:])
