"""Lab: the four views, on one selection."""

import textwrap
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.errors import GemmlabError
from gemmlab.study import Study
from gemmlab.study.messages import StudyWarning
from gemmlab.text import counted
from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.forks import ForkEditor
from gemmlab.widgets.markup import value_text
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.population import plot_progress
from gemmlab.widgets.selected import Selected, verdict
from gemmlab.widgets.state import lineage
from gemmlab.widgets.state.data import Level
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.stepper import GenerationStepper
from gemmlab.widgets.view import Frame

LINES, LETTERS = 34, 78  # of the text beside the charts in the picture


class Lab(Frame):
    """Of a study or a saved study's path. `vendor` and `peak` are GFLOPS, for all problems or by problem."""

    def __init__(self, study: Any, *, vendor: Level = None, peak: Level = None) -> None:
        with warnings.catch_warnings(action="ignore", category=StudyWarning):  # the bar shows the study's notices
            self.selection = Selection.of(study, vendor=vendor, peak=peak)
        self.forks, self.stepper = ForkEditor(self.selection), GenerationStepper(self.selection)
        self.pareto, self.assembly = ParetoExplorer(self.selection), AssemblyInspector(self.selection)
        self._selected = Selected(self.selection)
        super().__init__(self.stepper, self._selected, self.pareto, self.forks, self.assembly)
        self.add_class("gemmlab-lab")

    @property
    def study(self) -> Study:
        """The study on show."""
        return self.selection.data.require_study()

    def _listing(self) -> str:
        try:
            return self.assembly.kernel.source
        except GemmlabError:  # the scores are not of kernels, or this candidate has none
            return ""

    def _figure(self) -> Figure:
        """The Lab as it stands: the search on the left, and the selected kernel on the right."""
        selection = self.selection
        study, (words, detail) = self.study, verdict(selection)
        counts = f"{counted(study.measured, 'candidate')}, {counted(study.generations, 'generation')}"
        figure = canvas.new_figure(10, 6, f"{selection.label}: {counts}")
        figure.set_layout_engine(None)  # an engine would draw everything twice
        saved = f"saved in {study.path.name}" if study.path and study.saved else "not saved"
        figure.text(
            0.01,
            0.915,
            canvas.plain(f"{selection.data.provenance(selection.number)}; {saved}", 130),
            fontsize=8.5,
            color=canvas.INK,
        )
        place = {"left": 0.075, "right": 0.46, "top": 0.88, "bottom": 0.085, "hspace": 0.3}
        upper, lower = canvas.panels(figure, 2, 1, gridspec_kw=place)
        _plot_front(upper, selection, self.pareto._axis)
        plot_progress(lower, lineage.progress(selection.data.index.rows(selection.number)))
        lower.legend(loc="lower right", fontsize=7, ncols=4, columnspacing=0.8, handletextpad=0.3, edgecolor="none")

        figure.text(0.5, 0.86, canvas.plain(f"Selected: {words}"), fontsize=11, fontweight="bold")
        values = "  ".join(f"{name}={value_text(value)}" for name, value in selection.candidate.items())
        lines = [canvas.plain(detail, LETTERS), *textwrap.wrap(canvas.plain(values), LETTERS, max_lines=7), ""]
        code = self._listing().expandtabs(4).splitlines()
        first = next((number for number, line in enumerate(code) if "Main loop" in line), 0)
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
