"""The comparison of two tables: what got faster or slower beyond the noise, and what came, went or broke."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import call_counts, match, mismatch, stacked
from gemmlab.analysis.scores import IDENTITY, SIZES, Floats, Ints, Scores, any_in, first_of, has_status, noted, score
from gemmlab.analysis.winners import overall
from gemmlab.checks import checked_share
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.table import COMPUTE_UNITS, FAULTS, RESERVED_COLUMNS, SOLUTION_INDEX, problem_key

VERDICTS = ("newly failing", "slower", "faster", "same", "fixed", "still failing", "new", "gone", "untimed")
REGRESSIONS = ("newly failing", "slower")
_IGNORABLE = [
    name for name in (*problem_key(pd.DataFrame(columns=list(RESERVED_COLUMNS))), "basis") if name not in SIZES
]


def compare(
    before: pd.DataFrame,
    after: pd.DataFrame,
    *,
    threshold: float = 0.02,
    ignore: str | Iterable[str] = (),
    by: str = "problem",
) -> pd.DataFrame:
    """One row per problem, with the `speedup` of its best solution as a ratio and a `verdict`.

    A change counts only if it exceeds both `threshold` and the two timings' `noise`. Problems pair up only on one
    device and basis, unless `ignore` names those fields. `by="solution"` gives a row per problem and solution.
    """
    threshold = checked_share("threshold", threshold)
    if by not in ("problem", "solution"):
        raise InputError(unknown("value of by=", by, ("problem", "solution")))
    return compare_of((score(before), score(after)), threshold, ignored_fields(ignore), by)[0]


def compare_of(
    scores: tuple[Scores, Scores], threshold: float, ignored: list[str], by: str = "problem"
) -> tuple[pd.DataFrame, Ints, Ints]:
    """The comparison, and each row's problem (or solution on a problem) in the two tables, or -1."""
    identity = _identity(*scores) if by == "solution" else []
    old, new = (_Compared(one, identity) for one in scores)

    pairs, overlooked = match(old.keys, new.keys, ignored)
    if pairs.empty:
        fields, why = mismatch(old.keys, new.keys, ignored)
        if fields and not identity:
            why += f" To compare them anyway, ignore {' and '.join(fields)}: ignore={fields}."
        raise InputError(f"The two tables have no {by} in common. {why}")
    left, right = _with_unpaired(pairs, len(old.keys), len(new.keys))

    result = _keys(old.keys, new.keys, left, right, ignored)
    for name in ("gflops", "us") if "solution" in identity else ("solution", "gflops", "us"):
        result[f"{name}_before"] = old.scores.column(name, old.entries(left))
        result[f"{name}_after"] = new.scores.column(name, new.entries(right))
    result["speedup"] = speedup = _speedup(old, new, left, right)
    noise = np.hypot(old.at(old.scores.noise, left), new.at(new.scores.noise, right))
    result["noise"] = noise = np.where(noise > 0, noise, np.nan)
    margin = 1 + np.fmax(noise, threshold)
    result["verdict"] = _verdicts(old.states(left), new.states(right), speedup, margin)

    calls, seconds = np.fmax(old.calls(left), new.calls(right)), None
    if not np.isnan(calls).all():
        result["calls"] = calls
        seconds = np.nan_to_num(calls * new.at(new.scores.seconds(np.arange(len(new.scores.row))), right))
    notes = []
    if overlooked:
        notes.append(f"Only one table gives {', '.join(overlooked)}, so problems were paired without.")
    if np.isnan(noise).all():
        notes.append(f"Neither table has repeats or a spread, so a change above {threshold:.1%} counts.")
    facts = {"speedup": overall(speedup, seconds), "weighted": seconds is not None, "threshold": threshold}
    return noted(result, notes, **facts), left, right


def regressions(comparison: pd.DataFrame) -> pd.DataFrame:
    """The rows of a comparison that are newly failing or slower, worst first. Empty if all is well."""
    if not isinstance(comparison, pd.DataFrame) or "verdict" not in comparison:
        raise InputError("Expected what gl.compare gives: a table with a 'verdict' column.")
    return comparison[comparison["verdict"].isin(REGRESSIONS)].sort_values("speedup", na_position="first")


class _Compared:
    """The things to pair up in one table: its problems, or its solutions on each problem. Number -1 is none."""

    def __init__(self, scores: Scores, identity: list[str]) -> None:
        self.scores, unit = scores, scores.row_pair if identity else scores.row_problem
        first = first_of(unit)
        self.keys = scores.table.reindex(columns=scores.key + identity).iloc[first].reset_index(drop=True)
        self._problem = scores.row_problem[first]
        self._entry = np.full(len(first), -1) if identity else scores.winner
        if identity:
            self._entry[unit[scores.row]] = np.arange(len(scores.row))
        failed = any_in(unit, has_status(scores.table, *FAULTS))
        self._state = np.select([self._entry >= 0, failed], ["ok", "failed"], "untimed")

    def entries(self, units: Ints) -> Ints:
        return np.append(self._entry, -1)[units]

    def states(self, units: Ints) -> np.ndarray:
        return np.append(self._state, "absent")[units]

    def at(self, of_entries: Floats, units: Ints) -> Floats:
        return np.append(of_entries, np.nan)[self.entries(units)]

    def calls(self, units: Ints) -> Floats:
        counts = call_counts(self.scores)
        return np.full(len(units), np.nan) if counts is None else np.append(counts[self._problem], np.nan)[units]


def ignored_fields(ignore: str | Iterable[str]) -> list[str]:
    names = list(ignore) if isinstance(ignore, Iterable) and not isinstance(ignore, str) else [ignore]
    for name in names:
        if name not in _IGNORABLE:
            raise InputError(unknown("field to ignore", name, _IGNORABLE))
    return [*names, COMPUTE_UNITS] if "device" in names else names


def _identity(*sides: Scores) -> list[str]:
    """Solutions pair up by the library's index where both tables give it, and otherwise by name; never by position."""
    for side in sides:
        side.require_names("A comparison by solution")
    timed = [side.table.reindex(columns=IDENTITY).iloc[side.row].assign(problem=side.problem) for side in sides]
    known = [name for name in (SOLUTION_INDEX, "solution") if all(rows[name].notna().all() for rows in timed)]
    if not known:
        raise InputError("A comparison by solution needs an index on every timed row of both tables, or else a name.")
    # One index may be run with several settings, such as split-K, which only its name tells apart.
    return known if any(rows.duplicated(["problem", known[0]]).any() for rows in timed) else known[:1]


def _with_unpaired(pairs: pd.DataFrame, before: int, after: int) -> tuple[Ints, Ints]:
    """Everything in the first table's order, then what only the second has."""
    kept = pd.DataFrame({"left": np.arange(before)}).merge(pairs, how="left").fillna(-1).astype(int)
    added = np.setdiff1d(np.arange(after), pairs["right"])
    return np.append(kept["left"], np.full(len(added), -1)), np.append(kept["right"], added)


def _keys(old: pd.DataFrame, new: pd.DataFrame, left: Ints, right: Ints, ignored: list[str]) -> pd.DataFrame:
    """Each pair's fields from whichever side knows them. An ignored field is shown for both sides."""
    names = list(dict.fromkeys([*old.columns, *new.columns]))
    both = stacked(old, new, names)
    first, second = (
        both.reindex(rows).reset_index(drop=True) for rows in (left, np.where(right < 0, -1, right + len(old)))
    )
    columns: dict[str, pd.Series] = {}
    for name in names:
        if name in ignored:
            columns |= {f"{name}_before": first[name], f"{name}_after": second[name]}
        else:
            columns[name] = first[name].where(first[name].notna(), second[name])
    return pd.DataFrame({name: _typed(column) for name, column in columns.items()})


def _typed(column: pd.Series) -> pd.Series:
    whole = pd.api.types.infer_dtype(column) == "integer"
    return column.astype("Int64") if whole else column.where(column.notna(), np.nan).infer_objects()


def _speedup(old: _Compared, new: _Compared, left: Ints, right: Ints) -> Floats:
    """By GFLOPS where both sides have them, else by time."""
    rates, times = (
        new.at(new.scores.values(name), right) / old.at(old.scores.values(name), left) for name in ("gflops", "us")
    )
    return np.where(np.isnan(rates), 1 / times, rates)


def _verdicts(was: np.ndarray, now: np.ndarray, speedup: Floats, margin: Floats) -> np.ndarray:
    rules = {
        "new": was == "absent",
        "gone": now == "absent",
        "still failing": (was == "failed") & (now == "failed"),
        "newly failing": now == "failed",
        "fixed": (was == "failed") & (now == "ok"),
        "untimed": np.isnan(speedup),
        "faster": speedup > margin,
        "slower": speedup < 1 / margin,
    }
    return np.select(list(rules.values()), list(rules), "same")
