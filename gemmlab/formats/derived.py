"""Costs that a kernel's name and a problem's sizes determine. Whatever they leave open stays empty."""

import re
from collections.abc import Mapping
from math import isnan, nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.formats.sheet import compact, key_of
from gemmlab.formats.tensile.names import fork_parameters, kernel_types
from gemmlab.gemm import table as names
from gemmlab.gemm.dtypes import bytes_of
from gemmlab.gemm.epilogue import epilogue_features
from gemmlab.gemm.operands import operand_bytes

_ABOUT_THE_KERNEL = ("dtype", "out_dtype", "epilogue", names.COMPUTE_TYPE)


class Tiling(NamedTuple):
    """How a kernel of any library divides a problem. What is not known is NaN, as is all that follows from it."""

    area: float = nan  # of the macro tile, in elements
    tile_m: float = nan  # its extent along the table's m
    tile_n: float = nan
    depth: float = nan  # how much of k one pass of the main loop takes
    lds_bytes: float = nan  # of one tile of A and one of B
    splits: float = nan  # workgroups for each tile
    partial_bytes: float = nan  # split-K's workspace for each element of the result


def _positive(record: Mapping[str, Any], name: str) -> float:
    """A field that counts something, or NaN. Tools write 0 and -1 for "off" and "automatic"."""
    value = record.get(name)
    return float(value) if isinstance(value, int | float) and 0 < value < 2**31 else nan


def derived_costs(table: pd.DataFrame, solution: NDArray[np.intp], decoded: pd.DataFrame) -> dict[str, Any]:
    """The derived columns that have a value in some row.

    `solution` numbers each row's solution, and `decoded` has a row of fork parameters for each such number.
    """
    table = _respelt(table)
    stated = [name for name in (*_ABOUT_THE_KERNEL, *_TENSILE_FIELDS, *_CUTLASS_FIELDS) if name in table]
    if "split_k_slices" in table:  # whether a launch gets the slices that it asks for depends on its size
        stated += ["batch", "k"]
    varying = [name for name in stated if len(set(table[name].tolist())) > 1]
    kernel = table.groupby([solution, *varying], dropna=False, sort=False).ngroup().to_numpy() if varying else solution
    first = pd.Series(kernel).drop_duplicates().sort_values().index
    named = decoded.filter(_TENSILE_FIELDS).reindex(solution[first])
    given = table.iloc[first].filter(["solution", names.KERNEL_NAME, *stated])
    records = zip(names.records_of(named), names.records_of(given), strict=True)
    tilings = np.array([_tiling(from_name | from_file) for from_name, from_file in records], float)
    if np.isnan(tilings).all():
        return {}

    def of_rows(field: str) -> NDArray[np.float64]:
        return tilings[kernel, Tiling._fields.index(field)]

    m, n, batch = (table[name].to_numpy(float, na_value=nan) for name in ("m", "n", "batch"))
    area = of_rows("area")
    tiles = np.ceil(m / of_rows("tile_m")) * np.ceil(n / of_rows("tile_n"))
    with np.errstate(invalid="ignore"):
        waste = 1 - m * n / (tiles * area)
    costs = {
        names.LDS_BYTES: _counts(of_rows("lds_bytes")),
        names.TILE_AREA: _counts(area),
        names.DEPTH_U: _counts(of_rows("depth")),
        names.EDGE_WASTE: waste,
        names.TILES: _counts(tiles * batch),
        names.WORKGROUPS: _counts(tiles * batch * of_rows("splits")),
        names.SPLIT_K_BYTES: _counts(m * n * batch * of_rows("partial_bytes")),
    }
    return {name: column for name, column in costs.items() if not pd.isna(column).all()}


def _respelt(table: pd.DataFrame) -> pd.DataFrame:
    """With the profiler's columns under their own names, even if the header was retyped as `Split K Slices`."""
    absent = {compact(name): name for name in _CUTLASS_FIELDS if name not in table}
    retyped = {name: absent.pop(key) for name in table.columns if (key := compact(key_of(name))) in absent}
    return table.rename(columns=retyped) if retyped else table


def _tiling(record: Mapping[str, Any]) -> Tiling:
    tiling = _tensile_tiling(record) or _cutlass_tiling(record) or Tiling()
    features = epilogue_features(str(record.get("epilogue")))
    if "sparse" in features:  # one operand is stored compressed
        tiling = tiling._replace(lds_bytes=nan)
    if "grouped" in features:  # the sizes are those of one member at best
        tiling = tiling._replace(tile_m=nan, tile_n=nan, partial_bytes=nan)
    return tiling


def _counts(values: NDArray[np.float64]) -> Any:
    """Whole numbers in as little memory as holds them, since a table may have a million rows."""
    gaps = ~(values < 2**53)
    whole = np.ceil(np.where(gaps, 0, values))
    whole = whole.astype(np.int32 if whole.max(initial=0) < 2**31 else np.int64)
    return pd.arrays.IntegerArray(whole, gaps) if gaps.any() else whole


# Tensile and hipBLASLt

_TENSILE_FIELDS = (
    *("MacroTile0", "MacroTile1", "DepthU", "DirectToVgprA", "DirectToVgprB", "ConvertAfterDS", "KernelLanguage"),
    *("GlobalSplitU", "GlobalSplitUAlgorithm", "StreamK", "PersistentKernel", "splitK"),
)


def _tensile_tiling(record: Mapping[str, Any]) -> Tiling | None:
    """None for a kernel that is not Tensile's. Our own kernels have parameters of the same names, and real costs."""
    name = str(record.get("solution"))
    if "cij" not in name.lower() and "KernelLanguage" not in record:
        name = str(record.get(names.KERNEL_NAME))  # a tuning file knows a solution only by its index and its kernel
        if not (parameters := fork_parameters(name)):
            return None
        # Solutions that split K differently share a kernel, so its name does not tell their split.
        record = {**parameters, "GlobalSplitU": None, **record}
    tile_m, tile_n, depth = (_positive(record, field) for field in ("MacroTile0", "MacroTile1", "DepthU"))
    multiplied, accumulated = kernel_types(name)
    a, b = _lds_element_bytes(record, multiplied)
    splits = _splits(record)
    partial_bytes = _tensile_partial_bytes(record, splits, accumulated)
    return Tiling(tile_m * tile_n, tile_m, tile_n, depth, depth * (tile_m * a + tile_n * b), splits, partial_bytes)


def _lds_element_bytes(record: Mapping[str, Any], multiplied: str | None) -> tuple[float, float]:
    """An operand that is stored in another type than it is multiplied in is converted before LDS, or after it."""
    a, b = operand_bytes(record.get("dtype"))
    if multiplied and (a, b) != operand_bytes(multiplied):
        choices: dict[Any, tuple[float, float]] = {0: operand_bytes(multiplied), 1: (a, b)}
        a, b = choices.get(record.get("ConvertAfterDS"), (nan, nan))
    return 0 if record.get("DirectToVgprA") else a, 0 if record.get("DirectToVgprB") else b


def _splits(record: Mapping[str, Any]) -> float:
    """A name may leave out a parameter that is not at its default, so a split that it omits is unknown."""
    if record.get("StreamK") or record.get("PersistentKernel"):  # the device sets the number of workgroups
        return nan
    if record.get("splitK"):  # given at launch, in place of the solution's own
        return _positive(record, "splitK")
    if record.get("GlobalSplitU") == 0 and record.get("StreamK") == 0:  # written without the code for a split
        return 1
    return _positive(record, "GlobalSplitU")


def _tensile_partial_bytes(record: Mapping[str, Any], splits: float, accumulated: str | None) -> float:
    if isnan(splits):
        return nan
    if splits == 1:
        return 0
    match record.get("GlobalSplitUAlgorithm"):
        case "MultipleBuffer" | "MultipleBufferSingleKernel":
            return splits * bytes_of(accumulated)
        case "SingleBuffer" if accumulated and "out_dtype" in record:
            # Atomic additions go straight into D if that has the accumulator's type.
            return 0 if accumulated == record["out_dtype"] else bytes_of(accumulated)
    return nan


# CUTLASS

ROW_MAJOR = "gemmlab_row_major"  # whether the reader swapped m and n; it does not stay in the table
_CUTLASS_FIELDS = ("cta_m", "cta_n", "cta_k", "split_k_slices", "split_k_mode", ROW_MAJOR)

# Version 2 writes 256x128_32x3_tn: the tile, its depth and the stages. The oldest names have only the tile.
_VERSION_2 = re.compile(r"_(?P<m>\d{1,9})x(?P<n>\d{1,9})(_(?P<k>\d{1,9})(x\d+)?)?_[ntch]{2}(_| |$)")
# Version 3 writes 256x128x64_2x1x1_0_tnn: the tile, the cluster, the stages and the layouts of A, B and D.
_VERSION_3 = re.compile(r"_(?P<m>\d{1,9})x(?P<n>\d{1,9})x(?P<k>\d{1,9})_\d+x\d+x\d+_\d+_[ntch]{2}(?P<d>[nt])")


def _cutlass_tiling(record: Mapping[str, Any]) -> Tiling | None:
    """From the profiler's columns or from the name. None for a kernel that is not CUTLASS's."""
    name = str(record.get("solution")).lower()
    if not name.startswith(str(record.get(names.KERNEL_NAME, "")).lower()):
        return None  # cuBLAS's row has the columns of the kernel that it checked
    parts = (_VERSION_3.search(name) or _VERSION_2.search(name)) if "cutlass" in name else None
    named = {f"cta_{axis}": int(parts[axis]) for axis in "mnk" if parts and parts[axis]}
    cta_m, cta_n, depth = (_positive({**named, **record}, f"cta_{axis}") for axis in "mnk")
    if isnan(cta_m * cta_n):
        return None

    version_3 = "cutlass3x" in name or bool(parts and parts.re is _VERSION_3)
    # Version 2 always computes a row-major result, and gets a column-major one by exchanging A and B.
    named_row_major = parts and (parts.re is _VERSION_2 or parts["d"] == "t")
    tile_m, tile_n = (cta_n, cta_m) if named_row_major or record.get(ROW_MAJOR) else (cta_m, cta_n)
    a, b = operand_bytes(record.get("dtype"))
    lds_bytes = nan if "_2sm" in name else depth * (tile_m * a + tile_n * b)  # two SMs may share one tile

    slices = nan if re.search("stream_?k", name) else _slices(record, depth)
    splits = nan if version_3 else slices  # most kernels of version 3 are persistent
    partial_bytes = 0 if slices == 1 else _cutlass_partial_bytes(record, splits)
    return Tiling(cta_m * cta_n, tile_m, tile_n, depth, lds_bytes, splits, partial_bytes)


def _slices(record: Mapping[str, Any], depth: float) -> float:
    """A launch has either batches or slices, and may make fewer slices than were asked of a short k."""
    slices = _positive(record, "split_k_slices")
    as_asked = record.get("batch") == 1 and slices * depth <= _positive(record, "k")
    return slices if slices == 1 or as_asked else nan


def _cutlass_partial_bytes(record: Mapping[str, Any], splits: float) -> float:
    """Serial slices take turns in adding to D. A profiler that has no column for the mode has only those."""
    if isnan(splits):
        return nan
    parallel = str(record.get("split_k_mode")).lower() == "parallel"
    return splits * bytes_of(record.get(names.COMPUTE_TYPE)) if parallel else 0
