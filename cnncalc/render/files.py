"""Writing a file so that a failure never leaves half of one."""

import errno
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from cnncalc.errors import Error, MachineError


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
