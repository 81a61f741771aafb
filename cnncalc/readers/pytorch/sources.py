"""Where a module comes from: the caller, torchvision, timm or the user's code."""

import ast
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from cnncalc.errors import Error, require, suggest, unknown
from cnncalc.graph.tensor import Shape
from cnncalc.readers.pytorch.failures import blaming_the_code
from cnncalc.readers.pytorch.instances import aside, construct, private_copy, unwrap
from cnncalc.spec.typed import read_value
from cnncalc.spec.values import Keywords, Value
from cnncalc.text import either, shorten

Arguments = dict[str, Any]

_BARE_SIZE = re.compile(r"(\binput\s*=\s*)(\d+(?:x\d+)+)")
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_DOWNLOADS = ("pretrained", "pretrained_backbone", "weights", "weights_backbone", "checkpoint_path")

_MODEL_LIBRARIES = ("torchvision", "timm", "models", "create_model", "get_model", "from_config", "from_pretrained")
_SCRIPT_STEPS = ("main", "train", "test", "eval", "run")


class Source:
    name: str

    def make(self, arguments: Arguments, weightless: bool) -> nn.Module:
        """With `weightless`, a module that must be left as it is; without, a private one with real values."""
        raise NotImplementedError

    def build(self, arguments: Arguments) -> nn.Module:
        """The module for the caller to keep."""
        raise NotImplementedError

    def parameter_name(self, name: str, value: Any) -> str:
        """What the constructor calls an argument. Raises an Error if it has none such."""
        raise Error(f"{self.name} has no argument '{name}'", "it is built already; name its class or factory instead")

    def default_input(self, module: nn.Module, arguments: Arguments) -> Shape | None:
        return None

    def fitting(self, module: nn.Module, shape: Shape) -> Arguments:
        """The arguments that build the model for another input."""
        return {}


class Live(Source):
    def __init__(self, module: nn.Module, name: str | None = None) -> None:
        self.original = module
        self.module = unwrap(module)
        self.name = name or type(self.module).__name__

    def make(self, arguments: Arguments, weightless: bool) -> nn.Module:
        if weightless:
            return self.module
        with blaming_the_code(f"copying {self.name}", "name its class or factory, as models.py:Net"), aside():
            return private_copy(self.module)

    def build(self, arguments: Arguments) -> nn.Module:
        return self.original


class Factory(Source):
    def __init__(self, name: str, factory: Callable[..., Any], positional: tuple[Any, ...] = ()) -> None:
        self.name = name
        self.factory = partial(factory, *positional)

    def make(self, arguments: Arguments, weightless: bool) -> nn.Module:
        module = self._call(arguments, partial(construct, weightless=weightless))
        # A factory may hand out a module that it keeps, or one that it put on another device.
        return unwrap(module) if weightless else Live(module, self.name).make({}, weightless)

    def build(self, arguments: Arguments) -> nn.Module:
        return self._call(arguments, lambda factory: factory())

    def _call(self, arguments: Arguments, run: Callable[[Callable[[], Any]], Any]) -> nn.Module:
        head = self.name.partition("(")[0]
        with blaming_the_code(f"building {self.name}", f'its arguments go in brackets: "{head}(KEY=VALUE)"'):
            module = run(partial(self.factory, **arguments))
        if not isinstance(module, nn.Module):
            raise Error(f"{self.name} gives {type(module).__name__}, not a module", "it must return an nn.Module")
        return module

    def parameter_name(self, name: str, value: Any) -> str:
        with blaming_the_code(f"building {self.name}"):
            parameters = inspect.signature(self.factory).parameters.values()
        known = [found.name for found in parameters if found.kind in (found.POSITIONAL_OR_KEYWORD, found.KEYWORD_ONLY)]
        if name in known or (name != "input" and any(found.kind == found.VAR_KEYWORD for found in parameters)):
            return name
        raise Error(f"{self.name} has no argument '{name}'", suggest(name, known))


class Library(Factory):
    """A library's builders take any keyword, so only building tells which they know."""

    def parameter_name(self, name: str, value: Any) -> str:
        name = "num_classes" if name == "classes" else super().parameter_name(name, value)
        try:
            self.make({name: value}, weightless=True)
        except Error as error:
            if f"unexpected keyword argument '{name}'" in error.message:
                raise Error(f"{self.name} has no argument '{name}'", "see its library's documentation") from None
        return name

    def make(self, arguments: Arguments, weightless: bool) -> nn.Module:
        return self._call(arguments, partial(construct, weightless=weightless))

    def _call(self, arguments: Arguments, run: Callable[[Callable[[], Any]], Any]) -> nn.Module:
        for name in filter(arguments.get, _DOWNLOADS):
            raise Error(f"{name}={arguments[name]!r} would load weights", "leave it out: no count depends on them")
        return super()._call(arguments, run)


class Torchvision(Library):
    def __init__(self, name: str, model: str) -> None:
        from torchvision import models

        if model.lower() not in models.list_models():
            raise unknown("torchvision model", model, models.list_models(), "torchvision.models.list_models() has them")
        builder = models.get_model_builder(model)
        if "weights_backbone" in inspect.signature(builder).parameters:
            builder = partial(builder, weights_backbone=None)
        super().__init__(name, builder)
        self.weights = models.get_model_weights(model)

    def default_input(self, module: nn.Module, arguments: Arguments) -> Shape | None:
        """That of the first weights published, since later ones were tuned at other sizes."""
        preset = next(iter(self.weights)).transforms()
        crop: list[int] = getattr(preset, "crop_size", [])
        if len(crop) == 1 and not hasattr(module, "image_size"):
            return (3, crop[0], crop[0])
        return (3, 16, *crop) if len(crop) == 2 else None

    def fitting(self, module: nn.Module, shape: Shape) -> Arguments:
        return {"image_size": shape[-1]} if hasattr(module, "image_size") else {}


class Timm(Library):
    def __init__(self, name: str, model: str) -> None:
        timm = import_module("timm")
        if ":" in model or not timm.is_model(model):
            raise unknown("timm model", model, timm.list_models(), "timm.list_models() has them")
        super().__init__(name, partial(timm.create_model, model))

    def default_input(self, module: nn.Module, arguments: Arguments) -> Shape | None:
        channels, *sizes = getattr(module, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
        size = arguments.get("img_size") or sizes
        return (arguments.get("in_chans", channels), *((size, size) if isinstance(size, int) else size))

    def fitting(self, module: nn.Module, shape: Shape) -> Arguments:
        config = getattr(module, "pretrained_cfg", {})
        channels, *sizes = config.get("input_size", shape)
        found: Arguments = {"in_chans": shape[0]} if shape[0] != channels else {}
        if config.get("fixed_input_size") and list(shape[1:]) != sizes:
            found["img_size"] = shape[1] if shape[1] == shape[-1] else shape[1:]
        return found if len(shape) == 3 else {}


def open_source(text: str) -> tuple[Source, Arguments, Value]:
    """The source that a name stands for, the arguments that it states, and its input if it states one."""
    head, positional, arguments = _read_call(text)
    input = read_value(arguments.pop("input")) if "input" in arguments else None
    library, _, model = head.partition(":")
    source: Source
    if library in ("torchvision", "timm"):
        require(library)
        if positional:
            raise Error(f"the arguments of {head} need names", f'for example, "{head}(num_classes=10)"')
        source = (Timm if library == "timm" else Torchvision)(text, model.strip())
        arguments = {"num_classes" if name == "classes" else name: value for name, value in arguments.items()}
        return source, arguments, input
    place, _, attribute = (head, "", "") if head.endswith(".py") else head.rpartition(":")
    name = text.replace(place, Path(place).name, 1)
    found = _find(_import(place), place, attribute)
    if not isinstance(found, nn.Module):
        return Factory(name, found, positional), arguments, input
    if positional or arguments:
        raise Error(f"{head} is built already, so it takes no arguments", "name its class or factory instead")
    return Live(found, name), {}, input


def as_python(value: Value) -> Any:
    if isinstance(value, Keywords):
        return {key: as_python(part) for key, part in value}
    if isinstance(value, tuple):
        return tuple(map(as_python, value))
    return float(value) if isinstance(value, Fraction) else value


def _read_call(text: str) -> tuple[str, tuple[Any, ...], Arguments]:
    head, bracket, rest = text.partition("(")
    if not bracket or text.endswith(".py"):
        return text, (), {}
    help = "arguments are Python literals, such as (width=2, sizes=[3, 5], act='gelu')"
    try:
        call = ast.parse("f(" + _BARE_SIZE.sub(r"\1'\2'", rest), mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            arguments = {keyword.arg: _literal(keyword.value) for keyword in call.keywords if keyword.arg}
            if len(arguments) == len(call.keywords):
                return head.strip(), tuple(map(_literal, call.args)), arguments
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise Error(f"cannot read the arguments of {shorten(text)}", help)


def _literal(node: ast.expr) -> Any:
    """A bare word is a string, as in a spec."""
    return _WORDS.get(node.id, node.id) if isinstance(node, ast.Name) else ast.literal_eval(node)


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


def _import(place: str) -> ModuleType:
    if not place.endswith(".py"):
        with _importing(place, Path.cwd()):
            try:
                return import_module(place)
            except ModuleNotFoundError as missing:
                if not f"{place}.".startswith(f"{missing.name}."):
                    raise
        help = suggest(
            place, ["torchvision", "timm"], "name a file as models.py:Net, or a module that Python can import"
        )
        raise Error(f"there is no Python module named '{shorten(place)}'", help)
    path = Path(place).absolute()
    if not path.is_file():
        siblings = (str(other) for other in Path(place).parent.glob("*.py"))
        raise Error(
            f"there is no file {place}", suggest(place, siblings, "name a file and a class in it: models.py:Net")
        )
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


def _find(module: ModuleType, place: str, attribute: str) -> Any:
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
