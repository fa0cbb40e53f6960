"""The benchmark tables that a BenchExplorer has open, and the filter on them."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.analysis.baseline import Baseline, versus
from gemmlab.analysis.compare import compare
from gemmlab.analysis.problems import match
from gemmlab.analysis.scores import IDENTITY, Flags, any_in, floats, score
from gemmlab.caching import cached_property
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import COMPUTE_UNITS, COST_COLUMNS, DERIVED_COLUMNS, KERNEL_NAME, SOURCE_FILE


@dataclass(frozen=True, eq=False)
class Benchmarks:
    table: pd.DataFrame | None = None
    before: pd.DataFrame | None = None
    conditions: str = ""
    across_devices: bool = False
    baseline: Baseline | None = None

    @property
    def ignored(self) -> tuple[str, ...]:
        return ("device", COMPUTE_UNITS) if self.across_devices else ()

    @cached_property
    def rows(self) -> pd.DataFrame | None:
        """The rows that pass the filter."""
        if self.table is None or not self.conditions.strip():
            return self.table
        return filtered(self.table, self.conditions)

    @cached_property
    def outcome(self) -> pd.DataFrame | InputError | None:
        """The comparison, or why the two tables have none. None without two tables."""
        if self.before is None or self.table is None:
            return None
        try:
            return compare(*self.compared, ignore=self.ignored)
        except InputError as refusal:
            return refusal

    @cached_property
    def against_baseline(self) -> pd.DataFrame | InputError | None:
        """The same for the baseline, which no filter removes."""
        if self.baseline is None or self.table is None:
            return None
        try:
            return versus(self.compared[1], self.baseline, ignore=self.ignored)
        except InputError as refusal:
            return refusal

    @cached_property
    def compared(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The earlier table and the later one, as the filter leaves them for a comparison."""
        assert self.table is not None
        return filtered_pair(
            self.table if self.before is None else self.before, self.table, self.conditions, self.ignored
        )


_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne, "==": operator.eq,
    "=": operator.eq, "<": operator.lt, ">": operator.gt,
}  # fmt: skip


class Condition(NamedTuple):
    column: str
    test: str
    value: str


def filtered(table: pd.DataFrame, text: str) -> pd.DataFrame:
    """The rows that meet every condition, as in "m >= 1024, dtype = f16, solution ~ MT128". ~ means contains."""
    table = table[_meet(table, _conditions(text))]
    if table.empty:
        raise InputError(f"No row passes the filter {text!r}.")
    return table


def filtered_pair(
    before: pd.DataFrame, after: pd.DataFrame, text: str, ignore: Sequence[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables under a filter. Conditions on the kernels narrow both tables, and the others only choose sizes.

    So a size keeps its verdict under a condition on speed, which would otherwise take another part of each table.
    """
    if not (conditions := _conditions(text)):
        return before, after
    of_kernels = {*IDENTITY, KERNEL_NAME, *COST_COLUMNS, *DERIVED_COLUMNS, *parameter_columns(after)} & set(before)
    narrowing = [each for each in conditions if each.column in of_kernels]
    of_files = [each for each in conditions if each.column == SOURCE_FILE]
    old, new = score(before[_meet(before, narrowing)]), score(after[_meet(after, narrowing + of_files)])

    stays = any_in(new.row_problem, _meet(new.table, conditions))
    known_before = [each for each in conditions if each.column in before and each not in of_files]
    stayed = any_in(old.row_problem, _meet(old.table, known_before))  # decides for a size that has no partner
    pairs = match(old.problems, new.problems, ignore)[0]
    stayed[pairs["left"]] = False
    stayed[pairs["left"][stays[pairs["right"]]]] = True
    return old.table[stayed[old.row_problem]], new.table[stays[new.row_problem]]


def _conditions(text: str) -> list[Condition]:
    """A value that has a comma in it stands in double quotes."""
    conditions = []
    for piece in filter(None, map(str.strip, re.findall(r'(?:"[^"]*"|[^,])+', text))):
        if not (parts := re.fullmatch(rf"(.+?)\s*({'|'.join(_TESTS)}|~)\s*(.+)", piece)):
            raise InputError(f"Cannot read the filter {piece!r}. Write such as: m >= 1024, solution ~ MT128")
        conditions.append(Condition(parts[1], parts[2], parts[3].strip('"')))
    return conditions


def _meet(table: pd.DataFrame, conditions: Sequence[Condition]) -> Flags:
    met = np.ones(len(table), dtype=bool)
    for condition in conditions:
        if condition.column not in table:
            raise InputError(unknown("column", condition.column, map(str, table.columns)))
        met &= np.asarray(_meets(table, *condition), dtype=bool)
    return met


def _meets(table: pd.DataFrame, name: str, test: str, wanted: str) -> Any:
    column = table[name]
    if test == "~":
        return column.astype(str).str.contains(wanted, case=False, regex=False, na=False)
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_bool_dtype(column):
        try:
            return _TESTS[test](floats(table, name), float(wanted))
        except ValueError:
            raise InputError(f"Column {name!r} holds numbers, and {wanted!r} is not one.") from None
    if "=" not in test or test in ("<=", ">="):
        raise InputError(f"Column {name!r} holds text. Compare it with =, != or ~.")
    return _TESTS[test](column.astype(str).str.lower(), wanted.lower())
