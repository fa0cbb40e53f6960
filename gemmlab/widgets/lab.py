"""Lab: the four views, on one selection."""

import warnings
from typing import TYPE_CHECKING, Any

from gemmlab.errors import GemmlabError
from gemmlab.inspection.selection import Level
from gemmlab.study import Study
from gemmlab.study.messages import StudyWarning
from gemmlab.widgets import pictures
from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.forks import ForkEditor
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.selected import Selected
from gemmlab.widgets.stepper import GenerationStepper
from gemmlab.widgets.view import Frame, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Lab(Frame):
    """Of a study or a saved study's path. `vendor` and `peak` are GFLOPS, for all problems or by problem."""

    def __init__(self, study: Any, *, vendor: Level = None, peak: Level = None) -> None:
        with warnings.catch_warnings(action="ignore", category=StudyWarning):  # the bar shows the study's notices
            self.selection = selection_of(study, vendor=vendor, peak=peak)
        self.forks, self.stepper = ForkEditor(self.selection), GenerationStepper(self.selection)
        self.pareto, self.assembly = ParetoExplorer(self.selection), AssemblyInspector(self.selection)
        self._selected = Selected(self.selection)
        super().__init__(self.stepper, self._selected, self.pareto, self.forks, self.assembly)
        self.add_class("gemmlab-lab")

    @property
    def study(self) -> Study:
        """The study on show."""
        return self.selection.require_study()

    def _listing(self) -> str:
        try:
            return self.assembly.kernel.source
        except GemmlabError:  # the scores are not of kernels, or this candidate has none
            return ""

    def _figure(self) -> "Figure | None":
        return pictures.lab(self.selection, self.pareto._axis, self._listing())
