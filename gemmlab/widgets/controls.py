"""The bar over a study: Step, Run and Stop, its progress, where it is saved, and what its user should know."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gemmlab.analysis.scores import whole
from gemmlab.errors import InputError, StudyError
from gemmlab.inspection.selection import Selection
from gemmlab.inspection.worker import Progress
from gemmlab.text import counted
from gemmlab.widgets.answers import Download, Question
from gemmlab.widgets.markup import Markup, button, field, form, h, progress_bar, slot, table_button
from gemmlab.widgets.view import LinkedView, action, explained, pane

SUGGESTED_PATH = "study.gemmlab"
_ENDS = {"stop": "stopped", "finished": "the search is over"}
_JOB = "selection.worker.doing", "selection.standing"


class Controls(LinkedView):
    def __init__(self, selection: Selection, title: str, *pages: Markup) -> None:
        selection.require_study()
        self.more = 50  # candidates that Run adds
        self._dismissed: frozenset[str] = frozenset()  # kinds of notice
        enlarge = button("", kind="enlarges", aria_label="Full screen", tip="Full screen")
        panes = slot("buttons", "bar.line.fixed"), slot("status", "bar.line"), slot("file", "bar.line.fixed")
        bar = h("div.bar.line", panes, table_button("all results", "_download_results"), enlarge)
        super().__init__(selection, title, bar, slot("fault"), slot("notices"), *pages)
        self.add_class("controls")

    def step(self, *, wait: bool = True) -> None:
        """Measure one generation."""
        study, worker = self.study, self.selection.worker
        self._search("stepping", lambda: study.step(stop=worker.stopping), self._share_of_generation, wait)

    def run(self, more: int | None = None, *, wait: bool = True) -> None:
        """Measure this many more candidates, then confirm the finalists."""
        study, worker, first = self.study, self.selection.worker, self.study.measured
        count = whole("more", self.more if more is None else more)

        def share() -> float | None:
            done = (study.measured - first) / count
            return done if done < 1 else None  # the finalists take as long as they take

        self._search("running", lambda: study.run(first + count, progress=False, stop=worker.stopping), share, wait)

    @action
    def stop(self) -> None:
        """End the work after the measurement in flight."""
        self._stop()

    def wait(self) -> None:
        """Wait for work in the background, and raise its error if it had one."""
        self.selection.worker.wait()

    def _search(self, doing: str, search: Callable[[], object], progress: Progress, wait: bool) -> None:
        def job() -> None:
            search()
            self.selection.time_vendor()

        self.selection.work(doing, job, progress)
        if wait:
            self.wait()

    def _share_of_generation(self) -> float | None:
        if not self.study.generations or (last := self.study.generation()).finished or not last.solutions:
            return None
        return sum(name is not None for name in last.solutions) / len(last.solutions)

    @action
    def _start(self, name: str) -> None:
        self.step(wait=False) if name == "step" else self.run(wait=False)

    @action
    def _set_more(self, count: int) -> None:
        self.more = whole("The number of candidates", count)

    @action
    def _save(self, text: str, overwrite: bool = False) -> Question | str:
        if not (text := text.strip()):
            raise InputError(f"Type a path for the study, such as {SUGGESTED_PATH}.")
        if self.selection.worker.doing:
            raise InputError("A study is saved between runs. Stop this one, or wait for it to end; nothing is lost.")
        path, agreed = Path(os.path.realpath(os.path.expanduser(text))), ("_save", text, True)
        if not overwrite and path != self.study.path and path.is_file() and path.stat().st_size:
            return Question(f"{path} exists already. What it holds now would be lost.", "Overwrite", agreed)
        try:
            self.study.save(path, overwrite=overwrite)
        except StudyError as error:
            if overwrite or path != self.study.path or not path.is_file():
                raise
            return Question(f"{error}\nWhat the file holds now would be lost.", "Overwrite", agreed)
        if isinstance(self.selection.worker.error, StudyError):
            self.selection.worker.error = None  # such as the failed write that this has made up for
        self.selection.refresh()
        return f"Saved in {path}. Each new measurement is written there as it is made."

    @action
    def _download_results(self) -> Download:
        return Download.of_table("results", self.study.results)

    @action
    def _confirm(self) -> None:
        study, worker = self.study, self.selection.worker
        self.selection.work("timing the leaders", lambda: study.confirm(stop=worker.stopping))

    @action
    def _trust(self, names: list[str] | None = None) -> Question | str:
        withheld = self.study.withheld
        if names != withheld:  # consent covers the listings that were named, and none that came since
            text = "Edited listings are code, and run with your rights. Trust these only if you know who wrote them:\n"
            return Question(text + ", ".join(withheld), "Trust them", ("_trust", withheld))
        self.study.trust_edits()
        self.selection.refresh()
        return "They can now be timed and traced."

    @action
    def _dismiss(self, kind: str) -> None:
        if kind == "fault":
            self.selection.worker.error = None
        else:
            self._dismissed |= {kind}

    @property
    def _stopping(self) -> bool:
        return self.selection.worker.stopping.is_set()

    @pane(*_JOB, "more")
    def _buttons(self) -> Any:
        working = bool(self.selection.worker.doing)
        busy = working or self.selection.standing.running
        return (
            button("Step", "_start", "step", kind="main", disabled=busy, tip="Measure one generation"),
            button("Run", "_start", "run", disabled=busy, tip="Measure this many more candidates"),
            field("Candidates to run", "_set_more", type="number", min=1, value=self.more, tip="Candidates to run"),
            button("Stop", "stop", disabled=not working),
        )

    @pane(*_JOB, "selection.version", "_stopping")
    def _status(self) -> Any:
        study, worker, standing = self.study, self.selection.worker, self.selection.standing
        if worker.doing:
            state = "stopping…" if self._stopping else f"{worker.doing}…"
        else:
            state = "running in a cell…" if standing.running else _ENDS.get(standing.stopped or "", "ready")
        text = f"{counted(study.measured, 'candidate')}, {counted(study.generations, 'generation')}; {state}"
        bar = progress_bar(worker.share) if worker.doing or standing.running else None
        return bar, h("span.note.cut", text, role="status", tip=text)

    @pane("selection.standing")
    def _file(self) -> Any:
        path, saved = self.selection.standing.path, self.selection.standing.saved
        if path is None:
            state = h("span.file.unsaved", "Not saved", tip="The measurements end with the notebook's kernel.")
        elif saved:
            state = h("span.file.saved.cut", f"Saved in {_short(path)}", tip=f"Every measurement is in {path}")
        else:
            tip = f"{path} lacks some measurements, or is gone. Save to write them all."
            state = h("span.file.failed.cut", f"Not saved in {_short(path)}", tip=tip)
        suggested = "" if saved else _short(path) if path else SUGGESTED_PATH
        box = field("Path to save in", "_save", value=suggested, placeholder="another path", spellcheck="false")
        return state, form(box, "Save as" if saved else "Save")

    @pane("selection.worker.error")
    def _fault(self) -> Any:
        error = self.selection.worker.error
        close = button("✕", "_dismiss", "fault", kind="plain", aria_label="Dismiss the error")
        return error and h("div.notice.fault", h("div", explained(error), role="alert"), close)

    @pane("selection.version", "selection.worker.doing", "selection.standing.withheld", "_dismissed")
    def _notices(self) -> Iterator[Markup]:
        again = button("Time the leaders again", "_confirm", disabled=bool(self.selection.worker.doing))
        answers = {"busy": again, "implausible": again, "edits": button("Trust the edits", "_trust")}
        for kind, text in self.study.notices.items():
            if kind not in self._dismissed:
                close = button("✕", "_dismiss", kind, kind="plain", aria_label=f"Dismiss the {kind} notice")
                yield h("div.notice", h("details", h("summary.cut", text)), answers.get(kind), close)


def _short(path: Path) -> str:
    with suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)
