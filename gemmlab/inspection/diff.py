"""Two listings side by side, overlooking comments and the numbers of labels and registers."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gemmlab.inspection.listing import ListingIndex, ListingRow

_REGISTER = re.compile(r"(?<![\w.%])(%[A-Za-z_]+|[xyz]mm|acc|[kvsaqdxw])(?:(\d+)\b|\[(\d+):(\d+)\])")
_WORD = re.compile(r"[A-Za-z_.$][\w.$]*")
_HOME = re.compile(r"^(\.set [vsa]gpr\w+|#define \w+)\b.*")  # where a named register lives
_COUNTER = re.compile(r"_[A-Z0-9]{16}(?:_\d+)?$|_?\d+$")  # Tensile also makes labels unique with random letters
_LONG = 250_000  # pairs of lines, beyond which a section is compared a window at a time
_WINDOW = 200


class Change(NamedTuple):
    sign: str  # "-" only in the baseline, "+" only in the other, " " in both
    row: ListingRow


class _CutListing:
    """A listing cut at its headings, with the form in which each row is compared."""

    def __init__(self, listing: ListingIndex) -> None:
        labels = {row.op: _COUNTER.sub("", row.op) for row in listing.rows if row.kind == "label"}

        @cache
        def plain(text: str) -> str:
            return _unnumbered(_WORD.sub(lambda word: labels.get(word[0], word[0]), _HOME.sub(r"\1", text)))

        self.rows = [row for row in listing.rows if row.kind != "comment"]
        self.forms = [plain(row.op if row.kind == "section" else str(row)) for row in self.rows]
        self.forms[0] = ""  # the whole listing's name
        headings = [number for number, row in enumerate(self.rows) if row.kind == "section"]
        self.pieces = [range(*ends) for ends in pairwise([*headings, len(self.rows)])]
        self.names = [self.forms[number] for number in headings]

    def changes(self, sign: str, numbers: Sequence[int]) -> list[Change]:
        return [Change(sign, self.rows[number]) for number in numbers]


def diff(baseline: ListingIndex, other: ListingIndex) -> list[Change]:
    """Sections are paired by name and then compared line by line, so a change never runs across two of them."""
    old, new, changes = _CutListing(baseline), _CutListing(other), []
    for tag, i, i_end, j, j_end in edits(old.names, new.names):
        if tag == "equal":
            for before, after in zip(old.pieces[i:i_end], new.pieces[j:j_end], strict=True):
                found = edits(old.forms[before.start : before.stop], new.forms[after.start : after.stop])
                for kind, a, a_end, b, b_end in found:
                    if kind != "equal":
                        changes += old.changes("-", before[a:a_end])
                    changes += new.changes(" " if kind == "equal" else "+", after[b:b_end])
        else:
            changes += [change for piece in old.pieces[i:i_end] for change in old.changes("-", piece)]
            changes += [change for piece in new.pieces[j:j_end] for change in new.changes("+", piece)]
    return changes


def unordered_diff(baseline: ListingIndex, other: ListingIndex) -> list[Change]:
    """All of one listing and then all of the other, with a sign on each row that the other has fewer of."""
    old, new, changes = _CutListing(baseline), _CutListing(other), []
    for sign, side, rival in ("-", old, new), ("+", new, old):
        spare = Counter(rival.forms)
        for row, form in zip(side.rows, side.forms, strict=True):
            changes.append(Change(" " if spare[form] > 0 else sign, row))
            spare[form] -= 1
    return changes


class Comparison:
    """A diff as numbered rows, which can be searched and folded as a listing's can."""

    def __init__(self, baseline: ListingIndex, other: ListingIndex) -> None:
        self._sides, self.changes = (baseline, other), diff(baseline, other)
        self.rows = [change.row for change in self.changes]
        self.signs = [change.sign for change in self.changes]
        self.homes, self.help = baseline.homes | other.homes, baseline.help | other.help
        self.ends: dict[int, int] = {}
        unfinished: list[int] = []
        for number, row in enumerate([*self.rows, ListingRow("section", 0, "")]):
            while unfinished and self.rows[unfinished[-1]].depth >= row.depth:
                self.ends[unfinished.pop()] = number
            if row.kind == "section":
                unfinished.append(number)

    def find(self, question: Callable[[ListingIndex], list[int]]) -> list[int]:
        """Each side answers for its own rows, as a symbol may mean another register in the other."""
        found = {id(side.rows[number]) for side in self._sides for number in question(side)}
        return [number for number, row in enumerate(self.rows) if id(row) in found]

    @property
    def opening(self) -> int:
        """The first instruction that differs in the main loop, or else anywhere."""
        changed = [n for n, (sign, row) in enumerate(self.changes) if sign != " " and row.kind == "instruction"]
        loop = set(self.find(lambda side: side.within(side.main_section or 0)))
        return next((number for number in changed if number in loop), min(changed or loop, default=0))

    def text(self) -> str:
        """Every row after its sign. It is for reading, and is no patch."""
        indents = {"instruction": "    ", "section": "// ---- "}
        lines = (
            f"{sign}{indents.get(row.kind, '')}{row}{':' if row.kind == 'label' else ''}" for sign, row in self.changes
        )
        return "\n".join(lines) + "\n"


def edits(a: Sequence[str], b: Sequence[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """difflib is cubic on unrolled code, where every line repeats. Windows keep it linear, if not minimal."""
    if a == b:
        yield "equal", 0, len(a), 0, len(b)
        return
    i = j = 0
    while i < len(a) or j < len(b):
        size = _WINDOW if (len(a) - i) * (len(b) - j) > _LONG else len(a) + len(b)
        found = SequenceMatcher(None, a[i : i + size], b[j : j + size], autojunk=False).get_opcodes()
        if len(found) > 1 and found[-1][0] != "equal" and size == _WINDOW:
            found.pop()  # the window's end cut it short
        yield from ((tag, i + first, i + last, j + start, j + stop) for tag, first, last, start, stop in found)
        i, j = i + found[-1][2], j + found[-1][4]


def _unnumbered(text: str) -> str:
    """Number registers by first use within the line, so that `xor r, r` still differs from `xor r, s`."""
    seen: dict[str, int] = {}

    def renumber(match: re.Match[str]) -> str:
        width = int(match[4]) - int(match[3]) + 1 if match[3] else 1
        return f"{match[1]}#{seen.setdefault(match[0], len(seen))}:{width}"

    return _REGISTER.sub(renumber, text)
