"""What the NVIDIA writers have in common: the device, the operands, the accumulators' layout and the shared rules."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from gemmlab.caching import cached_property
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import Matrix, matrices
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork, Rule, at_most, round_up
from gemmlab.kernels.plan import KernelPlan, Use
from gemmlab.kernels.schedule import FLAG_BYTES, SCHEDULE_RULES, Schedule
from gemmlab.kernels.signature import arguments

MMA_TYPES = {"bf16": "bf16", "f16": "f16"}  # the inputs of mma.sync, with PTX's names for them
WGMMA_TYPES = MMA_TYPES | {"f8": "e4m3", "bf8": "e5m2"}
CHUNK_BYTES = 16  # the unit of every copy to shared memory
CHUNK = 8  # 16-bit elements in those bytes
WARP = 32
KEPT_PROBLEMS = 64  # a thousand plans are made for each, to rank its starts
RESERVED_SHARED = 1024  # what the system takes for each workgroup

SOURCE_SWAP = Fork(
    "SourceSwap", "SS", 1, (0, 1),
    "Which operand gives the matrix instruction its rows: 0 is A, 1 is B. The rows come in multiples of 64 "
    "(16 on sm_80), and the columns in multiples of 8, so a small or awkward size belongs on the columns.",
)  # fmt: skip


class Gpu(NamedTuple):
    arch: str
    multiprocessors: int
    shared_bytes: int  # the most that one workgroup may have


class Operand(NamedTuple):
    name: str  # "a" or "b"
    axis: str  # its free axis, "m" or "n"
    size: int  # along that axis
    extent: int  # of a workgroup's tile along that axis
    along_k: bool  # whether K is contiguous
    leading: int
    batch_stride: int
    element: int  # bytes


class TensorMap(NamedTuple):
    """What the copy engine is told of a matrix. Its coordinates are the contiguous axis, the other, and the batch."""

    matrix: str
    box: tuple[int, int]
    swizzled: bool = True


class Layout(NamedTuple):
    """Where the sums are. A fragment is 16 rows by 8 columns, held by a warp in four registers a thread.

    Warp w's first fragment is at row (w mod group)·warp_rows + (w div group)·group_rows, and at
    column (w div group)·group_columns.
    """

    warps: int
    group: int
    warp_rows: int
    group_rows: int
    group_columns: int
    blocks: int  # a warp's fragments down
    block_rows: int  # from one to the next
    width: int  # a warp's fragments across

    @property
    def fragments(self) -> int:
        return self.blocks * self.width

    @property
    def threads(self) -> int:
        return WARP * self.warps


@dataclass(frozen=True)
class GpuPlan(KernelPlan):
    gpu: Gpu
    problem: Problem  # with the leading dimensions that the kernel addresses: see `padded`
    swap: bool
    tile_m: int
    tile_n: int
    depth: int
    stages: int
    layout: Layout
    results: Layout  # of D's elements. With swiglu it is half as long along M as that of the sums.
    fix_up: str
    schedule: Schedule

    def spread(self, axis: str) -> int:
        """Workgroups along "m" or "n" in one worker of the schedule."""
        return 1

    @property
    def ranks(self) -> int:
        return self.spread("m") * self.spread("n")

    @property
    def threads(self) -> int:
        return self.layout.threads

    @property
    @abstractmethod
    def shared_bytes(self) -> int: ...

    @property
    @abstractmethod
    def registers(self) -> int:
        """The fewest with which a thread's main loop does not spill."""

    @cached_property
    def epilogue(self) -> Epilogue:
        return Epilogue.of(self.problem)

    @cached_property
    def _elements(self) -> dict[str, int]:
        return _element_bytes(self.problem)

    def element(self, matrix: str) -> int:
        """The bytes in an element of "a", "b" or "d"."""
        return self._elements[matrix]

    @property
    def maps(self) -> dict[str, TensorMap]:
        """The kernel's first parameters, by name."""
        return {}

    @property
    def arguments(self) -> tuple[str, ...]:
        """The rest of its parameters, from the signature."""
        return tuple(arguments(self.problem, any_n=self.schedule.any_n))

    @property
    def title(self) -> str:
        """The problem, as a listing names it."""
        text = str(self.problem)
        return text.replace(f"×{self.problem.n}×", "×n×", 1) if self.schedule.any_n else text

    def varies(self, operand: Operand) -> bool:
        """Whether its size is the variable `n`, which the launch gives."""
        return self.schedule.any_n and operand.axis == "n"

    def operand(self, name: str) -> Operand:
        p = self.problem
        _, columns, leading = p.stored(name)
        storage = leading, columns * leading, self.element(name)
        if name == "a":
            return Operand("a", "m", p.m, self.tile_m, p.trans[0] != "N", *storage)
        return Operand("b", "n", p.n, self.tile_n, p.trans[1] == "N", *storage)

    @cached_property
    def rows(self) -> Operand:
        return self.operand("b" if self.swap else "a")

    @cached_property
    def columns(self) -> Operand:
        return self.operand("a" if self.swap else "b")

    def halves(self, operand: Operand) -> int:
        """With swiglu, a tile of A is some rows of the gate and the same rows of the up projection.

        Each warp takes its sums from both alike, so the two that make an element of D meet in one thread.
        """
        return 2 if self.epilogue.gated and operand.axis == "m" else 1

    def half(self, operand: Operand) -> Operand:
        """One of those halves, or else the whole operand. D has its size and its extent."""
        halves = self.halves(operand)
        return operand._replace(size=operand.size // halves, extent=operand.extent // halves)

    @property
    def workgroups(self) -> int:
        return self.schedule.workers * self.ranks

    @property
    def slot_bytes(self) -> int:
        return 4 * self.tile_m * self.tile_n

    @property
    def workspace_bytes(self) -> int:
        return 0 if self.fix_up == "cluster" else self.schedule.slots * self.ranks * self.slot_bytes

    @property
    def flag_bytes(self) -> int:
        return self.schedule.flags * self.ranks * FLAG_BYTES if self.workspace_bytes or self.schedule.mode >= 4 else 0

    @property
    def occupancy(self) -> int:
        """Workgroups on one multiprocessor. The kernel asks the assembler to leave registers for this many."""
        return occupancy(self.gpu, self.threads, self.registers, self.shared_bytes)

    @property
    def waits(self) -> bool:
        """Whether workers wait for each other's partial sums."""
        return self.fix_up == "shared" or self.schedule.shares_cut_tiles

    @property
    def resident(self) -> int:
        """Workers that surely run at the same time."""
        return whole_clusters(self.gpu, self.ranks) * self.occupancy

    @property
    def tile(self) -> tuple[int, int]:
        """A cluster's workgroups share one."""
        return self.tile_m * self.spread("m"), self.tile_n * self.spread("n")

    @property
    def processors(self) -> tuple[int, str]:
        return whole_clusters(self.gpu, self.ranks), "multiprocessor" if self.ranks == 1 else "cluster"

    @property
    def costs(self) -> dict[str, int]:
        return {"registers": self.registers, "shared_bytes": self.shared_bytes, "workspace_bytes": self.workspace_bytes}

    def resource_use(self) -> list[Use]:
        return [
            Use("Registers a thread", self.registers, register_limit(self.threads, self.occupancy)),
            Use("Shared memory", self.shared_bytes, self.gpu.shared_bytes, in_bytes=True),
        ]


@lru_cache(KEPT_PROBLEMS)
def _element_bytes(problem: Problem) -> dict[str, int]:
    return {matrix.name: matrix.dtype.bytes for matrix in matrices(problem)}


@lru_cache(KEPT_PROBLEMS)
def padded(problem: Problem) -> Problem:
    """The problem with inputs that a kernel can read. A launch first copies any that lies otherwise.

    Copies to shared memory must begin on 16 bytes, at each row and at swiglu's second half. wgmma cannot transpose fp8.
    """
    element = Matrix.of(problem, "a").dtype.bytes
    second_half_unaligned = Epilogue.of(problem).gated and problem.m // 2 % CHUNK
    if problem.trans[0] == "N" and (element == 1 or second_half_unaligned):
        problem = replace(problem, trans="T" + problem.trans[1], lda=None)
    if problem.trans[1] != "N" and element == 1:
        problem = replace(problem, trans=problem.trans[0] + "N", ldb=None)
    lda, ldb = (round_up(problem.stored(name)[2], CHUNK_BYTES // element) for name in "ab")
    return replace(problem, lda=lda, ldb=ldb, beta=None)


def register_limit(threads: int, workgroups: int = 1) -> int:
    """Each quarter of a multiprocessor has 16,384 registers for its warps, which get them 8 a thread at a time."""
    warps = round_up(workgroups * threads // WARP, 4) // 4
    return min(16384 // (WARP * warps) // 8 * 8, 255)


def occupancy(gpu: Gpu, threads: int, registers: int, shared_bytes: int) -> int:
    two_fit = 2 * shared_bytes + RESERVED_SHARED <= gpu.shared_bytes and registers <= register_limit(threads, 2)
    return 2 if two_fit else 1


def whole_clusters(gpu: Gpu, size: int) -> int:
    """A cluster stays within one group of up to 18 multiprocessors, so those larger than a pair leave some unused.

    An H100 runs 30 clusters of 4, and 22 of 5. Before it launches clusters that wait, the launcher asks the driver.
    """
    units = gpu.multiprocessors
    return max((units if size <= 2 else units * 10 // 11 if size.bit_count() == 1 else units * 5 // 6) // size, 1)


def _co_residency(plan: GpuPlan) -> str | None:
    return at_most(plan.schedule.workers, plan.resident, "workers resident at once") if plan.waits else None


def _halves(plan: GpuPlan) -> str | None:
    if plan.epilogue.gated and plan.layout.fragments != 2 * plan.results.fragments:
        return f"a warp has an odd number of fragments along M in a tile of {plan.tile_m}"
    return None


def _displacement(plan: GpuPlan) -> str | None:
    reach = plan.tile_n * plan.problem.stored("d")[2] * plan.element("d")
    return None if plan.swap else at_most(reach, 2**31 - 1, "bytes")


GPU_RULES: tuple[Rule[GpuPlan], ...] = (
    Rule(
        "shared memory",
        "The stages, and the epilogue's buffer for D, must fit in a multiprocessor's shared memory.",
        lambda plan: at_most(plan.shared_bytes, plan.gpu.shared_bytes, "bytes of shared memory"),
    ),
    Rule("halves", "With swiglu, half of each warp's fragments along M are the gate's.", _halves),
    Rule("co-residency", "Workers that wait for each other's partial sums must all be running.", _co_residency),
    Rule(
        "displacement",
        "D's columns are reached by displacements of 32 bits, unless SourceSwap puts them on the rows.",
        _displacement,
    ),
    *SCHEDULE_RULES,
)
