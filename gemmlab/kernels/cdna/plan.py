"""From a candidate to a plan for CDNA: its fork parameters, what follows from them, and their rules.

The parameters have Tensile's names and meanings. Some rules catch faults that the assembler accepts in silence.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

from gemmlab.gemm.dtypes import DTYPES, DType, input_types
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import vectors
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.arch import ARCHS, WAVE, Arch, Mfma, mfma, shallowest, shapes
from gemmlab.kernels.forks import Fork, Rule, at_most, ceil_div, declare, round_up
from gemmlab.kernels.plan import KernelPlan, Use
from gemmlab.kernels.schedule import FLAG_BYTES, SCHEDULE_FORKS, SCHEDULE_RULES, Schedule

WIDEST = 16  # bytes that a lane loads or stores at once
LDS_REACH = 1 << 16  # of the offset in an LDS instruction
BUFFER_REACH = 1 << 12  # and in a buffer instruction
LASTING_VGPRS = 18  # the thread's number, temporaries, and its places in each operand and in LDS
STORING_VGPRS = 48  # what the fix-up and the stores check out, once the main loop has checked its own in
RUN = 4  # adjacent rows of D that a lane holds in adjacent accumulators
EPILOGUE_SUMS = 16  # that the epilogue works on at once
EPILOGUE_VGPRS = 32  # besides `epilogue_registers`: the stores' own, and C or the activation's temporaries
AUTOMATIC = -1
DEFAULT_TILES = (2, 2, 2, 2)  # a wave's instructions along M and N, then waves along M and N


@dataclass(frozen=True)
class InstructionFork(Fork):
    def objection(self, value: Any) -> str | None:
        whole = isinstance(value, list | tuple) and all(type(each) is int and 1 <= each <= 256 for each in value)
        if whole and len(value) in (0, 9):
            return None
        return f"{self.name} is {value!r}, and must be a list, [m, n, k, b, bm, tM, tN, wM, wN], each from 1 to 256"


@dataclass(frozen=True)
class WidthFork(Fork):
    """Only fp8 can use the widest, so only its spaces offer that."""

    def objection(self, value: Any) -> str | None:
        return Fork.objection(replace(self, values=(*self.values, WIDEST)), value)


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
    _for_each_operand(WidthFork(
        "GlobalReadVectorWidth", "GRVW", AUTOMATIC, (AUTOMATIC, 1, 2, 4, 8),
        "Elements of {} in one global load, of 16 bytes at most, so fp8 also accepts 16. -1 is the widest that the "
        "threads share evenly.",
    )),
    _for_each_operand(Fork(
        "LdsPad", "LP", AUTOMATIC, (AUTOMATIC, 0, 4, 8, 16),
        "Elements of padding after each line of {} in LDS. -1 is the least that spreads a read over the banks, "
        "if it fits.",
        range(AUTOMATIC, 65),
    )),
    [_allowing_zero(fork) if fork.name == "GlobalSplitU" else fork for fork in SCHEDULE_FORKS],
)  # fmt: skip


class Operand(NamedTuple):
    """An iteration's part of A or B. In LDS it lies as it does in memory: `lines` lines of `length` elements."""

    name: str  # "A" or "B"
    size: int  # of the problem, along the operand's free axis: M or N. With two halves, that of one.
    along_k: bool  # whether K is the contiguous axis
    leading: int
    element: int  # bytes
    depth: int
    blocks: int  # matrix instructions of a wave along the free axis
    waves: int  # along the free axis
    extent: int  # of the macro tile along the free axis
    width: int = 1  # elements in one global load
    pad: int = 0
    halves: int = 1  # 2 for swiglu's A, whose tile is some rows of the gate and then the same rows of up

    @property
    def covered(self) -> int:
        """Rows or columns of D in a tile."""
        return self.extent // self.halves

    @property
    def ragged(self) -> bool:
        return self.size % self.covered > 0

    @property
    def lines(self) -> int:
        return self.extent if self.along_k else self.depth

    @property
    def length(self) -> int:
        return self.depth if self.along_k else self.extent

    @property
    def pitch(self) -> int:
        """Bytes from one line to the next in LDS."""
        return (self.length + self.pad) * self.element

    @property
    def lds_bytes(self) -> int:
        return round_up(self.lines * self.pitch, WIDEST)

    @property
    def span(self) -> int:
        """Bytes of memory under those lines."""
        to_second_half = (self.halves - 1) * self.size * self.strides(self.leading * self.element)[0]
        return (self.lines * self.leading + self.length) * self.element + to_second_half

    def strides(self, line: int) -> tuple[int, int]:
        """Bytes to the next element along the free axis and along K, where lines are `line` bytes apart."""
        return (line, self.element) if self.along_k else (self.element, line)

    def loads(self, threads: int) -> int:
        """Global loads of a thread in one iteration."""
        return ceil_div(self.extent * self.depth, self.width * threads)

    def shares_evenly(self, threads: int) -> bool:
        return self.length % self.width == 0 and self.extent * self.depth % (self.width * threads) == 0


@dataclass(frozen=True)
class CdnaPlan(KernelPlan):
    arch: Arch
    units: int
    problem: Problem
    instruction: tuple[int, ...]  # m, n, k and the blocks, as asked for
    mfma: Mfma  # its opcode is empty where the architecture has no such instruction
    a: Operand
    b: Operand
    global_prefetch: int
    local_prefetch: int
    buffers: int  # in LDS
    schedule: Schedule

    @classmethod
    def of(cls, arch: str, units: int, problem: Problem, values: Mapping[str, Any]) -> Self:
        p, depth, element = replace(problem, beta=None), values["DepthU"], element_bytes(problem.dtype)
        numbers = values["MatrixInstruction"] or (16, 16, shallowest(arch, p.dtype), 1, 1, *DEFAULT_TILES)
        m, n, k, _, _, blocks_m, blocks_n, waves_m, waves_n = numbers
        instruction = mfma(arch, p.dtype, m, k) or Mfma("", 16, 4, 0)
        a = Operand("A", p.result_rows, p.trans[0] != "N", p.stored("a")[2], element, depth, blocks_m, waves_m, m)
        b = Operand("B", p.n, p.trans[1] == "N", p.stored("b")[2], element, depth, blocks_n, waves_n, n)
        a, b = (side._replace(extent=side.extent * side.blocks * side.waves) for side in (a, b))
        a = a._replace(halves=2 if Epilogue.of(p).gated else 1)
        a, b = (_widened(side, values, WAVE * waves_m * waves_n) for side in (a, b))
        a, b, buffers = _laid_out(ARCHS[arch], instruction, a, b, values)
        tiles = ceil_div(p.m, a.extent), ceil_div(p.n, b.extent), p.batch
        split = {"GlobalSplitU": max(values["GlobalSplitU"], 1)}
        schedule = Schedule.of(tiles, ceil_div(p.k, depth), {**values, **split}, units)
        ahead = min(values["PrefetchLocalRead"], ceil_div(depth, instruction.depth) - 1)
        prefetch = values["PrefetchGlobalRead"]
        return cls(ARCHS[arch], units, p, numbers[:5], instruction, a, b, prefetch, ahead, buffers, schedule)

    @property
    def matrix_instruction(self) -> tuple[int, ...]:
        return (*self.instruction, self.a.blocks, self.b.blocks, self.a.waves, self.b.waves)

    @property
    def epilogue(self) -> Epilogue:
        """These matrix cores always sum in f32, so fast accumulation changes nothing."""
        return Epilogue.of(self.problem)._replace(fast_accumulation=False)

    @property
    def result(self) -> DType:
        return DTYPES[self.problem.result_type]

    @property
    def depth(self) -> int:
        return self.a.depth

    @property
    def waves(self) -> int:
        return self.a.waves * self.b.waves

    @property
    def threads(self) -> int:
        return WAVE * self.waves

    @property
    def steps(self) -> int:
        """Matrix instructions along K in one iteration."""
        return ceil_div(self.depth, self.mfma.depth)

    @property
    def sets(self) -> int:
        """Sets of registers that the steps read into in turn. Each iteration must begin with the first set."""
        return next(count for count in range(self.local_prefetch + 1, self.steps + 1) if self.steps % count == 0)

    @property
    def wide_iterations(self) -> int:
        """Those that the main loop can load in whole vectors. The tail loop takes the rest.

        A vector may run over the edge of M or N, into the next column, as it feeds only results that are never
        stored. It must not run over the end of K, nor over the end of the matrix.
        """
        sides = [side for side in (self.a, self.b) if not side.along_k]
        columns = max((ceil_div(-side.size % side.width, side.leading) for side in sides), default=0)
        return max(self.problem.k - columns, 0) // self.depth

    def loop_registers(self, side: Operand) -> dict[str, int]:
        """The VGPRs that the main loop checks out for one operand."""
        loads, fragments = side.loads(self.threads), self.sets * side.blocks * self.fragment_registers
        return {
            "GlobalReadOffset": loads,
            "G2L": loads * ceil_div(side.width * side.element, 4),  # on the way from global memory to LDS
            "Valu": fragments,
            "Pack": 0 if side.along_k else fragments * (4 // side.element - 1),  # upper elements, read singly
        }

    @property
    def lane_rows(self) -> int:
        """The sums that a lane holds in each of its columns."""
        return self.a.blocks * self.mfma.sums

    @property
    def epilogue_registers(self) -> dict[str, int]:
        epilogue, sums = self.epilogue, min(self.lane_rows, EPILOGUE_SUMS)
        return {
            "Value": sums,
            "Bias": sums if epilogue.bias else 0,
            "ScaleA": sums if epilogue.scale_a == "row" else 0,
            "Factor": self.b.blocks if epilogue.scale_b == "row" else 1,
        }

    @property
    def fragment_registers(self) -> int:
        return self.mfma.inputs * self.a.element // 4

    @property
    def vgprs(self) -> int:
        loop = sum(round_up(count, 2) for side in (self.a, self.b) for count in self.loop_registers(side).values())
        finishing = EPILOGUE_VGPRS + sum(self.epilogue_registers.values()) if self.epilogue else 0
        return round_up(LASTING_VGPRS + max(loop, STORING_VGPRS, finishing), 4)

    @property
    def agprs(self) -> int:
        return self.a.blocks * self.b.blocks * self.mfma.sums

    @property
    def registers(self) -> int:
        """A lane's part of the file of 512 that both kinds share."""
        return round_up(self.vgprs + self.agprs, 8)

    @property
    def buffer_bytes(self) -> int:
        return self.a.lds_bytes + self.b.lds_bytes

    @property
    def lds_bytes(self) -> int:
        return self.buffers * self.buffer_bytes

    @property
    def occupancy(self) -> int:
        """Workgroups on one compute unit, which has four SIMDs of up to eight waves."""
        by_registers = 4 * min(8, 512 // self.registers) // self.waves
        return min(by_registers, self.arch.lds_bytes // round_up(self.lds_bytes, self.arch.lds_unit))

    @property
    def slot_bytes(self) -> int:
        return 4 * self.a.extent * self.b.extent

    @property
    def workspace_bytes(self) -> int:
        return self.schedule.slots * self.slot_bytes

    @property
    def flag_bytes(self) -> int:
        return self.schedule.flags * FLAG_BYTES if self.workspace_bytes or self.schedule.mode >= 4 else 0

    @property
    def tile(self) -> tuple[int, int]:
        return self.a.extent, self.b.extent

    @property
    def processors(self) -> tuple[int, str]:
        return self.units, "compute unit"

    @property
    def resident(self) -> int:
        return self.units * max(self.occupancy, 1)

    @property
    def costs(self) -> dict[str, int]:
        return {"registers": self.registers, "shared_bytes": self.lds_bytes, "workspace_bytes": self.workspace_bytes}

    def resource_use(self) -> list[Use]:
        return [
            Use("VGPRs", self.vgprs, 256),
            Use("AGPRs", self.agprs, 256),
            Use("LDS", self.lds_bytes, self.arch.lds_bytes, in_bytes=True),
        ]


def element_bytes(dtype: str) -> int:
    """Of A and of B, which are of one size even where their types differ."""
    return DTYPES[input_types(dtype)[0]].bytes


def _widened(side: Operand, values: Mapping[str, Any], threads: int) -> Operand:
    if (asked := values[f"GlobalReadVectorWidth{side.name}"]) != AUTOMATIC:
        return side._replace(width=asked)
    choices = (side._replace(width=width) for width in (16, 8, 4, 2) if width * side.element <= WIDEST)
    return next((choice for choice in choices if choice.shares_evenly(threads)), side)


def _laid_out(
    arch: Arch, shape: Mfma, a: Operand, b: Operand, values: Mapping[str, Any]
) -> tuple[Operand, Operand, int]:
    """Both operands padded, and the number of buffers. What is automatic gives way if LDS would overflow."""
    counts = {0: [2], 1: [1], AUTOMATIC: [2, 1]}[values["1LDSBuffer"]] if values["PrefetchGlobalRead"] else [1]
    asked = [(side, values[f"LdsPad{side.name}"]) for side in (a, b)]
    padded = [side._replace(pad=_pad(arch, shape, side) if pad == AUTOMATIC else pad) for side, pad in asked]
    bare = [side._replace(pad=max(pad, 0)) for side, pad in asked]
    for (a, b), count in product((padded, bare), counts):
        if count * (a.lds_bytes + b.lds_bytes) <= arch.lds_bytes and max(a.lds_bytes, b.lds_bytes) <= LDS_REACH:
            break
    return a, b, count


def _pad(arch: Arch, shape: Mfma, side: Operand) -> int:
    """The least padding with which the lanes that LDS serves together read from different banks."""
    if side.along_k:  # adjacent lanes read adjacent lines, so each line begins one read further round the banks
        return shape.run if side.element < 4 else 32 // shape.size
    if shape.size == 32:  # half a wave reads one line
        return 0
    row, run = 4 * arch.banks, shape.size * side.element  # half a wave reads runs from two lines, a lane's run apart
    pads = range(0, row // side.element, min(WIDEST // side.element, 8))
    return next((pad for pad in pads if run <= shape.run * side._replace(pad=pad).pitch % row <= row - run), 0)


def _instruction(plan: CdnaPlan) -> str | None:
    m, n, k, blocks, along_m = plan.instruction
    if plan.mfma.opcode and m == n and blocks == along_m == 1:
        return None
    known = ", ".join(f"{size}x{size}x{depth}x1" for size, depth in shapes(plan.arch.name, plan.problem.dtype))
    return f"for {plan.problem.dtype} on {plan.arch.name} there are {known} with bm 1, and not {m}x{n}x{k}x{blocks}"


def _waves(plan: CdnaPlan) -> str | None:
    return None if plan.waves in (1, 2, 4, 8, 16) else f"{plan.a.waves}×{plan.b.waves} makes {plan.waves} waves"


def _depth(plan: CdnaPlan) -> str | None:
    k = plan.instruction[2]
    return f"DepthU {plan.depth} is not a multiple of {k}" if plan.depth % k else None


def _global_read(plan: CdnaPlan) -> str | None:
    for side in plan.a, plan.b:
        if side.width * side.element > WIDEST:
            return f"{side.width} elements of {side.name} are {side.width * side.element} bytes"
        if not side.shares_evenly(plan.threads):
            lines = f"{side.lines} lines of {side.length} elements of {side.name}"
            return f"{lines} do not divide into loads of {side.width} by {plan.threads} threads"
    return None


def _padding(plan: CdnaPlan) -> str | None:
    odd = (f"a line of {side.name} takes {side.pitch} bytes" for side in (plan.a, plan.b) if side.pitch % 4)
    return next(odd, None)


def _occupancy(plan: CdnaPlan) -> str | None:
    return at_most(plan.registers * max(plan.waves // 4, 1), 512, "registers a lane on each SIMD")


def _span(plan: CdnaPlan) -> str | None:
    d = (plan.b.extent * plan.problem.stored("d")[2] + plan.a.extent) * plan.result.bytes
    spans = plan.a.span, plan.b.span, d, *(vector.nbytes for vector in vectors(plan.problem))
    return at_most(max(spans), 2**31 - 1, "bytes under one tile")


def _pairs(plan: CdnaPlan) -> str | None:
    return f"tM is {plan.a.blocks}" if plan.a.blocks % plan.a.halves else None


def _co_residency(plan: CdnaPlan) -> str | None:
    if not plan.schedule.shares_cut_tiles:
        return None
    return at_most(plan.schedule.workers, plan.units * max(plan.occupancy, 1), "workgroups resident at once")


RULES: tuple[Rule[CdnaPlan], ...] = (
    Rule("matrix instruction", "The writer uses square instructions of one block.", _instruction),
    Rule(
        "waves", "A workgroup has 1, 2, 4, 8 or 16 waves, as threads compute their positions with bit shifts.", _waves
    ),
    Rule("depth", "An iteration is a whole number of matrix instructions deep.", _depth),
    Rule("gate and up", "With swiglu tM is even, so that each lane holds matching elements of gate and up.", _pairs),
    Rule("global read", "Every thread makes the same number of loads, each of 16 bytes at most.", _global_read),
    Rule(
        "padding",
        "Lines in LDS are aligned to four bytes, so the LdsPad of a 16-bit type is even, and of fp8 a multiple of 4.",
        _padding,
    ),
    Rule(
        "accumulators",
        "A wave keeps its part of the tile in the registers a0 to a255.",
        lambda plan: at_most(plan.agprs, 256, "AGPRs"),
    ),
    Rule(
        "vector registers",
        "Loads in flight, their offsets and the fragments are in v0 to v255. The assembler never compares the "
        "registers used with those declared.",
        lambda plan: at_most(plan.vgprs, 256, "VGPRs"),
    ),
    Rule(
        "occupancy",
        "A workgroup's waves must fit on one compute unit together: four SIMDs, with 512 registers a lane each.",
        _occupancy,
    ),
    Rule(
        "LDS",
        "The buffers must fit in a compute unit's LDS. The assembler accepts any size, and the launch then fails.",
        lambda plan: at_most(plan.lds_bytes, plan.arch.lds_bytes, "bytes of LDS"),
    ),
    Rule(
        "LDS offset",
        "An operand's lines are reached from one address by offsets of 16 bits.",
        lambda plan: at_most(max(plan.a.lds_bytes, plan.b.lds_bytes), LDS_REACH, "bytes for one operand"),
    ),
    Rule(
        "store offset",
        "A column of the tile is reached by offsets of 12 bits. The assembler would drop the higher bits with no "
        "error.",
        lambda plan: at_most(plan.a.covered * plan.result.bytes, BUFFER_REACH, "bytes in a column"),
    ),
    Rule(
        "span",
        "Offsets from a tile's first element stay below 2 GiB, as the top bit is used to switch a lane off.",
        _span,
    ),
    Rule("co-residency", "Workers that wait for each other's partial sums must all be running.", _co_residency),
    *SCHEDULE_RULES,
)
