"""The fastest solution of each problem, and what it gains over the library's own first choice."""

from functools import lru_cache

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import call_counts
from gemmlab.analysis.scores import AnalysisWarning, Floats, Scores, any_in, flags, noted, score
from gemmlab.errors import warn_caller
from gemmlab.gemm.data_sheets import CLOCK_HEADROOM
from gemmlab.gemm.device import recognise
from gemmlab.gemm.table import COMPUTE_TYPE, FIRST_CHOICE, scaling_of
from gemmlab.text import counted

MAX_SCALING = 2  # drift beyond this means that the machine was busy, and says little about the kernel


def winners(table: pd.DataFrame, *, calls: pd.DataFrame | None = None) -> pd.DataFrame:
    """The winning row of each problem that has one, and how many `solutions` it was chosen from.

    Where the table marks the library's first choice, `gain` is the winner's speed over `first_solution`'s, and
    `attrs["gain"]` sums it up: by total time if call counts are known, otherwise as a geometric mean.
    `calls` is a table of call counts, if they are in another file. Winners that are hard to believe give a warning.
    """
    result = winners_of(score(table), calls)
    if result.attrs["doubts"]:
        warn_caller(" ".join(result.attrs["doubts"]), AnalysisWarning)
    return result


def winners_of(scores: Scores, log: pd.DataFrame | None = None) -> pd.DataFrame:
    solved = np.flatnonzero(scores.winner >= 0)
    best = scores.winner[solved]
    result = scores.rows(best)
    result["solutions"] = scores.solutions[solved]
    if (calls := call_counts(scores, log)) is not None:
        result["calls"] = calls[solved].astype(int) if (calls == calls.round()).all() else calls[solved]

    marked = flags(scores.table, FIRST_CHOICE)
    first = scores.leaders(any_in(scores.row_pair, marked)[scores.row_pair[scores.row]])[solved]
    # A first choice that was timed alone would show a gain of 1 over itself, which nobody measured.
    unopposed = (first >= 0) & (scores.solutions[solved] == 1)
    spoilt = int((any_in(scores.row_problem, marked)[solved] & (first < 0)).sum())
    first = np.where(unopposed, -1, first)
    result["first_solution"] = scores.column("solution", first).to_numpy()
    result["first_gflops"] = np.where(first >= 0, scores.values("gflops")[first], np.nan)
    result["gain"] = gains = np.where(first >= 0, scores.speed[best] / scores.speed[first], np.nan)

    weights = None if calls is None else calls[solved] * scores.seconds(best)
    doubts = _doubts(result, scores.values("gflops")[best])
    notes = [*doubts]
    if unsolved := len(scores.problems) - len(solved):
        notes.append(f"Left out for lack of a valid timing: {counted(unsolved, 'problem')}.")
    if spoilt:
        notes.append(f"The first choice has no valid timing on {counted(spoilt, 'problem')}.")
    if not marked.any():
        notes.append("The table does not say which solution is the library's first choice.")
    if unopposed.any():
        where = f" on {counted(int(unopposed.sum()), 'problem')}" if (first >= 0).any() else ""
        notes.append(
            f"No other solution has a valid timing beside the first choice{where}, so there is no gain to give."
        )
    return noted(result, notes, gain=overall(gains, weights), weighted=weights is not None, doubts=doubts)


def _doubts(best: pd.DataFrame, gflops: Floats) -> tuple[str, ...]:
    """A sentence for each reason not to believe some of the winners."""
    doubts = []
    kinds = best.reindex(columns=["device", "dtype", COMPUTE_TYPE, "epilogue"]).to_numpy(object, na_value="")
    above = gflops > np.array([_ceiling(*map(str, kind)) for kind in kinds])
    if above.any():
        doubts.append(
            f"Above the GPU's data-sheet peak: {counted(int(above.sum()), 'winner')}, "
            f"at up to {gflops[above].max():,.0f} GFLOPS. Check the unit, the sizes, the type and the timer."
        )
    if scaled := [factor for factor in map(scaling_of, best.get("note", ())) if factor > MAX_SCALING]:
        doubts.append(
            f"Scaled for drift by an earlier release, and not what the clock gave: {counted(len(scaled), 'winner')}, "
            f"by up to {max(scaled):.2f} times. Time them again."
        )
    return tuple(doubts)


@lru_cache(maxsize=256)
def _ceiling(device: str, dtype: str, compute_type: str, epilogue: str) -> float:
    """GFLOPS that the labelled GPU cannot exceed, however it multiplies such operands. NaN if that is not known."""
    if not (gpu := recognise(device)):
        return np.nan
    types = [name.removeprefix("c") for name in dtype.split("/")] if dtype else list(gpu.peak_gflops)
    peaks = [gpu.peak(name.replace("xf32", "f32")) or np.nan for name in types]
    half = gpu.peak("f16") or np.nan
    if {"f32", "xf32"}.intersection(types):  # many libraries multiply in TF32 without saying so
        peaks.append(half / 2)
    if "f16" in compute_type:  # as in f32_bf16, which rounds the operands to 16 bits
        peaks.append(half)
    peak = CLOCK_HEADROOM * float(np.max(peaks))
    if compute_type == "f16" and gpu.architecture == "sm_89":  # GeForce cards add twice as fast in f16
        peak *= 2
    return 2 * peak if "sparse" in epilogue.split("+") else peak


def overall(ratios: Floats, seconds: Floats | None) -> float | None:
    """Many speed ratios as one: of total times, given the time spent after the change, or else their geometric mean."""
    known = ~np.isnan(ratios)
    if seconds is None:
        return float(np.exp(np.log(ratios[known]).mean())) if known.any() else None
    return float(np.average(ratios[known], weights=seconds[known])) if seconds[known].any() else None
