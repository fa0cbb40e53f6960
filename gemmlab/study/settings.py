"""Backend settings that name a library, a table or an earlier study, turned into the plain lists that backends take."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from gemmlab.errors import InputError
from gemmlab.search.genes import distinct
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.study import ranking
from gemmlab.study.backend import coordinates
from gemmlab.study.history import Record
from gemmlab.study.spec import StudySpec
from gemmlab.study.storage import Store
from gemmlab.targets.external.replay import cell_value


def resolve(settings: Mapping[str, Any] | None, spec: StudySpec) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None) or not all(isinstance(name, str) for name in settings or {}):
        raise InputError(f"settings maps names to values, such as {{'pop_size': 32}}; got {settings!r}.")
    resolved = dict(settings or {})
    if record := _earlier(resolved.get("prior")):
        resolved["prior"] = _scores(record, spec.devices)
    if record := _earlier(pool := resolved.get("pool")):
        won = ranking.winners(record.active_rows())
        resolved["pool"] = distinct(record.history.entries[row.entry].candidate for row in won)
    elif isinstance(pool, pd.DataFrame):
        resolved["pool"] = distinct(_candidates(pool, SearchSpace.from_dict(spec.spaces[-1])))
    elif isinstance(winners := getattr(pool, "winners", None), Mapping):  # a library
        resolved["pool"] = distinct(winners.values())
    return resolved


def _earlier(study: Any) -> Record | None:
    """The record of a study that is given as itself or by its path."""
    return Store(study).load() if isinstance(study, str | os.PathLike) else getattr(study, "_record", None)


def _candidates(table: pd.DataFrame, space: SearchSpace) -> list[Candidate]:
    """Each row's values for the space's parameters. Where a row has none, a parameter has the first of its list."""
    first = {name: values[0] for name, values in space.parameters.items()}
    if not (names := [name for name in space.genes.values if name in table.columns]):
        raise InputError(f"The pool's table has none of this space's parameters: {', '.join(space.genes.values)}.")
    rows = (zip(names, map(cell_value, row), strict=True) for row in table[names].itertuples(index=False))
    return [first | {name: value for name, value in row if value is not None} for row in rows]


def _scores(record: Record, devices: Sequence[str]) -> list[dict[str, Any]]:
    """An earlier study's correct kernels. Of several devices, only those that this study has, or else the first."""
    spec, _, history = record
    kept = [device for device in spec.devices if device in devices] or spec.devices[:1]
    return [
        {"candidate": entry.candidate, "task": coordinates(spec.tasks[task], devices), "score": row.score}
        for task, rows in ranking.by_task(history.rows[:]).items()
        if spec.tasks[task].device in kept
        for row in ranking.standings(rows)
        if (entry := history.entries[row.entry]).source is None and row.gflops and row.score
    ]
