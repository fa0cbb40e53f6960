"""The lineage of a search's candidates, the diversity of each generation, and the progress curves."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.gemm.table import disturbed_rows, impossible_rows
from gemmlab.search.backend import Proposal
from gemmlab.search.genes import freeze
from gemmlab.search.space import Candidate, key
from gemmlab.study import Study


class Birth(NamedTuple):
    generation: int
    proposal: Proposal
    solution: str | None  # None until it is measured

    def source(self, gene: str) -> str:
        """Where a value came from: "mutated", "A" or "B" for a parent, or "" if there are no parents."""
        proposal = self.proposal
        if gene in proposal.mutated:
            return "mutated"
        return "AB"[min(proposal.inherited.get(gene, 0), 1)] if proposal.parents else ""

    def before_mutation(self, gene: str) -> list[Any]:
        """The value that a mutation replaced. An older study does not say, and then it is one of the parents'."""
        proposal = self.proposal
        if gene in proposal.replaced:
            return [proposal.replaced[gene]]
        values = {freeze(parent[gene]): parent[gene] for parent in proposal.parents if gene in parent}
        return [value for value in values.values() if value != proposal.candidate[gene]]


class RankedCandidate(NamedTuple):
    """A candidate of a generation, with its result on one problem."""

    birth: Birth
    status: str = "waiting"
    gflops: float = np.nan
    note: str = ""
    disturbed: bool = False


class Lineage:
    """Finished generations are read only once."""

    def __init__(self, study: Study) -> None:
        self.study, self.generations = study, list[list[Birth]]()
        self._births: dict[Hashable, Birth] = {}
        self._finished = 0
        self._first_values: Candidate = {}
        self._varies_from: dict[str, int] = {}  # the generation in which a gene first had a second value

    def update(self) -> None:
        for births in self.generations[self._finished :]:
            for birth in births:
                if birth.solution is None:  # an edit of the space may have dropped it since
                    self._births.pop(key(birth.proposal.candidate), None)
        del self.generations[self._finished :]
        for number in range(self._finished, self.study.generations):
            generation = self.study.generation(number)
            births = [Birth(number, *pair) for pair in zip(generation.proposals, generation.solutions, strict=True)]
            self.generations.append(births)
            self._births |= {key(birth.proposal.candidate): birth for birth in births}
            self._finished += generation.finished
            for birth in births:
                for gene, value in birth.proposal.candidate.items():
                    if self._first_values.setdefault(gene, value) != value:
                        self._varies_from.setdefault(gene, number)

    def genes(self, generation: int) -> list[str]:
        """Those of a generation that had varied by then, or else all. Later edits of the space do not change them."""
        genes = dict.fromkeys(gene for birth in self.generations[generation] for gene in birth.proposal.candidate)
        return [gene for gene in genes if self._varies_from.get(gene, math.inf) <= generation] or list(genes)

    def queued(self, candidate: Candidate) -> bool:
        """Whether the user's candidate waits for the next Step."""
        birth = self.birth(candidate)
        if birth and birth.proposal.origin == "injected":
            return birth.solution is None
        return candidate in self.study.injected and not self.study.solution(candidate)

    def birth(self, candidate: Candidate) -> Birth | None:
        return self._births.get(key(candidate))

    def line(self, candidate: Candidate) -> list[Birth]:
        """The candidate, its first parent, that one's first parent, and so on."""
        births: list[Birth] = []
        birth = self.birth(candidate)
        while birth and (not births or birth.generation < births[-1].generation):
            births.append(birth)
            birth = self.birth(birth.proposal.parents[0]) if birth.proposal.parents else None
        return births


def ranked(births: Sequence[Birth], rows: pd.DataFrame) -> list[RankedCandidate]:
    """Fittest first, by the timings that the search saw among one problem's rows."""
    rows = rows[rows["solution"].isin([birth.solution for birth in births]) & ~rows["confirmation"]]
    rows = rows.assign(gflops=rows["gflops"].mask(impossible_rows(rows)), disturbed=disturbed_rows(rows))
    results = {name: rest for name, *rest in rows[["solution", "status", "gflops", "note", "disturbed"]].to_numpy()}
    members = [RankedCandidate(birth, *results.get(birth.solution, ())) for birth in births]
    return sorted(members, key=lambda member: -member.gflops if member.gflops >= 0 else 1)


def diversity(candidates: Sequence[Candidate], gene: str) -> float:
    """The chance that two different candidates differ in this gene."""
    counts, total = Counter(freeze(candidate.get(gene)) for candidate in candidates), len(candidates)
    return 1 - sum(n * (n - 1) for n in counts.values()) / (total * (total - 1)) if total > 1 else 0.0


def progress(rows: pd.DataFrame) -> pd.DataFrame:
    """From one problem's rows: after each candidate, the best so far and the median of its generation."""
    rows = rows[~rows["confirmation"] & (rows["status"] != "skipped")]
    curves = pd.DataFrame({"candidates": np.arange(1, len(rows) + 1), "generation": rows["generation"].array})
    curves["gflops"] = rows["gflops"].mask(impossible_rows(rows)).to_numpy()
    curves["best"] = curves["gflops"].cummax().ffill()
    curves["median"] = curves.groupby("generation")["gflops"].transform("median")
    curves["solution"], curves["disturbed"] = rows["solution"].to_numpy(), disturbed_rows(rows).to_numpy()
    return curves


def random_search(scores: Sequence[float], draws: int) -> np.ndarray:
    """The median best of 1, 2, ... `draws` candidates, drawn without replacement. It is exact, not simulated."""
    ranked, total = np.sort(scores)[::-1], len(scores)
    # All of n draws miss the best j with chance C(total − j, n) / C(total, n).
    log_factorial = np.concatenate([[0], np.cumsum(np.log(np.arange(1, total + 1)))])
    medians, j = [], total
    for n in range(1, min(draws, total) + 1):
        j = min(j, total - n + 1)
        while j > 1:
            rest = total - (j - 1)
            missed = log_factorial[rest] - log_factorial[rest - n] - log_factorial[total] + log_factorial[total - n]
            if missed > np.log(0.5) + 1e-9:
                break
            j -= 1
        medians.append(ranked[j - 1])
    return np.array(medians)
