"""An index of a listing: numbered rows, sections, and the uses of each register under any of its names."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple, Self

from gemmlab.caching import cached_property, no_collection
from gemmlab.formats.assembly.listing import ReadListing
from gemmlab.formats.assembly.symbols import Symbols
from gemmlab.inspection.opcodes import KINDS, explain
from gemmlab.inspection.registers import NAME, RegisterNames
from gemmlab.kernels.listing import LOOP, MAIN_LOOP, PERSISTENT_LOOP, Section
from gemmlab.text import counted

MOST_IN_MACRO = 100_000  # instructions
SHOWN_OF_MACRO = 12
# How many numbers an instruction works on, roughly. It tells a compiler's vector loop from those for the remainder.
_LANES = {r"mma|mfma": 64, r"p[sdh] .*zmm": 16, r"p[sdh] .*ymm": 8, r"p[sdh] |\.\d+[hsd]\b|v_pk_": 4}


class ListingRow(NamedTuple):
    kind: str  # section, comment, instruction, label or directive
    depth: int
    op: str  # or the section's name
    operands: str = ""  # or the section's fork parameters
    note: str = ""
    guard: str = ""
    number: int = 0  # of its line in the text, from 1. A heading that the text lacks has 0.

    def __str__(self) -> str:
        return " ".join(filter(None, (self.guard and f"@{self.guard}", self.op, self.operands)))


class ListingIndex:
    """Rows are numbered from 0. A section is its heading's row, and reaches to just before `ends[row]`."""

    def __init__(self, listing: Section) -> None:
        self.rows: list[ListingRow] = []
        self.ends: dict[int, int] = {}
        self._declared: dict[str, str] = getattr(listing, "registers", {})
        self._shaped: dict[str, list[range]] = {}
        self.read = listing if isinstance(listing, ReadListing) else None
        with no_collection():
            self._add(listing, 0)
            if not self.read:
                self._number()

    @classmethod
    def of_text(cls, source: str) -> Self:
        return cls(ReadListing("listing", source))

    def _add(self, section: Section, depth: int) -> None:
        rows, first = self.rows, len(self.rows)
        rows.append(ListingRow("section", depth, section.name, ", ".join(section.forks)))
        rows += [ListingRow("comment", depth + 1, "", note=sentence) for sentence in section.note.splitlines()]
        for item in section.items:
            if not isinstance(item, Section):
                for fork in item.forks:
                    self._shaped.setdefault(fork, []).append(range(len(rows), len(rows) + 1))
                op, operands, note, _, kind, guard, number = item
                rows.append(ListingRow(kind, depth + 1, op, ", ".join(operands), note, guard, number))
            elif item.items:
                self._add(item, depth + 1)
        self.ends[first] = len(rows)
        for fork in section.forks:
            self._shaped.setdefault(fork, []).append(range(first, len(rows)))

    def _number(self) -> None:
        """As in a writer's text, where an empty line comes before each heading but the first."""
        line = 0
        for at, row in enumerate(self.rows):
            line += 2 if at and row.kind == "section" else 1
            self.rows[at] = ListingRow(*row[:-1], line)
            line += row.op.count("\n")

    def sections(self, name: str) -> list[int]:
        return sorted(row for row in self.ends if self.rows[row].op == name)

    def within(self, section: int) -> list[int]:
        return list(range(section, self.ends[section]))

    def children(self, section: int) -> Iterator[int]:
        depth = self.rows[section].depth + 1
        return (
            row for row in sorted(self.ends) if section < row < self.ends[section] and self.rows[row].depth == depth
        )

    @property
    def opening(self) -> int:
        """Where to begin reading. A file opens at its persistent loop, and all else at the main loop."""
        loops = self.sections(PERSISTENT_LOOP) if self.read else []
        return loops[0] if loops else self.main_section or 0

    @cached_property
    def main_section(self) -> int | None:
        """The main loop with the most multiplies, and of those the shortest: the steady state.

        Where none has that name, it is the innermost loop that does the most arithmetic.
        """

        def merit(section: int) -> tuple[int, int]:
            loop = self._instructions(section)
            return _kinds(loop)["multiply"], -len(loop)

        if named := self.sections(MAIN_LOOP):
            return max(named, key=merit)
        loops = sorted(row for row in self.ends if self.rows[row].op.startswith(LOOP))
        following = zip(loops, [*loops[1:], len(self.rows)], strict=False)
        innermost = [loop for loop, after in following if after >= self.ends[loop] or self._only_waits(after)]
        return max(innermost, key=lambda loop: _arithmetic(self._instructions(loop)), default=None)

    def _only_waits(self, loop: int) -> bool:
        kinds = _kinds(self._instructions(loop))
        return bool(kinds["synchronise"]) and not kinds["multiply"]

    def _instructions(self, section: int) -> list[ListingRow]:
        """With each call of a macro replaced by the macro's own."""
        rows = (row for row in self.rows[section : self.ends[section]] if row.kind == "instruction")
        return [each for row in rows for each in self._macros.get(row.op, (row,))]

    @cached_property
    def _macros(self) -> dict[str, list[ListingRow]]:
        """A macro may call those before it."""
        macros: dict[str, list[ListingRow]] = {}
        for name, lines in self.read.macros.items() if self.read else ():
            rows = (ListingRow("instruction", 0, line.op, ", ".join(line.operands)) for line in lines)
            expanded = (each for row in rows for each in macros.get(row.op, (row,)))
            macros[name] = list(islice(expanded, MOST_IN_MACRO))
        return macros

    @cached_property
    def help(self) -> dict[str, str]:
        """For each opcode that has some. A macro's is its beginning."""
        opcodes = {row.op for row in self.rows if row.kind == "instruction"}
        found = {op: explain(op).help for op in opcodes - self._macros.keys() if explain(op).help}
        for name in opcodes & self._macros.keys():
            rows = self._macros[name]
            found[name] = "\n".join(
                [f"A macro of {counted(len(rows), 'instruction')}:", *map(str, rows[:SHOWN_OF_MACRO])]
            )
        return found

    @cached_property
    def _symbols(self) -> Symbols:
        directives = ((n, row.op.strip()) for n, row in enumerate(self.rows) if row.kind == "directive")
        return Symbols((n, text) for n, text in directives if not text.startswith(".long"))

    @cached_property
    def _registers(self) -> RegisterNames:
        return RegisterNames(self._symbols, {row.operands for row in self.rows if row.kind == "instruction"})

    @cached_property
    def homes(self) -> dict[str, str]:
        """Where each symbol in the operands lives, or its type if the assembler decides that."""
        found = defaultdict[str, dict[str, int]](dict)  # each home of a name, with its first row
        for start, stop in pairwise([0, *self._symbols.changes(), len(self.rows)]):
            texts = {row.operands for row in self.rows[start:stop] if row.kind == "instruction"}
            for name in set(re.findall(NAME, "\n".join(texts))):
                if home := self._registers.home(name, start):
                    found[name].setdefault(home, self.rows[start].number or start)
        return self._declared | {name: _in_turn(homes) for name, homes in found.items()}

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
        wanted, starts = self._registers.meant_by(name), [0, *self._symbols.changes()]

        @cache
        def touches(each: str, place: int) -> bool:
            return bool(wanted & self._registers.touched_by(each, place))

        @cache
        def holds(text: str, place: int) -> bool:
            return any(touches(each, place) for each in re.findall(NAME, text))

        rows = ((number, row) for number, row in enumerate(self.rows) if row.kind in ("label", "instruction"))
        return [number for number, row in rows if holds(_names_of(row), starts[bisect_right(starts, number) - 1])]

    def main_loop(self) -> list[ListingRow]:
        """Its instructions."""
        return [] if self.main_section is None else self._instructions(self.main_section)

    def mix(self) -> dict[str, int]:
        """The main loop's instructions, by kind of work."""
        counts = _kinds(self.main_loop())
        return {kind: counts[kind] for kind in KINDS if counts[kind]}


def enclosing(ends: Mapping[int, int], row: int) -> int:
    """The heading of the innermost section around a row. `ends` is that of a listing or a diff."""
    return max(heading for heading, end in ends.items() if heading < row < end)


def _kinds(rows: list[ListingRow]) -> Counter[str]:
    return Counter(explain(row.op).kind for row in rows)


def _arithmetic(rows: list[ListingRow]) -> tuple[int, ...]:
    """Multiply-adds count first, then other work on vectors, then length."""
    work = Counter[str]()
    for row in rows:
        work[explain(row.op).kind] += next((lanes for like, lanes in _LANES.items() if re.search(like, str(row))), 1)
    return work["multiply"], work["vector"], len(rows)


def _in_turn(homes: dict[str, int]) -> str:
    first, *later = homes
    return ", ".join([first, *(f"then {home} from line {homes[home]:,}" for home in later)])


def _names_of(row: ListingRow) -> str:
    return row.op if row.kind == "label" else f"{row.guard} {row.operands}"
