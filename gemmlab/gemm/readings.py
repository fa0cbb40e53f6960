"""Which of a results table's further columns are fork parameters, and which are readings, such as a bandwidth."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gemmlab.gemm.table import DERIVED_COLUMNS, READINGS, RESERVED_COLUMNS, is_mark, problem_key

if TYPE_CHECKING:
    import pandas as pd

_ADDED_BY_PANDAS = re.compile(r"Unnamed: \d+(\.\d+)?|level_0|_merge")
_SAMPLE = 4000  # rows that suffice to see whether a column follows the solution


def parameter_columns(table: pd.DataFrame) -> list[str]:
    """The fork parameters: every column that is neither ours nor a reading."""
    readings = set(reading_columns(table))
    return [name for name in _free_columns(table) if name not in readings]


def reading_columns(table: pd.DataFrame) -> list[str]:
    """The other columns that are no fork parameters: those declared so, and those that a user evidently added."""
    declared = set(table.attrs.get("readings", ()))
    for name in table.columns:
        if str(name).startswith(READINGS):  # a merge may have added a suffix
            declared.update(*map(listed_readings, table[name].dropna().unique()))
    free = _free_columns(table)
    added = _not_of_the_solution(table, [name for name in free if name not in declared])
    return [name for name in free if name in declared or name in added]


def declare_readings(table: pd.DataFrame, readings: Iterable[str]) -> None:
    """Mark some of a table's columns as being no fork parameters."""
    table.attrs["readings"] = declared = tuple(name for name in readings if name in table.columns)
    if declared:
        table[READINGS] = json.dumps(declared, ensure_ascii=False)


def listed_readings(cell: Any) -> list[str]:
    """The names in one cell of the column that declares the readings."""
    with suppress(TypeError, ValueError, RecursionError):
        return [str(name) for name in json.loads(cell)]
    return []


def _free_columns(table: pd.DataFrame) -> list[str]:
    """The columns whose names mean nothing to us."""
    ours = {name for name in table.columns if name in RESERVED_COLUMNS or _ADDED_BY_PANDAS.fullmatch(str(name))}
    ours |= {name for name in table.columns if str(name).startswith((READINGS, *DERIVED_COLUMNS))}
    if "disturbed" in table and is_mark(table["disturbed"]):
        ours.add("disturbed")
    if "index" in table.columns[:2] and table["index"].dtype.kind == "i":  # where reset_index puts it
        ours.add("index")
    return [name for name in table.columns if name not in ours]


def _not_of_the_solution(table: pd.DataFrame, names: list[str]) -> set[str]:
    """A fork parameter has one value for each solution. A layer's name or a power reading that is merged in has not.

    Some files give one name to many configurations. Whole numbers or words that differ under one name on one
    problem are therefore parameters, as is a column that only one solution of each problem fills.
    """
    if "solution" not in table or not names:
        return set()
    rows = table.sample(min(len(table), _SAMPLE), random_state=0, ignore_index=True)
    solution = rows.groupby("solution", dropna=True, sort=False, observed=True).ngroup()
    repeated = solution.notna() & solution.duplicated(keep=False)
    values = rows.loc[repeated, names]
    values = values.apply(lambda column: column.map(repr, na_action="ignore") if column.dtype == object else column)
    varying = (values.groupby(solution).nunique() > 1).mean() > 0.5

    found, key = set(), problem_key(rows)
    problem = rows.groupby(key, dropna=False, observed=True).ngroup() if key else solution * 0
    for name in varying.index[varying]:
        column = values[name].dropna()
        measured = column.dtype.kind == "f" and (column % 1 > 0).any()
        configured = (column.groupby([problem, solution]).nunique() > 1).any()
        rivals = (solution[column.index].groupby(problem).nunique() > 1).any()
        if measured or (rivals and not configured):
            found.add(name)
    return found
