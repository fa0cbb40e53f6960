"""The results table, built from a reader's columns with one set of types and one rule for status."""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.errors import FormatError
from gemmlab.formats.derived import ROW_MAJOR, derived_costs
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import distinct, each
from gemmlab.formats.source import CLOCK, MAX_COLUMNS
from gemmlab.formats.tensile.names import fork_parameters
from gemmlab.gemm import table as names

TEXT = pd.Series(["text"]).dtype  # whichever type this pandas gives to text
COUNTS = {"m", "n", "k", "batch", *names.LEADING_COLUMNS, "calls", names.SOLUTION_INDEX, names.COMPUTE_UNITS}
COUNTS |= {names.CONFIG_BLOCK, *names.DERIVED_COLUMNS} - {names.EDGE_WASTE}
FLOATS = {"gflops", "us", "beta", "spread", names.EDGE_WASTE}
_ORDER = (
    *(*names.FIXED_COLUMNS, *names.OPTIONAL_PROBLEM_COLUMNS),
    *(*names.FILE_COLUMNS, *names.DETAIL_COLUMNS, *names.COST_COLUMNS, *names.DERIVED_COLUMNS),
)


def assemble(frames: Iterable[pd.DataFrame], defaults: Mapping[str, Any], report: Report) -> pd.DataFrame:
    """A reader's frames as one table. They need only the columns that the file gives."""
    defaults = {name: value for name, value in defaults.items() if name != CLOCK}
    table = stack([_settle(frame, defaults) for frame in frames] or [_settle(pd.DataFrame(), {})])
    if len(report.builds) == 1 and names.SOLUTION_INDEX in table and table[names.SOLUTION_INDEX].notna().any():
        table[names.LIBRARY_BUILD] = f"git {min(report.builds)}"
    table = tidy(table, report.readings)

    solutions, places = distinct(np.asarray(table["solution"].array, object))
    stated = "macrotile0" in map(str.lower, table.columns)  # then the names may be stale
    decoded = _decoded([] if stated else solutions, table.columns, report)
    derived = {} if table.columns.isin(names.DERIVED_COLUMNS).any() else derived_costs(table, places, decoded)
    columns = {name: table[name] for name in table.columns if name != ROW_MAJOR}
    columns |= derived | {name: _of_rows(decoded[name], places) for name in decoded.columns}
    ordered = {name: columns[name] for name in _in_order(columns, report.readings)}
    return pd.DataFrame(ordered, copy=False)


def _of_rows(column: pd.Series, places: np.ndarray) -> pd.Series:
    """Each row's value, from its solution's. Many parameters are 0 throughout, and untouched zeros take no memory."""
    if column.dtype == np.int32 and not column.any():
        return pd.Series(np.zeros(len(places), np.int32), copy=False)
    return pd.Series(column.array.take(places), dtype=column.dtype, copy=False)


def combine(tables: Sequence[tuple[str, pd.DataFrame]], readings: Container[str]) -> pd.DataFrame:
    """The tables of several files as one, in which each row names its file."""
    if len(tables) == 1:
        return tables[0][1]
    named = [table if names.SOURCE_FILE in table else table.assign(**{names.SOURCE_FILE: f}) for f, table in tables]
    return tidy(stack(named), readings)


def tidy(table: pd.DataFrame, readings: Container[str]) -> pd.DataFrame:
    """The columns in their order and their plainest types, and none that is empty."""
    always = (*names.FIXED_COLUMNS, names.LISTING_FILE)  # even empty, the last says that the kernels are Tensile's
    kept = [name for name in table.columns if name in always or table[name].notna().any()]
    return pd.DataFrame({name: typed(name, table[name]) for name in _in_order(kept, readings)}, copy=False)


def in_order(table: pd.DataFrame, readings: Container[str]) -> pd.DataFrame:
    """With `problem_detail` in its place, if it was added last."""
    if table.columns[-1] != names.PROBLEM_DETAIL:
        return table
    columns = {name: table[name] for name in _in_order(table.columns, readings)}
    return pd.DataFrame(columns | {names.PROBLEM_DETAIL: table[names.PROBLEM_DETAIL].astype(TEXT)}, copy=False)


def _in_order(columns: Iterable[str], readings: Container[str]) -> list[str]:
    """Our own columns, then the parameters, then the other readings."""
    return sorted(columns, key=lambda name: _ORDER.index(name) if name in _ORDER else len(_ORDER) + (name in readings))


def stack(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One frame under another. Whole numbers and booleans keep their kind where some frames lack their column."""
    frames = [frame for frame in frames if len(frame)] or frames[:1]
    if len(frames) == 1:
        return frames[0].reset_index(drop=True)
    everywhere = set.intersection(*(set(frame.columns) for frame in frames))
    nullable = {"int64": "Int64", "int32": "Int32", "bool": "boolean"}
    widened = []
    for frame in frames:
        kinds = {name: nullable.get(kind.name) for name, kind in frame.dtypes.items() if name not in everywhere}
        widened.append(frame.astype(wider) if (wider := {n: kind for n, kind in kinds.items() if kind}) else frame)
    return pd.concat(widened, ignore_index=True)


def typed(name: str, column: pd.Series) -> pd.Series:
    """The plainest type that holds a column."""
    if name in FLOATS:
        return column.astype(float)
    if column.dtype == TEXT != np.dtype(object) and name not in (*COUNTS, *names.MARK_COLUMNS):
        return column
    gaps = column.isna()
    if name in names.MARK_COLUMNS and (name in names.RESERVED_COLUMNS or names.is_mark(column)):
        return column.astype("boolean").fillna(False).astype(bool)
    kind = "integer" if name in COUNTS else pd.api.types.infer_dtype(column, skipna=True)
    if kind == "integer":
        try:
            return column.astype("Int64" if gaps.any() else "int64")
        except (OverflowError, TypeError):
            return column
    if kind == "boolean":
        return column.astype("boolean" if gaps.any() else bool)
    if kind == "string" or gaps.all():
        return column.astype(TEXT)
    return column.astype(float) if kind in ("floating", "mixed-integer-float") else column.where(~gaps, None)


def flops(frame: Mapping[str, Any]) -> Any:
    """Operations in each row's problem. A complex multiply-add takes four real ones."""
    complex_ = each(lambda dtype: str(dtype).startswith("cf"), np.asarray(frame["dtype"], object)).astype(bool)
    m, n, k, batch = (np.asarray(frame[name], float) for name in ("m", "n", "k", "batch"))
    return np.where(complex_, 8, 2) * m * n * k * batch


def _settle(frame: pd.DataFrame, defaults: Mapping[str, Any]) -> pd.DataFrame:
    """Fill in the fixed columns. A row is ok only if its timing is a finite, positive number."""
    columns = {
        name: frame[name].array if name in frame else np.full(len(frame), np.nan) for name in names.FIXED_COLUMNS
    }
    columns |= {name: frame[name].array for name in frame.columns}
    for name, value in {"basis": "measured", **defaults}.items():
        given = np.asarray(columns.get(name, np.full(len(frame), None)), object)
        columns[name] = np.where(pd.isna(given), np.array(value, object), given)
    for name in COUNTS.intersection(columns):
        columns[name] = np.where(pd.isna(columns[name]), np.nan, np.asarray(columns[name])).astype(float)
    sized = ~pd.isna(columns["m"])
    columns["batch"] = np.where(pd.isna(columns["batch"]) & sized, 1.0, np.asarray(columns["batch"], float))

    work = flops(columns) / 1e3
    gflops, us = np.asarray(columns["gflops"], float), np.asarray(columns["us"], float)
    spoilt = np.isinf(gflops) | np.isinf(us) | (us <= 0) | (gflops < 0) | ((gflops == 0) & (work != 0))
    with np.errstate(all="ignore"):
        gflops, us = np.where(np.isnan(gflops), work / us, gflops), np.where(np.isnan(us), work / gflops, us)
    status = np.asarray(columns["status"], object)
    ok = pd.isna(status) | (status == "ok")
    timed = ok & ~spoilt & (np.isfinite(gflops) | np.isfinite(us))
    columns["status"] = np.where(ok, np.array(["untimed", "ok"], object)[timed.astype(int)], status)
    columns["gflops"], columns["us"] = np.where(timed, gflops, np.nan), np.where(timed, us, np.nan)

    if names.COMPUTE_UNITS in columns and (units := np.asarray(columns[names.COMPUTE_UNITS], float) > 0).any():
        counts = np.where(units, np.asarray(columns[names.COMPUTE_UNITS], float), 0).tolist()
        columns["device"] = each(
            _device, np.where(pd.isna(columns["device"]), "", np.asarray(columns["device"])), counts
        )
    return pd.DataFrame(columns, copy=False)


def _device(name: str, units: float) -> str | None:
    """Parts of one architecture differ in compute units, so the label carries the count."""
    if not units or "CUs" in name:
        return name or None
    return f"{name} ({units:.0f} CUs)" if name else f"{units:.0f} CUs"


def _decoded(solutions: list[Any], taken: pd.Index, report: Report) -> pd.DataFrame:
    """A row of fork parameters for each name."""
    rows = [fork_parameters(name) if isinstance(name, str) else {} for name in solutions]
    if len(set().union(*rows)) > MAX_COLUMNS:
        raise FormatError(
            f"{report.file}: its solutions' names hold more than the limit of {MAX_COLUMNS:,} parameters."
        )
    frame = pd.DataFrame(rows, dtype=object)
    frame = pd.DataFrame({name: typed(name, frame[name]) for name in frame.columns if name not in taken})
    # A name can hold a hundred parameters, and a million rows of them must fit in memory.
    narrow = {name: kind.name.replace("64", "32") for name, kind in frame.dtypes.items() if kind.kind == "i"}
    return frame.astype(narrow)
