"""What is known of a candidate before it is measured: the target's estimate, and an earlier study's scores."""

from collections.abc import Hashable, Mapping, Sequence
from random import Random
from typing import Any

import numpy as np

from gemmlab.caching import cached_property
from gemmlab.search.backend import Context
from gemmlab.search.genes import Candidate, key
from gemmlab.search.observations import borrow, closeness, informative, relative
from gemmlab.search.surrogate import Forecast, GaussianProcess, describe, standardise

MAX_CACHED = 2_000_000  # estimates of one candidate on one task
PRIOR_ROWS = 160


class Prior:
    """An earlier study's scores, carried over to this study's tasks from the nearest of its own."""

    def __init__(self, records: Sequence[Mapping[str, Any]], tasks: Sequence[Sequence[float]]) -> None:
        rows: dict[Hashable, int] = {}
        columns: dict[tuple[float, ...], int] = {}
        cells = [
            (rows.setdefault(key(r["candidate"]), len(rows)), columns.setdefault(tuple(r["task"]), len(columns)))
            for r in records
        ]
        self.candidates = list({row: r["candidate"] for (row, _), r in zip(cells, records, strict=True)}.values())
        scores, tried = np.full((2, len(rows), len(columns)), np.nan)
        for cell, record in zip(cells, records, strict=True):
            tried[cell], scores[cell] = 0.0, np.nan if record["score"] is None else record["score"]
        shares = np.fmax(relative(scores), tried)  # a failure counts as 0
        self.shares = borrow(shares, closeness(list(columns), tasks))

    def predict(self, candidates: Sequence[Candidate], tasks: np.ndarray) -> np.ndarray:
        rows = informative(self.shares[:, tasks], PRIOR_ROWS, Random(0))
        x, relevance = describe([*(self.candidates[row] for row in rows), *candidates])
        y, centre, scale = standardise(self.shares[rows][:, tasks])
        return centre + scale * Forecast(GaussianProcess(x[: len(rows)], y, relevance), x[len(rows) :]).mean(y)


class Hints:
    """Forecasts that cost no measurement. The surrogate learns how far to trust each. False if there is none."""

    def __init__(self, context: Context, prior: Sequence[Mapping[str, Any]] | None = None) -> None:
        self._context, self._records = context, prior
        self._estimates: dict[Hashable, np.ndarray] = {}

    def __bool__(self) -> bool:
        return bool(self._records or self._context.estimate)

    @cached_property
    def prior(self) -> Prior | None:
        return Prior(self._records, self._context.tasks) if self._records else None

    def guesses(self, candidates: Sequence[Candidate], tasks: np.ndarray) -> np.ndarray:
        """Hints by candidates by tasks, each as a fraction of the best."""
        guesses = [self.prior.predict(candidates, tasks).clip(0)] if self.prior else []
        if self._context.estimate:
            guesses.append(np.nan_to_num(relative(self.estimates(candidates)[:, tasks])))
        return np.array(guesses)

    def estimates(self, candidates: Sequence[Candidate]) -> np.ndarray:
        """Candidates by tasks, with NaN where the target has no estimate."""
        if len(self._estimates) * len(self._context.tasks) > MAX_CACHED:
            self._estimates.clear()
        if self._context.estimate is None or not candidates:
            return np.full((len(candidates), len(self._context.tasks)), np.nan)
        rows = []
        for candidate in candidates:
            if (name := key(candidate)) not in self._estimates:
                self._estimates[name] = np.array(self._context.estimate(candidate), dtype=float)
            rows.append(self._estimates[name])
        return np.where(np.isfinite(rows), rows, np.nan)
