"""Writing a file so that nothing is lost: not the model that was read, nor the old file if writing fails."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path

from cnncalc.errors import Error, MachineError


def check_writable(path: Path, models: Iterable[object] = (), option: str = "-o") -> None:
    """`models` are as the user named them, or the paths of files that they were read from."""
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        reason = "it is a folder" if os.path.isdir(path) else "its folder does not exist"
        raise Error(f"cannot write {path}: {reason}")
    is_replaced = os.path.isfile(path) or not os.path.exists(path)
    if is_replaced and not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        raise Error(f"cannot write {path}: its folder is not writable")
    if os.path.isfile(path) and any(_is_read_from(model, path) for model in models):
        raise Error(f"{option} would overwrite {path}, which the model is read from", "choose another name")


def _is_read_from(model: object, path: Path) -> bool:
    if model == "-":
        return sys.stdin is sys.__stdin__ and os.path.samestat(os.fstat(0), path.stat())
    if not isinstance(model, str | os.PathLike):
        return False
    bare = os.fspath(model).partition("(")[0].strip()
    files = model, bare, bare.rpartition(":")[0]
    return any(os.path.isfile(file) and os.path.samefile(file, path) for file in files)


def write_file(path: Path, content: str | bytes | Iterable[str]) -> None:
    """The old file stays whole until the new one is."""

    def write(where: Path) -> None:
        with where.open("wb") as file:
            pieces = [content] if isinstance(content, str | bytes) else content
            file.writelines(piece if isinstance(piece, bytes) else piece.encode(errors="replace") for piece in pieces)

    target = path.resolve()
    draft = target.with_name(f".{target.name[:100]}.{os.getpid()}.tmp")
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
            write(path)
            return
        try:
            write(draft)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as problem:
        fault = MachineError if problem.errno == errno.ENOSPC else Error
        raise fault(f"cannot write {path}: {problem.strerror}") from None
