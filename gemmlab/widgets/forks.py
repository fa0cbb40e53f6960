"""ForkEditor: a study's space and sizes, and what the selected candidate makes of the machine."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
from markupsafe import Markup
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.problems import labels
from gemmlab.errors import InputError, unknown
from gemmlab.formats.tensile.space import space_to_yaml
from gemmlab.gemm.problem import Problem
from gemmlab.inspection.resource_use import Gauge, gauges
from gemmlab.search.genes import freeze, plain
from gemmlab.search.space import Census, SearchSpace
from gemmlab.text import counted
from gemmlab.widgets.diagrams import tile_diagram
from gemmlab.widgets.markup import (
    alert,
    button,
    field,
    figure_button,
    form,
    h,
    menu,
    meter,
    page,
    slot,
    table_button,
    value_text,
)
from gemmlab.widgets.selected import CHOICE, Trials, verdict_markup
from gemmlab.widgets.state import editing
from gemmlab.widgets.state.kernels import meanings_of, plan_of
from gemmlab.widgets.state.selection import Selection
from gemmlab.widgets.view import Download, action, explained, pane, task_status

MOST_CHIPS = 100  # in a row, besides those that were typed; the YAML holds them all
FEW_SIZES = 5  # that are in sight together
BUDGET = 200  # the search whose time is quoted


class ForkEditor(Trials):
    """Of a study or a saved study's path. Every edit reaches the study at once, or is refused and changes nothing."""

    def __init__(self, study: Any) -> None:
        selection = Selection.of(study)
        selection.data.require_study()
        self._offered: dict[str, list[Any]] = {}  # values that were switched off keep their chips
        self._added: dict[str, list[Any]] = {}
        self._counted: tuple[SearchSpace, list[Problem], Census] | None = None
        self._draft: tuple[str, str] | None = None  # YAML that was refused, and why
        text = h("details", h("summary", "YAML"), slot("yaml_error"), slot("text"))
        space = page("Fork parameters", slot("sizes", "bar"), slot("count"), slot("chips", "fill"), slot("rules"), text,
                     kind="search")  # fmt: skip
        tiles = page("Tiles", slot("candidate"), h("div.alone", slot("outcome")), kind="detail.later")
        super().__init__(selection, "Fork parameters", *([space, tiles] if selection.data.can_measure else [space]))

    @action
    def toggle(self, gene: str, value: Any) -> None:
        """Switch a parameter's value on or off, or an alternative of `group_0`, `group_1` and so on."""
        on = set(map(freeze, self._values(gene))) ^ {freeze(value := plain(value, gene))}
        self._set(gene, [each for each in editing.merged(self._choices(gene), [value]) if freeze(each) in on])

    @action
    def add(self, gene: str, *values: Any) -> None:
        """Add values to a parameter."""
        on = {freeze(each) for each in (*self._values(gene), *values)}
        self._set(gene, [each for each in editing.merged(self._choices(gene), values) if freeze(each) in on])
        self._added = self._added | {gene: editing.merged(self._added.get(gene, []), values)}

    @action
    def set_yaml(self, text: str) -> None:
        """Replace the lists with Tensile-style ForkParameters."""
        self._apply(editing.from_yaml(text, self.study.space, self.data.target))
        self._draft = None

    @action
    def set_problems(self, problems: Iterable[Problem | str]) -> None:
        """Go on with these sizes. The measurements of one that is left out are kept, and return if it does."""
        self.data.restart([self._size(each) if isinstance(each, str) else each for each in problems])

    @action
    def set_value(self, name: str, value: Any) -> None:
        """Select the candidate that differs from the selected one in this value."""
        self.selection.vary(name, value)

    def measure(self, *, wait: bool = True) -> None:
        """Measure the selected candidate."""
        self._measure()
        if wait:
            self.data.tasks.wait()

    @property
    def yaml(self) -> str:
        return space_to_yaml(self.study.space)

    @property
    def census(self) -> Census:
        """The live count, with each rule's rejections and the values that never survive."""
        space, problems = self.study.space, self.study.problems
        if not self._counted or self._counted[:2] != (space, problems):
            self._counted = space, problems, editing.census(space, self.data.target, problems)
        return self._counted[2]

    def gauges(self) -> list[Gauge]:
        """The selected candidate's, each with a `name`, a `share` of what there is and a `text`."""
        return gauges(plan_of(self.selection)[0])

    def _size(self, text: str) -> Problem:
        """A config's block has one problem type, which its sizes must have too."""
        if (config := self.study.config) is None:
            return editing.size_of(text, self.selection.problem or self.study.problems[0])
        kind = config.search(self.study.block or 0).kind
        problem = editing.size_of(text, self.selection.problem or kind.problem([1] * len(kind.roles)))
        kind.size(problem)
        return problem

    def _values(self, gene: str) -> list[Any]:
        if gene not in (genes := editing.genes(self.study.space)):
            raise InputError(unknown("parameter", gene, genes))
        return genes[gene]

    def _choices(self, gene: str) -> list[Any]:
        self._offered[gene] = editing.merged(self._offered.get(gene, self._values(gene)), self._values(gene))
        return self._offered[gene]

    def _set(self, gene: str, values: list[Any]) -> None:
        self._apply(editing.with_gene(self.study.space, gene, values, self.data.target))

    def _apply(self, space: SearchSpace) -> None:
        try:
            self.study.space = space
        finally:  # an edit that could not be written is made all the same
            self.data.refresh()

    @action
    def _add_text(self, gene: str, text: str) -> str | None:
        on = self._values(gene)
        if not (values := editing.values_of(text, gene, on)):
            return None
        if not (new := [value for value in values if value not in on]):
            return f"{gene} has that already."
        self.add(gene, *new)
        return f"Added {' and '.join(map(value_text, new))} to {gene}."

    @action
    def _add_sizes(self, text: str) -> str | None:
        known = self.study.problems
        if not (typed := [self._size(size) for size in text.split(",") if size.strip()]):
            return None
        if new := [problem for problem in typed if problem not in known]:
            self.set_problems(known + new)
        self.selection.select(problem=typed[0])
        if not new:
            return "The study has that size already."
        return "Added. The next Step tries the leaders on it first." if self.data.can_measure else "Added."

    @action
    def _show_size(self, name: str) -> None:
        self.selection.select(problem=next(problem for problem in self.study.problems if repr(problem) == name))

    @action
    def _remove_size(self, name: str) -> str | None:
        self.set_problems([problem for problem in self.study.problems if repr(problem) != name])
        return "Removed. Its measurements are kept, and return if you add it again." if self.study.measured else None

    @action
    def _typed(self, text: str) -> str | None:
        try:
            self.set_yaml(text)
        except Exception as error:  # shown above the text, which stays as it was typed
            self._draft = text, explained(error)
            return None
        return f"Applied: {self.census}."

    @action
    def _revert(self) -> None:
        self._draft = None

    @action
    def _download_yaml(self) -> Download:
        return Download("fork-parameters.yaml", self.yaml)

    @action
    def _download_rules(self) -> Download:
        census = self.census
        rows = [(rule, count, census.exact, census.examples[rule]) for rule, count in census.rejected.items()]
        return Download.of_table("rejected", pd.DataFrame(rows, columns=["rule", "combinations", "exact", "example"]))

    @pane("study")
    def _subtitle(self) -> Any:
        return "what the search may try"

    @pane("study.problems", "selection.problem")
    def _sizes(self) -> Iterator[Any]:
        s, problems = self.selection, self.study.problems
        adder = field(
            "Add a size", "_add_sizes", placeholder="+ M×N×K", tip="Such as 512x384x1024, or 64x64x4096 f64 TN"
        )
        # Many sizes scroll, so their count and the box come first, and what they share is left out.
        many, drawn = len(problems) > FEW_SIZES, problems[:MOST_CHIPS]
        names = labels(pd.DataFrame([problem.to_dict() for problem in drawn])) if many else map(str, drawn)
        yield h("span.note", counted(len(problems), "size") if many else "Sizes"), many and adder
        for problem, name in zip(drawn, names, strict=True):
            show = button(
                name, "_show_size", repr(problem), on=problem == s.problem, tip=str(problem) if many else None
            )
            tip = "Remove this size. Its measurements are kept."
            drop = button("✕", "_remove_size", repr(problem), tip=tip, aria_label=f"Remove {problem}")
            yield h("span.group", show, len(problems) > 1 and drop)
        if len(problems) > MOST_CHIPS:
            yield h("span.note", f"and {len(problems) - MOST_CHIPS:,} more")
        yield not many and adder

    @pane("study.space", "data.version")
    def _count(self) -> Any:
        if not self.data.can_measure:
            count = h("b.count", counted(self.study.space.size, "combination"))
            return h("p", count, h("span.note", "Tensile rejects some of them, and merges others."))
        census, pace = self.census, self.study.pace
        if pace is None:
            time = "Measure a candidate to learn how long a search takes."
        else:
            some = f"{BUDGET} take about {editing.duration(pace * BUDGET)}, and " if census.valid > BUDGET else ""
            time = f"At {editing.duration(pace)} each, {some}all would take {editing.duration(pace * census.valid)}."
        return h("p", h("b.count", str(census)), h("span.note", time))

    @pane("study.space", "study.problems", "selection.choice", "_added")
    def _chips(self) -> Iterator[Markup]:
        space, own, meanings = self.study.space, self.selection.candidate, meanings_of(self.selection)
        for gene, values in editing.genes(space).items():
            on, choices, group = set(map(freeze, values)), self._choices(gene), gene not in space.parameters
            wide = any(len(value_text(value)) > 8 for value in choices)
            # Where the chips do not all fit in sight, those that were typed come first.
            typed = self._added.get(gene, []) if wide or len(choices) > MOST_CHIPS else []
            drawn = typed + [value for value in choices[:MOST_CHIPS] if value not in typed]
            chips = [self._chip(gene, v, v if group else {gene: v}, freeze(v) in on) for v in drawn]
            more = len(choices) > len(drawn) and h("span.note", f"and {len(choices) - len(drawn):,} more")
            add = picker = None
            if not group:
                hint = f"+ {value_text(values[0])}" if wide else "+"
                add = field(f"Add to {gene}", "_add_text", gene, placeholder=hint, spellcheck="false")
                options = editing.merged(drawn, [own[gene]] if gene in own else [])
                picker = menu(f"Selected {gene}", options, own.get(gene), "_vary", gene, bare=True)
            meaning = "Alternatives whose values go together." if group else meanings.get(gene)
            title = h("div.title", h("b", gene), h("span.note.cut", meaning, tip=meaning), h("span.alone", picker))
            row = (h("div.bar", chips, more), add) if wide else h("div.bar", chips, more, add)
            yield h("div.fork.wide" if wide else "div.fork", title, row)

    def _chip(self, gene: str, value: Any, settings: dict[str, Any], on: bool) -> Markup:
        never = on and any(each in self.census.unused.get(name, ()) for name, each in settings.items())
        own = self.data.can_measure and all(
            self.selection.choice.candidate.get(name) == each for name, each in settings.items()
        )
        kind = ".".join(name for name, applies in (("chip", True), ("never", never), ("own", own)) if applies)
        return button(
            value_text(value), "toggle", gene, value, on=on, kind=kind, aria_label=f"{gene} {value_text(value)}",
            tip="No valid candidate was seen to have this value." if never else None,
        )  # fmt: skip

    @pane("selection.choice", "selection.problem")
    def _candidate(self) -> Iterator[Any]:
        plan, broken = plan_of(self.selection)
        source = h("div.bar.line", h("span.note", "From the plan"), h("span.end", figure_button("tiles")))
        meters = h("div", source, (meter(*gauge) for gauge in gauges(plan)))
        yield h("div.tiles", h("div", tile_diagram(plan)), meters, data_figure="tiles")
        yield (h("p.failed", f"{rule}: {sentence}") for rule, sentence in broken.items())

    @pane(*CHOICE, "data.tasks.doing", "data.tasks.error")
    def _outcome(self) -> Any:
        line = h("div.bar", verdict_markup(self.selection), self._trial_buttons())
        return line, task_status(self.data.tasks, "measuring")

    @pane("study.space", "study.problems")
    def _rules(self) -> Any:
        census = self.census
        rows = [
            h("tr", h("td", h("b", rule)),
              h("td.numbers", f"{count:,}" if census.exact else f"≈ {count / census.size:.1%}"),
              h("td", census.examples[rule]))
            for rule, count in census.rejected.items()
        ]  # fmt: skip
        title = h("summary", "Rejected", h("span.note", f" by {counted(len(rows), 'rule')}"))
        table = h("div.scroll", h("table", rows)), table_button("the rejections", "_download_rules")
        return rows and h("details", title, table)

    @pane("study.space", "_draft")
    def _text(self) -> Any:
        text = self._draft[0] if self._draft else self.yaml
        return form(
            h("textarea", "\n", text, do=("_typed",), aria_label="YAML", spellcheck="false"),  # HTML drops one newline
            "Apply",
            button("Revert", "_revert", kind="reverts", tip="Show the space's own YAML again"),
            h("span.note", "Shift+Enter applies it."),
            button("YAML", "_download_yaml", kind="download.end", aria_label="Download the fork parameters"),
        )

    @pane("_draft")
    def _yaml_error(self) -> Any:
        return self._draft and alert(self._draft[1])

    def _figure(self) -> Figure:
        if not self.data.can_measure:
            return self._figure_of_lengths()
        census = self.census
        shares = {"valid": census.valid} | {f"breaks {rule}": count for rule, count in census.rejected.items()}
        figure = canvas.new_figure(7, 1.1 + 0.3 * len(shares), str(census))
        (axes,) = canvas.panels(figure)
        colours = [canvas.BLUE] + [canvas.GREY] * len(census.rejected)
        axes.barh(range(len(shares)), [100 * count / census.size for count in shares.values()], color=colours)
        canvas.name_rows(axes, list(shares))
        axes.set_xlabel("% of the combinations")
        return figure

    def _figure_of_lengths(self) -> Figure:
        space = self.study.space
        figure = canvas.new_figure(7, 1.1 + 0.3 * len(space.genes.names), counted(space.size, "combination"))
        (axes,) = canvas.panels(figure)
        axes.barh(range(len(space.genes.names)), space.genes.lengths, color=canvas.BLUE)
        canvas.name_rows(axes, space.genes.names)
        axes.set_xlabel("values")
        return figure
