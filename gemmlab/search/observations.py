"""The scores that a search has been told, as a table of candidates by tasks, and which tasks resemble each other."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from numbers import Real
from random import Random

import numpy as np

from gemmlab.errors import InputError, unknown
from gemmlab.search.backend import Context, Outcome, Proposal
from gemmlab.search.genes import Candidate, Genome, key
from gemmlab.search.operators import Member

NEAR_TIE = 0.04  # two timings of one kernel differ by about 2%, so one this close to the fastest may be faster
RUNNERS_UP = 2
PRICES = 8  # bands of a cost, each of which has its own leaders

Coordinates = Sequence[Sequence[float]]


class Observations:
    """Outcomes in the order told, as seen from one context. A row is an outcome's place in that order.

    Opening a study only appends here. The rest is worked out when it is needed.
    """

    def __init__(self, context: Context, outcomes: Sequence[Outcome] = ()) -> None:
        self.context = context
        self.outcomes = list(outcomes)
        self._scores = np.empty((0, len(context.tasks)))
        self._applies = np.empty((0, len(context.tasks)), bool)
        self._identities: dict[Hashable, Hashable] = {}
        self._genomes: dict[int, Genome] = {}
        self._inside: dict[int, bool] = {}
        self._costs: dict[str, np.ndarray] = {}
        self._rows: dict[Hashable, int] = {}
        self._experiments: set[Hashable] = set()
        self._indexed = 0

    def __len__(self) -> int:
        return len(self.outcomes)

    def add(self, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            if len(outcome.scores) != len(self.context.tasks):
                raise InputError(f"An outcome has {len(outcome.scores)} scores for {len(self.context.tasks)} tasks.")
        self.outcomes += outcomes

    def row(self, candidate: Candidate) -> int | None:
        self._index()
        return self._rows.get(key(candidate))

    def is_new(self, candidate: Candidate) -> bool:
        """Whether neither this valid candidate nor another that is the same experiment has been measured."""
        return self.row(candidate) is None and self.identity(candidate) not in self._experiments

    def unseen(self, proposals: Iterable[Proposal]) -> Iterator[Proposal]:
        """The proposals that are new, and new to each other."""
        taken = set()
        for proposal in proposals:
            if self.is_new(proposal.candidate) and (identity := self.identity(proposal.candidate)) not in taken:
                taken.add(identity)
                yield proposal

    def identity(self, candidate: Candidate) -> Hashable:
        name = key(candidate)
        if self.context.identity is None:
            return name
        if name not in self._identities:
            self._identities[name] = self.context.identity(candidate)
        return self._identities[name]

    @property
    def scores(self) -> np.ndarray:
        """Rows by tasks, with NaN wherever there is no score."""
        self._tabulate()
        return self._scores

    @property
    def applies(self) -> np.ndarray:
        """Rows by tasks: whether the candidate was tried there, successfully or not."""
        self._tabulate()
        return self._applies

    def costs(self, name: str) -> np.ndarray:
        """Rows by tasks: a reported cost or a numeric parameter, with NaN wherever there is none or no score."""
        table = self._costs.get(name, self._scores[:0])
        if added := [_costs(outcome, name) for outcome in self.outcomes[len(table) :]]:
            table = self._costs[name] = np.vstack([table, added])
        table = np.where(np.isfinite(table) & ~np.isnan(self.scores), table, np.nan)
        if np.isnan(table).all():
            known = {cost: None for outcome in self.outcomes for costs in outcome.costs for cost in costs}
            way_out = "Have the target report it, or configure another cost or a numeric parameter."
            raise InputError(f"{unknown('cost', name, known or ['none'])} {way_out}")
        return table

    def merit(self, cost: str | None = None) -> np.ndarray:
        """Each row's share of the best score, in a column for each task or, with a cost, each task and price."""
        if cost is None:
            return relative(self.scores)
        columns = []
        for scores, costs in zip(self.scores.T, self.costs(cost).T, strict=True):
            distinct = np.unique(costs[~np.isnan(costs)])
            prices = distinct[:: max(len(distinct) // PRICES, 1)]
            columns += [scores, *(np.where(costs <= price, scores, np.nan) for price in prices)]
        return relative(np.column_stack(columns))

    def inside(self, rows: Sequence[int]) -> np.ndarray:
        """Whether each row is still a combination of the lists."""
        for row in rows:
            if row not in self._inside:
                self._inside[row] = self.context.space.genes.encode(self.outcomes[row].candidate) is not None
        return np.array([self._inside[row] for row in rows])

    def member(self, row: int, fitness: float) -> Member:
        """A row as a parent. One that an edit has left outside the space breeds as its nearest genome."""
        candidate = self.outcomes[row].candidate
        if row not in self._genomes:
            self._genomes[row] = self.context.space.genes.nearest(candidate)
        return Member(candidate, self._genomes[row], float(fitness), int(row))

    def finalists(self, merit: np.ndarray) -> list[Candidate]:
        """For each column of `merit`, its best row and the near-ties that a lucky timing may have beaten."""
        order = np.argsort(-merit, axis=0, kind="stable")[: 1 + RUNNERS_UP]
        top = np.take_along_axis(merit, order, axis=0)
        rows = order[top >= top[:1] * (1 - NEAR_TIE)]
        return [self.outcomes[row].candidate for row in dict.fromkeys(rows.tolist())]

    def _tabulate(self) -> None:
        if added := [outcome.scores for outcome in self.outcomes[len(self._scores) :]]:
            scores = np.array(added, dtype=float)
            self._scores = np.vstack([self._scores, np.where(np.isfinite(scores), scores, np.nan)])
            self._applies = np.vstack([self._applies, [[score is not None for score in row] for row in added]])

    def _index(self) -> None:
        while self._indexed < len(self.outcomes):
            outcome = self.outcomes[self._indexed]
            self._rows.setdefault(key(outcome.candidate), self._indexed)
            if any(score is not None for score in outcome.scores):  # only a valid candidate has an identity
                self._experiments.add(self.identity(outcome.candidate))
            self._indexed += 1


def _costs(outcome: Outcome, name: str) -> list[float]:
    own = outcome.candidate.get(name)
    values = [costs.get(name, own) for costs in outcome.costs or [{}] * len(outcome.scores)]
    return [float(value) if isinstance(value, Real) else np.nan for value in values]


def relative(scores: np.ndarray) -> np.ndarray:
    """Each score as a fraction of its column's best. A column with negative scores is first raised to start at 0."""
    raised = scores - np.fmin.reduce(scores, axis=0, initial=0.0)
    best = np.fmax.reduce(raised, axis=0, initial=0.0)
    return raised / np.where(best > 0, best, 1.0)


def closeness(sources: Coordinates, tasks: Coordinates) -> np.ndarray:
    """Sources by tasks: how much each source has to say about each task. It falls with distance, but never to 0."""
    a, b = np.array(sources, dtype=float), np.array(tasks, dtype=float)
    return 1 / (1 + np.abs(a[:, None] - b).sum(axis=2)) ** 3


def borrow(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's mean over the columns that it has, weighted for each task. NaN for a row that has none."""
    total = ~np.isnan(table) @ weights
    return np.nan_to_num(table) @ weights / np.where(total > 0, total, np.nan)


def spread_out(tasks: Coordinates, count: int, rng: Random) -> list[int]:
    """Some tasks that stand for all of them: each is drawn far from those drawn before."""
    if len(tasks) <= count:
        return list(range(len(tasks)))
    points, gaps, chosen = np.array(tasks, dtype=float), np.full(len(tasks), 1e6), []
    for _ in range(count):
        chosen += rng.choices(range(len(tasks)), gaps.tolist())
        gaps = np.minimum(gaps, np.abs(points - points[chosen[-1]]).sum(axis=1) + 1e-3)
        gaps[chosen] = 0
    return chosen


def in_turns(merit: np.ndarray, count: int) -> list[int]:
    """Rows by their best place in any column: every column's winner, then every runner-up, and so on."""
    order = np.argsort(-merit, axis=0, kind="stable")[:count]
    ranked = order[~np.isnan(np.take_along_axis(merit, order, axis=0))]
    return list(dict.fromkeys(ranked.tolist()))[:count]


def informative(merit: np.ndarray, count: int, rng: Random) -> list[int]:
    """At most `count` rows for a model to learn from: the best, the latest, and some of the others."""
    if len(merit) <= count:
        return list(range(len(merit)))
    rows = {*in_turns(merit, count // 2), *range(len(merit) - count // 4, len(merit))}
    others = [row for row in range(len(merit)) if row not in rows]
    return sorted([*rows, *rng.sample(others, count - len(rows))])
