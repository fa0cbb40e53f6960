"""A Gaussian process with one length scale per feature. Several outputs share its kernel, and so its cost."""

import numpy as np
from scipy.linalg import cholesky, lapack, solve_triangular
from scipy.optimize import minimize


FIT_ROWS = 112  # the length scales are fitted to at most this many points, since each step costs their cube
FIT_STEPS = 25
OFFSET = 1.0  # prior variance of the constant that the process is centred on
SCALE = 2.0  # expected sum of the weights
WEIGHT_SPREAD = 1.2  # prior standard deviation of each weight's logarithm
NOISE, NOISE_SPREAD = 0.01, 1.5  # the same for the noise's variance, beside a signal of 1
KERNEL = 0


def shape(r):
    if KERNEL == 0:
        k = np.exp(-r)
        return k, k
    if KERNEL == 1:
        s = np.sqrt(3 * r)
        e = np.exp(-s)
        return (1 + s) * e, 1.5 * e
    k = 1 / (1 + r)
    return k, k * k


class Process:
    """Fitted to `y`, which has a row for each point of `x` and a standardised column for each output."""

    def __init__(self, x: np.ndarray, y: np.ndarray, relevance: np.ndarray) -> None:
        rows = np.unique(np.linspace(0, len(x) - 1, FIT_ROWS).astype(int))
        self.x = x
        self.weights, self.signal, self.noise = _fit(x[rows], y[rows], relevance)
        self._lower = cholesky(self.covariance(x, x) + self.noise * np.eye(len(x)), lower=True, check_finite=False)
        self._whitened = self.whiten(y)

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distance = np.zeros((len(b), len(a)), dtype=np.float32)
        for weight, left, right in zip(self.weights.tolist(), a.T, b.T, strict=True):
            distinct, codes = np.unique(right, return_inverse=True)  # few, so a small table serves every row
            distance += (weight * np.minimum(np.abs(distinct[:, None] - left), 1))[codes]
        return self.signal * shape(distance.T.astype(float))[0] + OFFSET

    def whiten(self, y: np.ndarray) -> np.ndarray:
        return solve_triangular(self._lower, y, lower=True, check_finite=False)


class Forecast:
    """A process's beliefs about some points that have not been measured."""

    def __init__(self, process: Process, x: np.ndarray) -> None:
        self._process, self._x = process, x
        self._known = process.whiten(process.covariance(process.x, x))
        self._promised = np.empty((0, len(x)))
        self._variance = process.signal + OFFSET - np.einsum("ij,ij->j", self._known, self._known)

    def mean(self, y: np.ndarray) -> np.ndarray:
        """The expected value at each point, of outputs that were `y` at the process's own points."""
        return self._known.T @ self._process.whiten(y)

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(np.maximum(self._variance, 1e-9))

    def promise(self, point: int) -> None:
        """Lower the variance as if the point had been measured, which does not depend on what it will score."""
        shared = self._process.covariance(self._x, self._x[point : point + 1])[:, 0]
        shared -= self._known[:, point] @ self._known + self._promised[:, point] @ self._promised
        row = shared / np.sqrt(max(self._variance[point], 0) + self._process.noise)
        self._promised = np.vstack([self._promised, row])
        self._variance -= row * row


def _fit(x: np.ndarray, y: np.ndarray, relevance: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The weights, signal and noise that are most probable given the data."""
    count, outputs = y.shape
    gaps = np.minimum(np.abs(x.T[:, :, None] - x.T[:, None, :]), 1).reshape(len(relevance), count * count)
    expected = np.log([*(SCALE * relevance / max(relevance.sum(), 1)), 1.0, NOISE])
    spread = np.array([*[WEIGHT_SPREAD] * len(relevance), 1.0, NOISE_SPREAD])
    scatter = y @ y.T / outputs  # outputs are much alike, so together they count as one

    def surprise(z: np.ndarray) -> tuple[float, np.ndarray]:
        values = np.exp(expected + spread * z)
        weights, (signal, noise) = values[:-2], values[-2:]
        k, dk = shape((weights.astype(np.float32) @ gaps).astype(float).reshape(count, count))
        lower = cholesky(signal * k + OFFSET + noise * np.eye(count), lower=True, check_finite=False)
        root = lapack.dtrtri(lower, lower=1)[0]
        inverse = root.T @ root
        pulled = inverse @ y
        slope = (inverse - pulled @ pulled.T / outputs) / 2  # of the loss, with respect to the covariance
        loss = np.log(np.diag(lower)).sum() + (inverse * scatter).sum() / 2 + z @ z / 2
        by_value = [*(-signal * (gaps @ (slope * dk).astype(np.float32).ravel())), (slope * k).sum(), np.trace(slope)]
        return loss, spread * values * by_value + z

    bounds = [(-3.5, 3.5)] * len(expected)
    found = minimize(
        surprise,
        np.zeros(len(expected)),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxfun": FIT_STEPS, "ftol": 1e-4},
    )
    values = np.exp(expected + spread * found.x)
    return values[:-2], float(values[-2]), float(values[-1])
