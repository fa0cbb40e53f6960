"""Where a reader is in a listing or a diff: what is folded, what is highlighted, and what to scroll to."""

import json

from gemmlab.analysis.naming import plural
from gemmlab.errors import InputError, unknown
from gemmlab.inspection.diff import Change
from gemmlab.inspection.opcodes import explain
from gemmlab.inspection.reading import Reading, Row
from gemmlab.inspection.timeline import Visit

CONTEXT = 6  # rows kept in sight above a match


class Cursor:
    def __init__(self) -> None:
        self._showing: object = self
        self._jumps = 0
        self.show(None, None)

    def show(self, reading: Reading | None, changes: list[Change] | None) -> None:
        if self._showing == (showing := (reading, id(changes))):
            return
        self._showing, self._changes = showing, changes
        self.rows: list[Row] = [change.row for change in changes] if changes else reading.rows if reading else []
        self.ends = reading.ends if reading and not changes else {}
        self.folded: set[int] = set()
        help_ = {
            op: text for op in {row.op for row in self.rows if row.kind == "instruction"} if (text := explain(op).help)
        }
        rows = [(*row, sign) for sign, row in changes] if changes else self.rows
        self.rows_json = json.dumps(
            {"rows": rows, "help": help_, "homes": reading.homes if reading else {}}, separators=(",", ":")
        )
        self.mark("", [])
        self._go(reading.opening if reading else 0, lead=0)
        if changes:
            signs = [change.sign for change in changes]
            self.stops = [n for n, sign in enumerate(signs) if sign != " " and (not n or signs[n - 1] == " ")]
            self.summary = f"{signs.count('+'):,} added, {signs.count('-'):,} removed against the baseline"
            self._go(next((n for n in self.stops if self.rows[n].kind == "instruction"), 0))

    def mark(self, what: str, rows: list[int], *, jump: bool = True) -> None:
        self.marked, self.current, self.item = rows, list[int](), -1
        self.visited: Visit | None = None
        self.fork = what.removeprefix("shaped by ") if what.startswith("shaped by ") else None
        self.stops = [row for row, before in zip(rows, [-2, *rows], strict=False) if row != before + 1]
        self.summary = (
            f"{what}: {plural(len(rows), 'line')}" if what else (self.rows and plural(len(self.rows), "line")) or ""
        )
        if rows and jump:
            self._go(next((row for row in self.stops if row >= self.at), rows[0]))

    def visit(self, visit: Visit, item: int) -> None:
        rows = [row for section in visit.sections for row in range(section, self.ends[section])]
        self.mark(f"run by worker {visit.item.worker} for its item {item}", rows, jump=False)
        self.visited, self.item, self.current = visit, item, visit.branches
        self.stops = visit.sections
        # An outline of the sections, with only the close open, fits in the box.
        loops = {max(row for row in self.ends if row < at < self.ends[row]) for at in visit.sections}
        inner = {row for row in self.ends for loop in loops if loop < row < self.ends[loop]}
        self.folded = {row for row in inner if not any(row < branch < self.ends[row] for branch in visit.branches)}
        self._go(visit.branches[0], lead=17) if visit.branches else self._go(min(visit.sections, default=0))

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
        leaves = {row for row in names if not any(row < other < self.ends[row] for other in names)}
        rows = {row for row in names if names[row] == name} if name else leaves if folded else set(names)
        self.folded = self.folded | rows if folded else self.folded - rows
        self._jumps += 1

    def marks_json(self) -> str:
        place = {"at": self.at, "lead": self._lead, "jump": self._jumps}
        folded = [(row, self.ends[row]) for row in sorted(self.folded)]
        return json.dumps({"marked": self.marked, "current": self.current, "folded": folded, **place})

    def _go(self, row: int, lead: int = CONTEXT) -> None:
        self.at, self._lead, self._jumps = row, lead, self._jumps + 1
        self.folded = {first for first in self.folded if not first < row < self.ends[first]}
