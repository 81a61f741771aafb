"""Writing a file so that a failure never leaves half of one."""

import os
import shutil
from pathlib import Path

from cnncalc.errors import Error


def write_file(path: Path, content: str | bytes) -> None:
    """The old file stays whole until the new one is."""

    def write(where: Path) -> None:
        if isinstance(content, str):
            where.write_text(content, encoding="utf-8")
        else:
            where.write_bytes(content)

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
        raise Error(f"cannot write {path}: {problem.strerror}") from None
