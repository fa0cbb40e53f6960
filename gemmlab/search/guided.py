"""The default search: a genetic algorithm that breeds many children and measures those that a surrogate favours."""

import itertools
from collections.abc import Iterator

import numpy as np

from gemmlab.search.backend import Proposal
from gemmlab.search.breeding import Breeder, Child
from gemmlab.search.history import relative
from gemmlab.search.planner import Planner
from gemmlab.search.screen import Screen
from gemmlab.search.tasks import in_turns


class Guided(Planner):
    name = "guided"

    def plan(self) -> list[Proposal]:
        s, space, h = self._settings, self.context.space, self.history
        genes, rng = space.genes, self.rng("mating")

        def strangers(n):
            return list(itertools.islice(h.unseen(self.strangers(rng.getrandbits(64))), n))

        shares = relative(h.scores)
        rows = in_turns(shares, s["pop_size"])
        if len(h) < s["initial"] or not rows:
            return strangers(min(s["batch"], s["initial"]))
        pop = [h.member(r, np.nanmax(shares[r])) for r in rows]
        breeder = Breeder(genes, s, rng, mutations=1.5)

        def bred() -> Iterator[Child]:
            for m in pop[:3]:
                for g in genes.neighbours(m.genome, 8):
                    yield Child(g, "neighbour", (m,))
            for g in itertools.islice(genes.shuffled(rng), int(s["children"] * 0.1)):
                yield Child(g, "random")
            while True:
                yield from breeder.mate(breeder.select(pop), 128)

        kids = {}
        for c in itertools.islice(bred(), s["children"]):
            kids.setdefault(c.genome, c)
        pool = [
            (c, d)
            for c in kids.values()
            if h.row(d := genes.decode(c.genome)) is None and space.is_valid(d) and h.is_new(d)
        ]
        if not pool:
            return strangers(s["batch"])
        picks = Screen(self.context).choose(h, [d for _, d in pool], s["batch"], rng)
        return list(h.unseen(pool[i][0].proposal(genes) for i in picks))
