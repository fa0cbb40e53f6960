"""Choosing what to measure: the children from which a surrogate expects the most improvement."""

from collections.abc import Mapping, Sequence
from functools import cache
from random import Random
from typing import Any

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from gemmlab.search.backend import Context
from gemmlab.search.features import describe
from gemmlab.search.genes import Candidate
from gemmlab.search.hints import Hints
from gemmlab.search.history import History, relative
from gemmlab.search.surrogate import Forecast, Process
from gemmlab.search.tasks import borrow, closeness, informative, spread_out

MODEL_ROWS = 256  # the most measurements that the surrogate is given
GOALS = 24  # the most tasks, or points of fronts, that one generation tries to improve
POWER = 1


@cache
def blas() -> ThreadpoolController:
    return ThreadpoolController()


class Screen:
    def __init__(self, context: Context, cost: str | None = None, prior: Sequence[Mapping[str, Any]] | None = None):
        self.context, self.cost = context, cost
        self.hints = Hints(context, prior)

    def choose(self, history: History, children: Sequence[Candidate], count: int, rng: Random) -> list[int]:
        with blas().limit(limits=1):
            return self._choose(history, children, count, rng)

    def _choose(self, history, children, count, rng):
        shares = relative(history.scores)
        rows = informative(shares, MODEL_ROWS, rng)
        known = [history.outcomes[r].candidate for r in rows]
        n = len(rows)
        x, relevance = describe([*known, *children])
        s = shares[rows] ** POWER
        ok = ~np.isnan(s)
        if not ok.any():
            return list(range(min(count, len(children))))
        good = ok.any(axis=1)
        s = np.where(ok, s, np.nanquantile(s, 0.25))
        y = (s - s.mean(0)) / (s.std(0) + 1e-9)
        p = Process(x[:n], y, relevance)
        f = Forecast(p, x[n:])
        mean = f.mean(y)
        best = Forecast(p, x[:n]).mean(y).max(0)
        picks = []
        for i in range(min(count, len(children))):
            sd = f.deviation[:, None] * 1
            z = (mean - best) / sd
            gain = (sd * (z * ndtr(z) + np.exp(-z * z / 2) / 2.5066)).sum(1)
            gain[picks] = -1
            picks.append(int(gain.argmax()))
            f.promise(picks[-1])
            if 1:
                best = np.maximum(best, mean[picks[-1]])
        return picks
