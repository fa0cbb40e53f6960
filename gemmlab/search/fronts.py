"""Scores against a cost. To fill in the front, a search improves the best score under each of several ceilings.

The expected improvement summed over the ceilings is the expected gain in the area under the front.
"""

import numpy as np
from scipy.special import ndtr

from gemmlab.search.surrogate import Forecast, Process, standardise

LEVELS = 16


class Ceilings:
    """Evenly spaced in the logarithm of the cost, from just under the least that has been seen to no limit."""

    def __init__(self, costs: np.ndarray) -> None:
        """`costs` is rows by tasks, with NaN where there is none."""
        self._known = ~np.isnan(costs)
        self._logs = np.column_stack([_logarithm(column) for column in costs.T])
        self._levels = np.append(np.linspace(-0.5 / LEVELS, 1, LEVELS - 1, endpoint=False), np.inf)

    def best(self, scores: np.ndarray) -> np.ndarray:
        """Tasks by ceilings: the best score under each, or the worst of all if nothing is that cheap."""
        under = np.where(self._known, self._logs, np.inf)[:, :, None] <= self._levels
        return np.where(under, scores[:, :, None], scores.min(axis=0)[:, None]).max(axis=0)

    def odds(self, known: np.ndarray, x: np.ndarray, relevance: np.ndarray) -> np.ndarray:
        """Points of `x` by tasks by ceilings: the chance of costing no more. `known` describes the measured rows."""
        rows = self._known.any(axis=1)
        if not rows.any():
            return np.ones((len(x), self._known.shape[1], LEVELS))
        y, centre, scale = standardise(self._logs[rows])
        forecast = Forecast(Process(known[rows], y, relevance), x)
        mean, deviation = centre + scale * forecast.mean(y), scale * forecast.deviation
        return ndtr((self._levels - mean[:, :, None]) / deviation[:, :, None])


def _logarithm(costs: np.ndarray) -> np.ndarray:
    """From 0 for the cheapest to 1 for the dearest. Costs are often 0, so all are first raised by the least step."""
    distinct = np.unique(costs[~np.isnan(costs)])
    if len(distinct) < 2:
        return np.zeros(len(costs))
    logs = np.log(costs if distinct[0] > 0 else costs - distinct[0] + (distinct[1] - distinct[0]))
    logs = (logs - np.nanmin(logs)) / max(np.nanmax(logs) - np.nanmin(logs), 1e-12)
    return np.nan_to_num(logs, nan=float(np.nanmean(logs)))
