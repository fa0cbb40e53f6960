"""What the CPU writer asks of a machine's scalar instructions, beyond what the persistent loop does.

The hot loops name their own registers. All other variables live in the stack frame.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import ClassVar, Literal, NamedTuple

from gemmlab.kernels.cpu.plan import LINUX, System
from gemmlab.kernels.listing import Listing, Section
from gemmlab.kernels.scalars import Scalars, Value

SPINS_PER_YIELD = 256
Hint = Literal["soon", "later", "to write"]


class Address(NamedTuple):
    base: str
    offset: int = 0
    then: int = 0  # added to the base after the access, on a machine that post-indexes


class CpuListing(Listing):
    """Its labels are spelled as the system's assembler wants local ones."""

    def __init__(self, name: str, note: str, system: System) -> None:
        super().__init__(name, note)
        self._prefix = system.label_prefix

    def new_label(self, name: str) -> str:
        return self._prefix + super().new_label(name)


class CpuScalars(Scalars):
    """`fields` names the 64-bit words of the block that every function takes as its first argument."""

    roles: ClassVar[Mapping[str, str]]  # the register of each name in the hot loops; some share one, in turn
    arguments: tuple[str, ...]
    returned: ClassVar[str]  # holds a call's result
    cursor: ClassVar[str]  # steps across D's columns; it survives sums in place, comparisons and the main loop
    temporary: ClassVar[str]  # holds a product until it is added
    syntax: ClassVar[tuple[str, ...]] = ()
    post_indexes = False

    def __init__(self, code: Listing, fields: Sequence[str], system: System = LINUX) -> None:
        super().__init__(code)
        self.system, self._fields, self._frame = system, list(fields), 0
        with code.section("Names", "The preprocessor replaces each with its register or address.") as self._names:
            for directive in (*self.syntax, *system.preamble, ".text"):
                code.directive(directive)
        self.register("launch")

    # Where values live

    def _define(self, name: str, home: str) -> str:
        if name not in self.code.registers:
            self.code.registers[name] = home
            with self.code.reopen(self._names):
                self.code.directive(f"#define {name:<16} {home}")
        return name

    def register(self, name: str) -> str:
        return self._define(name, self.roles[name])

    def variable(self, name: str) -> str:
        if name not in self.code.registers:
            self._define(name, self.word(None, self._frame))
            self._frame += 8
        return name

    def field(self, name: str) -> str:
        return self._define(f"arg_{name}", self.word("launch", 8 * self._fields.index(name)))

    def in_memory(self, value: Value) -> bool:
        return isinstance(value, str) and self.code.registers.get(value, "").endswith("]")

    @abstractmethod
    def word(self, base: str | None, offset: int) -> str:
        """The operand for 64 bits in memory. With no base, they are on the stack."""

    @abstractmethod
    def load(self, to: str, pointer: str, offset: int = 0, note: str = "") -> None: ...

    @abstractmethod
    def prefetch(self, address: Address, hint: Hint = "soon", forks: tuple[str, ...] = ()) -> None: ...

    def offset(self, name: str, base: Value, *terms: tuple[Value, int]) -> str:
        """Set a variable to `base` plus each index times its stride."""
        self.move(to := self.variable(name), base)
        for index, stride in terms:
            if index and stride:
                self.compute(self.temporary, index, "*", stride)
                self.compute(to, to, "+", self.temporary)
        return to

    def hot_loop(self) -> AbstractContextManager[None]:
        """Code that makes no call, and whose large constants are worth setting up once, before it."""
        return nullcontext()

    # Functions

    @contextmanager
    def function(self, name: str, *parameters: str, alias: str = "") -> Iterator[None]:
        """A C function of the launch block and then these variables. It returns what `result` last set."""
        code, symbol = self.code, self.system.symbol_prefix + name
        with code.section("Prologue") as prologue:
            code.directive(f".globl {symbol}")
            code.directive(".p2align 6")
            for label in filter(None, (symbol, alias)):
                code.place(label)
        with code.section("Arguments"):
            for parameter, register in zip(("launch", *parameters), self.arguments, strict=False):
                self.move(self.variable(parameter), register)
        yield
        self.frame(symbol, prologue)

    @abstractmethod
    def frame(self, symbol: str, prologue: Section) -> None:
        """Finish the prologue, now that the frame's size is known, and write the return."""

    def result(self, value: Value) -> None:
        self.move(self.returned, value)

    @abstractmethod
    def call(self, function: str, *arguments: Value, note: str = "") -> None:
        """`function` is a label, or a variable that holds an address."""

    @abstractmethod
    def clock(self) -> None:
        """A counter that ticks at a constant rate, as the result."""

    # Loops

    def strips(self, name: str, left: str, extents: set[int], step: int, body: Callable[[int], None]) -> None:
        """Cover `left` elements in strips of `step`, and then the ragged rest. `body` writes a strip of a given size.

        `left` is known to be one of `extents`, so code is written only for the strips that can occur.
        """
        if max(extents) >= step:
            rest = self.code.new_label(f"{name}Rest")
            if min(extents) < step:
                self.branch(rest, left, "<", step)
            if max(extents) >= 2 * step:
                self.repeat(name, left, step, body)
            else:
                self.code.label(name)
                body(step)
                self.compute(left, left, "-", step)
            if min(extents) < step:
                self.code.place(rest)
        self.cases(f"{name}Next", left, {extent % step for extent in extents}, body)

    def repeat(self, name: str, left: str, step: int, body: Callable[[int], None]) -> None:
        """Take whole strips off `left`, at least one. `body` does not read it."""
        again = self.code.label(name)
        body(step)
        self.compute(left, left, "-", step)
        self.branch(again, left, ">=", step)

    def cases(self, name: str, value: str, sizes: set[int], body: Callable[[int], None]) -> None:
        """Write `body` once for each nonzero size that `value` can have."""
        for size in sorted(sizes - {0}, reverse=True):
            if len(sizes) == 1:
                body(size)
            else:
                with self.when(value, "==", size, name):
                    body(size)
