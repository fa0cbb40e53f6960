"""A study's measurements as the results table."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gemmlab.gemm.readings import declare_readings
from gemmlab.gemm.table import IMPOSSIBLE, LEADING_COLUMNS, OPTIONAL_PROBLEM_COLUMNS, PROBLEM_COLUMNS, RESERVED_COLUMNS
from gemmlab.search.genes import freeze
from gemmlab.study.history import History, Row
from gemmlab.study.spec import StudySpec
from gemmlab.targets.base import Job, Target

_TIMINGS = ("gflops", "us", "spread")


def results_table(spec: StudySpec, history: History, rows: Sequence[Row]) -> pd.DataFrame:
    cells = dict(zip(Row._fields, zip(*rows, strict=True) if rows else [()] * len(Row._fields), strict=True))
    used, position = np.unique(np.array(cells["entry"], dtype=int), return_inverse=True)
    entries = [history.entries[index] for index in used]
    scores = {
        "solution": pd.Series([entry.solution for entry in entries], dtype=str).take(position).array,
        "gflops": np.array(cells["gflops"], dtype=float),
        "us": np.array(cells["us"], dtype=float),
        "status": pd.Series(cells["status"], dtype=str),
        "basis": spec.basis,
    }
    impossible = np.array(cells["impossible"], dtype=bool)
    details = {
        "spread": np.array(cells["spread"], dtype=float),
        "generation": pd.array(cells["generation"], dtype="Int64"),
        "confirmation": np.array(cells["round"], dtype=bool),
        "disturbed": np.array(cells["disturbed"], dtype=bool) | impossible,
        "note": pd.Series(cells["note"], dtype=str).mask(impossible, lambda notes: IMPOSSIBLE + " " + notes),
    }
    parameters = _parameters([entry.candidate for entry in entries])
    costs = pd.DataFrame(list(cells["costs"]))
    parts = [
        _tasks(spec).take(np.array(cells["task"], dtype=int)),
        pd.DataFrame(scores),
        parameters.take(position),
        costs.drop(columns=parameters.columns, errors="ignore"),
        pd.DataFrame(details),
    ]
    table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    table = table.loc[:, ~table.columns.duplicated()]  # a parameter called `disturbed` keeps its column
    # A user's own costs must not pass for fork parameters.
    declare_readings(table, [name for name in costs if name not in RESERVED_COLUMNS and name not in parameters])
    return table


def in_proposal_order(rows: Sequence[Row]) -> list[Row]:
    """A cluster's measurements arrive in any order. Confirmations keep their place."""
    ordered: list[Row] = []
    stretch: list[Row] = []
    for row in rows:
        if row.round:
            ordered += [*sorted(stretch), row]
            stretch = []
        else:
            stretch.append(row)
    return ordered + sorted(stretch)


def versus_vendor(target: Target, winners: Iterable[tuple[str, Job]]) -> pd.DataFrame:
    """A results table in which each winner's row is followed by the vendor's."""
    rows = []
    for winner, job in winners:
        for name, result in target.versus_vendor(job).items():
            who = {"device": target.device, "solution": winner if name == "gemmlab" else name, "status": result.status}
            timings = {column: getattr(result, column) for column in _TIMINGS}
            rows.append(job.problem.to_dict() | who | timings | {"basis": "measured", "disturbed": result.disturbed})
    columns = None if rows else [*PROBLEM_COLUMNS, "device", "solution", "status", *_TIMINGS, "basis", "disturbed"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_TIMINGS, float))


def _tasks(spec: StudySpec) -> pd.DataFrame:
    table = pd.DataFrame([task.problem.to_dict() | {"device": task.device} for task in spec.tasks])
    optional = [name for name in OPTIONAL_PROBLEM_COLUMNS if name in table]
    leading = {name: "Int64" for name in optional if name in LEADING_COLUMNS}
    return table.reindex(columns=[*PROBLEM_COLUMNS, "device", *optional]).astype(leading)


def _parameters(candidates: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(candidates)
    for name in table.columns[table.dtypes == "object"]:  # tuples, unlike lists, can be grouped and compared
        table[name] = pd.Series([freeze(v) if isinstance(v, list | dict) else v for v in table[name]], dtype=object)
    return table
