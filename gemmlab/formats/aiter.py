"""AITER's tuned and untuned GEMM lists. They are row-major: M tokens times the transpose of N×K weights."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.devices import device_name
from gemmlab.formats.dtypes import our_type
from gemmlab.formats.roles import OF_PROBLEM, OF_SOLUTION, add_unknown, settings
from gemmlab.formats.sheet import Cells, Sheet, compact, index_of, is_set, sheets
from gemmlab.formats.source import Source
from gemmlab.formats.tensile.names import problem_fields
from gemmlab.gemm.table import COMPUTE_UNITS, KERNEL_NAME, SOLUTION_INDEX

ERROR_LIMIT = 0.05  # the share of wrong elements that AITER's tuners accept unless told otherwise
_OWN = {"cu_num", "kernelid", "solidx", "libtype", "q_dtype_w", "outdtype", "scaleab", "bpreshuffle", "errratio"}
_PROBLEM = ("m", "n", "k", "batch", "dtype", "out_dtype", "epilogue", "device", COMPUTE_UNITS, OF_PROBLEM)
_FEATURES = {"bias": "bias", "scaleab": "scale_ab", "bpreshuffle": "swizzle_a"}  # the weights become A
_KERNEL_TYPES = {  # the first that fits a kernel's name; a type after `gemm_` is the output's
    "a4w4|f4gemm|mxfp4": "f4", "a6w6|f6gemm": "f6", "i8gemm": "i8",
    "a8w8.*(blockscale|mx|bpreshuffle|fp?8)|fp?8gemm": "f8", "a8w8": "i8", "bf16gemm|^bf16_": "bf16",
}  # fmt: skip
_SCALES = {"blocks": "blockscale|1x32|mxfp", "rows": "rowwise|a8w8_bpreshuffle|pertoken"}
_PARAMETERS = {"libtype": "libtype", "kernelid": "kernelId", "solidx": "solidx", "splitk": "splitK"}
_READ = (*"bmnk", "gfx", "dtype", "us", "tflops", "bw", "kernelname", *_OWN, *_FEATURES, *_PARAMETERS)


def matches(keys: list[str]) -> bool:
    found = set(keys) - {""}
    return found >= set("mnk") and (found <= set("bmnk") or _has_own(keys))


def _has_own(keys: list[str]) -> bool:
    """Other tools have an `out_dtype` too, so that word tells only as AITER spells it."""
    return "outdtype" in keys or not set(map(compact, _OWN - {"outdtype"})).isdisjoint(map(compact, keys))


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
    columns |= {
        "batch": sheet.counts("b"),
        "dtype": _dtypes(sheet, source),
        "trans": np.full(len(sheet), "TN" if row_major else None, object),
        "out_dtype": sheet.apply(our_type, "outdtype"),
        "epilogue": sheet.apply(_epilogue, *_FEATURES),
        "device": sheet.apply(device_name, "gfx"),
        COMPUTE_UNITS: sheet.counts("cu_num"),
        "solution": sheet.apply(_solution, "kernelname", *_PARAMETERS),
        KERNEL_NAME: sheet.text("kernelname"),
        SOLUTION_INDEX: sheet.apply(_hipblaslt_index, "libtype", "solidx"),
        "us": us,
        "gflops": np.where(np.isnan(us), sheet.timing("tflops") * 1e3, np.nan),  # it has only two decimals
    }
    columns[OF_PROBLEM] = settings({"dtype": sheet.text("dtype"), "scales": sheet.apply(_scales, "kernelname")})
    columns[OF_SOLUTION] = settings({name: sheet.values(key) for key, name in _PARAMETERS.items()})
    places = [place for key in ("kernelname", *_PARAMETERS, "us") if (place := sheet.place(key)) is not None]
    results = sheet.place("us") or len(sheet.keys)
    add_unknown(sheet, columns, sheet.others(_READ), solution=min(places, default=results), results=results)
    # A problem's only row is one that a tuner accepted, under a limit that the file does not state.
    rivals = pd.DataFrame({name: columns[name] for name in _PROBLEM}).duplicated(keep=False).to_numpy()
    if (inexact := (error > ERROR_LIMIT) & ~rivals).any():
        source.report.note(f"{inexact.sum():,} tuned row(s) have an error_ratio above {ERROR_LIMIT}, and count as ok.")
    faults = [(us <= 0) | np.isinf(us), (error > ERROR_LIMIT) & rivals]
    columns["status"] = np.select(faults, ["failed", "wrong"], "ok").astype(object)
    columns |= {name: sheet.values(key) for key, name in _PARAMETERS.items()}
    readings = {"gb_per_s": sheet.values("bw"), "error_ratio": error}
    return sheet.frame(columns | sheet.readings(readings))


def _dtypes(sheet: Sheet, source: Source) -> Cells:
    """From a column, or else from the kernels' names. A file's name proves nothing, since anyone can change it."""
    stated = sheet.apply(lambda weights, dtype: our_type(weights or dtype), "q_dtype_w", "dtype")
    if stated.all() or "dtype" in source.options.defaults:
        return stated
    types = np.where(stated, stated, sheet.apply(_kernel_type, "kernelname"))
    if len(found := set(types.tolist()) - {None}) == 1:  # a tuner writes one file for each type
        types = np.full(len(sheet), found.pop(), object)
    way_out = "Pass defaults={'dtype': 'f8'}, say."
    if not types.all():
        warn = _has_own(sheet.keys) or bool(re.search(r"a\d+w\d|bf16", os.path.basename(source.name).lower()))
        source.report.note(f"no column or kernel name gives the type of its rows. {way_out}", warn=warn)
    elif "i8" in types[~stated.astype(bool)]:
        source.report.note(f"its a8w8 kernels are taken for i8, though some also serve f8. {way_out}")
    return types


def _kernel_type(name: str | None) -> str | None:
    fitting = (dtype for pattern, dtype in _KERNEL_TYPES.items() if re.search(pattern, str(name).lower()))
    return problem_fields(name or "").get("dtype") or next(fitting, None)


def _scales(kernel: str | None) -> str | None:
    return next((kind for kind, pattern in _SCALES.items() if re.search(pattern, str(kernel).lower())), None)


def _epilogue(*cells: str | None) -> str | None:
    return "+".join(name for name, cell in zip(_FEATURES.values(), cells, strict=True) if is_set(cell)) or None


def _solution(kernel: str | None, library: str | None, *numbers: str | None) -> str | None:
    kernel_id, index, split_k = numbers
    named = kernel if is_set(kernel) and str(kernel).lower() != "nan" else None
    name = named or " ".join(filter(None, (library, kernel_id or index)))
    return (name and name + (f" splitK={split_k}" if is_set(split_k) else "")) or None


def _hipblaslt_index(library: str | None, index: str | None) -> int | None:
    return index_of(index) if str(library).lower() == "hipblaslt" else None
