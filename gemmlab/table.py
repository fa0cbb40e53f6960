"""The results table that studies and readers share: one row per measurement of one solution on one problem."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gemmlab.errors import InputError
from gemmlab.problem import LEADING, Problem

if TYPE_CHECKING:
    import pandas as pd

PROBLEM_COLUMNS = ("m", "n", "k", "batch", "dtype", "trans")
LEADING_COLUMNS = LEADING
OPTIONAL_PROBLEM_COLUMNS = (*LEADING_COLUMNS, "beta", "out_dtype", "epilogue")
FIXED_COLUMNS = (*PROBLEM_COLUMNS, "device", "solution", "gflops", "us", "status", "basis")
COST_COLUMNS = ("registers", "shared_bytes", "workspace_bytes", "code_bytes")
# spread: interquartile range of the repeats ÷ their median. confirmation: a finalist's second timing.
# disturbed: other programs took the processor during the timing, so the kernel is faster than the row says.
DETAIL_COLUMNS = ("calls", "spread", "generation", "confirmation", "disturbed", "note")

# Readers add each of these only where a file gives it.
SOLUTION_INDEX = "solution_index"  # the library's own number; it holds for one build and one architecture
KERNEL_NAME = "kernel_name"  # several solutions can share one kernel
WINNER = "winner"  # the file's own mark, which may sit on a row that failed verification
FIRST_CHOICE = "first_choice"  # what the library runs untuned
COMPUTE_UNITS = "compute_units"  # also part of the `device` label
COMPUTE_TYPE = "compute_type"  # the accumulator's type
PROBLEM_DETAIL = "problem_detail"  # what sizes cannot say: a group's members, another kernel's launch extent
SOURCE_FILE = "source_file"  # only when several files were read together
FILE_COLUMNS = (
    *(SOLUTION_INDEX, KERNEL_NAME, WINNER, FIRST_CHOICE),
    *(COMPUTE_UNITS, COMPUTE_TYPE, PROBLEM_DETAIL, SOURCE_FILE),
)

MARK_COLUMNS = (WINNER, FIRST_CHOICE, "confirmation", "disturbed")  # true or false in every row

RESERVED_COLUMNS = frozenset(FIXED_COLUMNS + OPTIONAL_PROBLEM_COLUMNS + COST_COLUMNS + DETAIL_COLUMNS + FILE_COLUMNS)

FAULTS = ("wrong", "failed", "timeout")
STATUSES = ("ok", *FAULTS, "skipped", "untimed")

# `epilogue` joins features with "+". Leaving out any of these would give another operation, not a plainer GEMM.
OPERATION_FEATURES = frozenset({"sparse", "grouped", "conjugate", "contraction", "convolution"})

_FIELDS = PROBLEM_COLUMNS + OPTIONAL_PROBLEM_COLUMNS
_KEY = (*_FIELDS, COMPUTE_TYPE, PROBLEM_DETAIL, "device", COMPUTE_UNITS)
_COUNTS = frozenset({"m", "n", "k", "batch", *LEADING_COLUMNS})


def problem_key(table: pd.DataFrame) -> list[str]:
    """The table's columns that keep problems apart, the device among them. Group by them with `dropna=False`."""
    return [name for name in _KEY if name in table.columns]


def parameter_columns(table: pd.DataFrame) -> list[str]:
    """The fork parameters: every column that is neither reserved nor one of a file's other readings."""
    readings = set(table.attrs.get("readings", ()))
    return [name for name in table.columns if name not in RESERVED_COLUMNS and name not in readings]


def problems_of(table: pd.DataFrame) -> list[Problem]:
    """The distinct problems in order of first appearance. Rows without sizes name none.

    Where a file gives no batch, type or transposes, the problem has `Problem`'s defaults.
    """
    if missing := [name for name in "mnk" if name not in table.columns]:
        raise InputError(f"The table has no column {missing[0]!r}. Pass what gl.read_bench or study.results gives.")
    distinct = table[[name for name in _FIELDS if name in table.columns]].drop_duplicates().dropna(subset=list("mnk"))
    return list(dict.fromkeys(map(problem_of, records_of(distinct))))


def records_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's cells that are not empty."""
    rows = zip(table.to_dict("records"), table.notna().to_dict("records"), strict=True)
    return [{name: value for name, value in row.items() if known[name]} for row, known in rows]


def problem_of(record: dict[str, Any]) -> Problem:
    fields: dict[str, Any] = {name: record[name] for name in _FIELDS if name in record}
    fields |= {name: int(fields[name]) for name in _COUNTS.intersection(fields)}
    return Problem(**fields)
