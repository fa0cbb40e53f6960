"""Costs that a kernel's name and a problem's sizes determine. Whatever they leave open stays empty."""

from collections.abc import Mapping
from math import nan
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gemmlab.formats import cutlass_tiles
from gemmlab.formats.sheet import joined, key_of
from gemmlab.formats.tensile import tiles as tensile_tiles
from gemmlab.formats.tiling import Tiling
from gemmlab.gemm import table as names

_ABOUT_THE_KERNEL = ("dtype", "out_dtype", "epilogue", names.COMPUTE_TYPE)


def derived_costs(table: pd.DataFrame, solution: NDArray[np.intp], decoded: pd.DataFrame) -> dict[str, Any]:
    """The derived columns that have a value in some row.

    `solution` numbers each row's solution, and `decoded` has a row of fork parameters for each such number.
    """
    table = _respelt(table)
    stated = [name for name in (*_ABOUT_THE_KERNEL, *tensile_tiles.FIELDS, *cutlass_tiles.FIELDS) if name in table]
    if "split_k_slices" in table:  # whether a launch gets the slices that it asks for depends on its size
        stated += ["batch", "k"]
    varying = [name for name in stated if len(set(table[name].tolist())) > 1]
    kernel = table.groupby([solution, *varying], dropna=False, sort=False).ngroup().to_numpy() if varying else solution
    first = pd.Series(kernel).drop_duplicates().sort_values().index
    named = decoded.filter(tensile_tiles.FIELDS).reindex(solution[first])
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
    absent = {joined(name): name for name in cutlass_tiles.FIELDS if name not in table}
    retyped = {name: absent.pop(key) for name in table.columns if (key := joined(key_of(name))) in absent}
    return table.rename(columns=retyped) if retyped else table


def _tiling(record: Mapping[str, Any]) -> Tiling:
    tiling = tensile_tiles.tiling(record) or cutlass_tiles.tiling(record) or Tiling()
    features = str(record.get("epilogue")).split("+")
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
