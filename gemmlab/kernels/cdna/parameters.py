"""The fork parameters, under Tensile's names and with Tensile's meanings."""

from dataclasses import dataclass, replace
from typing import Any

from gemmlab.kernels.forks import Fork, declare
from gemmlab.kernels.schedule import SCHEDULE_FORKS

AUTOMATIC = -1
DEFAULT_TILES = (2, 2, 2, 2)  # a wave's instructions along M and N, then waves along M and N


@dataclass(frozen=True)
class InstructionFork(Fork):
    def objection(self, value: Any) -> str | None:
        whole = isinstance(value, list | tuple) and all(type(each) is int and 1 <= each <= 256 for each in value)
        if whole and len(value) in (0, 9):
            return None
        return f"{self.name} is {value!r}, and must be a list, [m, n, k, b, bm, tM, tN, wM, wN], each from 1 to 256"


def _for_each_operand(fork: Fork) -> list[Fork]:
    return [
        replace(fork, name=fork.name + name, abbreviation=fork.abbreviation + name, meaning=fork.meaning.format(name))
        for name in "AB"
    ]


def _allowing_zero(split: Fork) -> Fork:
    """Tensile writes GlobalSplitU 0 for a kernel without split-K code, which here is any that does not split."""
    return replace(split, accepts=range(1025), meaning=f"{split.meaning} 0 is the same as 1.")


FORKS = declare(
    InstructionFork(
        "MatrixInstruction", "MI", (), ((),),
        "[m, n, k, b, bm, tM, tN, wM, wN]: an m×n×k instruction in b blocks (always 1 here), tM×tN of them to a wave, "
        "and wM×wN waves. The macro tile is m·tM·wM by n·tN·wN. [] is a 64×64 tile of the type's 16×16 instruction.",
    ),
    Fork("DepthU", "DU", 32, (8, 16, 32, 64, 128), "K in one iteration of the main loop.", range(2, 1025, 2)),
    Fork(
        "PrefetchGlobalRead", "PGR", 1, (0, 1, 2),
        "0: load, then multiply. 1: load the next iteration while this one is multiplied, into a second LDS buffer. "
        "2: keep a further iteration in flight in registers.",
    ),
    Fork(
        "PrefetchLocalRead", "PLR", 1, (0, 1, 2),
        "Steps of K that are read from LDS ahead of their matrix instructions, up to all but one of an iteration.",
        range(129),
    ),
    Fork(
        "1LDSBuffer", "LDSB", 0, (0, 1),
        "1: one LDS buffer despite prefetching, at the price of a second barrier. -1: only if two do not fit.",
        range(AUTOMATIC, 2),
    ),
    _for_each_operand(Fork(
        "GlobalReadVectorWidth", "GRVW", AUTOMATIC, (AUTOMATIC, 1, 2, 4, 8),
        "Elements of {} in one global load, of 16 bytes at most. -1 is the widest that the threads share evenly.",
    )),
    _for_each_operand(Fork(
        "LdsPad", "LP", AUTOMATIC, (AUTOMATIC, 0, 4, 8, 16),
        "Elements of padding after each line of {} in LDS. -1 is the least that spreads a read over the banks, "
        "if it fits.",
        range(AUTOMATIC, 65),
    )),
    [_allowing_zero(fork) if fork.name == "GlobalSplitU" else fork for fork in SCHEDULE_FORKS],
)  # fmt: skip
