"""Finding a model in the user's own file or package."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from glob import escape, glob
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from cnncalc.common.text import either, shorten
from cnncalc.errors import Error, suggest
from cnncalc.readers.pytorch.failures import blaming_the_code
from cnncalc.readers.pytorch.instances import aside

_MODEL_LIBRARIES = ("torchvision", "timm", "models", "create_model", "get_model", "from_config", "from_pretrained")
_SCRIPT_STEPS = ("main", "train", "test", "eval", "run")


@contextmanager
def _importing(place: str, folder: Path) -> Iterator[None]:
    """The folder stays on the path, as a script's does, for what the code imports only as it runs."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    arguments, sys.argv = sys.argv, [place]  # a script that parses its options must not see ours
    try:
        with blaming_the_code(f"importing {place}"), aside():
            yield
    finally:
        sys.argv = arguments


def _import_module(place: str) -> ModuleType:
    with _importing(place, Path.cwd()):
        try:
            return import_module(place)
        except ModuleNotFoundError as missing:
            if not f"{place}.".startswith(f"{missing.name}."):
                raise
    help = suggest(place, ["torchvision", "timm"], "name a file as models.py:Net, or a module that Python can import")
    raise Error(f"there is no Python module named '{shorten(place)}'", help)


def _import_file(place: str) -> ModuleType:
    path = Path(place).absolute()
    if not os.path.isfile(path):
        siblings = glob(os.path.join(escape(os.path.dirname(place)), "*.py"))
        help = suggest(place, siblings, "name a file and a class in it: models.py:Net")
        raise Error(f"there is no file {shorten(place, 200)}", help)
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists() or folder == folder.parent)
    package = ".".join(path.parent.relative_to(root).parts)
    # A name of its own, so that models.py neither hides nor is hidden by another module called models.
    name = f"{package}{'.' * bool(package)}_cnncalc_{abs(hash(path))}_{path.stem.replace('.', '_')}"
    spec = spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    if package and str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    with _importing(place, root):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))  # a cached .pyc can miss an edit just made
    return module


def _is_module(value: Any) -> bool:
    return isinstance(value, nn.Module) or (isinstance(value, type) and issubclass(value, nn.Module))


def _may_be_model(value: Any) -> bool:
    """A module, its class, or a function that says it returns one or that names something to build one with."""
    if not inspect.isfunction(value):
        return _is_module(value)
    if "return" in value.__annotations__:
        returned = value.__annotations__["return"]
        if not isinstance(returned, str):
            return _is_module(returned)
        names = {returned.rpartition(".")[2]}
    elif value.__name__.startswith(_SCRIPT_STEPS):
        return False
    else:
        names = set(value.__code__.co_names) - {"Module"}
    return any(
        name in _MODEL_LIBRARIES or _is_module(value.__globals__.get(name, vars(nn).get(name))) for name in names
    )


def find_model(place: str, attribute: str) -> Any:
    module = _import_file(place) if place.endswith(".py") else _import_module(place)
    own = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, nn.Module) or (callable(value) and getattr(value, "__module__", "") == module.__name__)
    }
    if not attribute:
        named = [f"{place}:{name}" for name, value in own.items() if name[0] != "_" and _may_be_model(value)][:8]
        raise Error(f"{place} needs the name of a model in it", f"write {either(named or [f'{place}:Net'])}")
    found: Any = module
    for part in attribute.split("."):
        if not hasattr(found, part):
            choices = own if found is module and own else dir(found)
            raise Error(
                f"{place} has no '{shorten(attribute)}'", suggest(part, choices, None if own else "check its name")
            )
        found = getattr(found, part)
    if not callable(found):
        raise Error(f"{attribute} in {place} is a {type(found).__name__}", "name a module, its class or a factory")
    return found
