"""The symbols of a listing, which `.set` and `#define` make. One can be released and set again, so places matter."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterable

_SET = re.compile(r"\.(?:set|equ)\s+([\w.$]+)\s*,\s*(.+)|([A-Za-z_.$][\w.$]*)\s*=\s*(.+)")
_DEFINE = re.compile(r"#define\s+(\w+)\s+([a-z].*)")
_TERM = re.compile(r"([-+]?)([^-+]+)")
_NUMBER = re.compile(r"[0-9]{1,20}|0[xX][0-9a-fA-F]{1,16}")
_REGISTER_SYMBOL = re.compile(r"([vsa])gpr")  # Tensile's way of saying which file a number is in


class Symbols:
    """Of directives, each given with its place. `aliases` are the preprocessor's names for registers and addresses."""

    def __init__(self, directives: Iterable[tuple[int, str]]) -> None:
        self.aliases: dict[str, str] = {}
        self._places: dict[str, list[int]] = {}
        self._values: dict[str, list[int | None]] = {}
        for place, text in directives:
            if alias := _DEFINE.fullmatch(text):
                self.aliases[alias[1]] = alias[2]
            elif match := _SET.fullmatch(text):
                name, value = match[1] or match[3], self.evaluate(match[2] or match[4], place)
                self._places.setdefault(name, []).append(place)
                self._values.setdefault(name, []).append(value)

    def value(self, name: str, place: int) -> int | None:
        """None for one that is not set there, such as one that Tensile has released by setting it to UNDEF."""
        if name not in self._places:
            return None
        # As in the assembler, a use before the first setting has that setting's value.
        return self._values[name][max(bisect_right(self._places[name], place) - 1, 0)]

    def evaluate(self, expression: str, place: int) -> int | None:
        """A sum of products of numbers and symbols. None for anything else."""
        total = 0
        for sign, term in _TERM.findall(expression.replace(" ", "")):
            factors = [self._factor(factor, place) for factor in term.split("*")]
            if None in factors:
                return None
            product = math.prod(factor for factor in factors if factor is not None)
            total += -product if sign == "-" else product
        return total if abs(total) < 1 << 64 else None

    def _factor(self, text: str, place: int) -> int | None:
        if _NUMBER.fullmatch(text):
            return int(text) if text.isdigit() else int(text, 16)
        return self.value(text, place)

    def changes(self) -> list[int]:
        """The places at which a symbol is set again."""
        return sorted(place for places in self._places.values() for place in places[1:])

    def registers(self) -> dict[str, str]:
        """Where each symbol for a register lives at first."""
        homes = dict(self.aliases)
        for name, values in self._values.items():
            numbers = [value for value in values if value is not None]
            if numbers and (kind := _REGISTER_SYMBOL.match(name)):
                homes[name] = f"{kind[1]}[{numbers[0]}]"
        return homes
