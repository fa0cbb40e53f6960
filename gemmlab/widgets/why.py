"""Why: what limits the selected kernel, or what made the difference from the baseline, linked to the listing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from gemmlab.errors import GemmlabError, InputError, UnsupportedError, unknown
from gemmlab.inspection.explanation import SECONDS, display, explain, rows_of
from gemmlab.inspection.explanation.display import Bar, percent
from gemmlab.inspection.explanation.places import Place, lines_of
from gemmlab.inspection.explanation.results import Difference, Explanation, Loss
from gemmlab.search.space import Candidate
from gemmlab.study import Study
from gemmlab.text import counted
from gemmlab.widgets.editor import EditorView
from gemmlab.widgets.listing import NO_KERNEL
from gemmlab.widgets.markup import button, figure_button, h, note, page, slot, table_button
from gemmlab.widgets.state.cursor import Share
from gemmlab.widgets.state.kernels import InspectedKernel, InspectedListing, KernelCache, writer_of
from gemmlab.widgets.state.selection import Choice
from gemmlab.widgets.view import Download, action, pane, task_status

EXPLAINING, ADVISED = "explaining", "measuring the advice"
LONGER_SECONDS = 10  # for another try at an answer that was unsure
KEPT = 64  # explanations
LEAST_SHARE = 0.005  # of the time, for a section to be named
Subject = tuple[InspectedKernel, ...]  # one kernel, or the two to go between
PAGE = page("Why", slot("why_tools", "bar.line"), slot("why_status"), slot("why"), kind="detail.why.later")


class WhyView(EditorView):
    """Nothing is measured until it is asked for. An explanation is kept, and comes back with its kernel."""

    def __init__(self, kernels: KernelCache, *pages: Markup) -> None:
        self.against_baseline = False
        self._answers: dict[tuple[str, ...], Explanation | Difference] = {}
        self._answer: Explanation | Difference | None = None  # the one on show
        self._picked = ""  # the loss, section or step that was clicked last
        self._step: tuple[InspectedKernel, InspectedKernel] | None = None  # whose diff the listing shows
        self._trail: list[tuple[Choice, Choice, str]] = []  # each piece of advice taken: from, to, and its label
        super().__init__(kernels, *pages)

    def explain(
        self, *, baseline: bool = False, wait: bool = True, seconds: float = SECONDS
    ) -> Explanation | Difference | None:
        """What `gl.explain` gives for the selected kernel, or for the way from the baseline to it."""
        with self._lock:
            self._set_against(baseline)
            subject = self._subject()
            self._explain(seconds)
        if not wait:
            return None
        self.data.tasks.wait()
        return self._answers.get(_key(subject))

    @action
    def show_loss(self, name: str) -> None:
        """Highlight the lines in which a loss arises."""
        losses = {loss.name: loss for loss in self._explanation().losses}
        if name not in losses:
            raise InputError(unknown("loss", name, losses))
        self._mark_places(name, losses[name].share, losses[name].places)
        self._picked = name

    def take_advice(self, number: int = 0, *, wait: bool = True) -> None:
        """Select a piece of advice, and explain it. If the study can measure it, that is done first."""
        with self._lock:
            why, before, problem = self._explanation(), self.selection.choice, self.selection.problem
            if number not in range(len(why.suggestions)):
                raise InputError(f"The advice has {counted(len(why.suggestions), 'piece')}, numbered from 0.")
            advice, study = why.suggestions[number], self.data.study
            candidate = before.candidate | advice.changes

            def take() -> None:
                if study and _can_measure(study, candidate):
                    study.measure(candidate)
                    self.data.refresh()
                with self._lock:
                    if (self.selection.choice, self.selection.problem) != (before, problem):
                        return
                    self.selection.select(candidate)
                    self._trail.append((before, self.selection.choice, advice.label))
                    subject = self._subject()
                self.data.tasks.turn_to(EXPLAINING, lambda: self._done)
                self._find_out(subject)

            self._start(ADVISED, take)
        if wait:
            self.data.tasks.wait()

    def _subject(self) -> Subject:
        shown = self._written()
        if self.against_baseline:
            if not isinstance(baseline := self._baseline(), InspectedKernel):
                raise UnsupportedError(NO_KERNEL)
            return baseline, shown
        return (self._unedited(), shown) if shown.edited else (shown,)

    def _find_out(self, subject: Subject, seconds: float = SECONDS) -> None:
        first, *others = (each.kernel for each in subject)
        answer: Any = explain(first, *others, seconds=seconds, progress=self._report)
        self._answers = dict([*self._answers.items(), (_key(subject), answer)][-KEPT:])

    def _explanation(self) -> Explanation:
        if not isinstance(self._answer, Explanation):
            raise InputError("The selected kernel has no explanation on show. Call explain() first.")
        return self._answer

    def _mark_places(self, name: str, share: float, places: Sequence[Place]) -> None:
        self.diffing = False
        self._redraw()
        listing, what = self._written().listing, f"{name}, {percent(share)} of the time"
        self._cursor.mark_sections(what, rows_of(listing, places), lines_of(listing, places, name))

    def _sides(self) -> tuple[InspectedListing, InspectedListing]:
        return self._step or super()._sides()

    @property
    def _has_sides(self) -> bool:
        return self._step is not None or super()._has_sides

    def _redraw(self) -> None:
        with self._lock:
            self.against_baseline &= self.selection.baseline is not None
            answer = None
            with suppress(GemmlabError):
                answer = self._answers.get(_key(self._subject()))
            if answer is not self._answer:
                self._answer, self._picked = answer, ""
                self.diffing &= self._step is None
            if self._step and not self.diffing:
                self._step, self._picked = None, ""
            super()._redraw()

    def _shares(self) -> list[Share]:
        """For the margin: the selected kernel's own, also while the page shows its way from the baseline."""
        why = self._inspected and self._answers.get(_key((self._inspected,)))
        if not self._inspected or not isinstance(why, Explanation) or self.diffing:
            return []
        shares = []
        for name, share in _section_shares(why).items():
            rows = rows_of(self._inspected.listing, why.places.get(name, ()))
            where = f", over {len(rows)} places" if len(rows) > 1 else ""
            about = f"{name}: {percent(share)} of the time{where}, {'unsure' if why.unsure else why.basis}"
            shares += [Share(row, share, percent(share), about) for row in rows]
        return sorted(shares)

    @action
    def _set_against(self, against: bool) -> None:
        if against:
            self._baseline()  # which says why, if there is none
        self.against_baseline = against

    @action
    def _explain(self, seconds: float = SECONDS) -> None:
        subject = self._subject()
        for each in subject:
            each.kernel.require_launchable()
        self.selection.hold()
        self._start(EXPLAINING, lambda: self._find_out(subject, seconds))

    @action
    def _take_advice(self, number: int) -> None:
        self.take_advice(number, wait=False)

    @action
    def _go_back(self) -> None:
        before = self._trail.pop()[0]
        self.selection.select(before.solution or before.candidate)

    @action
    def _show_part(self, name: str) -> None:
        why = self._explanation()
        self._mark_places(name, _section_shares(why)[name], why.places.get(name, ()))
        self._picked = f"section {name}"

    @action
    def _show_step(self, number: int) -> None:
        """The listing shows the diff of this step alone."""
        assert isinstance(self._answer, Difference)
        step = self._answer.path[number]
        before, after = (InspectedKernel(kernel, edited=kernel.edited) for kernel in (step.before, step.after))
        self._step, self._picked, self.diffing = (before, after), step.label, True

    @action
    def _download_why(self) -> Download:
        if isinstance(self._answer, Difference):
            return Download.of_table("steps", self._answer.steps)
        return Download("why.txt", f"{self._explanation()}\n")

    @pane("_listed", "_answer", "against_baseline", "selection.baseline", "data.tasks.doing")
    def _why_tools(self) -> Any:
        if not self._inspected:
            return None
        against, busy = self.against_baseline, bool(self.data.tasks.doing)
        choice = (
            button("This kernel", "_set_against", False, on=not against),
            button("Against baseline", "_set_against", True, on=against, tip="From the pinned baseline to this kernel"),
        )
        if not self._answer:
            return h("span.group", choice), button("Explain", "_explain", kind="main", disabled=busy)
        again = button("Again", "_explain", disabled=busy, tip="Measure it again")
        if self._answer.unsure:
            tip = f"Measure it again, for up to {LONGER_SECONDS} seconds"
            again = button("Longer", "_explain", LONGER_SECONDS, disabled=busy, tip=tip)
        text = button("Text", "_download_why", kind="download", aria_label="Download the explanation as text")
        table = table_button("the steps", "_download_why") if isinstance(self._answer, Difference) else text
        return h("span.group", choice), again, h("span.end", figure_button("why"), table)

    @pane("data.tasks.state", "data.version", "selection.choice", "_taken")
    def _why_status(self) -> Iterator[Any]:
        if taken := self._taken:
            back = button("Back", "_go_back", tip="Select the kernel from before this advice")
            yield h("div.taken", h("span", h("code", taken[2]), self._outcome_since(taken[0])), back)
        yield task_status(self.data.tasks, EXPLAINING, ADVISED)

    @property
    def _taken(self) -> tuple[Choice, Choice, str] | None:
        """The advice that led to the selected kernel."""
        return self._trail[-1] if self._trail and self._trail[-1][1] == self.selection.choice else None

    def _outcome_since(self, before: Choice) -> str:
        selection, index = self.selection, self.data.index
        if (entry := selection.entry) is None:
            row = index.outcome(selection.number, selection.solution)
            reason = "This study cannot measure it here." if self.data.study else "A table takes no new point."
            return f": {row['status']}. {row.get('note', '')}" if row else f" is selected. {reason}"
        speed, earlier = index.scores.speed[entry], index.entry(selection.number, before.solution)
        gain = "" if earlier is None else f", {speed / index.scores.speed[earlier]:.2f}× the one before"
        if earlier is not None and any(index.record(each).get("disturbed") for each in (entry, earlier)):
            gain += ", though a timing was disturbed"
        return f" is in the study now, at {display.rate(speed)}{gain}."

    @pane("_listed", "_objection", "_answer", "_picked", "against_baseline", "data.tasks.doing")
    def _why(self) -> Any:
        if isinstance(self._answer, Explanation):
            return self._draw_explanation(self._answer)
        if self._answer:
            return self._draw_difference(self._answer)
        if self.data.tasks.doing in (EXPLAINING, ADVISED):
            return None
        if not self._listed:
            return note(self._objection)
        if len(self._subject()) == 1:
            return note(
                "Explain finds what limits this kernel, where its time goes, and which parameters to change. "
                "It takes a few seconds."
            )
        if self._written().edited and writer_of(self.selection).basis != "measured":
            return note("This device is modelled here, and a model cannot time an edited listing.")
        if not self.against_baseline:
            return note("Explain times this edit in turn with the unedited kernel. It takes a few seconds.")
        return note(
            "Explain goes from the baseline to this kernel a change at a time, and finds what each step gains. "
            "It takes a few seconds."
        )

    @property
    def _first_name(self) -> str:
        return "the baseline" if self.against_baseline else "the unedited kernel"

    def _draw_explanation(self, why: Explanation) -> Iterator[Any]:
        losses = {loss.name: loss for loss in why.losses}
        bars = (
            _bar(bar, ("show_loss", bar.name) if bar.name in losses else None, bar.name == self._picked)
            for bar in display.loss_bars(why)
        )
        picked = losses.get(self._picked)
        evidence = picked and _about(picked, why)
        summary = h("p.headline", why.headline), h("p.unsure" if why.unsure else "p", why.unsure or why.evidence)
        yield h("div", summary, h("div.waterfall", bars), evidence, self._draw_parts(why), data_figure="why")
        yield h("h4", "Try next") if why.suggestions else note(display.NO_ADVICE)
        busy = bool(self.data.tasks.doing)
        for number, each in enumerate(why.suggestions):
            inside = h("code", each.label), h("b", each.outcome), h("span.note", each.reason)
            yield button(
                inside, "_take_advice", number, kind="advice", disabled=busy, tip=f"{each.reason}\nClick to try it."
            )
        yield _method(why)

    def _draw_parts(self, why: Explanation) -> Markup:
        parts = (
            button(f"{name} {percent(share)}", "_show_part", name, kind="chip", on=self._picked == f"section {name}")
            for name, share in _section_shares(why).items()
        )
        return h("div.parts", h("span.note", "Time by section"), parts)

    def _draw_difference(self, change: Difference) -> Iterator[Any]:
        headline = change.headline.replace("The second", "This kernel").replace("the second", "this kernel")
        steps = (
            _bar(bar, ("_show_step", number), bar.name == self._picked, detailed=True)
            for number, bar in enumerate(display.step_bars(change))
        )
        way = change.path and note(f"From {self._first_name}, a change at a time. Click a step for its diff.")
        summary = h("p.headline", headline), change.unsure and h("p.unsure", change.unsure), way
        yield h("div", summary, h("div.waterfall.steps", steps), data_figure="why")
        yield _method(change)


def _can_measure(study: Study, candidate: Candidate) -> bool:
    """A replay has only what was recorded, and a writer may lack its device."""
    try:
        study.target.require_device()
    except UnsupportedError:
        return False
    return study.target.writes_kernels or candidate in study.space


def _key(subject: Subject) -> tuple[str, ...]:
    return tuple(each.key for each in subject)


def _section_shares(why: Explanation) -> dict[str, float]:
    total = sum(why.parts.values())
    return {name: us / total for name, us in why.parts.items() if us >= LEAST_SHARE * total}


def _bar(bar: Bar, do: tuple[Any, ...] | None, picked: bool, *, detailed: bool = False) -> Markup:
    track = h("span", h("i", style=f"margin-left:{max(bar.start, 0):.2%};width:{max(bar.stop - bar.start, 0):.2%}"))
    cells = h("span.name", bar.name), track, h("span.numbers", bar.figure), h("span.note", bar.remark)
    if not do:
        return h(f"div.{bar.kind}", cells)
    detail = detailed and bar.detail and h("span.note.detail", bar.detail)
    return button((cells, detail), *do, kind=bar.kind, on=picked, tip=None if detailed else bar.detail)


def _about(loss: Loss, why: Explanation) -> Markup | None:
    """Of the loss that was clicked, whatever the page does not say already."""
    sentences = [] if loss.evidence in why.evidence and not why.unsure else [loss.evidence]
    if not loss.places:
        sentences.append("It has no lines of its own.")
    return h("p.picked", " ".join(sentences)) if sentences else None


def _method(result: Explanation | Difference) -> Markup:
    return h(
        "details", h("summary.note", "How this was found"), note(f"{result.method} It took {result.seconds:.1f} s.")
    )
