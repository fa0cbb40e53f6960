"""BenchExplorer: open, filter and compare benchmark files, in front of a ParetoExplorer."""

import io
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pandas as pd

from gemmlab.analysis.compare import VERDICTS, compare
from gemmlab.analysis.figures.rankings import plot_compare
from gemmlab.analysis.naming import basis_of, labels, plural
from gemmlab.analysis.report import summary
from gemmlab.errors import InputError
from gemmlab.formats.bench import read_bench
from gemmlab.formats.report import ReadWarning
from gemmlab.inspection.filters import filtered
from gemmlab.widgets.markup import alert, button, field, h, heading, menu, meter, note, page, slot
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.view import Frame, View, action, pane

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_UPLOAD = 256 << 20
MOST_LISTED = 200
FACETS = ("dtype", "trans", "device", "source_file")


class BenchExplorer(Frame):
    """Of a results table or whatever `gl.read_bench` takes. With `before`, it is also compared with that one."""

    def __init__(self, table: Any = None, *, before: Any = None) -> None:
        self.pareto: ParetoExplorer | None = None
        self._files = _Files(self._show)
        super().__init__(self._files)
        if table is not None:
            self.load(table)
        if before is not None:
            self.compare_with(before)

    def load(self, source: Any) -> None:
        self._files.load(source)

    def compare_with(self, before: Any) -> None:
        """Compare with an earlier file or table. None ends the comparison."""
        self._files.compare_with(before)

    def filter(self, text: str) -> None:
        """Keep the rows that meet conditions such as "m >= 1024, dtype = f16, solution ~ MT128"."""
        self._files.filter(text)

    @property
    def table(self) -> pd.DataFrame | None:
        """The rows that pass the filter."""
        return self._files.rows

    @property
    def comparison(self) -> pd.DataFrame | None:
        """What `gl.compare` gives for the rows that pass the filter."""
        return self._files.comparison()

    def _show(self, table: pd.DataFrame) -> None:
        if self.pareto:
            self.pareto.selection.load(table)
        else:
            self.pareto = ParetoExplorer(table)
            self.children = (self._files, self.pareto)

    def _figure(self) -> "Figure | None":
        return plot_compare(found) if (found := self.comparison) is not None else self.pareto and self.pareto._figure()


class _Files(View):
    def __init__(self, show: Callable[[pd.DataFrame], None]) -> None:
        self.whole: pd.DataFrame | None = None
        self.rows: pd.DataFrame | None = None
        self.before: pd.DataFrame | None = None
        self.conditions, self.version, self.across_devices = "", 0, False
        self._show, self._upload = show, bytearray()
        boxes = [
            h(
                "div.bar", h("span.note.lead", label),
                field(f"Path of {what}", method, placeholder="a path, then Enter", size=40),
                h("span.note", "or"), field(f"Upload {what}", "_receive", method, type="file"),
            )
            for label, what, method in (("Open", "a file", "load"), ("Compare with", "an earlier file", "compare_with"))
        ]  # fmt: skip
        super().__init__(
            threading.RLock(), "", *boxes, slot("filters", "bar"),
            page("Report", slot("subtitle", "note"), slot("report"), kind="later"),
            page("Comparison", slot("changes"), kind="later"),
        )  # fmt: skip

    @action
    def load(self, source: Any) -> None:
        table = _read(source)
        self._show(table)
        self.whole = self.rows = table
        self.conditions, self.version = "", self.version + 1

    @action
    def compare_with(self, source: Any) -> None:
        self.before = None if source is None or (isinstance(source, str) and not source.strip()) else _read(source)
        self.across_devices, self.version = False, self.version + 1

    @action
    def filter(self, text: str) -> None:
        if self.whole is None:
            raise InputError("There is nothing to filter. Open a file first.")
        rows = filtered(self.whole, text)
        self._show(rows)
        self.rows, self.conditions, self.version = rows, text, self.version + 1

    def comparison(self) -> pd.DataFrame | None:
        if self.before is None or self.rows is None:
            return None
        ignored = ("device", "compute_units") if self.across_devices else ()
        return compare(filtered(self.before, self.conditions), self.rows, ignore=ignored)

    @action
    def _narrow(self, column: str, value: str) -> None:
        self.filter(", ".join(filter(None, [self.conditions.strip(), f"{column} = {value}"])))

    @action
    def _ignore_devices(self, ignored: bool) -> None:
        self.across_devices = ignored

    @action
    def _receive(self, method: str, name: str, offset: int, size: int, part: memoryview) -> None:
        if size > MAX_UPLOAD:
            raise InputError(f"{name} is over the {MAX_UPLOAD >> 20} MiB that can be uploaded. Give its path instead.")
        self._upload[offset:] = part
        if len(self._upload) >= size:
            file, self._upload = io.BytesIO(self._upload), bytearray()
            file.name = name
            self.load(file) if method == "load" else self.compare_with(file)

    @pane("version")
    def _subtitle(self) -> Any:
        if self.whole is None:
            return "hipblaslt-bench, Tensile, CUTLASS, Triton, any CSV; the format is detected"
        files = zip(self.whole.attrs.get("files", ()), self.whole.attrs.get("formats", ()), strict=True)
        return ", ".join(f"{name} ({kind})" for name, kind in list(files)[:4])

    @pane("version")
    def _filters(self) -> Iterator[Any]:
        if self.rows is None:
            return
        hint = "m >= 1024, solution ~ MT128"
        yield h("span.note.lead", "Filter"), field("Filter", "filter", value=self.conditions, placeholder=hint, size=40)
        for name in FACETS:
            values = [str(value) for value in self.rows[name].dropna().unique()] if name in self.rows else []
            choices = {"": "all"} | {value: value for value in values[:MOST_LISTED]}
            yield len(values) > 1 and menu(name, choices, "", "_narrow", name)
        yield self.conditions and button("Clear", "filter", "")

    @pane("version")
    def _report(self) -> Iterator[Any]:
        if self.whole is None or self.rows is None:
            return
        facts, text = self.whole.attrs, summary(self.rows, rows=8)
        counts, _, winners = text.partition("\n\n")
        yield h("p.report", " · ".join(" ".join(line.split()) for line in counts.splitlines()))
        yield (note(each) for each in facts.get("notes", ())[:8])
        if count := facts.get("unused_count"):
            lines = "\n".join(map(str, facts["unused"][:MOST_LISTED]))
            yield h(
                "details",
                h("summary.failed", f"Could not use {plural(count, 'line')}"),
                h("pre", lines),
                open=count < 6,
            )
        yield h("details", h("summary", "Winners"), h("pre", winners))

    @pane("version", "across_devices")
    def _changes(self) -> Iterator[Any]:
        if self.before is None:
            return
        across = button("Across devices", "_ignore_devices", not self.across_devices, on=self.across_devices)
        earlier = ", ".join(self.before.attrs.get("files", ())[:2]) or "the earlier table"
        yield h(
            "div.bar",
            heading("Comparison", f"with {earlier}"),
            h("span.end", across, " ", button("Close", "compare_with", None)),
        )
        try:
            found = self.comparison()
        except InputError as error:
            yield alert(str(error))
            return
        yield note("Open the later file.") if found is None else _comparison(found)


def _comparison(found: pd.DataFrame) -> Any:
    counts, overall = found["verdict"].value_counts(), found.attrs["speedup"]
    tally = [
        meter(verdict, counts[verdict] / len(found), f"{counts[verdict]:,}")
        for verdict in VERDICTS
        if counts.get(verdict)
    ]
    order = found.assign(place=found["verdict"].map(VERDICTS.index)).sort_values(["place", "speedup"]).head(MOST_LISTED)
    rows = [h("tr", (h("th", name) for name in ("problem", "GFLOPS before", "after", "speedup", "verdict")))]
    for label, row in zip(labels(order, found), order.itertuples(), strict=True):
        cells = (row.gflops_before, "{:,.1f}"), (row.gflops_after, "{:,.1f}"), (row.speedup, "{:.3f}×")
        numbers = (h("td", "" if pd.isna(value) else form.format(value)) for value, form in cells)
        rows.append(h("tr", h("td", label), numbers, h(f"td.{'failed' * (row.place < 2)}", row.verdict)))
    mean = "weighted by time" if found.attrs["weighted"] else "geometric mean"
    side = overall and (h("div.big", f"{overall:.3f}×"), note(f"{mean}, {basis_of(found)}")), tally
    return h("div.split", h("div.scroll", h("table.pairs", rows), style="max-height:220px"), h("div", side)), note(
        found.attrs["note"]
    )


def _read(source: Any) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ReadWarning)  # the report shows them
        return read_bench(source.strip() if isinstance(source, str) else source)
