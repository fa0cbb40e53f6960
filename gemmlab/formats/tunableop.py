"""PyTorch's TunableOp file: validators, and then the solution chosen for each call, with its milliseconds."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gemmlab.formats.dtypes import input_type, our_type
from gemmlab.formats.roles import OF_PROBLEM
from gemmlab.formats.sheet import Sheet, index_of, spread_out, trimmed
from gemmlab.formats.source import Source, split
from gemmlab.gemm.table import FIRST_CHOICE, SOLUTION_INDEX, WINNER

_NAMES = ("operator", "signature", "solution", "time", "device")
_OPERATOR = re.compile(r"(\w*gemm\w*?)tunableop_(.+)_[ntc]{2}")
_TYPE = re.compile(r"float[48]_e\dm\d[a-z]*(?:_x2)?|[^_]+")
_SIGNATURE = re.compile(
    r"(?P<trans>[ntc]{2})_(?P<m>#)_(?P<n>#)_(?P<k>#)(?:_b_(?P<batch>#))?"
    r"(?:_ld_(?P<lda>#)_(?P<ldb>#)_(?P<ldc>#))?(?P<rest>_(?!ld_|b_)[a-z].*)?".replace("#", r"\d{1,15}")
)
_SIZES = ("m", "n", "k", "batch", "lda", "ldb", "ldc")


def matches(keys: list[str]) -> bool:
    return len(keys) > 1 and (
        bool(_OPERATOR.fullmatch(keys[0])) or (keys[0] == "validator" and keys[1].endswith("_version"))
    )


def is_rearranged(text: str) -> bool:
    """The file has no header, so its fields are known only by their order."""
    return bool(re.search(r'[,;\t|][ "]?[a-z]{4,40}tunableop_', text, re.IGNORECASE))


def read(source: Source) -> Iterator[pd.DataFrame]:
    rows, lines, device = [], [], ""
    for number, line in enumerate(source.lines(), 1):
        cells = [cell.strip() for cell in trimmed(split(line))]
        if len(cells) > 2 and cells[0].lower() == "validator":
            source.report.versions[cells[1].lower()] = cells[2]
            device = cells[2].partition(":")[0].partition(" (")[0] if cells[1].lower() == "gcn_arch_name" else device
        elif len(cells) > 1 and "tunableop" in cells[0].lower():
            # A YAML signature may follow the last field, whichever that is.
            fields = next((cells[:at] for at, cell in enumerate(cells) if "{" in cell), cells)
            if fields[4:]:
                source.report.note("it has fields after the time that gemmlab does not know or use.", warn=True)
            rows.append([*[*fields, "", "", ""][:4], device])
            lines.append(number)
        elif is_rearranged(line):
            source.report.leave_out(
                number, "the columns are not in PyTorch's order: operator, signature, solution, time"
            )
        elif cells and (rows or source.report.versions):
            source.report.leave_out(number, "not a validator or a result", line)
        elif cells:
            source.report.note("passed over text above the first line of the file proper.")
    yield _frame(Sheet(_NAMES, rows, lines, source.report))


def _frame(sheet: Sheet) -> pd.DataFrame:
    problems = sheet.apply(_problem, "operator", "signature")
    sheet.reject(pd.isna(problems), "is not the signature of a GEMM", sheet.place("signature"))
    columns = spread_out(problems, (*_SIZES, "trans", "dtype", "out_dtype", "epilogue", OF_PROBLEM))
    columns |= {"device": sheet.text("device"), "solution": sheet.text("solution"), "us": sheet.timing("time") * 1e3}
    columns[SOLUTION_INDEX] = sheet.apply(_hipblaslt_index, "solution")
    columns[WINNER] = ~pd.isna(columns["solution"])
    columns[FIRST_CHOICE] = sheet.apply(lambda name: str(name).lower() == "default", "solution")
    return sheet.frame(columns)


def _problem(operator: str | None, signature: str | None) -> dict[str, Any] | None:
    kind, sizes = _OPERATOR.fullmatch(str(operator).lower()), _SIGNATURE.fullmatch(str(signature).lower())
    if not kind or not sizes:
        return None
    types = [our_type(name) for name in _TYPE.findall(kind[2])] or [None]
    features = {
        "bias": "bias" in kind[1] or re.search("_bias_(?!none)", sizes["rest"] or ""),
        "scale_ab": "scaled" in kind[1],
        "rowwise": "_rw_1" in (sizes["rest"] or ""),
    }
    return {name: int(sizes[name]) for name in _SIZES if sizes[name]} | {
        "trans": sizes["trans"].upper(),
        "dtype": input_type(types[0], types[1] if len(types) > 2 else None),
        "out_dtype": types[-1] if len(types) > 1 else None,
        "epilogue": "+".join(name for name, present in features.items() if present) or None,
        OF_PROBLEM: f"operator={kind[1]}\ntypes={kind[2]}\nsignature={(sizes['rest'] or '_plain')[1:]}",
    }


def _hipblaslt_index(name: str | None) -> int | None:
    """rocBLAS numbers its solutions apart, with either sign, so those are known by their whole name alone."""
    found = re.fullmatch(r"gemm_hipblaslt_(?:[ntc]{2}_)?(-?\d{1,15})", str(name).lower())
    return index_of(found[1]) if found else None
