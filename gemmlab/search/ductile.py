"""TensileLite's genetic search, with its settings and defaults. docs/search.md lists where we depart from it."""

import copy
import itertools
import logging
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from gemmlab.errors import InputError, unknown, warn_caller
from gemmlab.search.backend import Context, Outcome, Proposal
from gemmlab.search.breeding import Breeder, Child, Operator, warn_of_unknown_genes
from gemmlab.search.genes import Candidate, Genes, Genome
from gemmlab.search.observations import relative
from gemmlab.search.operators import Member
from gemmlab.search.planner import Planner

OVERSAMPLE = 4  # children bred for each one measured, when a surrogate screens them
_LEVELS = {"WARNING": 0, "INFO": 1, "DEBUG": 2}  # the least `verbose` at which each is logged
_LOGGER = logging.getLogger("gemmlab.search")


@dataclass
class Progress:
    """All that the outcomes do not say about a run. Candidates are rows of the history."""

    population: list[int] = field(default_factory=list)
    absorbed: int = 0  # rows before this one have had their chance to survive
    brood: str | None = None  # the kind of generation that is being measured: bred, or polished
    size: int = 0  # of the next generation
    shrinking: bool = False  # diversity has once been under the threshold
    statistics: list[dict[str, float]] = field(default_factory=list)
    since: int = 0  # generations before this one were in another space, and do not count towards convergence
    ended: bool = False
    lines: list[str] = field(default_factory=list)


class Ductile(Planner):
    """Each generation: evaluate, log, resize and survive (in `tell`); test for stopping, and mate (in `plan`)."""

    name = "ductile"

    def __init__(self, context: Context, /, **settings: Any) -> None:
        self._progress = Progress()
        self._replaying = False
        super().__init__(context, **settings)

    def check(self, settings: Mapping[str, Any], context: Context) -> None:
        genes = context.space.genes
        lengths = dict(zip(genes.names, genes.lengths, strict=True))
        if settings["weights"] != self._settings["weights"]:
            for gene, costs in _costs(settings).items():
                if gene not in lengths:
                    warn_caller(f"A weight is ignored. {unknown('gene', gene, lengths)}")
                elif len(costs) != lengths[gene]:
                    raise InputError(f"weights has {len(costs)} costs for {gene}, which has {lengths[gene]} values.")
        if settings["algorithm"].upper() != "GA":
            warn_caller(f"ductile has only the algorithm 'GA', not {settings['algorithm']!r}.")
        if (log := settings["log_file"]) and (Path(log).is_dir() or not Path(log).parent.is_dir()):
            raise InputError(f"log_file must be a file in a folder that exists, got {log!r}.")
        warn_of_unknown_genes(settings, genes)

    def configure(self, /, **settings: Any) -> None:
        before = self._settings["pop_size"]
        super().configure(**settings)
        if not self._progress.size or self._settings["pop_size"] != before:
            self._progress.size = self._sizes()[0]

    def retarget(self, context: Context) -> None:
        if context.space.to_dict() != self.context.space.to_dict():
            self._progress.since = len(self._progress.statistics)
        super().retarget(context)

    def tell(self, outcomes: Sequence[Outcome]) -> None:
        super().tell(outcomes)
        if not self._waiting:
            self._close_generation()

    def plan(self) -> list[Proposal]:
        progress = self._progress
        self._close_generation()  # in case new settings cut one short
        reason = self._reason_to_stop()
        proposals = [] if reason else self._breed()
        brood = "bred"
        if not proposals and self._settings["polish"] and len(progress.statistics) < self._settings["n_gen"]:
            proposals, brood = self._polish(), "polished"
        if not proposals and not progress.ended:
            self._report(reason or "mating finds no new valid child")
        progress.brood, progress.ended = brood if proposals else None, not proposals
        return proposals

    def champions(self) -> list[Candidate]:
        return self.history.finalists(self._merit())

    def log(self) -> list[str]:
        return list(self._progress.lines)

    def statistics(self) -> list[dict[str, float]]:
        return [dict(row) for row in self._progress.statistics]

    def state(self) -> dict[str, Any]:
        return super().state() | {"progress": asdict(self._progress)}

    def restore(self, generations: Sequence[Sequence[Outcome]], state: Mapping[str, Any]) -> None:
        self._progress, self._replaying = Progress(size=self._sizes()[0]), True
        try:
            super().restore(generations, state)
        finally:
            self._replaying = False

    def load(self, state: Mapping[str, Any]) -> None:
        super().load(state)
        self._progress = Progress(**copy.deepcopy(state["progress"]))

    def _sizes(self) -> tuple[int, int, int]:
        """The first generation's size, the size P that it decays towards, and the draws allowed per member."""
        size, draws = self._settings["pop_size"], self._settings["max_iters"]
        longest = max(self.context.space.genes.lengths, default=1)
        if longest > size:
            return int(1.15 * longest), size, draws
        for factor in (1, 2):
            if longest < size / 5:
                size, draws = max(size // 2, 3), draws * factor
        return size, size, draws

    def _merit(self) -> np.ndarray:
        """What champions are chosen by: a column for each task or, with `soo`, the one column of their mean."""
        shares = relative(self.history.scores)
        if not self._settings["soo"]:
            return shares
        return np.where(np.isnan(shares).all(axis=1), np.nan, np.nan_to_num(shares).mean(axis=1))[:, None]

    def _members(self, rows: Sequence[int]) -> list[Member]:
        fitness = np.nan_to_num(self._merit()).max(axis=1)
        return [self.history.member(row, fitness[row]) for row in rows]

    def _newcomers(self) -> list[Member]:
        return self._members(range(self._progress.absorbed, len(self.history)))

    def _close_generation(self) -> None:
        progress = self._progress
        if not progress.brood or progress.absorbed == len(self.history):
            return
        new, (_, nominal, _) = self._newcomers(), self._sizes()
        row = self._statistics(new)
        shrinking = progress.shrinking or row["diversity"] < self._settings["div_thr"]
        floor, rate = (nominal / 2, 1.25) if shrinking else (nominal, 2)
        size = max(int(floor + (progress.size - floor) / rate), 2)
        survival = Operator.chosen("survival", self._settings)
        survivors = survival.members(self._members(progress.population), new, size, self.rng("survival"))
        if progress.brood == "polished":  # a handful of neighbours is no population, whatever the survival operator
            survivors = list({member.row: member for member in survivors + self._members(progress.population)}.values())
        progress.population, progress.absorbed = [member.row for member in survivors], len(self.history)
        progress.size, progress.shrinking, progress.brood = size, shrinking, None
        progress.statistics.append(row)
        self._say("INFO", *_ruled(row))
        self._say("DEBUG", f"{len(survivors)} survive; the next generation has {size}")

    def _statistics(self, new: Sequence[Member]) -> dict[str, float]:
        scores = np.nan_to_num(self.history.scores)
        fresh = scores[self._progress.absorbed :]
        return {
            "n_gen": len(self._progress.statistics) + 1,
            "n_evals": int((scores > 0).any(axis=1).sum()),
            "diversity": diversity([member.genome for member in new]),
            "f_avg": float(fresh[fresh > 0].mean()) if (fresh > 0).any() else 0.0,
            "f_max": float(scores.max(axis=0).mean()),
            "polish": self._progress.brood == "polished",
        }

    def _reason_to_stop(self) -> str | None:
        progress, period = self._progress, self._settings["period"]
        if len(progress.statistics) >= self._settings["n_gen"]:
            return f"n_gen is {self._settings['n_gen']}"
        rows = [row for row in progress.statistics[progress.since :] if not row["polish"]]
        if not period or len(rows) <= period:
            return None
        gain = max(rows[-1][f] - fmean(row[f] for row in rows[-period - 1 : -1]) for f in ("f_avg", "f_max"))
        return None if gain > self._settings["tol"] * rows[-1]["f_max"] else f"no gain over {period} generations"

    def _breed(self) -> list[Proposal]:
        progress, space = self._progress, self.context.space
        if space.genes.size < self._settings["pop_size"]:
            return self._enumerate()
        if not progress.population:
            return self._first_generation()
        screened = self._settings["surrogate"] and not np.isnan(self.history.scores).all()
        wanted = progress.size * (OVERSAMPLE if screened else 1)
        breeder = Breeder(space.genes, self._settings, self.rng("mating"))
        parents = breeder.select(self._members(progress.population) + self._newcomers())
        rounds = (breeder.mate(parents, progress.size) for _ in range(self._settings["max_iters"]))
        children = self._viable(itertools.chain.from_iterable(rounds), wanted)
        if len(children) <= progress.size:
            return children
        from gemmlab.search.screen import Screen, one_thread  # loads SciPy

        with one_thread():
            screen = Screen(self.history, [child.candidate for child in children], breeder.rng)
            return [children[index] for index in itertools.islice(screen.picks(range(len(children))), progress.size)]

    def _enumerate(self) -> list[Proposal]:
        self.context.space.sample(1)  # refuses a space with no valid candidate, with the reasons
        proposals = list(self.history.unseen(Proposal(candidate, "enumerated") for candidate in self.context.space))
        if proposals:
            self._say("WARNING", "The space is smaller than pop_size, so all of it is measured.")
        return proposals

    def _first_generation(self) -> list[Proposal]:
        size, rng = self._progress.size, self.rng("sampling")
        draws = _weighted_draws(self.context.space.genes, _costs(self._settings), self._settings["weight_beta"], rng)
        children = (Child(genome, "random") for genome in draws)
        found = self._viable(itertools.islice(children, self._sizes()[2] * size), size)
        if len(found) < size:
            self._say("WARNING", f"Sampling found {len(found)} of {size} valid candidates. Trying again for half.")
            # Uniform draws, since the weights may favour what is invalid. They say why if nothing at all is valid.
            more = itertools.chain(found, self.random_proposals(rng.getrandbits(64)))
            found = list(itertools.islice(self.history.unseen(more), max(size // 2, len(found))))
        return found

    def _polish(self) -> list[Proposal]:
        """Local search: the champions' neighbours that have not been measured."""
        merit = self._merit()
        rows = dict.fromkeys(np.nanargmax(column) for column in merit.T if not np.isnan(column).all())
        children = (
            Child(genome, "neighbour", (champion,))
            for champion in self._members(list(map(int, rows)))
            for genome in self.context.space.genes.neighbours(champion.genome, reach=2)
        )
        return self._viable(children, self._progress.size)

    def _viable(self, children: Iterator[Child], count: int) -> list[Proposal]:
        space, tried = self.context.space, set()

        def valid() -> Iterator[Proposal]:
            for child in children:
                if child.genome not in tried:
                    tried.add(child.genome)
                    if space.is_valid(space.genes.decode(child.genome)):
                        yield child.proposal(space.genes)

        return list(itertools.islice(self.history.unseen(valid()), count))

    def _report(self, reason: str) -> None:
        lines = [f"Stopped: {reason}."]
        for task, column in enumerate(self._merit().T):
            if not np.isnan(column).all():
                best = self.history.outcomes[int(np.nanargmax(column))]
                lines += [
                    f"X: {best.candidate}",
                    f"F: {list(best.scores) if self._settings['soo'] else best.scores[task]}",
                ]
        self._say("INFO", *lines)

    def _say(self, level: str, *messages: str) -> None:
        if self._settings["verbose"] < _LEVELS[level]:
            return
        lines = [f"GA:{level} {message}" for message in messages]
        self._progress.lines += lines
        if self._replaying:  # the file has these already
            return
        _LOGGER.info("%s", "\n".join(lines))
        if path := self._settings["log_file"]:
            try:
                with open(path, "a", encoding="utf-8") as file:
                    file.writelines(f"{line}\n" for line in lines)
            except OSError as error:
                warn_caller(f"Cannot append to log_file {path}: {error.strerror}. The search goes on.")


def diversity(genomes: Sequence[Genome]) -> float:
    """The fraction of genes that differ, averaged over all pairs."""
    pairs = math.comb(len(genomes), 2)
    alike = [sum(math.comb(count, 2) for count in Counter(gene).values()) for gene in zip(*genomes, strict=True)]
    return 1 - fmean(alike) / pairs if pairs and alike else 0.0


def _costs(settings: Mapping[str, Any]) -> dict[str, list[float]]:
    return {gene: costs for entry in settings["weights"] or () for gene, costs in entry.items()}


def _weighted_draws(genes: Genes, costs: Mapping[str, list[float]], beta: float, rng: Random) -> Iterator[Genome]:
    """Genes drawn independently, the cheaper values more often. Costs for a list since edited no longer apply."""
    ladders = []
    for name, length in zip(genes.names, genes.lengths, strict=True):
        own = costs[name] if len(costs.get(name, ())) == length else [0.0] * length
        least = min(own)
        ladders.append(list(itertools.accumulate(math.exp(-beta * (cost - least)) for cost in own)))
    while True:
        yield tuple([rng.choices(range(len(ladder)), cum_weights=ladder)[0] for ladder in ladders])


def _ruled(row: Mapping[str, float]) -> list[str]:
    formats = {"n_gen": "d", "n_evals": "d", "diversity": ".4f", "f_avg": ".6g", "f_max": ".6g"}
    head = " | ".join(f"{name:>10}" for name in formats)
    return ["=" * len(head), head, "-" * len(head), " | ".join(f"{row[name]:>10{f}}" for name, f in formats.items())]
