"""The default search: a genetic algorithm that breeds many children and measures those that a surrogate favours."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from random import Random
from typing import Any

import numpy as np

from gemmlab.errors import InputError
from gemmlab.search import initial_design
from gemmlab.search.backend import Context, Proposal
from gemmlab.search.breeding import Breeder, Child, warn_of_unknown_genes
from gemmlab.search.genes import Candidate
from gemmlab.search.hints import Hints
from gemmlab.search.observations import in_turns, relative
from gemmlab.search.operators import Member
from gemmlab.search.planner import Planner
from gemmlab.search.screen import MODEL_ROWS, Screen, one_thread

SMALLEST, LARGEST = 4, 16  # generations, unless `batch` is set
MUTATIONS = 1.5  # genes of a child, on average
NEIGHBOURS = 0.25  # the most of the children that are one step from a leader
IMMIGRANTS = 0.1  # and those that are drawn at random


class Guided(Planner):
    name = "guided"

    def check(self, settings: Mapping[str, Any], context: Context) -> None:
        coordinates = len(context.tasks[0])
        if any(len(record["task"]) != coordinates for record in settings["prior"] or ()):
            raise InputError(f"Each task in prior needs {coordinates} coordinates, as this search's tasks have.")
        warn_of_unknown_genes(settings, context.space.genes)

    def reset(self) -> None:
        self._hints = Hints(self.context, self._settings["prior"])
        self._leads: list[Proposal] | None = None

    def plan(self) -> list[Proposal]:
        history, rng = self.history, self.rng("mating")
        missing = max(self._settings["initial"], min(len(self.context.tasks), LARGEST)) - len(history)
        count, scored = max(missing, self._batch()), not np.isnan(history.scores).all()
        with one_thread():
            if self._leads is None:
                self._leads = initial_design.leads(self.context, self._hints)
            leads = list(history.unseen(self._leads))
            design = itertools.chain(leads, self._scattered(leads[:count], rng))
            screened = self._screened(leads, rng) if scored else iter(())
            # Each stream is lazy, and runs only if those before it fall short.
            streams = (design, screened) if missing > 0 else (screened, design)
            return self._new(itertools.chain(*streams), count) or self._leftovers(count, rng)

    def champions(self) -> list[Candidate]:
        return self.history.finalists(relative(self.history.scores))

    def _batch(self) -> int:
        """Early on every score changes the surrogate's mind, so generations start small and then grow."""
        natural = max(len(self.history) // 16, len(self.context.tasks))
        return self._settings["batch"] or max(min(max(natural, SMALLEST), LARGEST), self.context.batch)

    def _new(self, proposals: Iterable[Proposal], count: int) -> list[Proposal]:
        return list(itertools.islice(self.history.unseen(proposals), count))

    def _scattered(self, chosen: list[Proposal], rng: Random) -> Iterator[Proposal]:
        taken = [tried.candidate for tried in self.history.outcomes[-MODEL_ROWS:]] + [p.candidate for p in chosen]
        yield from map(Proposal, initial_design.far_apart(initial_design.sample(self.context.space, rng), taken))

    def _leftovers(self, count: int, rng: Random) -> list[Proposal]:
        """Any new candidates at all, so that the search ends only with the space."""
        try:
            return self._new(self.random_proposals(rng.getrandbits(64)), count)
        except InputError:  # sampling finds nothing valid, which is no fault in a large space where something was
            if self.history and not self.context.space.is_small:
                return []
            raise

    def _screened(self, leads: list[Proposal], rng: Random) -> Iterator[Proposal]:
        """Leads take half of each generation while they last, in the order that the surrogate prefers."""
        space, count = self.context.space, self._batch()
        children = self._children(rng)
        candidates = [*(lead.candidate for lead in leads), *(space.genes.decode(child.genome) for child in children)]
        screen = Screen(self.history, candidates, rng, cost=self._settings["cost"])

        @cache
        def valid(index: int) -> bool:
            return space.is_valid(candidates[index]) and self.history.is_new(candidates[index])

        led = screen.picks(screen.shortlist(range(len(leads)), count, valid), self._hints)
        yield from (leads[index] for index in itertools.islice(led, (count + len(self.history) % 2) // 2))
        listed = screen.shortlist(range(len(leads), len(candidates)), count, valid, wild=bool(self._hints))
        yield from (children[index - len(leads)].proposal(space.genes) for index in screen.picks(listed, self._hints))

    def _children(self, rng: Random) -> list[Child]:
        """Distinct, but not yet checked for validity or novelty."""
        genes, population = self.context.space.genes, self._population()
        count = max(self._settings["children"], 8 * self._batch())
        breeder = Breeder(genes, self._settings, rng, mutations=MUTATIONS)
        near = (Child(genome, "neighbour", (m,)) for m in population for genome in genes.neighbours(m.genome, reach=8))
        children = [
            *itertools.islice(near, int(count * NEIGHBOURS)),
            *(Child(genome, "random") for genome in itertools.islice(genes.shuffled(rng), int(count * IMMIGRANTS))),
        ]
        bred = breeder.mate(breeder.select(population), count - len(children))
        # Of several ways to one genome the last is kept, so that a crossover is told where there was one.
        return list({child.genome: child for child in (*children, *bred)}.values())

    def _population(self) -> list[Member]:
        """Every task's best, then every task's second best, and so on. With a cost, the best at each price."""
        merit = self.history.merit(self._settings["cost"])
        rows = in_turns(merit, max(self._settings["pop_size"], min(merit.shape[1], 4 * LARGEST)))
        return [self.history.member(row, np.nanmax(merit[row])) for row in rows]
