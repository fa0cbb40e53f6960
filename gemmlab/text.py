"""Counts, lists and cells as they are written in messages."""

from collections.abc import Sequence
from typing import Any


def counted(count: int, noun: str) -> str:
    """As in "1 row" and "1,024 rows"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(words: Sequence[str], total: int | None = None) -> str:
    """The first four words, and how many more of the `total` there are."""
    text = ", ".join(words[:4]) or "none"
    more = (len(words) if total is None else total) - len(words[:4])
    return f"{text} and {more} more" if more > 0 else text


def shown(value: Any) -> str:
    """A cell as text. An empty cell elsewhere in its column turns a whole number into a float."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def clipped(text: str, limit: int) -> str:
    """Kernel names differ at their ends, so a long one loses its middle."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit - limit // 2 - 1) :]}"


def printable(text: str) -> str:
    """With a space for each control code."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
