"""What an argument may be. A check takes its name and value, and returns the tidy value or refuses it."""

import math
import numbers
import operator
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gemmlab.errors import InputError


def checked_count(what: str, value: Any, *, least: int = 0) -> int:
    """One whole number, which may come as a NumPy or PyTorch scalar."""
    with suppress(TypeError):
        if not isinstance(value, bool) and (count := operator.index(value)) >= least:
            return count
    limit = f"of at least {least}" if least else "that is not negative"
    raise InputError(f"{what} must be a whole number {limit}, got {value!r}.")


def checked_line(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.isprintable():
        raise InputError(f"{what} is one line of text, got {value!r}.")
    return value


def checked_text(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"{what} must be text that is not empty, got {value!r}.")
    return value


def checked_tags(tags: Any) -> tuple[str, ...]:
    listed = tags if isinstance(tags, Iterable) and not isinstance(tags, str) else [tags]
    return tuple(sorted({checked_text("A tag", tag) for tag in listed}))


def checked_rate(what: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{what} must be a finite number above zero, got {value!r}.")
    return float(value)


def checked_counts(what: str, values: Any, *, least: int = 1) -> tuple[int, ...]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    for value in listed:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
            raise InputError(f"{what} takes whole numbers from {least} up, got {value!r}.")
    if len(set(listed)) < len(listed):
        raise InputError(f"{what} names a number twice: {listed}.")
    return tuple(map(int, listed))
