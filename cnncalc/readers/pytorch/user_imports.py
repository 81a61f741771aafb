"""A private set of imported modules for each Python model.

Two models may each import a different `blocks.py`, and a file may be edited between two readings. So the user's
modules are in `sys.modules` only while that model's code runs, and the calling program's are put back afterwards.
Installed libraries are imported as usual, once for the whole process.
"""

import builtins
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from functools import cache
from importlib import invalidate_caches
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from itertools import count
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, ClassVar, Self

from cnncalc.common.revision import Checkout

# These are never imported twice, even where they are installed from a source folder.
_ALWAYS_SHARED = sys.stdlib_module_names | {"__main__", "cnncalc", "torch", "torchvision", "timm", "numpy"}
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(os.__file__).parent

_UNIQUE_PREFIX = "_cnncalc_"

_serials = count(1)
_extensions: dict[str, ModuleType] = {}  # by real path


@cache
def _is_installed(path: str) -> bool:
    return not _LIBRARY_FOLDERS.isdisjoint(Path(path).parts) or Path(path).is_relative_to(_STANDARD_LIBRARY)


def _locations(spec: ModuleSpec) -> list[str]:
    """A module's file, or a namespace package's folders."""
    if spec.has_location and spec.origin:
        return [spec.origin]
    return list(filter(os.path.isdir, spec.submodule_search_locations or ()))


def _is_users(spec: ModuleSpec) -> bool:
    return not all(map(_is_installed, _locations(spec)))


def _source_spec(name: str, modules: dict[str, ModuleType]) -> ModuleSpec | None:
    """A new spec for a module that was loaded from a source file, which may not be on `sys.path`."""
    loader = getattr(getattr(modules.get(name), "__spec__", None), "loader", None)
    return spec_from_file_location(name, loader.path) if isinstance(loader, SourceFileLoader) else None


class SourceLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, imports: "UserImports") -> None:
        super().__init__(name, path)
        self.imports = imports

    def get_code(self, fullname: str) -> CodeType:
        """Skips the .pyc file, which misses an edit that keeps the size and the second of the last one."""
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        self.imports.files[Path(self.path).absolute()] = None
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self.imports.run_import}
        super().exec_module(module)


class _ExtensionLoader(ExtensionFileLoader):
    """A C extension cannot be initialised twice in one process, so all models share the first copy."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _extensions.get(os.path.realpath(self.path)) or super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        if (path := os.path.realpath(self.path)) not in _extensions:
            super().exec_module(module)
            _extensions[path] = module


class UserImports:
    """Within `with imports:`, Python imports this model's modules. Entering costs a few dictionary updates."""

    _stack: ClassVar[list["UserImports"]] = []  # those that were entered, the innermost last

    def __init__(self, first_folder: Path, last_folders: Sequence[Path] = ()) -> None:
        invalidate_caches()  # a file may be newer than the cached listing of its folder
        self.checkout = Checkout.current
        self.working_folder = Path.cwd()
        checkout = self.checkout
        inherited = [checkout.redirect(entry) if checkout and not _is_installed(entry) else entry for entry in sys.path]
        self.path = [str(first_folder), *inherited, *map(str, last_folders)]
        self.modules: dict[str, ModuleType] = {}
        self.files: dict[Path, None] = {}  # in the order of import
        self.names: set[str] = set()  # of the modules to take out of sys.modules on entry and on exit
        self._is_private: dict[str, bool] = {}  # by top-level name
        self._modules_seen = 0
        self._displaced: dict[str, ModuleType] = {}

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __enter__(self) -> None:
        self._stack.append(self)
        if self._stack[-2:-1] != [self]:
            if len(self._stack) > 1:
                self._stack[-2]._uninstall()
            self._install()

    def __exit__(self, *exception: object) -> None:
        self._stack.pop()
        if self._stack[-1:] != [self]:
            self._uninstall()
            if self._stack:
                self._stack[-1]._install()

    @contextmanager
    def running(self) -> Iterator[None]:
        """As `with imports:`, and in the folder that the model was opened from, where its data files are."""
        with self, chdir(self.working_folder) if self.working_folder.exists() else nullcontext():
            yield
            self.working_folder = Path.cwd()  # the code may have changed it, or added relative paths
            sys.path[:] = [os.path.abspath(entry) if os.path.isdir(entry) else entry for entry in sys.path]

    def run_import(self, *args: Any, **kwargs: Any) -> ModuleType:
        """The `__import__` of the user's modules, so that an import statement works whenever it runs."""
        with self:
            return builtins.__import__(*args, **kwargs)

    def _install(self) -> None:
        self._callers_path, sys.path = sys.path, self.path
        if len(sys.modules) != self._modules_seen:
            self._note_callers_modules()
        self._displaced = self._take_out()
        sys.modules.update(self.modules)
        sys.meta_path.insert(0, self)

    def _uninstall(self) -> None:
        sys.meta_path.remove(self)
        self.modules = self._take_out()
        sys.modules.update(self._displaced)
        self.path, sys.path = sys.path, self._callers_path
        self._modules_seen = len(sys.modules)

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self.names if name in sys.modules}

    def _note_callers_modules(self) -> None:
        """Finds the loaded modules that this model must import afresh."""
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            if package not in self._is_private:
                is_shared = package in _ALWAYS_SHARED or package.startswith(_UNIQUE_PREFIX)
                spec = None if is_shared else self._search(package, None) or _source_spec(package, sys.modules)
                self._is_private[package] = spec is not None and _is_users(spec)
            if self._is_private[package]:
                spec = getattr(module, "__spec__", None)
                if spec and isinstance(spec.loader, ExtensionFileLoader):
                    _extensions.setdefault(os.path.realpath(spec.loader.path), module)
                self.names.add(name)

    def _search(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package in _ALWAYS_SHARED:
            return None
        spec = self._search(name, path) or _source_spec(name, self._displaced)
        if not spec or not (_is_users(spec) or package in self.names):
            return spec
        if self.checkout and _is_users(spec):
            spec = self._at_revision(spec, self.checkout)
        self.names.add(name)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = SourceLoader(name, spec.loader.path, self)
        elif isinstance(spec.loader, ExtensionFileLoader):
            self.files[Path(spec.loader.path).absolute()] = None
            spec.loader = _ExtensionLoader(name, spec.loader.path)
        return spec

    def _at_revision(self, spec: ModuleSpec, checkout: Checkout) -> ModuleSpec:
        """An editable install, or a path that the code adds, can lead back to the work tree."""
        is_regular_package = spec.has_location and spec.submodule_search_locations is not None
        places = [Path(place).parent if is_regular_package else Path(place) for place in _locations(spec)]
        folders = [str(place.parent) for place in places]
        if (redirected := list(map(checkout.redirect, folders))) == folders:
            return spec
        if not (older := PathFinder.find_spec(spec.name, redirected)):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return older

    def publish(self, under_real_names: bool = False) -> None:
        """Leaves the modules in `sys.modules` for good, where pickle and torch.compile look them up by name.

        They get names that no other module has, unless their real ones are asked for and are free.
        """
        if under_real_names and not self.modules.keys() & sys.modules.keys():
            sys.modules.update(self.modules)
            return
        for name, module in self.modules.items():
            if isinstance(getattr(module, "__loader__", None), SourceLoader) and module.__name__ == name:
                module.__name__ = unique_name(name)
                sys.modules[module.__name__] = module
                for value in vars(module).values():
                    if isinstance(value, type | FunctionType) and value.__module__ == name:
                        value.__module__ = module.__name__


def unique_name(name: str) -> str:
    return f"{_UNIQUE_PREFIX}{next(_serials)}_{name.replace('.', '_')}"
