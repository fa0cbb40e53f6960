"""Checks of CDNA kernels against float64: on the emulator, and on a GPU, where they are also timed."""

import math
from typing import Any

import numpy as np

from gemmlab.errors import KernelError
from gemmlab.gemm.problem import ELEMENT_BYTES, Problem
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.forks import ceil_div
from gemmlab.search.space import Candidate
from gemmlab.targets.arrays import numpy_type, randomise, stored_view
from gemmlab.targets.cdna import hip
from gemmlab.targets.cdna.kernel import CdnaKernel
from gemmlab.targets.kernel import stored_elements
from gemmlab.targets.timing import Harness, Pace, Timer

ROUNDING = {"f32": 2.0**-24, "f16": 2.0**-11, "bf16": 2.0**-8}
# Four tiles of five iterations, dealt to ten workers in twos, give every tile three contributors and two workers a
# second item. The queue cuts each tile in three as well, and so has twelve tickets for the ten.
ITERATIONS, GRID, PARTS = 5, 10, 3


def reduced(plan: CdnaPlan, values: Candidate) -> tuple[Problem, Candidate]:
    """The same tile body and mode on 2×2 tiles. If the problem is ragged anywhere, this one is ragged everywhere."""
    p, s = plan.problem, plan.schedule
    sides = (p.m, plan.a.extent, 2), (p.n, plan.b.extent, 2), (p.k, plan.depth, ITERATIONS)
    ragged = any(size % tile for size, tile, _ in sides)
    m, n, k = (count * tile - ragged * ((ceil_div(tile, 2) - 1) | 1) for _, tile, count in sides)
    changes = {"StreamKGrid": GRID, "StreamKSplit": PARTS} if s.mode else {"GlobalSplitU": min(s.split, PARTS)}
    return Problem(m, n, k, 1, p.dtype, p.trans), values | changes


def fault(kernel: CdnaKernel, *, alpha: float = 1.0, beta: float = 0.0, seed: int = 0) -> str | None:
    """Run on random operands. Returns the emulator's report, or how the result differs from float64's."""
    p, random, buffers = kernel.problem, np.random.default_rng(seed), kernel.buffers()
    views = {matrix: stored_view(memory, p, matrix) for matrix, memory in buffers.items()}
    for matrix in "abd" if beta else "ab":
        randomise(views[matrix], random)
    a, b, c = (view.astype(np.float64) for view in views.values())
    flags: dict[str, Any] = {"flags": np.zeros(kernel.plan.flag_bytes, np.uint8)} if kernel.plan.flag_bytes else {}
    try:
        kernel.require_launchable()
        kernel.execute(kernel.source, buffers | flags, {"alpha": alpha, "beta": beta})
    except KernelError as error:
        return str(error)
    added = beta * c if beta else 0.0
    expected, magnitude = alpha * a @ b + added, abs(alpha) * np.abs(a) @ np.abs(b) + np.abs(added)
    # One rounding of the result, and f32's in the sum. gfx90a flushes subnormal f16 inputs, which are below 2⁻¹⁴.
    tolerance = ROUNDING[p.dtype] * np.abs(expected) + (p.k + 4) * 2.0**-24 * magnitude + 2.0**-24
    tolerance += abs(alpha) * 2.0**-12 * (p.dtype == "f16" and kernel.plan.arch.name == "gfx90a")
    found = views["d"].astype(np.float64)
    if (wrong := ~(np.abs(found - expected) <= tolerance)).any():
        first = tuple(map(int, np.argwhere(wrong)[0]))
        example = f"D{list(first)} is {found[first]}, not {expected[first]}"
        return f"{wrong.sum():,} of {wrong.size:,} results are wrong: {example}"
    if strays := np.count_nonzero(~np.isnan(buffers["d"])) - found.size:
        return f"{strays:,} elements between the columns of D were written"
    return "the flags were not left zero for the next launch" if any(each.any() for each in flags.values()) else None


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
