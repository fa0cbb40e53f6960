"""The inspector's pages for any listing, written or read: its text, its diff and its main loop."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import pandas as pd
import traitlets
from markupsafe import Markup

from gemmlab.errors import GemmlabError, InputError, UnsupportedError, unknown
from gemmlab.gemm.table import LISTING_FILE
from gemmlab.inspection import resource_use
from gemmlab.inspection.diff import Comparison
from gemmlab.inspection.opcodes import explain
from gemmlab.kernels.listing import MAIN_LOOP
from gemmlab.targets.kernel import WITHHELD
from gemmlab.text import counted
from gemmlab.widgets.markup import button, field, figure_button, h, menu, meter, note, page, slot, table_button
from gemmlab.widgets.state.cursor import Cursor, Query, Share
from gemmlab.widgets.state.kernels import InspectedKernel, InspectedListing, KernelCache, writer_of
from gemmlab.widgets.state.tasks import TaskStopped
from gemmlab.widgets.view import Download, LinkedView, action, pane

OPCODES_IN_LAB, OPCODES_ALONE = 5, 14
NO_KERNEL = "This listing is text alone. Only a kernel that gemmlab writes has a schedule, and can be run."
MOST_FILES = 500  # in the menu


class ListingView(LinkedView):
    _rows = traitlets.Bytes().tag(sync=True)  # JSON, which as text would be encoded and parsed a second time
    _marks = traitlets.Unicode().tag(sync=True)

    def __init__(self, kernels: KernelCache, editor: Any, *pages: Markup) -> None:
        self.diffing = False
        self._done: float | None = None  # the share of the present task
        self._kernels, self._cursor = kernels, Cursor()
        self._listed: InspectedListing | None = None
        tools = slot("files", "bar.line.alone"), slot("tools", "bar.line.tools")
        code = tools, slot("refusal"), h("div.listing.fill"), editor, slot("finding", "status")
        super().__init__(
            kernels.selection,
            "Assembly",
            page("Assembly", code, kind="code"),
            page("Main loop", slot("loop"), slot("costs"), kind="detail"),
            *pages,
        )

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
        shown = self._shown()
        known = shown.kernel.candidate if isinstance(shown, InspectedKernel) else shown.listing.forks
        if name is not None and name not in known:
            raise InputError(unknown("fork parameter", name, known) if known else "This listing names no parameters.")
        self._ask(Query("fork", name or ""))

    @action
    def fold(self, section: str | None = None, *, folded: bool = True) -> None:
        """Fold or open the sections of this name. Without one, all those that hold no other."""
        self._cursor.fold(section, folded)

    @action
    def show_diff(self, shown: bool = True) -> None:
        if shown:
            self._sides()  # which says why, if there is no baseline
        self.diffing = shown

    def diff(self) -> list[str]:
        """The lines that differ from the baseline's, each after its "+" or "-"."""
        return [f"{sign} {row}" for sign, row in self._comparison().changes if sign != " "]

    def mix(self) -> dict[str, int]:
        """The main loop's instructions by kind."""
        return self._shown().listing.mix()

    def help(self, opcode: str) -> str:
        return (self._listed and self._listed.listing.help.get(opcode)) or explain(opcode).help

    def _shown(self) -> InspectedListing:
        return self._kernels.listing(self.selection.choice)

    def _written(self) -> InspectedKernel:
        if not isinstance(shown := self._shown(), InspectedKernel):
            raise UnsupportedError(NO_KERNEL)
        return shown

    @property
    def _inspected(self) -> InspectedKernel | None:
        return self._listed if isinstance(self._listed, InspectedKernel) else None

    def _start(self, doing: str, task: Callable[[], object]) -> None:
        """Run a task on the writer's device, in the background. It tells its progress to `_report`."""
        timing = writer_of(self.selection).basis == "measured"
        if not self.data.tasks.doing:
            self._done = None
        self.data.tasks.start(doing, task, timing=timing, progress=lambda: self._done)

    def _report(self, done: float, doing: str) -> None:
        tasks, self._done = self.data.tasks, done
        tasks.pause(timing=tasks.timing)
        if tasks.stopping.is_set():
            raise TaskStopped

    def _baseline(self) -> InspectedListing:
        if self.selection.baseline is None:
            raise InputError("There is no baseline to compare with. Pin a candidate first.")
        return self._kernels.listing(self.selection.baseline)

    def _comparison(self) -> Comparison:
        old, new = self._sides()
        return new.against(old)

    def _sides(self) -> tuple[InspectedListing, InspectedListing]:
        """Of the diff."""
        return self._baseline(), self._shown()

    def _name(self, listed: InspectedListing) -> str:
        if isinstance(listed, InspectedKernel):
            return writer_of(self.selection).solution(listed.kernel.candidate) + (", edited" if listed.edited else "")
        return listed.tree.name

    def _ask(self, query: Query, *, jump: bool = True) -> None:
        self._shown()  # which says why, if there is no kernel
        self._cursor.ask(query, jump=jump)

    @property
    def _has_sides(self) -> bool:
        return self.selection.baseline is not None

    def _shares(self) -> list[Share]:
        return []

    def _follow_selection(self) -> None:
        """Called before the panes are drawn, once `_listed` is the selection's."""

    def _redraw(self) -> None:
        with self._lock, self.hold_sync():
            self.diffing &= self._has_sides
            try:
                self._listed = self._shown()
                self._objection = _caveat(self._listed)
                if self.diffing:
                    self._cursor.show(self._comparison())
                else:
                    self._cursor.show(self._listed.listing, self._listed.changed)
            except GemmlabError as error:
                self._listed, self._objection = None, str(error)
                self._cursor.show(None)
            self._follow_selection()
            self._rows, self._marks = self._cursor.rows_json, self._cursor.marks_json(self._shares())
            super()._redraw()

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
    def _download(self) -> Download:
        """What the listing's page shows."""
        if not self.diffing:
            return Download(self._shown().file_name, self._shown().source)
        old, new = map(self._name, self._sides())
        return Download("gemm.diff", f"--- {old}\n+++ {new}\n{self._comparison().text()}")

    @action
    def _download_mix(self) -> Download:
        counts = Counter(row.op for row in self._shown().listing.main_loop()).most_common()
        rows = [(op, explain(op).kind, count) for op, count in counts]
        return Download.of_table("main-loop", pd.DataFrame(rows, columns=["opcode", "kind", "count"]))

    # The listing

    @pane("selection.choice", "selection.baseline", "selection.number", "data.version")
    def _files(self) -> Any:
        """With no front beside it to click on, a menu chooses among the files."""
        index, chosen = self.data.index, self.selection.solution
        if LISTING_FILE not in index.table:
            return None
        names = dict.fromkeys(index.rows(self.selection.number)["solution"].dropna())
        if len(names) < 2:
            return None
        options = {name: name for name in [*list(names)[:MOST_FILES], chosen] if name}
        return menu(
            "Listing", options if chosen else {None: "Choose a solution", **options}, chosen, "_select", bare=True
        )

    @pane("_objection")
    def _refusal(self) -> Any:
        return self._objection and h("p.note.refusal", self._objection)

    @pane("_listed", "diffing", "selection.baseline", "selection.choice", "_cursor.query")
    def _tools(self) -> Any:
        if not self._listed and not self.diffing:
            return None
        forks = self._listed.listing.forks if self._listed else []
        sections = [self._cursor.rows[row].op for row in sorted(self._cursor.ends)[1:]]
        asked = {self._cursor.query.kind: self._cursor.query.text or None}
        pinned = self.selection.baseline == self.selection.choice
        return (
            field("Search the listing", "search", type="search", placeholder="Search", value=asked.get("search")),
            menu("Go to a section", _options("Section", sections), asked.get("section"), "_show_section", bare=True),
            forks and menu("Shaped by", _options("Shaped by", forks), asked.get("fork"), "show_fork", bare=True),
            button("Pin", "_pin", not pinned, on=pinned, kind="alone", tip="Make this kernel the baseline"),
            button("Diff", "show_diff", not self.diffing, on=self.diffing, tip="Compare with the baseline"),
            self._inspected and button("Edit", "_edit", kind="opens-editor", tip="Change instructions, and run them"),
        )

    @pane("_listed", "diffing", "_cursor.summary")
    def _finding(self) -> Any:
        moves = button("↑", "_next", -1, aria_label="Previous match"), button("↓", "_next", 1, aria_label="Next match")
        what = "Diff" if self.diffing else "Listing"
        return self._listed and (
            moves if self._cursor.stops else None,
            h("span.note.cut", self._cursor.summary, tip=self._cursor.summary),
            button("Fold", "_fold_all", True, kind="end"),
            button("Unfold", "_fold_all", False),
            button(what, "_download", kind="download", aria_label=f"Download the {what.lower()}"),
        )

    # The main loop

    @pane("_listed")
    def _loop(self) -> Any:
        if not self._listed:
            return None
        listing = self._listed.listing
        if not (loop := listing.main_loop()):
            return note("This kernel has no main loop." if listing.help else "There are no instructions to count.")
        name = listing.rows[listing.main_section or 0].op
        where = (
            " in a trip of the main loop" if name == MAIN_LOOP else f" in the busiest inner {name[0].lower()}{name[1:]}"
        )
        title = h("span.cut", h("b", counted(len(loop), "instruction")), h("span.note", where))
        downloads = h("span.end", figure_button("main-loop"), table_button("the instruction mix", "_download_mix"))
        mix = listing.mix().items()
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

    @pane("_listed", "data.version")
    def _costs(self) -> Any:
        if not self._listed:
            return None
        planned = False
        if isinstance(self._listed, InspectedKernel):
            entry = self.selection.entry
            built = {} if entry is None else self.data.index.record(entry)
            costs, planned = resource_use.resources(self._listed.kernel.plan, built), entry is None
        else:
            costs = resource_use.stated(self._listed.listing.read.resources if self._listed.listing.read else {})
        pairs = [h("span", h("span.note", name), " ", text) for name, text in costs.items()]
        return pairs and h("div.costs", pairs, h("span.note", "(planned)") if planned else None)


def _caveat(listed: InspectedListing) -> str:
    if isinstance(listed, InspectedKernel):
        return WITHHELD if listed.kernel.withheld else ""
    return " ".join(listed.listing.read.notices) if listed.listing.read else ""


def _options(prompt: str, names: list[str]) -> dict[str | None, str]:
    return {None: prompt, **{name: name for name in names}}
