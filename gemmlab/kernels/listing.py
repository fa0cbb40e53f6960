"""Listings are data: a tree of named sections that hold lines.

The assembler reads the tree as text. Instruction counts, diffs and the inspector read the tree itself.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

LineKind = Literal["instruction", "label", "directive", "comment"]
MAIN_LOOP, PERSISTENT_LOOP = "Main loop", "Persistent loop"  # the names of those sections
LOOP = "Loop at "  # with its label, the name of any other loop in a listing that was read
COMMENT_COLUMN = 64
_ASCII = str.maketrans("×·−", "x*-")  # ptxas refuses anything else, even in a comment


class Line(NamedTuple):
    op: str
    operands: tuple[str, ...] = ()
    note: str = ""
    forks: tuple[str, ...] = ()  # fork parameters that shaped this line, besides those of its sections
    kind: LineKind = "instruction"
    guard: str = ""  # the predicate, in instruction sets that have them
    number: int = 0  # from 1, in the text that it was read from


@dataclass
class Section:
    name: str
    note: str = ""
    forks: tuple[str, ...] = ()
    items: list["Line | Section"] = field(default_factory=list)

    def lines(self) -> Iterator[Line]:
        for item in self.items:
            yield from item.lines() if isinstance(item, Section) else (item,)

    def find(self, name: str) -> list["Section"]:
        """Every section of this name, at any depth, in order."""
        found = [self] if self.name == name else []
        return found + [match for item in self.items if isinstance(item, Section) for match in item.find(name)]

    def mix(self) -> Counter[str]:
        """How often each opcode occurs."""
        return Counter(line.op for line in self.lines() if line.kind == "instruction")


class Listing(Section):
    """The root section, and the pen that a writer appends with."""

    def __init__(self, name: str, note: str = "", *, terminator: str = "") -> None:
        super().__init__(name, note)
        self.terminator = terminator
        self.registers: dict[str, str] = {}  # symbolic name -> where it lives, or its type if the assembler decides
        self._open: list[Section] = [self]
        self._labels: Counter[str] = Counter()

    def __call__(self, op: str, *operands: object, note: str = "", forks: tuple[str, ...] = (), when: str = "") -> None:
        """Append an instruction."""
        self._open[-1].items.append(Line(op, tuple(map(str, operands)), note, forks, guard=when))

    def directive(self, text: str, note: str = "") -> None:
        self._open[-1].items.append(Line(text, note=note, kind="directive"))

    def new_label(self, name: str) -> str:
        """`name` the first time, then numbered."""
        self._labels[name] += 1
        return name if self._labels[name] == 1 else f"{name}_{self._labels[name]}"

    def place(self, label: str, note: str = "") -> str:
        self._open[-1].items.append(Line(label, note=note, kind="label"))
        return label

    def label(self, name: str, note: str = "") -> str:
        """Make a new label and place it here."""
        return self.place(self.new_label(name), note)

    @contextmanager
    def section(self, name: str, note: str = "", forks: tuple[str, ...] = ()) -> Iterator[Section]:
        section = Section(name, note, forks)
        self._open[-1].items.append(section)
        with self.reopen(section):
            yield section

    @contextmanager
    def reopen(self, section: Section) -> Iterator[None]:
        """Append to an earlier section, such as declarations that are known only at the end."""
        self._open.append(section)
        yield
        self._open.pop()

    def text(self) -> str:
        return "\n".join(self._render(self)).lstrip("\n").translate(_ASCII) + "\n"

    def spans(self) -> list[tuple[Section, int, int]]:
        """Each section within, with the line of `text()` that is its heading and the line after its last, from 1."""
        found = []

        def add(section: Section, heading: int) -> int:
            after = heading + 1 + len(section.note.splitlines())
            for item in section.items:
                if not isinstance(item, Section):
                    after += 1 + self._format(item).count("\n")
                elif item.items:
                    first = after + 1  # an empty line comes before it
                    found.append((item, first, after := add(item, first)))
            return after

        add(self, 1)
        return found[::-1]

    def _render(self, section: Section) -> Iterator[str]:
        if not section.items:
            return
        shaped_by = f"  [{', '.join(section.forks)}]" if section.forks else ""
        yield ""
        yield f"// ---- {section.name}{shaped_by}"
        yield from (f"// {sentence}" for sentence in section.note.splitlines())
        for item in section.items:
            yield from self._render(item) if isinstance(item, Section) else (self._format(item),)

    def _format(self, line: Line) -> str:
        if line.kind == "comment":
            return f"// {line.note}"
        if line.kind == "instruction":
            op = f"@{line.guard} {line.op}" if line.guard else line.op
            text = f"    {op:<15} {', '.join(line.operands)}".rstrip() + self.terminator
        else:
            text = line.op + (":" if line.kind == "label" else "")
        return f"{text:<{COMMENT_COLUMN}} // {line.note}" if line.note else text
