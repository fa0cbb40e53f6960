"""The shortest lists whose product still holds a good solution for every size."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gemmlab.analysis.scores import Flags, Floats, Ints, starts

_TIE = 1e-9
_NODE_CELLS = 4000  # what one step of the search costs besides its arithmetic


class Lists:
    """Lists, and the values of each that every solution needs. A choice is a flag for each value of each list.

    A solution usually needs one value of a list. It needs several where it is not known which of them gave it.
    """

    def __init__(self, lengths: Sequence[int], needs: Sequence[Sequence[tuple[int, ...]]]) -> None:
        self.offsets = np.cumsum([0, *lengths])
        self._list_of = np.repeat(np.arange(len(lengths)), lengths)
        numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        rows = [[numbers.setdefault(need, len(numbers)) for need in enumerate(row)] for row in needs]
        self._needs = np.array(rows, np.intp).reshape(len(needs), len(lengths))
        self._values = [self.offsets[number] + np.array(values, np.intp) for number, values in numbers]
        self._flat = np.concatenate([np.zeros(0, np.intp), *self._values])
        self._owner = np.repeat(np.arange(len(numbers)), [len(values) for values in self._values])

    def nothing(self) -> Flags:
        return np.zeros(self.offsets[-1], bool)

    def with_solution(self, chosen: Flags, solution: int) -> Flags:
        chosen = chosen.copy()
        for need in self._needs[solution]:
            chosen[self._values[need]] = True
        return chosen

    def lacking(self, chosen: Flags, solutions: Ints | slice = slice(None)) -> Floats:
        """For each solution and list, how many of the values that it needs are not chosen."""
        counts = np.bincount(self._owner, ~chosen[self._flat], len(self._values))
        return np.asarray(counts[self._needs[solutions]], float)

    def holds(self, chosen: Flags) -> Flags:
        return ~np.asarray(self.lacking(chosen).any(axis=1))

    def cost(self, chosen: Flags, added: Floats | float = 0.0) -> Floats:
        """The logarithm of the number of combinations. No list can be empty."""
        lengths = np.bincount(self._list_of, chosen, len(self.offsets) - 1)
        return np.log(np.maximum(lengths + added, 1)).sum(axis=-1)


def shortest(lists: Lists, size: Ints, solution: Ints, worth: Floats, allowance: int) -> tuple[Flags, bool]:
    """The choice with the fewest combinations that holds a solution of each size, and whether that is proven.

    The arrays list the solutions that are good enough, by size. Of equal choices, that with the most worth is taken.
    `allowance` limits the work. It is a count, so that the result never depends on a clock.
    """
    search = _Search(lists, size, solution, worth)
    search.offer(search.completed(lists.nothing()))
    search.improve(allowance // 2)
    proven = search.branch(allowance // 2, ties=False)
    search.branch(allowance // 20, ties=True)
    return search.best, proven


class _Search:
    def __init__(self, lists: Lists, size: Ints, solution: Ints, worth: Floats) -> None:
        self.lists, self.worth, self.starts = lists, worth, starts(size)
        self.solutions, self.place = np.unique(solution, return_inverse=True)
        self.ends = np.append(self.starts[1:], len(size))
        self.step = _NODE_CELLS + len(size) + len(self.solutions) * len(lists.offsets) + int(lists.offsets[-1])
        self.best, self.cost, self.best_worth, self.spent = lists.nothing(), math.inf, -math.inf, 0

    def look(self, chosen: Flags) -> tuple[Floats, Flags, Flags]:
        """The cost after adding each entry's solution, whether it is held already, and the sizes that have none."""
        self.spent += self.step
        lacking = self.lists.lacking(chosen, self.solutions)
        held = ~np.asarray(lacking.any(axis=1))[self.place]
        return self.lists.cost(chosen, lacking)[self.place], held, ~np.logical_or.reduceat(held, self.starts)

    def hardest(self, costs: Floats, unserved: Flags) -> Ints:
        """The entries of the size that is dearest to serve, cheapest first. Its cost bounds that of any completion."""
        cheapest = np.where(unserved, np.minimum.reduceat(costs, self.starts), -1)
        dearest = np.flatnonzero(cheapest > cheapest.max() - _TIE)
        size = dearest[np.argmin((self.ends - self.starts)[dearest])]
        entries = np.arange(self.starts[size], self.ends[size])
        # Of equally cheap solutions, that which serves the most other sizes comes first.
        serves = np.bincount(self.place, np.repeat(unserved, self.ends - self.starts))[self.place[entries]]
        return entries[np.lexsort((-serves, costs[entries].round(9)))]

    def adding(self, chosen: Flags, entry: int) -> Flags:
        return self.lists.with_solution(chosen, self.solutions[self.place[entry]])

    def completed(self, chosen: Flags) -> Flags:
        """Serve each size in turn at the least cost, and then drop the values that have become needless."""
        costs, _, unserved = self.look(chosen)
        while unserved.any():
            chosen = self.adding(chosen, self.hardest(costs, unserved)[0])
            costs, _, unserved = self.look(chosen)
        for value in np.flatnonzero(chosen).tolist():
            if not self.look(fewer := _without(chosen, [value]))[2].any():
                chosen = fewer
        return chosen

    def offer(self, chosen: Flags) -> None:
        cost = float(self.lists.cost(chosen))
        worth = np.maximum.reduceat(self.worth * self.look(chosen)[1], self.starts).sum()
        if cost < self.cost - _TIE or (cost < self.cost + _TIE and worth > self.best_worth + _TIE):
            self.best, self.cost, self.best_worth = chosen, cost, worth

    def improve(self, allowance: int) -> None:
        """Take some values out at random and complete the rest, until that has long been of no use."""
        rng, limit, idle = np.random.default_rng(0), self.spent + allowance, 0
        current = self.best
        while self.spent < limit and idle < self.best.sum() ** 2 // 8:
            before, values = self.cost, np.flatnonzero(current)
            trial = self.completed(_without(current, values[rng.random(len(values)) < rng.uniform(0.1, 0.6)]))
            self.offer(trial)
            if self.lists.cost(trial) < self.cost + 0.2:  # a slightly dearer choice may lead out of a dead end
                current = trial
            idle = 0 if self.cost < before - _TIE else idle + 1

    def branch(self, allowance: int, *, ties: bool) -> bool:
        """Try each solution of the hardest size, depth first. Returns whether every branch was seen or ruled out."""
        limit, seen = self.spent + allowance, set[bytes]()
        stack = [iter([self.lists.nothing()])]
        while stack and self.spent < limit:
            if (chosen := next(stack[-1], None)) is None:
                stack.pop()
            elif (packed := np.packbits(chosen).tobytes()) not in seen:
                seen.add(packed)
                stack.append(self.branches(chosen, _TIE if ties else -_TIE))
        return not stack

    def branches(self, chosen: Flags, margin: float) -> Iterator[Flags]:
        costs, _, unserved = self.look(chosen)
        if not unserved.any():
            self.offer(chosen)
            return
        for entry in self.hardest(costs, unserved):
            if costs[entry] > self.cost + margin:
                return
            self.spent += _NODE_CELLS
            yield self.adding(chosen, entry)


def _without(chosen: Flags, values: Sequence[int] | Ints) -> Flags:
    chosen = chosen.copy()
    chosen[values] = False
    return chosen
