"""Argument validation. A check takes an argument's name and value, and returns the tidy value or refuses it."""

import math
import numbers
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from gemmlab.errors import InputError, unknown

Check = Callable[[str, Any], Any]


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


def checked_share(what: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"{what} is a fraction from 0 to below 1, such as 0.02 for 2%; got {value!r}.")
    return float(value)


def checked_counts(what: str, values: Any, *, least: int = 1) -> tuple[int, ...]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    for value in listed:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
            raise InputError(f"{what} takes whole numbers from {least} up, got {value!r}.")
    if len(set(listed)) < len(listed):
        raise InputError(f"{what} names a number twice: {listed}.")
    return tuple(map(int, listed))


def whole(least: int) -> Check:
    return partial(checked_count, least=least)


def number(least: float = -math.inf, most: float = math.inf, *, above: bool = False) -> Check:
    """A finite number in a range, from which `above` excludes `least`."""
    limits = []
    if least > -math.inf:
        limits.append(f" {'above' if above else 'at least'} {least:g}")
    if most < math.inf:
        limits.append(f" at most {most:g}")

    def check(name: str, value: Any) -> float:
        if isinstance(value, str | numbers.Real) and not isinstance(value, bool):  # YAML reads 8e-4 as text
            with suppress(ValueError, OverflowError):
                tidy = float(value)
                if math.isfinite(tidy) and least <= tidy <= most and not (above and tidy == least):
                    return tidy
        raise InputError(f"{name} must be a finite number{' and'.join(limits)}, got {value!r}.")

    return check


def flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise InputError(f"{name} must be true or false, got {value!r}.")
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InputError(f"{name} must be text, got {value!r}.")
    return str(os.fspath(value))


def one_of(*choices: str) -> Check:
    def check(name: str, value: Any) -> str:
        if value not in choices:
            raise InputError(unknown(name, value, choices))
        return str(value)

    return check


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def mapping(name: str, value: Any, known: Iterable[str] | None = None) -> dict[str, Any]:
    """A dict, with only the `known` keys if those are given. As in YAML, None is an empty one."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must be a mapping of names to values, got {value!r}.")
    for field in value:
        if known is not None and field not in known:
            raise InputError(unknown(f"key of {name}", field, known))
    return dict(value)


def listed(name: str, value: Any, of: str) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a list of {of}, got {value!r}.")
    return list(value)
