"""Users' names as labels: plain text, in a font that has their letters, and no wider than their room."""

from functools import cache
from textwrap import wrap
from unicodedata import east_asian_width

import matplotlib
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.ft2font import FT2Font, LoadFlags

from cnncalc.common.text import printable

FONT = "DejaVu Sans"  # comes with matplotlib
_LONGEST = 300  # characters; no label has room for more


def fitted(text: str, inches: float, size: float = 8, lines: int = 1) -> str:
    """Escapes a label and fits it to `inches`. A long one loses its middle, since names differ at their ends."""
    text = _cut(printable(text), _LONGEST)
    parts = [text]
    if lines > 1 and (width := width_of(_spelled(text), size)) > inches:
        wrapped = wrap(text, max(int(0.95 * len(text) * inches / width), 1))
        parts = [*wrapped[: lines - 1], " ".join(wrapped[lines - 1 :])]
    # Between two dollar signs matplotlib would read mathematics.
    return "\n".join(_shortened(part, inches, size) for part in parts if part).replace("$", r"\$")


def captioned(name: str, caption: str, inches: float, size: float = 8) -> str:
    """If the two do not fit on a line, the caption takes its own, so that a long name cuts nothing from it."""
    if width_of(_spelled(printable(whole := f"{name} {caption}")), size) <= inches:
        return fitted(whole, inches, size)
    return f"{fitted(name, inches, size)}\n{fitted(caption, inches, size)}"


def width_of(text: str, size: float = 8) -> float:
    """The width of the text in inches."""
    return sum(map(_ems, text)) * size / 72


def _shortened(text: str, inches: float, size: float) -> str:
    kept = len(text)
    while kept > 3 and width_of(_spelled(_cut(text, kept)), size) > inches:
        kept -= 1
    return _spelled(_cut(text, kept))


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


@cache
def _main_font() -> FT2Font:
    return FT2Font(findfont(FONT))


@cache
def _ems(character: str) -> float:
    font = _main_font()
    if east_asian_width(character) in "WF" or not font.get_char_index(ord(character)):
        return 1.15
    return 1.03 * font.load_char(ord(character), LoadFlags.NO_SCALE).horiAdvance / font.units_per_EM


def _spelled(text: str) -> str:
    return text if text.isascii() else text.translate({ord(c): _drawable(c) for c in dict.fromkeys(text)})


def _drawable(character: str) -> str:
    """A letter that no installed font has is spelled out, which unlike an empty box still tells names apart."""
    settings = matplotlib.rcParams
    if _main_font().get_char_index(ord(character)) or settings["svg.fonttype"] == "none":
        return character
    family = next((name for name, letters in _other_fonts().items() if ord(character) in letters), None)
    if family and family not in settings["font.family"]:
        settings["font.family"] = [*settings["font.family"], family]
    return character if family else ascii(character)[1:-1]


@cache
def _other_fonts() -> dict[str, set[int]]:
    """The letters of each of the system's upright fonts."""
    letters_by_font: dict[str, set[int]] = {}
    for entry in sorted(fontManager.ttflist, key=lambda entry: ("Sans" not in entry.name, entry.name)):
        is_plain = entry.style == "normal" and entry.weight in (400, 500, "normal")
        if is_plain and entry.name not in letters_by_font and not entry.fname.startswith(matplotlib.get_data_path()):
            try:
                letters_by_font[entry.name] = set(get_font(entry.fname).get_charmap())
            except (OSError, RuntimeError):  # removed since matplotlib listed it
                continue
    return letters_by_font
