"""Symbolic registers, checked out of a pool as in Tensile: `v[vgprValuA+2:vgprValuA+3]`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count as numbers

_REGISTERS = re.compile(r"([vsa])\[(?:([vs]gpr\w+)\+?)?(\d*)(?::(?:\w+\+)?(\d+))?\]")


@dataclass(frozen=True)
class Registers:
    """Consecutive registers. Accumulators have no symbol, and are numbered from 0."""

    file: str  # "v", "s" or "a"
    symbol: str
    count: int
    first: int = 0  # counted from the symbol

    def __getitem__(self, index: int) -> "Registers":
        return self.group(index, 1)

    def group(self, index: int, size: int) -> "Registers":
        """One of the groups of `size` that these divide into."""
        if not 0 <= index * size <= self.count - size:
            raise IndexError(f"{self} has no group {index} of {size}")
        return replace(self, count=size, first=self.first + index * size)

    def __iter__(self) -> Iterator["Registers"]:
        return (self[index] for index in range(self.count))

    def __str__(self) -> str:
        prefix = f"{self.symbol}+" if self.symbol else ""
        if self.count > 1:
            return f"{self.file}[{prefix}{self.first}:{prefix}{self.first + self.count - 1}]"
        return f"{self.file}[{prefix}{self.first}]".replace("+0]", "]")


class RegisterPool:
    def __init__(self, file: str, size: int) -> None:
        self.file, self.free = file, [True] * size
        self.symbols: dict[str, int] = {}
        self.counts: dict[str, int] = {}

    def check_out(self, name: str, count: int = 1) -> Registers:
        """The lowest free run. Tuples must begin on an even register, and four or more SGPRs on a multiple of four."""
        alignment = 1 if count == 1 else 4 if self.file == "s" and count >= 4 else 2
        starts = range(0, len(self.free) - count + 1, alignment)
        start = next((start for start in starts if all(self.free[start : start + count])), None)
        assert start is not None, f"the plan leaves no {self.file} registers for {name}"
        self.free[start : start + count] = [False] * count
        names = (f"{self.file}gpr{name}{f'_{n}' if n > 1 else ''}" for n in numbers(1))
        symbol = next(symbol for symbol in names if self.symbols.setdefault(symbol, start) == start)
        self.counts[symbol] = count
        return Registers(self.file, symbol, count)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Whatever is checked out inside is checked in again at the end."""
        before = list(self.free)
        yield
        self.free = before

    @property
    def used(self) -> int:
        return max(start + self.counts[symbol] for symbol, start in self.symbols.items())


def named_in(operand: str, symbols: Mapping[str, int]) -> tuple[str, ...]:
    """The physical registers in an operand, such as ("v12", "v13")."""
    if not (found := _REGISTERS.match(operand)):
        return ("vcc",) if operand == "vcc" else ()
    file, symbol, first, last = found.groups()
    base = symbols[symbol] if symbol else 0
    return tuple(f"{file}{base + index}" for index in range(int(first or 0), int(last or first or 0) + 1))
