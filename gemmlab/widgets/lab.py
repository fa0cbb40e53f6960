"""Lab: the four views on one selection, and the bar for a Tensile config and its results."""

import textwrap
from typing import Any, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.narrowing import Narrowed
from gemmlab.errors import GemmlabError, InputError
from gemmlab.formats.tensile.config import Config
from gemmlab.kernels.listing import MAIN_LOOP
from gemmlab.study import Study
from gemmlab.text import counted
from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.config import Changes, ConfigBar
from gemmlab.widgets.forks import ForkEditor
from gemmlab.widgets.markup import value_text
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.population import plot_progress
from gemmlab.widgets.selected import Selected, verdict
from gemmlab.widgets.state import lineage
from gemmlab.widgets.state.data import Level
from gemmlab.widgets.state.opened import Opened
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.stepper import GenerationStepper
from gemmlab.widgets.view import Frame, View

LINES, LETTERS = 34, 78  # of the text beside the charts in the picture
Shown = TypeVar("Shown", ForkEditor, GenerationStepper, ParetoExplorer, AssemblyInspector, Selected)


class Lab(Frame):
    """Of a study, a Tensile config or results, or the path of any of these, or of a Tensile output folder.

    A config opens at `block`, on `target` if there is one, and with its `results` if they are given.
    `vendor` and `peak` are GFLOPS, for all problems or by problem.
    """

    selection: Selection
    pareto: ParetoExplorer
    assembly: AssemblyInspector

    def __init__(
        self,
        study: Any,
        *,
        vendor: Level = None,
        peak: Level = None,
        block: int | None = None,
        target: Any = None,
        results: Any = None,
    ) -> None:
        self._opened = opened = Opened(study, block, target, results, vendor, peak)
        self._made: dict[tuple[type, Selection], Any] = {}
        self._bar = ConfigBar(opened, self._show) if opened.original or opened.results is not None else None
        self._changes: Changes | None = None
        super().__init__()
        self.add_class("gemmlab-lab")
        self._show()

    @property
    def study(self) -> Study:
        """The study on show. That of results alone replays them."""
        return self._opened.study_block().selection.data.require_study()

    @property
    def forks(self) -> ForkEditor:
        return self._view(ForkEditor, self._opened.study_block().selection)

    @property
    def stepper(self) -> GenerationStepper:
        return self._view(GenerationStepper, self._opened.study_block().selection)

    @property
    def config(self) -> Config | None:
        """The Tensile config, with the edits of every block. `lab.config.write(path)` saves it."""
        return self._opened.config

    def show_block(self, block: int) -> None:
        """Turn to another block of the config, counted from 0. Each keeps its edits and its measurements."""
        self._require_bar().show_block(block)

    def show_search(self, shown: bool = True) -> None:
        """Turn from the recorded results to the search, which replays them if there is no target; or back."""
        self._require_bar().search(shown)

    def narrow(self, regret: float = 0.02) -> Narrowed:
        """As `gl.narrow`, on the edited config and on all that is open or was measured. The Lab shows the outcome."""
        return self._require_bar().narrow(regret)

    def _require_bar(self) -> ConfigBar:
        if self._bar is None:
            raise InputError("This Lab shows a study that came from no Tensile config, and has no recorded results.")
        return self._bar

    def _view(self, kind: type[Shown], selection: Selection) -> Shown:
        """Views are kept, so that a block is as it was left."""
        if (kind, selection) not in self._made:
            selection.out_of_sight = {name for view in self._views() if isinstance(view, kind) for name in view._hidden}
            self._made[kind, selection] = kind(selection)
            selection.out_of_sight = set()
            if self._bar:
                selection.listeners.add(self._bar._redraw)
        return self._made[kind, selection]

    def _show(self) -> None:
        opened = self._opened
        table = None if opened.searching else opened.table()
        self.selection = selection = table or opened.study_block().selection
        self.pareto, self.assembly = self._view(ParetoExplorer, selection), self._view(AssemblyInspector, selection)
        self._selected = self._view(Selected, selection)
        editing = not table and not selection.data.can_measure
        views: list[View | None]
        if editing:
            self._changes = self._changes or Changes(opened)
            selection.listeners.add(self._changes._redraw)
            self._changes._redraw()
            views = [self.forks, self._changes]
        elif table:
            views = [self._selected, self.pareto, self.forks if opened.original else None, self.assembly]
        else:
            views = [self.stepper, self._selected, self.pareto, self.forks, self.assembly]
        self._set_class("editing", editing)
        self.children = tuple(filter(None, [self._bar, *views]))

    def _listing(self) -> str:
        try:
            return self.assembly.kernel.source
        except GemmlabError:  # the scores are not of kernels, or this candidate has none
            return ""

    def _figure(self) -> Figure | None:
        """The Lab as it stands: the search on the left, and the selected kernel on the right."""
        selection = self.selection
        if (study := selection.data.study) is None:
            return self.pareto._figure()
        if not selection.data.can_measure:
            return self.forks._figure()
        words, detail = verdict(selection)
        counts = f"{counted(study.measured, 'candidate')}, {counted(study.generations, 'generation')}"
        figure = canvas.new_figure(10, 6, f"{selection.label}: {counts}")
        figure.set_layout_engine(None)  # an engine would draw everything twice
        saved = f"saved in {study.path.name}" if study.path and study.saved else "not saved"
        subtitle = canvas.plain(f"{selection.data.provenance(selection.number)}; {saved}", 130)
        figure.text(0.01, 0.915, subtitle, fontsize=8.5, color=canvas.INK)
        place = {"left": 0.075, "right": 0.46, "top": 0.88, "bottom": 0.085, "hspace": 0.3}
        upper, lower = canvas.panels(figure, 2, 1, gridspec_kw=place)
        _plot_front(upper, selection, self.pareto._axis)
        plot_progress(lower, lineage.progress(selection.data.index.rows(selection.number)))
        lower.legend(loc="lower right", fontsize=7, ncols=4, columnspacing=0.8, handletextpad=0.3, edgecolor="none")

        figure.text(0.5, 0.86, canvas.plain(f"Selected: {words}"), fontsize=11, fontweight="bold")
        values = "  ".join(f"{name}={value_text(value)}" for name, value in selection.candidate.items())
        lines = [canvas.plain(detail, LETTERS), *textwrap.wrap(canvas.plain(values), LETTERS, max_lines=7), ""]
        code = self._listing().expandtabs(4).splitlines()
        first = next((number for number, line in enumerate(code) if MAIN_LOOP in line), 0)
        lines += [canvas.plain(line[:LETTERS]) for line in code[first : first + LINES - len(lines)]]
        for number, line in enumerate(lines):
            figure.text(0.5, 0.825 - number * 0.8 / LINES, line, family="monospace", fontsize=7.5)
        return figure


def _plot_front(axes: Axes, selection: Selection, against: str | int) -> None:
    index = selection.data.index
    front = index.front(selection.number, against)
    best, own = front.on_front, front.entries == selection.entry
    axes.plot(front.x[~best], front.y[~best], ".", markersize=5, color=canvas.GREY)
    axes.step(front.x[best], front.y[best], "o-", where="post", markersize=4, color=canvas.BLUE)
    axes.plot(front.x[own], front.y[own], "o", markersize=11, mfc="none", mew=2, color=canvas.ORANGE)
    label = f"GFLOPS on {index.labels[against]}" if isinstance(against, int) else against
    axes.set(xlabel=canvas.plain(label), ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.locator_params(nbins=5)
    canvas.short_numbers(axes.xaxis)
    canvas.in_unit(axes.yaxis, "GFLOPS")
