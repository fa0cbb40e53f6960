"""BenchExplorer: open, filter and compare benchmark files, on one screen with a ParetoExplorer."""

import io
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from gemmlab.analysis import html_report
from gemmlab.analysis.baseline import FIRST, Baseline, first_choices, solution_baseline, title_of
from gemmlab.analysis.figures import plot_compare, plot_winners
from gemmlab.analysis.problems import distinctive
from gemmlab.analysis.scores import checked, flags
from gemmlab.analysis.winners import winners_of
from gemmlab.errors import InputError
from gemmlab.formats.bench import read_files
from gemmlab.formats.source import Options
from gemmlab.gemm.readings import reading_columns
from gemmlab.gemm.table import DERIVED_COLUMNS, FIRST_CHOICE, LISTING_FILE, SOURCE_FILE
from gemmlab.text import counted
from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.markup import (
    alert,
    button,
    field,
    figure_button,
    form,
    h,
    menu,
    note,
    page,
    progress_bar,
    slot,
    table_button,
)
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.state.benchmarks import Benchmarks
from gemmlab.widgets.state.editing import unquoted
from gemmlab.widgets.state.index import ResultIndex
from gemmlab.widgets.state.tasks import TaskRunner, TaskStopped
from gemmlab.widgets.tables import comparison_summary, comparison_table, winners_table
from gemmlab.widgets.view import Download, Frame, View, action, pane, task_status

MAX_UPLOAD = 256 << 20
MAX_DOWNLOAD_CELLS = 10_000_000
MOST_LISTED = 200
PATIENCE_SECONDS = 1.0  # a click waits so long for its work, which then goes on in the background
FACETS = ("dtype", "trans", "device", SOURCE_FILE)
TASKS = READING, FILTERING, COMPARING, REPORTING = "reading", "filtering", "comparing", "writing the report"
SAMPLE = Path(__file__).parents[1] / "samples" / "h100" / "sweep.csv"


class BenchExplorer(Frame):
    """Of a results table or whatever `gl.read_bench` takes. It is also compared with `before` and `baseline`."""

    def __init__(self, table: Any = None, *, before: Any = None, baseline: Any = None) -> None:
        self.pareto: ParetoExplorer | None = None
        self.assembly: AssemblyInspector | None = None
        self._files = _Files(self._show)
        super().__init__(self._files)
        self.add_class("gemmlab-bench")
        if table is not None:
            self.load(table)
        if baseline is not None:
            self.set_baseline(baseline)
        if before is not None:
            self.compare_with(before)

    def load(self, source: Any) -> None:
        self._files.finish(self._files.load, source)

    def compare_with(self, before: Any) -> None:
        """Compare with an earlier file or table. None ends the comparison."""
        self._files.finish(self._files.compare_with, before)

    def set_baseline(self, baseline: Any) -> None:
        """Set the best solutions against one of the table's, by its name, or another file or table. None ends that."""
        self._files.finish(self._files.set_baseline, baseline)

    def filter(self, text: str) -> None:
        """Keep the rows that meet conditions such as "m >= 1024, dtype = f16, solution ~ MT128"."""
        self._files.finish(self._files.filter, text)

    @property
    def table(self) -> pd.DataFrame | None:
        """The rows that pass the filter."""
        return self._files.opened.rows

    @property
    def comparison(self) -> pd.DataFrame | None:
        """What `gl.compare` gives for the sizes and kernels that pass the filter."""
        if isinstance(outcome := self._files.opened.outcome, InputError):
            raise outcome
        return outcome

    @property
    def versus(self) -> pd.DataFrame | None:
        """What `gl.analysis.versus` gives for the baseline, under the filter."""
        if isinstance(outcome := self._files.opened.against_baseline, InputError):
            raise outcome
        return outcome

    def _show(self, table: pd.DataFrame, is_new: bool) -> ParetoExplorer:
        if self.pareto is None:
            self.pareto = ParetoExplorer(table)
        else:
            self.pareto.data.load(table)
            if is_new:  # a baseline outlives a filter, but not its table
                self.pareto.selection.unpin()
        self._show_listings(self.pareto, LISTING_FILE in table and table[LISTING_FILE].notna().any())
        return self.pareto

    def _show_listings(self, pareto: ParetoExplorer, has_files: bool) -> None:
        """A Tensile run's assembly stands beside its front."""
        self.assembly = (self.assembly or AssemblyInspector(pareto.selection)) if has_files else None
        self.children = tuple(filter(None, (self._files, pareto, self.assembly)))
        self._set_class("gemmlab-listings", has_files)

    def _figure(self) -> Figure | None:
        """The page that is in sight. Until a browser has said which, a comparison comes first."""
        files, outcome = self._files, self._files.opened.outcome
        if self.pareto is None:
            return None
        if isinstance(outcome, pd.DataFrame) and files._in_sight("changes"):
            return plot_compare(outcome)
        if isinstance(against := files.opened.against_baseline, pd.DataFrame) and files._in_sight("versus"):
            return plot_compare(against)
        index = self.pareto.data.index
        if files._in_sight("winners") and not (index.has_rivals and self.pareto._in_sight("detail")):
            return plot_winners(winners_of(index.scores))
        return self.pareto._figure()


class _Files(View):
    """Every change is worked out in the background, and replaces what is open only once it has succeeded."""

    def __init__(self, show: Callable[[pd.DataFrame, bool], ParetoExplorer]) -> None:
        self.opened, self.tasks = Benchmarks(), TaskRunner()
        self.tasks.listeners.add(self._changed)
        self.pareto: ParetoExplorer | None = None
        self.index: ResultIndex | None = None
        self._show, self._next_page = show, ""
        self._share: float | None = None
        self._upload: bytearray | None = None
        self._upload_size = 0
        self._done = threading.Condition(lock := threading.RLock())
        bar = h("div.bar.line", _opener("a file", "load", "Open"), slot("filters", "bar.line"))
        status = h("div.bar.line", slot("report", "cut"), slot("status", "end"))
        earlier = h("div.bar.line", _opener("an earlier file", "compare_with", "Compare"), slot("earlier", "bar.line"))
        baseline = h("div.bar.line", _opener("a baseline file", "set_baseline", "Use"), slot("baseline", "bar.line"))
        super().__init__(
            lock, "", bar, status,
            page("Winners", slot("winners", "column.fill"), kind="later"),
            page("Comparison", earlier, slot("changes", "split.fill"), kind="later"),
            page("Baseline", baseline, slot("versus", "split.fill"), kind="later"),
            page("File", slot("file"), kind="later"),
        )  # fmt: skip

    def finish(self, change: Callable[[Any], None], argument: Any) -> None:
        """Make a change, and wait for it however long it takes."""
        change(argument)
        self.tasks.wait()

    @action
    def load(self, source: Any) -> None:
        chosen = self.opened.baseline
        kept = None if chosen and chosen.own else chosen  # a solution belongs to its table
        self._start(READING, lambda: replace(self.opened, table=self._read(source), conditions="", baseline=kept))

    @action
    def set_baseline(self, wanted: Any) -> None:
        self._start(COMPARING, lambda: replace(self.opened, baseline=self._baseline_of(wanted)))

    def _baseline_of(self, wanted: Any) -> Baseline | None:
        """True, from the menu, is the library's first choice."""
        if (wanted := _given(wanted)) is None:
            return None
        if self.opened.table is None:
            raise InputError("There is nothing to set against a baseline. Open a file first.")
        if wanted is True:
            return first_choices(self.opened.table)
        if found := solution_baseline(self.opened.table, wanted):
            return found
        other = self._read(wanted)
        return Baseline(other, title_of(other, "the baseline table"), own=False)

    @action
    def compare_with(self, source: Any) -> None:
        if _given(source) is None:
            self._start(COMPARING, lambda: replace(self.opened, before=None))
        else:
            self._start(COMPARING, lambda: replace(self.opened, before=self._read(source), across_devices=False))

    @action
    def filter(self, text: str) -> None:
        if self.opened.table is None:
            raise InputError("There is nothing to filter. Open a file first.")
        self._start(FILTERING, lambda: replace(self.opened, conditions=text))

    def _start(self, doing: str, change: Callable[[], Benchmarks]) -> None:
        self._work(doing, lambda: self._adopt(change))

    def _work(self, doing: str, task: Callable[[], None]) -> None:
        if self.tasks.doing:
            raise InputError(f"The explorer is busy {self.tasks.doing}. Stop it, or wait for it to end.")
        self._share = self._upload = None
        self.tasks.start(doing, task, timing=False, progress=lambda: self._share)
        if self._done.wait_for(lambda: not self.tasks.doing, PATIENCE_SECONDS) and self.tasks.error:
            error, self.tasks.error = self.tasks.error, None  # it is answered where it was asked
            self._redraw()
            raise error

    def _read(self, source: Any) -> pd.DataFrame:
        if isinstance(source, pd.DataFrame):
            return checked(source)
        return read_files([unquoted(source) if isinstance(source, str) else source], Options(), self._progressed)[0]

    def _progressed(self, share: float | None) -> None:
        if self.tasks.stopping.is_set():
            raise TaskStopped
        self._share = share
        self.tasks.pause(timing=False)

    def _adopt(self, change: Callable[[], Benchmarks]) -> None:
        old, new = self.opened, change()
        self._progressed(None)
        rows, outcome, against = new.rows, new.outcome, new.against_baseline
        self._progressed(None)
        is_new = new.table is not old.table
        if rows is not None and (is_new or new.conditions != old.conditions):
            self.pareto = self._show(rows, is_new)
        with self._lock:
            self.opened, self.index = new, self.pareto and self.pareto.data.index
            if outcome is not None and new.before is not old.before:
                self._turn_to("Comparison")
            elif against is not None and new.baseline is not old.baseline:
                self._turn_to("Baseline")
            elif self.index and is_new and outcome is None:
                self._turn_to("Fronts" if self.index.has_rivals else "Winners")

    def _turn_to(self, name: str) -> None:
        self._next_page = name
        for view in filter(None, (self, self.pareto)):
            view._reveal(name)

    @action
    def _seen(self, hidden: list[str], rooms: dict[str, list[int]], removed: bool) -> None:
        """A file that was opened before the explorer was displayed still comes up on its page."""
        if not self._hidden and self._next_page:
            self._reveal(self._next_page)
        super()._seen(hidden, rooms, removed)

    def _changed(self) -> None:
        with self._done:
            self._done.notify_all()
        self._redraw()

    @action
    def _stop(self) -> None:
        self._upload = None
        self.tasks.stopping.set()

    @action
    def _open_sample(self) -> None:
        self.load(SAMPLE)

    @action
    def _narrow(self, column: str, value: str) -> None:
        quoted = f'"{value}"' if "," in value else value
        self.filter(", ".join(filter(None, [self.opened.conditions.strip(), f"{column} = {quoted}"])))

    @action
    def _ignore_devices(self, ignored: bool) -> None:
        self._start(COMPARING, lambda: replace(self.opened, across_devices=ignored))

    @action
    def _show_size(self, number: int) -> None:
        if self.pareto:
            self.pareto.selection.select(problem=number)
            self._turn_to("Fronts")

    @action
    def _receive(self, method: str, name: str, offset: int, size: int, part: memoryview) -> None:
        if size > MAX_UPLOAD:
            raise InputError(f"{name} is over the {MAX_UPLOAD >> 20} MiB that can be uploaded. Give its path instead.")
        if offset == 0:
            self._upload, self._upload_size = bytearray(), size
        if self._upload is None:
            raise InputError(f"The upload of {name} was stopped.")
        self._upload[offset:] = part
        if len(self._upload) >= size:
            file, self._upload = io.BytesIO(self._upload), None
            file.name = name
            {"load": self.load, "compare_with": self.compare_with, "set_baseline": self.set_baseline}[method](file)

    @action
    def _download(self, name: str) -> Download:
        assert self.index and self.opened.table is not None
        scores = self.index.scores
        tables: dict[str, Callable[[], Any]] = {
            "rows": lambda: self.opened.rows,
            "winners": lambda: winners_of(scores) if len(scores.row) else self.opened.rows,
            "comparison": lambda: self.opened.outcome,
            "baseline": lambda: self.opened.against_baseline,
            "unused-lines": lambda: pd.DataFrame(list(_facts(self.opened.table)["unused"])),
        }
        if (table := tables[name]()).size > MAX_DOWNLOAD_CELLS:
            raise InputError(
                f"A download holds at most {MAX_DOWNLOAD_CELLS:,} cells. "
                "Filter the rows, or save them with gl.formats.write_csv(explorer.table, path)."
            )
        return Download.of_table(name, table)

    @action
    def _download_report(self) -> Future[Download | None]:
        """Of what is on show: the same filter, earlier file and baseline."""
        opened, answer = self.opened, Future[Download | None]()

        def write() -> None:
            download = None
            try:
                before, table = opened.compared if opened.before is not None or opened.baseline else (None, opened.rows)
                before = None if opened.before is None else before
                options: dict[str, Any] = {"ignore": opened.ignored, "conditions": opened.conditions}
                text = html_report.render(table, before, opened.baseline, progress=self._progressed, **options)
                download = Download("report.html", text)
            finally:
                answer.set_result(download)

        self._work(REPORTING, write)
        return answer

    @property
    def _uploaded(self) -> float | None:
        return None if self._upload is None else len(self._upload) / self._upload_size

    @pane("tasks.state", "_uploaded")
    def _status(self) -> Any:
        if self._uploaded is not None:
            return h("span.job", progress_bar(self._uploaded), h("span.note", "uploading…"), button("Stop", "_stop"))
        return task_status(self.tasks, *TASKS)

    @pane("opened")
    def _filters(self) -> Iterator[Any]:
        if (rows := self.opened.rows) is None:
            return
        hint = "Filter, as in m >= 1024, solution ~ MT128"
        yield field("Filter", "filter", value=self.opened.conditions, placeholder=hint)
        for name in FACETS:
            values = [str(value) for value in rows[name].dropna().unique()] if name in rows else []
            if len(values) > 1:
                choices = {"": f"any {name}"} | {value: value for value in values[:MOST_LISTED]}
                yield menu(name, choices, "", "_narrow", name, bare=True)
        if self.opened.conditions:
            yield button("Clear", "filter", "")
        tip = "Download one HTML page with the answer, the tables and the figures"
        yield button("Report", "_download_report", kind="main", aria_label="Download the report", tip=tip)

    @pane("opened")
    def _report(self) -> Iterator[Any]:
        if self.index is None or (table := self.opened.table) is None:
            yield h("span.note", "No file is open.")
            return
        rows = self.index.table
        yield h("b", title_of(table, "A table")), " "
        counts = [counted(len(rows), "row"), counted(len(self.index.labels), "problem")]
        if len(rows) < len(table):
            counts[0] = f"{len(rows):,} of {counted(len(table), 'row')}"
        if "solution" in rows and (solutions := rows["solution"].nunique()):
            counts.append(counted(solutions, "solution"))
        if "status" in rows:
            counts += [
                f"{count:,} {status}" for status, count in rows["status"].value_counts().items() if status != "ok"
            ]
        yield h("span.note", ", ".join(counts))
        if unused := _facts(table)["unused_count"]:
            yield " ", h("a.failed", f"Could not use {counted(unused, 'line')}", do=("_show_file",))
        elif warned := _facts(table)["warnings"]:
            yield " ", h("a.failed", counted(len(warned), "warning"), do=("_show_file",))

    @action
    def _show_file(self) -> None:
        self._turn_to("File")

    @pane("opened")
    def _winners(self) -> Any:
        if self.index is None:
            return _welcome()
        timed = len(self.index.scores.row) > 0
        title = "The fastest solution of each size" if timed else "These sizes have no valid timing"
        basis = " and ".join(sorted(set(self.index.bases))) if timed else ""
        downloads = h("span.end", figure_button("winners"), table_button("the winners", "_download", "winners"))
        bar = h("div.bar", h("h4", title), h("span.note", basis), downloads)
        return bar, h("div.scroll", winners_table(self.index))

    @pane("opened")
    def _earlier(self) -> Iterator[Any]:
        if (before := self.opened.before) is None:
            return
        yield h("span.cut", "with ", h("b", title_of(before, "an earlier table")))
        yield _across(self.opened.across_devices)
        yield button("Close", "compare_with", None)
        if isinstance(self.opened.outcome, pd.DataFrame):
            yield h("span.end", figure_button("comparison"), table_button("the comparison", "_download", "comparison"))

    @pane("opened")
    def _changes(self) -> Any:
        if self.opened.before is None:
            return note("Give an earlier file, to see which sizes have become faster or slower since.")
        if (outcome := self.opened.outcome) is None:
            return note("Open the later file above.")
        return _comparison(outcome)

    @pane("opened")
    def _baseline(self) -> Iterator[Any]:
        if (table := self.opened.table) is None:
            return
        chosen = self.opened.baseline
        counts = table["solution"].value_counts(sort=False) if "solution" in table else pd.Series(dtype=int)
        names = [str(name) for name in counts[counts > 0].nlargest(MOST_LISTED).index]  # on the most sizes first
        choices: dict[Any, str] = {"": "choose one"} | ({True: FIRST} if flags(table, FIRST_CHOICE).any() else {})
        current = "" if not chosen or not chosen.own else True if chosen.name == FIRST else chosen.name
        if isinstance(current, str) and current and current not in names:
            names.append(current)
        if len(choices := choices | dict(zip(names, distinctive(names), strict=True))) > 1:
            yield menu("or a solution", choices, current, "set_baseline")
        if chosen and not chosen.own:
            yield h("span.cut", "against ", h("b", chosen.name)), _across(self.opened.across_devices)
        if chosen:
            yield button("Close", "set_baseline", None)
        if isinstance(self.opened.against_baseline, pd.DataFrame):
            downloads = (
                figure_button("baseline"),
                table_button("the speedups over the baseline", "_download", "baseline"),
            )
            yield h("span.end", downloads)

    @pane("opened")
    def _versus(self) -> Any:
        if (outcome := self.opened.against_baseline) is None:
            return note(
                "Choose a solution, such as Default or cuBLAS, or another file, to set the best others against."
            )
        return _comparison(outcome)

    @pane("opened")
    def _file(self) -> Iterator[Any]:
        if self.index is None or (table := self.opened.table) is None:
            yield _welcome()
            return
        facts, rows = _facts(table), self.index.table
        yield h("div.bar", h("h4", "What was read"), h("span.end", table_button("the rows", "_download", "rows")))
        about = {"Files": [f"{name} ({kind})" for name, kind in zip(facts["files"], facts["formats"], strict=True)]}
        about["Versions"] = [f"{name} {value}" for name, value in facts["versions"]]
        for heading, name in {"Devices": "device", "Types": "dtype", "Transposes": "trans", "Basis": "basis"}.items():
            about[heading] = [str(value) for value in rows[name].dropna().unique()] if name in rows else []
        about["Fork parameters"] = self.index.parameters
        about["Derived costs"] = [name for name in DERIVED_COLUMNS if name in rows]
        about["Other readings"] = reading_columns(rows)
        about["Notes"] = list(facts["notes"])
        cells = {heading: ", ".join(map(str, values[:MOST_LISTED])) for heading, values in about.items() if values}
        yield h("table.about", (h("tr", h("th", heading), h("td", text)) for heading, text in cells.items()))
        if facts["unused_count"]:
            download = h("span.end", table_button("the unused lines", "_download", "unused-lines"))
            yield h("div.bar", h("h4", f"Could not use {counted(facts['unused_count'], 'line')}"), download)
            yield h("pre", "\n".join(map(str, facts["unused"][:MOST_LISTED])))


def _opener(what: str, method: str, verb: str) -> tuple[Markup, Markup]:
    path = field(f"Path of {what}", method, placeholder=f"Path of {what}")
    upload = field(f"Upload {what}", "_receive", method, type="file")
    return form(path, verb), h("label.upload", "Upload…", upload)


def _given(source: Any) -> Any:
    """None for a box that was left empty."""
    return (unquoted(source) or None) if isinstance(source, str) else source


def _across(on: bool) -> Markup:
    return button("Across devices", "_ignore_devices", not on, on=on, tip="Pair sizes whatever their device")


def _comparison(outcome: pd.DataFrame | InputError) -> Any:
    if isinstance(outcome, InputError):
        return h("div", alert(str(outcome)))
    return h("div.scroll", comparison_table(outcome)), h("div.side", comparison_summary(outcome))


def _welcome() -> Markup:
    formats = "hipblaslt-bench, Tensile, CUTLASS, Triton, TunableOp, AITER, or any CSV with m, n, k and a timing."
    sample = button("Open a sample sweep of an H100", "_open_sample")
    return h("div.welcome", h("div.big", "Open a benchmark file"), note(formats, " The format is detected."), sample)


def _facts(table: pd.DataFrame) -> dict[str, Any]:
    """What the reader said of a table. One that was made otherwise has none of it."""
    lists = ("files", "formats", "versions", "notes", "warnings", "unused")
    return {name: table.attrs.get(name, ()) for name in lists} | {"unused_count": table.attrs.get("unused_count", 0)}
