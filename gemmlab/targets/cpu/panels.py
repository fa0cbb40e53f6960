"""Packing A ahead of time, so that a weight's kernels need not do it in every call."""

import numpy as np

from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu.plan import Isa
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.arrays import aligned


def packed(isa: Isa, problem: Problem, a: np.ndarray) -> np.ndarray:
    """Panels of a few vectors' rows, each running through all of K. For swiglu, each half has panels of its own."""
    height, rows, k = isa.panel_vectors * isa.vector_bytes // a.itemsize, problem.result_rows, problem.k
    halves = np.split(a.reshape(problem.m, k), 2 if Epilogue.of(problem).gated else 1)
    shape = len(halves), ceil_div(rows, height), k, height
    memory = aligned(int(np.prod(shape)) * a.itemsize).view(a.dtype)
    for half, panels in zip(halves, memory.reshape(shape), strict=True):
        for panel, first in zip(panels, range(0, rows, height), strict=True):
            panel[:, : rows - first] = half[first : first + height].T
    return memory
