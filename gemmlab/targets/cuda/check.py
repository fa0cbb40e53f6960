"""Checking a large product cheaply but wholly, by Freivalds' idea: if D = A·B then D·v = A·(B·v) for a random v.

Every element of D is in one projection. Each covers a segment of one row, so that rounding cannot hide a fault.
"""

import math

import numpy as np

from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.ptx.plan import ELEMENT
from gemmlab.targets.cuda import utilities
from gemmlab.targets.cuda.driver import call
from gemmlab.targets.cuda.memory import Buffer
from gemmlab.targets.cuda.views import View

SEGMENT = 256
ROUNDING = {"bf16": 2.0**-8, "f16": 2.0**-11}
POISON = 0xFF  # as every byte, it is a NaN in both types


class Checker:
    def __init__(self, problem: Problem, a: View, b: View, ordinal: int, stream: int) -> None:
        self.problem, self.ordinal, self.stream, p = problem, ordinal, stream, problem
        self.shape, random = (p.batch, ceil_div(p.n, SEGMENT), p.m), np.random.default_rng()
        weights = random.uniform(0.5, 1, p.n) * random.choice((-1, 1), p.n)
        self._weights, self._sums = Buffer(weights.nbytes), Buffer(8 * math.prod(self.shape))
        call("cuMemcpyHtoDAsync", self._weights.address, weights.ctypes.data, weights.nbytes, stream)
        segments = self.shape[1]
        through_b = Buffer(8 * p.batch * segments * p.k)
        self._weigh(through_b, b)
        by_segment = through_b.address, segments * p.k, p.k
        utilities.project(ordinal, self._sums.address, a, p.dtype, by_segment, segments, p.k, 0, stream)
        self._product = self._fetch(np.empty(self.shape))

    def _weigh(self, sums: Buffer, matrix: View) -> None:
        weights, dtype = (self._weights.address, 0, SEGMENT), self.problem.dtype
        utilities.project(
            self.ordinal, sums.address, matrix, dtype, weights, self.shape[1], SEGMENT, SEGMENT, self.stream
        )

    def _fetch(self, array: np.ndarray) -> np.ndarray:
        call("cuMemcpyDtoHAsync", array.ctypes.data, self._sums.address, array.nbytes, self.stream)
        call("cuStreamSynchronize", self.stream)
        return array

    def projection(self, d: View) -> np.ndarray:
        self._weigh(self._sums, d)
        return self._fetch(np.empty(self.shape))

    def fault(self, d: View, alpha: float, added: np.ndarray | float = 0.0, beta: float = 0.0) -> str | None:
        """`added` is the projection of C."""
        p, found = self.problem, self.projection(d)
        # An element's size, for operands uniform between -1 and 1. Tensor cores truncate, which adds a bias per step.
        typical, rounding = abs(alpha) * math.sqrt(p.k) / 3 + abs(beta), ROUNDING[p.dtype] + p.k * 2.0**-26
        tolerance = (3 * math.sqrt(min(p.n, SEGMENT)) + 8) * rounding * typical
        bad = ~(np.abs(found - alpha * self._product - beta * added) <= tolerance)
        if not bad.any():
            return None
        batch, segment, row = map(int, np.argwhere(bad)[0])
        where = f"row {row}, columns {segment * SEGMENT} to {min((segment + 1) * SEGMENT, p.n) - 1}"
        why = "is NaN or was never written" if np.isnan(found[batch, segment, row]) else "is wrong"
        return f"{bad.sum():,} of {bad.size:,} projections fail: in matrix {batch}, {where}, something {why}"

    def strays(self, memory: int, size: int) -> int:
        """How many elements besides D's were written in the poisoned memory around it."""
        call("cuMemsetD8Async", self._sums.address, 0, 8, self.stream)
        utilities.count_poison(self.ordinal, self._sums.address, memory, size // ELEMENT, self.stream)
        p = self.problem
        return size // ELEMENT - int(self._fetch(np.empty(1, np.int64))[0]) - p.batch * p.m * p.n
