"""AArch64's scalar operations, in Armv8.0. One calling convention serves Linux and macOS: x18 is never touched, and
x29 always points at a frame record.

Arithmetic works on registers alone, so variables and large constants pass through x16 and x17.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar

from gemmlab.kernels.cpu.plan import LINUX, System
from gemmlab.kernels.cpu.scalars import SPINS_PER_YIELD, Address, CpuScalars, Hint
from gemmlab.kernels.forks import round_up
from gemmlab.kernels.listing import Listing, Section
from gemmlab.kernels.scalars import Operator, Value
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.kernels.tile import ROW_BYTES

FIRST, SECOND = "x16", "x17"
SPARE = tuple(f"x{number}" for number in range(5, 16))  # a hot loop's constants; elsewhere, anybody's
CALLEE_SAVED = tuple((f"x{number}", f"x{number + 1}") for number in range(19, 29, 2))
CONDITIONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
HINTS = {"soon": "pldl1keep", "later": "pldl2keep", "to write": "pstl1keep"}


def at(base: str, offset: int = 0) -> str:
    return f"[{base}, #{offset}]" if offset else f"[{base}]"


def is_immediate(value: Value) -> bool:
    """Additions and comparisons take twelve bits, which may be shifted up by twelve."""
    return isinstance(value, int) and (0 <= value < 4096 or (0 < value < 4096**2 and value % 4096 == 0))


class AArch64(CpuScalars):
    roles: ClassVar = {
        "launch": "x19", "a_tile": "x20", "b_tile": "x21", "d_tile": "x22", "d_column": "x23", "d_stride": "x24",
        "rows_left": "x25", "columns_left": "x26", "a_copy": "x27",
        "a_k": "x0", "b_k": "x1", "k_left": "x2", "ahead_k": "x3", "copy_k": "x28",
        "pack_from": "x0", "pack_to": "x1", "strip_from": "x20", "strip_to": "x21",
        "strips_left": "x25", "patches_left": "x26",
        "up_at": "x20", "bias_at": "x0", "scale_at": "x1",
    }  # fmt: skip
    arguments = ("x0", "x1", "x2", "x3", "x4")
    returned, cursor, temporary = "x0", "x4", "x2"
    post_indexes = True

    def __init__(self, code: Listing, fields: Sequence[str], system: System = LINUX) -> None:
        super().__init__(code, fields, system)
        self.also_saved: list[tuple[str, str]] = []
        self._strides: Section | None = None
        self._held: dict[int, str] = {}

    # Constants

    @contextmanager
    def hot_loop(self) -> Iterator[None]:
        with self.code.section("Strides", "These are too large for an instruction to hold.") as self._strides:
            self._held = {}
        yield
        self._strides, self._held = None, {}

    def constant(self, value: int, scratch: str = SECOND) -> str:
        """A register that holds `value`: in a hot loop one of its own, while they last."""
        if self._strides and value not in self._held and len(self._held) < len(SPARE):
            self._held[value] = SPARE[len(self._held)]
            with self.code.reopen(self._strides):
                self._set(self._held[value], value)
        return self._held.get(value) or self._set(scratch, value)

    def _set(self, register: str, value: int, note: str = "") -> str:
        """An instruction holds sixteen bits of a constant."""
        pieces = [(piece, shift) for shift in range(0, 64, 16) if (piece := value >> shift & 0xFFFF)]
        if -0x10000 <= value <= 0xFFFF:
            self.code("mov", register, f"#{value}", note=note)
            return register
        for index, (piece, shift) in enumerate(pieces):
            operands = register, f"#{piece:#x}", f"lsl #{shift}"
            self.code("movk" if index else "movz", *operands, note="" if index else note or f"{value}")
        return register

    # Memory

    def word(self, base: str | None, offset: int) -> str:
        return at(base or "sp", offset)

    def operand(self, address: Address, size: int, *, unscaled: bool = True) -> str:
        """An offset is twelve bits that count accesses of `size` bytes, or nine signed bits, or else a register."""
        base, offset, _ = address
        if (0 <= offset < 4096 * size and offset % size == 0) or (unscaled and -256 <= offset < 256):
            return at(base, offset)
        return f"[{base}, {self.constant(offset)}]"

    def pointer(self, address: Address, scratch: str) -> str:
        """A register that holds the whole address."""
        if not address.offset:
            return address.base
        self.compute(scratch, address.base, "+", address.offset)
        return scratch

    def _read(self, value: Value, scratch: str, note: str = "") -> str:
        if isinstance(value, int):
            return self.constant(value, scratch)
        if self.in_memory(value):
            self.code("ldr", scratch, value, note=note)
            return scratch
        return value

    @contextmanager
    def _written(self, to: str) -> Iterator[str]:
        """The register in which to make a variable's new value."""
        yield FIRST if self.in_memory(to) else to
        if self.in_memory(to):
            self.code("str", FIRST, to)

    def load(self, to: str, pointer: str, offset: int = 0, note: str = "") -> None:
        with self._written(to) as register:
            self.code("ldr", register, at(self._read(pointer, FIRST), offset), note=note)

    def prefetch(self, address: Address, hint: Hint = "soon", forks: tuple[str, ...] = ()) -> None:
        rounded = Address(address.base, address.offset & -8)
        self.code("prfm", HINTS[hint], self.operand(rounded, 8, unscaled=False), forks=forks)

    # Functions

    def frame(self, symbol: str, prologue: Section) -> None:
        code, used = self.code, set(self.code.registers.values())
        pairs = [pair for pair in CALLEE_SAVED if used & set(pair)] + self.also_saved
        saved, variables = 16 * (1 + len(pairs)), round_up(self._frame, 16)
        with code.reopen(prologue):
            code("stp", "x29", "x30", at("sp", -saved) + "!", note="the frame record")
            code("mov", "x29", "sp")
            for index, pair in enumerate(pairs, 1):
                code("stp", *pair, at("sp", 16 * index))
            code("sub", "sp", "sp", f"#{variables}", note="room for the variables")
        with code.section("Return"):
            code("mov", "sp", "x29")
            for index, pair in enumerate(pairs, 1):
                code("ldp", *pair, at("sp", 16 * index))
            code("ldp", "x29", "x30", "[sp]", f"#{saved}")
            code("ret")

    def call(self, function: str, *arguments: Value, note: str = "") -> None:
        for register, argument in zip(self.arguments, arguments, strict=False):
            self.move(register, argument)
        self.code("blr" if self.in_memory(function) else "bl", self._read(function, FIRST), note=note)

    # Arithmetic and branches

    def move(self, to: str, value: Value, note: str = "") -> None:
        if self.in_memory(to):
            self.code("str", self._read(value, FIRST) if value else "xzr", to, note=note)
        elif isinstance(value, int):
            self._set(to, value, note)
        else:
            self.code("ldr" if self.in_memory(value) else "mov", to, value, note=note)

    def _second(self, value: Value) -> str:
        return f"#{value}" if is_immediate(value) else self._read(value, SECOND)

    def arithmetic(self, to: str, a: Value, operator: Operator, b: Value, note: str) -> None:
        code, first = self.code, self._read(a, FIRST)
        with self._written(to) as result:
            if operator in "+-":
                code("add" if operator == "+" else "sub", result, first, self._second(b), note=note)
            elif operator in "*/" and isinstance(b, int) and b > 0 and b.bit_count() == 1:
                code("lsl" if operator == "*" else "lsr", result, first, f"#{b.bit_length() - 1}", note=note)
            elif operator == "%":
                code("udiv", SPARE[0], first, second := self._read(b, SECOND))
                code("msub", result, SPARE[0], second, first, note=note or "the remainder")
            elif operator == "min":
                code("cmp", first, second := self._read(b, SECOND))
                code("csel", result, first, second, "lt", note=note)
            else:
                code({"*": "mul", "/": "udiv", "&": "and"}[operator], result, first, self._read(b, SECOND), note=note)

    def branch(self, label: str, a: Value, comparison: str, b: Value, note: str = "") -> None:
        first = self._read(a, FIRST)
        if b == 0 and comparison in ("==", "!="):
            self.code("cbz" if comparison == "==" else "cbnz", first, label, note=note)
        else:
            self.code("cmp", first, self._second(b))
            self.code(f"b.{CONDITIONS[comparison]}", label, note=note)

    def jump(self, label: str, note: str = "") -> None:
        self.code("b", label, note=note)

    def repeat(self, name: str, left: str, step: int, body: Callable[[int], None]) -> None:
        self.compute(left, left, "-", step, "count one strip short, so that the subtraction is the test too")
        again = self.code.label(name)
        body(step)
        self.code("subs", left, left, self._second(step))
        self.code("b.ge", again)
        self.compute(left, left, "+", step)

    # Flags. Arm may reorder plain accesses, so a flag is only ever read by a load-acquire and written by a
    # store-release. No load-acquire passes an earlier store-release either, so all threads agree on one order of all
    # accesses to flags. The pool's sleep needs that: each side writes one flag and then reads the other's.

    def _flag(self, flag: Value) -> str:
        self.move(SECOND, self.field("flags"))
        if isinstance(flag, int):
            self.compute(SECOND, SECOND, "+", flag * FLAG_BYTES)
        else:
            self.code("add", SECOND, SECOND, self._read(flag, FIRST), f"lsl #{FLAG_BYTES.bit_length() - 1}")
        return at(SECOND)

    def fetch_add(self, old: str, flag: Value, amount: Value, note: str = "") -> None:
        """Armv8.0 has no atomic addition. An exclusive store fails if another came between it and its load."""
        address, new, addend = self._flag(flag), SPARE[0], self._read(amount, SPARE[1])
        failed = SPARE[2].replace("x", "w")
        again = self.code.label("Atomic")
        self.code("ldaxr", FIRST, address, note=note)
        self.code("add", new, FIRST, addend)
        self.code("stlxr", failed, new, address)
        self.code("cbnz", failed, again)
        self.move(old, FIRST)

    def release(self, flag: Value, value: Value, note: str = "") -> None:
        address = self._flag(flag)
        self.code("stlr", self._read(value, FIRST) if value else "xzr", address, note=note)

    def acquire(self, to: str, flag: Value, note: str = "") -> None:
        with self._written(to) as register:
            self.code("ldar", register, self._flag(flag), note=note)

    def pause(self) -> None:
        spins = self.variable("spins")  # any starting value will do
        self.code("isb", note="a short delay; on most cores, yield gives none")
        self.compute(spins, spins, "+", 1)
        self.code("tst", FIRST, f"#{SPINS_PER_YIELD - 1}")
        self.code("b.ne", keep := self.code.new_label("KeepCore"))
        self.call(self.field("sched_yield"), note="the worker that we wait for may need this core")
        self.code.place(keep)

    def clock(self) -> None:
        self.code("isb", note="or the counter may be read early")
        self.code("mrs", self.returned, "cntvct_el0")

    def record(self, row: str, values: Sequence[Value]) -> None:
        self.compute(self.cursor, row, "*", ROW_BYTES)
        self.compute(self.cursor, self.cursor, "+", self.field("trace"))
        self.clock()
        for index, value in enumerate((*values, self.variable("thread"), self.returned)):
            self.code("str", self._read(value, FIRST), at(self.cursor, 8 * index))
