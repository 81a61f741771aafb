"""Finds the config in a saved model. The weights are never read."""

import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from cnncalc.errors import Error, LimitError, MachineError, suggest
from cnncalc.text import shorten

MAX_CONFIG_BYTES = 32 * 2**20

_HDF5, _ZIP = b"\x89HDF\r\n\x1a\n", b"PK"
_SAVE_AGAIN = "save it again with model.save('model.keras')"


class SavedModel(NamedTuple):
    config: Any
    version: object  # of Keras, where the file gives it apart from the config


def read_file(path: Path) -> SavedModel:
    """Goes by the content, since Keras 2 wrote HDF5 under any extension."""
    try:
        if (path / "config.json").is_file():  # saved with zipped=False
            path /= "config.json"
        with path.open("rb") as file:
            start = file.read(len(_HDF5))
            if path.suffix.lower() == ".json":
                return SavedModel(_parse(start + file.read(MAX_CONFIG_BYTES), path), None)
    except (OSError, ValueError) as error:
        siblings = map(str, path.parent.glob("*.*")) if os.path.isdir(path.parent) else ()
        help = None if os.path.exists(path) else suggest(str(path), siblings, "check the path")
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}", help) from None
    if start == _HDF5:
        return _read_hdf5(path)
    if start.startswith(_ZIP):
        return _read_archive(path)
    problem = "it is neither a zip archive nor an HDF5 file" if start else "it is empty"
    raise Error(f"{path} is not a Keras model: {problem}", "give a file from model.save() or model.to_json()")


def _check_size(size: int, path: Path) -> None:
    if size > MAX_CONFIG_BYTES:
        raise LimitError(
            f"the config in {path} is larger than {MAX_CONFIG_BYTES // 2**20} MiB, which is the limit",
            "that of a real model takes a few MiB at most; check where the file came from",
        )


def _parse(text: str | bytes, path: Path) -> Any:
    _check_size(len(text), path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"the config in {path} is cut short or is not JSON: {error}", _SAVE_AGAIN) from None


def _read_archive(path: Path) -> SavedModel:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "config.json" not in names:
                raise Error(f"{path} is not a Keras model: the archive has no config.json", _SAVE_AGAIN)
            metadata = _read_member(archive, "metadata.json", path) if "metadata.json" in names else None
            version = metadata.get("keras_version") if isinstance(metadata, dict) else None
            return SavedModel(_read_member(archive, "config.json", path), version)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, RuntimeError, ValueError, OverflowError):
        raise Error(f"{path} is cut short or damaged: the archive cannot be opened", _SAVE_AGAIN) from None


def _read_member(archive: zipfile.ZipFile, name: str, path: Path) -> Any:
    member = archive.getinfo(name)
    _check_size(member.file_size, path)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others unpack without a bound
        raise Error(f"{path} is compressed in a way that Keras does not use", _SAVE_AGAIN)
    with archive.open(member) as file:
        return _parse(file.read(MAX_CONFIG_BYTES + 1), path)


def _read_hdf5(path: Path) -> SavedModel:
    try:
        import h5py
    except ImportError:
        raise MachineError(
            f"reading {path} needs h5py, which is not installed",
            'install the keras extra; from a clone: pip install ".[keras]"',
        ) from None
    try:
        with h5py.File(path, "r") as file:
            config, version = file.attrs.get("model_config"), file.attrs.get("keras_version")
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError, MemoryError) as error:
        raise Error(f"{path} is cut short or damaged: {shorten(str(error), 120)}", _SAVE_AGAIN) from None
    if not isinstance(config, str | bytes):
        raise Error(
            f"{path} has no model in it, only weights or other data",
            "save the whole model with model.save(), or its layers with model.to_json()",
        )
    return SavedModel(_parse(config, path), version.decode("latin-1") if isinstance(version, bytes) else version)
