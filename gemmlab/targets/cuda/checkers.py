"""Checking a result that lies on the GPU, in less time than computing it again would take."""

import math

import numpy as np

from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.cuda.driver import call
from gemmlab.targets.cuda.memory import Buffer, GpuMatrix, count_poison, download, fetch, project, upload
from gemmlab.targets.reference import (
    error_bound,
    finished,
    fused_error_bound,
    product,
    projection_factor,
    typical_result,
)

SEGMENT = 256
SAMPLED_ELEMENTS, SAMPLED_LINES = 1 << 18, 2048  # the most of D, and the most of its rows or columns
FP8_RUN = 128  # of K, which wgmma sums before the kernel promotes it
FP8_ROUNDINGS = 1 << 16  # the error of such runs is up to 32 times their 13-bit fractions' last place, in f32's


class Checker:
    """What both checks have: random projections of D. Every element is in one, which covers a segment of its row."""

    def __init__(self, problem: Problem, ordinal: int, stream: int) -> None:
        self.problem, self.ordinal, self.stream, p = problem, ordinal, stream, problem
        self.shape, random = (p.batch, ceil_div(p.n, SEGMENT), p.result_rows), np.random.default_rng()
        weights = random.uniform(0.5, 1, p.n) * random.choice((-1, 1), p.n)
        self._weights, self._sums = Buffer(weights.nbytes), Buffer(8 * math.prod(self.shape))
        upload(self._weights.address, weights, stream)

    def _weigh(self, sums: Buffer, matrix: GpuMatrix) -> None:
        weights = self._weights.address, 0, SEGMENT
        project(self.ordinal, sums.address, matrix, weights, self.shape[1], SEGMENT, SEGMENT, self.stream)

    def projection(self, d: GpuMatrix) -> np.ndarray:
        self._weigh(self._sums, d)
        return download(np.empty(self.shape), self._sums.address, self.stream)

    def remember(self, c: GpuMatrix) -> np.ndarray:
        """What `fault` needs to know of C, which the launch overwrites."""
        return self.projection(c)

    def fault(self, d: GpuMatrix, alpha: float, c: np.ndarray | None = None, beta: float = 0.0) -> str | None:
        """What is wrong with D, if anything. This much finds an element that is NaN, as all were before the launch."""
        found = self.projection(d)
        return self._failures(found, np.isnan(found))

    def _failures(self, found: np.ndarray, bad: np.ndarray) -> str | None:
        if not bad.any():
            return None
        batch, segment, row = map(int, np.argwhere(bad)[0])
        where = f"row {row}, columns {segment * SEGMENT} to {min((segment + 1) * SEGMENT, self.problem.n) - 1}"
        why = "is NaN or was never written" if np.isnan(found[batch, segment, row]) else "is wrong"
        return f"{bad.sum():,} of {bad.size:,} projections fail: in matrix {batch}, {where}, something {why}"

    def strays(self, memory: int, size: int) -> int:
        """How many elements besides D's were written in the poisoned memory around it."""
        d = Matrix.of(self.problem, "d")
        elements = size // d.dtype.bytes
        call("cuMemsetD8Async", self._sums.address, 0, 8, self.stream)
        count_poison(self.ordinal, self._sums.address, memory, elements, self.stream)
        poisoned = download(np.empty(1, np.int64), self._sums.address, self.stream)
        return elements - int(poisoned[0]) - math.prod(d.shape)


class ProjectionChecker(Checker):
    """Checks a bare product cheaply but wholly, by Freivalds' idea: if D = A·B then D·v = A·(B·v) for a random v.

    The segments are short enough that rounding cannot hide a fault.
    """

    def __init__(self, problem: Problem, a: GpuMatrix, b: GpuMatrix, ordinal: int, stream: int) -> None:
        super().__init__(problem, ordinal, stream)
        segments, k = self.shape[1], problem.k
        through_b = Buffer(8 * problem.batch * segments * k)
        self._weigh(through_b, b)
        project(ordinal, self._sums.address, a, (through_b.address, segments * k, k), segments, k, 0, stream)
        self._product = download(np.empty(self.shape), self._sums.address, stream)

    def fault(self, d: GpuMatrix, alpha: float, c: np.ndarray | None = None, beta: float = 0.0) -> str | None:
        p, found = self.problem, self.projection(d)
        typical = typical_result(p, alpha, beta)
        # Tensor cores truncate, which adds a bias at each step of 16 products.
        bound = error_bound(p, result=typical, sums=typical, roundings=p.k / 4)
        tolerance = projection_factor(min(p.n, SEGMENT)) * bound
        expected = alpha * self._product + (0.0 if c is None else beta * c)
        return self._failures(found, ~(np.abs(found - expected) <= tolerance))


def lattice(rows: int, columns: int, batch: int) -> tuple[range, range]:
    """Evenly spaced rows and columns that end with the last. Odd steps bring them to different places in each tile."""

    def spaced(size: int, count: int) -> range:
        step = ceil_div(size, max(min(count, SAMPLED_LINES), 2)) | 1
        return range((size - 1) % step, size, step)

    share = SAMPLED_ELEMENTS // batch
    chosen_rows = spaced(rows, max(math.isqrt(share), share // columns))
    return chosen_rows, spaced(columns, share // len(chosen_rows))


def roundings(problem: Problem) -> float:
    """The error of an element's sum, in roundings of a typical one. Tensor cores truncate, and with fp8 coarsely."""
    if not is_fp8(problem.dtype):
        return problem.k + 64
    run = problem.k if Epilogue.of(problem).fast_accumulation else FP8_RUN
    return problem.k + FP8_ROUNDINGS * math.sqrt(max(run / FP8_RUN, 1))


class LatticeChecker(Checker):
    """Projections do not survive an activation. So where some rows and columns cross, D is compared with float64.

    In a small D that is everywhere. The other elements must at least have been written, and not be NaN.
    """

    def __init__(
        self,
        problem: Problem,
        inputs: tuple[GpuMatrix, GpuMatrix],
        vectors: dict[str, np.ndarray],
        size_of_a: float,
        ordinal: int,
        stream: int,
    ) -> None:
        super().__init__(problem, ordinal, stream)
        self.rows, self.columns = lattice(problem.result_rows, problem.n, problem.batch)
        firsts = range(0, problem.m, problem.result_rows)  # with swiglu, of both halves
        halves = [range(first + self.rows.start, first + self.rows.stop, self.rows.step) for first in firsts]
        a = np.concatenate([fetch(ordinal, inputs[0].lines(1, half), stream) for half in halves], axis=1)
        self._product = product(a, fetch(ordinal, inputs[1].lines(2, self.columns), stream))
        chosen = dict.fromkeys(vectors, np.concatenate(halves)) | {"scale_b": np.array(self.columns)}
        self._vectors = {name: each[chosen[name]] if len(each) > 1 else each for name, each in vectors.items()}
        self._size_of_a, self._known = size_of_a, dict[float, tuple[np.ndarray, np.ndarray]]()

    def remember(self, c: GpuMatrix) -> np.ndarray:
        return fetch(self.ordinal, c.lines(1, self.rows).lines(2, self.columns), self.stream)

    def _reference(self, alpha: float, beta: float, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        p, terms = self.problem, (self._product, alpha, beta, c, self._vectors)
        typical = typical_result(p, alpha * self._size_of_a, beta)
        return finished(p, *terms), fused_error_bound(p, *terms, typical, roundings(p))

    def fault(self, d: GpuMatrix, alpha: float, c: np.ndarray | None = None, beta: float = 0.0) -> str | None:
        if unwritten := super().fault(d, alpha):
            return unwritten
        found = self.remember(d).astype(np.float32)
        if c is None and alpha not in self._known:
            self._known[alpha] = self._reference(alpha, 0.0, found)
        expected, bound = self._known[alpha] if c is None else self._reference(alpha, beta, c)
        bad = ~(np.abs(found - expected) <= bound)
        if not bad.any():
            return None
        batch, row, column = first = tuple(np.argwhere(bad)[0])
        example = f"D[{self.rows[row]}, {self.columns[column]}] is {found[first]:.6g}, not {expected[first]:.6g}"
        return f"{bad.sum():,} of {bad.size:,} elements compared are wrong: in matrix {batch}, {example}"
