"""Lesson 8, fronts and libraries: who wins where, what a few kernels lose, and the marking of two exercises."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gemmlab.analysis.cover import cover
from gemmlab.analysis.figures import canvas
from gemmlab.analysis.problems import distinctive
from gemmlab.analysis.scores import score
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.gemm.table import problems_of
from gemmlab.library import Library
from gemmlab.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Point = tuple[int, int]  # a cost and a speed
SEEN, BEST_OF, BY_RULE = "seen sizes", "unseen, best of them", "unseen, by the rule"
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


def regrets(seen: Study, unseen: Study, kernels: int) -> pd.Series:
    """The mean regret of the kernels that serve `seen` best: there, and on `unseen` with and without hindsight.

    Both studies must have measured the same candidates.
    """
    chosen, shares = cover(seen.results, kernels), shares_of_best(unseen)
    served = chosen.dropna(subset="solution")
    library = Library(seen.target, dict(zip(problems_of(served), map(seen.candidate, served["solution"]), strict=True)))
    names = [unseen.solution(seen.candidate(name)) for name in chosen.attrs["kernels"]]
    # Where none of its kernels is valid, a library falls back on a guess. That is no credit to the choice.
    picks = {problem: unseen.solution(library.candidate(problem)) for problem in shares}
    by_rule = [shares.loc[name, problem] if name in names else 0 for problem, name in picks.items()]
    best_of = shares.reindex(names, fill_value=0).max()
    return pd.Series({SEEN: chosen.attrs["regret"], BEST_OF: 1 - best_of.mean(), BY_RULE: 1 - np.mean(by_rule)})


def plot_regrets(curves: pd.DataFrame, device: str) -> Figure:
    """`curves` has the `regrets` of each number of kernels as a row."""
    figure = canvas.new_figure(8, 3.2, f"What a few kernels lose, measured on {device}")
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
