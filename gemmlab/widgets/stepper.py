"""GenerationStepper: run a search a generation at a time, and see who came from whom."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from gemmlab.analysis.naming import plural
from gemmlab.analysis.scores import whole
from gemmlab.inspection import genealogy
from gemmlab.inspection.selection import Level
from gemmlab.search.operators import OPERATORS
from gemmlab.search.space import Candidate
from gemmlab.widgets import pictures, population
from gemmlab.widgets.markup import button, field, h, heading, menu, note, page, slot
from gemmlab.widgets.view import LinkedView, action, job_status, pane, selection_of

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


class GenerationStepper(LinkedView):
    """Of a study or a saved study's path. From Python, `step` and `run` wait unless told not to, and raise errors."""

    def __init__(self, study: Any, *, vendor: Level = None) -> None:
        selection = selection_of(study, vendor=vendor)
        selection.require_study()
        self.more = 50  # candidates that Run adds
        self._scrubbed: int | None = None
        super().__init__(
            selection, "Generations",
            h("div.bar", slot("buttons", "bar"), slot("status", "note")), slot("fault"),
            page("Generations", slot("scrubber", "bar"), slot("progress"), slot("story"), slot("grid"),
                 slot("operators"), kind="search"),
        )  # fmt: skip

    def step(self, *, wait: bool = True) -> None:
        """Measure one generation."""
        self._search("stepping", lambda: self.study.step(stop=self.selection.worker.stopping), wait)

    def run(self, more: int | None = None, *, wait: bool = True) -> None:
        """Measure this many more candidates, then confirm the finalists."""
        study, stop = self.study, self.selection.worker.stopping
        budget = study.measured + whole("more", self.more if more is None else more)
        self._search("running", lambda: study.run(budget, progress=False, stop=stop), wait)

    @action
    def stop(self) -> None:
        """End the work after the measurement in flight."""
        self.selection.worker.stopping.set()

    def wait(self) -> None:
        """Wait for work in the background, and raise its error if it had one."""
        self.selection.worker.wait()

    @action
    def reset(self) -> None:
        """Begin again with a new study. The old one is kept in `selection.earlier`, and its file is untouched."""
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
        self.study.inject(self.selection.candidate if candidate is None else candidate)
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

    @property
    def _stopping(self) -> bool:
        return self.selection.worker.stopping.is_set()

    def _members(self) -> list[genealogy.Member]:
        births = [] if self.generation is None else self._family.generations[self.generation]
        return genealogy.ranked(births, self.selection.sweep.rows(self.selection.number))

    def _search(self, doing: str, search: Callable[[], object], wait: bool) -> None:
        def job() -> None:
            search()
            self.selection.time_vendor()

        self.selection.work(doing, job)
        self._scrubbed = None
        if wait:
            self.wait()

    @action
    def _start(self, name: str) -> None:
        self.step(wait=False) if name == "step" else self.run(wait=False)

    @action
    def _set_more(self, count: int) -> None:
        self.more = whole("The number of candidates", count)

    @action
    def _set(self, path: list[str], value: Any) -> None:
        for name in reversed(path):
            value = {name: value}
        self.configure(**value)

    @pane("selection.provenance", "selection.label", "study")
    def _subtitle(self) -> Any:
        return f"{self.study.about['backend']} search; {self.selection.label}, {self.selection.provenance}"

    @pane("selection.worker.doing")
    def _buttons(self) -> Any:
        busy = bool(self.selection.worker.doing)
        return (
            button("Step", "_start", "step", kind="main", disabled=busy, tip="Measure one generation"),
            button("Run", "_start", "run", disabled=busy, tip="Measure this many more candidates"),
            field("Candidates to run", "_set_more", type="number", min=1, value=self.more),
            button("Stop", "stop", disabled=not busy),
            button("Reset", "reset", disabled=busy, tip="Begin a new study. The old one and its file are kept."),
        )

    @pane("selection.version", "selection.worker.doing", "_stopping")
    def _status(self) -> Any:
        study, doing = self.study, self.selection.worker.doing
        ended = {"stop": "stopped", "finished": "the search is over"}.get(study.stopped or "", "ready")
        state = f"{'stopping' if self._stopping else doing}…" if doing else ended
        counts = f"{plural(study.measured, 'candidate')}, {plural(study.generations, 'generation')}"
        return h("span", f"{counts}; {state}", role="status")

    @pane("selection.worker.error")
    def _fault(self) -> Any:
        return self.selection.worker.error and job_status(self.selection.worker, "stepping", "running")

    @pane("generation", "study.generations")
    def _scrubber(self) -> Any:
        last = len(self._family.generations) - 1
        slider = field("Generation", "show_generation", type="range", min=0, max=last, value=self.generation)
        return last > 0 and h("label", f"Generation {self.generation}", slider)

    @pane(*_DATA, "generation", "selection.vendors")
    def _progress(self) -> Any:
        if not (curves := self.progress())["best"].notna().any():
            return note("No valid timing on this size yet. Press Step.")
        levels = {name: line for name, line in self.selection.levels(self.selection.number).items() if name == "vendor"}
        return population.progress_chart(curves, self.generation, levels, self.selection.recorded())

    @pane(*_DATA, "selection.choice")
    def _story(self) -> Any:
        return population.story(self.selection, self._family)

    @pane(*_DATA, "generation", "_highlighted")
    def _grid(self) -> Any:
        genes = [name for name, values in self.study.space.genes.values.items() if len(values) > 1]
        members = self._members()
        title = heading(f"Generation {self.generation}", f"{plural(len(members), 'candidate')}, fittest first")
        return members and (title, population.grid(members, genes, self.selection.candidate))

    @pane("selection.version", "selection.worker.doing", "selection.solution")
    def _operators(self) -> Any:
        if self.selection.worker.doing or not self.selection.target:
            return note("Operators can be changed between steps.")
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
        hint = "Put the selected candidate first in the next generation. Make one of your own in the fork editor."
        inject = button("Inject selected", "inject", tip=hint, disabled=self.selection.solution is not None)
        return heading("Next step"), h("div.bar", controls, inject)

    def _figure(self) -> "Figure":
        return pictures.progress(self.progress(), f"{self.selection.label}, {self.selection.provenance}")
