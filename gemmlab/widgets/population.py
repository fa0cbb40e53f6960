"""Drawing a search: its curves, a generation as a grid of genes, and one candidate's story."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.inspection.genealogy import Genealogy, Member, diversity, random_search
from gemmlab.inspection.selection import Selection
from gemmlab.search.space import Candidate
from gemmlab.table import FAULTS
from gemmlab.widgets import charts
from gemmlab.widgets.charts import Scale, speed
from gemmlab.widgets.fronts import Levels
from gemmlab.widgets.markup import Markup, button, clipped, h, heading, legend, note, value_text

MOST_ROWS = 128
ORIGINS = {
    "child": "a child",
    "neighbour": "one gene away from its parent",
    "random": "drawn at random",
    "start": "a starting point that the target suggests",
    "estimate": "a favourite of the target's model",
    "prior": "a winner of an earlier study",
    "enumerated": "next in the enumeration",
    "pool": "taken from the pool",
    "injected": "your own",
}


def progress_chart(curves: pd.DataFrame, generation: int | None, levels: Levels, recorded: Sequence[float]) -> Any:
    """`recorded` holds every score of a replayed sweep, and is empty for other targets."""
    levels = {**levels, **({"peak": ("true optimum", max(recorded))} if recorded else {})}
    x = Scale(0, len(curves) + 0.5, 46, 552)
    y = Scale(0, 1.12 * max([curves["best"].max(), *(value for _, value in levels.values())]), 182, 6)
    xs, shown = (
        x(curves["candidates"].to_numpy()),
        curves["candidates"][curves["generation"].eq(generation).fillna(False)],
    )
    ends = [x(shown.min() - 0.5), x(shown.max() + 0.5)] if len(shown) else [0, 0]
    lines = {"median": (xs, y(curves["median"].to_numpy())), "stairs": (xs, y(curves["best"].to_numpy()))}
    keys = [("line", "best"), ("line.median", "generation's median"), ("dim", "candidate")]
    if recorded:
        chance = random_search(recorded, len(curves))
        lines["random"] = xs[: len(chance)], y(chance)
        keys.append(("line.random", "random search (median)"))
    return legend(*keys), charts.svg(
        560, 218, charts.box("band", ends[0], y.stop, ends[1] - ends[0], y.start - y.stop),
        charts.speed_axis(x, y, "GFLOPS"), charts.x_axis(x, y.start, "candidates tried on this size", whole=True),
        charts.specks(xs, y(curves["gflops"].to_numpy())),
        [h(f"path.{kind}", d=charts.steps(*points)) for kind, points in lines.items()],
        charts.levels(x, y, levels, vendor_right=True),
    )  # fmt: skip


def grid(members: list[Member], genes: list[str], selected: Candidate) -> Iterator[Markup]:
    candidates, best = [member.birth.proposal.candidate for member in members], members[0].gflops
    shares = {gene: diversity(candidates, gene) for gene in genes}
    names = (h("th", h("span", clipped(gene, 18)), tip=gene) for gene in genes)
    bars = (h("td", style=f"--share:{s:.0%}", tip=f"{s:.0%} of pairs differ in {gene}") for gene, s in shares.items())
    head = h("tr", h("th"), names), h("tr", h("th", "diversity"), bars)
    rows = []
    for member in members[:MOST_ROWS]:
        birth, candidate = member.birth, member.birth.proposal.candidate
        cells = (h(f"td.{birth.source(gene)}", value_text(candidate.get(gene, ""))) for gene in genes)
        if member.status == "ok":
            score = h("td.speed", speed(member.gflops), style=f"--share:{member.gflops / (best or 1):.0%}")
        else:
            fault = member.status in FAULTS
            score = h(f"td.{'failed' if fault else 'note'}", "✕ " * fault + member.status, tip=member.note or None)
        own = "own" * (candidate == selected)
        rows.append(h(f"tr.{own}", h("th", birth.proposal.origin), cells, score, do=("_select", candidate)))
    yield h("div.scroll", h("table.genes", h("thead", head), h("tbody", rows)))
    yield legend(("A", "from parent A"), ("B", "from parent B"), ("mutated", "mutated"))
    if len(members) > MOST_ROWS:
        yield note(f"The fittest {MOST_ROWS} are shown. population() gives all {len(members):,}.")


def story(selection: Selection, family: Genealogy) -> Iterator[Any]:
    yield heading("Story", "of the selected candidate")
    if not (line := family.line(selection.candidate)):
        yield note("The search has not proposed it.")
        return

    def link(candidate: Candidate, text: str) -> Markup:
        entry = selection.sweep.entry(selection.number, (birth := family.birth(candidate)) and birth.solution)
        rate = np.nan if entry is None else selection.sweep.scores.speed[entry]
        return button(
            f"{text}: {'no timing' if entry is None else speed(rate)}", "_select", candidate, kind="chip", on=True
        )

    birth, proposal = line[0], line[0].proposal
    how = ORIGINS.get(proposal.origin, proposal.origin) + f", by {proposal.crossover} crossover" * bool(
        proposal.crossover
    )
    yield h("p", f"Generation {birth.generation}: {how}.")
    yield h("div.bar", (link(parent, f"Parent {name}") for name, parent in zip("AB", proposal.parents, strict=False)))
    if len(proposal.parents) > 1:
        a, b = proposal.parents[:2]
        for name in "AB":
            taken = [gene for gene in proposal.candidate if birth.source(gene) == name and a.get(gene) != b.get(gene)]
            yield taken and h("p", h("b", f"From {name}: "), ", ".join(taken))
    for gene in proposal.mutated:
        old = proposal.parents[proposal.inherited.get(gene, 0)].get(gene) if proposal.parents else "?"
        yield h("p", h("b", "Mutated: "), f"{gene} {value_text(old)} → {value_text(proposal.candidate.get(gene))}")
    if len(line) > 2:
        yield h("div.bar", (link(b.proposal.candidate, f"Forebear in {b.generation}") for b in line[2:5]))
    rows = selection.sweep.rows(selection.number)
    for status, why in rows.loc[
        (rows["solution"] == birth.solution) & (rows["status"] != "ok"), ["status", "note"]
    ].to_numpy():
        yield h("p.failed", f"{status}: {why}")
