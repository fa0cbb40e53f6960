"""The Tensile client's log: a line for each measurement, amid the output of the build."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gemmlab.formats.sheet import Sheet, has, is_set, sheets, spread_out
from gemmlab.formats.source import Source
from gemmlab.formats.tensile.names import NAMED_FIELDS, problem_fields
from gemmlab.formats.tensile.results import SIZE_ORDER
from gemmlab.gemm.table import COMPUTE_UNITS, PROBLEM_DETAIL

_ROW = re.compile(r'(?!.*solution skipped)(\s*[\d.]+,\d+/\d|(.*,)?"\(\d+,)', re.IGNORECASE)  # progress, or sizes
_STATUSES = {"PASSED": None, "NO_CHECK": None, "FAILED": "wrong", "DID_NOT_SATISFY_ASSERTS": "skipped"}
_VARIANTS = ("bias_type", "factor_dim", "activation_type")  # one size is run once for each of their values
_READ = (
    *("run", "problem_progress", "solution_progress", "operation", "problem_sizes", "solution", "validation"),
    *("time_us", "gflops", "num_cus", "empty", "enqueue_time", *_VARIANTS),
)


def matches(keys: list[str]) -> bool:
    return has(keys, "problem_sizes", "solution", "validation")


def read(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches, is_row=_ROW.match):
        yield _frame(sheet)


def _frame(sheet: Sheet) -> pd.DataFrame:
    sizes = sheet.apply(_sizes, "problem_sizes", *_VARIANTS)
    sheet.reject(pd.isna(sizes), "is not a list of sizes", sheet.place("problem_sizes"))
    columns = spread_out(sizes, (*SIZE_ORDER[4], PROBLEM_DETAIL))
    columns |= spread_out(sheet.apply(_kind, "operation", "solution"), NAMED_FIELDS)
    columns |= {
        "solution": sheet.text("solution"),
        "gflops": sheet.timing("gflops"),
        "us": sheet.timing("time_us"),
        "status": sheet.apply(lambda word: _STATUSES.get((word or "").upper(), "failed"), "validation"),
        COMPUTE_UNITS: sheet.leading("num_cus"),
    }
    others = {sheet.keys[at]: sheet.numbers(at, strict=False) for at in sheet.others(_READ).values()}
    return sheet.frame(columns | sheet.readings(others))


def _kind(operation: str | None, solution: str | None) -> dict[str, Any]:
    return problem_fields(operation or "") | problem_fields(solution or "")


def _sizes(text: str | None, *variants: str | None) -> dict[str, Any] | None:
    if not text or not re.fullmatch(r"[\[(\s]+\d{1,15}([\]\[(),\s]+\d{1,15})+[\])\s]+", text):
        return None
    extents = [int(extent) for extent in re.findall(r"\d+", text)]
    details = [f"{name}={value}" for name, value in zip(_VARIANTS, variants, strict=True) if is_set(value)]
    if len(extents) not in SIZE_ORDER:  # a group, or a contraction
        return {PROBLEM_DETAIL: " ".join([text, *details])}
    return dict(zip(SIZE_ORDER[len(extents)], extents, strict=True)) | {PROBLEM_DETAIL: " ".join(details) or None}
