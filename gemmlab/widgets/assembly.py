"""AssemblyInspector: the selected kernel's listing, its diff against the baseline, and its workers' timeline."""

from collections import Counter
from contextlib import suppress
from typing import Any

import pandas as pd
import traitlets
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from gemmlab.analysis.figures import canvas
from gemmlab.errors import GemmlabError, InputError, UnsupportedError, unknown
from gemmlab.inspection import resource_use, timeline
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.opcodes import explain
from gemmlab.inspection.timeline import Timeline
from gemmlab.targets.kernel import WITHHELD, Kernel
from gemmlab.text import counted
from gemmlab.widgets.diagrams import LaneChart, lanes_legend
from gemmlab.widgets.markup import button, field, figure_button, h, menu, meter, note, page, slot, table_button
from gemmlab.widgets.state.kernels import Cursor, InspectedKernel, KernelCache, Query, writer_of
from gemmlab.widgets.state.selection import Choice, Selection
from gemmlab.widgets.view import Download, LinkedView, action, pane, task_status

MODES = ("no loop", "even shares", "shared first", "whole first", "queue", "hybrid")
OPCODES_IN_LAB, OPCODES_ALONE = 5, 14
PICTURED_LINES = 24
_TIMELINE = "_inspected", "_shown_trace", "_longest_trace"


class AssemblyInspector(LinkedView):
    """Of a study, a saved study's path, or a results table of gemmlab's kernels. Rows are numbered from 0."""

    _rows = traitlets.Bytes().tag(sync=True)  # JSON, which as text would be encoded and parsed a second time
    _marks = traitlets.Unicode().tag(sync=True)

    def __init__(self, source: Any) -> None:
        selection = Selection.of(source)
        self.mode: int | None = None  # the StreamK that `set_mode` put in place of a candidate's own
        self.diffing = self.tracing = False
        self._kernels, self._cursor = KernelCache(selection), Cursor()
        self._inspected: InspectedKernel | None = None
        self._last_traced: InspectedKernel | None = None
        self._own: Choice = selection.choice  # what was selected before `set_mode`
        self._looked_at: Any = None
        self._traces: list[Timeline] = []
        code = slot("tools", "bar.line.tools"), slot("refusal"), h("div.listing.fill"), slot("finding", "status")
        lanes = h("div.layers.fill", slot("lanes", "fill"), slot("now", "over"))
        figure = h("div.column.fill", slot("headline"), lanes, slot("keys", "status.keys"), data_figure="timeline")
        super().__init__(
            selection,
            "Assembly",
            page("Assembly", code, kind="code"),
            page("Main loop", slot("loop"), slot("costs"), kind="detail"),
            page("Timeline", slot("modes", "bar.modes"), figure, slot("walk", "bar.line.walk"), kind="detail.timeline"),
        )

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
        """Highlight the lines that hold some text, in the listing or in the diff."""
        self._ask(Query("search", text))

    @action
    def show_uses(self, name: str) -> None:
        """Highlight the uses of a register or a label."""
        self._ask(Query("uses", name), jump=False)

    @action
    def show_fork(self, name: str | None) -> None:
        """Highlight the lines that a fork parameter shaped."""
        if name is not None and name not in self.kernel.candidate:
            raise InputError(unknown("fork parameter", name, self.kernel.candidate))
        self._ask(Query("fork", name or ""))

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
        """Select the same candidate with another StreamK, and draw it on the same axis. None is its own."""
        if mode == self._kernels.get(self._own).kernel.schedule.mode:
            mode = None
        self.tracing &= self._kernels.get(self._own, mode).trace is not None
        self.mode = mode
        if mode is None:
            self.selection.select(self._own.solution or self._own.candidate)
        else:
            self.selection.select(self._own.candidate | {"StreamK": mode})

    def trace(self, *, wait: bool = True) -> None:
        """Run a traced build of the kernel on show, and draw that in place of the plan."""
        inspected, tasks = self._shown(), self.data.tasks
        inspected.kernel.require_traceable()
        self._kernels.require_sound()
        timing = writer_of(self.selection).basis == "measured"  # the emulator has a clock of its own

        def go_on() -> bool:
            tasks.pause(timing=timing)
            return not tasks.stopping.is_set()

        self.tracing, self._last_traced = True, inspected
        tasks.start("tracing", lambda: inspected.run_traced(go_on), timing=timing, progress=lambda: inspected.progress)
        if wait:
            tasks.wait()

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
        listing, shown = self._shown().listing, self._timeline()
        if item not in range(count := len(shown.items(worker))):
            raise InputError(
                f"Worker {worker} has {count} work items, numbered from 0. There are {shown.workers} workers."
            )
        self.diffing = False
        self._redraw()
        self._cursor.visit(timeline.visit(listing, shown, worker, item), item)

    def diff(self) -> list[str]:
        """The lines that differ from the baseline's, each after its "+" or "-"."""
        return [f"{sign} {row}" for sign, row in self._comparison().changes if sign != " "]

    def mix(self) -> dict[str, int]:
        """The main loop's instructions by kind."""
        return self._shown().listing.mix()

    def timeline(self) -> pd.DataFrame:
        """The timeline on show. `attrs["unit"]` is that of `start` and `stop`."""
        table = pd.DataFrame(self._timeline().spans)
        table.attrs["unit"] = self._timeline().unit
        return table

    def help(self, opcode: str) -> str:
        return explain(opcode).help

    def _shown(self) -> InspectedKernel:
        return self._kernels.get(self.selection.choice)

    def _baseline(self) -> InspectedKernel:
        if self.selection.baseline is None:
            raise InputError("There is no baseline to compare with. Pin a candidate first.")
        return self._kernels.get(self.selection.baseline)

    def _comparison(self) -> Comparison:
        return self._shown().against(self._baseline())

    def _ask(self, query: Query, *, jump: bool = True) -> None:
        self._shown()  # which says why, if there is no kernel
        self._cursor.ask(query, jump=jump)

    def _timeline(self) -> Timeline:
        return self._shown_trace or self._shown().planned

    @property
    def _shown_trace(self) -> Timeline | None:
        return self._inspected.trace if self._inspected and self.tracing else None

    @property
    def _longest_trace(self) -> float:
        return max((trace.length for trace in self._traces), default=0.0)

    def _redraw(self) -> None:
        with self._lock, self.hold_sync():
            self._follow_selection()
            self.diffing &= self.selection.baseline is not None
            try:
                inspected = self._inspected = self._shown()
                self._objection = WITHHELD if inspected.kernel.withheld else None
                self._cursor.show(self._comparison() if self.diffing else inspected.listing)
                if inspected.trace and inspected.trace not in self._traces:
                    self._traces.append(inspected.trace)
            except GemmlabError as error:
                self._inspected, self._objection = None, str(error)
                self._cursor.show(None)
            self._rows, self._marks = self._cursor.rows_json, self._cursor.marks_json()
            super()._redraw()

    def _follow_selection(self) -> None:
        """A candidate's traces share an axis with those of its StreamK variants, until something else is selected."""
        choice = self.selection.choice
        if self.mode is None or choice.candidate != self._own.candidate | {"StreamK": self.mode}:
            self._own, self.mode = choice, None
        if self._looked_at != (looked_at := (self._own.candidate, self._own.source, self.selection.problem)):
            self._looked_at, self._traces = looked_at, []

    @action
    def _show_uses_from(self, row: int, name: str) -> None:
        """The next match is then the one after the row that was clicked."""
        self.show_uses(name)
        self._cursor.at = row

    @action
    def _show_section(self, name: str | None) -> None:
        self._ask(Query("section", name or ""))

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
        """What the listing's page shows."""
        if not self.diffing:
            return Download(f"gemm{self.kernel.suffix}", self.kernel.source)
        name = writer_of(self.selection).solution
        old, new = name(self._baseline().kernel.candidate), name(self.kernel.candidate)
        return Download("gemm.diff", f"--- {old}\n+++ {new}\n{self._comparison().text()}")

    @action
    def _download_mix(self) -> Download:
        counts = Counter(row.op for row in self._shown().listing.main_loop()).most_common()
        rows = [(op, explain(op).kind, count) for op, count in counts]
        return Download.of_table("main-loop", pd.DataFrame(rows, columns=["opcode", "kind", "count"]))

    @action
    def _download_timeline(self) -> Download:
        unit = "us" if self._shown_trace else "iterations"
        names = {"start": f"start_{unit}", "stop": f"stop_{unit}"}
        return Download.of_table("timeline", self.timeline().rename(columns=names))

    # The listing

    @pane("_inspected", "mode")
    def _subtitle(self) -> Any:
        what = self._inspected and f"{writer_of(self.selection).name} for {self.selection.label}"
        return what, self.mode is not None and f"; a variant with StreamK {self.mode}"

    @pane("_objection")
    def _refusal(self) -> Any:
        return self._objection and h("p.note.refusal", self._objection)

    @pane("_inspected", "diffing", "selection.baseline", "selection.choice", "_cursor.query")
    def _tools(self) -> Any:
        if not self._inspected and not self.diffing:
            return None
        forks = self._inspected.listing.forks if self._inspected else []
        sections = [self._cursor.rows[row].op for row in sorted(self._cursor.ends)[1:]]
        asked = {self._cursor.query.kind: self._cursor.query.text or None}
        pinned = self.selection.baseline == self.selection.choice
        return (
            field("Search the listing", "search", type="search", placeholder="Search", value=asked.get("search")),
            menu("Go to a section", _options("Section", sections), asked.get("section"), "_show_section", bare=True),
            menu("Shaped by", _options("Shaped by", forks), asked.get("fork"), "show_fork", bare=True),
            button("Pin", "_pin", not pinned, on=pinned, kind="alone", tip="Make this kernel the baseline"),
            button("Diff", "show_diff", not self.diffing, on=self.diffing, tip="Compare with the baseline"),
        )

    @pane("_inspected", "diffing", "_cursor.summary")
    def _finding(self) -> Any:
        moves = button("↑", "_next", -1, aria_label="Previous match"), button("↓", "_next", 1, aria_label="Next match")
        what = "Diff" if self.diffing else "Listing"
        return self._inspected and (
            moves if self._cursor.stops else None,
            h("span.note.cut", self._cursor.summary, tip=self._cursor.summary),
            button("Fold", "_fold_all", True, kind="end"),
            button("Unfold", "_fold_all", False),
            button(what, "_download", kind="download", aria_label=f"Download the {what.lower()}"),
        )

    # The main loop

    @pane("_inspected")
    def _loop(self) -> Any:
        if not self._inspected:
            return None
        if not (loop := self._inspected.listing.main_loop()):
            return note("This kernel has no main loop.")
        title = h("span.cut", h("b", counted(len(loop), "instruction")), h("span.note", " in a trip of the main loop"))
        downloads = h("span.end", figure_button("main-loop"), table_button("the instruction mix", "_download_mix"))
        mix = self._inspected.listing.mix().items()
        bars = (meter(kind, count / len(loop), f"{count:,}", "inline", minor=kind != "multiply") for kind, count in mix)
        common = enumerate(Counter(row.op for row in loop).most_common(OPCODES_ALONE))
        opcodes = (
            h(
                "div.opcode" if place < OPCODES_IN_LAB else "div.opcode.alone",
                h("code.cut", op),
                h("span.note", f"{count:,}"),
                tip=f"{op}\n{self.help(op)}",
            )
            for place, (op, count) in common
        )
        columns = h("div.mix", h("div", bars), h("div", opcodes))
        return h("div", h("div.status", title, downloads), columns, data_figure="main-loop")

    @pane("_inspected", "data.version")
    def _costs(self) -> Any:
        if not self._inspected:
            return None
        entry = self.selection.entry
        costs = resource_use.resources(
            self._inspected.kernel.plan, {} if entry is None else self.data.index.record(entry)
        )
        pairs = (h("span", h("span.note", name), " ", text) for name, text in costs.items())
        return h("div.costs", pairs, h("span.note", "(planned)") if entry is None else None)

    # The timeline

    @pane("_inspected", "_shown_trace", "data.tasks.doing", "data.tasks.error", "data.tasks.share")
    def _modes(self) -> Any:
        tasks, traced = self.data.tasks, self._shown_trace is not None
        if not self._inspected:
            return tasks.doing == "tracing" and task_status(tasks, "tracing")
        mode = self._inspected.kernel.schedule.mode
        modes = (
            button(n, "set_mode", n, on=n == mode, tip=name, aria_label=f"StreamK {n}") for n, name in enumerate(MODES)
        )
        choice = h("span.note", "StreamK"), h("span.group", modes)
        if tasks.doing == "tracing":
            return choice, task_status(tasks, "tracing")
        trace = button("Trace", "_trace", on=traced, tip="Run a traced build")
        return (
            choice,
            h("span.note", MODES[mode]),
            h("span.group.end", button("Plan", "show_plan", on=not traced), trace),
            self._last_traced is self._inspected and task_status(tasks, "tracing"),
        )

    def _chart(self) -> LaneChart:
        whole_tiles = timeline.whole_tile_length(self.kernel.schedule, self.kernel.plan.resident)
        length = self._longest_trace if self._shown_trace else whole_tiles
        return LaneChart(self._timeline(), length, *self._room("lanes", 430, 150))

    def _caption(self, inspected: InspectedKernel) -> tuple[str, str]:
        """How busy the processors are, and what the axis shows."""
        writer, shown = writer_of(self.selection), self._shown_trace or inspected.planned
        processors = counted(shown.processors, inspected.kernel.plan.processors[1])
        share = f"{shown.busy:.1%}" if shown.busy < 0.1 else f"{shown.busy:.0%}"
        busy = f"{processors} {'multiplies' if shown.processors == 1 else 'multiply'} {share} of the time"
        if not self._shown_trace:
            return busy, "iterations, planned, with free fix-ups"
        if inspected.recorded:
            return busy, "µs, from a recorded trace"
        return busy, f"µs, {'measured' if writer.basis == 'measured' else 'emulated'} on {writer.device}"

    @pane(*_TIMELINE)
    def _headline(self) -> Any:
        with suppress(GemmlabError):  # the lanes say why there is no plan
            downloads = h("span.end", figure_button("timeline"), table_button("the timeline", "_download_timeline"))
            return self._inspected and h("div.status", h("span.cut", self._caption(self._inspected)[0]), downloads)

    @pane(*_TIMELINE, "_rooms")
    def _lanes(self) -> Any:
        return self._inspected and self._chart().draw()

    @pane(*_TIMELINE, "_rooms", "_cursor.visited")
    def _now(self) -> Any:
        visited = self._cursor.visited
        return visited and visited.item in self._timeline().spans and self._chart().mark(visited.item)

    @pane(*_TIMELINE)
    def _keys(self) -> Any:
        with suppress(GemmlabError):
            axis = self._caption(self._shown())[1]
            return h("span.note.cut", axis, tip=axis), h("span.end", lanes_legend(self._timeline()))

    @pane(*_TIMELINE, "_cursor.visited")
    def _walk(self) -> Any:
        with suppress(GemmlabError):
            shown, visited = self._timeline(), self._cursor.visited
            worker, item = (visited.item.worker, self._cursor.item) if visited else (0, -1)
            last = item + 1 >= len(shown.items(worker))
            back = button("←", "show_item", worker, item - 1, disabled=item < 1, aria_label="Previous item")
            on = button("→", "show_item", worker, item + 1, disabled=last, aria_label="Next item")
            box = field("Worker", "show_item", type="number", min=0, max=shown.workers - 1, value=worker, tip="Worker")
            story = visited.story if visited else "Click a bar, or step a worker, to see what it runs."
            return box, h("span.group", back, on), h("span.note.story", story, tip=story)

    def _figure(self) -> Figure | None:
        if not (inspected := self._inspected):
            return None
        try:
            busy, axis = self._caption(inspected)
            figure = _plot(self._shown_trace or inspected.planned, f"{axis}. {busy}.")
        except UnsupportedError:  # there are too many work items to plan
            figure = canvas.new_figure(8, 0.4, "Assembly")
        return _with_text_below(figure, self._cursor.excerpt(PICTURED_LINES))


def _plot(shown: Timeline, caption: str) -> Figure:
    title = "Each worker's tiles" + ("; partial ones are hatched" if shown.workers <= timeline.FEW_LANES else "")
    figure = canvas.new_figure(8, min(1.4 + 0.3 * shown.workers, 4), title)
    (axes,) = canvas.panels(figure)
    timeline.plot_lanes(axes, [span for span in shown.spans if span.phase == "compute"], shown.workers, shown.length)
    axes.set(xlabel=canvas.plain(caption), ylabel="worker")
    return figure


def _with_text_below(figure: Figure, lines: list[str]) -> Figure:
    inches = 0.148 * len(lines) + 0.1
    figure.set_figheight(height := figure.get_figheight() + inches)
    figure.set_layout_engine(ConstrainedLayoutEngine(rect=(0, inches / height, 1, 1 - inches / height)))
    figure.text(0.01, inches / height, "\n".join(lines), family="monospace", fontsize=8, va="top", parse_math=False)
    return figure


def _options(prompt: str, names: list[str]) -> dict[str | None, str]:
    return {None: prompt, **{name: name for name in names}}
