"""What the CPU writer asks of an instruction set's vectors, for f32 and f64."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gemmlab.kernels.cpu.plan import Plan, Strides
from gemmlab.kernels.cpu.scalars import Address, CpuScalars

Run = Sequence[tuple[int, int]]  # vectors that are neighbours in memory: each one's register and lanes
Shuffle = tuple[str, *tuple[str, ...]]  # an opcode, and its selector if it has one
Operation = Literal["add", "sub", "mul", "div", "min", "max"]
Operand = int | str  # a register, or a constant in memory as `constant_operand` gives it


@dataclass
class Walk:
    """An operand's pointer during one trip along K. It moves with its loads if they can do that, or else at the end."""

    ops: CpuScalars
    pointer: str
    view: Strides
    moved: int = 0

    def at(self, offset: int) -> Address:
        """`offset` counts from where the trip began."""
        return Address(self.pointer, offset - self.moved)

    def take(self, free: int, k: int, steps: int = 1) -> Address:
        """The address of an element. Taking the first row or column moves the pointer `steps` along K."""
        address = self.at(free * self.view.free + k * self.view.k)
        if free or not self.ops.post_indexes:
            return address
        self.moved += steps * self.view.k
        return address._replace(then=steps * self.view.k)

    def finish(self, depth: int) -> None:
        self.ops.compute(self.pointer, self.pointer, "+", depth * self.view.k - self.moved)


class Vectors(ABC):
    """Vector registers are given by number. `lanes` is how many elements of a vector exist in memory."""

    def __init__(self, ops: CpuScalars, plan: Plan) -> None:
        self.ops, self.code, self.plan = ops, ops.code, plan
        self.bytes, self.lanes, self.element = plan.isa.vector_bytes, plan.lanes, plan.element
        self._numbers: dict[tuple[float, int], str] = {}  # the label of each constant, by its value and its copies

    @abstractmethod
    def name(self, register: int) -> str: ...

    def run(self, first: int, elements: int) -> Run:
        """The registers, from `first` on, that hold so many elements."""
        starts = range(0, elements, self.lanes)
        return [(register, min(self.lanes, elements - start)) for register, start in enumerate(starts, first)]

    # Memory. Nothing past a matrix's edge is ever touched.

    def set_mask(self, lanes: int) -> None:
        """Prepare for loads and stores of this many lanes."""

    @abstractmethod
    def load(self, register: int, address: Address, lanes: int, note: str = "") -> None:
        """Lanes past `lanes` become zero."""

    @abstractmethod
    def store_over(self, address: Address, register: int, lanes: int | None = None, note: str = "") -> None:
        """Store at least `lanes`, to a buffer of ours where it does no harm to run over."""

    @abstractmethod
    def load_run(self, run: Run, address: Address, note: str = "", copy: Address | None = None) -> None:
        """`note` has a {} for the element that a load begins at. The whole vectors also go to `copy`."""

    @abstractmethod
    def store_run(self, address: Address, run: Run, spare: int) -> None: ...

    @abstractmethod
    def copy(self, to: Address, source: Address, elements: int) -> None:
        """The stores may run over. Any register may be used."""

    @abstractmethod
    def broadcast_variable(self, register: int, variable: str) -> None: ...

    @abstractmethod
    def broadcast(self, register: int, address: Address, note: str = "") -> None: ...

    @abstractmethod
    def broadcast_label(self, register: int, label: str, note: str) -> None: ...

    def _label(self, value: float, copies: int = 1) -> str:
        if (value, copies) not in self._numbers:
            self._numbers[value, copies] = self.code.new_label("Number")
        return self._numbers[value, copies]

    def load_constant(self, register: int, value: float) -> None:
        self.broadcast_label(register, self._label(value), f"{value:.9g}")

    def constant_operand(self, value: float) -> str | None:
        """The constant as an instruction's last operand, where that is better than loading it first."""
        return None

    def finish(self) -> None:
        """The last instructions before the return."""

    def constants(self) -> None:
        """Data that follows the function."""
        if self._numbers:
            with self.code.section("Constants", "The epilogue's numbers."):
                self.code.directive(".p2align 5")
                kind, digits = (".float", 9) if self.element == 4 else (".double", 17)
                # Whole vectors go first, and so stay aligned.
                for (value, copies), label in sorted(self._numbers.items(), key=lambda item: -item[0][1]):
                    self.code.place(label)
                    self.code.directive(f"{kind} {', '.join([f'{value:.{digits}e}'] * copies)}")

    # Arithmetic

    @abstractmethod
    def zero(self, register: int) -> None: ...

    @abstractmethod
    def operate(self, operation: Operation, to: int, a: int, b: Operand, note: str = "") -> None:
        """A minimum or maximum is NaN where the second is."""

    @abstractmethod
    def multiply_add(self, to: int, a: int, b: int, c: Operand, spare: int, note: str = "") -> None:
        """a·b + c, where `to` may be any of them or none."""

    @abstractmethod
    def shift_left(self, register: int, bits: int, note: str = "") -> None:
        """Each lane's bits, as a whole number."""

    @abstractmethod
    def select_negative(self, to: int, sign: int, if_negative: int, otherwise: int, spare: int, note: str) -> None: ...

    @abstractmethod
    def fma(self, total: int, a: int, b: int) -> None: ...

    def fma_load(self, total: int, a: int, address: Address, lanes: int, spare: int) -> None:
        self.load(spare, address, lanes)
        self.fma(total, a, spare)

    @abstractmethod
    def outer_product(self, sums: Sequence[range], b_registers: range, b: Walk, k: int, depth: int) -> None:
        """Step `k` of a trip of `depth`: add A's column, in the first registers, times B's row to `sums`."""

    @abstractmethod
    def sum_lanes(self, registers: Sequence[int], spare: int) -> None:
        """Leave the sum of register i's lanes in lane i of the first."""

    # Butterflies. Each stage interleaves pairs of registers at twice the grain of the stage before.

    @abstractmethod
    def stages(self) -> list[tuple[Shuffle, Shuffle]]: ...

    @abstractmethod
    def shuffle(self, shuffle: Shuffle, to: int, a: int, b: int) -> None: ...

    def transpose(self) -> list[int]:
        """Transpose the square in the first `lanes` registers, using as many more. Returns its new rows."""
        rows, spare = list(range(self.lanes)), list(range(self.lanes, 2 * self.lanes))
        half = self.lanes // 2
        for low, high in self.stages():
            for pair in range(half):
                self.shuffle(low, spare[pair], rows[2 * pair], rows[2 * pair + 1])
                self.shuffle(high, spare[half + pair], rows[2 * pair], rows[2 * pair + 1])
            rows, spare = spare, rows
        # The first two stages of f32 leave the middle two of every four rows exchanged.
        order = (0, 2, 1, 3) if self.element == 4 else (0, 1, 2, 3)
        return [rows[row - row % 4 + order[row % 4]] for row in range(self.lanes)]
