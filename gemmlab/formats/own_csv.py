"""Our own CSV: the results table, with nothing in it that a spreadsheet would run.

One column names the readings, which are no fork parameters. In a file without it, they are the columns to the right
of the one that holds the version.
"""

import csv
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.errors import InputError
from gemmlab.files import PathLike, deliver
from gemmlab.formats.assemble import COUNTS, FLOATS
from gemmlab.formats.plain_csv import is_check
from gemmlab.formats.sheet import Sheet, clean, each, frozen, sheets, tuple_of, value_of
from gemmlab.formats.source import Source, is_respelt, unit_of
from gemmlab.gemm import table as names
from gemmlab.gemm.readings import listed_readings, reading_columns

VERSION = 1
VERSION_COLUMN = names.CSV_VERSION
_LIVE = ("=", "+", "-", "@", "\t", "\r", "\n", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # a formula starts so
_TEXT = {
    *("dtype", "trans", "device", "solution", "status", "basis", "out_dtype", "epilogue", "note"),
    *(names.KERNEL_NAME, names.COMPUTE_TYPE, names.PROBLEM_DETAIL, names.SOURCE_FILE),
    *(names.LIBRARY_BUILD, names.READINGS),
}


def write_csv(table: pd.DataFrame, path: PathLike | None = None, *, overwrite: bool = False) -> str:
    """A table as CSV that `read_bench` reads back. Text that a spreadsheet would run gets an apostrophe first."""
    if not isinstance(table, pd.DataFrame) or not table.columns.is_unique:
        raise InputError("write_csv takes a table in which no column comes twice, such as gl.read_bench gives.")
    is_results = set(names.FIXED_COLUMNS) <= set(table.columns)
    readings = reading_columns(table) if is_results else []
    last = (*readings, VERSION_COLUMN, names.READINGS) if is_results else ()
    columns = {name: _cells(name, table[name]) for name in table.columns if name not in last}
    if is_results:
        columns[VERSION_COLUMN] = [str(VERSION)] * len(table)
    columns |= {name: _cells(name, table[name]) for name in readings}
    if readings:
        columns[names.READINGS] = [json.dumps(list(map(str, readings)), ensure_ascii=False)] * len(table)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(_guarded(str(name), typed=False) for name in columns)
    writer.writerows(zip(*columns.values(), strict=True))
    return deliver(text.getvalue(), path, overwrite)


def matches(keys: list[str]) -> bool:
    """pandas saves our table without the version. Another unit, or a column of checks, makes it a plain CSV."""
    ours = {"m", "solution", "status", "basis"} <= set(keys) and not any(map(is_check, keys))
    return VERSION_COLUMN in keys or (ours and ("gflops" in keys or "us" in keys or not any(map(unit_of, keys))))


def read(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches, lines=source.lines(multiline=True)):
        if (newer := sheet.numbers(VERSION_COLUMN) > VERSION).any():
            line = sheet.lines[int(newer.argmax())]
            raise source.error(f"line {line} is of a newer version than {VERSION}, which this gemmlab reads. Upgrade.")
        columns = {}
        if "confirmation" in sheet:  # a study's table, which an earlier release wrote without this mark
            columns["disturbed"] = np.zeros(len(sheet), bool)
        for cell in pd.unique(sheet.text(names.READINGS)):
            source.report.readings.update(dict.fromkeys(listed_readings(cell)))
        for name, at in sheet.others([VERSION_COLUMN, names.READINGS]).items():
            name = sheet.keys[at] if _is_ours(sheet, at) else name.removeprefix("'")
            columns[name] = _column(sheet, name, at)
            if names.READINGS not in sheet and at > (sheet.place(VERSION_COLUMN) or len(sheet.keys)):
                source.report.readings[name] = None
        sheet.reject(pd.isna(statuses := sheet.statuses("status")), "it has no status")
        yield sheet.frame(
            columns | {"status": statuses, "basis": sheet.bases("basis"), "trans": sheet.transposes("trans")}
        )


def _is_ours(sheet: Sheet, at: int) -> bool:
    """A header may have been put into capitals, but a parameter called `M` stays apart from `m`."""
    return sheet.keys[at] in names.RESERVED_COLUMNS and sheet.place(sheet.keys[at]) == at


def _column(sheet: Sheet, name: str, at: int) -> Any:
    if name == names.SOLUTION_INDEX:
        return sheet.indices(at)
    if name in COUNTS:
        return sheet.counts(at)
    if name in FLOATS:
        return sheet.numbers(at)
    if name in names.MARK_COLUMNS and name in names.RESERVED_COLUMNS:
        return sheet.flags(at)
    return each(lambda cell: _value(cell, typed=name not in _TEXT), sheet.cells[:, at])


def _value(cell: str, typed: bool) -> Any:
    if cell.startswith("'"):
        return cell[1:]
    if (text := clean(cell)) is None or not typed:
        return text
    if numbers := tuple_of(text):
        return numbers
    try:
        return frozen(json.loads(text)) if text.startswith("[") else value_of(text, keep_floats=True)
    except (ValueError, RecursionError):
        return text


def _cells(name: Any, column: pd.Series) -> list[str]:
    """Each distinct value is spelt once. Objects may be lists, or 1 beside True, so they go by identity."""
    values = column.to_numpy(object, na_value=None)
    places = pd.factorize(np.fromiter(map(id, values), np.intp) if column.dtype == object else column)[0]
    _, first, places = np.unique(places, return_index=True, return_inverse=True)
    return np.array([_cell(value, name not in _TEXT) for value in values[first]], object)[places].tolist()


def _cell(value: Any, typed: bool) -> str:
    if isinstance(value, tuple | list):
        return json.dumps(value, default=lambda item: item.item() if isinstance(item, np.generic) else str(item))
    if value is None or isinstance(value, int | float | np.number | np.bool_):
        return "" if value is None else str(value)
    return _guarded(str(value), typed)


def _guarded(text: str, typed: bool) -> str:
    """The apostrophe also marks text that would be read back as something else."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    marked = text.startswith((*_LIVE, "'")) or _value(text, typed) != text or is_respelt(text)
    return f"'{text}" if text and marked else text
