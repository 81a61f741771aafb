"""Modules for the ops that torch.nn has none for, loaded from the source that an export copies."""

import linecache

from cnncalc.writers.python.helpers import helpers

_FILE = "<cnncalc layers>"
_IMPORTS = "import torch\nfrom torch import Tensor, nn\nfrom torch.nn import functional as F"
_SOURCE = "\n\n\n".join([_IMPORTS, *helpers().values()]) + "\n"

linecache.cache[_FILE] = len(_SOURCE), None, _SOURCE.splitlines(keepends=True), _FILE  # so that tracebacks show it
exec(compile(_SOURCE, _FILE, "exec"), globals())  # as members of this module, the classes can be pickled
