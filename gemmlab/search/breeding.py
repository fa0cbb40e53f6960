"""Mating: select, pair, cross and mutate, and remember how each child came about."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from gemmlab.errors import GemmlabError, InputError, unknown, warn_caller
from gemmlab.search.backend import Proposal
from gemmlab.search.genes import Genes, Genome, freeze
from gemmlab.search.operators import OPERATORS, Member, Members, fittest_first, options


class Child(NamedTuple):
    """A genome and its ancestry. Most children are never measured, so the full story is written only on request."""

    genome: Genome
    origin: str
    parents: tuple[Member, ...] = ()
    crossover: str | None = None
    swaps: Sequence[bool] = ()  # true for the genes that came from the second parent

    def proposal(self, genes: Genes) -> Proposal:
        candidate = genes.decode(self.genome)
        donors = {
            name: int(bool(self.swaps and self.swaps[gene]))
            for gene, choice in enumerate(self.genome if self.parents else ())
            for name in genes.choices[gene][choice]
        }
        parents = tuple(parent.candidate for parent in self.parents)
        inherited = {
            name: donor
            for name, donor in donors.items()
            if freeze(parents[donor].get(name, ...)) == freeze(candidate[name])
        }
        mutated = tuple(name for name in donors if name not in inherited)
        replaced = {name: parents[donors[name]][name] for name in mutated if name in parents[donors[name]]}
        return Proposal(candidate, self.origin, parents, self.crossover, inherited, mutated, replaced=replaced)


class Operator:
    """A chosen operator with its options. Users write these too, so a fault is reported under its name."""

    def __init__(self, kind: str, name: str, given: Mapping[str, Any]) -> None:
        self.kind, self.name, self.given = kind, name, given
        self._function = OPERATORS[kind][name]
        self._options = {option: given[option] for option in options(self._function) if option in given}

    @classmethod
    def chosen(cls, kind: str, settings: Mapping[str, Any]) -> "Operator":
        section = settings[kind]
        return cls(kind, section["name"], section | section.get(section["name"], {}) | section.get("common", {}))

    def __call__(self, *arguments: Any, expect: Callable[[Any], bool], what: str) -> Any:
        try:
            result = self._function(*arguments, **self._options)
            result = result if self.kind == "mutation" else list(result)
            if expect(result):
                return result
        except GemmlabError:
            raise
        except Exception as error:
            raise InputError(f"The {self.kind} operator {self.name!r} failed with {error!r}.") from error
        raise InputError(f"The {self.kind} operator {self.name!r} must return {what}, but gave {result!r:.200}.")

    def members(self, *arguments: Any) -> list[Member]:
        return self(*arguments, expect=_all_members, what="at least one of the members that it is given")


class Breeder:
    """The operators that some settings choose, applied to one space's genes."""

    def __init__(self, genes: Genes, settings: Mapping[str, Any], rng: Random, *, mutations: float = 1.0) -> None:
        self.genes, self.rng = genes, rng
        self.selection, self.crossover, self.mutation = (
            Operator.chosen(kind, settings) for kind in ("selection", "crossover", "mutation")
        )
        self.pairing = Operator("pairing", self.crossover.given["mode"], self.crossover.given)
        rate, weights = self.mutation.given["prob"], self.mutation.given["weights"] or {}
        if rate is None:
            rate = mutations / max(len(genes.names), 1)
        self.rates = [rate * weights.get(name, 1.0) for name in genes.names]
        # Ductile's cut points run over the genes sorted by name.
        self._by_name = sorted(range(len(genes.names)), key=genes.names.__getitem__)
        self._places = sorted(range(len(genes.names)), key=self._by_name.__getitem__)

    def select(self, population: Members) -> list[Member]:
        """The elite, then draws from the others."""
        given, ranked = self.selection.given, fittest_first(population)
        wanted = math.ceil(len(ranked) * given["ratio"])
        elite = round(wanted * given["elitism"])
        parents, others = ranked[:elite], ranked[elite:]
        while len(parents) < wanted:
            drawn = self.selection.members(others, wanted - len(parents), self.rng)
            if not given["replacement"]:
                drawn = list(dict.fromkeys(drawn))
                others = [member for member in others if member not in drawn]
            parents += drawn
        return parents[:wanted]

    def mate(self, parents: Members, count: int) -> Iterator[Child]:
        """One round of about `count` children, not yet checked for validity or novelty."""
        mates = parents if len(parents) > 1 else [*parents, *parents]
        pairs = self.pairing(mates, math.ceil(count / 2), self.rng, expect=_all_pairs, what="pairs of its parents")
        for a, b in pairs:
            if a.genome != b.genome and self.rng.random() < self.crossover.given["prob"]:
                swaps = self._swaps(a.genome, b.genome)
                for first, second in ((a, b), (b, a)):
                    genome = [y if swap else x for x, y, swap in zip(first.genome, second.genome, swaps, strict=True)]
                    yield Child(self.mutate(genome), "child", (first, second), self.crossover.name, swaps)
            else:
                yield Child(self.mutate(a.genome), "child", (a,))
                yield Child(self.mutate(b.genome), "child", (b,))

    def mutate(self, genome: Sequence[int]) -> Genome:
        mutant, draw = list(genome), self.rng.random
        for gene, rate in enumerate(self.rates):
            if draw() < rate:
                mutant[gene] = self._other(genome[gene], self.genes.lengths[gene])
        return tuple(mutant)

    def _other(self, choice: int, length: int) -> int:
        def in_list(other: Any) -> bool:
            return isinstance(other, int | numbers.Integral) and 0 <= int(other) < length

        return int(self.mutation(choice, length, self.rng, expect=in_list, what="an index below `length`"))

    def _swaps(self, a: Genome, b: Genome) -> list[bool]:
        a, b = tuple([a[gene] for gene in self._by_name]), tuple([b[gene] for gene in self._by_name])
        swaps = self.crossover(a, b, self.rng, expect=lambda got: len(got) == len(a), what="a bool for each gene")
        return [swaps[place] for place in self._places]


def warn_of_unknown_genes(settings: Mapping[str, Any], genes: Genes) -> None:
    """A misspelt gene would otherwise do nothing, silently."""
    for gene in Operator.chosen("mutation", settings).given["weights"] or {}:
        if gene not in genes.names:
            warn_caller(f"A mutation weight is ignored. {unknown('gene', gene, genes.names)}")
    for kind, name in (("selection", "ranked_round_robin"), ("survival", "test")):
        if kind in settings and settings[kind]["name"] == name:
            variable = Operator.chosen(kind, settings).given.get("var_name", "MatrixInstruction")
            if variable not in genes.values:
                warn_caller(f"{name} has one bucket only. {unknown('var_name', variable, genes.values)}")


def _all_members(result: Sequence[Any]) -> bool:
    return bool(result) and all(isinstance(member, Member) for member in result)


def _all_pairs(result: Sequence[Any]) -> bool:
    return all(len(pair) == 2 and isinstance(pair[0], Member) and isinstance(pair[1], Member) for pair in result)
