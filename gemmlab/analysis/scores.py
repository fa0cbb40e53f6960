"""Scores: one rate for each solution on each problem. Every analysis starts from them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.caching import cached_property
from gemmlab.errors import InputError
from gemmlab.gemm.table import (
    COMPUTE_UNITS,
    FIRST_CHOICE,
    SOLUTION_INDEX,
    disturbed_rows,
    impossible_rows,
    problem_key,
    solution_names,
)
from gemmlab.text import shown

Ints = NDArray[np.intp]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

SIZES = ("m", "n", "k")
PLACE = ("device", COMPUTE_UNITS, "basis")  # rows that differ in these are never ranked together
IDENTITY = ("solution", SOLUTION_INDEX)


class AnalysisWarning(UserWarning):
    """The answer is not quite to the question that was asked."""


@dataclass(frozen=True, eq=False)
class Scores:
    """One entry for each solution that solved a problem: problems in order of appearance, fastest first in each.

    An entry stands for a real row, the median of the solution's repeats, so it can be traced to the table.
    """

    table: pd.DataFrame
    key: list[str]
    row_problem: Ints  # of every row of the table
    row_pair: Ints  # equal for the repeats of one solution on one problem
    row: Ints  # from here on, of every entry
    problem: Ints
    solution: Ints
    speed: Floats  # GFLOPS, or calls a second on a problem that has no sizes
    noise: Floats  # relative; zero where the table says nothing about it

    @cached_property
    def problems(self) -> pd.DataFrame:
        """The key of every problem, solved or not; the index is the problem's number."""
        return self.table[self.key].iloc[first_of(self.row_problem)].reset_index(drop=True)

    @cached_property
    def winner(self) -> Ints:
        """Each problem's fastest entry, or -1 if nothing solved it."""
        return self.leaders(np.ones(len(self.row), dtype=bool))

    @cached_property
    def relative(self) -> Floats:
        """Each entry's share of the winner's speed."""
        return self.speed / self.speed[self.winner[self.problem]]

    @cached_property
    def chosen(self) -> Flags:
        """Which of the table's rows stand for an entry."""
        return np.bincount(self.row, minlength=len(self.table)) > 0

    @cached_property
    def solutions(self) -> Ints:
        """How many solutions solved each problem."""
        return np.bincount(self.problem, minlength=len(self.problems))

    @property
    def has_rivals(self) -> bool:
        """Whether at least half of the solved problems have several solutions. In a file of winners they have not."""
        return bool(len(self.row) and np.median(self.solutions[self.solutions > 0]) > 1)

    @cached_property
    def named(self) -> bool:
        """Whether a solution can be recognised from one problem to the next."""
        return any(self.table[name].notna().any() for name in IDENTITY if name in self.table)

    @cached_property
    def names(self) -> np.ndarray:
        """Each entry's solution. One that has no name, or shares it, is known by its index or its row."""
        _, first, inverse = np.unique(self.solution, return_index=True, return_inverse=True)
        given, indexes = (self.column(name, first) for name in IDENTITY)
        shared, names = given.duplicated(keep=False), []
        for name, index, row, clash in zip(given, indexes, self.row[first], shared, strict=True):
            number = f"row {row}" if pd.isna(index) else f"index {shown(index)}"
            names.append(number if pd.isna(name) else f"{name} ({number})" if clash else str(name))
        return np.array(names, dtype=object)[inverse]

    def leaders(self, eligible: Flags) -> Ints:
        """Each problem's fastest eligible entry, or -1."""
        entries, leaders = np.flatnonzero(eligible), np.full(len(self.problems), -1, dtype=np.intp)
        entries = entries[starts(self.problem[entries])]
        leaders[self.problem[entries]] = entries
        return leaders

    def require_names(self, purpose: str) -> None:
        """A position in one problem's list says nothing about another problem, or about another run."""
        if len(self.row) and not self.named:
            raise InputError(
                f"{purpose} must know each solution's name or index, and the table gives neither. "
                "Run hipblaslt-bench with --print_kernel_info, or fill the 'solution' column."
            )

    def values(self, name: str) -> Floats:
        """Each entry's "gflops" or "us", or NaN."""
        values = floats(self.table, name)[self.row]
        return np.where(np.isfinite(values) & (values > 0), values, np.nan)

    def seconds(self, entries: Ints) -> Floats:
        """How long a call takes at some entries; zero where an entry is -1 or the table cannot tell."""
        sizes = np.prod([floats(self.problems, name) for name in SIZES], axis=0)
        flops = 2 * sizes * np.nan_to_num(floats(self.problems, "batch"), nan=1)
        us = self.values("us")
        us = np.where(np.isnan(us), flops[self.problem] / self.values("gflops") / 1e3, us)
        return np.nan_to_num(np.append(us, 0)[entries]) / 1e6

    def cost(self, name: str) -> Floats:
        """Each entry's cost. A second timing need not repeat it, so any row of the solution on the problem serves."""
        values = floats(self.table, name)
        anywhere, known = np.full(len(values), np.nan), ~np.isnan(values)
        anywhere[self.row_pair[known]] = values[known]
        return np.where(known[self.row], values[self.row], anywhere[self.row_pair[self.row]])

    def differ(self, values: Floats) -> bool:
        """Whether the entries of some one problem have different values."""
        known = np.isfinite(values)
        return bool(((np.diff(values[known]) != 0) & (np.diff(self.problem[known]) == 0)).any())

    def rows(self, entries: Ints | Flags) -> pd.DataFrame:
        """The table's rows behind some entries, under the table's own index."""
        return self.table.iloc[self.row[entries]].copy()

    def column(self, name: str, entries: Ints) -> pd.Series:
        """One column at some entries, empty where an entry is -1 or the table lacks the column."""
        if name not in self.table:
            return pd.Series(np.nan, index=range(len(entries)))
        rows = np.append(self.row, -1)[entries]
        values = self.table[name].iloc[rows].reset_index(drop=True)
        return (values.astype(object) if values.dtype == "category" else values).where(rows >= 0)


def score(table: pd.DataFrame) -> Scores:
    table = checked(table)
    key = [*problem_key(table), "basis"] if "basis" in table else problem_key(table)
    problem = codes(table, key)
    solution = _solutions(table, problem)
    pair = _combine(problem, solution)
    confirmation = flags(table, "confirmation")
    speed = _speeds(table, problem)

    # One wrong answer condemns every timing of that solution on that problem, as does a crash when it is confirmed.
    condemned = has_status(table, "wrong") | (confirmation & has_status(table, "failed", "timeout"))
    usable = ~np.isnan(speed) & ~any_in(pair, condemned)[pair]
    # A solution's undisturbed timings outrank its disturbed ones, and then its confirmations outrank the search's.
    for preferred in (~disturbed_rows(table).to_numpy(), confirmation):
        usable &= preferred | ~any_in(pair, usable & preferred)[pair]

    rows = np.flatnonzero(usable)
    if np.any(np.diff(pair[rows]) <= 0):  # without repeats they are in order already
        rows = rows[sorted_within(pair[rows], speed[rows])]
    first = starts(pair[rows])
    repeats = np.diff(first, append=len(rows))
    # Of two middle repeats take the faster, since disturbances only ever slow a kernel.
    median, quartile = rows[first + repeats // 2], (repeats - 1) // 4
    scatter = (speed[rows[first + repeats - 1 - quartile]] - speed[rows[first + quartile]]) / speed[median]
    noise = np.fmax(scatter, floats(table, "spread")[median])

    order = sorted_within(problem[median], -speed[median])
    row = median[order]
    return Scores(table, key, problem, pair, row, problem[row], solution[row], speed[row], noise[order])


def checked(table: Any) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        kind = type(table).__name__
        raise InputError(f"Expected a results table, got {kind}. Pass what gl.read_bench or study.results gives.")
    if "gflops" not in table and "us" not in table:
        raise InputError("The table has neither a 'gflops' nor a 'us' column. Read the file with gl.read_bench.")
    if not table.columns.is_unique:
        raise InputError(f"The table has two columns named {table.columns[table.columns.duplicated()][0]!r}.")
    if "solution" in table and table["solution"].dtype.kind in "if":
        return table.assign(solution=solution_names(table))
    return table


def _solutions(table: pd.DataFrame, problem: Ints) -> Ints:
    """Number the solutions. Of rows that name none, only a problem's first choices are known to be repeats."""
    numbered = codes(table, names := [name for name in IDENTITY if name in table])
    nameless = table[names].iloc[first_of(numbered)].isna().all(axis=1).to_numpy()[numbered]
    if not nameless.any():
        return numbered
    own = np.where(flags(table, FIRST_CHOICE), problem, len(table) + np.arange(len(table)))
    return _combine(numbered, (own + 1) * nameless)


def _speeds(table: pd.DataFrame, problem: Ints) -> Floats:
    """Each row's speed, or NaN if it has none to trust. All rows of a problem use one unit."""
    ok = has_status(table, "ok") & ~impossible_rows(table).to_numpy()
    gflops, us = (np.where(ok & np.isfinite(x), x, np.nan) for x in (floats(table, "gflops"), floats(table, "us")))
    rated = any_in(problem, gflops > 0)[problem]
    return np.where(rated, np.where(gflops > 0, gflops, np.nan), 1e6 / np.where(us > 0, us, np.nan))


def codes(table: pd.DataFrame, columns: Iterable[str]) -> Ints:
    """Number the distinct combinations of some columns in order of appearance. Empty cells equal each other."""
    numbered, count = np.zeros(len(table), dtype=np.intp), 1
    for name in columns:
        values, distinct = _factorized(table[name])
        if count * (distinct + 1) >= 1 << 62:
            numbered, count = pd.factorize(numbered)[0], len(table)
        numbered, count = numbered * (distinct + 1) + values + 1, count * (distinct + 1)
    return pd.factorize(numbered)[0]


def _factorized(column: pd.Series) -> tuple[Ints, int]:
    """Number a column's values, and count them. An empty cell is -1."""
    if not isinstance(column.array, pd.arrays.NumpyExtensionArray) or np.asarray(column.array).dtype != object:
        values, distinct = pd.factorize(column)
        return values, len(distinct)
    # pandas would hash every letter of every kernel name, yet a million cells share a few objects.
    cells = np.asarray(column.array)
    objects = pd.factorize(np.frombuffer(cells.tobytes(), np.intp))[0]
    values, distinct = pd.factorize(cells[first_of(objects)])
    return values[objects], len(distinct)


def _combine(left: Ints, right: Ints) -> Ints:
    return pd.factorize(left * (right.max(initial=0) + 1) + right)[0]


def sorted_within(group: Ints, values: Floats) -> Ints:
    """The stable order by group and then by value. Complex numbers sort that way, and faster than by lexsort."""
    return np.argsort(group + 1j * values, kind="stable")


def starts(grouped: Ints) -> Ints:
    """Where each run of equal numbers begins."""
    return np.flatnonzero(np.diff(grouped, prepend=-1))


def first_of(numbered: Ints) -> Ints:
    """Where each number first appears, for numbers given in order of appearance."""
    return starts(np.maximum.accumulate(numbered))


def any_in(group: Ints, marked: Flags) -> Flags:
    """For each group, whether any of its members is marked."""
    return np.bincount(group[marked], minlength=group.max(initial=-1) + 1) > 0


def floats(table: pd.DataFrame, name: str) -> Floats:
    if name not in table:
        return np.full(len(table), np.nan)
    try:
        return pd.to_numeric(table[name]).to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"Column {name!r} must hold numbers: {error}.") from None


def flags(table: pd.DataFrame, name: str) -> Flags:
    if name not in table:
        return np.zeros(len(table), dtype=bool)
    return table[name].eq(True).to_numpy(dtype=bool, na_value=False)


def has_status(table: pd.DataFrame, *statuses: str) -> Flags:
    if "status" not in table:
        return np.full(len(table), "ok" in statuses)
    return table["status"].isin(statuses).to_numpy(dtype=bool)


def places(problems: pd.DataFrame) -> Ints:
    return codes(problems, [name for name in PLACE if name in problems])


def noted(result: pd.DataFrame, notes: Iterable[str], **facts: Any) -> pd.DataFrame:
    """Attach what a reader of the result should know, as `attrs["note"]`."""
    result.attrs = {"readings": result.attrs.get("readings", ()), **facts, "note": " ".join(notes)}
    return result
