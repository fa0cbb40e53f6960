"""The CUTLASS profiler's CSV, in a file of its own or at the end of the program's output."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.derived import ROW_MAJOR
from gemmlab.formats.dtypes import input_type, our_type
from gemmlab.formats.roles import OF_PROBLEM, OF_SOLUTION, add_further, announce, is_measured, settings
from gemmlab.formats.sheet import Cells, Sheet, compact, is_set, sheets, spread_out, verdict_of
from gemmlab.formats.source import Source
from gemmlab.gemm.table import COMPUTE_TYPE, KERNEL_NAME

_STATUSES = {
    "passed": None, "not_verified": None, "incorrect": "wrong",
    **dict.fromkeys(("not_run", "not_supported", "invalid_problem"), "skipped"),
}  # fmt: skip
_KINDS = {"gemm": None, "spgemm": "sparse", "sparse_gemm": "sparse", "grouped_gemm": "grouped"}
# Chosen at launch, so one kernel with another value is another solution. Each is given with its default.
_LAUNCH = {"split_k_slices": "1", "split_k_mode": "serial", "raster_order": "heuristic", "swizzle_size": "1"}
_READINGS = {"gb/s": "gib_per_s", "bytes": "bytes", "flops/byte": "flops_per_byte", "alpha": "alpha"}
_READ = (
    *("problem", "provider", "operationkind", "operation", "disposition", "status", "m", "n", "k", "batch_count"),
    *("a", "b", "c", "d", "beta", "accum", "flops", "runtime", "gflops", "min_cc", "max_cc", *_READINGS),
)
_CLUSTER = tuple(f"cluster_{axis}{kind}" for kind in ("", "_fallback") for axis in "mnk")
_RUNTIME_TYPES = ("runtime_input_datatype_a", "runtime_input_datatype_b")
_OF_THE_WORK = re.compile(r"e|sf[a-d]|(\w+_)?(scale|sf)_\w+|runtime_input_\w+|num_groups|problem_sizes|ld[a-d]")
_OF_THE_KERNEL = re.compile(
    r"(cta|cluster|warps|inst)[mnk](fallback)?|stages|opclass|gemmkind|usepdl|enablesm90.*|splitk.*|raster.*|swizzle.*"
)


def matches(keys: list[str]) -> bool:
    return {"operation", "disposition", "runtime"} <= set(keys)


def read(source: Source) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, matches, is_row=lambda line: line.strip(", ").count(",") > 3):
        yield _frame(sheet)


def _frame(sheet: Sheet) -> pd.DataFrame:
    kinds = sheet.apply(lambda kind: (kind or "gemm").lower(), "operationkind")
    sheet.reject(["gemm" not in kind for kind in kinds], "is not a GEMM", sheet.place("operationkind"))
    m, n, k = (sheet.counts(key, required=True) for key in "mnk")
    sheet.reject(np.isnan(m + n + k), "it has no m, n and k")
    columns = spread_out(sheet.apply(_operands, *"abcd", *_RUNTIME_TYPES), ("dtype", "out_dtype", "trans", "swap"))
    swap = columns.pop("swap").astype(bool)
    columns |= {
        "m": np.where(swap, n, m),
        "n": np.where(swap, m, n),
        "k": k,
        ROW_MAJOR: swap,
        "batch": sheet.counts("batch_count"),
        "beta": sheet.numbers("beta", strict=False),
        "epilogue": np.array([_KINDS.get(kind, "block_scale") for kind in kinds], object),
        COMPUTE_TYPE: sheet.apply(our_type, "accum"),
        "solution": sheet.apply(_solution, "provider", "operation", *_LAUNCH, *_CLUSTER),
        KERNEL_NAME: sheet.text("operation"),
        "gflops": sheet.timing("gflops"),
        "us": sheet.timing("runtime") * 1e3,
        "status": sheet.apply(lambda word: _STATUSES.get(str(word).lower().replace(" ", "_"), "failed"), "disposition"),
    }
    readings = {name: sheet.numbers(key, strict=False) for key, name in _READINGS.items()}
    columns[OF_PROBLEM] = settings({name: sheet.values(name.lower()) for name in ("OperationKind", "alpha", "C")})
    add_further(sheet, columns, sheet.others(_READ), partial(_role, sheet))
    if OF_SOLUTION in columns:
        ours = sheet.apply(_is_cutlass, "provider").astype(bool)
        columns[OF_SOLUTION] = np.where(ours, columns[OF_SOLUTION], None)
    return sheet.frame(columns | sheet.readings(readings))


def _role(sheet: Sheet, key: str, at: int, values: Cells) -> str:
    """Between the status and the results stand the arguments, most of which describe the kernel."""
    if _OF_THE_WORK.fullmatch(key):
        return "problem"
    is_result = at > (sheet.place("runtime") or 0) or is_measured(values)
    role = "reading" if is_result else "solution"
    if not _OF_THE_KERNEL.fullmatch(compact(key)):
        announce(sheet.report, sheet.names[at], role, warn=is_result and not is_measured(values))
    return role


def _operands(*cells: str | None) -> dict[str, Any]:
    """An operand reads `f16:row`. A row-major D = A·B is the column-major Dᵀ = Bᵀ·Aᵀ."""
    a, b, c, d = ((cell or "").lower().split(":") for cell in cells[:4])
    a[0], b[0] = our_type(cells[4]) or a[0], our_type(cells[5]) or b[0]  # one kernel may serve several types
    out = d if d[0] else c
    swap = out[1:2] == ["row"]
    letters = {"row": "N", "column": "T"} if swap else {"row": "T", "column": "N"}
    a, b = (b, a) if swap else (a, b)
    trans = "".join(letters.get("".join(operand[1:2]), "") for operand in (a, b))
    dtype = input_type(our_type(a[0]), our_type(b[0]))
    return {"dtype": dtype, "out_dtype": our_type(out[0]), "trans": trans if len(trans) == 2 else None, "swap": swap}


def _is_cutlass(provider: str | None) -> bool:
    return verdict_of(provider) in (None, "cutlass")


def _solution(provider: str | None, operation: str | None, *launch: str | None) -> str | None:
    if not _is_cutlass(provider):  # cuBLAS's row bears the name of the kernel that it checked
        return provider
    changed = [
        f" {name}={value}"
        for (name, default), value in zip(_LAUNCH.items(), launch, strict=False)
        if value and value.lower() != default
    ]
    if re.search(r"_0x0x\d+_", operation or ""):  # its cluster shape is chosen at launch too
        shapes = {"cluster": launch[-6:-3], "fallback": launch[-3:]}
        changed += [f" {name}={'x'.join(map(str, shape))}" for name, shape in shapes.items() if is_set(shape[0])]
    return operation and operation + "".join(changed)
