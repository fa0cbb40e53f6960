"""From a candidate to a plan: the CPU's fork parameters, what follows from them, and the rules that they must obey."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gemmlab.caching import cached_property
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.host import NEEDS, host
from gemmlab.kernels.forks import ANY_SIZE, Fork, Rule, at_most, ceil_div, declare, round_up
from gemmlab.kernels.plan import KernelPlan, Use
from gemmlab.kernels.schedule import SCHEDULE_FORKS, SCHEDULE_RULES, Schedule


class System(NamedTuple):
    """How an operating system's object format wants a listing spelled. The x86 writer knows its calling convention."""

    name: str
    triple: str  # what follows the machine in an assembler's target
    symbol_prefix: str
    label_prefix: str
    preamble: tuple[str, ...]
    wait_arguments: tuple[int, ...] = ()  # what follows a semaphore in a call that waits for it
    post_arguments: tuple[int, ...] = ()


LINUX = System("linux", "linux-gnu", "", "", ('.section .note.GNU-stack, "", @progbits',))
# Mach-O's linker may cut code apart at any label that does not begin with L.
MACOS = System("macos", "macos", "_", "L_", ())
# WaitForSingleObject takes a time limit, here INFINITE. ReleaseSemaphore takes a count, and where to put the old one.
WINDOWS = System("windows", "windows-gnu", "", "", (), wait_arguments=(-1,), post_arguments=(1, 0))
SYSTEMS = {system.name: system for system in (LINUX, MACOS, WINDOWS)}


LINE = 64  # bytes in a cache line
PAGE = 4096  # addresses this far apart meet in one set of a cache, and hardware prefetch does not cross it
STREAMS = 8  # that hardware prefetch follows at once
VECTOR_TYPES = ("f32", "f64")  # those for which every instruction set has vector operations
# The data caches of Sapphire Rapids, Zen 3 and Neoverse V1, by level.
TYPICAL_CACHES = {
    "avx512": {1: 48 << 10, 2: 2 << 20},
    "avx2": {1: 32 << 10, 2: 512 << 10},
    "neon": {1: 64 << 10, 2: 1 << 20},
}


class Isa(NamedTuple):
    name: str
    machine: str
    vector_bytes: int
    registers: int
    features: frozenset[str]
    by_element: bool = False  # whether a multiply-add takes one lane of a register, so that B needs no broadcast
    system: System = LINUX

    @property
    def runs_here(self) -> bool:
        return self.features <= host().features

    @property
    def caches(self) -> Mapping[int, int]:
        """The caches to write for. Kernels that this CPU cannot run are for another, so its own caches say nothing."""
        return host().caches if self.runs_here else TYPICAL_CACHES[self.name]

    @property
    def panel_vectors(self) -> int:
        """The height of the panels of an A that was packed ahead of time. It leaves registers for six columns."""
        return self.registers // 8

    @property
    def triple(self) -> str:
        return f"{self.machine}-{self.system.triple}"


AVX2 = Isa("avx2", "x86_64", 32, 16, NEEDS["avx2"])
AVX512 = Isa("avx512", "x86_64", 64, 32, NEEDS["avx512"])
NEON = Isa("neon", "aarch64", 16, 32, NEEDS["neon"], by_element=True)

FORKS = declare(
    Fork(
        "VectorAxis", "VA", "M", ("M", "K"),
        "What a vector runs along. M: outer products of A's columns and B's rows. "
        "K: dot products, which suit operands stored along K and waste no lanes on a ragged M.",
    ),
    Fork(
        "ThreadTile0", "TTM", 2, (1, 2, 3, 4, 5, 6, 8),
        "The register tile's height in accumulators: vectors of rows for VectorAxis M, single rows for K.",
        range(1, 17),
    ),
    Fork("ThreadTile1", "TTN", 4, (1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14), "The register tile's columns.", range(1, 31)),
    Fork(
        "MacroTile0", "MTM", 0, (0,),
        "Rows in a tile, the unit that workers share out. It is rounded up to whole register tiles; 0 is all of M.",
        ANY_SIZE,
    ),
    Fork("MacroTile1", "MTN", 0, (0,), "Columns in a tile, likewise; 0 is all of N.", ANY_SIZE),
    Fork(
        "BlockM", "BM", 128, (1, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 0),
        "Rows of A that stay in cache while all of the tile's columns pass (Goto's MC). "
        "It is rounded up to whole register tiles; 0 is the whole tile.",
        ANY_SIZE,
    ),
    Fork(
        "DepthU", "DU", 256, (8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096),
        "K per iteration (Goto's KC). D is read and written once in each, and Stream-K cuts between them. "
        "Up to 8, for outer products on one register tile of up to 4 columns with nothing packed or prefetched, "
        "the iterations interleave along K, so that A is read as that many long streams.",
        range(1, 2**31),
    ),
    Fork("Unroll", "U", 4, (1, 2, 4, 8, 16), "Steps along K in one trip of the main loop.", range(1, 33)),
    Fork(
        "PackA", "PA", 1, (0, 1, 2),
        "0: read A where it lies. 1: copy each block into aligned, contiguous panels first. "
        "2: make that copy while multiplying the first columns, unless it needs a transpose.",
    ),
    Fork(
        "PackB", "PB", 0, (0, 1),
        "0: read B where it lies. 1: copy each iteration's rows into panels first. "
        "NEON's outer products then need a register for each vector of a row, rather than for each column.",
    ),
    Fork("PrefetchA", "PFA", 0, (0, 4, 8, 16, 32), "Prefetch A this many steps ahead along K.", range(1025)),
    Fork("PrefetchB", "PFB", 0, (0, 16, 64), "Prefetch B this many steps ahead along K.", range(1025)),
    Fork(
        "PrefetchNextA", "PFNA", 0, (0, 1, 2, 4),
        "Prefetch the block of A that is this many blocks on. The tile's columns each fetch a part of it, so "
        "memory stays busy throughout.",
        range(9),
    ),
    Fork("PrefetchNextB", "PFNB", 0, (0, 1), "Prefetch the columns of B this many register tiles on.", range(65)),
    Fork(
        "PrefetchC", "PFC", 0, (0, 1, 2),
        "Prefetch the register tile's part of D. 1: before its main loop. 2: column by column, in its first trips.",
    ),
    SCHEDULE_FORKS,
)  # fmt: skip


class Strides(NamedTuple):
    """How an operand lies in memory, in bytes. Its free axis is M for A, and N for B."""

    free: int
    k: int
    panel: int  # from one register tile's rows or columns to the next
    along_k: bool  # whether K, rather than the free axis, is contiguous


@dataclass(frozen=True)
class Plan(KernelPlan):
    """All that shapes a kernel. Sizes are clamped to the problem, so equal plans mean equal kernels."""

    isa: Isa
    problem: Problem
    threads: int
    dot: bool  # VectorAxis K
    mr: int  # the register tile, in elements
    nr: int
    tile_m: int
    tile_n: int
    block_m: int
    depth: int
    unroll: int
    pack_a: int
    pack_b: int
    prefetch_a: int
    prefetch_b: int
    prefetch_next_a: int
    prefetch_next_b: int
    prefetch_c: int
    schedule: Schedule

    @classmethod
    def of(cls, isa: Isa, problem: Problem, values: Mapping[str, Any], threads: int) -> Self:
        m, n, k = problem.result_rows, problem.n, problem.k
        if Epilogue.of(problem).packed_a:  # its panels settle these
            values = {**values, "VectorAxis": "M", "ThreadTile0": isa.panel_vectors, "PackA": 0}
        dot, lanes = values["VectorAxis"] == "K", isa.vector_bytes // DTYPES[problem.dtype].bytes
        rows, step = (1, lanes) if dot else (lanes, 1)
        mr, nr = min(values["ThreadTile0"], ceil_div(m, rows)) * rows, min(values["ThreadTile1"], n)
        if Epilogue.of(problem).packed_a:
            mr = isa.panel_vectors * lanes
        tile_m = min(round_up(values["MacroTile0"] or m, mr), m)
        tile_n = min(round_up(values["MacroTile1"] or n, nr), n)
        block_m = min(round_up(values["BlockM"] or tile_m, mr), tile_m)
        depth = max(min(values["DepthU"], k), 1)
        pack_a = min(values["PackA"], 2 if dot == (problem.trans[0] != "N") else 1)
        tiles = ceil_div(m, tile_m), ceil_div(n, tile_n), problem.batch
        return cls(
            isa, problem, threads, dot, mr, nr, tile_m, tile_n, block_m, depth,
            unroll=min(values["Unroll"], ceil_div(depth, step)),
            pack_a=pack_a,
            pack_b=values["PackB"],
            prefetch_a=values["PrefetchA"],
            prefetch_b=values["PrefetchB"],
            prefetch_next_a=values["PrefetchNextA"] if m > block_m or k > depth else 0,
            prefetch_next_b=values["PrefetchNextB"] if n > nr else 0,
            prefetch_c=values["PrefetchC"],
            schedule=Schedule.of(tiles, ceil_div(k, depth), values, threads),
        )  # fmt: skip

    @cached_property
    def interleaved(self) -> bool:
        """Whether iteration i takes k = i, i + iterations, and so on, in place of a run of neighbours.

        Each of its columns of A then begins where one of the last iteration's ended, so a prefetcher never restarts.
        With more columns of B, whose values are then far apart too, that no longer pays.
        """
        p, hints = self.problem, self.prefetch_a or self.prefetch_b or self.prefetch_next_a
        if self.dot or self.pack_a or self.pack_b or hints or self.tile_n > min(self.nr, 4) or self.prepacked:
            return False
        spans = p.stored("a")[2] * p.k, (p.stored("b")[2] if p.trans[1] != "N" else 1) * p.k
        return self.depth <= STREAMS and self.depth < p.k and max(spans) * self.element < 2**30  # within reach

    @property
    def depths(self) -> set[int]:
        """How much of K an iteration can cover."""
        k, iterations = self.problem.k, self.schedule.iterations
        return {k // iterations, ceil_div(k, iterations)} if self.interleaved else pieces({k}, self.depth)

    def iteration_bytes(self, view: Strides) -> int:
        """From where one iteration begins in an operand to where the next does."""
        return view.k // self.schedule.iterations if self.interleaved else self.depth * view.k

    @property
    def element(self) -> int:
        return DTYPES[self.problem.dtype].bytes

    @property
    def lanes(self) -> int:
        return self.isa.vector_bytes // self.element

    @property
    def height(self) -> int:
        """Accumulators in a column of the register tile."""
        return self.mr if self.dot else self.mr // self.lanes

    @property
    def b_registers(self) -> int:
        """One value or vector of B at a time; or to multiply by element, all the vectors that cross a row."""
        if self.dot or not self.isa.by_element:
            return 1
        return self.nr if self.b.along_k and not self.pack_b else ceil_div(self.nr, self.lanes)

    @property
    def registers(self) -> int:
        """The accumulators, a column of A and some of B."""
        return self.height * self.nr + self.height + self.b_registers

    @property
    def a(self) -> Strides:
        if self.prepacked:
            step = self.mr * self.element
            return Strides(self.element, step, self.problem.k * step, along_k=False)
        lone_row = self.dot and self.problem.stored("a")[2] == 1  # it is contiguous under either letter
        return self._in_place("a", self.problem.trans[0] != "N" or lone_row, self.mr)

    @property
    def prepacked(self) -> bool:
        """Whether A was packed ahead of time, into panels that each run through all of K."""
        return Epilogue.of(self.problem).packed_a

    def a_offset(self, rows: int) -> int:
        """Bytes from a row of A to the one so many further on, which begins a block."""
        return ceil_div(rows, self.mr) * self.a.panel if self.prepacked else rows * self.a.free

    @property
    def b(self) -> Strides:
        return self._in_place("b", self.problem.trans[1] == "N", self.nr)

    @property
    def packed_a(self) -> Strides:
        return self._packed(self.dot, self.mr)

    @property
    def packed_b(self) -> Strides:
        """Broadcasts read either layout, so B keeps its own. To multiply by element, whole rows take less room."""
        return self._packed(self.dot or (self.b.along_k and not self.isa.by_element), self.nr)

    def _in_place(self, matrix: str, along_k: bool, width: int) -> Strides:
        leading = self.problem.stored(matrix)[2] * self.element
        free, k = (leading, self.element) if along_k else (self.element, leading)
        return Strides(free, k * self.schedule.iterations if self.interleaved else k, width * free, along_k)

    def _packed(self, along_k: bool, width: int) -> Strides:
        if along_k:
            row = odd_lines(self.depth * self.element)
            return Strides(row, self.element, width * row, True)
        # Packing stores whole vectors, so a panel ends with room for one to run over.
        step = width * self.element
        return Strides(self.element, step, odd_lines(self.depth * step + LINE), False)

    @property
    def packed_a_bytes(self) -> int:
        return ceil_div(self.block_m, self.mr) * self.packed_a.panel if self.pack_a else 0

    @property
    def packed_bytes(self) -> int:
        """One thread's packing buffers: A's, then B's."""
        return self.packed_a_bytes + (ceil_div(self.tile_n, self.nr) * self.packed_b.panel if self.pack_b else 0)

    @property
    def gated(self) -> bool:
        """For swiglu, tiles divide D's rows, and each is multiplied twice: by up's rows of A, and by the gate's."""
        return Epilogue.of(self.problem).gated

    @property
    def scratch_bytes(self) -> int:
        """One thread's buffers. The gate's sums are kept in D, and up's follow the packed panels."""
        return self.packed_bytes + (self.sums_bytes if self.gated else 0)

    @property
    def prefetch_parts(self) -> tuple[int, int]:
        """What one trip of the main loop reads of A is cut along A's strided axis: the parts, and the size of each."""
        whole = self.mr if self.a.along_k else self.unroll * (self.lanes if self.dot else 1)
        columns = ceil_div(self.tile_n, 2 * self.nr if self.schedule.any_n else self.nr)  # n may fill half a tile
        size = ceil_div(whole, columns)
        return ceil_div(whole, size), size

    @property
    def slot_stride(self) -> int:
        """Bytes between the columns of a workspace slot."""
        return odd_lines(self.tile_m * self.element)

    @property
    def d_stride(self) -> int:
        return self.problem.stored("d")[2] * self.element

    @property
    def sums_bytes(self) -> int:
        """A tile of sums outside D."""
        return self.tile_n * self.slot_stride

    @property
    def slot_bytes(self) -> int:
        """For swiglu, the gate's sums and then up's."""
        return 2 * self.sums_bytes if self.gated else self.sums_bytes

    @property
    def workspace_bytes(self) -> int:
        return self.schedule.slots * self.slot_bytes

    @property
    def reach(self) -> int:
        """The largest displacement from a pointer that the writer may need."""
        steps = (self.unroll + max(self.prefetch_a, self.prefetch_b)) * (self.lanes if self.dot else 1) + 3 * self.lanes
        steps = min(steps, self.depth if self.interleaved else self.problem.k)
        operands = ((self.a, 0), (self.b, self.prefetch_next_b))
        rows, columns = min(self.mr, self.problem.m), self.nr
        furthest = max(
            (width + ahead * width) * view.free + steps * view.k
            for (view, ahead), width in zip(operands, (rows, columns), strict=True)
        )
        return max(furthest, self.problem.result_rows * self.element) if self.gated else furthest  # to up's bias

    @property
    def tile(self) -> tuple[int, int]:
        return self.tile_m, self.tile_n

    @property
    def processors(self) -> tuple[int, str]:
        return self.threads, "thread"

    @property
    def resident(self) -> int:
        return self.threads

    @property
    def costs(self) -> dict[str, int]:
        return {
            "registers": self.registers,
            "shared_bytes": self.scratch_bytes,  # a thread's packed panels are the CPU's staged tiles
            "workspace_bytes": self.workspace_bytes + min(self.threads, self.schedule.workers) * self.scratch_bytes,
        }

    def resource_use(self) -> list[Use]:
        caches, whose = self.isa.caches, "host's" if self.isa.runs_here else "a typical"
        return [
            Use("Vector registers", self.registers, self.isa.registers),
            Use(f"B panel, {whose} L1", self.nr * self.depth * self.element, caches[1], in_bytes=True),
            Use(f"A block, {whose} L2", self.block_m * self.depth * self.element, caches[2], in_bytes=True),
        ]

    def edge_waste(self) -> tuple[float, str]:
        """Edge tiles are cut to size, so only the last vector's idle lanes are wasted."""
        length = self.problem.k if self.dot else self.problem.result_rows
        return 1 - length / round_up(length, self.lanes) if length else 0.0, "the lanes"


def pieces(totals: set[int], size: int) -> set[int]:
    """The sizes that occur when any of `totals` is cut into pieces of `size`."""
    return {piece for total in totals for piece in (min(total, size), total % size or min(total, size))}


def odd_lines(size: int) -> int:
    """Round up to an odd number of cache lines: such a stride visits every cache set before it repeats one."""
    return (ceil_div(size, LINE) | 1) * LINE


def _contiguous(plan: Plan) -> str | None:
    if not plan.pack_a and plan.a.along_k != plan.dot:
        return f"A is stored {plan.problem.trans[0]}, not along the vectors, so it needs PackA"
    if not plan.pack_b and plan.dot and not plan.b.along_k:
        return "B is stored T, not along the vectors, so it needs PackB"
    return None


RULES: tuple[Rule[Plan], ...] = (
    Rule(
        "registers",
        "The accumulators, a column of A and a value of B (for NEON's outer products, a row) must all be in vector "
        "registers.",
        lambda plan: at_most(plan.registers, plan.isa.registers, "vector registers"),
    ),
    Rule(
        "contiguous vectors",
        "A vector load needs contiguous elements, so an operand stored otherwise must be packed.",
        _contiguous,
    ),
    Rule(
        "dot rows",
        "A column of dot products is summed into one vector, or into two that hold two values each.",
        lambda plan: at_most(plan.mr, max(plan.lanes, 4), "lanes") if plan.dot else None,
    ),
    Rule(
        "scratch",
        "A thread's packed panels, with up's sums for swiglu, are limited to 32 MiB, beyond which no cache holds them.",
        lambda plan: at_most(plan.scratch_bytes, 32 << 20, "bytes of packing space"),
    ),
    Rule(
        "displacement",
        "On x86-64, strides are written into addresses, whose displacement has 32 bits.",
        lambda plan: at_most(plan.reach, 2**31 - 1, "bytes of displacement") if plan.isa.machine == "x86_64" else None,
    ),
    *SCHEDULE_RULES,
)
