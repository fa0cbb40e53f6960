"""Tensile's results CSV: a line for each size, and a column of GFLOPS for each solution."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.sheet import Sheet, each, has, joined, sheets, to_floats
from gemmlab.formats.source import MAX_SOLUTION_COLUMNS, Source
from gemmlab.formats.tensile.names import NAMED_FIELDS, problem_fields
from gemmlab.gemm.table import COMPUTE_UNITS, LEADING_COLUMNS, PROBLEM_DETAIL, WINNER

SIZE_ORDER = {3: ("m", "n", "k"), 4: ("m", "n", "batch", "k")}  # Tensile's batch stands before K
_SIZE = re.compile(r"size[i-z]")
_ABOUT_THE_SIZE = re.compile(r"size[i-z]|ld[a-e]|gflops(percu)?|totalflops|winner.*|tilespercu|totalgranularity|gbpsbw")
_STATUSES = np.array([None, "skipped", "wrong"], object)  # of a rate, of 0 and of -1


def matches(keys: list[str]) -> bool:
    return has(keys, "sizei", "sizej", "sizek")


def read(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches, max_columns=MAX_SOLUTION_COLUMNS):
        yield _frame(sheet, source)


def _frame(sheet: Sheet, source: Source) -> pd.DataFrame:
    problems, units = _problems(sheet), _compute_units(sheet, source)
    places = _solution_places(sheet)
    names = np.array([sheet.names[place] for place in places], object)
    kept = sheet.kept()
    rates, bad = to_floats(sheet.cells[kept][:, places], nan=np.inf)
    for i, j in np.argwhere(bad).tolist():
        cell = sheet.cells[kept[i], places[j]]
        source.report.leave_out(sheet.lines[kept[i]], f"the cell under {names[j]} is not a number", cell)
    if (np.isnan(rates) & ~bad).any():
        source.report.note("empty cells were not run, and have no row.")

    at, column = np.nonzero(~np.isnan(rates))
    row, rate = kept[at], rates[at, column]
    columns = {name: values[row] for name, values in problems.items()}
    kinds = [problem_fields(name) for name in names]
    columns |= {key: np.array([kind.get(key) for kind in kinds], object)[column] for key in NAMED_FIELDS}
    columns |= {"solution": names[column], "gflops": rate, "status": _STATUSES[(rate <= 0).astype(int) + (rate < 0)]}
    if "winnername" in sheet:
        columns[WINNER] = sheet.text("winnername")[row] == columns["solution"]
    if units is not None:
        columns |= {"gflops": rate * units[row], COMPUTE_UNITS: units[row]} | sheet.readings({"gflops_per_cu": rate})
    return pd.DataFrame(columns, copy=False)


def _problems(sheet: Sheet) -> dict[str, Any]:
    sizes = [sheet.counts(key, required=True) for key in sorted(filter(_SIZE.fullmatch, map(joined, sheet.keys)))]
    if len(sizes) not in SIZE_ORDER:  # a contraction, whose indices the file does not explain
        return {PROBLEM_DETAIL: each(lambda *size: "×".join(f"{extent:.0f}" for extent in size), *sizes)}
    return dict(zip(SIZE_ORDER[len(sizes)], sizes, strict=True)) | {key: sheet.leading(key) for key in LEADING_COLUMNS}


def _solution_places(sheet: Sheet) -> list[int]:
    """A custom kernel may have any name, but a plain word among Tensile's own names is some further statistic."""
    places = [at for at, key in enumerate(sheet.keys) if key and not _ABOUT_THE_SIZE.fullmatch(joined(key))]
    if not any("cij" in sheet.keys[at] for at in places):
        return places
    words = {at for at in places if "_" not in sheet.names[at] and "kernel" not in sheet.keys[at]}
    for at in sorted(words):
        sheet.report.note(f"column {sheet.names[at]!r} does not look like a solution, and is left out.", warn=True)
    return [at for at in places if at not in words]


def _compute_units(sheet: Sheet, source: Source) -> Any:
    """What the cells of each line must be multiplied by, in a file of rates per compute unit."""
    if "gflopspercu" not in sheet:
        return None
    if COMPUTE_UNITS in source.options.defaults:
        return np.full(len(sheet), float(source.options.defaults[COMPUTE_UNITS]))
    flops, us, rate = (sheet.numbers(key, strict=False) for key in ("totalflops", "winnertimeus", "winnergflops"))
    if not (known := (flops > 0) & (us > 0) & (rate > 0)).any():
        raise source.error("its rates are per compute unit. Give their number, as in defaults={'compute_units': 304}.")
    return np.full(len(sheet), np.round(np.median(flops[known] / us[known] / rate[known]) / 1e3))
