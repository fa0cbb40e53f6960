"""The Lab's account of its selection: a line of the bar, and the page of the candidate's parameters."""

from typing import Any

from gemmlab.inspection.selection import Selection
from gemmlab.widgets.charts import speed
from gemmlab.widgets.markup import button, clipped, h, menu, page, slot, value_text
from gemmlab.widgets.view import LinkedView, pane


class Selected(LinkedView):
    def __init__(self, selection: Selection) -> None:
        parameters = page("Parameters", slot("parameters"), kind="detail.parameters")
        super().__init__(selection, "", h("div.bar.line", slot("size"), slot("chosen", "bar.line")), parameters)
        self.add_class("selected")

    @pane("selection.sweep.labels", "selection.number")
    def _size(self) -> Any:
        return menu("Size", dict(enumerate(self.selection.sweep.labels)), self.selection.number, "_show_problem")

    @pane("selection.version", "selection.number", "selection.choice", "selection.baseline")
    def _chosen(self) -> Any:
        s = self.selection
        entry, pinned = s.sweep.entry(s.number, s.solution), s.baseline == s.choice
        return (
            entry is not None and h("b.rate", speed(s.sweep.scores.speed[entry], s.sweep.unit(s.number))),
            h("span.solution.cut", clipped(s.solution or "not measured", 80), tip=s.solution),
            button("Unpin" if pinned else "Pin as baseline", "_pin", not pinned, kind="end"),
        )

    @pane("selection.choice", "selection.baseline")
    def _parameters(self) -> Any:
        values = self.selection.candidate.items()
        return h("div.values", (h("div", h("span.cut", name), h("b", value_text(value))) for name, value in values))
