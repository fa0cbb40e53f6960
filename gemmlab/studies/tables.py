"""A history's rows as the results table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gemmlab.search.genes import freeze
from gemmlab.studies.history import History, Row
from gemmlab.table import (
    IMPOSSIBLE,
    LEADING_COLUMNS,
    OPTIONAL_PROBLEM_COLUMNS,
    PROBLEM_COLUMNS,
    RESERVED_COLUMNS,
    declare_readings,
)


def results_table(history: History, rows: Sequence[Row]) -> pd.DataFrame:
    cells = dict(zip(Row._fields, zip(*rows, strict=True) if rows else [()] * len(Row._fields), strict=True))
    used, position = np.unique(np.array(cells["entry"], dtype=int), return_inverse=True)
    entries = [history.entries[index] for index in used]
    scores = {
        "solution": pd.Series([entry.solution for entry in entries], dtype=str).take(position).array,
        "gflops": np.array(cells["gflops"], dtype=float),
        "us": np.array(cells["us"], dtype=float),
        "status": pd.Series(cells["status"], dtype=str),
        "basis": history.facts["basis"],
    }
    impossible = np.array(cells["impossible"], dtype=bool)
    details = {
        "spread": np.array(cells["spread"], dtype=float),
        "generation": pd.array(cells["generation"], dtype="Int64"),
        "confirmation": np.array(cells["heat"], dtype=bool),
        "disturbed": np.array(cells["disturbed"], dtype=bool) | impossible,
        "note": pd.Series(cells["note"], dtype=str).mask(impossible, lambda notes: IMPOSSIBLE + " " + notes),
    }
    parameters = _parameters([entry.candidate for entry in entries])
    costs = pd.DataFrame(list(cells["costs"]))
    parts = [
        _tasks(history).take(np.array(cells["task"], dtype=int)),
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
        if row.heat:
            ordered += [*sorted(stretch), row]
            stretch = []
        else:
            stretch.append(row)
    return ordered + sorted(stretch)


def _tasks(history: History) -> pd.DataFrame:
    table = pd.DataFrame([task.problem.to_dict() | {"device": task.device} for task in history.tasks])
    optional = [name for name in OPTIONAL_PROBLEM_COLUMNS if name in table]
    leading = {name: "Int64" for name in optional if name in LEADING_COLUMNS}
    return table[[*PROBLEM_COLUMNS, "device", *optional]].astype(leading)


def _parameters(candidates: list[dict]) -> pd.DataFrame:
    table = pd.DataFrame(candidates)
    for name in table.columns[table.dtypes == "object"]:  # tuples, unlike lists, can be grouped and compared
        table[name] = pd.Series([freeze(v) if isinstance(v, list) else v for v in table[name]], dtype=object)
    return table
