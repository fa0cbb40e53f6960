"""AssemblyInspector: the selected kernel's listing, its diff against the baseline, and its workers' timeline."""

from contextlib import suppress
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from gemmlab.analysis.figures import canvas
from gemmlab.caching import no_collection
from gemmlab.errors import GemmlabError, InputError, UnsupportedError
from gemmlab.gemm.table import LISTING_FILE
from gemmlab.inspection import timeline
from gemmlab.inspection.timeline import Timeline
from gemmlab.targets.kernel import Kernel
from gemmlab.text import clipped, counted
from gemmlab.widgets import why
from gemmlab.widgets.diagrams import LaneChart, lanes_legend
from gemmlab.widgets.listing import NO_KERNEL
from gemmlab.widgets.markup import button, field, figure_button, h, note, page, slot, table_button
from gemmlab.widgets.state import listings
from gemmlab.widgets.state.kernels import InspectedKernel, KernelCache, writer_of
from gemmlab.widgets.state.selection import Choice
from gemmlab.widgets.view import Download, action, pane, task_status

MODES = ("no loop", "even shares", "shared first", "whole first", "queue", "hybrid")
PICTURED_LINES = 24
_TIMELINE = "_inspected", "_shown_trace", "_longest_trace"


class AssemblyInspector(why.WhyView):
    """Of a study, a results table, a listing or several, or the path of any of these. Rows are numbered from 0.

    With a second listing as `baseline`, it opens on their diff.
    """

    @no_collection()
    def __init__(self, source: Any, *, baseline: Any = None) -> None:
        selection, given = listings.opened(source, baseline)
        self.mode: int | None = None  # the StreamK that `set_mode` put in place of a candidate's own
        self.tracing = False
        self._last_traced: InspectedKernel | None = None
        self._own: Choice = selection.choice  # what was selected before `set_mode`
        self._looked_at: Any = None
        self._traces: list[Timeline] = []
        lanes = h("div.layers.fill", slot("lanes", "fill"), slot("now", "over"))
        figure = h("div.column.fill", slot("headline"), lanes, slot("keys", "status.keys"), data_figure="timeline")
        parts = slot("modes", "bar.modes"), figure, slot("walk", "bar.line.walk")
        only_files = LISTING_FILE in selection.data.index.table
        pages = [] if only_files else [page("Timeline", parts, kind="detail.timeline"), why.PAGE]
        super().__init__(KernelCache(selection, given), *pages)
        if baseline is not None:
            self.show_diff()

    @property
    def kernel(self) -> Kernel:
        """The one on show."""
        return self._written().kernel

    @action
    def set_mode(self, mode: int | None) -> None:
        """Select the same candidate with another StreamK, and draw it on the same axis. None is its own."""
        self._written()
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
        inspected, tasks = self._written(), self.data.tasks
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
        self._written().adopt(trace)
        self.tracing = True

    @action
    def show_plan(self) -> None:
        self.tracing = False

    @action
    def show_item(self, worker: int, item: int = 0) -> None:
        """Highlight the sections that a worker runs for one of its work items, and its closing branch."""
        listing, shown = self._written().listing, self._timeline()
        if item not in range(count := len(shown.items(worker))):
            items = counted(count, "work item")
            raise InputError(f"Worker {worker} has {items}, numbered from 0. There are {shown.workers} workers.")
        self.diffing = False
        self._redraw()
        self._cursor.visit(timeline.visit(listing, shown, worker, item), item)

    def timeline(self) -> pd.DataFrame:
        """The timeline on show. `attrs["unit"]` is that of `start` and `stop`."""
        table = pd.DataFrame(self._timeline().spans)
        table.attrs["unit"] = self._timeline().unit
        return table

    def _timeline(self) -> Timeline:
        return self._shown_trace or self._written().planned

    @property
    def _shown_trace(self) -> Timeline | None:
        return self._inspected.trace if self._inspected and self.tracing else None

    @property
    def _longest_trace(self) -> float:
        return max((trace.length for trace in self._traces), default=0.0)

    def _follow_selection(self) -> None:
        """A candidate's traces share an axis with those of its StreamK variants, until something else is selected."""
        super()._follow_selection()
        choice = self.selection.choice
        if self.mode is None or choice.candidate != self._own.candidate | {"StreamK": self.mode}:
            self._own, self.mode = choice, None
        if self._looked_at != (looked_at := (self._own.candidate, self._own.source, self.selection.problem)):
            self._looked_at, self._traces = looked_at, []
        if self._inspected and self._inspected.trace and self._inspected.trace not in self._traces:
            self._traces.append(self._inspected.trace)

    @action
    def _trace(self) -> None:
        self.trace(wait=False)

    @action
    def _show_span(self, worker: int, start: float) -> None:
        self.show_item(worker, [span.start for span in self._timeline().items(worker)].index(start))

    @action
    def _download_timeline(self) -> Download:
        unit = "us" if self._shown_trace else "iterations"
        names = {"start": f"start_{unit}", "stop": f"stop_{unit}"}
        return Download.of_table("timeline", self.timeline().rename(columns=names))

    @pane("_listed", "mode", "diffing", "selection.baseline")
    def _subtitle(self) -> Any:
        if self._listed and not self._inspected:
            against = self.diffing and f", against {clipped(self._name(self._sides()[0]), 60)}"
            return clipped(self._listed.tree.name, 60 if against else 120), against
        what = self._inspected and f"{writer_of(self.selection).name} for {self.selection.label}"
        return (
            what,
            self._inspected and self._inspected.edited and ", edited",
            self.mode is not None and f"; a variant with StreamK {self.mode}",
        )

    # The timeline

    @pane("_inspected", "_shown_trace", "data.tasks.state")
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
        return self._chart().draw() if self._inspected else self._listed and note(NO_KERNEL)

    @pane(*_TIMELINE, "_rooms", "_cursor.visited")
    def _now(self) -> Any:
        visited = self._cursor.visited
        return visited and visited.item in self._timeline().spans and self._chart().mark(visited.item)

    @pane(*_TIMELINE)
    def _keys(self) -> Any:
        with suppress(GemmlabError):
            axis = self._caption(self._written())[1]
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
        if not self._listed:
            return None
        try:
            inspected = self._written()
            busy, axis = self._caption(inspected)
            figure = _plot(self._shown_trace or inspected.planned, f"{axis}. {busy}.")
        except UnsupportedError:  # there is no schedule, or it has too many work items to plan
            figure = canvas.new_figure(8, 0.4, canvas.plain(clipped(self._name(self._listed), 80)))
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
