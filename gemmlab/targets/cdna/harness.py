"""Checks of CDNA kernels against float64: on the emulator, and on a GPU, where they are also timed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gemmlab.errors import KernelError
from gemmlab.gemm.dtypes import accumulator_of
from gemmlab.gemm.operands import Matrix, Vector, matrices, vectors
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.forks import ceil_div
from gemmlab.search.space import Candidate
from gemmlab.targets import reference
from gemmlab.targets.arrays import random_vectors, randomise, stored_view
from gemmlab.targets.cdna import hip
from gemmlab.targets.cdna.kernel import CdnaKernel
from gemmlab.targets.reference import Magnitude
from gemmlab.targets.timing import Harness, Pace, Timer

GUARD = 4096  # elements on each side of a matrix
BATCH_US, MOST_LAUNCHES = 1000, 200
TRUNCATING_SUMS = 4  # typical results: the hardware may truncate at each step of the sum, and so err to one side
# Four tiles of five iterations, dealt to ten workers in twos, give every tile three contributors and two workers a
# second item. The queue cuts each tile in three as well, and so has twelve tickets for the ten.
ITERATIONS, GRID, PARTS = 5, 10, 3


def reduced(plan: CdnaPlan, values: Candidate) -> tuple[Problem, Candidate]:
    """The same tile body and mode on 2×2 tiles. If the problem is ragged anywhere, this one is ragged everywhere."""
    p, s = plan.problem, plan.schedule
    sides = (plan.a.size, plan.a.covered, 2), (p.n, plan.b.extent, 2), (p.k, plan.depth, ITERATIONS)
    ragged = any(size % tile for size, tile, _ in sides)
    m, n, k = (count * tile - ragged * ((ceil_div(tile, 2) - 1) | 1) for _, tile, count in sides)
    changes = {"StreamKGrid": GRID, "StreamKSplit": PARTS} if s.mode else {"GlobalSplitU": min(s.split, PARTS)}
    return Problem(plan.a.halves * m, n, k, 1, p.dtype, p.trans, epilogue=p.epilogue), values | changes


def fault(kernel: CdnaKernel, *, alpha: float = 1.0, beta: float = 0.0, seed: int = 0) -> str | None:
    """Run on random operands. Returns the emulator's report, or how the result differs from float64's."""
    p, random, buffers = kernel.problem, np.random.default_rng(seed), kernel.buffers()
    beta = 0.0 if kernel.plan.epilogue.gated else beta
    views = {matrix: stored_view(memory, p, matrix) for matrix, memory in buffers.items()}
    for matrix in "abd" if beta else "ab":
        randomise(views[matrix], random)
    a, b, c = views["a"], views["b"], views["d"].copy()
    given = random_vectors(p, random)
    flags: dict[str, Any] = {"flags": np.zeros(kernel.plan.flag_bytes, np.uint8)} if kernel.plan.flag_bytes else {}
    try:
        kernel.require_launchable()
        kernel.execute(kernel.source, buffers | given | flags, {"alpha": alpha, "beta": beta})
    except KernelError as error:
        return str(error)
    worst_sums = reference.scaled(reference.product(abs(a), abs(b)), abs(alpha), abs(beta), abs(c))
    expected, bound = _expected(kernel, reference.product(a, b), alpha, beta, c, given, worst_sums)
    if wrong := reference.mismatch(views["d"], expected, bound) or reference.stray_writes(buffers["d"], views["d"]):
        return wrong
    return "the flags were not left zero for the next launch" if any(each.any() for each in flags.values()) else None


def _expected(
    kernel: CdnaKernel,
    ab: np.ndarray,
    alpha: float,
    beta: float,
    c: np.ndarray,
    given: Mapping[str, np.ndarray],
    sums: Magnitude,
) -> tuple[np.ndarray, Magnitude]:
    """D in float64, and the error allowed in it."""
    p, flushed = kernel.problem, reference.flushed_subnormals(kernel.problem, kernel.plan.arch.name, alpha)
    expected = reference.finished(p, ab, alpha, beta, c, given)
    if not kernel.plan.epilogue:
        return expected, reference.error_bound(p, expected, sums) + reference.UNDERFLOW + flushed
    # What was flushed passes through the scales and the activation as the sums' roundings do, so it is charged as one.
    charged = (p.k + reference.SCALINGS) * sums + flushed / accumulator_of(p.dtype).roundoff
    return expected, reference.fused_error_bound(p, ab, alpha, beta, c, given, charged, roundings=1)


def bytes_needed(problem: Problem) -> int:
    operands: list[Matrix | Vector] = [*matrices(problem), *vectors(problem)]
    return sum(each.nbytes + 2 * GUARD * each.dtype.bytes for each in operands)


class HipHarness(Harness):
    search = Pace(seconds=0.008, fewest=3, most=5)
    final = Pace(seconds=0.08, fewest=9, most=41)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.nbytes, random = bytes_needed(problem), np.random.default_rng()
        # Everything around and between the matrices is NaN, so a stray read shows as well as a stray write.
        host = {each.name: np.full(each.elements + 2 * GUARD, np.nan, each.dtype.numpy) for each in matrices(problem)}
        a, b, self._c = (stored_view(memory[GUARD:], problem, matrix) for matrix, memory in host.items())
        for matrix in a, b, self._c:
            randomise(matrix, random)
        self._product, self._c_memory = reference.product(a, b), host["d"]
        self._vectors = random_vectors(problem, random)
        host |= {name: np.pad(vector, GUARD, constant_values=np.nan) for name, vector in self._vectors.items()}
        self._buffers = {matrix: hip.Buffer.holding(memory) for matrix, memory in host.items()}
        self._addresses = {m: buffer.address + GUARD * host[m].itemsize for m, buffer in self._buffers.items()}

    def check(self, kernel: CdnaKernel, alpha: float, beta: float) -> str | None:
        self._launcher, p = hip.Launcher(kernel.binary, kernel.launch), self.problem
        memory = self._c_memory.copy() if beta else np.full_like(self._c_memory, np.nan)
        self._buffers["d"].write(memory)
        self._launcher.run(self._addresses | {"alpha": alpha, "beta": beta})
        found = stored_view(self._buffers["d"].read(memory)[GUARD:], p, "d")
        sums = TRUNCATING_SUMS * reference.typical_result(p, alpha, beta)
        expected, bound = _expected(kernel, self._product, alpha, beta, self._c, self._vectors, sums)
        if wrong := reference.mismatch(found, expected, bound) or reference.stray_writes(memory, found):
            return wrong
        flags = self._launcher.flags.read(np.empty(self._launcher.flags.size, np.uint8))
        return "it left a flag set, which would spoil the next launch" if flags.any() else None

    def timer(self, kernel: CdnaKernel) -> Timer:
        launcher, given = self._launcher, self._addresses | {"beta": self.problem.beta or 0.0}
        launches = min(int(BATCH_US / max(launcher.run(given), 1)) + 1, MOST_LAUNCHES)
        return lambda: launcher.run(given, launches)
