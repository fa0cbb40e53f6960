"""A ring of buffers in shared memory, with a full and an empty mbarrier for each."""

from gemmlab.kernels.ptx.hopper.plan import MAX_STAGES, HopperPlan
from gemmlab.kernels.ptx.ops import Ptx, at

FULL, EMPTY = 0, 8  # offsets within a buffer's pair of barriers


class Ring:
    """Each role has its own place in the ring. A barrier's phase flips whenever it completes, so once a lap."""

    def __init__(self, ops: Ptx, name: str, offset: int, size: int) -> None:
        self.ops, self.code, self.name, self.offset, self.size = ops, ops.code, name, offset, size
        self.index, self.phase = ops.variable(name), ops.variable(f"{name}_phase")

    def create(self, readers: int) -> None:
        for index in range(self.size):
            for barrier, count, note in (FULL, 1, "full: the producer"), (EMPTY, readers, "empty: each reading warp"):
                address = at("%shared", self.offset + 16 * index + barrier)
                self.code("mbarrier.init.shared.b64", address, count, note=note * (index == 0))

    def enter(self, *, producer: bool) -> None:
        self.ops.move(self.index, 0)
        self.ops.move(self.phase, int(producer), "a new barrier counts as past phase 1: all are empty" * producer)

    def wait(self, barrier: int, note: str, scope: str = "") -> str:
        """Returns the address of the current buffer's barriers."""
        pair = self.ops.let(f"{self.name}_barriers", "mad.lo.s32", self.index, 16, "%shared")
        self.ops.compute(pair, pair, "+", self.offset)
        again = self.code.label("WaitEmpty" if barrier == EMPTY else "WaitFull")
        op = f"mbarrier.try_wait.parity{scope}.shared.b64"
        self.code(
            "bra", again, when="!" + self.ops.let("ready", op, at(pair, barrier), self.phase, kind="pred", note=note)
        )
        return pair

    def advance(self) -> None:
        self.ops.compute(self.index, self.index, "+", 1)
        lapped = self.ops.test("lapped", self.index, "==", self.size)
        self.code("mov.b32", self.index, 0, when=lapped)
        self.code("xor.b32", self.phase, self.phase, 1, when=lapped)


def stage_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    return Ring(ops, "stage", plan.barriers_offset, plan.stages)


def ticket_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    """One word, through which the producer tells the consumers what it drew from the queue."""
    return Ring(ops, "letter", plan.barriers_offset + 16 * MAX_STAGES, 1)


def inbox_ring(ops: Ptx, plan: HopperPlan) -> Ring:
    """It guards the sums that a cluster's other parts send. Split-K has no tickets, so it takes their barriers."""
    return Ring(ops, "post", plan.barriers_offset + 16 * MAX_STAGES, 1)
