"""Proving a candidate on the emulator, at a size that is small but still re-enters the loop and needs a fix-up."""

from typing import Any

import numpy as np

from gemmlab.errors import KernelError
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.forks import ceil_div
from gemmlab.search.space import Candidate
from gemmlab.targets.arrays import randomise, stored_view
from gemmlab.targets.cdna.kernel import CdnaKernel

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
