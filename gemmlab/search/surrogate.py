"""A Gaussian process with one length scale per feature. Several outputs share its kernel, and so its cost.

The kernel is a constant, a linear trend, and 1 / (1 + weighted distance). That last term is a mixture of exponential
kernels of every range, so it follows both the broad slopes of a tuning space and its cliffs.
"""

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from gemmlab.search.features import gap

FIT_ROWS = 96  # the length scales are fitted to at most this many points, since each step costs their cube
FIT_STEPS = 20

# Priors, for outputs of variance 1. Each fitted value is log-normal, with this median and this spread.
OFFSET = 1.0
REACH, REACH_SPREAD = 1.5, 1.6  # the sum of the features' weights; a wide spread lets a few features dominate
SIGNAL, TREND, NOISE = (1.0, 1.0), (0.3, 1.0), (0.004, 1.5)


class Process:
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

    def __init__(self, process: Process, x: np.ndarray) -> None:
        self._process, self._x = process, x
        self._known = process.whiten(process.covariance(process.x, x))
        self._promised = np.empty((0, len(x)))
        self._variance = process.variance(x) - np.einsum("ij,ij->j", self._known, self._known)

    def mean(self, y: np.ndarray) -> np.ndarray:
        """The expected value at each point, of outputs that were `y` at the process's own points."""
        return self._known.T @ self._process.whiten(y)

    @property
    def deviation(self) -> np.ndarray:
        """One column, which holds for every standardised output."""
        return np.sqrt(np.maximum(self._variance, 1e-9))[:, None]

    def promise(self, point: int) -> None:
        """Lower the variance as if the point had been measured, which does not depend on what it will score."""
        shared = self._process.covariance(self._x, self._x[point : point + 1])[:, 0]
        shared -= self._known[:, point] @ self._known + self._promised[:, point] @ self._promised
        row = shared / np.sqrt(max(self._variance[point], 0) + self._process.noise)
        self._promised = np.vstack([self._promised, row])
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

    def surprise(z: np.ndarray) -> tuple[float, np.ndarray]:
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
    found = minimize(surprise, np.zeros(len(median)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return median * np.exp(spread * found.x)
