"""GenerationStepper: run a search a generation at a time, and see who came from whom."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from gemmlab.inspection import genealogy
from gemmlab.inspection.selection import Level
from gemmlab.inspection.worker import Progress
from gemmlab.search.operators import OPERATORS
from gemmlab.search.space import Candidate
from gemmlab.text import counted
from gemmlab.widgets import pictures
from gemmlab.widgets.answers import Download, Question
from gemmlab.widgets.controls import Controls
from gemmlab.widgets.markup import button, field, figure_button, h, menu, note, page, slot, table_button
from gemmlab.widgets.population import ProgressChart, gene_grid, story
from gemmlab.widgets.selected import CHOICE, Trials
from gemmlab.widgets.view import action, pane, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each rate's place in a backend's settings.
RATES = {
    "Crossover rate": ("crossover", "common", "prob"),
    "Mutation rate": ("mutation", "prob"),
    "Elitism": ("selection", "common", "elitism"),
    "Population": ("pop_size",),
    "Batch": ("batch",),
}
_DATA = "selection.version", "selection.number"
_CHART = *_DATA, "selection.vendors", "_rooms"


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
            selection_of(study, vendor=vendor), "Generations",
            page("Generations", chart, grid, slot("story"), h("div.last", operators, slot("reset")), kind="search"),
        )  # fmt: skip

    @action
    def reset(self) -> None:
        """Begin the search afresh. Every measurement is kept, and so is the file."""
        self._scrubbed = None
        self.selection.restart()

    @action
    def show_generation(self, number: int) -> None:
        """Scrub to a generation. At the latest, the view follows new ones."""
        number = self.study.generation(number).number
        self._scrubbed = None if number == self.study.generations - 1 else number

    @action
    def configure(self, **settings: Any) -> None:
        """Change operators and rates, as `Study.configure` does."""
        self.study.configure(**settings)
        self.selection.refresh()

    @action
    def inject(self, candidate: Candidate | None = None) -> None:
        """Put a candidate, by default the selected one, first in the next generation."""
        if candidate is None:
            self.selection.inject()
        else:
            self.study.inject(candidate)
            self.selection.refresh()

    @property
    def generation(self) -> int | None:
        """The one on show."""
        last = len(self._family.generations) - 1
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
        return genealogy.progress(self.selection.sweep.rows(self.selection.number))

    @property
    def _family(self) -> genealogy.Genealogy:
        return self.selection.genealogy  # type: ignore[return-value]

    @property
    def _highlighted(self) -> Candidate | None:
        birth = self._family.birth(self.selection.candidate)
        return self.selection.candidate if birth and birth.generation == self.generation else None

    def _members(self) -> list[genealogy.Member]:
        births = [] if self.generation is None else self._family.generations[self.generation]
        return genealogy.ranked(births, self.selection.sweep.rows(self.selection.number))

    def _chart(self) -> ProgressChart | None:
        """Kept from one click to the next, since only its ring moves."""
        s = self.selection
        state = s.version, s.number, s.vendors, self._rooms
        if self._charted[0] != state:
            curves, chart = self.progress(), None
            if curves["best"].notna().any():
                levels = {name: line for name, line in s.levels(s.number).items() if name == "vendor"}
                chart = ProgressChart(curves, levels, s.recorded(), *self._room("progress", 430, 170))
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
        if birth := self._family.birth(self.selection.candidate):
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

    @pane("selection.provenance", "selection.label", "study")
    def _subtitle(self) -> Any:
        return f"{self.study.about['backend']} search; {self.selection.label}, {self.selection.provenance}"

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

    @pane("generation", "selection.version")
    def _scrubber(self) -> Any:
        if (number := self.generation) is None:
            return None
        generations = self._family.generations
        slider = field("Generation", "show_generation", type="range", min=0, max=len(generations) - 1, value=number)
        count = h("span.note.cut", f"{counted(len(generations[number]), 'candidate')}", tip="Fittest first")
        download = table_button("the generation", "_download_population")
        return h("h4", f"Generation {number}"), slider, count, h("span.end", download)

    @pane(*CHOICE, "selection.worker.doing")
    def _story(self) -> Any:
        return story(self.selection, self._family), h("div.alone", self._trial_buttons())

    @pane(*_DATA, "generation", "_highlighted")
    def _grid(self) -> Any:
        if self.generation is None or not (members := self._members()):
            return None
        forks = self.selection.forks
        genes = {
            gene: forks[gene].abbreviation if gene in forks else "" for gene in self._family.genes(self.generation)
        }
        return gene_grid(members, genes, self.selection.candidate)

    @pane("selection.worker.doing")
    def _reset(self) -> Any:
        tip = "Begin the search afresh. Every measurement is kept."
        return button("Reset", "_ask_to_reset", disabled=bool(self.selection.worker.doing), tip=tip)

    @pane("selection.version")
    def _operators(self) -> Any:
        if not self.selection.target:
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

    def _figure(self) -> "Figure":
        return pictures.progress(self.progress(), f"{self.selection.label}, {self.selection.provenance}")
