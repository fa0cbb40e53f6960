"""The tiling of a Tensile or hipBLASLt solution, from the fork parameters in its name or in library logic."""

from collections.abc import Mapping
from math import isnan, nan
from typing import Any

from gemmlab.formats.dtypes import bytes_of, operand_bytes
from gemmlab.formats.tensile.names import fork_parameters, kernel_types
from gemmlab.formats.tiling import Tiling, positive
from gemmlab.gemm.table import KERNEL_NAME

FIELDS = (
    *("MacroTile0", "MacroTile1", "DepthU", "DirectToVgprA", "DirectToVgprB", "ConvertAfterDS", "KernelLanguage"),
    *("GlobalSplitU", "GlobalSplitUAlgorithm", "StreamK", "PersistentKernel", "splitK"),
)


def tiling(record: Mapping[str, Any]) -> Tiling | None:
    """None for a kernel that is not Tensile's. Our own kernels have parameters of the same names, and real costs."""
    name = str(record.get("solution"))
    if "cij" not in name.lower() and "KernelLanguage" not in record:
        name = str(record.get(KERNEL_NAME))  # a tuning file knows a solution only by its index and its kernel
        if not (parameters := fork_parameters(name)):
            return None
        # Solutions that split K differently share a kernel, so its name does not tell their split.
        record = {**parameters, "GlobalSplitU": None, **record}
    tile_m, tile_n, depth = (positive(record, field) for field in ("MacroTile0", "MacroTile1", "DepthU"))
    multiplied, accumulated = kernel_types(name)
    a, b = _lds_element_bytes(record, multiplied)
    splits = _splits(record)
    partial_bytes = _partial_bytes(record, splits, accumulated)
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
        return positive(record, "splitK")
    if record.get("GlobalSplitU") == 0 and record.get("StreamK") == 0:  # written without the code for a split
        return 1
    return positive(record, "GlobalSplitU")


def _partial_bytes(record: Mapping[str, Any], splits: float, accumulated: str | None) -> float:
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
