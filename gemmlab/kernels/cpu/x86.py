"""x86-64's scalar operations, in Intel syntax, for the calling conventions of System V and of Windows.

Variables in the stack frame pass through rax.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from gemmlab.kernels.cpu.plan import LINUX, WINDOWS, System
from gemmlab.kernels.cpu.scalars import SPINS_PER_YIELD, Address, CpuScalars, Hint
from gemmlab.kernels.forks import round_up
from gemmlab.kernels.listing import Listing, Section
from gemmlab.kernels.scalars import Operator, Value
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.kernels.tile import ROW_BYTES


class Convention(NamedTuple):
    arguments: tuple[str, ...]
    preserved: tuple[str, ...]  # an even number of them
    preserved_vectors: Sequence[int] = ()  # their low 128 bits
    outgoing_bytes: int = 0  # at the bottom of a frame, for the functions that it calls


SYSTEM_V = Convention(("rdi", "rsi", "rdx", "rcx", "r8"), ("rbx", "rbp", "r12", "r13", "r14", "r15"))
# A callee owns the 32 bytes above its return address, its shadow space. The fifth argument lies above those.
WINDOWS_X64 = Convention(
    ("rcx", "rdx", "r8", "r9", "qword ptr [rsp + 32]"), (*SYSTEM_V.preserved, "rdi", "rsi"), range(6, 16), 40
)
PAGE = 4096
JUMPS = {"==": "je", "!=": "jne", "<": "jl", "<=": "jle", ">": "jg", ">=": "jge"}
HINTS = {"soon": "prefetcht0", "later": "prefetcht1", "to write": "prefetchw"}


def at(base: str, offset: int = 0) -> str:
    return f"[{base} {'+' if offset > 0 else '-'} {abs(offset)}]" if offset else f"[{base}]"


class X86(CpuScalars):
    roles: ClassVar = {
        "launch": "rbp", "a_tile": "r8", "b_tile": "r9", "d_tile": "r10", "d_column": "r11", "d_stride": "rbx",
        "rows_left": "r12", "columns_left": "r13", "a_copy": "r14",
        "a_k": "rsi", "b_k": "rdi", "k_left": "rcx", "ahead_k": "rdx", "copy_k": "r15",
        "pack_from": "rsi", "pack_to": "rdi", "strip_from": "r8", "strip_to": "r9",
        "strips_left": "r12", "patches_left": "r13",
        "up_at": "r8", "bias_at": "rsi", "scale_at": "rdi",
    }  # fmt: skip
    returned, cursor, temporary = "rax", "rax", "rcx"
    syntax = (".intel_syntax noprefix",)
    uses_vectors = False

    def __init__(self, code: Listing, fields: Sequence[str], system: System = LINUX) -> None:
        super().__init__(code, fields, system)
        self.convention = WINDOWS_X64 if system == WINDOWS else SYSTEM_V
        self.arguments, self._frame = self.convention.arguments, self.convention.outgoing_bytes

    # Memory and functions

    def word(self, base: str | None, offset: int) -> str:
        return f"qword ptr {at(base or 'rsp', offset)}"

    def prefetch(self, address: Address, hint: Hint = "soon", forks: tuple[str, ...] = ()) -> None:
        self.code(HINTS[hint], at(address.base, address.offset), forks=forks)

    def _source(self, value: Value, destination: Value) -> Value:
        """`value` as a second operand: an instruction takes one memory operand, and constants of 32 bits."""
        wide = isinstance(value, int) and not -(2**31) <= value < 2**31
        if wide or (self.in_memory(value) and self.in_memory(destination)):
            self.code("mov", "rdx", value)
            return "rdx"
        return value

    def frame(self, symbol: str, prologue: Section) -> None:
        """Nothing is kept below rsp. Every preserved register is saved, so that an edited listing may use any."""
        code, preserved = self.code, self.convention.preserved
        vectors = self.convention.preserved_vectors if self.uses_vectors else ()
        slots = {f"xmm{number}": round_up(self._frame, 16) + 16 * index for index, number in enumerate(vectors)}
        # An odd number of words realigns the stack to 16 bytes, for calls.
        frame = (max(slots.values()) + 16 if slots else self._frame) | 8
        with code.reopen(prologue):
            self._unwind(f"proc {symbol}", "these describe the frame, so that Windows can walk the stack")
            for register in preserved:
                code("push", register)
                self._unwind(f"pushreg {register}")
            for depth in range(PAGE, frame + 1, PAGE) if self.system == WINDOWS else ():
                code("test", at("rsp", -depth), "eax", note="the stack grows only as each page is touched in turn")
            code("sub", "rsp", frame, note="room for the variables")
            self._unwind(f"stackalloc {frame}")
            for register, offset in slots.items():
                code("vmovaps", at("rsp", offset), register)
                self._unwind(f"savexmm {register}, {offset}")
            self._unwind("endprologue")
        with code.section("Return"):
            for register, offset in slots.items():
                code("vmovaps", register, at("rsp", offset))
            code("add", "rsp", frame)
            for register in reversed(preserved):
                code("pop", register)
            code("ret")
            self._unwind("endproc")

    def _unwind(self, text: str, note: str = "") -> None:
        if self.system == WINDOWS:
            self.code.directive(f".seh_{text}", note)

    def call(self, function: str, *arguments: Value, note: str = "") -> None:
        for register, argument in zip(self.arguments, arguments, strict=False):
            self.code("mov", register, argument)
        self.code("call", function, note=note)

    def load(self, to: str, pointer: str, offset: int = 0, note: str = "") -> None:
        self.code("mov", "rax", pointer)
        self.code("mov", "rax", at("rax", offset), note=note)
        self.code("mov", to, "rax")

    # Arithmetic and branches

    def move(self, to: str, value: Value, note: str = "") -> None:
        self.code("mov", to, self._source(value, to), note=note)

    def arithmetic(self, to: str, a: Value, operator: Operator, b: Value, note: str) -> None:
        code = self.code
        if operator in "+-" and to == a:
            code("add" if operator == "+" else "sub", to, self._source(b, to), note=note)
            return
        code("mov", "rax", a)
        if operator in "/%":
            code("xor", "edx", "edx")
            code("mov", "rcx", b)
            code("div", "rcx")
        elif operator == "min":
            code("mov", "rdx", b)
            code("cmp", "rax", "rdx")
            code("cmovg", "rax", "rdx")
        else:
            code({"+": "add", "-": "sub", "*": "imul", "&": "and"}[operator], "rax", self._source(b, "rax"))
        code("mov", to, "rdx" if operator == "%" else "rax", note=note)

    def divide(self, quotient: str, remainder: str, a: str, b: Value, note: str = "") -> None:
        self.compute(quotient, a, "/", b, note)
        self.move(remainder, 0 if b == 1 else "rdx", "the remainder")

    def branch(self, label: str, a: Value, comparison: str, b: Value, note: str = "") -> None:
        self.code("cmp", a, self._source(b, a))
        self.code(JUMPS[comparison], label, note=note)

    def jump(self, label: str, note: str = "") -> None:
        self.code("jmp", label, note=note)

    # Flags. x86 keeps loads in order and stores in order, so plain moves acquire and release.

    def _flag(self, flag: Value) -> str:
        if isinstance(flag, int):
            self.code("mov", "rcx", self.field("flags"))
            return at("rcx", flag * FLAG_BYTES)
        self.code("imul", "rcx", flag, FLAG_BYTES)
        self.code("add", "rcx", self.field("flags"))
        return at("rcx")

    def fetch_add(self, old: str, flag: Value, amount: Value, note: str = "") -> None:
        self.code("mov", "rax", amount)
        self.code("lock xadd", self._flag(flag), "rax", note=note)
        self.code("mov", old, "rax")

    def release(self, flag: Value, value: Value, note: str = "") -> None:
        self.code("mov", "rax", value)
        self.code("mov", self._flag(flag), "rax", note=note)

    def acquire(self, to: str, flag: Value, note: str = "") -> None:
        self.code("mov", "rax", self._flag(flag), note=note)
        self.code("mov", to, "rax")

    def pause(self) -> None:
        spins = self.variable("spins")  # any starting value will do
        self.code("pause")
        self.code("inc", spins)
        self.code("test", spins, SPINS_PER_YIELD - 1)
        self.code("jnz", keep := self.code.new_label("KeepCore"))
        self.call(self.field("sched_yield"), note="the worker that we wait for may need this core")
        self.code.place(keep)

    def clock(self) -> None:
        self.code("rdtsc")
        self.code("shl", "rdx", 32)
        self.code("or", "rax", "rdx")

    def record(self, row: str, values: Sequence[Value]) -> None:
        self.code("imul", "rcx", row, ROW_BYTES)
        self.code("add", "rcx", self.field("trace"))
        for index, value in enumerate((*values, self.variable("thread"))):
            self.code("mov", "rax", value)
            self.code("mov", at("rcx", 8 * index), "rax")
        self.clock()
        self.code("mov", at("rcx", ROW_BYTES - 8), "rax")
