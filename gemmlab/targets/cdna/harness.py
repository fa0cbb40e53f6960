"""Checking and timing CDNA kernels on one problem, on a GPU. The check is made on the host, against float64."""

import math

import numpy as np

from gemmlab.gemm.problem import ELEMENT_BYTES, Problem
from gemmlab.targets.arrays import numpy_type, randomise, stored_view
from gemmlab.targets.cdna import hip
from gemmlab.targets.cdna.kernel import CdnaKernel
from gemmlab.targets.cdna.verify import ROUNDING
from gemmlab.targets.kernel import stored_elements
from gemmlab.targets.timing import Harness, Pace, Timer

GUARD = 4096  # elements on each side of a matrix
BATCH_US, MOST_LAUNCHES = 1000, 200


def bytes_needed(problem: Problem) -> int:
    return ELEMENT_BYTES[problem.dtype] * sum(stored_elements(problem, matrix) + 2 * GUARD for matrix in "abd")


class HipHarness(Harness):
    search = Pace(seconds=0.008, fewest=3, most=5)
    final = Pace(seconds=0.08, fewest=9, most=41)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.nbytes, random = bytes_needed(problem), np.random.default_rng()
        # Everything around and between the matrices is NaN, so a stray read shows as well as a stray write.
        host = {m: np.full(stored_elements(problem, m) + 2 * GUARD, np.nan, numpy_type(problem.dtype)) for m in "abd"}
        a, b, self._c = (stored_view(memory[GUARD:], problem, matrix) for matrix, memory in host.items())
        for matrix in a, b, self._c:
            randomise(matrix, random)
        self._product, self._c_memory = a.astype(np.float64) @ b.astype(np.float64), host["d"]
        self._buffers = {matrix: hip.Buffer.holding(memory) for matrix, memory in host.items()}
        self._addresses = {m: buffer.address + GUARD * a.itemsize for m, buffer in self._buffers.items()}

    def check(self, kernel: CdnaKernel, alpha: float, beta: float) -> str | None:
        self._launcher, p = hip.Launcher(kernel.binary, kernel.launch), self.problem
        memory = self._c_memory.copy() if beta else np.full_like(self._c_memory, np.nan)
        self._buffers["d"].write(memory)
        self._launcher.run(self._addresses | {"alpha": alpha, "beta": beta})
        found = stored_view(self._buffers["d"].read(memory)[GUARD:], p, "d").astype(np.float64)
        expected = alpha * self._product + beta * self._c.astype(np.float64)
        # The result is rounded once. Each step of the sum may truncate, and gfx90a flushes subnormal f16 inputs.
        typical = abs(alpha) * math.sqrt(p.k) / 3 + abs(beta)
        tolerance = ROUNDING[p.dtype] * (np.abs(expected) + abs(alpha)) + (p.k + 8) * 2.0**-22 * typical
        if wrong := np.count_nonzero(~(np.abs(found - expected) <= tolerance)):
            return f"{wrong:,} of {found.size:,} elements of D differ from the float64 product"
        if strays := np.count_nonzero(~np.isnan(memory)) - found.size:
            return f"it wrote {strays:,} elements outside D"
        flags = self._launcher.flags.read(np.empty(self._launcher.flags.size, np.uint8))
        return "it left a flag set, which would spoil the next launch" if flags.any() else None

    def timer(self, kernel: CdnaKernel) -> Timer:
        launcher, given = self._launcher, self._addresses | {"beta": self.problem.beta or 0.0}
        launches = min(int(BATCH_US / max(launcher.run(given), 1)) + 1, MOST_LAUNCHES)
        return lambda: launcher.run(given, launches)
