"""The importance of each fork parameter for speed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import basis_of
from gemmlab.analysis.scores import Floats, Ints, Scores, first_of, noted, score
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.readings import parameter_columns

_COLUMNS = ["parameter", "importance", "values", "best_value", "regret", "same_as"]


def importance(table: pd.DataFrame, *, parameters: Iterable[str] | None = None) -> pd.DataFrame:
    """One row for each parameter that varies, the most important first.

    `importance` is the share of the variation in log speed within problems that the parameter explains alone,
    less what chance would explain. `regret` is the mean loss from fixing it at `best_value` and tuning the rest.
    Parameters that always change together cannot be told apart, and `same_as` names the first of them.
    """
    return importance_of(score(table), parameters)


def importance_of(scores: Scores, parameters: Iterable[str] | None = None) -> pd.DataFrame:
    table = scores.table
    names = parameter_columns(table) if parameters is None else _checked(table, parameters)
    speeds = np.log(scores.relative)
    total = _variance_within(scores.problem, speeds)
    rows, partitions = [], dict[bytes, str]()
    for name in names if total > 0 else ():
        value, values = _numbered(table[name].iloc[scores.row])
        # Problem and value together, since the best tile for one size may be the worst for another.
        group = pd.factorize(scores.problem * len(values) + value)[0]
        if group.max() + 1 == np.count_nonzero(scores.winner >= 0):
            continue
        share = np.clip(1 - _variance_within(group, speeds) / total, 0, 1)
        regrets = _regrets(scores, value, group)
        twin = partitions.setdefault(value.tobytes(), name)
        rows.append((name, share, len(values), values[regrets.argmin()], regrets.min(), twin if twin != name else None))
    result = pd.DataFrame(rows, columns=_COLUMNS, dtype=object)
    result = result.astype({"importance": float, "values": int, "regret": float})
    result = result.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
    notes = []
    if result.empty:
        notes.append("No parameter varies among the valid solutions of any one problem.")
    if result["importance"].isna().any():
        notes.append("A parameter with another value in every solution has no importance.")
    return noted(result, notes, basis=basis_of(table))


def _checked(table: pd.DataFrame, parameters: Iterable[str]) -> list[str]:
    names = [parameters] if isinstance(parameters, str) else list(parameters)
    for name in names:
        if name not in table:
            raise InputError(unknown("parameter", name, map(str, parameter_columns(table))))
    return names


def _numbered(column: pd.Series) -> tuple[Ints, list[Any]]:
    """Being absent is a value too: a short solution name leaves out a parameter that has its default."""
    try:
        value = pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:  # lists, such as a matrix instruction
        value = pd.factorize(column.map(repr))[0]
    return value, column.iloc[first_of(value)].tolist()


def _variance_within(group: Ints, values: Floats) -> float:
    """Unbiased, so that a parameter gains nothing merely by having many values. NaN if every group has one member."""
    sizes = np.bincount(group)
    freedom = len(values) - np.count_nonzero(sizes)
    means = np.bincount(group, weights=values) / np.maximum(sizes, 1)
    return float(np.square(values - means[group]).sum() / freedom) if freedom else np.nan


def _regrets(scores: Scores, value: Ints, group: Ints) -> Floats:
    leaders = first_of(group)
    return 1 - np.bincount(value[leaders], weights=scores.relative[leaders]) / np.count_nonzero(scores.winner >= 0)
