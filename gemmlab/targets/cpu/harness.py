"""Checking and timing CPU kernels on one problem."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from weakref import WeakValueDictionary

import numpy as np
from threadpoolctl import OpenBLASController, ThreadpoolController, register

from gemmlab import host
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import Matrix, matrices
from gemmlab.gemm.problem import Problem
from gemmlab.targets import reference
from gemmlab.targets.arrays import aligned, random_vectors, randomise, stored_view
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.cpu.launch import runtime
from gemmlab.targets.cpu.panels import packed
from gemmlab.targets.timing import LONG_US, Harness, Pace, Sample, Timer

GUARD_BYTES = 4096
NUMPY_OFFSET = 16  # where NumPy's large arrays begin within a page; aligned ones would flatter unpacked kernels
BATCH_SECONDS = 0.0005
LONGEST_SPIN_SECONDS = 0.5  # OpenBLAS's idle threads keep their cores for 2²⁸ ticks of the clock after a call
PARTIAL_SUMS = 4  # each of k additions rounds a sum of about √k, and as a random walk they come to k sums of this size
MOST_STALLED = 0.99  # so that a time without its stall is never zero


class _BundledOpenBlas(OpenBLASController):
    """NumPy's wheels for Windows give it a name that threadpoolctl does not know, so it would use every core."""

    filename_prefixes = ("scipy_openblas",)


register(_BundledOpenBlas)


def bytes_needed(problem: Problem) -> int:
    """The operands, and in float64 the product and scratch copies of it. An epilogue's reference needs more copies."""
    operands = sum(matrix.nbytes for matrix in matrices(problem))
    return operands + (12 if Epilogue.of(problem).has_work else 3) * 8 * problem.m * problem.n * problem.batch


class _Weight:
    """A random A. A layer's problems differ only in n, so their harnesses share it, and its packed copy."""

    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self.memory, self.matrix = _guarded(problem, "a")
        self.panels: dict[int, np.ndarray] = {}  # by the bytes of the vectors that they are for
        randomise(self.matrix, random)


_weights: WeakValueDictionary[Problem, _Weight] = WeakValueDictionary()


class CpuHarness(Harness):
    search = Pace(seconds=0.024, fewest=5, most=15)
    final = Pace(seconds=0.08, fewest=9, most=61)
    costly_us = 8_000

    def __init__(self, problem: Problem, threads: int) -> None:
        super().__init__(problem)
        runtime()  # assembled now, so that a slow assembler is never taken for a hanging kernel
        self.threads, self.nbytes, self.type = threads, bytes_needed(problem), DTYPES[problem.dtype].numpy
        self._blas, self._seconds = ThreadpoolController(), 0.0
        random, layer = np.random.default_rng(), replace(problem, n=1)
        self._weight = _weights[layer] = _weights.get(layer) or _Weight(problem, random)
        self.a = self._weight.matrix
        (b_memory, self.b), (self._d_memory, self.d) = (_guarded(problem, matrix) for matrix in "bd")
        self.vectors = {name: _between_nans(values) for name, values in random_vectors(problem, random).items()}
        self._inputs = [memory.view(np.uint32) for memory in (self._weight.memory, b_memory, *self.vectors.values())]
        self._fused: dict[tuple[float, float], tuple[np.ndarray, np.ndarray]] = {}
        randomise(self.b, random)
        # C is made of a row and a column, so that it need not be kept.
        shapes = (problem.result_rows, 1), (1, problem.n)
        self._c = [random.uniform(-1, 1, shape).astype(self.type) for shape in shapes]
        with self._blas.limit(limits=1):
            self._product = reference.product(self.a, self.b)
        self._checksums = self._sum_inputs()

    @property
    def takes_beta(self) -> bool:
        return super().takes_beta and "scale_a" not in self.vectors

    def _sum_inputs(self) -> list[int]:
        return [int(words.sum(dtype=np.uint32)) for words in self._inputs]

    def check(self, kernel: CpuKernel, alpha: float, beta: float) -> str | None:
        launch = kernel.new_launch()
        launch.point_at(self._a_for(kernel), self.b, self.d, **self.vectors)
        launch.scale(alpha, beta)
        self._d_memory.fill(np.nan)
        if beta:
            np.add(self._c[0], self._c[1], out=self.d)
        expected, bound = self._expected(alpha, beta)
        sample = timed(launch.run, 1, launch.threads, launch.pool_clocks)
        self._seconds, self.checked = sample.us / 1e6, sample if sample.running_us > LONG_US else None
        if launch.flags.any():
            return "it left a flag set, which would spoil the next launch"
        if self._sum_inputs() != self._checksums:
            return "it wrote to A or B, or to the epilogue's vectors" if self.vectors else "it wrote to A or B"
        return reference.mismatch(self.d, expected, bound) or reference.stray_writes(self._d_memory, self.d)

    def _a_for(self, kernel: CpuKernel) -> np.ndarray:
        if not kernel.plan.prepacked:
            return self.a
        panels, isa = self._weight.panels, kernel.plan.isa
        if isa.vector_bytes not in panels:
            panels[isa.vector_bytes] = packed(isa, self.problem, self.a)
        return panels[isa.vector_bytes]

    def _expected(self, alpha: float, beta: float) -> tuple[np.ndarray, reference.Magnitude]:
        """D and its error bound, while D holds C. An activation in float64 is slow, so it is worked out once."""
        problem, sums = self.problem, PARTIAL_SUMS * max(abs(alpha), abs(beta), 1)
        if not Epilogue.of(problem).has_work:
            expected = reference.scaled(self._product, alpha, beta, self.d)
            return expected, reference.error_bound(problem, expected, sums)
        if (alpha, beta) not in self._fused:
            given = problem, self._product, alpha, beta, self.d, self.vectors
            self._fused[alpha, beta] = reference.finished(*given), reference.fused_error_bound(*given, sums)
        return self._fused[alpha, beta]

    def timer(self, kernel: CpuKernel) -> Timer:
        launch = kernel.new_launch()
        launch.point_at(self._a_for(kernel), self.b, self.d, **self.vectors)
        launch.scale(1.0, self.problem.beta or 0.0)
        run = runtime().run
        return self._batched(lambda: run(launch.address), launch.threads, launch.pool_clocks)

    def vendors(self) -> dict[str, Timer]:
        bare = partial(np.matmul, self.b.mT, self.a.mT, out=self.d.mT)
        multiply = self._batched(self._layer_in_numpy if self.problem.epilogue else bare)

        def numpy() -> float:
            with self._blas.limit(limits=self.threads):
                return multiply()

        return {"NumPy": numpy}

    def _layer_in_numpy(self) -> np.ndarray:
        sums = (self.b.mT @ self.a.mT).mT
        if "scale_a" in self.vectors:
            sums *= self.vectors["scale_a"][:, None]
            sums *= self.vectors["scale_b"]
        if "bias" in self.vectors:
            sums += self.vectors["bias"][:, None]
        return reference.activated(Epilogue.of(self.problem).activation, sums)

    def settle(self) -> None:
        if self.threads > 1:
            wait_until_idle()

    def _batched(self, call: Callable[[], object], threads: int = 1, pool_clocks: Sequence[int] = ()) -> Timer:
        """A quick call is warmed up before each batch."""
        seconds = self._seconds  # a first, cold guess at one call

        def timer() -> float:
            nonlocal seconds
            if seconds < 10 * BATCH_SECONDS:
                call()
            sample = timed(call, int(BATCH_SECONDS / seconds) + 1, threads, pool_clocks)
            seconds, self.stalled = sample.running_us / 1e6, sample.stalled
            return sample.us

        return timer


def _guarded(problem: Problem, matrix: str) -> tuple[np.ndarray, np.ndarray]:
    """Everything around the matrix and between its columns is NaN, so a stray read shows as well as a stray write."""
    size, kind = Matrix.of(problem, matrix).nbytes, DTYPES[problem.dtype].numpy
    memory = aligned(size + 2 * GUARD_BYTES + NUMPY_OFFSET, 4096).view(kind)
    memory.fill(np.nan)
    return memory, stored_view(memory[(GUARD_BYTES + NUMPY_OFFSET) // kind.itemsize :], problem, matrix)


def _between_nans(values: np.ndarray) -> np.ndarray:
    guard = GUARD_BYTES // values.itemsize
    return np.pad(values, guard, constant_values=np.nan)[guard:-guard]


def wait_until_idle() -> None:
    """Until this process's threads have stopped spinning."""
    for _ in range(round(LONGEST_SPIN_SECONDS / host.TICK_SECONDS)):
        used = time.process_time()
        time.sleep(host.TICK_SECONDS)
        if time.process_time() - used < host.TICK_SECONDS / 10:
            return


def timed(call: Callable[[], object], calls: int, threads: int, pool_clocks: Sequence[int]) -> Sample:
    """The call keeps `threads` threads at work: this one, and some of those whose CPU-time clocks are given."""
    sleeps, before = host.sleeps(), host.cpu_seconds(pool_clocks)
    began = time.perf_counter()
    for _ in range(calls):
        call()
    seconds = time.perf_counter() - began
    used = [now - start for now, start in zip(host.cpu_seconds(pool_clocks), before, strict=True)]
    stalled = stalled_share(seconds, used, threads, slept=host.sleeps() > sleeps) if cpu_time_is_fine() else 0.0
    return Sample(seconds / calls * 1e6, stalled)


def stalled_share(seconds: float, used: Sequence[float], threads: int, *, slept: bool) -> float:
    """A thread that never slept was waiting for a core whenever it was not using CPU time.

    One that ran out of work sleeps, which is the kernel's own doing. Then only the busiest thread can be judged.
    """
    judged = sorted(used, reverse=True)[: 1 if slept else threads]
    return min(max(1 - sum(judged) / len(judged) / seconds, 0.0), MOST_STALLED)


@cache
def cpu_time_is_fine() -> bool:
    """Windows and some sandboxes count CPU time in ticks that are longer than a batch. There the spread must do."""
    return len({time.thread_time_ns() for _ in range(100)}) > 50
