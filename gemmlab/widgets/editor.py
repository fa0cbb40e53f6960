"""Edit and run: the inspector's editor, in which a kernel's instructions are changed, checked and timed."""

import json
from itertools import count
from typing import Any

import traitlets
from markupsafe import Markup

from gemmlab.errors import InputError, KernelError
from gemmlab.gemm.table import FAULTS
from gemmlab.inspection.edits import Verdict, run_edit
from gemmlab.targets.kernel import WITHHELD
from gemmlab.widgets.listing import ListingView
from gemmlab.widgets.markup import button, h, slot
from gemmlab.widgets.state.drafts import Drafts
from gemmlab.widgets.state.kernels import InspectedKernel, InspectedListing, KernelCache
from gemmlab.widgets.state.selection import Choice
from gemmlab.widgets.view import action, pane, task_status

RUNNING, KEEPING = "running the edit", "keeping the edit"


class EditorView(ListingView):
    """An edit is selected like any candidate. It joins the study only when it is kept."""

    _editor = traitlets.Unicode("null").tag(sync=True)  # JSON, for the browser's text box

    def __init__(self, kernels: KernelCache, *pages: Markup) -> None:
        self._drafts: dict[str, Drafts] = {}
        self._editing: str | None = None  # the key of the drafts that the editor is open on
        self._loads, self._line = 0, 1  # how often the editor's text was set from here, and the line to show then
        editor = slot("edit_tools", "bar.line.tools"), h("div.editor.fill", hidden=True), slot("verdict")
        super().__init__(kernels, editor, *pages)

    def run_edit(self, source: str, *, wait: bool = True) -> str | None:
        """Select this text in place of the kernel's own, check it, and time the two in turn. Returns the verdict."""
        if not isinstance(source, str):
            raise InputError(f"An edit is the whole text of the listing, got {type(source).__name__}.")
        with self._lock:
            drafts = self._own_drafts()
            drafts.add(source)
            self._run_typed()
        if not wait:
            return None
        self.data.tasks.wait()
        return drafts.verdicts[source].text if source in drafts.verdicts else None

    @action
    def undo_edit(self) -> None:
        """Go back to the text from before the last edit, and in the end to the writer's. A kept edit stays kept."""
        self._move(-1)

    @action
    def redo_edit(self) -> None:
        self._move(1)

    def keep_edit(self, *, wait: bool = True) -> None:
        """Add the selected edit to the study, for the selected problem. There it can win, and go into a library."""
        study, (solution, candidate, source), problem = self.study, self.selection.choice, self.selection.problem
        if source is None or solution:
            raise InputError("There is no new edit to keep. Run one first.")
        taken, base = set(study.results["solution"]), study.target.solution(candidate)
        name = next(name for n in count(1) if (name := f"{base}_edited{n}") not in taken)

        def keep() -> None:
            study.measure(candidate, source=source, name=name, problem=problem)
            self.data.refresh()
            if self.selection.choice.source == source:
                self.selection.select(name)

        self.data.start(KEEPING, keep)
        if wait:
            self.data.tasks.wait()

    @property
    def _key(self) -> str:
        return repr((self.selection.number, self.selection.problem, sorted(self.selection.candidate.items())))

    def _own_drafts(self) -> Drafts:
        """Those of the selected kernel. If that is an edit which they do not have yet, it is their latest version."""
        kernel = self._written().kernel
        if kernel.withheld:
            raise KernelError(WITHHELD)
        if self._key not in self._drafts:
            self._drafts[self._key] = Drafts(kernel.listing.text())
        drafts = self._drafts[self._key]
        if kernel.edited and not drafts.has(kernel.source):
            drafts.add(kernel.source)
        return drafts

    def _unedited(self) -> InspectedKernel:
        return self._kernels.get(Choice(None, self.selection.candidate))

    def _sides(self) -> tuple[InspectedListing, InspectedListing]:
        """With no baseline, an edit is compared with the kernel that it came from."""
        if self.selection.choice.source and self.selection.baseline is None:
            return self._unedited(), self._shown()
        return super()._sides()

    @property
    def _has_sides(self) -> bool:
        return self.selection.choice.source is not None or super()._has_sides

    def _move(self, step: int) -> None:
        self._own_drafts().move(step)
        self._select_typed()

    def _select_typed(self) -> None:
        drafts, candidate = self._drafts[self._key], self.selection.candidate
        self._loads, self._line = self._loads + 1, 0
        self.selection.select_edit(candidate, None if drafts.typed == drafts.unedited else drafts.typed)

    def _follow_selection(self) -> None:
        """The editor closes when another kernel is selected, and keeps its text for a return to this one."""
        if self._editing != self._key:
            self._editing = None
        if self._editing is None:
            self._editor = "null"
            return
        drafts, verdict = self._drafts[self._editing], self._shown_verdict
        state = {"load": self._loads, "line": self._line, "errors": verdict.errors if verdict else {}}
        self._editor = json.dumps(state | {"text": drafts.typed, "key": self._editing})

    @property
    def _shown_verdict(self) -> Verdict | None:
        drafts = self._drafts.get(self._key)
        if drafts is None:
            return None
        return drafts.verdicts.get(drafts.typed if self._editing else self.selection.choice.source or "")

    @property
    def _button_states(self) -> tuple[bool, ...]:
        drafts = self._drafts.get(self._key)
        return (drafts.can_undo, drafts.can_redo, drafts.typed == self.selection.choice.source) if drafts else ()

    @action
    def _edit(self, row: int | None = None) -> None:
        """Open the editor at a row of the listing on show."""
        drafts, inspected = self._own_drafts(), self._written()
        if inspected.edited and drafts.is_committed:  # the study may have kept several edits of this kernel
            drafts.add(inspected.source)
        self._line = inspected.line_of(self._cursor.rows, self._cursor.at if row is None else row)
        self._editing, self._loads = self._key, self._loads + 1
        self.selection.hold()

    @action
    def _typed(self, key: str, text: str) -> None:
        self._drafts[key].typed = text

    @action
    def _run_typed(self) -> None:
        drafts = self._own_drafts()
        if (source := drafts.typed) == drafts.unedited:
            raise InputError("Nothing is changed yet. Change an instruction, and then run it.")
        if not source.strip():
            raise InputError("The text is empty. Undo brings it back.")
        unedited = self._unedited().kernel

        def run() -> None:
            drafts.verdicts.pop(source, None)
            drafts.verdicts[source] = run_edit(unedited, source, self._report)

        self._start(RUNNING, run)
        drafts.commit()
        self._select_typed()

    @action
    def _keep(self) -> None:
        self.keep_edit(wait=False)

    @action
    def _close_editor(self) -> None:
        self._editing = None

    @pane("_editing", "_button_states", "_shown_verdict", "selection.choice", "data.tasks.doing")
    def _edit_tools(self) -> Any:
        if not self._editing:
            return None
        (can_undo, can_redo, is_selected), busy = self._button_states, bool(self.data.tasks.doing)
        verdict = self._shown_verdict
        keeps = is_selected and verdict and verdict.status == "ok" and not self.selection.solution
        return (
            button("Run edit", "_run_typed", kind="main", disabled=busy, tip="Check it and time it (Ctrl+Enter)"),
            h(
                "span.group",
                button("Undo", "undo_edit", disabled=not can_undo, tip="Go back to the text of the run before"),
                button("Redo", "redo_edit", disabled=not can_redo),
            ),
            self.data.study and button("Keep", "_keep", disabled=busy or not keeps, tip="Add this edit to the study"),
            h("span.edited", "edited") if can_undo else None,
            button("Close", "_close_editor", kind="end", tip="Go back to the listing. Your text is kept."),
        )

    @pane("_editing", "_shown_verdict", "selection.choice", "data.tasks.state")
    def _verdict(self) -> Any:
        if status := task_status(self.data.tasks, RUNNING, KEEPING):
            return h("div.verdict", status)
        if not (verdict := self._shown_verdict):
            return self._editing and h("div.verdict.note", "Change any instruction, and press Run edit.")
        outcome = verdict.change.verdict if verdict.change and not verdict.change.unsure else ""
        kind = "bad" if verdict.status in FAULTS else "good" if outcome == "faster" else ""
        kept = self.selection.choice.source and self.selection.solution and " The study has it now."
        return h(f"div.verdict.{kind}", verdict.text, kept or None, role="status")
