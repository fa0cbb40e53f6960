"""The tiling of a CUTLASS kernel, from the profiler's columns or from its name."""

import re
from collections.abc import Mapping
from math import isnan, nan
from typing import Any

from gemmlab.formats.dtypes import bytes_of, operand_bytes
from gemmlab.formats.tiling import Tiling, positive
from gemmlab.gemm.table import COMPUTE_TYPE, KERNEL_NAME

ROW_MAJOR = "gemmlab_row_major"  # whether the reader swapped m and n; it does not stay in the table
FIELDS = ("cta_m", "cta_n", "cta_k", "split_k_slices", "split_k_mode", ROW_MAJOR)

# Version 2 writes 256x128_32x3_tn: the tile, its depth and the stages. The oldest names have only the tile.
_VERSION_2 = re.compile(r"_(?P<m>\d{1,9})x(?P<n>\d{1,9})(_(?P<k>\d{1,9})(x\d+)?)?_[ntch]{2}(_| |$)")
# Version 3 writes 256x128x64_2x1x1_0_tnn: the tile, the cluster, the stages and the layouts of A, B and D.
_VERSION_3 = re.compile(r"_(?P<m>\d{1,9})x(?P<n>\d{1,9})x(?P<k>\d{1,9})_\d+x\d+x\d+_\d+_[ntch]{2}(?P<d>[nt])")


def tiling(record: Mapping[str, Any]) -> Tiling | None:
    """None for a kernel that is not CUTLASS's."""
    name = str(record.get("solution")).lower()
    if not name.startswith(str(record.get(KERNEL_NAME, "")).lower()):
        return None  # cuBLAS's row has the columns of the kernel that it checked
    parts = (_VERSION_3.search(name) or _VERSION_2.search(name)) if "cutlass" in name else None
    named = {f"cta_{axis}": int(parts[axis]) for axis in "mnk" if parts and parts[axis]}
    cta_m, cta_n, depth = (positive({**named, **record}, f"cta_{axis}") for axis in "mnk")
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
    partial_bytes = 0 if slices == 1 else _partial_bytes(record, splits)
    return Tiling(cta_m * cta_n, tile_m, tile_n, depth, lds_bytes, splits, partial_bytes)


def _slices(record: Mapping[str, Any], depth: float) -> float:
    """A launch has either batches or slices, and may make fewer slices than were asked of a short k."""
    slices = positive(record, "split_k_slices")
    as_asked = record.get("batch") == 1 and slices * depth <= positive(record, "k")
    return slices if slices == 1 or as_asked else nan


def _partial_bytes(record: Mapping[str, Any], splits: float) -> float:
    """Serial slices take turns in adding to D. A profiler that has no column for the mode has only those."""
    if isnan(splits):
        return nan
    parallel = str(record.get("split_k_mode")).lower() == "parallel"
    return splits * bytes_of(record.get(COMPUTE_TYPE)) if parallel else 0
