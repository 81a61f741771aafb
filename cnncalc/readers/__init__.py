"""Models in other formats, each read into the same graph. A reader is imported only when its format turns up."""

import os
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnncalc.errors import Error
from cnncalc.spec.cli_values import read_value
from cnncalc.spec.values import Value

if TYPE_CHECKING:
    from cnncalc.readers.model import Model

_PYTHON_NAME = re.compile(
    r"(?:torchvision|timm):.*|(?:[^()]+\.py|[\w.]+(?<!\.yaml)(?<!\.yml)(?<!\.json)):[\w.]*\s*(?:\(.*\))?|.+\.py",
    re.DOTALL,
)
_READERS_BY_SUFFIX = {".onnx": "onnx", ".keras": "keras", ".h5": "keras", ".hdf5": "keras"}
_KERAS_FOLDER_SIGNS = ("model.weights.h5", "saved_model.pb")
_PICKLES = (".pt", ".pth", ".ckpt", ".pkl", ".bin", ".safetensors")


class Example(tuple[int, ...]):
    """A tensor given as an input. To every reader but PyTorch's, it is its shape without the batch."""

    tensor: Any

    @staticmethod
    def of(tensor: Any) -> "Example":
        example = Example(tensor.shape[1:])
        example.tensor = tensor
        return example


def read_examples(input: object) -> dict[str | None, Value]:
    """A tensor, tensors in the order of the inputs, or tensors by name. Empty if the input holds none."""
    torch = sys.modules.get("torch")
    given: Mapping[Any, Any] = {None: input}
    if isinstance(input, Mapping):
        given = input
    elif isinstance(input, list | tuple):
        given = dict(enumerate(input)) if len(input) != 1 else {None: input[0]}
    for key, value in given.items():
        if not (torch and torch.is_tensor(value)) and _holds_array(value):
            raise Error(
                f"the input{'' if key is None else f' {key!r}'} must be one PyTorch tensor or a shape, "
                f"but its type is {type(value).__name__}",
                "if forward takes a list or a dict of tensors, wrap it in a module that takes them one by one",
            )
    if not (torch and any(map(torch.is_tensor, given.values()))):
        return {}
    return {
        None if key is None else str(key): Example.of(value) if torch.is_tensor(value) else read_value(value)
        for key, value in given.items()
    }


def _holds_array(value: object, depth: int = 4) -> bool:
    if isinstance(value, Mapping | list | tuple):
        parts = value.values() if isinstance(value, Mapping) else value
        return depth > 0 and any(_holds_array(part, depth - 1) for part in parts)
    return bool(getattr(value, "ndim", 0))


def open_foreign(model: object) -> "Model | None":
    """None for a spec, or for a name from the zoo."""
    reader = _choose_reader(model)
    if reader is None:
        return None
    opened: Model = import_module(f"cnncalc.readers.{reader}").open_model(model)
    return opened


def _choose_reader(model: object) -> str | None:
    if not isinstance(model, str | os.PathLike):
        # A Keras model comes first, since on the torch backend it is an nn.Module too.
        if hasattr(model, "to_json") and hasattr(model, "layers"):
            return "keras"
        return "pytorch" if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module) else None
    text = os.fspath(model).strip()
    if _PYTHON_NAME.fullmatch(text):
        return "pytorch"
    if os.path.isdir(text) and any(os.path.isfile(os.path.join(text, name)) for name in _KERAS_FOLDER_SIGNS):
        return "keras"
    suffix = Path(text).suffix.lower()
    if suffix in _PICKLES:
        raise Error(
            f"{text} holds weights, or a pickle that could run any code, so it is never opened",
            "name the model's code instead: models.py:Net, torchvision:resnet50 or timm:convnext_tiny",
        )
    return "keras" if suffix == ".json" and _is_keras_json(Path(text)) else _READERS_BY_SUFFIX.get(suffix)


def _is_keras_json(path: Path) -> bool:
    """Keras writes `class_name` as a top-level key, which no spec has. Whatever else is wrong, a reader reports."""
    import json

    try:
        with path.open("rb") as file:
            start = file.read(2**21)
    except (OSError, ValueError):
        return False
    try:
        return "class_name" in json.loads(start)
    except (ValueError, TypeError, RecursionError):  # too long to read here, or cut short
        return '"class_name' in start.decode(json.detect_encoding(start), errors="replace")
