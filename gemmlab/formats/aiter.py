"""AITER's tuned and untuned GEMM lists. They are row-major: M tokens times the transpose of N×K weights."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.dtypes import our_type
from gemmlab.formats.sheet import Sheet, is_set, joined, sheets
from gemmlab.formats.source import Source
from gemmlab.gemm.table import COMPUTE_UNITS, KERNEL_NAME, SOLUTION_INDEX

ERROR_LIMIT = 0.05  # the share of wrong elements that AITER's tuners accept unless told otherwise
_OWN = {"cu_num", "kernelid", "solidx", "libtype", "q_dtype_w", "outdtype", "scaleab", "bpreshuffle", "errratio"}
_PROBLEM = ("m", "n", "k", "batch", "dtype", "out_dtype", "epilogue", "device", COMPUTE_UNITS)
_FEATURES = {"bias": "bias", "scaleab": "scale_ab", "bpreshuffle": "swizzle_a"}  # the weights become A
_IMPLIED_TYPES = {"a4w4": "f4", "a8w8.*(blockscale|mx)": "f8", "a8w8": "i8", "bf16": "bf16"}
_PARAMETERS = {"libtype": "libtype", "kernelid": "kernelId", "solidx": "solidx", "splitk": "splitK"}
_READ = (*"bmnk", "gfx", "dtype", "us", "tflops", "kernelname", *_OWN, *_FEATURES, *_PARAMETERS)


def matches(keys: list[str]) -> bool:
    found = set(keys) - {""}
    return found >= set("mnk") and (found <= set("bmnk") or _has_own(keys))


def _has_own(keys: list[str]) -> bool:
    """Other tools have an `out_dtype` too, so that word tells only as AITER spells it."""
    return "outdtype" in keys or not set(map(joined, _OWN - {"outdtype"})).isdisjoint(map(joined, keys))


def read(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches):
        if not _has_own(sheet.keys) and source.options.row_major is None:
            source.report.note(
                "a bare list of M, N and K is taken as AITER's, so m and n are swapped. "
                "Pass row_major=True to confirm that, or row_major=False to keep them.",
                warn="untuned" not in os.path.basename(source.name),
            )
        yield _frame(sheet, source)


def _frame(sheet: Sheet, source: Source) -> pd.DataFrame:
    row_major = source.options.row_major is not False
    theirs = "nmk" if row_major else "mnk"
    columns: dict[str, Any] = {ours: sheet.counts(key, required=True) for ours, key in zip("mnk", theirs, strict=True)}
    us, error = sheet.timing("us"), sheet.numbers("errratio")
    file = os.path.basename(source.name)
    columns |= {
        "batch": sheet.counts("b"),
        "dtype": sheet.apply(lambda *cells: _dtype(file, *cells), "q_dtype_w", "dtype", "kernelname"),
        "trans": np.full(len(sheet), "TN" if row_major else None, object),
        "out_dtype": sheet.apply(our_type, "outdtype"),
        "epilogue": sheet.apply(_epilogue, *_FEATURES),
        "device": sheet.text("gfx"),
        COMPUTE_UNITS: sheet.counts("cu_num"),
        "solution": sheet.apply(_solution, "kernelname", *_PARAMETERS),
        KERNEL_NAME: sheet.text("kernelname"),
        SOLUTION_INDEX: sheet.apply(_hipblaslt_index, "libtype", "solidx"),
        "us": us,
        "gflops": np.where(np.isnan(us), sheet.timing("tflops") * 1e3, np.nan),  # it has only two decimals
    }
    # A problem's only row is one that a tuner accepted, under a limit that the file does not state.
    rivals = pd.DataFrame({name: columns[name] for name in _PROBLEM}).duplicated(keep=False).to_numpy()
    if (inexact := (error > ERROR_LIMIT) & ~rivals).any():
        source.report.note(f"{inexact.sum():,} tuned row(s) have an error_ratio above {ERROR_LIMIT}, and count as ok.")
    faults = [(us <= 0) | np.isinf(us), (error > ERROR_LIMIT) & rivals]
    columns["status"] = np.select(faults, ["failed", "wrong"], "ok").astype(object)
    columns |= {name: sheet.values(key) for key, name in _PARAMETERS.items()}
    others = {"gb_per_s" if sheet.keys[at] == "bw" else name: at for name, at in sheet.others(_READ).items()}
    readings = {name: sheet.values(at) for name, at in others.items()} | {"error_ratio": error}
    return sheet.frame(columns | sheet.readings(readings))


def _dtype(file: str, weights: str | None, stated: str | None, kernel: str | None) -> str | None:
    """Without a column for it, the type shows only in the name of the file or the kernel."""
    names = (file.lower(), (kernel or "").lower())
    implied = (dtype for name in names for pattern, dtype in _IMPLIED_TYPES.items() if re.match(pattern, name))
    return our_type(weights or stated) or next(implied, None)


def _epilogue(*cells: str | None) -> str | None:
    return "+".join(name for name, cell in zip(_FEATURES.values(), cells, strict=True) if is_set(cell)) or None


def _solution(kernel: str | None, library: str | None, *numbers: str | None) -> str | None:
    kernel_id, index, split_k = numbers
    named = kernel if is_set(kernel) and str(kernel).lower() != "nan" else None
    name = named or " ".join(filter(None, (library, kernel_id or index)))
    return (name and name + (f" splitK={split_k}" if is_set(split_k) else "")) or None


def _hipblaslt_index(library: str | None, index: str | None) -> int | None:
    return int(index) if index and str(library).lower() == "hipblaslt" and re.fullmatch(r"\d{1,15}", index) else None
