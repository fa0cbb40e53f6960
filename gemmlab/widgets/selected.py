"""The selected candidate's result, its Measure and Inject buttons, and the Lab's page of its parameters."""

from collections.abc import Iterator
from typing import Any

from markupsafe import Markup

from gemmlab.gemm.table import FAULTS, IMPOSSIBLE
from gemmlab.inspection.resource_use import cost_texts
from gemmlab.search.space import Candidate
from gemmlab.text import clipped
from gemmlab.widgets.charts import speed
from gemmlab.widgets.markup import button, h, menu, page, slot, table_button, value_text
from gemmlab.widgets.state import editing
from gemmlab.widgets.state.kernels import meanings_of
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.view import LinkedView, action, pane

CHOICE = "data.version", "selection.number", "selection.choice"
NARROW_LETTERS = 21  # of a name and its value; a longer pair takes two columns


class Trials(LinkedView):
    """A view that can measure the selected candidate, or queue it."""

    @action
    def _vary(self, name: str, value: Any) -> None:
        self.selection.vary(name, value)

    @action
    def _measure(self) -> None:
        study, candidate = self.study, self.selection.candidate
        self.selection.select(candidate)
        self.data.start("measuring", lambda: study.measure(candidate))

    def _queue(self) -> Candidate:
        """Queue the selected candidate, or the nearest to it that the space's parameters allow, and return that."""
        candidate = editing.fitted(self.selection.candidate, self.study.space)
        self.study.inject(candidate)
        self.selection.select(candidate)
        self.data.refresh()
        return candidate

    @action
    def _inject(self) -> str:
        wanted, queued = self.selection.candidate, self._queue()
        if queued == wanted:
            return "Queued. The next Step measures it first."
        return f"Queued as {value_text(queued)}, the nearest in the present space. The next Step measures it first."

    def _trial_buttons(self) -> Markup | None:
        s = self.selection
        if s.choice.source or not s.data.can_measure or s.data.index.outcome(s.number, s.solution):
            return None
        busy, queued = bool(s.data.tasks.doing), bool(s.data.lineage and s.data.lineage.queued(s.candidate))
        return h(
            "span.group",
            button("Measure", "_measure", disabled=busy, tip="Measure this candidate now"),
            button("Inject", "_inject", disabled=busy or queued, tip="Put it first in the next generation"),
        )


def verdict(selection: Selection) -> tuple[str, str]:
    """What became of the selected candidate on the selected problem: a few words, then the detail."""
    s, index = selection, selection.data.index
    if not (row := index.outcome(s.number, s.solution)):
        if s.choice.source:
            return "edited", "not in the study"
        queued = s.data.lineage and s.data.lineage.queued(s.candidate)
        return ("queued", "for the next Step") if queued else ("not measured", "")
    if row.get("status", "ok") != "ok":
        return row["status"], str(row.get("note", ""))
    if (entry := s.entry) is None:
        return "no valid timing", IMPOSSIBLE if IMPOSSIBLE in row.get("note", "") else row.get("note", "")
    rate, facts = index.scores.speed[entry], [index.bases[s.number]]
    if s.choice.source:
        facts.insert(0, "edited")
    if index.record(entry).get("disturbed"):
        facts.append("disturbed")
    if s.solution == s.data.winner(s.number):
        facts.append("the winner")
    else:
        facts.append(f"{index.scores.relative[entry]:.0%} of the best")
    if (base := s.baseline_entry) not in (None, entry):
        facts.append(f"{rate / index.scores.speed[base]:.2f}× the baseline")
    return speed(rate, index.unit(s.number)), ", ".join(facts)


def verdict_markup(selection: Selection) -> tuple[Markup, Markup]:
    words, detail = verdict(selection)
    tip = f"{detail}\n{selection.data.provenance(selection.number)}".strip()
    return h("b.rate.failed" if words in FAULTS else "b.rate", words), h("span.note.cut", detail, tip=tip)


class Selected(Trials):
    """The second line of the Lab's bar, and the page of parameters."""

    def __init__(self, selection: Selection) -> None:
        line = h("div.bar.line", slot("size"), slot("chosen", "bar.line"))
        super().__init__(selection, "", line, page("Parameters", slot("parameters"), kind="detail.parameters"))

    @pane("data.index.labels", "selection.number")
    def _size(self) -> Any:
        labels, problem = dict(enumerate(self.data.index.labels)), self.selection.problem
        size = menu("Selected size", labels, self.selection.number, "_show_problem", bare=True)
        # A label has only what tells its problem from the others, but a rate means little without these.
        facts = (problem.dtype if "f8" in problem.dtype else None, problem.epilogue) if problem else ()
        unsaid = " ".join(fact for fact in facts if fact and fact not in labels[self.selection.number].split())
        return size, unsaid and h("span.note.cut.fused", unsaid, tip=str(problem))

    @pane(*CHOICE, "selection.baseline", "selection.following", "data.tasks.doing")
    def _chosen(self) -> Iterator[Any]:
        s = self.selection
        yield verdict_markup(s), self._trial_buttons()
        follow = "Select the winner, and follow it from now on"
        following = s.following or not s.data.winner(s.number)
        yield button("Winner", "_show_problem", s.number, kind="end", disabled=following, tip=follow)
        pinned = s.baseline == s.choice
        pin = button("Pin as baseline", "_pin", not pinned, on=pinned, tip="Compare other kernels with this one")
        unpin = button(
            "Unpin", "_pin", False, tip=s.baseline and f"The baseline is {s.baseline.solution or 'not measured'}"
        )
        yield h("span.group", pin, s.baseline and unpin)

    @pane(*CHOICE, "selection.baseline", "data.status.withheld")
    def _parameters(self) -> Iterator[Any]:
        s = self.selection
        name = s.solution or (
            "A kernel that is not in the study" if s.choice.source else "A candidate that has not been measured"
        )
        edited = s.choice.source and h(
            "span.note", "edited, not trusted" if s.solution in s.data.status.withheld else "edited"
        )
        download = table_button("the parameters", "_download_parameters")
        yield h("div.bar.line", h("span.solution.cut", clipped(name, 90), tip=name), edited, h("span.end", download))
        meanings = meanings_of(s) if s.data.study else {}
        yield h("div.values", (self._value(name, value, meanings.get(name, "")) for name, value in s.candidate.items()))
        if (entry := s.entry) is not None:
            facts = [f"{cost} {text}" for cost, text in cost_texts(s.data.index.record(entry)).items()]
            if spread := s.data.index.scores.noise[entry]:
                facts.append(f"spread {spread:.1%}")
            yield h("p.note", ", ".join(facts))

    def _value(self, name: str, value: Any, meaning: str) -> Markup:
        """A menu of the values that the space offers. One that differs from the baseline's has that before it."""
        study, baseline = self.data.study, self.selection.baseline
        old = baseline.candidate.get(name, value) if baseline else value
        was = "" if old == value else f"{value_text(old)} →"
        options = study and editing.merged(study.space.genes.values.get(name, [])[:200], [value])
        box = (
            menu(f"Selected {name}", options, value, "_vary", name, bare=True) if options else h("b", value_text(value))
        )
        letters = len(name + was + value_text(value))
        width = "whole" if letters > 2 * NARROW_LETTERS else "wide" if letters > NARROW_LETTERS else ""
        label = h("span.cut", name, tip=f"{name}\n{meaning}".strip())
        return h(f"div.{width}", label, was and h("span.was", was), box)
