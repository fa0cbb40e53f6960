"""x86-64's scalar operations, in Intel syntax, for the System V calling convention.

The hot loops name their own registers. All other variables live in the stack frame and pass through rax.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gemmlab.kernels.listing import Listing
from gemmlab.kernels.scalars import Operator, Scalars, Value
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.kernels.trace import ROW_BYTES

ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx")
CALLEE_SAVED = ("rbx", "rbp", "r12", "r13", "r14", "r15")
JUMPS = {"==": "je", "!=": "jne", "<": "jl", "<=": "jle", ">": "jg", ">=": "jge"}
SPINS_PER_YIELD = 256


def at(base: str, offset: int = 0) -> str:
    return f"[{base} {'+' if offset > 0 else '-'} {abs(offset)}]" if offset else f"[{base}]"


class X86(Scalars):
    """`fields` names the 64-bit words of the block that every function takes as its first argument."""

    def __init__(self, code: Listing, fields: Sequence[str]) -> None:
        super().__init__(code)
        self._frame = 0
        with code.section("Names", "The preprocessor replaces each with its register or address.") as self._names:
            code.directive(".intel_syntax noprefix")
            code.directive('.section .note.GNU-stack, "", @progbits')
            code.directive(".text")
        self.register("launch", "rbp")
        self._fields = list(fields)

    # Where values live

    def register(self, name: str, physical: str) -> str:
        if name not in self.code.registers:
            self.code.registers[name] = physical
            with self.code.reopen(self._names):
                self.code.directive(f"#define {name:<16} {physical}")
        return name

    def variable(self, name: str) -> str:
        if name not in self.code.registers:
            self.register(name, f"qword ptr {at('rsp', self._frame)}")
            self._frame += 8
        return name

    def field(self, name: str) -> str:
        return self.register(f"arg_{name}", f"qword ptr {at('launch', 8 * self._fields.index(name))}")

    def address(self, variable: str) -> str:
        return self.code.registers[variable].removeprefix("qword ptr ")

    def _in_memory(self, value: Value) -> bool:
        return isinstance(value, str) and self.code.registers.get(value, "").startswith("qword")

    def _source(self, value: Value, destination: Value) -> Value:
        """`value` as a second operand: an instruction takes one memory operand, and constants of 32 bits."""
        wide = isinstance(value, int) and not -(2**31) <= value < 2**31
        if wide or (self._in_memory(value) and self._in_memory(destination)):
            self.code("mov", "rdx", value)
            return "rdx"
        return value

    @contextmanager
    def function(self, name: str, *parameters: str) -> Iterator[None]:
        """A C function of the launch block and then these variables. It returns what `result` last set."""
        code = self.code
        with code.section("Prologue") as prologue:
            code.directive(f".globl {name}")
            code.directive(".p2align 6")
            code.label(name)
            for register in CALLEE_SAVED:
                code("push", register)
        with code.section("Arguments"):
            for parameter, register in zip(("launch", *parameters), ARGUMENT_REGISTERS, strict=False):
                code("mov", self.variable(parameter), register)
        yield
        frame = self._frame | 8  # an odd number of words realigns the stack to 16 bytes, for calls
        with code.reopen(prologue):
            code("sub", "rsp", frame, note="room for the variables")
        with code.section("Return"):
            code("add", "rsp", frame)
            for register in reversed(CALLEE_SAVED):
                code("pop", register)
            code("ret")

    def result(self, value: Value) -> None:
        self.code("mov", "rax", value)

    def call(self, function: str, *arguments: Value, note: str = "") -> None:
        for register, argument in zip(ARGUMENT_REGISTERS, arguments, strict=False):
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

    def strips(self, name: str, left: str, extents: set[int], step: int, body: Callable[[int], None]) -> None:
        """Cover `left` elements in strips of `step`, and then the ragged rest. `body` writes a strip of a given size.

        `left` is known to be one of `extents`, so code is written only for the strips that can occur.
        """
        if max(extents) >= step:
            rest = self.code.new_label(f"{name}Rest")
            if min(extents) < step:
                self.branch(rest, left, "<", step)
            again = self.code.label(name)
            body(step)
            self.compute(left, left, "-", step)
            if max(extents) >= 2 * step:
                self.branch(again, left, ">=", step)
            if min(extents) < step:
                self.code.place(rest)
        self.cases(f"{name}Next", left, {extent % step for extent in extents}, body)

    def cases(self, name: str, value: str, sizes: set[int], body: Callable[[int], None]) -> None:
        """Write `body` once for each nonzero size that `value` can have."""
        for size in sorted(sizes - {0}, reverse=True):
            if len(sizes) == 1:
                body(size)
            else:
                with self.when(value, "==", size, name):
                    body(size)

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
        """The time-stamp counter, as the result."""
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
