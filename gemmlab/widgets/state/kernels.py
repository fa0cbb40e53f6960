"""The kernel behind the selection: its writer, its cached listing and timelines, and the reader's place in it."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.caching import cached_property
from gemmlab.errors import InputError, KernelError, UnsupportedError, unknown
from gemmlab.gemm.table import FAULTS
from gemmlab.inspection import timeline
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.listing import NAME, ListingIndex, ListingRow
from gemmlab.inspection.opcodes import explain
from gemmlab.inspection.timeline import Timeline, Visit
from gemmlab.kernels.forks import Fork
from gemmlab.targets import registry
from gemmlab.targets.base import Target
from gemmlab.targets.kernel import Kernel
from gemmlab.text import counted
from gemmlab.widgets.state.selection import Choice, Selection
from gemmlab.widgets.state.tasks import TaskStopped

TRACE_COLUMNS = ("worker", "phase", "tile", "begin", "end", "unit", "start_us", "stop_us")
_writer_for = lru_cache(maxsize=16)(registry.target_of)


def writer_of(selection: Selection) -> Target:
    """The study's own target, or for recorded scores the writer that their device's label names."""
    data, candidate = selection.data, selection.choice.candidate
    writer = data.target
    if not (writer and writer.writes_kernels):
        writer = _writer_for(data.device(selection.number))
    described = candidate or data.study  # an empty candidate is all defaults, but a table's row may just not say
    if writer and selection.problem and described and candidate.keys() <= writer.forks.keys():
        return writer
    raise UnsupportedError("These scores are not of kernels that gemmlab wrote, so there is no kernel to show.")


def plan_of(selection: Selection) -> tuple[Any, dict[str, str]]:
    """The selected candidate's plan on the selected problem, and the rules that it breaks there."""
    plan, broken = writer_of(selection).judge(selection.problem, selection.candidate)  # type: ignore[arg-type]
    if plan is None:
        raise InputError(". ".join(broken.values()))
    return plan, broken


def forks_of(selection: Selection) -> Mapping[str, Fork]:
    """The writer's declarations of its parameters. Empty for other scores."""
    with suppress(UnsupportedError):
        return writer_of(selection).forks
    return {}


def meanings_of(selection: Selection) -> dict[str, str]:
    """Of the parameters. A replayed or hand-made space has no meanings of its own, but the writer does."""
    own = {name: text for name, text in selection.data.require_study().space.meanings.items() if text}
    return {name: fork.meaning for name, fork in forks_of(selection).items()} | own


class InspectedKernel:
    """A kernel that is written once, with its listing, diff and timelines. `trace` is None until it has been traced."""

    def __init__(self, kernel: Kernel, *, edited: bool) -> None:
        self.kernel, self.edited = kernel, edited
        self.trace: Timeline | None = None
        self.recorded = False  # whether the trace was made elsewhere
        self.progress: float | None = None  # of a trace that is being made, where that can be told
        self.against = lru_cache(maxsize=1)(self._against)

    @cached_property
    def listing(self) -> ListingIndex:
        return ListingIndex.of_text(self.kernel.source) if self.edited else ListingIndex(self.kernel.listing)

    @cached_property
    def planned(self) -> Timeline:
        return timeline.planned(self.kernel.schedule, self.kernel.plan.resident, self.processors)

    @property
    def processors(self) -> int:
        return self.kernel.plan.processors[0]

    def run_traced(self, go_on: Callable[[], bool] = lambda: True) -> None:
        """`go_on` is asked now and then. Once it says no, the run ends, and any earlier trace is kept."""

        def watch(share: float) -> None:
            self.progress = share
            if not go_on():
                raise TaskStopped

        self.kernel.watch = watch
        try:
            table = self.kernel.trace()
            self.trace, self.recorded = timeline.traced(self.kernel.schedule, table, self.processors), False
        except TaskStopped:
            pass
        finally:
            self.progress = self.kernel.watch = None

    def adopt(self, trace: pd.DataFrame) -> None:
        """Take a trace that was recorded elsewhere, if it ran exactly this kernel's work items."""
        if not isinstance(trace, pd.DataFrame) or not set(TRACE_COLUMNS) <= set(trace.columns):
            raise InputError(f"A trace is a table with the columns of kernel.trace(): {', '.join(TRACE_COLUMNS)}.")
        schedule = self.kernel.schedule
        ran = trace.loc[trace["phase"] == "compute", ["tile", "begin", "end"]].itertuples(index=False, name=None)
        if sorted(ran) != sorted(item[1:4] for item in schedule.items()) or trace["worker"].max() >= schedule.workers:
            raise InputError("That trace has other work items than this kernel. Select the one that it came from.")
        self.trace, self.recorded = timeline.traced(schedule, trace, self.processors), True

    def _against(self, baseline: "InspectedKernel") -> Comparison:
        # Text has no tree, so an edited listing is compared with the other's text.
        if self.edited or baseline.edited:
            return Comparison(ListingIndex.of_text(baseline.kernel.source), ListingIndex.of_text(self.kernel.source))
        return Comparison(baseline.listing, self.listing)


class KernelCache:
    """The kernels that were looked at last."""

    SIZE = 16

    def __init__(self, selection: Selection) -> None:
        self.selection, self._kept = selection, dict[str, InspectedKernel]()

    def get(self, choice: Choice, mode: int | None = None) -> InspectedKernel:
        """A choice's kernel on the selected problem, as it is or with another StreamK."""
        writer, problem = writer_of(self.selection), self.selection.problem
        if mode is not None and choice.source:
            raise InputError("An edited listing has one StreamK mode: the one that it was written with.")
        candidate = choice.candidate | ({} if mode is None else {"StreamK": mode})
        name = repr((writer.recipe(), problem, sorted(candidate.items()), choice.source))
        inspected = self._kept.pop(name, None)
        if inspected is None:
            kernel = writer.kernel(problem, candidate, source=choice.source)  # type: ignore[arg-type]
            inspected = InspectedKernel(kernel, edited=choice.source is not None)
        self._kept = dict([*self._kept.items(), (name, inspected)][-self.SIZE :])
        study = self.selection.data.study
        inspected.kernel.withheld = bool(study and inspected.edited and choice.solution in study.withheld)
        return inspected

    def require_sound(self) -> None:
        """A trace runs in this process, which a kernel that is known to be faulty could take down."""
        rows = self.selection.data.index.rows(self.selection.number)
        if {"solution", "status"} <= set(rows.columns):
            statuses = set(rows.loc[rows["solution"] == self.selection.solution, "status"])
            for status in statuses.intersection(FAULTS):
                raise KernelError(f"This kernel's status is {status!r}, so it is not run again for a trace.")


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


class Cursor:
    """A query stays in force when another listing or a diff is shown."""

    def __init__(self) -> None:
        self.query, self._jumps = Query(), 0
        self.stops: list[int] = []  # where the arrows go
        self._load(None)

    def show(self, code: ListingIndex | Comparison | None) -> None:
        if code is not self._code:
            self._load(code)

    def _load(self, code: ListingIndex | Comparison | None) -> None:
        self._code = code
        self.rows: list[ListingRow] = code.rows if code else []
        self.ends = code.ends if code else {}
        self.signs = code.signs if isinstance(code, Comparison) else []
        self.folded: set[int] = set()
        opcodes = {row.op for row in self.rows if row.kind == "instruction"}
        data = {
            "rows": self.rows,
            "signs": "".join(self.signs),
            "help": {op: explain(op).help for op in opcodes if explain(op).help},
            "homes": code.homes if code else {},
            "name": NAME,
        }
        self.rows_json = json.dumps(data, separators=(",", ":"), check_circular=False).encode()
        self._go(code.opening if code else 0, lead=CONTEXT if self.signs else 0)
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
        self.summary = counted(len(self.rows), "line") if self.rows else ""
        if self.signs:
            self.stops = _firsts([number for number, sign in enumerate(self.signs) if sign != " "])
            counts = f"{self.signs.count('+'):,} added, {self.signs.count('-'):,} removed"
            self.summary = counts if self.stops else "The same as the baseline"

    def _mark(self, what: str, rows: list[int]) -> None:
        self.marked, self.current, self.item = rows, list[int](), -1
        self.stops = _firsts(rows)
        self.visited: Visit | None = None
        self.summary = f"{what}: {counted(len(rows), 'line')}"

    def visit(self, visit: Visit, item: int) -> None:
        rows = [row for section in visit.sections for row in range(section, self.ends[section])]
        self.query = Query()
        self._mark(f"Run by worker {visit.item.worker}, item {item}", rows)
        self.visited, self.item, self.current = visit, item, visit.branches
        self.stops = visit.sections
        # An outline of the sections, with only the close open, fits in the box.
        loops = {max(row for row in self.ends if row < at < self.ends[row]) for at in visit.sections}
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
        leaves = {row for row in names if not any(row < other < self.ends[row] for other in names)}
        rows = {row for row in names if names[row] == name} if name else leaves if folded else set(names)
        self.folded = self.folded | rows if folded else self.folded - rows
        self._jumps += 1

    def excerpt(self, count: int) -> list[str]:
        """The rows from the reader's place on, as plain text."""
        first, lines = max(self.at - self._lead, 0), []
        for number, row in enumerate(self.rows[first : first + count], first):
            code = f"    {row}" if row.kind == "instruction" else str(row)
            remark = f"  // {row.note}" if row.note else ""
            lines.append(f"{self.signs[number] if self.signs else number:>5} {code}{remark}"[:115])
        return lines

    def marks_json(self) -> str:
        place = {"at": self.at, "lead": self._lead, "jump": self._jumps}
        folded = [(row, self.ends[row]) for row in sorted(self.folded)]
        return json.dumps({"marked": self.marked, "current": self.current, "folded": folded, **place})

    def _go(self, row: int, lead: int = CONTEXT) -> None:
        self.at, self._lead, self._jumps = row, lead, self._jumps + 1
        self.folded = {first for first in self.folded if not first < row < self.ends[first]}


def _firsts(rows: list[int]) -> list[int]:
    """The first of each run of neighbours."""
    return [row for row, before in zip(rows, [-2, *rows], strict=False) if row != before + 1]
