"""AssemblyInspector: the selected kernel's listing, its diff against the baseline, and its workers' timeline."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pandas as pd
import traitlets

from gemmlab.errors import GemmlabError, InputError, unknown
from gemmlab.inspection import gauges, timeline
from gemmlab.inspection.opcodes import explain
from gemmlab.inspection.specimens import Shelf, Specimen
from gemmlab.inspection.timeline import Timeline
from gemmlab.targets.kernel import Kernel
from gemmlab.widgets import pictures
from gemmlab.widgets.answers import Download
from gemmlab.widgets.lanes import LaneChart
from gemmlab.widgets.listing import Cursor
from gemmlab.widgets.markup import button, clipped, field, h, heading, legend, menu, meter, page, slot
from gemmlab.widgets.view import LinkedView, action, job_status, pane, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MODES = ("no loop", "even shares", "shared first", "whole first", "queue", "hybrid")
_TIMELINE = "_specimen", "_shown_trace", "_longest_trace"


class AssemblyInspector(LinkedView):
    """Of a study, a saved study's path, or a results table of gemmlab's kernels. Rows are numbered from 0."""

    _rows = traitlets.Unicode().tag(sync=True)
    _marks = traitlets.Unicode().tag(sync=True)

    def __init__(self, source: Any) -> None:
        selection = selection_of(source)
        self.mode: int | None = None  # a StreamK in place of the candidate's own
        self.diffing = self.tracing = False
        self._shelf, self._cursor = Shelf(selection), Cursor()
        self._specimen: Specimen | None = None
        self._looked_at: Any = None
        self._traces: list[Timeline] = []
        lanes = h("div.layers.fill", slot("lanes", "fill"), slot("now", "over"))
        super().__init__(
            selection, "Assembly",
            page("Assembly", slot("tools", "bar"), slot("refusal"), h("div.listing.fill"), slot("finding", "bar"),
                 kind="code"),
            page("Main loop", slot("loop", "thirds"), kind="detail"),
            page("Timeline", slot("modes", "bar"), lanes, slot("walk", "bar"), kind="detail"),
        )  # fmt: skip

    @property
    def kernel(self) -> Kernel:
        """The one on show."""
        return self._shown().kernel

    @property
    def marked(self) -> list[str]:
        """The lines that are highlighted."""
        return [str(self._cursor.rows[number]) for number in self._cursor.marked]

    @action
    def search(self, text: str) -> None:
        """Highlight the lines that hold some text."""
        self._mark(f"“{text}”" * bool(text), self._code().search(text))

    @action
    def show_uses(self, name: str) -> None:
        """Highlight the uses of a register or a label."""
        self._mark(f"uses of {name}", self._code().uses(name), jump=False)

    @action
    def show_fork(self, name: str | None) -> None:
        """Highlight the lines that a fork parameter shaped."""
        if name is not None and name not in self.kernel.candidate:
            raise InputError(unknown("fork parameter", name, self.kernel.candidate))
        self._mark(f"shaped by {name}" * bool(name), self._code().shaped_by(name or ""))

    @action
    def fold(self, section: str | None = None, *, folded: bool = True) -> None:
        """Fold or open the sections of this name. Without one, all those that hold no other."""
        self._cursor.fold(section, folded)

    @action
    def show_diff(self, shown: bool = True) -> None:
        if shown:
            self._baseline()
        self.diffing = shown

    @action
    def set_mode(self, mode: int | None) -> None:
        """Show the candidate with another StreamK, on the same axis. None is its own."""
        own = self._shelf.get(self.selection.choice).kernel.schedule.mode
        mode = None if mode == own else mode
        self.tracing &= self._shelf.get(self.selection.choice, mode).trace is not None
        self.mode = mode

    def trace(self, *, wait: bool = True) -> None:
        """Run a traced build of the kernel on show, and draw that in place of the plan."""
        specimen = self._shown()
        self._shelf.require_sound()
        self.tracing = True
        self.selection.work("tracing", specimen.run_traced)
        if wait:
            self.selection.worker.wait()

    @action
    def show_trace(self, trace: pd.DataFrame) -> None:
        """Draw what `kernel.trace()` gave for the kernel on show, at another time or on another machine."""
        self._shown().adopt(trace)
        self.tracing = True

    @action
    def show_plan(self) -> None:
        self.tracing = False

    @action
    def show_item(self, worker: int, item: int = 0) -> None:
        """Highlight the sections that a worker runs for one of its work items, and its closing branch."""
        reading, shown = self._code(), self._timeline()
        if item not in range(count := len(shown.items(worker))):
            raise InputError(
                f"Worker {worker} has {count} work items, numbered from 0. There are {shown.workers} workers."
            )
        self._redraw()
        self._cursor.visit(timeline.visit(reading, shown, worker, item), item)

    def diff(self) -> list[str]:
        """The lines that differ from the baseline's, each after its "+" or "-"."""
        return [f"{sign} {row}" for sign, row in self._shown().changes(self._baseline()) if sign != " "]

    def mix(self) -> dict[str, int]:
        """The main loop's instructions by kind."""
        return self._shown().reading.mix()

    def timeline(self) -> pd.DataFrame:
        """The timeline on show. `attrs["unit"]` is that of `start` and `stop`."""
        table = pd.DataFrame(self._timeline().spans)
        table.attrs["unit"] = self._timeline().unit
        return table

    def help(self, opcode: str) -> str:
        return explain(opcode).help

    def _shown(self) -> Specimen:
        return self._shelf.get(self.selection.choice, self.mode)

    def _baseline(self) -> Specimen:
        if self.selection.baseline is None:
            raise InputError("There is no baseline to compare with. Pin a candidate first.")
        return self._shelf.get(self.selection.baseline)

    def _code(self) -> Any:
        self.diffing = False
        return self._shown().reading

    def _mark(self, what: str, rows: list[int], *, jump: bool = True) -> None:
        self._redraw()
        self._cursor.mark(what, rows, jump=jump)

    def _timeline(self) -> Timeline:
        return self._shown_trace or self._shown().planned

    @property
    def _shown_trace(self) -> Timeline | None:
        return self._specimen.trace if self._specimen and self.tracing else None

    @property
    def _longest_trace(self) -> float:
        return max((trace.length for trace in self._traces), default=0.0)

    def _redraw(self) -> None:
        with self._lock, self.hold_sync():
            s, self._objection = self.selection, None
            if self._looked_at != (s.choice.candidate, s.choice.source, s.problem):
                self._looked_at, self.mode, self._traces = (s.choice.candidate, s.choice.source, s.problem), None, []
            self.diffing &= s.baseline is not None
            try:
                specimen = self._specimen = self._shown()
                self._cursor.show(specimen.reading, specimen.changes(self._baseline()) if self.diffing else None)
                self._traces += [specimen.trace] if specimen.trace and specimen.trace not in self._traces else []
            except GemmlabError as error:
                self._specimen, self._objection = None, str(error)
                self._cursor.show(None, None)
            self._rows, self._marks = self._cursor.rows_json, self._cursor.marks_json()
            super()._redraw()

    @action
    def _toggle(self, row: int) -> None:
        self._cursor.toggle(row)

    @action
    def _fold_all(self, folded: bool) -> None:
        self.fold(folded=folded)

    @action
    def _next(self, step: int) -> None:
        self._cursor.advance(step)

    @action
    def _trace(self) -> None:
        self.trace(wait=False)

    @action
    def _show_span(self, worker: int, start: float) -> None:
        self.show_item(worker, [span.start for span in self._timeline().items(worker)].index(start))

    @action
    def _download(self) -> Download:
        return Download(f"gemm{self.kernel.suffix}", self.kernel.source)

    @pane("_specimen", "mode")
    def _subtitle(self) -> Any:
        what = self._specimen and f"{self.selection.writer().name} for {self.selection.label}"
        return what, self.mode is not None and f"; a variant with StreamK {self.mode}"

    @pane("_objection")
    def _refusal(self) -> Any:
        return self._objection and h("p.note", self._objection, style="white-space:pre-wrap")

    @pane("_specimen", "diffing", "selection.baseline", "selection.choice", "_cursor.fork")
    def _tools(self) -> Any:
        forks = {None: "any"} | {name: name for name in (self._specimen.reading.forks if self._specimen else ())}
        pinned, baseline = self.selection.baseline == self.selection.choice, self.selection.baseline
        return (self._specimen or self.diffing) and (
            field("Search the listing", "search", type="search", placeholder="Search", size=12),
            menu("Shaped by", forks, self._cursor.fork, "show_fork"),
            h("span.group", button("Fold", "_fold_all", True), button("Unfold", "_fold_all", False)),
            h("span.group.end", button("Pin", "_pin", not pinned, on=pinned, tip="Make this kernel the baseline"),
              button("Diff", "show_diff", not self.diffing, on=self.diffing, disabled=not baseline)),
            button("Download", "_download"),
        )  # fmt: skip

    @pane("_cursor.summary")
    def _finding(self) -> Any:
        moves = button("↑", "_next", -1, aria_label="Previous match"), button("↓", "_next", 1, aria_label="Next match")
        return self._cursor.stops and h("span.group", moves), h("span.note", self._cursor.summary)

    @pane("_specimen", "selection.version")
    def _loop(self) -> Iterator[Any]:
        if not self._specimen:
            return
        loop, mix = self._specimen.reading.main_loop(), self.mix()
        bars = (meter(kind, n / len(loop), f"{n:,}", "inline", minor=kind != "multiply") for kind, n in mix.items())
        yield h("div", heading("Main loop", f"{len(loop):,} instructions"), bars)
        common = Counter(row.op for row in loop).most_common(max(len(mix), 4))
        rows = (
            h("tr", h("td", h("code", clipped(op, 26))), h("td", n), tip=f"{op}\n{self.help(op)}") for op, n in common
        )
        yield h("div", heading("Commonest"), h("table.pairs", rows))
        s = self.selection
        entry = s.sweep.entry(s.number, s.solution) if self.mode is None else None
        costs = gauges.resources(self.kernel.plan, {} if entry is None else s.sweep.record(entry))
        rows = (h("tr", h("td", name), h("td", text)) for name, text in costs.items())
        yield h("div", heading("Resources", "planned" if entry is None else "as recorded"), h("table.pairs", rows))

    @pane("_specimen", "_shown_trace", "selection.worker.doing", "selection.worker.error")
    def _modes(self) -> Any:
        if not self._specimen:
            return None
        mode, worker, traced = self.kernel.schedule.mode, self.selection.worker, self._shown_trace is not None
        modes = (
            button(n, "set_mode", n, on=n == mode, tip=name, aria_label=f"StreamK {n}") for n, name in enumerate(MODES)
        )
        trace = button("Trace", "_trace", on=traced, disabled=bool(worker.doing), tip="Run a traced build")
        return (
            heading("Timeline"), h("span.note", "StreamK"), h("span.group", modes), h("span.note", MODES[mode]),
            h("span.group.end", button("Plan", "show_plan", on=not traced), trace),
            job_status(worker, "tracing"),
        )  # fmt: skip

    def _chart(self) -> LaneChart:
        if self._shown_trace:
            return LaneChart(self._shown_trace, self._longest_trace)
        return LaneChart(
            self._timeline(), timeline.whole_tile_length(self.kernel.schedule, gauges.units(self.kernel.plan))
        )

    def _caption(self) -> str:
        writer, shown = self.selection.writer(), self._timeline()
        how = f"{'measured' if writer.basis == 'measured' else 'emulated'} on {writer.device}"
        how = "from a recorded trace" if self._shown().recorded else how
        axis = f"µs, {how}" if self._shown_trace else "iterations, planned, with free fix-ups"
        return f"{axis}; workers multiply {shown.busy:.0%} of the time"

    @pane(*_TIMELINE)
    def _lanes(self) -> Any:
        return self._specimen and self._chart().draw(self._caption())

    @pane(*_TIMELINE, "_cursor.visited")
    def _now(self) -> Any:
        visited = self._cursor.visited
        return visited and visited.item in self._timeline().spans and self._chart().mark(visited.item)

    @pane(*_TIMELINE, "_cursor.visited")
    def _walk(self) -> Any:
        with suppress(GemmlabError):
            shown, visited = self._timeline(), self._cursor.visited
            worker, item = (visited.item.worker, self._cursor.item) if visited else (0, -1)
            back = button("←", "show_item", worker, item - 1, disabled=item < 1, aria_label="Previous item")
            on = button("Next item", "show_item", worker, item + 1, disabled=item + 1 >= len(shown.items(worker)))
            keys = ("whole", "whole tile"), ("hatch", "partial"), ("wait", "wait"), ("save", "save"), ("add", "fix-up")
            box = field("Worker", "show_item", type="number", min=0, max=shown.workers - 1, value=worker)
            return (
                h("label", "Worker", box),
                h("span.group", back, on),
                h("span.end", legend(*keys)),
                visited and h("p.full", visited.story),
            )

    def _figure(self) -> "Figure":
        return pictures.timeline(self._timeline(), self._caption())
