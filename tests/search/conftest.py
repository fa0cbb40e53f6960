import math

import pytest

from gemmlab.search import Outcome
from gemmlab.search.space import SearchSpace


@pytest.fixture
def space():
    return SearchSpace({name: range(8) for name in "abcdef"}, lambda c: c["a"] >= c["b"])


@pytest.fixture
def hill():
    """A made-up score, whose one peak is 100 at the given values of a to f."""

    def score(candidate, peak=(6, 2, 5, 1, 3, 4)):
        return 100 * math.exp(-sum(abs(candidate[name] - best) for name, best in zip("abcdef", peak, strict=True)) / 12)

    return score


@pytest.fixture(scope="session")
def drive():
    """Step a backend until it has proposed `budget` candidates. `score` gives a number, a tuple or an Outcome."""

    def outcome(candidate, result):
        if isinstance(result, Outcome):
            return result
        return Outcome(candidate, result if isinstance(result, tuple) else (result,))

    def run(backend, score, budget, told=None):
        proposals = []
        while batch := backend.propose(budget - len(proposals)):
            outcomes = [outcome(proposal.candidate, score(proposal.candidate)) for proposal in batch]
            backend.tell(outcomes)
            proposals += batch
            if told is not None:
                told.append(outcomes)
        return proposals

    return run
