"""The fastest solution of each problem, and what it gains over the library's own first choice."""

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import call_counts
from gemmlab.analysis.scores import Floats, Scores, any_in, flags, noted, score
from gemmlab.gemm.table import FIRST_CHOICE
from gemmlab.text import counted


def winners(table: pd.DataFrame, *, calls: pd.DataFrame | None = None) -> pd.DataFrame:
    """The winning row of each problem that has one, and how many `solutions` it was chosen from.

    Where the table marks the library's first choice, `gain` is the winner's speed over `first_solution`'s, and
    `attrs["gain"]` sums it up: by total time if call counts are known, otherwise as a geometric mean.
    `calls` is a table of call counts, if they are in another file.
    """
    return winners_of(score(table), calls)


def winners_of(scores: Scores, log: pd.DataFrame | None = None) -> pd.DataFrame:
    solved = np.flatnonzero(scores.winner >= 0)
    best = scores.winner[solved]
    result = scores.rows(best)
    result["solutions"] = np.bincount(scores.problem, minlength=len(scores.problems))[solved]
    if (calls := call_counts(scores, log)) is not None:
        result["calls"] = calls[solved].astype(int) if (calls == calls.round()).all() else calls[solved]

    marked = flags(scores.table, FIRST_CHOICE)
    first = scores.leaders(any_in(scores.row_pair, marked)[scores.row_pair[scores.row]])[solved]
    # A file of winners, or of first choices alone, would show a gain of 1 that nobody measured.
    unopposed = bool((first >= 0).any() and (result["solutions"].to_numpy()[first >= 0] == 1).all())
    spoilt = int((any_in(scores.row_problem, marked)[solved] & (first < 0)).sum())
    first = np.where(unopposed, -1, first)
    result["first_solution"] = scores.column("solution", first).to_numpy()
    result["first_gflops"] = np.where(first >= 0, scores.values("gflops")[first], np.nan)
    result["gain"] = gains = np.where(first >= 0, scores.speed[best] / scores.speed[first], np.nan)

    weights = None if calls is None else calls[solved] * scores.seconds(best)
    notes = []
    if unsolved := len(scores.problems) - len(solved):
        notes.append(f"Left out for lack of a valid timing: {counted(unsolved, 'problem')}.")
    if spoilt:
        notes.append(f"The first choice has no valid timing on {counted(spoilt, 'problem')}.")
    if not marked.any():
        notes.append("The table does not say which solution is the library's first choice.")
    if unopposed:
        notes.append("No other solution has a valid timing beside the first choice, so there is no gain to give.")
    return noted(result, notes, gain=overall(gains, weights), weighted=weights is not None)


def overall(ratios: Floats, seconds: Floats | None) -> float | None:
    """Many speed ratios as one: of total times, given the time spent after the change, or else their geometric mean."""
    known = ~np.isnan(ratios)
    if seconds is None:
        return float(np.exp(np.log(ratios[known]).mean())) if known.any() else None
    return float(np.average(ratios[known], weights=seconds[known])) if seconds[known].any() else None
