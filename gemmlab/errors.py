"""Refusals. Each message names the cause and, where there is one, the way out."""

import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class GemmlabError(Exception):
    """Base of everything that gemmlab refuses."""


class InputError(GemmlabError, ValueError):
    """An argument, array, candidate or setting is not acceptable."""


class FormatError(GemmlabError, ValueError):
    """A file cannot be read or written as asked."""


class UnsupportedError(GemmlabError):
    """The request is well formed, but this target or machine cannot serve it."""


class KernelError(GemmlabError):
    """A kernel did not assemble, load or run."""


class MachineError(UnsupportedError, KernelError):
    """The machine is at fault, not the candidate: a full disk, no memory, a killed process or a missing tool."""


class StudyError(GemmlabError):
    """A study cannot be opened, resumed or stepped."""


def warn_caller(text: str, category: type[Warning] = UserWarning) -> None:
    """Warn, pointing at the nearest line outside gemmlab."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("gemmlab", "contextlib"):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)


def nearest_spelling(name: object, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that was most likely meant, whatever the letter case. `cutoff` is difflib's least similarity."""
    by_case = {each.lower(): each for each in known}
    return next((by_case[close] for close in get_close_matches(str(name).lower(), by_case, 1, cutoff)), None)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """The sentence for a name that is not known: the likely spelling, then the choices."""
    choices = list(known)
    hint = f" Did you mean {meant!r}?" if (meant := nearest_spelling(name, choices)) else ""
    return f"Unknown {kind} {name!r}.{hint} Known: {', '.join(choices)}."
