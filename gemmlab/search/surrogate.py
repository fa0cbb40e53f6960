"""A Gaussian process with one length scale per feature. Several outputs share its kernel, and so its cost.

The kernel is a constant, a linear trend, and 1 / (1 + weighted distance). That last term is a mixture of exponential
kernels of every range, so it follows both the broad slopes of a tuning space and its cliffs.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from gemmlab.search.genes import SCALARS, Candidate, freeze

FIT_ROWS = 96  # the length scales are fitted to at most this many points, since each step costs their cube
FIT_STEPS = 20

# Priors, for outputs of variance 1. Each fitted value is log-normal, with this median and this spread.
OFFSET = 1.0
REACH, REACH_SPREAD = 1.5, 1.6  # the sum of the features' weights; a wide spread lets a few features dominate
SIGNAL, TREND, NOISE = (1.0, 1.0), (0.3, 1.0), (0.004, 1.5)


class GaussianProcess:
    """Fitted to `y`, which has a row for each point of `x` and a standardised column for each output."""

    def __init__(self, x: np.ndarray, y: np.ndarray, relevance: np.ndarray) -> None:
        rows = np.unique(np.linspace(0, len(x) - 1, FIT_ROWS).astype(int))
        self.x = x
        self._ordered = ((x >= 0) & (x <= 1)).all(axis=0)
        fitted = _fit(x[rows], self._slopes(x[rows]), y[rows], relevance)
        self._weights, (self._signal, self._trend, self.noise) = fitted[:-3].astype(np.float32), fitted[-3:].tolist()
        self._lower = cholesky(self.covariance(x, x) + self.noise * np.eye(len(x)), lower=True, check_finite=False)

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distance = np.zeros((len(b), len(a)), dtype=np.float32)
        if len(b) == 1:
            distance[0] = gap(a, b) @ self._weights
        else:
            for weight, left, right in zip(self._weights, a.T, b.T, strict=True):
                distinct = np.unique(right)  # few, so a small table serves every row
                distance += (weight * gap(distinct[:, None], left))[np.searchsorted(distinct, right)]
        trend = self._trend * self._slopes(a) @ self._slopes(b).T
        return OFFSET + trend + self._signal / (1 + distance.T.astype(float))

    def variance(self, x: np.ndarray) -> np.ndarray:
        return OFFSET + self._trend * np.square(self._slopes(x)).sum(axis=1) + self._signal

    def whiten(self, y: np.ndarray) -> np.ndarray:
        return solve_triangular(self._lower, y, lower=True, check_finite=False)

    def smooth(self, y: np.ndarray) -> np.ndarray:
        """The outputs at the process's own points, less what is probably noise."""
        return y - self.noise * solve_triangular(self._lower, self.whiten(y), lower=True, trans="T", check_finite=False)

    def _slopes(self, x: np.ndarray) -> np.ndarray:
        return (2 * x[:, self._ordered].astype(float).clip(0, 1) - 1) / np.sqrt(max(self._ordered.sum(), 1))


class Forecast:
    """A process's beliefs about some points that have not been measured."""

    def __init__(self, process: GaussianProcess, x: np.ndarray) -> None:
        self._process, self._x = process, x
        self._known = process.whiten(process.covariance(process.x, x))
        self._assumed = np.empty((0, len(x)))
        self._variance = process.variance(x) - np.einsum("ij,ij->j", self._known, self._known)

    def mean(self, y: np.ndarray) -> np.ndarray:
        """The expected value at each point, of outputs that were `y` at the process's own points."""
        return self._known.T @ self._process.whiten(y)

    @property
    def deviation(self) -> np.ndarray:
        """One column, which holds for every standardised output."""
        return np.sqrt(np.maximum(self._variance, 1e-9))[:, None]

    def assume_measured(self, point: int) -> None:
        """Lower the variance as if the point had been measured, which does not depend on what it will score."""
        shared = self._process.covariance(self._x, self._x[point : point + 1])[:, 0]
        shared -= self._known[:, point] @ self._known + self._assumed[:, point] @ self._assumed
        row = shared / np.sqrt(max(self._variance[point], 0) + self._process.noise)
        self._assumed = np.vstack([self._assumed, row])
        self._variance -= row * row


def standardise(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The columns with mean 0 and variance 1, then each one's centre and scale."""
    centre, scale = y.mean(axis=0), np.maximum(y.std(axis=0), 1e-6)
    return (y - centre) / scale, centre, scale


def _fit(x: np.ndarray, slopes: np.ndarray, y: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """The features' weights, then the signal, trend and noise, that are most probable given the data."""
    count, outputs = y.shape
    gaps = gap(x.T[:, :, None], x.T[:, None, :]).reshape(len(relevance), count * count)
    linear, identity = slopes @ slopes.T, np.eye(count)
    priors = [(REACH * share / max(relevance.sum(), 1), REACH_SPREAD) for share in relevance]
    median, spread = np.array([*priors, SIGNAL, TREND, NOISE]).T

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        """The negative log posterior, and its gradient."""
        values = median * np.exp(spread * z)
        signal, trend, noise = values[-3:]
        near = 1 / (1 + (values[:-3].astype(np.float32) @ gaps).astype(float).reshape(count, count))
        lower = cholesky(OFFSET + signal * near + trend * linear + noise * identity, lower=True, check_finite=False)
        root = lapack.dtrtri(lower, lower=1)[0]
        inverse = root.T @ root
        pulled = inverse @ y
        # Outputs are much alike, so together they count as one.
        loss = np.log(lower.diagonal()).sum() + (y * pulled).sum() / (2 * outputs) + z @ z / 2
        slope = (inverse - pulled @ pulled.T / outputs) / 2  # of the loss, with respect to the covariance
        by_weight = -signal * (gaps @ (slope * near * near).astype(np.float32).ravel())
        by_value = np.append(by_weight, [(slope * near).sum(), (slope * linear).sum(), slope.trace()])
        return loss, spread * values * by_value + z

    options, bounds = {"maxfun": FIT_STEPS, "ftol": 1e-3}, [(-3.5, 3.5)] * len(median)
    found = minimize(objective, np.zeros(len(median)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return median * np.exp(spread * found.x)


# Candidates are points, which are min(|x − y|, 1) apart in each feature. An ordered feature runs from 0 to 1.
# An unordered one is a whole-number label, so any two labels are 1 apart.
ABSENT = -1.0  # as far as can be from every value
MAX_ELEMENTS = 16  # of a list value that get features of their own
# How much is expected of a feature, beside the order of a list of numbers.
SWITCH, ELEMENT, TWOS, LABEL = 0.6, 0.5, 0.25, 0.08

Column = tuple[np.ndarray, float]  # a feature of each distinct value, and how much it is expected to matter


def describe(candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
    """A row of features for each candidate, and each feature's expected relevance. Constants have no features."""
    features, relevance = [], []
    for name in sorted(set().union(*candidates)):
        values = [candidate.get(name) for candidate in candidates]
        if not SCALARS.issuperset(map(type, values)):
            values = list(map(freeze, values))
        labels = {value: label for label, value in enumerate(dict.fromkeys(values))}
        codes = np.array([labels[value] for value in values])
        for column, expected in _columns(list(labels)):
            features.append(column[codes])
            relevance.append(expected)
    return np.array(features, dtype=np.float32).reshape(-1, len(candidates)).T, np.array(relevance)


def gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(a - b), 1)


def _columns(values: Sequence[Any]) -> Iterator[Column]:
    if len(values) < 2:
        return
    labels = np.arange(len(values), dtype=float)
    numbers = [value for value in values if isinstance(value, int | float)]
    lists = [value for value in values if isinstance(value, tuple)]
    if len(values) == 2 or max(len(numbers), len(lists)) < 2:
        yield labels, SWITCH if len(values) == 2 else 1.0
        return
    yield labels, LABEL  # any one value may be special, as a tile is that happens to divide the problem
    if len(numbers) > 1:
        order = _ranks(values)
        yield order, 1.0
        # Hardware works in powers of two, so 96 can be more like 32 than like 80.
        if all(isinstance(number, int) for number in numbers):
            twos = _ranks([value & -value if isinstance(value, int) else None for value in values])
            if np.ptp(twos) and not np.array_equal(twos, order):
                yield twos, TWOS
    for place in range(min(max(map(len, lists), default=0), MAX_ELEMENTS)):
        items = [value[place] if isinstance(value, tuple) and place < len(value) else None for value in values]
        if len(set(items)) > 1:
            ordered = any(isinstance(item, int | float) for item in items)
            yield _ranks(items) if ordered else np.array([items.index(item) for item in items], dtype=float), ELEMENT


def _ranks(values: Sequence[Any]) -> np.ndarray:
    """Each number's place among the distinct numbers, from 0 to 1."""
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    places = {number: place / max(len(numbers) - 1, 1) for place, number in enumerate(numbers)}
    return np.array([places.get(value, ABSENT) for value in values])
