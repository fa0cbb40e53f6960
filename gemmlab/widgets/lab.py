"""Lab: the four views, on one selection."""

from typing import TYPE_CHECKING, Any

from gemmlab.inspection.selection import Level
from gemmlab.study import Study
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
        self.selection = selection_of(study, vendor=vendor, peak=peak)
        self.forks, self.stepper = ForkEditor(self.selection), GenerationStepper(self.selection)
        self.pareto, self.assembly = ParetoExplorer(self.selection), AssemblyInspector(self.selection)
        self._selected = Selected(self.selection)
        super().__init__(self._selected, self.pareto, self.stepper, self.forks, self.assembly)
        self.add_class("gemmlab-lab")
        self.stepper.add_class("controls")

    @property
    def study(self) -> Study:
        """The study on show. Reset, or a change of sizes, makes it a new one."""
        return self.selection.require_study()

    def _figure(self) -> "Figure | None":
        return (self.pareto if self.study.measured else self.forks)._figure()
