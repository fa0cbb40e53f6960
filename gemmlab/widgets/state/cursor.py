"""The reader's place in a listing or a diff: the query, the marked and folded rows, and what the browser is sent."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from gemmlab.errors import InputError, unknown
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.listing import ListingIndex, ListingRow, enclosing
from gemmlab.inspection.registers import NAME
from gemmlab.inspection.timeline import Visit
from gemmlab.text import counted

CONTEXT = 3  # rows kept in sight above a match
# Each kind of query: how it is captioned, and what answers it.
_KINDS: dict[str, tuple[str, Callable[[ListingIndex, str], list[int]]]] = {
    "search": ("“{}”", ListingIndex.search),
    "uses": ("Uses of {}", ListingIndex.uses),
    "fork": ("Shaped by {}", ListingIndex.shaped_by),
    "section": ("Headings of {}", ListingIndex.sections),
}


class Query(NamedTuple):
    kind: str = "search"
    text: str = ""


class Share(NamedTuple):
    """A section's share of the time, for the margin."""

    row: int
    share: float
    text: str
    about: str


class Cursor:
    """A query stays in force when another listing or a diff is shown."""

    def __init__(self) -> None:
        self.query, self._jumps = Query(), 0
        self.stops: list[int] = []  # where the arrows go
        self._load(None)

    def show(self, code: ListingIndex | Comparison | None, changed: Sequence[int] = ()) -> None:
        """`changed` are the rows that a user has edited."""
        if code is not self._code:
            self._load(code, changed)

    def _load(self, code: ListingIndex | Comparison | None, changed: Sequence[int] = ()) -> None:
        self._code, self._changed = code, list(changed)
        self.rows: list[ListingRow] = code.rows if code else []
        self.ends = code.ends if code else {}
        self.signs = code.signs if isinstance(code, Comparison) else []
        self.folded: set[int] = set()
        data = {
            "rows": self.rows,
            "signs": "".join(self.signs),
            "help": code.help if code else {},
            "homes": code.homes if code else {},
            "changed": self._changed,
            "name": NAME,
        }
        self.rows_json = json.dumps(data, separators=(",", ":"), check_circular=False).encode()
        self._go(changed[0] if changed else code.opening if code else 0, lead=CONTEXT if self.signs or changed else 0)
        self.ask(self.query, jump=self.query.kind != "uses")

    def ask(self, query: Query, *, jump: bool = True) -> None:
        """Highlight the rows that answer a query. One with no text clears the highlights."""
        self.query, (caption, answer) = query, _KINDS[query.kind]
        if self._code and query.text:
            self._mark(caption.format(query.text), self._code.find(lambda listing: answer(listing, query.text)))
            if self.marked and jump:
                self._go(next((row for row in self.stops if row >= self.at), self.marked[0]))
            return
        self._mark("", [])
        self.summary = counted(self.rows[-1].number or len(self.rows), "line") if self.rows else ""
        if self._changed:
            self.stops, self.summary = _firsts(self._changed), f"Edited: {counted(len(self._changed), 'line')}"
        if self.signs:
            self.stops = _firsts([number for number, sign in enumerate(self.signs) if sign != " "])
            counts = f"{self.signs.count('+'):,} added, {self.signs.count('-'):,} removed"
            self.summary = counts if self.stops else "The same as the baseline"

    def _mark(self, what: str, rows: list[int]) -> None:
        self.marked, self.current, self.item = rows, list[int](), -1
        self.stops = _firsts(rows)
        self.visited: Visit | None = None
        self.summary = f"{what}: {counted(len(rows), 'line')}"

    def mark_sections(self, what: str, sections: list[int], rows: list[int]) -> None:
        """The arrows go from section to section, whichever of their rows are marked."""
        self.query = Query()
        self._mark(what, rows)
        self.stops = sections
        if sections:
            self._go(sections[0], lead=0)
            self.folded -= {sections[0]}

    def visit(self, visit: Visit, item: int) -> None:
        rows = [row for section in visit.sections for row in range(section, self.ends[section])]
        self.query = Query()
        self._mark(f"Run by worker {visit.item.worker}, item {item}", rows)
        self.visited, self.item, self.current = visit, item, visit.branches
        self.stops = visit.sections
        # An outline of the sections, with only the close open, fits in the box.
        loops = {enclosing(self.ends, at) for at in visit.sections}
        inner = {row for row in self.ends for loop in loops if loop < row < self.ends[loop]}
        self.folded = {row for row in inner if not any(row < branch < self.ends[row] for branch in visit.branches)}
        if visit.branches:
            self._go(visit.branches[0], lead=17)
        else:
            self._go(min(visit.sections, default=0))

    def advance(self, step: int) -> None:
        if self.stops:
            ahead = [row for row in self.stops[::step] if (row - self.at) * step > 0]
            self._go((ahead or self.stops[::step])[0])
            self.current = [self.at]

    def toggle(self, row: int) -> None:
        self.folded ^= {row} & self.ends.keys()

    def fold(self, name: str | None, folded: bool) -> None:
        names = {row: self.rows[row].op for row in self.ends}
        if name is not None and name not in names.values():
            raise InputError(unknown("section", name, dict.fromkeys(names.values())))
        leaves = {row for row, after in pairwise([*sorted(names), len(self.rows)]) if after >= self.ends[row]}
        rows = {row for row in names if names[row] == name} if name else leaves if folded else set(names)
        self.folded = self.folded | rows if folded else self.folded - rows
        self._jumps += 1

    def excerpt(self, count: int) -> list[str]:
        """The rows from the reader's place on, as plain text."""
        first, lines = max(self.at - self._lead, 0), []
        for number, row in enumerate(self.rows[first : first + count], first):
            code = f"    {row}" if row.kind == "instruction" else str(row)
            remark = f"  // {row.note}" if row.note else ""
            lines.append(f"{self.signs[number] if self.signs else row.number or '':>5} {code}{remark}"[:115])
        return lines

    def marks_json(self, shares: Sequence[Share]) -> str:
        place = {"at": self.at, "lead": self._lead, "jump": self._jumps}
        folded = [(row, self.ends[row]) for row in sorted(self.folded)]
        margin = [(*share, self.ends[share.row]) for share in shares]
        return json.dumps({"marked": self.marked, "current": self.current, "folded": folded, "shares": margin, **place})

    def _go(self, row: int, lead: int = CONTEXT) -> None:
        self.at, self._lead, self._jumps = row, lead, self._jumps + 1
        self.folded = {first for first in self.folded if not first < row < self.ends[first]}


def _firsts(rows: list[int]) -> list[int]:
    """The first of each run of neighbours."""
    return [row for row, before in zip(rows, [-2, *rows], strict=False) if row != before + 1]
