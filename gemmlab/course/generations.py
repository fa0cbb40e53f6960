"""Lesson 7, one generation at a time: pictures of searches on a recorded sweep, and the marking of a mutation."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.gemm.problem import Problem
from gemmlab.search.backend import Proposal
from gemmlab.search.screen import one_thread
from gemmlab.search.surrogate import Forecast, GaussianProcess, describe, standardise
from gemmlab.study import Study
from gemmlab.targets.base import Job
from gemmlab.targets.external.replay import ReplayTarget

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Searches = Mapping[str, Sequence[Study]]  # by strategy: a study for each seed
Mutation = Callable[[int, int, Random], Any]

SHARE = "share of the optimum"
PLACES = ((0, 2), (1, 2), (0, 3), (1, 3), (4, 5), (2, 5), (0, 7), (3, 7), (6, 7), (2, 11), (7, 11))  # choice, length
DRAWS = 4000
NEARER = 1.5  # how much likelier a neighbour must be than the farthest value
DOUBT = 3.5  # standard deviations of a count, so that an operator with exactly those odds is not failed by chance
VERDICTS = {"above": "better in both batches", "below": "worse in both batches", "around": "no difference shown"}


def shares(study: Study) -> np.ndarray:
    """Each candidate's share of the recorded optimum, in the order of measuring."""
    replay = study.target
    assert isinstance(replay, ReplayTarget)
    return study.results["gflops"].fillna(0).to_numpy(float) / replay.optimum(study.problems[0])


def plot_landscape(replay: ReplayTarget, problem: Problem) -> Figure:
    rates = replay.scores(problem)
    figure = canvas.new_figure(7, 2.3, f"All {len(rates)} candidates on {problem}", f"Recorded on {replay.device}.")
    (axes,) = canvas.panels(figure)
    axes.hist(np.array(rates) / max(rates), 40, range=(0, 1), color=canvas.BLUE, rwidth=0.9)
    axes.set(xlabel=SHARE, ylabel="candidates")
    return figure


def family(study: Study, child: Proposal) -> pd.DataFrame:
    """A child beside its parents, with where each of its genes came from."""
    genes, names = study.space.genes.names, [f"parent {number + 1}" for number in range(len(child.parents))]
    speeds = study.results.set_index("solution")["gflops"] / 1000
    table = {
        name: [*(candidate[gene] for gene in genes), f"{speeds[study.solution(candidate)]:.0f}"]
        for name, candidate in zip([*names, "child"], [*child.parents, child.candidate], strict=True)
    }
    table["from"] = ["mutation" if gene in child.mutated else names[child.inherited[gene]] for gene in genes] + [""]
    return pd.DataFrame(table, index=[*genes, "TFLOPS"])


def plot_pressure(searches: Searches) -> Figure:
    """By generation, as means over the seeds: how fast the children are, how varied, and the best so far."""
    panels = {"mean": "mean speed of the children", "diversity": "diversity of the children", "best": "best so far"}
    figure = canvas.new_figure(9.5, 2.9, "Selection pressure", _means_of(searches))
    grid = canvas.panels(figure, len(panels))
    for number, (name, studies) in enumerate(searches.items()):
        by_generation = pd.concat(map(_generations, studies)).groupby(level=0)
        for axes, column in zip(grid, panels, strict=True):
            _band(axes, by_generation[column].mean(), by_generation[column].sem(), name, number, marked=True)
    for axes, (column, title) in zip(grid, panels.items(), strict=True):
        axes.set_title(title, fontsize=9, loc="left")
        axes.set(xlabel="generation", ylabel="share of genes that differ" if column == "diversity" else SHARE)
        axes.locator_params(axis="x", integer=True)
    canvas.legend(figure)
    return figure


def _generations(study: Study) -> pd.DataFrame:
    children = pd.Series(shares(study)).groupby(study.results["generation"].to_numpy())
    columns = {"mean": children.mean(), "best": children.max().cummax(), "diversity": study.statistics()["diversity"]}
    return pd.DataFrame(columns)


def plot_gene_pool(studies: Mapping[str, Study]) -> Figure:
    """A panel for each study: the share of each generation that carries each value."""
    pools = {name: gene_pool(study) for name, study in studies.items()}
    values, last = next(iter(pools.values())).index, max(pool.shape[1] for pool in pools.values())
    figure = canvas.new_figure(
        9.5, 1 + 0.19 * len(values), "The values that each generation has", "A white cell: no child has that value."
    )
    grid = canvas.panels(figure, len(pools), sharey=True)
    for axes, (name, pool) in zip(grid, pools.items(), strict=True):
        image = axes.imshow(pool.where(pool > 0), cmap="viridis_r", vmin=0, vmax=1, aspect="auto")
        canvas.name_rows(axes, [f"{gene} {value}" for gene, value in values])
        for edge in np.flatnonzero(np.diff(pd.factorize(values.get_level_values(0))[0])):
            axes.axhline(edge + 0.5, color=canvas.INK, linewidth=0.8)
        if (count := pool.shape[1]) < last:
            axes.axvspan(count - 0.5, last - 0.5, color="#EEEEEE")
            axes.text((count + last - 1) / 2, len(values) / 2, "ended", ha="center", size=9, color=canvas.INK)
        axes.set(xlabel="generation", xticks=range(last), xlim=(-0.5, last - 0.5))
        axes.set_title(name, fontsize=9, loc="left")
        axes.grid(False)
    figure.colorbar(image, ax=grid, label="share of the generation", aspect=30).ax.tick_params(labelsize=8)
    return figure


def gene_pool(study: Study) -> pd.DataFrame:
    """A row for each value of each gene, and a column for each generation."""
    generations, lists = study.results.groupby("generation"), study.space.parameters
    carried = {
        (gene, value): [(rows[gene] == value).mean() for _, rows in generations]
        for gene in study.space.genes.names
        for value in lists[gene]
    }
    return pd.DataFrame(carried).T


def forecast(study: Study) -> pd.DataFrame:
    """Fit the search's Gaussian process to a study. For each candidate not measured: its guess, and the recording."""
    problem, rows = study.problems[0], study.results
    others = [candidate for candidate in study.space if study.solution(candidate) is None]
    x, relevance = describe([*map(study.candidate, rows["solution"]), *others])
    y, centre, scale = standardise(rows[["gflops"]].fillna(0).to_numpy(float))
    with one_thread():
        beliefs = Forecast(GaussianProcess(x[: len(y)], y, relevance), x[len(y) :])
        guess = centre + scale * beliefs.mean(y)
    recorded = [result.gflops or 0 for result in study.target.measure([Job(problem, other) for other in others])]
    return pd.DataFrame({"guess": guess[:, 0], "recorded": recorded})


def plot_forecast(guesses: pd.DataFrame, picks: int = 12) -> Figure:
    figure = canvas.new_figure(7, 3.2, f"The surrogate's guesses for {len(guesses)} unmeasured candidates")
    (axes,) = canvas.panels(figure)
    top = guesses.nlargest(picks, "guess")
    axes.scatter(guesses["guess"], guesses["recorded"], s=14, color=canvas.GREY, linewidths=0, label="a candidate")
    axes.scatter(top["guess"], top["recorded"], s=24, color=canvas.BLUE, label=f"the {picks} highest guesses")
    axes.axline((0, 0), slope=1, color=canvas.INK, linewidth=0.8, linestyle="--", label="a perfect guess")
    canvas.in_unit(axes.xaxis, "GFLOPS", ", guessed")
    canvas.in_unit(axes.yaxis, "GFLOPS", ", recorded")
    canvas.legend(figure)
    return figure


def plot_progress(searches: Searches) -> Figure:
    """The best so far against the measurements spent. A search that ends early keeps its best."""
    figure = canvas.new_figure(7.5, 3, "The best so far", _means_of(searches))
    (axes,) = canvas.panels(figure)
    for number, (name, studies) in enumerate(searches.items()):
        best = pd.DataFrame([np.maximum.accumulate(shares(study)) for study in studies]).T.ffill()
        best.index += 1
        _band(axes, best.mean(axis=1), best.sem(axis=1), name, number)
    axes.set(xlabel="candidates measured", ylabel=SHARE, ylim=(0.6, 1.01))
    canvas.legend(figure)
    return figure


def interval(leads: np.ndarray) -> tuple[float, float]:
    """Student's 95% interval of the mean."""
    margin = stdtrit(len(leads) - 1, 0.975) * leads.std(ddof=1) / np.sqrt(len(leads))
    return leads.mean() - margin, leads.mean() + margin


def judge(first: np.ndarray, second: np.ndarray) -> str:
    """Two batches of seed-by-seed leads. One interval in twenty excludes zero by luck, so a verdict needs both."""
    lines, sides = [], set()
    for name, leads in ("First", first), ("Next", second):
        low, high = interval(leads)
        sides.add(side := "above" if low > 0 else "below" if high < 0 else "around")
        span = f"{low:+.3f} to {high:+.3f}"
        lines.append(f"{name} {len(leads)} seeds: mean {leads.mean():+.3f}, interval {span}, {side} zero.")
    verdict = VERDICTS[sides.pop()] if len(sides) == 1 else "not proved, because the two batches disagree"
    return "\n".join([*lines, f"Verdict: {verdict}."])


def plot_leads(batches: Sequence[np.ndarray], title: str) -> Figure:
    """A dot for each seed's lead, over the interval of its batch's mean."""
    figure = canvas.new_figure(8, 3, title)
    (axes,) = canvas.panels(figure)
    start = -0.5
    for leads in batches:
        span = start + 0.2, start + len(leads) - 0.2
        axes.fill_between(span, *interval(leads), color=canvas.SKY, alpha=0.3, linewidth=0, label="95% interval")
        axes.hlines(leads.mean(), *span, color=canvas.BLUE, label="a batch's mean")
        start += len(leads)
    axes.axhline(0, color=canvas.INK, linewidth=0.8)
    axes.plot(np.concatenate(batches), "o", color=canvas.INK, markersize=4, label="one seed")
    axes.set(xlabel="seed", ylabel=f"difference in {SHARE}")
    axes.locator_params(axis="x", integer=True)
    canvas.legend(figure)
    return figure


def _band(axes: Axes, mean: pd.Series, error: pd.Series, name: str, number: int, *, marked: bool = False) -> None:
    colour, marker = canvas.style(number)
    axes.plot(mean, color=colour, marker=marker if marked else "", markersize=4, label=name)
    axes.fill_between(mean.index, mean - error, mean + error, color=colour, alpha=0.15, linewidth=0)


def _means_of(searches: Searches) -> str:
    studies = next(iter(searches.values()))
    recording = f"{studies[0].problems[0]}, recorded on {studies[0].target.device}"
    return f"Means of {len(studies)} seeds, ± one standard error. {recording}."


@checker
def check_mutation(mutation: Mutation) -> str:
    for choice, length in PLACES:
        case = f"choice {choice} in a list of {length}"
        drawn = _draws(mutation, choice, length, DRAWS, case)
        if _draws(mutation, choice, length, 50, case) != drawn[:50]:
            raise Counterexample(f"For {case}, one seed gave two different results. Take all randomness from rng.")
        counts, others = Counter(drawn), [other for other in range(length) if other != choice]
        if unreached := [other for other in others if not counts[other]]:
            raise Counterexample(
                f"For {case}, {DRAWS:,} mutations never gave {unreached[0]}. Every value must be possible."
            )
        far = max(others, key=lambda other: abs(other - choice))
        near = min((other for other in others if abs(other - choice) == 1), key=counts.__getitem__)
        chance = DOUBT * np.sqrt(counts[near] + NEARER**2 * counts[far])
        if abs(far - choice) > 1 and counts[near] + chance < NEARER * counts[far]:
            raise Counterexample(
                f"For {case}, {DRAWS:,} mutations gave its neighbour {near} {counts[near]:,} times, and the farthest "
                f"value, {far}, {counts[far]:,} times. A neighbour should be at least {NEARER} times as likely."
            )
    return f"In {len(PLACES)} cases it always gave another valid index, could give each one, and preferred neighbours."


def _draws(mutation: Mutation, choice: int, length: int, count: int, case: str) -> list[int]:
    rng, drawn = Random(length), []
    for _ in range(count):
        other = attempt(mutation, choice, length, rng, case=case)
        if not isinstance(other, numbers.Integral) or not 0 <= int(other) < length:
            raise Counterexample(f"For {case}, it gave {other!r:.60}. An index is a whole number, 0 to {length - 1}.")
        if other == choice:
            raise Counterexample(f"For {case}, it gave {choice} again. A mutation must change the value.")
        drawn.append(int(other))
    return drawn
