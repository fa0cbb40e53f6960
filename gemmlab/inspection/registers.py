"""The names of registers in operands: their widths, their ranges, and the symbols that stand for them."""

import re
from collections.abc import Iterable

from gemmlab.formats.assembly.symbols import Symbols

# A register, a range, a symbol or a label. The browser cuts operands by the same pattern.
NAME = r"\b(?:[vsa]|acc)\[[\w +*:-]+\]|\bv\d+\.\w+(?:\[\d+\]| ?- ?v\d+\.\w+)?|%\w+(?:\.[xyz]\b)?|\b[A-Za-z_]\w*"
MOST_IN_RANGE = 512

_AMD = re.compile(r"([vsa])(?:(?<=a)cc)?(?:(\d+)|\[([^:\]]+)(?::([^:\]]+))?\])")  # Tensile spells a4 as acc4
_SYMBOL = re.compile(r"[A-Za-z_]\w*")
_ARM_VECTOR = re.compile(r"[bhsdqv](\d+)(?:\.\w+(?:\[\d+\]|-v(\d+)\.\w+)?)?")
_ONLY_ARM = re.compile(r"\b(v\d+\.\w+|[xw]\d+)\b")  # where these occur, s3 is part of v3
_ONLY_ATT = re.compile(r"%(?:[re][a-d]x|[re][sd]i|[re][sb]p|[xyz]mm\d+)\b")  # where these occur, %r8 is r8
# A narrower name, and the whole register.
_ARM_PARTS = {r"w(\d+|zr)": r"x\1", "wsp": "sp", "fp": "x29", "lr": "x30"}
_OTHER_PARTS = {
    r"[xy]mm(\d+)": r"zmm\1",
    r"e?([a-d])x|([a-d])[lh]": r"r\1\2x",
    r"e(si|di|bp|sp)|(si|di|bp|sp)l?": r"r\1\2",
    r"(r\d+)[dwb]": r"\1",
    r"(vcc|exec)_(?:lo|hi)": r"\1",
}


class RegisterNames:
    """Writers give one register several symbols in turn. So a symbol stands for itself, and a register for them all.

    A symbol may also move to another register, so where it lives depends on the place.
    """

    def __init__(self, symbols: Symbols, operands: Iterable[str]) -> None:
        self._symbols = symbols
        text = "\n".join([*symbols.aliases.values(), *operands])
        self._arm, self._att = bool(_ONLY_ARM.search(text)), bool(_ONLY_ATT.search(text))

    def meant_by(self, name: str) -> set[str]:
        """What a reader who asks for this name is looking for."""
        name = name.replace(" ", "").removeprefix("%" if self._att else "")
        if not self._arm and (amd := _AMD.fullmatch(name)):
            symbol = _symbol_of(amd)
            numbers = self._numbers(amd, 0, less=symbol)
            return {f"{symbol}+{number}" if symbol else f"{amd[1]}{number}" for number in numbers} or {name}
        if self._arm and (vector := _ARM_VECTOR.fullmatch(name)):
            first, last = int(vector[1]), int(vector[2] or vector[1])
            return {f"v{(first + step) % 32}" for step in range((last - first) % 32 + 1)}
        for part, whole in (_ARM_PARTS if self._arm else _OTHER_PARTS).items():
            if name not in self._symbols.aliases and (match := re.fullmatch(part, name)):
                return {match.expand(whole)}
        return {name}

    def touched_by(self, name: str, place: int) -> set[str]:
        """All that an operand with this name is a use of."""
        amd = _AMD.fullmatch(name.replace(" ", ""))
        symbols = {_symbol_of(amd)} if amd and _symbol_of(amd) else set()
        home = self.home(name, place)
        return self.meant_by(name) | symbols | (self.meant_by(home) if home else set())

    def home(self, name: str, place: int) -> str | None:
        """The registers behind a symbol, such as rdx or v[10:11]."""
        if not (amd := _AMD.fullmatch(name.replace(" ", ""))):
            return self._symbols.aliases.get(name)
        if not _symbol_of(amd) or not (numbers := self._numbers(amd, place)):
            return None
        return f"{amd[1]}{numbers[0]}" if len(numbers) == 1 else f"{amd[1]}[{numbers[0]}:{numbers[-1]}]"

    def _numbers(self, amd: re.Match[str], place: int, less: str = "") -> range:
        """Of the registers in v5, a[4:7] or v[vgprA+2:vgprA+3]. With `less`, they are counted from that symbol."""
        ends = amd[2] or amd[3], amd[2] or amd[4] or amd[3]
        first, last = (self._symbols.evaluate(re.sub(rf"\b{less}\b", "0", end) if less else end, place) for end in ends)
        return range(0) if first is None or last is None else range(first, min(last, first + MOST_IN_RANGE) + 1)


def _symbol_of(amd: re.Match[str]) -> str:
    symbol = _SYMBOL.match(amd[3] or "")
    return symbol[0] if symbol else ""
