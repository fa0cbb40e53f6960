"""ForkEditor: a study's space and sizes, and what the selected candidate makes of the machine."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from gemmlab.errors import InputError, UnsupportedError, unknown
from gemmlab.formats.tensile_space import space_to_yaml
from gemmlab.inspection import editing
from gemmlab.inspection.gauges import Gauge, gauges
from gemmlab.problem import Problem
from gemmlab.search.genes import freeze, plain
from gemmlab.search.space import Census, SearchSpace
from gemmlab.widgets import pictures
from gemmlab.widgets.charts import speed
from gemmlab.widgets.markup import Markup, alert, button, field, h, heading, menu, meter, note, page, slot, value_text
from gemmlab.widgets.tiles import tile_diagram
from gemmlab.widgets.view import LinkedView, action, explained, job_status, pane, selection_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CHIPS = 48  # in a row; the YAML holds them all
BUDGET = 200  # the search whose time is quoted


class ForkEditor(LinkedView):
    """Of a study or a saved study's path. Every edit reaches the study at once, or is refused and changes nothing."""

    def __init__(self, study: Any) -> None:
        selection = selection_of(study)
        selection.require_study()
        self._offered: dict[str, list[Any]] = {}  # values that were switched off keep their chips
        self._counted: tuple[SearchSpace, Census] | None = None
        self._draft: str | None = None  # YAML that was refused
        text = h("details", h("summary", "YAML"), slot("text"), note("Shift+Enter applies it."), slot("yaml_error"))
        columns = h("div.fork.note.head", (h("span", name) for name in ("parameter", "values to try", "selected")))
        super().__init__(
            selection, "Fork parameters",
            page("Fork parameters", slot("sizes", "bar"), slot("count"), columns, slot("chips"), slot("rules"),
                 text, kind="search"),
            page("Tiles", slot("candidate"), slot("outcome"), kind="detail.later"),
        )  # fmt: skip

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

    @action
    def set_yaml(self, text: str) -> None:
        """Replace the lists with Tensile-style ForkParameters."""
        self._apply(editing.from_yaml(text, self.study.space, self.selection.target))

    @action
    def set_problems(self, problems: Iterable[Problem | str]) -> None:
        """A study's sizes are fixed, so this begins a new one. The old one is kept in `selection.earlier`."""
        like = self.selection.problem or self.study.problems[0]
        self.selection.restart([editing.size_of(each, like) if isinstance(each, str) else each for each in problems])

    @action
    def set_value(self, name: str, value: Any) -> None:
        """Select the candidate that differs from the selected one in this value."""
        if name not in self.study.space.genes.values:
            raise InputError(unknown("parameter", name, self.study.space.genes.values))
        self.selection.select(self.selection.candidate | {name: value})

    def measure(self, *, wait: bool = True) -> None:
        """Measure the selected candidate."""
        study, candidate = self.study, self.selection.candidate
        self.selection.select(candidate)
        self.selection.work("measuring", lambda: study.measure(candidate))
        if wait:
            self.selection.worker.wait()

    @property
    def yaml(self) -> str:
        return space_to_yaml(self.study.space)

    @property
    def census(self) -> Census:
        """The live count, with each rule's rejections and the values that never survive."""
        space = self.study.space
        if not self._counted or self._counted[0] is not space:
            self._counted = space, editing.census(space, self.selection.target, self.study.problems)
        return self._counted[1]

    def gauges(self) -> list[Gauge]:
        """The selected candidate's, each with a `name`, a `share` of what there is and a `text`."""
        return gauges(self.selection.judged()[0])

    def _values(self, gene: str) -> list[Any]:
        if gene not in (genes := editing.genes(self.study.space)):
            raise InputError(unknown("parameter", gene, genes))
        return genes[gene]

    def _choices(self, gene: str) -> list[Any]:
        self._offered[gene] = editing.merged(self._offered.get(gene, self._values(gene)), self._values(gene))
        return self._offered[gene]

    def _set(self, gene: str, values: list[Any]) -> None:
        self._apply(editing.with_gene(self.study.space, gene, values, self.selection.target))

    def _apply(self, space: SearchSpace) -> None:
        self.study.space = space
        self._draft = None
        self.selection.refresh()

    @action
    def _add_text(self, gene: str, text: str) -> None:
        self.add(gene, *editing.values_of(text, gene))

    @action
    def _edit_sizes(self, drop: int | None, text: str = "") -> None:
        kept: list[Problem | str] = [each for number, each in enumerate(self.study.problems) if number != drop]
        self.set_problems(kept + [size for size in text.split(",") if size.strip()])

    @action
    def _typed(self, text: str) -> None:
        try:
            self.set_yaml(text)
        except Exception as error:  # shown beside the text, which stays as it was typed
            self._draft, self._objection = text, explained(error)

    @action
    def _measure(self) -> None:
        self.measure(wait=False)

    @pane("study")
    def _subtitle(self) -> Any:
        return "what the search may try"

    @pane("study", "selection.problem")
    def _sizes(self) -> Iterator[Markup]:
        problems, warning = self.study.problems, "Other sizes begin a new study. The old one and its file are kept."
        yield h("span.note", "Sizes")
        for number, problem in enumerate(problems[:MOST_CHIPS]):
            show = button(
                str(problem),
                "_show_problem",
                self.selection.sweep.number(problem),
                on=problem == self.selection.problem,
            )
            drop = button("✕", "_edit_sizes", number, tip=warning, aria_label=f"Remove {problem}")
            yield h("span.group", show, len(problems) > 1 and drop)
        yield h("span.note", f"and {len(problems) - MOST_CHIPS:,} more" * (len(problems) > MOST_CHIPS))
        yield field("Add a size", "_edit_sizes", None, placeholder="add M×N×K", size=10, tip=warning, data_clears=True)

    @pane("study.space", "selection.version")
    def _count(self) -> Any:
        census, pace = self.census, self.study.pace
        if pace is None:
            time = "Measure a candidate to learn how long a search takes."
        else:
            some = f"{BUDGET} take about {editing.duration(pace * BUDGET)}, and " * (census.valid > BUDGET)
            whole = editing.duration(pace * census.valid)
            time = f"At {pace:.2g} s to score a candidate, as so far, {some}all would take {whole}."
        return h("p", h("b.count", str(census))), note(time)

    @pane("study.space", "selection.choice")
    def _chips(self) -> Iterator[Markup]:
        space, own = self.study.space, self.selection.candidate
        for gene, values in editing.genes(space).items():
            on, choices, group = set(map(freeze, values)), self._choices(gene), gene not in space.parameters
            chips = [self._chip(gene, v, v if group else {gene: v}, freeze(v) in on) for v in choices[:MOST_CHIPS]]
            more = len(choices) > MOST_CHIPS and h("span.note", f"and {len(choices) - MOST_CHIPS:,} more")
            add = not group and field(f"Add to {gene}", "_add_text", gene, placeholder="+", data_clears=True)
            options = editing.merged(choices[:MOST_CHIPS], [own[gene]] if gene in own else [])
            picker = (
                h("span") if group else menu(f"Selected {gene}", options, own.get(gene), "set_value", gene, bare=True)
            )
            meaning = "Alternatives whose values go together." if group else self._meaning(gene)
            name = h("b", gene, tip=f"{gene}\n{meaning or ''}")
            yield h("div.fork", name, h("div.bar", chips, more, add), picker, h("span.note", meaning, tip=meaning))

    def _meaning(self, name: str) -> str | None:
        """A replayed or hand-made space has no meanings of its own, but the writer does."""
        with suppress(UnsupportedError, KeyError):
            return self.study.space.meanings.get(name) or self.selection.writer().forks[name].meaning
        return None

    def _chip(self, gene: str, value: Any, settings: dict[str, Any], on: bool) -> Markup:
        never = on and any(each in self.census.unused.get(name, ()) for name, each in settings.items())
        own = all(self.selection.choice.candidate.get(name) == each for name, each in settings.items())
        return button(
            value_text(value), "toggle", gene, value, on=on, kind=f"chip.{'never' * never}.{'own' * own}",
            aria_label=f"{gene} {value_text(value)}",
            tip="No valid candidate was seen to have this value." if never else None,
        )  # fmt: skip

    @pane("selection.choice", "selection.problem")
    def _candidate(self) -> Iterator[Any]:
        plan, broken = self.selection.judged()
        yield heading("Selected candidate", "from its plan")
        yield tile_diagram(plan), (meter(*gauge) for gauge in gauges(plan))
        yield (h("p.failed", f"{rule}: {sentence}") for rule, sentence in broken.items())

    @pane(
        "selection.version", "selection.choice", "selection.number", "selection.worker.doing", "selection.worker.error"
    )
    def _outcome(self) -> Any:
        s = self.selection
        entry = s.sweep.entry(s.number, s.solution)
        result = f"{speed(s.sweep.scores.speed[entry])}, {s.sweep.bases[s.number]}" if entry is not None else ""
        result = f"{s.worker.doing}…" if s.worker.doing else result or "no valid timing" * bool(s.solution)
        measure = button("Measure", "_measure", kind="main", disabled=bool(s.worker.doing or s.solution))
        return h("div.bar", measure, h("span.note", result, tip=s.provenance)), job_status(s.worker, "measuring")

    @pane("study.space")
    def _rules(self) -> Any:
        census = self.census
        rows = [
            h("tr", h("td", h("b", rule)),
              h("td.numbers", f"{count:,}" if census.exact else f"≈ {count / census.size:.1%}"),
              h("td", census.examples[rule]))
            for rule, count in census.rejected.items()
        ]  # fmt: skip
        return rows and (heading("Rejected", "by rule, with an example"), h("table", rows))

    @pane("study.space", "_draft")
    def _text(self) -> Any:
        return h("textarea", self._draft or self.yaml, do=("_typed",), aria_label="YAML", spellcheck="false")

    @pane("_draft")
    def _yaml_error(self) -> Any:
        return self._draft is not None and alert(self._objection)

    def _figure(self) -> "Figure":
        return pictures.census(self.census)
