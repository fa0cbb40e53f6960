"""The scalar operations of the persistent loop in CDNA, and the few vector idioms that every part uses.

Nothing here waits for anything: see passes.py.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cdna.registers import RegisterPool, Registers
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.scalars import Operator, Scalars, Value, reciprocal
from gemmlab.kernels.schedule import FLAG_BYTES, QUEUE_FLAG
from gemmlab.kernels.signature import buffers
from gemmlab.kernels.tile import ROW_BYTES, WorkItem

CONSTANTS = {"BufferOOB": 0x80000000, "Srd127_96": 0x00020000}  # an offset that masks a lane; a raw buffer's format
SGPRS = 94  # with more, a SIMD holds fewer waves

LOADS = {1: "buffer_load_ubyte", 2: "buffer_load_ushort", 4: "buffer_load_dword"}
LOADS |= {8: "buffer_load_dwordx2", 16: "buffer_load_dwordx4"}
STORES = {2: "buffer_store_short", 4: "buffer_store_dword", 8: "buffer_store_dwordx2", 16: "buffer_store_dwordx4"}
_ARITHMETIC = {"+": "s_add_i32", "-": "s_sub_i32", "*": "s_mul_i32", "&": "s_and_b32", "min": "s_min_i32"}
_COMPARISONS = {"==": "eq", "!=": "lg", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def at(operand: object, offset: int) -> str:
    """A memory instruction's last operand, with its immediate offset."""
    return f"{operand} offset:{offset}" if offset else str(operand)


def _title(name: str) -> str:
    return name.title().replace("_", "")


class Cdna(Scalars):
    """A variable is an SGPR, of which each wave has its own copy. The leader is lane 0 of wave 0."""

    def __init__(self, code: Listing, plan: CdnaPlan) -> None:
        super().__init__(code)
        self.plan, self.sgprs, self.vgprs = plan, RegisterPool("s", SGPRS), RegisterPool("v", plan.vgprs)
        self._variables: dict[str, str] = {}
        # The hardware fills s[0:1], s2 and v0.
        self.argument_address = self.sgprs.check_out("KernArgAddress", 2)
        self.variable("worker")
        self.wave = self.variable("wave")
        self.serial = self.vgprs.check_out("Serial")
        self.masked = self.vgprs.check_out("BufferOOB")
        self.pointers = {name: self.sgprs.check_out(f"Address{_title(name)}", 2) for name in buffers(plan.problem)}
        described = ["A", "B", "D", "WS", "Vector"] if plan.epilogue else ["A", "B", "D", "WS"]
        self.descriptors = {name: self.sgprs.check_out(f"Srd{name}", 4) for name in described}
        self.s, self.v = self.sgprs.check_out("Tmp", 2), self.vgprs.check_out("Tmp", 4)

    def variable(self, name: str) -> str:
        if name not in self._variables:
            self._variables[name] = str(self.sgprs.check_out(_title(name)))
        return self._variables[name]

    def move(self, to: str, value: Value, note: str = "") -> None:
        self.code("s_mov_b32", to, value, note=note)

    def arithmetic(self, to: str, a: Value, operator: Operator, b: Value, note: str) -> None:
        if operator in _ARITHMETIC:
            self.code(_ARITHMETIC[operator], to, a, b, note=note)
        elif operator == "/":
            self._quotient(to, a, int(b), note)
        elif int(b).bit_count() == 1:
            self.code("s_and_b32", to, a, int(b) - 1, note=note)
        else:
            self._quotient(str(self.s[0]), a, int(b), note)
            self.code("s_mul_i32", self.s[0], self.s[0], b)
            self.code("s_sub_i32", to, a, self.s[0])

    def _quotient(self, to: str, a: Value, divisor: int, note: str) -> None:
        """There is no division."""
        if divisor.bit_count() == 1:
            self.code("s_lshr_b32", to, a, divisor.bit_length() - 1, note=note)
        else:
            factor, shift = reciprocal(divisor)
            self.code("s_mul_hi_u32", to, a, hex(factor), note=note)
            self.code("s_lshr_b32", to, to, shift, note=f"divided by {divisor}")

    def divide(self, quotient: str, remainder: str, a: str, b: Value, note: str = "") -> None:
        if isinstance(b, int) and b.bit_count() == 1:
            super().divide(quotient, remainder, a, b, note)
        elif isinstance(b, int):
            self._quotient(quotient, a, b, note)
            self.code("s_mul_i32", self.s[0], quotient, b)
            self.code("s_sub_i32", remainder, a, self.s[0], note="the remainder")
        else:
            self._divide_by_band(quotient, remainder, a, b, note)

    def _divide_by_band(self, quotient: str, remainder: str, a: str, width: str, note: str) -> None:
        """The one divisor that is not a constant is a band's width, and that has two values at most."""
        full, divided = self.plan.schedule.mapping, self.code.new_label("BandDivided")
        if last := self.plan.schedule.tiles_n % full:
            with self.when(width, "==", last, "FullBand"):
                self.divide(quotient, remainder, a, last)
                self.jump(divided)
        self.divide(quotient, remainder, a, full, note)
        self.code.place(divided)

    def compare(self, a: Value, comparison: str, b: Value) -> None:
        self.code(f"s_cmp_{_COMPARISONS[comparison]}_i32", a, b)

    def branch(self, label: str, a: Value, comparison: str, b: Value, note: str = "") -> None:
        self.compare(a, comparison, b)
        self.code("s_cbranch_scc1", label, note=note)

    def jump(self, label: str, note: str = "") -> None:
        self.code("s_branch", label, note=note)

    # Flags

    def _flag_offset(self, flag: Value) -> Registers:
        if isinstance(flag, int):
            self.code("v_mov_b32", self.v[0], flag * FLAG_BYTES)
        else:
            self.code("v_lshlrev_b32", self.v[0], FLAG_BYTES.bit_length() - 1, flag, note="a cache line for each flag")
        return self.v[0]

    def _write_back(self) -> None:
        if self.plan.arch.write_back:
            self.code(*self.plan.arch.write_back, note="release: write this chiplet's L2 back")

    def invalidate(self) -> None:
        """The second half of an acquire, which every wave that reads what was released must do for itself."""
        self.code(*self.plan.arch.invalidate, note="acquire: drop whatever stale lines are cached")

    def fetch_add(self, old: str, flag: Value, amount: Value, note: str = "") -> None:
        if flag != QUEUE_FLAG:  # a ticket publishes nothing
            self._write_back()
        self.code("v_mov_b32", self.v[1], amount)
        flags = f"{self.pointers['flags']} {self.plan.arch.returning}"
        self.code("global_atomic_add", self.v[2], self._flag_offset(flag), self.v[1], flags, note=note)
        self.code("v_readfirstlane_b32", old, self.v[2])

    def release(self, flag: Value, value: Value, note: str = "") -> None:
        self._write_back()
        self._store_flag(flag, value, note)

    def clear(self, flag: Value, note: str = "") -> None:
        self._store_flag(flag, 0, note)

    def _store_flag(self, flag: Value, value: Value, note: str) -> None:
        self.code("v_mov_b32", self.v[1], value)
        scope = " sc1" if self.plan.arch.write_back else ""  # on gfx90a every store reaches the one L2
        self.code(
            "global_store_dword", self._flag_offset(flag), self.v[1], f"{self.pointers['flags']}{scope}", note=note
        )

    def acquire(self, to: str, flag: Value, note: str = "") -> None:
        """The first half: see `invalidate`. It is a vector load, as the scalar cache is not coherent."""
        flags = f"{self.pointers['flags']} {self.plan.arch.coherent}"
        self.code("global_load_dword", self.v[1], self._flag_offset(flag), flags, note=note)
        self.code("v_readfirstlane_b32", to, self.v[1])

    def pause(self) -> None:
        self.code("s_sleep", 1)

    def record(self, row: str, values: Sequence[Value]) -> None:
        code, unit, pair = self.code, self.variable("unit"), self.v.group(1, 2)
        code("s_mul_i32", self.s[0], row, ROW_BYTES)
        code("v_mov_b32", self.v[0], self.s[0])
        code("s_getreg_b32", unit, "hwreg(HW_REG_HW_ID, 8, 8)", note="the compute unit, within its chiplet")
        code("s_memrealtime", self.s)
        for index, (low, high) in enumerate([*((value, 0) for value in (*values, unit)), tuple(self.s)]):
            code("v_mov_b32", pair[0], low)
            code("v_mov_b32", pair[1], high)
            code("global_store_dwordx2", self.v[0], pair, at(self.pointers["trace"], 8 * index))

    # The workgroup

    @contextmanager
    def leader(self) -> Iterator[None]:
        with self.when(self.wave, "==", 0, "LeaderDone", "only wave 0"):
            self.code("s_mov_b64", "exec", 1, note="and only its first lane")
            yield
            self.code("s_mov_b64", "exec", -1)

    def barrier(self, note: str = "") -> None:
        self.code("s_barrier", note=note)

    def broadcast(self, variable: str) -> None:
        """Through the first word of LDS: the buffers are idle, and a barrier has passed since they were read."""
        self.code("v_mov_b32", self.v[0], 0)
        with self.leader():
            self.code("v_mov_b32", self.v[1], variable)
            self.code("ds_write_b32", self.v[0], self.v[1], note="tell the other waves")
        self.barrier()
        self.code("ds_read_b32", self.v[1], self.v[0])
        self.code("v_readfirstlane_b32", variable, self.v[1])

    # Buffers

    def describe(self, descriptor: Registers, pointer: str, size: int, *terms: tuple[str, int]) -> None:
        """Make a buffer of `size` bytes that begins at an argument, plus each variable times its stride in bytes."""
        code, (low, high) = self.code, self.s
        code("s_mov_b64", descriptor.group(0, 2), self.pointers[pointer])
        for variable, stride in terms:
            above, below = divmod(stride, 1 << 32)
            code("s_mul_i32", low, variable, below)
            code("s_mul_hi_u32", high, variable, below)
            code("s_add_u32", descriptor[0], descriptor[0], low)
            code("s_addc_u32", descriptor[1], descriptor[1], high)
            if above:
                code("s_mul_i32", high, variable, above)
                code("s_add_u32", descriptor[1], descriptor[1], high)
        code("s_mov_b32", descriptor[2], size, note="past this many bytes, loads give 0 and stores are dropped")
        code("s_mov_b32", descriptor[3], "Srd127_96")

    def guard(self, to: Registers, offset: Registers, place: Registers, plus: int, limit: str) -> None:
        """`to` is `offset` in the lanes where `place + plus < limit`, and out of bounds in the others."""
        if plus:
            self.code("s_sub_i32", self.s[0], limit, plus)
        self.code("v_cmp_gt_i32", "vcc", self.s[0] if plus else limit, place)
        self.code("v_cndmask_b32", to, self.masked, offset, "vcc")

    def offset(self, to: Registers, a: tuple[Registers, int], b: tuple[Registers, int], note: str = "") -> None:
        """The sum of two places, each times its stride. `to` may be neither."""
        for register, (place, stride) in (to, a), (self.v[3], b):
            if stride.bit_count() == 1:
                self.code("v_lshlrev_b32", register, stride.bit_length() - 1, place)
            else:
                self.code("s_mov_b32", self.s[0], stride)  # an instruction of eight bytes has no room for a literal
                self.code("v_mul_lo_u32", register, place, self.s[0])
        self.code("v_add_u32", to, to, self.v[3], note=note)

    def find_lane(self, free: Registers, group: Registers, operand: str) -> None:
        """A lane's row (A) or column (B) in its wave's first matrix instruction, and its group of lanes there."""
        code, size, waves = self.code, self.plan.mfma.size, self.plan.a.waves
        if operand == "A":
            self.compute(str(self.s[0]), self.wave, "%", waves, "waves run along M first")
        else:
            self.compute(str(self.s[0]), self.wave, "/", waves)
        bits = size.bit_length() - 1
        code("v_and_b32", free, size - 1, self.serial)
        code("v_lshl_add_u32", free, self.s[0], bits, free)
        code("v_bfe_u32", group, self.serial, bits, 6 - bits, note=f"which {size} lanes of the wave")

    def batch(self, item: WorkItem, matrix: str) -> list[tuple[str, int]]:
        """The term for `describe` that finds the item's matrix, if there are several."""
        layout = Matrix.of(self.plan.problem, matrix)
        return [(item.batch, layout.strides[0] * layout.dtype.bytes)] if self.plan.problem.batch > 1 else []
