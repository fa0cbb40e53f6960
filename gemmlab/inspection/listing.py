"""An index of a listing: numbered rows, sections, and the uses of each register under any of its names."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from gemmlab.caching import cached_property
from gemmlab.inspection.opcodes import KINDS, explain
from gemmlab.kernels.listing import Line, Section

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


class RegisterNames:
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


class ListingRow(NamedTuple):
    kind: str  # section, comment, instruction, label or directive
    depth: int
    op: str  # or the section's name
    operands: str = ""  # or the section's fork parameters
    note: str = ""
    guard: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.guard and f"@{self.guard}", self.op, self.operands)))


class ListingIndex:
    """Rows are numbered from 0. A section is its heading's row, and reaches to just before `ends[row]`."""

    def __init__(self, listing: Section) -> None:
        self.rows: list[ListingRow] = []
        self.ends: dict[int, int] = {}
        self._declared: dict[str, str] = getattr(listing, "registers", {})
        self._shaped: dict[str, list[range]] = {}
        self._add(listing, 0)

    @classmethod
    def of_text(cls, source: str) -> Self:
        """A listing that a user edited. Its text keeps the sections' names, and not their nesting."""
        root = section = Section("edited listing")
        for text in source.splitlines():
            code, _, note = (part.strip() for part in text.partition("//"))
            if not code and (heading := re.fullmatch(r"---- (.*?)(?:  \[(.*)\])?", note)):
                root.items.append(section := Section(heading[1], forks=tuple(re.findall(r"\w+", heading[2] or ""))))
            elif code.endswith(":"):
                section.items.append(Line(code[:-1], note=note, kind="label"))
            elif parts := re.fullmatch(r"(?:@(\S+)\s+)?((?:lock )?[a-z][^\s;]*)\s*(.*?);?", code):
                section.items.append(Line(parts[2], (parts[3],), note, guard=parts[1] or ""))
            elif code:
                section.items.append(Line(code, note=note, kind="directive"))
            elif note:
                section.note += note + "\n"
        return cls(root)

    def _add(self, section: Section, depth: int) -> None:
        rows, first = self.rows, len(self.rows)
        rows.append(ListingRow("section", depth, section.name, ", ".join(section.forks)))
        rows += [ListingRow("comment", depth + 1, "", note=sentence) for sentence in section.note.splitlines()]
        for item in section.items:
            if not isinstance(item, Section):
                for fork in item.forks:
                    self._shaped.setdefault(fork, []).append(range(len(rows), len(rows) + 1))
                rows.append(ListingRow(item.kind, depth + 1, item.op, ", ".join(item.operands), item.note, item.guard))
            elif item.items:
                self._add(item, depth + 1)
        self.ends[first] = len(rows)
        for fork in section.forks:
            self._shaped.setdefault(fork, []).append(range(first, len(rows)))

    def sections(self, name: str) -> list[int]:
        return sorted(row for row in self.ends if self.rows[row].op == name)

    def children(self, section: int) -> Iterator[int]:
        depth = self.rows[section].depth + 1
        return (
            row for row in sorted(self.ends) if section < row < self.ends[section] and self.rows[row].depth == depth
        )

    @property
    def opening(self) -> int:
        """Where to begin reading: the main loop, which is where the time goes."""
        return self._main_section or 0

    @cached_property
    def _main_section(self) -> int | None:
        """The main loop with the most multiplies, and of those the shortest: the steady state."""

        def merit(section: int) -> tuple[int, int]:
            loop = self._instructions(section)
            return _kinds(loop)["multiply"], -len(loop)

        return max(self.sections("Main loop"), key=merit, default=None)

    def _instructions(self, section: int) -> list[ListingRow]:
        return [row for row in self.rows[section : self.ends[section]] if row.kind == "instruction"]

    @cached_property
    def _registers(self) -> RegisterNames:
        directives = (row.op for row in self.rows if row.kind == "directive")
        return RegisterNames(directives, {row.operands for row in self.rows if row.kind == "instruction"})

    @cached_property
    def homes(self) -> dict[str, str]:
        """Where each symbol in the operands lives, or its type if the assembler decides that."""
        names = set(re.findall(NAME, "\n".join({row.operands for row in self.rows if row.kind == "instruction"})))
        return self._declared | {name: home for name in names if (home := self._registers.home(name))}

    @property
    def forks(self) -> list[str]:
        return sorted(self._shaped)

    def find(self, question: Callable[["ListingIndex"], list[int]]) -> list[int]:
        return question(self)

    def shaped_by(self, fork: str) -> list[int]:
        return sorted({row for rows in self._shaped.get(fork, ()) for row in rows})

    def search(self, text: str) -> list[int]:
        wanted = " ".join(text.lower().split())
        return [number for number, row in enumerate(self.rows) if wanted and wanted in f"{row} {row.note}".lower()]

    def uses(self, name: str) -> list[int]:
        """The rows that name a label or a register, in any of its widths, within a range or by a symbol."""
        wanted = self._registers.meant_by(name)
        texts = {number: _names_of(row) for number, row in enumerate(self.rows) if row.kind in ("label", "instruction")}
        names = {text: re.findall(NAME, text) for text in set(texts.values())}
        found = {each for each in set().union(*names.values()) if wanted & self._registers.touched_by(each)}
        return [number for number, text in texts.items() if found.intersection(names[text])]

    def main_loop(self) -> list[ListingRow]:
        """Its instructions."""
        return [] if self._main_section is None else self._instructions(self._main_section)

    def mix(self) -> dict[str, int]:
        """The main loop's instructions, by kind of work."""
        counts = _kinds(self.main_loop())
        return {kind: counts[kind] for kind in KINDS if counts[kind]}


def _kinds(rows: list[ListingRow]) -> Counter[str]:
    return Counter(explain(row.op).kind for row in rows)


def _names_of(row: ListingRow) -> str:
    return row.op if row.kind == "label" else f"{row.guard} {row.operands}"
