"""Heuristics for a CDNA search: the default space's tiles, and the initial candidates."""

from collections.abc import Iterator
from itertools import product

from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.arch import deepest, shapes
from gemmlab.kernels.cdna.plan import element_bytes
from gemmlab.kernels.forks import ceil_div
from gemmlab.search.space import Candidate

# Waves along M and N, and the macro tiles that they make.
TILES = {
    (1, 1): ((16, 16), (32, 32)),
    (4, 1): ((64, 16), (128, 16), (256, 16), (128, 32), (256, 32), (256, 64), (256, 128)),
    (1, 4): ((16, 64), (16, 128), (16, 256), (32, 128), (32, 256), (64, 256)),
    (2, 2): (
        (32, 32), (64, 32), (32, 64), (64, 64), (96, 96), (128, 64), (64, 128), (128, 96), (96, 128), (128, 128),
        (160, 128), (192, 128), (128, 192), (256, 128), (128, 256), (256, 192), (192, 256), (256, 256),
    ),
}  # fmt: skip
SHORTEST_PART = 256  # of K: a shorter one cannot pay for its fix-up


def instructions(arch: str, problem: Problem) -> list[tuple[int, ...]]:
    """Values of MatrixInstruction: each tile, of the deepest instruction of each size that divides it.

    fp8 that is not stored along K is read from LDS by the byte, and gfx950's deepest then takes too many registers for
    a large tile, so the others are offered too. With swiglu a wave's instructions along M come in pairs.
    """
    by_the_byte = is_fp8(problem.dtype) and (problem.trans[0] == "N" or problem.trans[1] != "N")
    offered = shapes(arch, problem.dtype) if by_the_byte else deepest(arch, problem.dtype).items()
    halves = 2 if Epilogue.of(problem).gated else 1
    return [
        (size, size, depth, 1, 1, m // (size * down), n // (size * across), down, across)
        for size, depth in offered
        for (down, across), tiles in TILES.items()
        for m, n in tiles
        if m % (size * down * halves) == n % (size * across) == 0
    ]


def suggest(arch: str, units: int, problem: Problem) -> Iterator[Candidate]:
    pipeline = {"PrefetchGlobalRead": 2, "1LDSBuffer": 1, "WorkGroupMapping": 8}
    depths = [line // element_bytes(problem.dtype) for line in (64, 128)]
    for numbers, depth in product(instructions(arch, problem), depths):
        size, *_, blocks_m, blocks_n, down, across = numbers
        tiles = (
            ceil_div(problem.m, size * blocks_m * down) * ceil_div(problem.n, size * blocks_n * across) * problem.batch
        )
        base = pipeline | {"MatrixInstruction": numbers, "DepthU": depth}
        yield base
        if problem.k >= 2 * SHORTEST_PART:
            yield base | {"StreamK": 3}
        splits = [split for split in (2, 4, 8) if split <= min(units // tiles, problem.k // SHORTEST_PART)]
        yield from (base | {"GlobalSplitU": split} for split in splits[-1:])
