"""Drawings of a search: its progress curves, a generation as a grid of genes, and one candidate's descent."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.axes import Axes

from gemmlab.analysis.figures import canvas
from gemmlab.gemm.table import FAULTS
from gemmlab.search.space import Candidate
from gemmlab.text import clipped
from gemmlab.widgets import charts
from gemmlab.widgets.charts import Scale, speed
from gemmlab.widgets.markup import button, h, join, legend, note, value_text
from gemmlab.widgets.state.data import Levels
from gemmlab.widgets.state.lineage import Birth, Lineage, RankedCandidate, diversity, random_search
from gemmlab.widgets.state.selection import Selection

MOST_ROWS = 128
MOST_POINTS = 600
ORIGINS = {
    "child": "a child",
    "neighbour": "one gene away from its parent",
    "random": "drawn at random",
    "start": "a starting point that the target suggests",
    "estimate": "a favourite of the target's model",
    "prior": "a winner of an earlier study",
    "enumerated": "next in the enumeration",
    "pool": "taken from the pool",
    "carried over": "a leader that was carried over to other sizes",
    "injected": "your own",
}


class ProgressChart:
    """`recorded` holds every score of a replayed sweep, and is empty for other targets."""

    def __init__(
        self, curves: pd.DataFrame, levels: Levels, recorded: Sequence[float], width: int, height: int
    ) -> None:
        self.curves, self.recorded, self.size = curves, recorded, (width, height)
        self.levels = {**levels, "peak": ("true optimum", max(recorded))} if recorded else levels
        top = max([curves["best"].max(), *(value for _, value in self.levels.values())])
        self.x, self.y = Scale(0, len(curves) + 0.5, 46, width - 8), Scale(0, 1.12 * top, height - 36, 4)
        self.xs, self.ys = self.x(curves["candidates"].to_numpy()), self.y(curves["gflops"].to_numpy())
        self.disturbed = curves["disturbed"].to_numpy() & np.isfinite(self.ys)

    def legend(self) -> Markup:
        keys = [("line", "best"), ("line.median", "median")]
        if self.recorded:
            keys.append(("line.random", "random search"))
        if self.disturbed.any():
            keys.append(("disturbed", "disturbed"))
        return legend(*keys)

    def draw(self, first_generation: int) -> Markup:
        x, y, curves = self.x, self.y, self.curves
        lines = {"median": (self.xs, y(curves["median"].to_numpy())), "stairs": (self.xs, y(curves["best"].to_numpy()))}
        if self.recorded:
            chance = random_search(self.recorded, len(curves))
            lines["random"] = self.xs[: len(chance)], y(chance)
        return charts.svg(
            *self.size, charts.speed_axis(x, y, "GFLOPS"),
            charts.x_axis(x, y.start, "candidates tried on this size", whole=True),
            self._restart(first_generation),
            [h(f"path.{kind}", d=charts.steps(*points)) for kind, points in lines.items()],
            charts.level_lines(x, y, self.levels), self._points(),
        )  # fmt: skip

    def marks(self, generation: int | None, solution: str | None) -> Markup:
        """A layer to lay over the chart: a band on a generation, and a ring on a solution."""
        band = self._span(self.curves["generation"].eq(generation))
        own = np.flatnonzero(self.curves["solution"].eq(solution).to_numpy(bool) & np.isfinite(self.ys))
        shaded = band and charts.box("band", band[0], self.y.stop, band[1] - band[0], self.y.start - self.y.stop)
        return charts.svg(*self.size, shaded, [h("circle.ring", cx=self.xs[at], cy=self.ys[at], r=7) for at in own])

    def _span(self, wanted: pd.Series) -> tuple[float, float] | None:
        tried = self.curves["candidates"][wanted.fillna(False)]
        return (self.x(tried.min() - 0.5), self.x(tried.max() + 0.5)) if len(tried) else None

    def _restart(self, first_generation: int) -> Any:
        if not (first_generation and (earlier := self._span(self.curves["generation"] < first_generation))):
            return None
        label = charts.text(earlier[1] - 4, self.y.start - 4, "earlier search", "end", "halo")
        return charts.line("restart", earlier[1], self.y.start, earlier[1], self.y.stop), label

    def _points(self) -> Iterator[Markup]:
        rates, names = self.curves["gflops"].to_numpy(), self.curves["solution"].to_numpy()
        for disturbed in False, True:
            places = np.flatnonzero(self.disturbed == disturbed)
            for at in places[charts.thinned(self.xs[places], self.ys[places], MOST_POINTS)]:
                tip = f"{speed(rates[at])}, disturbed" if disturbed else speed(rates[at])
                yield h(
                    "circle.tried.disturbed" if disturbed else "circle.tried",
                    cx=self.xs[at], cy=self.ys[at], r=3 if disturbed else 2.2, tip=tip, do=("_select_tried", names[at]),
                )  # fmt: skip


def gene_grid(members: list[RankedCandidate], genes: dict[str, str], selected: Candidate) -> Markup:
    """`genes` has each column's abbreviation, which may be empty."""
    candidates, best = [member.birth.proposal.candidate for member in members], members[0].gflops
    shares = {gene: diversity(candidates, gene) for gene in genes}
    names = (h("th", h("span", short or clipped(gene, 12)), tip=gene) for gene, short in genes.items())
    bars = (h("td", style=f"--share:{s:.0%}", tip=f"{s:.0%} of pairs differ in {gene}") for gene, s in shares.items())
    key = legend(("A", "parent A"), ("B", "parent B"), ("mutated", "mutated"))
    head = h("tr", h("th", key), names), h("tr", h("th.numbers", "diversity"), bars)
    rows = []
    for member in members[:MOST_ROWS]:
        birth, candidate = member.birth, member.birth.proposal.candidate
        cells = (h(f"td.{birth.source(gene)}", value_text(candidate.get(gene, ""))) for gene in genes)
        origin = h("th", birth.proposal.origin)
        kind = "tr.own" if candidate == selected else "tr"
        rows.append(h(kind, _score(member, best), cells, origin, do=("_select", candidate)))
    rest = len(members) > MOST_ROWS and note(f"The fittest {MOST_ROWS} are shown. The CSV has all {len(members):,}.")
    return join(h("table.genes", h("thead", head), h("tbody", rows)), rest)


def _score(member: RankedCandidate, best: float) -> Markup:
    if member.status in FAULTS:
        return h("td.failed", f"✕ {member.status}", tip=member.note or None)
    if not member.gflops >= 0:
        return h("td.note", "implausible" if member.status == "ok" else member.status, tip=member.note or None)
    share = f"--share:{member.gflops / (best or 1):.0%}"
    if member.disturbed:
        return h("td.speed", f"~{speed(member.gflops)}", style=share, tip="Other programs disturbed this timing.")
    return h("td.speed", speed(member.gflops), style=share)


def story(selection: Selection, lineage: Lineage) -> Iterator[Any]:
    """Where the selected candidate came from, and how it failed if it did."""
    line, row = lineage.line(selection.candidate), selection.data.index.outcome(selection.number, selection.solution)
    if selection.choice.source:
        yield h("p", "The selected kernel is an edited listing.")
    elif line:
        yield h("p", _descent(selection, lineage, line))
    elif lineage.queued(selection.candidate):
        yield h("p", "The selected candidate is queued. The next Step measures it first.")
    elif row:
        yield h("p", "You measured the selected candidate.")
    else:
        yield h("p", "The search has not proposed the selected candidate.")
    if row.get("status", "ok") != "ok":
        yield h("p.failed", f"{row['status']}: {row.get('note', '')}")


def _descent(selection: Selection, lineage: Lineage, line: list[Birth]) -> Iterator[Any]:
    def link(candidate: Candidate, text: str) -> Markup:
        entry = selection.data.index.entry(selection.number, (birth := lineage.birth(candidate)) and birth.solution)
        rate = "no timing" if entry is None else speed(selection.data.index.scores.speed[entry])
        return join(button(f"{text}: {rate}", "_select", candidate, kind="chip", on=True), " ")

    birth, proposal = line[0], line[0].proposal
    how = ORIGINS.get(proposal.origin, proposal.origin)
    if proposal.crossover:
        how += f", by {proposal.crossover} crossover"
    yield h("b", "Selected: "), f"from generation {birth.generation}, {how}. "
    yield (link(parent, f"Parent {name}") for name, parent in zip("AB", proposal.parents, strict=False))
    for gene in proposal.mutated:
        old = " or ".join(map(value_text, birth.before_mutation(gene))) or "none"
        yield h("b", "Mutated: "), f"{gene} {old} → {value_text(proposal.candidate.get(gene))}. "
    if len(proposal.parents) > 1:
        a, b = proposal.parents[:2]
        for name in "AB":
            taken = [gene for gene in proposal.candidate if birth.source(gene) == name and a.get(gene) != b.get(gene)]
            yield taken and (h("b", f"From {name}: "), ", ".join(taken), ". ")
    yield (link(each.proposal.candidate, f"Ancestor in {each.generation}") for each in line[2:5])


def plot_progress(axes: Axes, curves: pd.DataFrame) -> None:
    """The curves of `ProgressChart`, for the picture in a saved notebook."""
    calm, disturbed = curves[~curves["disturbed"]], curves[curves["disturbed"]]
    axes.plot(calm["candidates"], calm["gflops"], ".", markersize=4, color=canvas.GREY, label="candidate")
    if len(disturbed):
        axes.plot(disturbed["candidates"], disturbed["gflops"], "o", ms=4, mfc="none", c=canvas.RED, label="disturbed")
    for name, colour, dashes in ("best", canvas.BLUE, "-"), ("median", canvas.GREEN, "--"):
        axes.step(curves["candidates"], curves[name], dashes, where="post", color=colour, label=name)
    axes.set(xlabel="candidates tried", ylim=(0, axes.get_ylim()[1] * 1.08))
    axes.locator_params(nbins=5)
    axes.locator_params(axis="x", integer=True)
    canvas.in_unit(axes.yaxis, "GFLOPS")
