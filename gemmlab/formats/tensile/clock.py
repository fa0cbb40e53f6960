"""Rates per MHz in library logic.

Unless UseEffLike is off, TensileLite divides each winner's GFLOPS by the device's highest clock, and rounds to two
decimals. The file does not say so, and a merged file may have both kinds of rate. They are three orders apart.
"""

import numpy as np
import pandas as pd

from gemmlab.formats.assemble import flops
from gemmlab.formats.source import CLOCK, Source
from gemmlab.gemm.operands import operand_bytes

# GFLOPS per MHz that no part of an architecture exceeds in a 16-bit type. TensileLite runs on no older one.
_PEAKS = {
    "gfx908": 130, "gfx90a": 130, "gfx94": 700, "gfx95": 1200,
    "gfx103": 25, "gfx11": 60, "gfx120": 75, "gfx12": 5000,
}  # fmt: skip
_SHORTEST_US = 1500  # the 1 µs of the quickest launch, times the lowest clock
_WIDE = 256  # rows and columns that fill so many tiles that no tuned kernel runs at a thousandth of the peak


def in_gflops(frame: pd.DataFrame, scale: int, source: Source) -> pd.DataFrame:
    """The rows of one logic file, whose rates were multiplied by `scale`. Without the clock, some may be untimed."""
    rate, clock = frame["gflops"].to_numpy(float), source.options.defaults.get(CLOCK)
    peak = next((peak for name, peak in _PEAKS.items() if str(frame["device"][0]).startswith(name)), 0)
    if source.options.unit == "gflops" or not (timed := np.isfinite(rate) & (rate > 0)).any():
        return frame
    width = np.nan_to_num(min(operand_bytes(frame["dtype"][0])), nan=0.5)
    ceiling = 2 / width * (peak or (np.inf if clock else 0))
    possible = timed & (rate <= ceiling) & np.isclose(np.round(rate / scale, 2), rate / scale, 1e-9, 0)
    slow = possible & (flops(frame) / np.where(timed, rate, 1) / 1e3 > _SHORTEST_US)
    if (possible == timed).all() and (2 * slow.sum() > timed.sum() or (clock and peak)):
        per_mhz = timed
    else:  # one wide problem that is so slow shows that the file is merged, and then each slow row is per MHz
        wide = frame[["m", "n"]].to_numpy(float).min(axis=1) >= _WIDE
        per_mhz = slow & (slow & wide).any()
    if not per_mhz.any():
        return frame
    found = f"{per_mhz.sum():,} of its {timed.sum():,} rates are so low that they must be GFLOPS per MHz"
    if clock:
        source.report.note(f"{found}, and are multiplied by {clock:g}.")
    else:
        source.report.note(
            f"{found}, as TensileLite's UseEffLike writes them, so their rows are untimed. Give the device's highest "
            f"clock, as in defaults={{'{CLOCK}': 2400}}. If they are GFLOPS, pass unit='gflops'.",
            warn=True,
        )
    source.report.readings["gflops_per_mhz"] = None
    gflops = np.where(per_mhz, rate * (clock or np.nan), rate)
    return frame.assign(gflops=gflops, gflops_per_mhz=np.where(per_mhz, rate, np.nan))
