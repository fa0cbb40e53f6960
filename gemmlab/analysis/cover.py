"""The few kernels that best serve all sizes."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import basis_of, call_counts
from gemmlab.analysis.scores import IDENTITY, Floats, Ints, Scores, noted, places, score
from gemmlab.checks import checked_count
from gemmlab.errors import InputError
from gemmlab.text import counted

_TIE = 1e-12
_PROOF_CELLS = 150_000_000  # work allowed for proving a choice best; a count, so that results never depend on a clock
_NODE_CELLS = 20_000  # what one step of the proof costs besides its arithmetic


def cover(table: pd.DataFrame, kernels: int = 4, *, calls: pd.DataFrame | None = None) -> pd.DataFrame:
    """Choose at most `kernels` solutions on each device, and give each problem the fastest of them.

    A problem's `regret` is the share of its best speed that it loses: 0 with its own winner, 1 if no chosen kernel
    solves it. The choice minimises the mean regret, weighted by each problem's total time if call counts are known.
    `attrs` holds the `kernels`, that mean as `regret`, and whether the choice is proven `optimal`.
    """
    return cover_of(score(table), checked_count("kernels", kernels, least=1), calls)[0]


def cover_of(scores: Scores, count: int, calls: pd.DataFrame | None = None) -> tuple[pd.DataFrame, Ints]:
    """The cover, and the entry that serves each problem or -1."""
    table = scores.table
    solved = np.flatnonzero(scores.winner >= 0)
    if not len(solved):
        raise InputError("No row of the table has a valid timing, so there are no kernels to choose from.")
    scores.require_names("A cover")
    counts, weights = call_counts(scores, calls), np.ones(len(scores.problems))
    if counts is not None:
        weights = counts * scores.seconds(scores.winner)
        weights /= weights[solved].mean()
        weights += 1e-6  # a problem that is never called still settles a tie

    place = places(scores.problems)[scores.problem]
    chosen, proven, devices = np.zeros(len(place), dtype=bool), True, np.unique(place)
    for here in (np.flatnonzero(place == device) for device in devices):
        problem, solution = (pd.factorize(numbers[here])[0] for numbers in (scores.problem, scores.solution))
        worth = scores.relative[here] * weights[scores.problem[here]]
        picked, optimal = _choose(_Worth(problem, solution, worth), count, _PROOF_CELLS // len(devices))
        chosen[here], proven = np.isin(solution, picked), proven and optimal

    served, best = scores.leaders(chosen)[solved], scores.winner[solved]
    result = scores.problems.iloc[solved].reset_index(drop=True)
    for name in (*(name for name in IDENTITY if name in table or name == "solution"), "gflops", "us"):
        result[name] = scores.column(name, served)
    for name in ("solution", "gflops"):
        result[f"best_{name}"] = scores.column(name, best)
    result["regret"] = np.where(served >= 0, 1 - scores.relative[served], 1.0)
    if counts is not None:
        result["calls"] = counts[solved]

    notes = []
    if unserved := int((served < 0).sum()):
        notes.append(f"No chosen kernel has a valid timing on {counted(unserved, 'problem')}.")
    if unsolved := len(scores.problems) - len(solved):
        notes.append(f"Left out because nothing solved them: {counted(unsolved, 'problem')}.")
    regret = float(np.average(result["regret"], weights=weights[solved]))
    names = list(result["solution"].value_counts().index)
    facts = {"kernels": names, "regret": regret, "optimal": proven or regret == 0, "weighted": counts is not None}
    return noted(result, notes, **facts), scores.leaders(chosen)


def regret_curve(scores: Scores, counts: Iterable[int]) -> pd.DataFrame:
    """A row for the best cover of each number of `kernels`, until one loses nothing.

    `served` holds the entry that serves each problem, or -1.
    """
    rows = []
    for count in counts:
        result, served = cover_of(scores, count)
        worst, unserved = result["regret"].max(), int((served[scores.winner >= 0] < 0).sum())
        rows.append((count, result.attrs["regret"], worst, unserved, result.attrs["optimal"], served))
        if worst <= _TIE:
            break
    curve = pd.DataFrame(rows, columns=["kernels", "regret", "worst", "unserved", "optimal", "served"])
    return noted(curve, [], weighted=result.attrs["weighted"], basis=basis_of(result))


class _Worth:
    """What each solution is worth to each problem. It is sparse: a log may time other solutions on every problem."""

    def __init__(self, problem: Ints, solution: Ints, worth: Floats) -> None:
        order = np.argsort(solution, kind="stable")
        self.problem, self.solution, self.worth = problem[order], solution[order], worth[order]
        self.shape = (int(solution.max()) + 1, int(problem.max()) + 1)
        self._edges = np.searchsorted(self.solution, np.arange(self.shape[0] + 1))

    def of(self, chosen: Sequence[int]) -> Floats:
        """What each problem gets from the best of the chosen."""
        got = np.zeros(self.shape[1])
        for solution in chosen:
            own = slice(self._edges[solution], self._edges[solution + 1])
            got[self.problem[own]] = np.maximum(got[self.problem[own]], self.worth[own])
        return got

    def gains(self, got: Floats) -> Floats:
        """What each solution would add."""
        return np.add.reduceat(np.maximum(self.worth - got[self.problem], 0), self._edges[:-1])

    def dense(self) -> Floats:
        matrix = np.zeros(self.shape)
        matrix[self.solution, self.problem] = self.worth
        return matrix


def _choose(worth: _Worth, count: int, allowance: int) -> tuple[list[int], bool]:
    """Add the most useful solution until there are enough, trade one for another while that helps, then prove it."""
    chosen: list[int] = []
    got = worth.of(chosen)
    while (gains := worth.gains(got)).max() > _TIE and len(chosen) < count:
        chosen.append(int(gains.argmax()))
        got = np.maximum(got, worth.of(chosen[-1:]))
    if count == 1 or gains.max() <= _TIE:
        return chosen, True

    settled = 0
    for _ in range(max(2 * count, allowance // (len(worth.worth) + count * _NODE_CELLS // 10))):
        gains = worth.gains(worth.of(chosen[1:]))
        better = gains.max() > gains[chosen[0]] + _TIE
        chosen, settled = [*chosen[1:], int(gains.argmax()) if better else chosen[0]], 1 if better else settled + 1
        if settled == count:
            break
    if worth.shape[0] * worth.shape[1] * count**2 > allowance // 20:
        return chosen, False
    return _branch_and_bound(worth.dense(), chosen, allowance)


def _branch_and_bound(worth: Floats, best: list[int], allowance: int) -> tuple[list[int], bool]:
    """The best choice as large as `best`, and whether the search finished within its allowance.

    A solution adds less the more are chosen before it, so the largest single gains bound what several can add.
    """
    record, count = worth[best].max(axis=0).sum(), len(best)
    stack: list[tuple[float, list[int], Ints]] = [(np.inf, [], np.arange(len(worth)))]
    while stack and allowance > 0:
        bound, chosen, open_ = stack.pop()
        if bound <= record + _TIE:
            continue
        got, rows, left = worth[chosen].max(axis=0, initial=0), worth[open_], count - len(chosen)
        allowance -= rows.size + _NODE_CELLS
        so_far = got.sum()
        gains = np.maximum(rows, got, out=rows).sum(axis=1) - so_far
        order = np.argsort(-gains, kind="stable")
        open_, gains = open_[order], gains[order]
        if so_far + gains[0] > record + _TIE:
            record, best = so_far + gains[0], [*chosen, int(open_[0])]
        if left > 1:
            bounds = so_far + np.convolve(gains, np.ones(left))[left - 1 : -1]
            hopeful = np.flatnonzero(bounds > record + _TIE)[::-1]
            stack += [(bounds[i], [*chosen, int(open_[i])], open_[i + 1 :]) for i in hopeful]
    return best, not stack
