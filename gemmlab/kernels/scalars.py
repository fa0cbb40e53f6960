"""The few scalar operations that an instruction set supplies, so that it gets the persistent loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.listing import Listing

Value = str | int  # a variable or a constant
Operator = Literal["+", "-", "*", "/", "%", "&", "min"]
OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


def reciprocal(divisor: int) -> tuple[int, int]:
    """For any a below 2³¹, a div divisor is the high word of a·factor, shifted right (Granlund and Montgomery)."""
    shift = (divisor - 1).bit_length() - 1
    return ceil_div(1 << 32 + shift, divisor), shift


class Scalars(ABC):
    """Whole numbers, branches and flags. A flag is named by its index in the launch's array of flags."""

    def __init__(self, code: Listing) -> None:
        self.code = code

    @abstractmethod
    def variable(self, name: str) -> str:
        """The variable of this name, declared on first use."""

    @abstractmethod
    def move(self, to: str, value: Value, note: str = "") -> None: ...

    @abstractmethod
    def arithmetic(self, to: str, a: Value, operator: Operator, b: Value, note: str) -> None: ...

    @abstractmethod
    def branch(self, label: str, a: Value, comparison: str, b: Value, note: str = "") -> None: ...

    @abstractmethod
    def jump(self, label: str, note: str = "") -> None: ...

    @abstractmethod
    def fetch_add(self, old: str, flag: Value, amount: Value, note: str = "") -> None:
        """Add atomically. It is a release and an acquire too."""

    @abstractmethod
    def release(self, flag: Value, value: Value, note: str = "") -> None:
        """Store, after everything written so far is visible."""

    @abstractmethod
    def acquire(self, to: str, flag: Value, note: str = "") -> None:
        """Load, before anything that is read later."""

    @abstractmethod
    def pause(self) -> None:
        """Let others run for a moment, inside a spin."""

    @abstractmethod
    def record(self, row: str, values: Sequence[Value]) -> None:
        """Write a row of the trace: these values, the processor's number and the time."""

    # A worker on a GPU is many threads. On a CPU it is one, and these are nothing.

    def leader(self) -> AbstractContextManager[None]:
        """Code that only one of the worker's threads runs."""
        return nullcontext()

    def barrier(self) -> None:
        """Wait for all of the worker's threads."""

    def cluster_barrier(self, note: str = "") -> None:
        """Wait for all the workgroups of a cluster. It does not make their stores visible."""

    def broadcast(self, variable: str) -> None:
        """Give the leader's value to all of the worker's threads. It is a barrier too."""

    # The rest is written in terms of the above.

    def compute(self, to: str, a: Value, operator: Operator, b: Value, note: str = "") -> None:
        """`to = a operator b`, leaving out arithmetic that changes nothing."""
        if (operator, b) in (("+", 0), ("-", 0), ("*", 1), ("/", 1)):
            if to != a:
                self.move(to, a, note)
        elif (operator, b) in (("*", 0), ("%", 1)):
            self.move(to, 0, note)
        else:
            self.arithmetic(to, a, operator, b, note)

    def divide(self, quotient: str, remainder: str, a: str, b: Value, note: str = "") -> None:
        """The remainder may replace `a`."""
        self.compute(quotient, a, "/", b, note)
        self.compute(remainder, a, "%", b)

    def draw_ticket(self, ticket: str, queue: int, last: Value) -> None:
        """Take the next number from a counter that goes back to zero once `last` has been drawn."""
        with self.leader():
            self.count(ticket, queue, last, "draw a ticket")
        self.broadcast(ticket)

    def tally(self, old: str, flag: Value, note: str = "") -> None:
        """Add one atomically, where no other access needs to be ordered by it."""
        self.fetch_add(old, flag, 1, note)

    def clear(self, flag: Value, note: str = "") -> None:
        """Make a flag zero for the next launch. Nothing depends on when that is seen."""
        self.release(flag, 0, note)

    def count(self, old: str, flag: Value, last: Value, note: str) -> None:
        """Add one to a counter. Whoever finds it at `last` clears it for the next launch."""
        self.fetch_add(old, flag, 1, note)
        self.clear_if_last(old, flag, last)

    def clear_if_last(self, old: str, flag: Value, last: Value) -> None:
        with self.when(old, "==", last, "CounterKept"):
            self.clear(flag, "the last one clears it for the next launch")

    def spin(self, flag: Value, at_least: Value, note: str) -> None:
        seen, ready = self.variable("seen"), self.code.new_label("FlagReady")
        again = self.code.label("FlagSpin")
        self.acquire(seen, flag, note)
        self.branch(ready, seen, ">=", at_least)
        self.pause()
        self.jump(again)
        self.code.place(ready)

    @contextmanager
    def when(self, a: Value, comparison: str, b: Value, otherwise: str, note: str = "") -> Iterator[None]:
        """Code that runs if the comparison holds. `otherwise` names the label after it."""
        label = self.code.new_label(otherwise)
        self.branch(label, a, OPPOSITE[comparison], b, note)
        yield
        self.code.place(label)
