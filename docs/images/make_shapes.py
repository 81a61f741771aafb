"""Runs `cnncalc shapes resnet50` in a terminal of 80 columns, and saves what it shows as shapes.svg."""

import io
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

ARGUMENTS = ["shapes", "resnet50"]
COLUMNS = 80


def terminal_output() -> str:
    screen, terminal = pty.openpty()
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    environment |= {"COLUMNS": str(COLUMNS), "TERM": "xterm-256color", "PYTHONUTF8": "1"}
    output = b""
    with subprocess.Popen([sys.executable, "-m", "cnncalc", *ARGUMENTS], stdout=terminal, env=environment) as process:
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the terminal has closed
            while chunk := os.read(screen, 4096):
                output += chunk
    if process.returncode:
        sys.exit(process.returncode)
    return output.decode().replace("\r\n", "\n").rstrip()


def main() -> None:
    console = Console(file=io.StringIO(), width=COLUMNS, record=True)
    console.print(Text.from_ansi(terminal_output()))
    svg = console.export_svg(title=" ".join(["cnncalc", *ARGUMENTS]), unique_id="terminal")
    offline = re.sub(r"\s*@font-face \{[^}]*\}", "", svg)
    Path(__file__).with_name("shapes.svg").write_text(offline, encoding="utf-8")


if __name__ == "__main__":
    main()
