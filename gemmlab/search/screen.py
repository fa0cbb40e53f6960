"""Choosing what to measure: the children from which a surrogate expects the most improvement."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from itertools import cycle, islice
from random import Random
from typing import Any

import numpy as np
from scipy.special import ndtr
from threadpoolctl import ThreadpoolController

from gemmlab.search.genes import Candidate
from gemmlab.search.hints import Hints
from gemmlab.search.observations import Observations, borrow, closeness, in_turns, informative, relative, spread_out
from gemmlab.search.surrogate import Forecast, GaussianProcess, describe, standardise

MODEL_ROWS = 224  # the most measurements that the surrogate is given
MODEL_TASKS = 16  # the most tasks that one generation tries to improve
SHORTLIST = 24  # valid children for each one to be picked, up to
LONGEST_SHORTLIST = 192
MEDIAN, MAX_POWER = 0.4, 6  # the share of the best score to which a power brings the median, and that power's limit
LEVELS = 16  # ceilings on a cost
EXPLORATION = (1.0, 2.0)  # successive picks scale the deviation by these: one refines, and the next seeks another peak
TRUST, TRUST_WEIGHT = 0.7, 4.0  # the prior on the hints' share in the scores, and its precision


@cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """A BLAS splits its sums by core count, and the last bit of a sum can change which child is picked."""
    return _threads().limit(limits=1)


class Screen:
    """A surrogate of the history, and what it expects of some children. The history must hold a score.

    A goal is a best score to beat: one for each task or, with a cost, one for each task and ceiling on that cost.
    """

    def __init__(
        self, history: Observations, children: Sequence[Candidate], rng: Random, *, cost: str | None = None
    ) -> None:
        scored = np.flatnonzero(~np.isnan(history.scores).all(axis=0))
        coordinates = [history.context.tasks[task] for task in scored.tolist()]
        chosen = spread_out(coordinates, MODEL_TASKS, rng)
        self._tasks, self._children, self._rng = scored[chosen], children, rng
        rows = informative(history.merit(cost), MODEL_ROWS, rng)
        self._measured = [history.outcomes[row].candidate for row in rows]
        x, relevance = describe([*self._measured, *children])
        known, self._x = x[: len(rows)], x[len(rows) :]

        shares = relative(history.scores)[rows][:, scored]
        worked = ~np.isnan(shares[:, chosen])
        filled = _filled(shares, history.applies[rows][:, scored], closeness(coordinates, coordinates))
        self._power = np.ones(len(chosen)) if cost else _contrast(filled[:, chosen])  # a front needs its slow end too
        self._y, _, self._scale = standardise(filled[:, chosen] ** self._power)
        self._process = GaussianProcess(known, self._y, relevance)
        self._odds = _odds(known, self._x, worked, relevance)

        # A lucky timing is no mark to beat, and nor is a candidate that an edit has left outside the space.
        marks = np.where(worked & history.inside(rows)[:, None], self._process.smooth(self._y), self._y.min(axis=0))
        self._best = marks.max(axis=0)[:, None]
        if cost:
            ceilings = Ceilings(history.costs(cost)[rows][:, self._tasks])
            self._odds = self._odds * ceilings.odds(known, self._x, relevance)
            self._best = ceilings.best(marks)

    def shortlist(self, among: range, count: int, valid: Callable[[int], bool], *, wild: bool = False) -> list[int]:
        """Valid children to pick `count` from. Rules can be slow, so they see only the promising ones.

        With `wild`, a third are drawn at random, for hints to find what the surrogate alone would miss.
        """
        if not among:
            return []
        forecast = Forecast(self._process, self._x[among])
        gain = self._gain(forecast.mean(self._y), forecast.deviation, self._odds[among])
        order = [among[place] for place in in_turns(gain.reshape(len(among), -1), len(among))]
        length = max(min(SHORTLIST * count, LONGEST_SHORTLIST), 2 * count)
        kept = list(islice(filter(valid, order), length))
        others = order[order.index(kept[-1]) + 1 :] if wild and len(kept) == length else []
        return kept + list(islice(filter(valid, self._rng.sample(others, len(others))), length // 2))

    def picks(self, listed: Sequence[int], hints: Hints | None = None) -> Iterator[int]:
        """The listed children, best first. Each is taken to score as expected, so the next one looks elsewhere."""
        if not listed:
            return
        forecast, odds = Forecast(self._process, self._x[listed]), self._odds[listed]
        mean, doubt = self._hinted(forecast, listed, hints) if hints else (forecast.mean(self._y), 1.0)
        taken: list[int] = []
        for _, exploration in zip(listed, cycle(EXPLORATION), strict=False):
            gain = self._gain(mean, forecast.deviation * doubt * exploration, odds).sum(axis=(1, 2))
            gain[taken] = -1
            taken.append(pick := int(gain.argmax()))
            yield listed[pick]
            forecast.assume_measured(pick)
            self._best = self._best + odds[pick] * np.maximum(mean[pick][:, None] - self._best, 0)

    def _gain(self, mean: np.ndarray, deviation: np.ndarray, odds: np.ndarray) -> np.ndarray:
        """Expected improvement, as children by tasks by ceilings."""
        z = (mean[:, :, None] - self._best) / deviation[:, :, None]
        gain = (self._scale * deviation)[:, :, None] * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
        return odds * np.maximum(gain, 0)

    def _hinted(self, forecast: Forecast, listed: Sequence[int], hints: Hints) -> tuple[np.ndarray, Any]:
        """The mean with each hint weighed by how well it has done, and the share of the deviation that is left."""
        count, whiten = len(self._measured), self._process.whiten
        guesses = hints.guesses([*self._measured, *(self._children[child] for child in listed)], self._tasks)
        hinted = np.empty(guesses.shape[1:])
        for task, y in enumerate(self._y.T):
            guess = guesses[:, :, task].T ** self._power[task]
            guess = (guess - guess[:count].mean(axis=0)) / np.maximum(guess[:count].std(axis=0), 0.05)
            white, prior = whiten(guess[:count]), TRUST_WEIGHT * np.eye(len(guesses))
            trust = np.linalg.solve(white.T @ white + prior, white.T @ whiten(y) + TRUST_WEIGHT * TRUST / len(guesses))
            hinted[:, task] = guess @ trust
        rest = self._y - hinted[:count]
        before, after = (np.square(whiten(y)).sum(axis=0) + TRUST_WEIGHT for y in (self._y, rest))
        return hinted[count:] + forecast.mean(rest), np.sqrt(np.minimum(after / before, 1))


def _filled(shares: np.ndarray, applies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A failure counts as a poor score. Where a candidate does not apply, the nearest tasks speak for it."""
    shares_or_nearest = np.where(applies, shares, borrow(shares, weights))
    poor = [np.quantile(known, 0.25) if len(known := column[~np.isnan(column)]) > 3 else 0.0 for column in shares.T]
    return np.where(np.isnan(shares_or_nearest), poor, shares_or_nearest)


def _contrast(shares: np.ndarray) -> np.ndarray:
    """A power for each task that spreads out its fast kernels, lest the gap down to the slow ones drown theirs."""
    return np.clip(np.log(MEDIAN) / np.log(np.median(shares, axis=0).clip(0.01, 0.99)), 1, MAX_POWER)


def _odds(known: np.ndarray, x: np.ndarray, worked: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """The chance that each child gives a score on each task. Failures have their own causes, so their own process."""
    odds = np.ones((len(x), worked.shape[1], 1))
    if (mixed := ~worked.all(axis=0)).any():
        y, centre, scale = standardise(worked[:, mixed].astype(float))
        mean = centre + scale * Forecast(GaussianProcess(known, y, relevance), x).mean(y)
        odds[:, mixed, 0] = mean.clip(0.03, 1) ** 2
    return odds


class Ceilings:
    """To fill in a front, a search improves the best score under each of several ceilings on the cost.

    The expected improvement summed over them is the expected gain in the area under the front. They are evenly spaced
    in the logarithm of the cost, from just under the least that has been seen to no limit.
    """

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
        forecast = Forecast(GaussianProcess(known[rows], y, relevance), x)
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
