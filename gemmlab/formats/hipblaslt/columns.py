"""The columns of hipblaslt-bench and rocblas-bench. Their flags and their YAML use the same names."""

import re
from typing import Any

import numpy as np

from gemmlab.formats.dtypes import input_type, our_type
from gemmlab.formats.sheet import Sheet, each, is_set, joined, value_of
from gemmlab.gemm.table import COMPUTE_TYPE, COMPUTE_UNITS, KERNEL_NAME, LEADING_COLUMNS, PROBLEM_DETAIL, SOLUTION_INDEX

RATES = ("hipblaslt_gflops", "rocblas_gflops", "gflops")
TIMES = ("us", "(us)", "rocblas_us")
INDICES = ("solution_index", "soulution_index", "solution_idx")
NORM_LIMIT = 0.25  # no output type, not even an 8-bit one, rounds as coarsely as this

# Later builds find the columns of a tuning file by name. Earlier ones count them, and take exactly these 37.
TUNING_HEADER = """
    transA transB grouped_gemm batch_count m n k alpha lda stride_a beta ldb stride_b ldc stride_c ldd stride_d
    a_type b_type c_type d_type compute_type scaleA scaleB scaleC scaleD amaxD activation_type bias_vector bias_type
    rotating_buffer hipblaslt-Gflops hipblaslt-GB/s us solution_index gcnArchName CUs
""".split()  # noqa: SIM905

FEATURES = {
    **{"grouped_gemm": "grouped", "bias_vector": "bias", "activation_type": "activation"},
    **{"scalea": "scale_ab", "scaleb": "scale_ab", "scalec": "scale_cd", "scaled": "scale_cd"},
    **{"scalealpha_vector": "scale_alpha", "swizzle_a": "swizzle_a", "swizzlea": "swizzle_a"},
    **{"swizzle_b": "swizzle_b", "swizzleb": "swizzle_b", "use_e": "aux", "gradient": "gradient", "amaxd": "amax"},
}
_SIZES = ("m", "n", "k")
_TYPE_KEYS = ("a_type", "b_type", "c_type", "d_type", "compute_type", "precision")
_TUNABLES = {"splitk": "splitK", "wgm": "wgm"}
_SETTINGS = ("alpha", "stride_a", "stride_b", "stride_c", "stride_d", "bias_type", "aux_type", "scale_type", "function")
_TIMER = ("rotating_buffer", "flush", "use_gpu_timer", "cold_iters", "iters")
PROBLEM_KEYS = frozenset(
    (
        *_SIZES,
        *LEADING_COLUMNS,
        *_TYPE_KEYS,
        *FEATURES,
        *_TUNABLES,
        *_SETTINGS,
        *_TIMER,
        "transa",
        "transb",
        "batch_count",
        "beta",
    )
)
_RENAMED = {
    **dict.fromkeys(("hipblaslt_gb/s", "rocblas_gb/s", "gb/s"), "gib_per_s"),
    **{"norm_error_1": "norm_error", "batch": "adaptive_batch", "status": "adaptive_status"},
}
_READ = (
    *RATES,
    *TIMES,
    *INDICES,
    "solution_name",
    "kernel_name",
    "gcnarchname",
    "cus",
    "num_cu",
    "rel_iqr",
    "winner_idx",
)
_KNOWN = {joined(key): key for key in (*sorted(PROBLEM_KEYS), *_READ)}


def known_key(key: str) -> str:
    """A column's key as the program spells it, even if its header was retyped as `Trans A` or `batchCount`."""
    return _KNOWN.get(joined(key), key)


def problem_columns(sheet: Sheet) -> dict[str, Any]:
    columns: dict[str, Any] = _groups(sheet)
    columns |= {key: sheet.counts(key, required=True) for key in _SIZES}
    columns["batch"] = sheet.counts("batch_count", default=1)
    if PROBLEM_DETAIL in columns:
        grouped = columns[PROBLEM_DETAIL] != None  # noqa: E711
        columns |= {key: np.where(grouped & (columns[key] == 0), np.nan, columns[key]) for key in _SIZES}
    columns |= {key: sheet.leading(key) for key in LEADING_COLUMNS}
    columns["trans"] = sheet.transposes("transa", "transb")
    sheet.reject(sheet.apply(_is_other_function, "function").astype(bool), "is not a GEMM", sheet.place("function"))
    types = sheet.apply(_types, *_TYPE_KEYS)
    for at, name in enumerate(("dtype", "out_dtype", COMPUTE_TYPE)):
        columns[name] = each(lambda found, at=at: found[at], types)
    columns["beta"] = sheet.apply(_real, "beta").astype(float)
    columns["epilogue"] = sheet.apply(_epilogue, *FEATURES)
    return columns | {name: sheet.values(key) for key, name in _TUNABLES.items() if key in sheet}


def result_columns(sheet: Sheet) -> dict[str, Any]:
    columns: dict[str, Any] = {"gflops": sheet.timing(*RATES), "us": sheet.timing(*TIMES)}
    index = sheet.numbers(*INDICES)
    columns[SOLUTION_INDEX] = np.where((index >= 0) & (index < 2**53), np.floor(index), np.nan)
    columns["solution"], columns[KERNEL_NAME] = sheet.text("solution_name"), sheet.text("kernel_name")
    columns["device"] = sheet.apply(lambda name: name and name.partition(":")[0], "gcnarchname")
    if "cus" in sheet or "num_cu" in sheet:
        columns[COMPUTE_UNITS] = sheet.counts("cus", "num_cu")
    if "rel_iqr" in sheet:
        columns["spread"] = sheet.numbers("rel_iqr", strict=False)
    if "atol" in sheet or "rtol" in sheet:
        wrong = sheet.apply(lambda *cells: "failed" in str(cells).lower(), "atol", "rtol").astype(bool)
    else:
        wrong = sheet.numbers("norm_error", "norm_error_1", strict=False, nan=np.inf) > NORM_LIMIT
    columns["status"] = np.array(["ok", "wrong"], object)[wrong.astype(int)]
    readings = {}
    for at in sheet.others((*_READ, *PROBLEM_KEYS)).values():
        key = re.sub(r"freq_(?=\d)", "freq", sheet.keys[at])
        numbers = sheet.numbers(at, strict=False)
        text = key not in ("atol", "rtol") and np.isnan(numbers).all()
        readings[_RENAMED.get(key, key)] = sheet.values(at) if text else numbers
    return columns | sheet.readings(readings)


def _groups(sheet: Sheet) -> dict[str, Any]:
    """Name each grouped GEMM by its members. Its own sizes are those that they share, and 0 for now otherwise."""
    places = [place for key in _SIZES if (place := sheet.place(key)) is not None]
    if len(places) < 3 or "(" not in "".join(sheet.cells[:, places].ravel().tolist()):
        return {}
    details = np.full(len(sheet), None)
    for row, cells in enumerate(sheet.cells[:, places].tolist()):
        if "(" in "".join(cells) and all(lists := [re.findall(r"\d+", cell) for cell in cells]):
            count = max(map(len, lists))
            members = zip(*(sizes * count if len(sizes) == 1 else sizes for sizes in lists), strict=False)
            details[row] = " + ".join("×".join(member) for member in members)
            sheet.cells[row, places] = [sizes[0] if len(set(sizes)) == 1 else "0" for sizes in lists]
    return {PROBLEM_DETAIL: details}


def _is_other_function(name: str | None) -> bool:
    return name is not None and not re.search("gemm(?!t)|matmul", name.lower())


def _types(*cells: str | None) -> tuple[str | None, ...]:
    a, b, c, d, compute, precision = map(our_type, cells)
    # The oldest headers have only d_type, which then holds for every matrix.
    dtype = input_type(a or precision, b or precision) or d
    return "xf32" if (dtype, compute) == ("f32", "xf32") else dtype, d or c or precision, compute


def _real(cell: str | None) -> float:
    """A scalar, or the real part of a complex one such as `(1: 0)`."""
    value = value_of(re.split("[:,]", cell.strip("()"))[0] if cell else None)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else np.nan


def _epilogue(*cells: str | None) -> str | None:
    given = [(feature, str(cell)) for feature, cell in zip(FEATURES.values(), cells, strict=True) if is_set(cell)]
    return "+".join({cell.lower() if feature == "activation" else feature: 0 for feature, cell in given}) or None
