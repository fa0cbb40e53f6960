"""The columns of hipblaslt-bench and rocblas-bench. Their flags and their YAML use the same names."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gemmlab.formats.devices import device_name
from gemmlab.formats.dtypes import input_type, our_type
from gemmlab.formats.roles import OF_PROBLEM, add_unknown, extended, only_where, settings
from gemmlab.formats.sheet import Sheet, compact, each, is_set, value_of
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

# scaleA and scaleB are modes: 1 is a scalar, 2 a vector, and from 3 on each is a kind of block.
SCALE_FEATURES = {
    (1, 1): "scale_ab",
    (2, 2): "scale_ab+rowwise",
    (2, 1): "scale_ab+rowwise_a",
    (1, 2): "scale_ab+rowwise_b",
}
_MODE_WORDS = {"true": 1, "s": 1, "scalar": 1, "v": 2, "vector": 2, "b": 3, "block": 3}
_MODE_FEATURE = re.compile(r"scale_([ab])_mode(\d{1,9})")
FEATURES = {
    "grouped_gemm": "grouped", "bias_vector": "bias", "activation_type": "activation",
    "scalea": "scale_ab", "scaleb": "scale_ab", "scalec": "scale_cd", "scaled": "scale_cd",
    "scalealpha_vector": "scale_alpha", "swizzle_a": "swizzle_a", "swizzlea": "swizzle_a",
    "swizzle_b": "swizzle_b", "swizzleb": "swizzle_b", "use_e": "aux", "gradient": "gradient", "amaxd": "amax",
}  # fmt: skip
_SIZES = ("m", "n", "k")
_MATRIX_TYPES = ("a_type", "b_type", "c_type", "d_type")
_TYPE_KEYS = (*_MATRIX_TYPES, "compute_type", "precision", "input_type", "output_type", "comput_type")
_TUNABLES = {"splitk": "splitK", "wgm": "wgm"}
_STRIDES = ("stride_a", "stride_b", "stride_c", "stride_d")
# They change the work, but the table has no column for them.
_SETTINGS = (
    *("alpha", "bias_type", "bias_source", "aux_type", "scale_type", "activation_arg1", "activation_arg2"),
    *("compute_input_typea", "compute_input_typeb", "c_equal_d", "initialization"),
)
_TIMER = ("rotating_buffer", "flush", "use_gpu_timer", "cold_iters", "iters")
SIZE_KEYS = frozenset((*_SIZES, "batch_count", *LEADING_COLUMNS, *_STRIDES))
PROBLEM_KEYS = SIZE_KEYS.union(
    ("function", "transa", "transb", "beta"), _TYPE_KEYS, FEATURES, _TUNABLES, _SETTINGS, _TIMER
)
_RENAMED = {
    **dict.fromkeys(("hipblaslt_gb/s", "rocblas_gb/s", "gb/s"), "gib_per_s"),
    "norm_error_1": "norm_error", "us": "cpu_us", "batch": "adaptive_batch", "status": "adaptive_status",
}  # fmt: skip
_OF_THE_RESULT = ("solution_name", "kernel_name", "gcnarchname", "cus", "num_cu", "rel_iqr", "winner_idx")
_READ = (*RATES, *TIMES, *INDICES, *_OF_THE_RESULT)
_READINGS = re.compile(
    r".*(freq|mclk|gran|error|cpu|gb/s|efficiency).*|tiles_per_cu|mem_\w+|[ar]tol|sample(s|_num)|(mean|median|min)_.*"
    r"|batch|hot_iters|cv|status|us"
)
_KNOWN = {compact(key): key for key in (*sorted(PROBLEM_KEYS), *_READ)}


def known_key(key: str) -> str:
    """A column's key as the program spells it, even if its header was retyped as `Trans A` or `batchCount`."""
    return _KNOWN.get(compact(key), key)


def problem_columns(sheet: Sheet) -> dict[str, Any]:
    return with_strides(size_columns(sheet) | kind_columns(sheet), sheet)


def size_columns(sheet: Sheet) -> dict[str, Any]:
    columns: dict[str, Any] = _groups(sheet)
    columns |= {key: sheet.counts(key, required=True) for key in _SIZES}
    columns["batch"] = sheet.counts("batch_count", default=1)
    if PROBLEM_DETAIL in columns:
        grouped = columns[PROBLEM_DETAIL] != None  # noqa: E711
        columns |= {key: np.where(grouped & (columns[key] == 0), np.nan, columns[key]) for key in _SIZES}
    return columns | {key: sheet.leading(key) for key in LEADING_COLUMNS}


def kind_columns(sheet: Sheet) -> dict[str, Any]:
    """All of a problem but its sizes."""
    columns: dict[str, Any] = {"trans": sheet.transposes("transa", "transb")}
    sheet.reject(sheet.apply(_is_other_function, "function").astype(bool), "is not a GEMM", sheet.place("function"))
    types = sheet.apply(_types, *_TYPE_KEYS)
    for at, name in enumerate(("dtype", "out_dtype", COMPUTE_TYPE)):
        columns[name] = each(lambda found, at=at: found[at], types)
    columns["beta"] = sheet.apply(_real, "beta").astype(float)
    columns["epilogue"] = sheet.apply(_epilogue, *FEATURES)
    columns[OF_PROBLEM] = _settings(sheet)
    return columns | {name: sheet.values(key) for key, name in _TUNABLES.items() if key in sheet}


def _settings(sheet: Sheet) -> Any:
    keys = (*_SETTINGS, "c_type", "scalec", "scaled", *_TIMER[:2])
    given = {key: sheet.apply(our_type, key) if "type" in key else sheet.values(key) for key in keys if key in sheet}
    # The programs print these whether or not they bear on the problem.
    idle = {"aux_type": ~sheet.flags("use_e")}
    idle |= dict.fromkeys(("bias_type", "bias_source"), ~sheet.flags("bias_vector"))
    given = {key: only_where(~idle.get(key, np.False_), values) for key, values in given.items()}
    return settings(given) if given else np.full(len(sheet), None)


def with_strides(columns: dict[str, Any], sheet: Sheet) -> dict[str, Any]:
    """A stride of 0 makes a batch share one matrix."""
    if not (batched := columns["batch"] > 1).any() or not (keys := [key for key in _STRIDES if key in sheet]):
        return columns
    shared = {key: np.where(sheet.numbers(key, strict=False) == 0, "0", "own") for key in keys}
    return columns | {OF_PROBLEM: extended(columns[OF_PROBLEM], only_where(batched, settings(shared)), "\n")}


def add_results(sheet: Sheet, columns: dict[str, Any]) -> None:
    """Add what follows the problem's columns to those."""
    columns |= {"gflops": sheet.timing(*RATES), "us": sheet.timing(*TIMES)}
    columns[SOLUTION_INDEX] = sheet.indices(*INDICES)
    texts = {"solution": "solution_name", KERNEL_NAME: "kernel_name"}
    columns |= {name: sheet.text(key) for name, key in texts.items() if key in sheet}
    if "gcnarchname" in sheet:
        columns["device"] = sheet.apply(device_name, "gcnarchname")
    if "cus" in sheet or "num_cu" in sheet:
        columns[COMPUTE_UNITS] = sheet.counts("cus", "num_cu")
    if "rel_iqr" in sheet:
        columns["spread"] = sheet.numbers("rel_iqr", strict=False)
    if "atol" in sheet or "rtol" in sheet:
        wrong = sheet.apply(lambda *cells: "failed" in str(cells).lower(), "atol", "rtol").astype(bool)
    else:
        wrong = sheet.numbers("norm_error", "norm_error_1", strict=False, nan=np.inf) > NORM_LIMIT
    columns["status"] = np.array(["ok", "wrong"], object)[wrong.astype(int)]
    readings, unknown = {}, {}
    for name, at in sheet.others((*_READ, *PROBLEM_KEYS)).items():
        if not _READINGS.fullmatch(sheet.keys[at]) or sheet.keys[at] in sheet.report.roles:
            unknown[name] = at
            continue
        key = re.sub(r"freq_(?=\d)", "freq", sheet.keys[at])
        numbers = sheet.numbers(at, strict=False)
        text = key not in ("atol", "rtol") and sheet.cells.dtype != float and np.isnan(numbers).all()
        readings[_RENAMED.get(key, key)] = sheet.values(at) if text else numbers
    columns |= sheet.readings(readings)
    results = sheet.place(*RATES, *TIMES, *INDICES) or 0
    add_unknown(sheet, columns, unknown, solution=results, results=results)


def _groups(sheet: Sheet) -> dict[str, Any]:
    """Name each grouped GEMM by its members. Its own sizes are those that they share, and 0 for now otherwise."""
    places = [place for key in _SIZES if (place := sheet.place(key)) is not None]
    if len(places) < 3 or sheet.cells.dtype == float or "(" not in "".join(sheet.cells[:, places].ravel().tolist()):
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
    a, b, c, d, compute, precision, inputs, output, misspelt = map(our_type, cells)
    a, b, d, compute = a or inputs, b or inputs, d or output, compute or misspelt
    # The oldest headers have only d_type, which then holds for every matrix.
    dtype = input_type(a or precision, b or precision) or d
    return "xf32" if (dtype, compute) == ("f32", "xf32") else dtype, d or c or precision, compute


def _real(cell: str | None) -> float:
    """A scalar, or the real part of a complex one such as `(1: 0)`."""
    value = value_of(re.split("[:,]", cell.strip("()"))[0] if cell else None)
    return float(value) if isinstance(value, int | float) and np.isfinite(value) else np.nan


def _epilogue(*cells: str | None) -> str | None:
    given = {key: str(cell).lower() for key, cell in zip(FEATURES, cells, strict=True) if is_set(cell)}
    spelt = {"activation": given.get("activation_type"), "scale_ab": _scales(given.get("scalea"), given.get("scaleb"))}
    return "+".join({spelt.get(FEATURES[key]) or FEATURES[key]: 0 for key in given}) or None


def _scales(*cells: str | None) -> str:
    a, b = (_MODE_WORDS.get(cell, value_of(cell)) if cell else 0 for cell in cells)
    blocks = ["block_scale"] if {a, b} - {0, 1, 2} else []
    modes = [f"scale_{side}_mode{mode}" for side, mode in zip("ab", (a, b), strict=True) if mode]
    return SCALE_FEATURES.get((a, b)) or "+".join([*blocks, *modes])


def scale_modes(features: Sequence[str]) -> dict[str, int]:
    """scaleA and scaleB for an epilogue, or nothing if it has no scales or does not say of which kind."""
    if named := {found[1]: found[2] for found in map(_MODE_FEATURE.fullmatch, features) if found}:
        return {"scaleA": int(named.get("a", 0)), "scaleB": int(named.get("b", 0))}
    fitting = [modes for modes, text in SCALE_FEATURES.items() if text.rpartition("+")[2] in features]
    return dict(zip(("scaleA", "scaleB"), fitting[-1], strict=True)) if fitting else {}
