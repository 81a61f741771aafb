"""PyTorch modules, read by recording the calls that their forward pass makes."""

import os
from typing import TYPE_CHECKING

from cnncalc.common.libraries import require

if TYPE_CHECKING:
    from torch import nn

    from cnncalc.readers.model import Model


def open_model(model: "str | os.PathLike[str] | nn.Module") -> "Model":
    require("torch")
    from cnncalc.readers.pytorch.model import TorchModel
    from cnncalc.readers.pytorch.sources import Live, open_source

    if isinstance(model, str | os.PathLike):
        return TorchModel(*open_source(os.fspath(model).strip()))
    return TorchModel(Live(model))
