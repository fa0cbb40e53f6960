"""Lab: the four views, on one selection."""

from typing import TYPE_CHECKING, Any

import ipywidgets

from gemmlab.inspection.selection import Level, Selection
from gemmlab.study import Study
from gemmlab.widgets.assembly import AssemblyInspector
from gemmlab.widgets.forks import ForkEditor
from gemmlab.widgets.markup import button, clipped, h, menu, slot
from gemmlab.widgets.pareto import ParetoExplorer
from gemmlab.widgets.stepper import GenerationStepper
from gemmlab.widgets.view import LinkedView, Pictured, pane, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Lab(Pictured, ipywidgets.Box):
    """Of a study or a saved study's path. `vendor` and `peak` are GFLOPS, for all problems or by problem."""

    def __init__(self, study: Any, *, vendor: Level = None, peak: Level = None) -> None:
        self.selection = selection_of(study, vendor=vendor, peak=peak)
        self.forks, self.stepper = ForkEditor(self.selection), GenerationStepper(self.selection)
        self.pareto, self.assembly = ParetoExplorer(self.selection), AssemblyInspector(self.selection)
        super().__init__([_Header(self.selection), self.forks, self.stepper, self.pareto, self.assembly])
        self.add_class("gemmlab-lab")

    @property
    def study(self) -> Study:
        """The study on show. Reset, or a change of sizes, makes it a new one."""
        return self.selection.require_study()

    def _figure(self) -> "Figure | None":
        return (self.pareto if self.study.measured else self.forks)._figure()


class _Header(LinkedView):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, "", slot("chosen", "bar"))

    @pane("selection.sweep.labels", "selection.number", "selection.choice", "selection.baseline")
    def _chosen(self) -> Any:
        s = self.selection
        name, base = (choice and clipped(choice.solution or "not measured", 40) for choice in (s.choice, s.baseline))
        unpin = button("✕", "_pin", False, kind="chip", aria_label="Unpin the baseline")
        return (
            h("span.big", "gemmlab"), menu("Problem", dict(enumerate(s.sweep.labels)), s.number, "_show_problem"),
            h("span.note", "Selected"), h("span.solution", name, tip=s.solution),
            s.baseline and h("span.end", h("span.note", "Baseline "), h("span.solution", base), " ", unpin),
        )  # fmt: skip
