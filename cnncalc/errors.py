"""The exceptions that cnncalc raises, and how they read."""

from collections.abc import Iterable
from typing import NamedTuple

from cnncalc.common.text import either, shorten

OUT_OF_MEMORY = "out of memory"


class Location(NamedTuple):
    file: str
    line: int  # counts from 1
    text: str


class Error(Exception):
    """Something is wrong with the input: what, where, and how to mend it."""

    exit_status = 2

    def __init__(self, message: str, help: str | None = None, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.help = help
        self.location = location
        self.layer: str | None = None
        self.caller: Location | None = None  # the outermost line that led to `location`

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            file, line, text = self.location
            lines.append(f"  --> {file}:{line}" + (f" ({self.layer})" if self.layer else ""))
            lines.append(f"{line} | {shorten(text, 200)}")
            if self.caller and self.caller != self.location:
                file, line, text = self.caller
                lines.append(f"note: reached from {file}:{line}: {shorten(text.strip(), 200)}")
        elif self.layer:
            lines.append(f"  --> {self.layer}")
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)


class SizeError(Error):
    """Sizes clash, and might not at another input size."""


class NotFoundError(Error):
    """The Python module, factory or variant that was named does not exist."""


class LimitError(Error):
    """The input is past one of the stated limits."""


class MachineError(Error):
    """The input is fine, but this machine cannot run it."""

    exit_status = 3


def suggest(word: str, known: Iterable[str], otherwise: str | None = None) -> str | None:
    """A did-you-mean hint; failing that, `otherwise`, or the choices when they are few."""
    from difflib import SequenceMatcher, get_close_matches

    choices = {choice.lower(): choice for choice in known}
    typed = word.lower()[:100]
    if close := get_close_matches(typed, choices, n=3):
        best = SequenceMatcher(None, close[0], typed).ratio()
        close = get_close_matches(typed, close, cutoff=best - 0.05)
        return f"did you mean {either(choices[match] for match in close)}?"
    if otherwise is None and 0 < len(choices) <= 16:
        return f"choose from {either(choices.values())}"
    return otherwise


def unknown(what: str, word: str, known: Iterable[str], otherwise: str | None = None) -> Error:
    return Error(f"unknown {what} '{shorten(word)}'", suggest(word, known, otherwise))
