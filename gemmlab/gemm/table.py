"""The results table that studies and readers share: one row per measurement of one solution on one problem."""

from __future__ import annotations

import re
from itertools import compress
from typing import TYPE_CHECKING, Any

from gemmlab.errors import InputError
from gemmlab.gemm.problem import LEADING, Problem

if TYPE_CHECKING:
    import pandas as pd

PROBLEM_COLUMNS = ("m", "n", "k", "batch", "dtype", "trans")
LEADING_COLUMNS = LEADING
OPTIONAL_PROBLEM_COLUMNS = (*LEADING_COLUMNS, "beta", "out_dtype", "epilogue")
FIXED_COLUMNS = (*PROBLEM_COLUMNS, "device", "solution", "gflops", "us", "status", "basis")
COST_COLUMNS = ("registers", "shared_bytes", "workspace_bytes", "code_bytes")
# Costs that readers work out from a kernel's name and the sizes. docs/formats.md has the formulas.
LDS_BYTES = "derived_lds_bytes"
TILE_AREA = "derived_tile_area"
DEPTH_U = "derived_depth_u"
EDGE_WASTE = "derived_edge_waste"
TILES = "derived_tiles"
WORKGROUPS = "derived_workgroups"
SPLIT_K_BYTES = "derived_workspace_bytes"
DERIVED_COLUMNS = (LDS_BYTES, TILE_AREA, DEPTH_U, EDGE_WASTE, TILES, WORKGROUPS, SPLIT_K_BYTES)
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
LISTING_FILE = "listing_file"  # the path of a solution's assembly, in a Tensile output folder
CONFIG_BLOCK = "config_block"  # the block of a Tensile config that a solution was joined to, from 0
LIBRARY_BUILD = "hipblaslt_build"  # for which the indices hold, as "git 1234e56"; a bare hash may pass for a number
FILE_COLUMNS = (
    *(SOLUTION_INDEX, LIBRARY_BUILD, KERNEL_NAME, WINNER, FIRST_CHOICE),
    *(COMPUTE_UNITS, COMPUTE_TYPE, PROBLEM_DETAIL, SOURCE_FILE, LISTING_FILE, CONFIG_BLOCK),
)

MARK_COLUMNS = (WINNER, FIRST_CHOICE, "confirmation", "disturbed")  # true or false in every row

# Each cell names, as a JSON list, the table's other readings, such as a bandwidth or a user's own cost.
# It is a column because pandas drops `attrs` in a merge, a concat or a CSV.
READINGS = "gemmlab_readings"
CSV_VERSION = "gemmlab_csv"  # in our CSV, and so in a table that pandas read from it

# `disturbed` is not reserved, since a space or a file may have a parameter of that name.
RESERVED_COLUMNS = frozenset(
    (
        *(*FIXED_COLUMNS, *OPTIONAL_PROBLEM_COLUMNS, *COST_COLUMNS, *DERIVED_COLUMNS),
        *(*DETAIL_COLUMNS, *FILE_COLUMNS, READINGS, CSV_VERSION),
    )
) - {"disturbed"}

# A study starts the note of such a row with this, and marks it as disturbed. No analysis counts it.
IMPOSSIBLE = "This rate is above the device's peak, so it cannot be true."
_SCALED = re.compile(r"scaled for drift: the machine took (\d+\.\d+) times")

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


def solution_names(table: pd.DataFrame) -> pd.Series:
    """The `solution` column. hipBLASLt's solutions may be named by their index, which pandas reads as a number."""
    column = table["solution"]
    if SOLUTION_INDEX in table and column.dtype.kind in "if" and column.notna().any():
        return column.map("{:.0f}".format, na_action="ignore")
    return column


def is_mark(column: pd.Series) -> bool:
    """Whether a column holds only true, false and gaps."""
    return all(isinstance(value, bool) for value in column.dropna().drop_duplicates().tolist())


def disturbed_rows(table: pd.DataFrame) -> pd.Series:
    """True where a timing is marked as disturbed. A table or a row without the mark was not."""
    column = table.reindex(columns=["disturbed"])["disturbed"]
    return column.eq(True).fillna(False).astype(bool) & is_mark(column)


def impossible_rows(table: pd.DataFrame) -> pd.Series:
    """True where a study found a stored rate to be above its device's peak."""
    found = disturbed_rows(table) & ("note" in table)
    if found.any():
        found[found.to_numpy()] = [str(note).startswith(IMPOSSIBLE) for note in table["note"][found.to_numpy()]]
    return found


def scaling_of(note: object) -> float:
    """Study format 1 divided some times by this, and said so in the row's note."""
    found = _SCALED.match(note) if isinstance(note, str) else None
    return float(found[1]) if found else 1.0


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
    records: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name, column in table.items():
        for record, value in compress(zip(records, column.tolist(), strict=True), column.notna().tolist()):
            record[str(name)] = value.item() if hasattr(value, "item") else value
    return records


def problem_of(record: dict[str, Any]) -> Problem:
    fields: dict[str, Any] = {name: record[name] for name in _FIELDS if name in record}
    fields |= {name: int(fields[name]) for name in _COUNTS.intersection(fields)}
    return Problem(**fields)
