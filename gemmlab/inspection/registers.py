"""Which names in a listing mean the same register: its widths, the ranges that hold it, and the symbols for it."""

import re
from collections.abc import Iterable

# A register, a range, a symbol or a label. The browser cuts operands by the same pattern.
NAME = r"\b[vsa]\[[\w +:]+\]|\bv\d+\.\w+(?:\[\d+\]| ?- ?v\d+\.\w+)?|%\w+(?:\.[xyz]\b)?|\b[A-Za-z_]\w*"
MOST_IN_RANGE = 512

_DEFINITION = re.compile(r"#define\s+(\w+)\s+([a-z]\w*)|\.set\s+([vsa]gpr\w+),\s*(\d+)")
_AMD = re.compile(r"([vsa])(?:(\d+)|\[(?:([A-Za-z_]\w*)\+?)?(\d*)(?::(?:[A-Za-z_]\w*\+?)?(\d*))?\])")
_ARM_VECTOR = re.compile(r"[bhsdqv](\d+)(?:\.\w+(?:\[\d+\]|-v(\d+)\.\w+)?)?")
_ONLY_ARM = re.compile(r"\b(v\d+\.\w+|[xw]\d+)\b")  # where these occur, s3 is part of v3
# A narrower name, and the whole register.
_ARM_PARTS = {r"w(\d+|zr)": r"x\1", "wsp": "sp", "fp": "x29", "lr": "x30"}
_OTHER_PARTS = {
    r"[xy]mm(\d+)": r"zmm\1",
    r"e?([a-d])x|([a-d])[lh]": r"r\1\2x",
    r"e(si|di|bp|sp)|(si|di|bp|sp)l?": r"r\1\2",
    r"(r\d+)[dwb]": r"\1",
    r"(vcc|exec)_(?:lo|hi)": r"\1",
}


class Registers:
    """Writers give one register several symbols in turn. So a symbol stands for itself, and a register for them all."""

    def __init__(self, directives: Iterable[str], operands: Iterable[str]) -> None:
        found = filter(None, (_DEFINITION.fullmatch(text.strip()) for text in directives))
        self._symbols = {match[1] or match[3]: match[2] or match[4] for match in found}
        self._arm = any(map(_ONLY_ARM.search, [*self._symbols.values(), *operands]))

    def meant_by(self, name: str) -> set[str]:
        """What a reader who asks for this name is looking for."""
        name = name.replace(" ", "")
        if not self._arm and (amd := _AMD.fullmatch(name)):
            return {f"{amd[3]}+{number}" if amd[3] else f"{amd[1]}{number}" for number in _numbers(amd)}
        if self._arm and (vector := _ARM_VECTOR.fullmatch(name)):
            first, last = int(vector[1]), int(vector[2] or vector[1])
            return {f"v{(first + step) % 32}" for step in range((last - first) % 32 + 1)}
        for part, whole in (_ARM_PARTS if self._arm else _OTHER_PARTS).items():
            if name not in self._symbols and (match := re.fullmatch(part, name)):
                return {match.expand(whole)}
        return {name}

    def touched_by(self, name: str) -> set[str]:
        """All that an operand with this name is a use of."""
        amd = _AMD.fullmatch(name.replace(" ", ""))
        symbol = {amd[3]} if amd and amd[3] else set()
        home = self.home(name)
        return self.meant_by(name) | symbol | (self.meant_by(home) if home else set())

    def home(self, name: str) -> str | None:
        """The registers behind a symbol, such as rdx or v[10:11]."""
        amd = _AMD.fullmatch(name.replace(" ", ""))
        if not amd or not (base := self._symbols.get(amd[3], "")).isdigit() or not (numbers := _numbers(amd)):
            return None if self._symbols.get(name, "").isdigit() else self._symbols.get(name)
        first, last = int(base) + numbers[0], int(base) + numbers[-1]
        return f"{amd[1]}{first}" if first == last else f"{amd[1]}[{first}:{last}]"


def _numbers(amd: re.Match[str]) -> range:
    """Of the registers in v5, a[4:7] or v[vgprA+2:vgprA+3], counted from the symbol if there is one."""
    first = int(amd[2] or amd[4] or 0)
    return range(first, min(int(amd[5] or first), first + MOST_IN_RANGE) + 1)
