"""Data that ships with gemmlab. The H100's was measured by benchmarks/record_h100.py."""

from pathlib import Path

import pandas as pd

from gemmlab.formats.bench import read_bench

__all__ = ["h100_cublas", "h100_fusion", "h100_sweep", "h100_traces"]

_H100 = Path(__file__).parent / "h100"


def h100_sweep() -> pd.DataFrame:
    """Every candidate of a small sm_90a space on five sizes. Parameters without a column had their defaults."""
    return read_bench(_H100 / "sweep.csv")


def h100_cublas() -> pd.DataFrame:
    """Each size's winner and cuBLAS, timed in turn. These longer runs meet the power limit, unlike the sweep's."""
    return read_bench(_H100 / "cublas.csv")


def h100_fusion() -> pd.DataFrame:
    """4,096 features with a bias and a gelu, over K and token counts. The four `solution`s were timed in turn.

    They are "fused", "product alone", "product, then gelu" (a pass of its own) and "PyTorch" (likewise).
    """
    return read_bench(_H100 / "fusion.csv")


def h100_traces() -> pd.DataFrame:
    """2560×1792×4096 in tiles of 128×256 under StreamK 0 and 3, with the columns of `kernel.trace()`."""
    return pd.read_csv(_H100 / "traces.csv")
