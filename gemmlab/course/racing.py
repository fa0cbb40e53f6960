"""How the lessons measure on the CPU: check first, then time the calls in turn."""

import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gemmlab.errors import KernelError, UnsupportedError
from gemmlab.gemm.problem import Problem
from gemmlab.targets import reference
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.kernel import Kernel

Call = Callable[[], object]
BATCH_SECONDS = 0.001  # long enough to hide the clock, and short enough to fit between interruptions
LONG_SECONDS = 0.02  # a call this long warms itself up
TRIES = 3
PARTIAL_SUMS = 2  # the size that each rounding is charged for, with operands between −0.5 and 0.5
NAN_HINT = " D is full of NaN before the call, so write each element before you add to it."


class Operands:
    """Random column-major A and B for an f32 NN problem, a D, and the product in float64.

    It hands out calls without arguments that fill D, each only after it has done so correctly.
    """

    def __init__(self, problem: Problem) -> None:
        if (problem.dtype, problem.trans, problem.batch) != ("f32", "NN", 1):
            raise UnsupportedError(f"The lessons time one f32 NN product, not {problem}. gl.tune measures any.")
        random = np.random.default_rng(0)
        self.problem = problem
        self.a, self.b, self.d = (_random_matrix(random, *problem.stored(matrix)) for matrix in "abd")
        with threadpool_limits(1):
            self._product = reference.product(self.a, self.b)

    def checked(self, call: Call) -> Call:
        self.d.fill(np.nan)
        with threadpool_limits(1):
            call()
        bound = reference.error_bound(self.problem, self._product, PARTIAL_SUMS)
        if wrong := reference.mismatch(self.d, self._product, bound):
            raise KernelError(f"{wrong}. The kernel is not timed.{NAN_HINT if np.isnan(self.d).any() else ''}")
        return call

    def bind(self, kernel: Kernel) -> Call:
        """`kernel(a, b, out=d)`, without Python's checks of the arguments, which take longer than a small product."""
        if not isinstance(kernel, CpuKernel):
            raise UnsupportedError("The lessons time CPU kernels. Write this one with gl.target('cpu').")
        if kernel.problem != self.problem:
            raise KernelError(f"This kernel was written for {kernel.problem}, and the operands are {self.problem}.")
        launch = kernel.new_launch()
        launch.point_at(self.a, self.b, self.d)
        # A launch holds only addresses, so the call must keep the arrays alive.
        return self.checked(lambda _alive=self: launch.run())  # type: ignore[misc]

    def numpy(self) -> Call:
        return self.checked(partial(np.matmul, self.a, self.b, out=self.d))


def _random_matrix(random: np.random.Generator, rows: int, columns: int, leading: int) -> np.ndarray:
    memory = random.random((columns, leading), np.float32)
    memory -= 0.5
    return memory.T[:rows]


def race(calls: Mapping[Any, Call], *, rounds: int = 15) -> pd.DataFrame:
    """Microseconds a call: a column for each call, and a row for each round. The BLAS has one thread.

    Each round begins with the next call, so that none is always first.
    """
    names = list(calls)
    samples: dict[Hashable, list[float]] = {name: [] for name in names}
    with threadpool_limits(1):
        once = {name: _seconds(call, 1) for name, call in calls.items()}
        for first in range(rounds):
            for turn in range(first, first + len(names)):
                name = names[turn % len(names)]
                if once[name] < LONG_SECONDS:
                    once[name] = min(once[name], _seconds(calls[name], 1))  # another call had the caches last
                samples[name].append(1e6 * _sample(calls[name], once[name]))
    return pd.DataFrame(samples).rename_axis("round")


def _sample(call: Call, best: float) -> float:
    """A batch that took over twice its usual time was interrupted, so it is timed again."""
    for _ in range(TRIES if best < LONG_SECONDS else 1):
        if (seconds := _seconds(call, int(BATCH_SECONDS / best) + 1)) < 2 * best:
            break
    return seconds


def _seconds(call: Call, count: int) -> float:
    began = time.perf_counter()
    for _ in range(count):
        call()
    return max(time.perf_counter() - began, 1e-9) / count


def speedup(old: pd.Series, new: pd.Series) -> str:
    """The ratio of the median times, a range that holds it and the middle half of the rounds' ratios, and a verdict."""
    ratio = old.median() / new.median()
    low, _, high = sorted([ratio, *(old / new).quantile([0.25, 0.75])])
    verdict = "faster" if round(low, 2) > 1 else "slower" if round(high, 2) < 1 else "no clear difference"
    digits = 2 if ratio >= 0.1 else 3
    return f"{ratio:.{digits}f}× ({low:.{digits}f} to {high:.{digits}f}), {verdict}"
