"""Any CSV with a row for each measurement, whose columns have the usual names or are named by the caller."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.errors import unknown
from gemmlab.formats.assemble import COUNTS
from gemmlab.formats.dialect import delimiter_of, split
from gemmlab.formats.dtypes import our_type
from gemmlab.formats.sheet import Sheet, each, joined, key_of, sheets
from gemmlab.formats.source import MAPPED, VALIDATION, Source
from gemmlab.formats.units import UNITS, unit_of
from gemmlab.formats.verdicts import verdicts
from gemmlab.gemm.table import COST_COLUMNS

_SPELLINGS = {
    "batch": "batchcount batchsize",
    "dtype": "datatype precision",
    "device": "devicename gpu gpuname",
    "solution": "kernel kernelname solutionname",
    "calls": "callcount",
    "transa": "transa transposea atranspose",
    "transb": "transb transposeb btranspose",
}
_ALIASES = {theirs: ours for ours, spellings in _SPELLINGS.items() for theirs in spellings.split()}
_OURS = {joined(name): name for name in MAPPED if name not in (VALIDATION, "basis")}  # their cells tell those two
# Columns that tell one run from the next. As parameters, they would make each repeat a solution of its own.
_OF_A_RUN = re.compile(r"(run|rep|repeat|repetition|trial|iter|iteration|sample)_?(id|no)?|date(time)?|time(stamp)?")
_TRANSPOSES = ("transa", "transb")
_SWAPPED = {"m": "n", "n": "m", "lda": "ldb", "ldb": "lda"}


def matches(keys: list[str]) -> bool:
    found = _usual(keys).keys()
    # Sizes with a type, say, are a list of problems; beside unknown columns they may be a Triton report.
    return found >= set("mnk") and (
        not found.isdisjoint(UNITS) or "trans" in found or len(found) == len(set(keys) - {""})
    )


def read(source: Source) -> Iterator[pd.DataFrame]:
    mapping = {ours: key_of(str(theirs)) for ours, theirs in (source.options.columns or {}).items()}
    if mapping:
        _find_header(source, mapping)
    is_header = (lambda keys: set(mapping.values()) <= set(keys)) if mapping else matches
    for sheet in sheets(source, is_header, lines=source.lines(multiline=True)):
        usual = _usual([key for key in sheet.keys if key not in mapping.values()])
        stated = {UNITS[ours][0] for ours in mapping if ours in UNITS}
        usual = {ours: key for ours, key in usual.items() if not (stated and ours in UNITS)}
        yield _frame(sheet, usual | mapping, bool(source.options.row_major))


def _usual(keys: list[str]) -> dict[str, str]:
    """Our name for each column that has a usual one. Our own word wins, and then the first column."""
    found = {ours: key for key in keys[::-1] if (ours := _ALIASES.get(joined(key)) or unit_of(key))}
    found |= {ours: key for key in keys[::-1] if (ours := _OURS.get(joined(key)))}
    if found.get("seconds") == "s":  # more likely a size
        del found["seconds"]
    if ("b", "m") in pairwise(keys) and "a" not in keys:  # elsewhere, B may be the matrix or a block size
        found.setdefault("batch", "b")
    if "trans" in found or not found.keys() >= set(_TRANSPOSES):
        return {ours: key for ours, key in found.items() if ours not in _TRANSPOSES}
    return found


def _find_header(source: Source, mapping: Mapping[str, str]) -> None:
    lines = source.head.split("\n")[:200]
    rows = [(mark := delimiter_of(line), [cell.strip() for cell in split(line, mark)]) for line in lines]
    wanted = set(mapping.values())
    source.delimiter, cells = max(rows, key=lambda row: (len(wanted & set(map(key_of, row[1]))), len(row[1])))
    for ours, key in mapping.items():
        if key not in map(key_of, cells):
            raise source.error(unknown("column", (source.options.columns or {})[ours], cells[:40]))


def _frame(sheet: Sheet, mapping: Mapping[str, str], row_major: bool) -> pd.DataFrame:
    trust, judging = verdicts(sheet, mapping)
    columns: dict[str, Any] = dict(trust)
    # A failed row's timing may be any text, and the row must stay to count against its solution.
    sound = each(lambda status: status in (None, "ok"), trust["status"]).astype(bool) if "status" in trust else True
    for ours, key in mapping.items():
        if ours in UNITS:
            column, factor = UNITS[ours]
            columns.setdefault(column, sheet.timing(key, strict=sound) * factor)
        elif ours not in _TRANSPOSES and key not in judging:
            columns[ours] = _column(sheet, ours, key)
    if "trans" not in columns and "transa" in mapping:
        columns["trans"] = sheet.transposes(*(mapping[ours] for ours in _TRANSPOSES))
    if row_major:  # D = A·B is then the column-major Dᵀ = Bᵀ·Aᵀ
        columns = {_SWAPPED.get(name, name): values for name, values in columns.items()}
        if "trans" in columns:
            columns["trans"] = each(lambda trans: trans and trans[::-1], columns["trans"])
    others = sheet.parameters([*mapping.values(), *judging])
    readings = {name: values for name, values in others.items() if _is_reading(name, values)}
    sheet.report.readings.update(dict.fromkeys(readings))
    if readings and mapping.keys().isdisjoint(UNITS):
        sheet.report.note(
            "no column is named after a unit of time or of FLOPS, so the rows are untimed. "
            f"If one is a timing, name it, as in columns={{'ms': {next(iter(readings))!r}}}.",
            warn=True,
        )
    parameters = {name: values for name, values in others.items() if name not in readings}
    if "solution" not in columns and parameters:
        columns["solution"] = each(partial(_named_after, list(parameters)), *parameters.values())
    return sheet.frame(columns | others)


def _is_reading(name: str, values: Any) -> bool:
    """A parameter is a word or a whole number. A column with fractions in it was measured."""
    return bool(_OF_A_RUN.fullmatch(key_of(name))) or any(type(value) is float for value in values)


def _column(sheet: Sheet, ours: str, key: str) -> Any:
    if ours in COUNTS:
        return sheet.counts(key, required=ours in ("m", "n", "k"))
    if ours in ("beta", "spread", *COST_COLUMNS):
        numbers = sheet.numbers(key)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    if ours == "trans":
        return sheet.transposes(key)
    return sheet.apply(our_type, key) if ours.endswith("dtype") else sheet.text(key)


def _named_after(names: list[str], *values: Any) -> str | None:
    return " ".join(f"{name}={value}" for name, value in zip(names, values, strict=True) if value is not None) or None
