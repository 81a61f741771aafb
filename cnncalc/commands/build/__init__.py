"""`cnncalc.build`."""

from typing import TYPE_CHECKING

from cnncalc.analysis.cost import count
from cnncalc.analysis.footprint import FULL
from cnncalc.common.libraries import reporting_broken_libraries, require_torch
from cnncalc.resolve import ArgsLike, InputLike, ModelLike, resolve

if TYPE_CHECKING:
    from torch import nn


@reporting_broken_libraries()
def build(model: ModelLike, input: InputLike = None, args: ArgsLike = None) -> "nn.Module":
    """A trainable, He-initialised module with submodules named as the layers are. A PyTorch model gives its own."""
    resolved = resolve(model, input, args)
    if resolved.torch_model:
        return resolved.torch_model.module()
    graph = resolved.graph()
    require_torch()
    from cnncalc.runtime.build import exact_network
    from cnncalc.runtime.device import Cpu, explaining_refusals, require_memory

    with explaining_refusals(f"build {graph.name}", "cnncalc.analyze gives its figures without building it"):
        require_memory(Cpu(), FULL * count(graph).totals.params)
        return exact_network(graph)
