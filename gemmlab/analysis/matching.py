"""Which problems of two tables are the same, when one file may say more about them than the other."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from gemmlab.analysis.scores import SIZES, Floats, Scores, checked, codes, floats, has_status, score
from gemmlab.errors import InputError
from gemmlab.text import listed, shown


def match(left: pd.DataFrame, right: pd.DataFrame, ignore: Collection[str] = ()) -> tuple[pd.DataFrame, list[str]]:
    """Pairs of row numbers, in columns `left` and `right`, and the fields that had to be overlooked to find some.

    Problems that agree in every field pair up first. The rest may then differ in fields that one table never gives.
    """
    names = [name for name in dict.fromkeys([*left.columns, *right.columns]) if name not in ignore]
    both = stacked(left, right, names)
    one_sided = [name for name in names if name not in SIZES and _gives(left, name) != _gives(right, name)]
    exact = _pairs(both, len(left), names, np.arange(len(both)))
    spare = np.setdiff1d(np.arange(len(both)), np.concatenate([exact["left"], exact["right"] + len(left)]))
    loose = _pairs(both, len(left), [name for name in names if name not in one_sided], spare)
    return pd.concat([exact, loose], ignore_index=True), one_sided if len(loose) else []


def stacked(left: pd.DataFrame, right: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """One above the other, as plain objects, so that a column's type in either makes no difference."""
    return pd.concat([side.reindex(columns=list(names)).astype(object) for side in (left, right)], ignore_index=True)


def _gives(problems: pd.DataFrame, name: str) -> bool:
    return name in problems and bool(problems[name].notna().any())


def _pairs(both: pd.DataFrame, split: int, names: Sequence[str], rows: np.ndarray) -> pd.DataFrame:
    code = codes(both, names)
    left, right = rows[rows < split], rows[rows >= split]
    sides = (
        pd.DataFrame({"code": code[left], "left": left}),
        pd.DataFrame({"code": code[right], "right": right - split}),
    )
    return pd.merge(*sides, on="code")[["left", "right"]]


def mismatch(left: pd.DataFrame, right: pd.DataFrame, ignore: Collection[str] = ()) -> tuple[list[str], str]:
    """For tables with no problem in common: the fields that keep equal sizes apart, and a sentence about it."""
    fields = [name for name in dict.fromkeys([*left.columns, *right.columns]) if name not in (*SIZES, *ignore)]
    if left.empty or right.empty:
        return [], "One of them has no rows."
    if match(left, right, [*fields, *ignore])[0].empty:
        swapped = not match(left, right.rename(columns={"m": "n", "n": "m"}), [*fields, *ignore])[0].empty
        hint = " They would with m and n swapped, so one of them may be row-major." if swapped else ""
        return [], f"No size occurs in both.{hint}"
    for name in list(fields):
        if not match(left, right, [*(other for other in fields if other != name), *ignore])[0].empty:
            fields.remove(name)
    differences = "; ".join(f"{name} ({_values(left, name)} against {_values(right, name)})" for name in fields)
    return fields, f"Their equal sizes differ in {differences}."


def _values(problems: pd.DataFrame, name: str) -> str:
    return listed([shown(value) for value in problems[name].dropna().unique()] if name in problems else [])


def call_counts(scores: Scores, log: pd.DataFrame | None = None) -> Floats | None:
    """How often each problem is called, from a log or from the table itself. None if nothing says."""
    if log is not None and "calls" not in checked(log):
        raise InputError("calls= takes a table with a 'calls' column, such as gl.read_bench gives for a mask 64 log.")
    source = scores if log is None else score(log)
    counts = _own_counts(source)
    if np.isnan(counts).all():
        return None
    # A log names no device, so its untimed problems lend their counts to the timed ones that they describe.
    lenders = np.flatnonzero(~np.isnan(counts) & ((source.winner < 0) | (log is not None)))
    own = counts if log is None else np.full(len(scores.problems), np.nan)
    takers = np.flatnonzero(np.isnan(own) & (scores.winner >= 0))
    left, right, place = source.problems.iloc[lenders], scores.problems.iloc[takers], ("basis",)
    pairs = match(left, right, place)[0]
    if pairs.empty and log is not None:
        raise InputError(f"The log of calls and the table have no problem in common. {mismatch(left, right, place)[1]}")
    lent = np.bincount(takers[pairs["right"]], weights=counts[lenders[pairs["left"]]], minlength=len(own))
    total = np.nan_to_num(own) + lent
    return total if total[scores.winner >= 0].any() or not len(scores.row) else None


def _own_counts(scores: Scores) -> Floats:
    """A log's lines for one problem add up, whereas timed rows each repeat their problem's count."""
    calls = pd.Series(floats(scores.table, "calls"))
    if calls.isna().all():
        return np.full(len(scores.problems), np.nan)
    logged = calls.where(has_status(scores.table, "untimed")).groupby(scores.row_problem).sum(min_count=1)
    return logged.fillna(calls.groupby(scores.row_problem).max()).to_numpy()
