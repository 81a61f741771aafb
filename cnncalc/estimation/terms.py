"""The kinds of work that time is spent on."""

from typing import Literal

Layout = Literal["contiguous", "channels_last"]
TERMS: dict[str, object] = {}
