"""Backend settings that name a library or an earlier study, turned into the plain lists that backends take."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gemmlab.errors import InputError, StudyError
from gemmlab.search.space import Candidate, key
from gemmlab.store import Store
from gemmlab.studies import ranking
from gemmlab.studies.context import coordinates
from gemmlab.studies.history import History


def resolve(settings: Mapping[str, Any] | None, devices: Sequence[str]) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None) or not all(isinstance(name, str) for name in settings or {}):
        raise InputError(f"settings maps names to values, such as {{'pop_size': 32}}; got {settings!r}.")
    resolved = dict(settings or {})
    if history := _earlier(resolved.get("prior")):
        resolved["prior"] = _scores(history, devices)
    if history := _earlier(pool := resolved.get("pool")):
        resolved["pool"] = _distinct(history.entries[row.entry].candidate for row in ranking.winners(history.rows[:]))
    elif isinstance(winners := getattr(pool, "winners", None), Mapping):  # a library
        resolved["pool"] = _distinct(winners.values())
    return resolved


def _earlier(study: Any) -> History | None:
    """The history of a study that is given as itself or by its path."""
    return read_history(Store(study)) if isinstance(study, str | os.PathLike) else getattr(study, "_history", None)


def _distinct(candidates: Iterable[Candidate]) -> list[Candidate]:
    return list({key(candidate): candidate for candidate in candidates}.values())


def read_history(store: Store) -> History:
    history = store.read()
    if history is None:
        raise StudyError(f"There is no study at {store.path}. Start one with gl.Study(problems, path=...).")
    return history


def _scores(history: History, devices: Sequence[str]) -> list[dict[str, Any]]:
    """An earlier study's correct kernels. Of several devices, only those that this study has, or else the first."""
    kept = [device for device in history.facts["devices"] if device in devices] or history.facts["devices"][:1]
    return [
        {"candidate": entry.candidate, "task": coordinates(history.tasks[task], devices), "score": row.gflops}
        for task, rows in ranking.by_task(history.rows[:]).items()
        if history.tasks[task].device in kept
        for row in ranking.standings(rows)
        if (entry := history.entries[row.entry]).source is None and row.gflops
    ]
