"""GenerationStepper: the bar that runs and saves a study, and the page that shows its generations."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from gemmlab import host
from gemmlab.analysis.figures import canvas
from gemmlab.checks import checked_count
from gemmlab.errors import InputError, StudyError
from gemmlab.search.operators import OPERATORS
from gemmlab.search.space import Candidate
from gemmlab.text import counted
from gemmlab.widgets.markup import (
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
from gemmlab.widgets.population import ProgressChart, gene_grid, plot_progress, story
from gemmlab.widgets.selected import CHOICE, Trials
from gemmlab.widgets.state import editing, lineage
from gemmlab.widgets.state.data import Level
from gemmlab.widgets.state.kernels import forks_of
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.state.tasks import Progress
from gemmlab.widgets.view import Download, LinkedView, Question, action, explained, pane

SUGGESTED_PATH = "study.gemmlab"
_ENDS = {"stop": "stopped", "finished": "the search is over"}
_TASK = "data.tasks.doing", "data.status"


class Controls(LinkedView):
    """The bar over a study: Step, Run and Stop, its progress, where it is saved, and its notices."""

    def __init__(self, selection: Selection, title: str, *pages: Markup) -> None:
        selection.data.require_study()
        self.more = 50  # candidates that Run adds
        self._dismissed: frozenset[str] = frozenset()  # kinds of notice
        enlarge = button("", kind="enlarges", aria_label="Full screen", tip="Full screen")
        panes = slot("buttons", "bar.line.fixed"), slot("status", "bar.line"), slot("file", "bar.line.fixed")
        bar = h("div.bar.line", panes, table_button("all results", "_download_results"), enlarge)
        super().__init__(selection, title, bar, slot("fault"), slot("notices"), *pages)
        self.add_class("controls")

    def step(self, *, wait: bool = True) -> None:
        """Measure one generation."""
        study, tasks = self.study, self.data.tasks
        self._search("stepping", lambda: study.step(stop=tasks.stopping), self._share_of_generation, wait)

    def run(self, more: int | None = None, *, wait: bool = True) -> None:
        """Measure this many more candidates, then confirm the finalists."""
        study, tasks, first = self.study, self.data.tasks, self.study.measured
        count = checked_count("more", self.more if more is None else more, least=1)

        def share() -> float | None:
            done = (study.measured - first) / count
            return done if done < 1 else None  # the finalists take as long as they take

        self._search("running", lambda: study.run(first + count, progress=False, stop=tasks.stopping), share, wait)

    @action
    def stop(self) -> None:
        """End the work after the measurement in flight."""
        self._stop()

    def wait(self) -> None:
        """Wait for work in the background, and raise its error if it had one."""
        self.data.tasks.wait()

    def _search(self, doing: str, search: Callable[[], object], progress: Progress, wait: bool) -> None:
        def task() -> None:
            search()
            self.data.lines.time_vendor(self.study, self.data.tasks)
            self.data.lines.measure_peak(self.study, self.data.tasks)

        self.data.start(doing, task, progress)
        if wait:
            self.wait()

    def _share_of_generation(self) -> float | None:
        if not self.study.generations or (last := self.study.generation()).finished or not last.solutions:
            return None
        return sum(name is not None for name in last.solutions) / len(last.solutions)

    @action
    def _start(self, name: str) -> None:
        if name == "step":
            self.step(wait=False)
        else:
            self.run(wait=False)

    @action
    def _set_more(self, count: int) -> None:
        self.more = checked_count("The number of candidates", count, least=1)

    @action
    def _save(self, text: str, overwrite: bool = False) -> Question | str:
        if not (text := editing.unquoted(text)):
            raise InputError(f"Type a path for the study, such as {SUGGESTED_PATH}.")
        if self.data.tasks.doing:
            raise InputError("A study is saved between runs. Stop this one, or wait for it to end; nothing is lost.")
        path, agreed = Path(os.path.realpath(host.expand_home(text))), ("_save", text, True)
        if not overwrite and path != self.study.path and path.is_file() and path.stat().st_size:
            return Question(f"{path} exists already. What it holds now would be lost.", "Overwrite", agreed)
        try:
            self.study.save(path, overwrite=overwrite)
        except StudyError as error:
            if overwrite or path != self.study.path or not path.is_file():
                raise
            return Question(f"{error}\nWhat the file holds now would be lost.", "Overwrite", agreed)
        if isinstance(self.data.tasks.error, StudyError):
            self.data.tasks.error = None  # such as the failed write that this has made up for
        self.data.refresh()
        return f"Saved in {path}. Each new measurement is written there as it is made."

    @action
    def _download_results(self) -> Download:
        return Download.of_table("results", self.study.results)

    @action
    def _confirm(self) -> None:
        study, tasks = self.study, self.data.tasks
        self.data.start("timing the leaders", lambda: study.confirm(stop=tasks.stopping))

    @action
    def _trust(self, names: list[str] | None = None) -> Question | str:
        withheld = self.study.withheld
        if names != withheld:  # consent covers the listings that were named, and none that came since
            text = "Edited listings are code, and run with your rights. Trust these only if you know who wrote them:\n"
            return Question(text + ", ".join(withheld), "Trust them", ("_trust", withheld))
        self.study.trust_edits()
        self.data.refresh()
        return "They can now be timed and traced."

    @action
    def _dismiss(self, kind: str) -> None:
        if kind == "fault":
            self.data.tasks.error = None
        else:
            self._dismissed |= {kind}

    @property
    def _stopping(self) -> bool:
        return self.data.tasks.stopping.is_set()

    @pane(*_TASK, "more")
    def _buttons(self) -> Any:
        working = bool(self.data.tasks.doing)
        busy = working or self.data.status.running
        return (
            button("Step", "_start", "step", kind="main", disabled=busy, tip="Measure one generation"),
            button("Run", "_start", "run", disabled=busy, tip="Measure this many more candidates"),
            field("Candidates to run", "_set_more", type="number", min=1, value=self.more, tip="Candidates to run"),
            button("Stop", "stop", disabled=not working),
        )

    @pane(*_TASK, "data.version", "_stopping")
    def _status(self) -> Any:
        study, tasks, status = self.study, self.data.tasks, self.data.status
        if tasks.doing:
            state = "stopping…" if self._stopping else f"{tasks.doing}…"
        else:
            state = "running in a cell…" if status.running else _ENDS.get(status.stopped or "", "ready")
        text = f"{counted(study.measured, 'candidate')}, {counted(study.generations, 'generation')}; {state}"
        bar = progress_bar(tasks.share) if tasks.doing or status.running else None
        return bar, h("span.note.cut", text, role="status", tip=text)

    @pane("data.status")
    def _file(self) -> Any:
        path, saved = self.data.status.path, self.data.status.saved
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

    @pane("data.tasks.error")
    def _fault(self) -> Any:
        error = self.data.tasks.error
        close = button("✕", "_dismiss", "fault", kind="plain", aria_label="Dismiss the error")
        return error and h("div.notice.fault", h("div", explained(error), role="alert"), close)

    @pane("data.version", "data.tasks.doing", "data.status.withheld", "_dismissed")
    def _notices(self) -> Iterator[Markup]:
        again = button("Time the leaders again", "_confirm", disabled=bool(self.data.tasks.doing))
        answers = {"busy": again, "implausible": again, "edits": button("Trust the edits", "_trust")}
        for kind, text in self.study.notices.items():
            if kind not in self._dismissed:
                close = button("✕", "_dismiss", kind, kind="plain", aria_label=f"Dismiss the {kind} notice")
                yield h("div.notice", h("details", h("summary.cut", text)), answers.get(kind), close)


def _short(path: Path) -> str:
    with suppress(ValueError, OSError):
        return str(path.relative_to(Path.cwd()))
    return str(path)


# Each rate's place in a backend's settings.
RATES = {
    "Crossover rate": ("crossover", "common", "prob"),
    "Mutation rate": ("mutation", "prob"),
    "Elitism": ("selection", "common", "elitism"),
    "Population": ("pop_size",),
    "Batch": ("batch",),
}
_DATA = "data.version", "selection.number"
_CHART = *_DATA, "data.lines.vendors", "_rooms"


class GenerationStepper(Controls, Trials):
    """Of a study or a saved study's path. From Python, `step` and `run` wait unless told not to, and raise errors."""

    def __init__(self, study: Any, *, vendor: Level = None) -> None:
        self._scrubbed: int | None = None
        self._charted: tuple[object, ProgressChart | None] = None, None
        layers = h("div.layers.fill", slot("progress", "fill"), slot("ring", "over"))
        chart = h("div.column.fill", slot("key", "bar.line"), layers, data_figure="progress")
        grid = h("div.column.fill.grid", slot("scrubber", "bar.line"), slot("grid", "fill"))
        operators = h("details", h("summary", "Next step", h("span.note", " operators and rates")), slot("operators"))
        super().__init__(
            Selection.of(study, vendor=vendor), "Generations",
            page("Generations", chart, grid, slot("story"), h("div.last", operators, slot("reset")), kind="search"),
        )  # fmt: skip

    @action
    def reset(self) -> None:
        """Begin the search afresh. Every measurement is kept, and so is the file."""
        self._scrubbed = None
        self.data.restart()

    @action
    def show_generation(self, number: int) -> None:
        """Scrub to a generation. At the latest, the view follows new ones."""
        number = self.study.generation(number).number
        self._scrubbed = None if number == self.study.generations - 1 else number

    @action
    def configure(self, **settings: Any) -> None:
        """Change operators and rates, as `Study.configure` does."""
        self.study.configure(**settings)
        self.data.refresh()

    @action
    def inject(self, candidate: Candidate | None = None) -> None:
        """Put a candidate, by default the selected one, first in the next generation."""
        if candidate is None:
            self._queue()
        else:
            self.study.inject(candidate)
            self.data.refresh()

    @property
    def generation(self) -> int | None:
        """The one on show."""
        last = len(self._lineage.generations) - 1
        return None if last < 0 else last if self._scrubbed is None else min(self._scrubbed, last)

    def population(self) -> pd.DataFrame:
        """The generation on show, fittest on the selected problem first."""
        cells = [
            {"solution": m.birth.solution, "origin": m.birth.proposal.origin, "gflops": m.gflops, "status": m.status}
            | m.birth.proposal.candidate
            for m in self._members()
        ]
        return pd.DataFrame(cells)

    def progress(self) -> pd.DataFrame:
        """The curves: after each candidate on the selected problem, the best so far and its generation's median."""
        return lineage.progress(self.data.index.rows(self.selection.number))

    @property
    def _lineage(self) -> lineage.Lineage:
        return self.data.lineage  # type: ignore[return-value]

    @property
    def _highlighted(self) -> Candidate | None:
        birth = self._lineage.birth(self.selection.candidate)
        return self.selection.candidate if birth and birth.generation == self.generation else None

    def _members(self) -> list[lineage.RankedCandidate]:
        births = [] if self.generation is None else self._lineage.generations[self.generation]
        return lineage.ranked(births, self.data.index.rows(self.selection.number))

    def _chart(self) -> ProgressChart | None:
        """Kept from one click to the next, since only its ring moves."""
        s = self.selection
        state = self.data.version, s.number, self.data.lines.vendors, self._rooms
        if self._charted[0] != state:
            curves, chart = self.progress(), None
            if curves["best"].notna().any():
                levels = {name: line for name, line in self.data.levels(s.number).items() if name == "vendor"}
                target = self.data.target
                recorded = target.scores(s.problem) if target and s.problem else []
                chart = ProgressChart(curves, levels, recorded, *self._room("progress", 430, 170))
            self._charted = state, chart
        return self._charted[1]

    def _search(self, doing: str, search: Callable[[], object], progress: Progress, wait: bool) -> None:
        self._scrubbed = None
        super()._search(doing, search, progress, wait)

    @action
    def _ask_to_reset(self, agreed: bool = False) -> Question | str:
        if not agreed:
            text = "The search forgets its population and its queue. Every measurement is kept, and so is the file."
            return Question(text, "Begin afresh", ("_ask_to_reset", True))
        self.reset()
        return f"The search begins afresh with generation {self.study.first_generation}."

    @action
    def _select_tried(self, solution: str) -> None:
        """Select a point of the chart, and show its generation."""
        self.selection.select(solution)
        if birth := self._lineage.birth(self.selection.candidate):
            self.show_generation(birth.generation)

    @action
    def _download_progress(self) -> Download:
        return Download.of_table("progress", self.progress())

    @action
    def _download_population(self) -> Download:
        return Download.of_table(f"generation-{self.generation}", self.population())

    @action
    def _set(self, path: list[str], value: Any) -> None:
        for name in reversed(path):
            value = {name: value}
        self.configure(**value)

    @pane("_provenance", "selection.label", "study")
    def _subtitle(self) -> Any:
        return f"{self.study.about['backend']} search; {self.selection.label}, {self._provenance}"

    @pane(*_CHART)
    def _key(self) -> Any:
        downloads = h("span.end", figure_button("progress"), table_button("the curves", "_download_progress"))
        return (chart := self._chart()) and (chart.legend(), downloads)

    @pane(*_CHART)
    def _progress(self) -> Any:
        if chart := self._chart():
            return chart.draw(self.study.first_generation)
        return h("p.empty", "No valid timing on this size yet. Step measures a generation.")

    @pane(*_CHART, "generation", "selection.solution")
    def _ring(self) -> Any:
        return (chart := self._chart()) and chart.marks(self.generation, self.selection.solution)

    @pane("generation", "data.version")
    def _scrubber(self) -> Any:
        if (number := self.generation) is None:
            return None
        generations = self._lineage.generations
        slider = field("Generation", "show_generation", type="range", min=0, max=len(generations) - 1, value=number)
        count = h("span.note.cut", f"{counted(len(generations[number]), 'candidate')}", tip="Fittest first")
        download = table_button("the generation", "_download_population")
        return h("h4", f"Generation {number}"), slider, count, h("span.end", download)

    @pane(*CHOICE, "data.tasks.doing")
    def _story(self) -> Any:
        return story(self.selection, self._lineage), h("div.alone", self._trial_buttons())

    @pane(*_DATA, "generation", "_highlighted")
    def _grid(self) -> Any:
        if self.generation is None or not (members := self._members()):
            return None
        forks = forks_of(self.selection)
        genes = {
            gene: forks[gene].abbreviation if gene in forks else "" for gene in self._lineage.genes(self.generation)
        }
        return gene_grid(members, genes, self.selection.candidate)

    @pane("data.tasks.doing")
    def _reset(self) -> Any:
        tip = "Begin the search afresh. Every measurement is kept."
        return button("Reset", "_ask_to_reset", disabled=bool(self.data.tasks.doing), tip=tip)

    @pane("data.version")
    def _operators(self) -> Any:
        if not self.data.target:
            return note("This study's target is not at hand, so its search cannot be changed.")
        settings = self.study.settings
        controls = [
            menu(kind.capitalize(), list(OPERATORS[kind]), settings[kind].get("name"), "_set", [kind, "name"])
            for kind in OPERATORS
            if isinstance(settings.get(kind), dict)
        ]
        for label, path in RATES.items():
            place = settings
            for name in path[:-1]:
                place = place.get(name) or {}
            if path[-1] in place:
                box = field(label, "_set", path, type="number", step="any", value=place[path[-1]], placeholder="auto")
                controls.append(h("label", label, box))
        return h("div.bar", controls) if controls else note("This backend has no operators.")

    def _figure(self) -> Figure:
        figure = canvas.new_figure(8, 3, f"{self.selection.label}, {self._provenance}")
        plot_progress(canvas.panels(figure)[0], self.progress())
        canvas.legend(figure)
        return figure
