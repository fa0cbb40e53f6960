"""Lesson 8, fronts and libraries: who wins where, what a few kernels lose, and the marking of two exercises."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gemmlab.analysis.cover import cover
from gemmlab.analysis.figures import canvas
from gemmlab.analysis.problems import distinctive
from gemmlab.analysis.scores import score
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import problems_of
from gemmlab.library import Library
from gemmlab.library.choice import distance
from gemmlab.search.space import Candidate
from gemmlab.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[int, int]  # a cost and a speed
SEEN, BEST_OF, BY_RULE = "seen sizes", "unseen, best of the kept", "unseen, library's choice"
TRIALS = 60


def shares_of_best(study: Study) -> pd.DataFrame:
    """A row for each kernel and a column for each problem: its share of the best speed there, or 0 if it cannot run."""
    scores = score(study.results)
    problems = problems_of(scores.problems)
    shares = pd.DataFrame(0.0, index=study.results["solution"].unique(), columns=problems)
    names = scores.table["solution"].iloc[scores.row]
    for name, problem, share in zip(names, scores.problem, scores.relative, strict=True):
        shares.loc[name, problems[problem]] = share
    return shares


def plot_shares(shares: pd.DataFrame, device: str) -> Figure:
    title = f"Each kernel's % of the best speed on each size, measured on {device}"
    figure = canvas.new_figure(10, 2 + 0.26 * len(shares), title, "A dash: the kernel cannot run that size.")
    (axes,) = canvas.panels(figure)
    axes.imshow(shares.where(shares > 0), cmap="Blues", vmin=0.4, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        text, colour = f"{np.floor(100 * share):.0f}" if share else "–", "white" if share > 0.75 else canvas.INK
        axes.text(column, row, text, ha="center", va="center", size=8, c=colour, weight=700 if share == 1 else 400)
    canvas.name_rows(axes, distinctive(list(shares.index)))
    sizes = [f"{problem.m}×{problem.n}×{problem.k} {problem.trans}" for problem in shares]
    axes.set_xticks(range(len(sizes)), sizes, rotation=30, ha="right", rotation_mode="anchor")
    axes.grid(False)
    return figure


def library_of(study: Study, kernels: int) -> Library:
    """A library of the few kernels that serve the study's problems best."""
    served = cover(study.results, kernels).dropna(subset="solution")
    winners = zip(problems_of(served), map(study.candidate, served["solution"]), strict=True)
    return Library(study.target, dict(winners))


def pool(seen: Study, problems: Sequence[Problem], counts: Iterable[int]) -> list[Candidate]:
    """The candidates that libraries of so many kernels keep, and any other that they run on one of these problems."""
    found: list[Candidate] = []
    for library in (library_of(seen, count) for count in counts):
        for candidate in *library.winners.values(), *map(library.candidate, problems):
            if candidate not in found:
                found.append(candidate)
    return found


def regrets(seen: Study, unseen: Study, kernels: int) -> pd.Series:
    """The mean regret of the kernels that serve `seen` best: there, and on `unseen` at best and as a library chooses.

    `unseen` must have measured the `pool`, because a library may prefer the target's first guess to its own kernels.
    """
    chosen, shares, library = cover(seen.results, kernels), shares_of_best(unseen), library_of(seen, kernels)
    names = [unseen.solution(seen.candidate(name)) for name in chosen.attrs["kernels"]]
    picks = {problem: unseen.solution(library.candidate(problem)) for problem in shares}
    if untimed := [problem for problem, name in picks.items() if name is None]:
        raise InputError(f"The kernel that the library chooses for {untimed[0]} was not timed. Add it to the pool.")
    by_rule = [shares.loc[name, problem] for problem, name in picks.items()]
    best_of = shares.reindex(names, fill_value=0).max()
    return pd.Series({SEEN: chosen.attrs["regret"], BEST_OF: 1 - best_of.mean(), BY_RULE: 1 - np.mean(by_rule)})


def plot_choices(library: Library, unseen: Sequence[Problem]) -> Figure:
    """Sizes as points, with each unseen one joined to the nearest tuned one, and to the one whose winner it gets."""
    note = "An arrow points to the seen size whose kernel is used. Nearness also depends on k and the transposes."
    figure = canvas.new_figure(9.5, 5.2, "Which kernel the library chooses for each unseen size", note)
    (axes,) = canvas.panels(figure)
    origins = {problem: library.choice(problem).option.tuned for problem in unseen}
    kinds = [
        ("seen", canvas.BLUE, "o", list(library.winners)),
        ("unseen, gets a\nkept kernel", canvas.RED, "s", [problem for problem in unseen if origins[problem]]),
        ("unseen, gets the\ntarget's first guess", canvas.GREEN, "^", [each for each in unseen if not origins[each]]),
    ]
    names: dict[tuple[int, int], list[str]] = {}
    for label, colour, marker, problems in kinds:
        if problems:
            axes.scatter([p.m for p in problems], [p.n for p in problems], c=colour, marker=marker, label=label)
        for p in problems:
            names.setdefault((p.m, p.n), []).append(f"{p.m}×{p.n}×{p.k} {p.trans}")
    arrow = {"arrowstyle": "-|>", "color": canvas.INK, "shrinkB": 4, "mutation_scale": 8}
    for problem, tuned in origins.items():
        near = min(library.winners, key=partial(distance, problem))
        axes.plot((problem.m, near.m), (problem.n, near.n), ":", c=canvas.GREY, zorder=0, label="nearest seen size")
        if tuned:
            bend = -3 if distance(problem, tuned)[0] < 1 else 0  # a straight arrow would hide between close points
            style = arrow | {"connectionstyle": f"arc3, rad={bend}"}
            axes.annotate("", (tuned.m, tuned.n), (problem.m, problem.n), arrowprops=style)
    axes.set(xscale="log", yscale="log", xlabel="m", ylabel="n")
    axes.margins(0.1)
    canvas.legend(figure)
    canvas.label_points(figure, axes, np.array(list(names)), [", ".join(here) for here in names.values()])
    return figure


def plot_regrets(curves: pd.DataFrame, device: str) -> Figure:
    """`curves` has the `regrets` of each number of kernels as a row."""
    figure = canvas.new_figure(8, 3.2, f"The regret of a library of few kernels, measured on {device}")
    (axes,) = canvas.panels(figure)
    for number, name in enumerate(curves):
        colour, marker = canvas.style(number)
        axes.plot(100 * curves[name], color=colour, marker=marker, markersize=5, label=name, clip_on=False)
    axes.set(xlabel="kernels in the library", ylabel="mean regret, %", xticks=curves.index, ylim=(0, None))
    canvas.legend(figure)
    return figure


@checker
def check_front(front: Callable[[list[Point]], Any]) -> str:
    random = np.random.default_rng(8)
    for count in sorted(random.integers(1, 24, TRIALS)):  # few values, so that costs and speeds often tie
        points = list(dict.fromkeys((int(cost), int(speed)) for cost, speed in random.integers(1, 8, (count, 2))))
        case = f"the points {points}"
        kept = _listed(attempt(front, list(points), case=case), case, lambda point: tuple(map(float, point)))
        if strangers := [point for point in kept if point not in points or kept.count(point) > 1]:
            raise Counterexample(f"For {case}, you gave {strangers[0]}, which is not among them or is there twice.")
        for point in points:
            better = [other for other in points if other != point and other[0] <= point[0] and other[1] >= point[1]]
            if better and point in kept:
                raise Counterexample(f"For {case}, you kept {point}, but {better[0]} costs no more and is no slower.")
            if not better and point not in kept:
                raise Counterexample(f"For {case}, you dropped {point}, but no other is as cheap and as fast.")
    return f"Your fronts were right for {TRIALS} sets of random points, ties included."


@checker
def check_choose(choose: Callable[[np.ndarray, int], Any]) -> str:
    """Passes any choice that is as good as a greedy one, so that a better method passes too."""
    random = np.random.default_rng(8)
    for trial in range(TRIALS):
        kernels, sizes = 3 + trial // 8, 2 + trial // 5
        shares, count = random.random((kernels, sizes)), 1 + trial % min(kernels - 1, 4)
        shares /= shares.max(axis=0)
        case = f"{count} of these kernels (rows):\n{shares.round(2)}\n"
        rows = _listed(attempt(choose, shares.copy(), count, case=case), case, lambda row: row.__index__())
        if not 0 < len(rows) <= count or not all(0 <= row < kernels for row in rows):
            raise Counterexample(f"For {case}you gave {rows}. Give 1 to {count} row numbers, each below {kernels}.")
        if (yours := _served(shares, rows)) < _served(shares, greedy := _greedy(shares, count)) - 1e-9:
            raise Counterexample(
                f"For {case}your rows {rows} give a mean share of {yours:.3f}, "
                f"but rows {greedy} give {_served(shares, greedy):.3f}."
            )
    return f"On {TRIALS} random tables of many shapes, your choice was at least as good as a greedy one."


def _served(shares: np.ndarray, rows: Sequence[int]) -> float:
    return float(shares[list(rows)].max(axis=0).mean())


def _greedy(shares: np.ndarray, count: int) -> list[int]:
    rows: list[int] = []
    for _ in range(count):
        rows.append(max(range(len(shares)), key=lambda row: _served(shares, [*rows, row])))
    return list(dict.fromkeys(rows))


def _listed(answer: Any, case: str, convert: Callable[[Any], Any]) -> list[Any]:
    try:
        return [convert(item) for item in answer]
    except (TypeError, ValueError, AttributeError):
        raise Counterexample(f"For {case}, you gave {answer!r:.80}, which is not the list asked for.") from None
