"""The initial design of a guided search: candidates that are expected to be fast, then a space-filling sample."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from random import Random

import numpy as np

from gemmlab.search.backend import Context, Proposal
from gemmlab.search.genes import Candidate, distinct
from gemmlab.search.hints import Hints
from gemmlab.search.observations import in_turns, relative
from gemmlab.search.space import SearchSpace
from gemmlab.search.surrogate import describe, gap

SAMPLE, DRAWS = 2000, 8000  # valid candidates to choose among, and the most combinations to try for them
ESTIMATED = 300  # the smaller sample that an estimate, which may be slow, is asked about
FAVOURITES = 4  # taken from an estimate or an earlier study, beyond one for each task
CLIMB = 8  # steps uphill on an estimate
SPACING = 2.5  # two candidates that differ in everything crowd each other e^-2.5 as much as two that are the same


def leads(context: Context, hints: Hints) -> list[Proposal]:
    """Valid candidates that something recommends: an earlier study's, the target's and its estimate's in turn."""
    space, count = context.space, FAVOURITES + len(context.tasks)
    sources = {"prior": [], "start": list(_fitted(space, context.starts)), "estimate": []}
    if prior := hints.prior:
        ranked = (prior.candidates[row] for row in in_turns(prior.shares, 50 * count))
        sources["prior"] = list(itertools.islice(_fitted(space, ranked), count))
    if context.estimate and len(sources["start"]) < count:
        sources["estimate"] = _climbed(context, hints, sources["start"], count)
    turns = itertools.zip_longest(*([Proposal(c, origin) for c in found] for origin, found in sources.items()))
    return [proposal for turn in turns for proposal in turn if proposal]


def sample(space: SearchSpace, rng: Random, count: int = SAMPLE) -> list[Candidate]:
    """Some valid candidates at random. Where they are rare it gives few or none, and takes no longer."""
    drawn = map(space.genes.decode, itertools.islice(space.genes.shuffled(rng), DRAWS))
    return list(itertools.islice(filter(space.is_valid, drawn), count))


def far_apart(candidates: Sequence[Candidate], taken: Sequence[Candidate]) -> Iterator[Candidate]:
    """The candidates, each as far as can be from `taken` and from those before it."""
    if not candidates:
        return
    x, relevance = describe([*candidates, *taken])
    weights = SPACING * relevance / max(relevance.sum(), 1)

    def crowding(row: int) -> np.ndarray:
        return np.exp(-(gap(x[: len(candidates)], x[row]) * weights).sum(axis=1))

    crowded = sum(map(crowding, range(len(candidates), len(x))), np.zeros(len(candidates)))
    for _ in candidates:
        row = int(crowded.argmin())
        yield candidates[row]
        crowded += crowding(row)
        crowded[row] = np.inf


def _fitted(space: SearchSpace, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
    """Each candidate's nearest in the space, where that is valid."""
    return filter(space.is_valid, (space.genes.decode(space.genes.nearest(candidate)) for candidate in candidates))


def _climbed(context: Context, hints: Hints, starts: Sequence[Candidate], count: int) -> list[Candidate]:
    """The estimate's favourites in a sample. The first few climb to its nearest peak."""
    space, genes = context.space, context.space.genes
    pool = [*starts, *sample(space, Random(f"{context.seed} estimate"), ESTIMATED)]
    shares = relative(hints.estimates(pool))
    rows, peaks = in_turns(shares, count), []
    for row in rows[:FAVOURITES]:
        peak, task = pool[row], int(np.nanargmax(shares[row]))
        for _ in range(CLIMB):
            around = [peak, *filter(space.is_valid, map(genes.decode, genes.neighbours(genes.nearest(peak), reach=2)))]
            if not (highest := int(np.nanargmax(hints.estimates(around)[:, task]))):
                break
            peak = around[highest]
        peaks.append(peak)
    return distinct([*peaks, *(pool[row] for row in rows)])[:count]
