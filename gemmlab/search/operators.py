"""The genetic operators, by kind and name. An operator's options are its keyword-only arguments.

selection(members, count, rng) -> members      `members` are sorted, fittest first
pairing(parents, count, rng) -> pairs of parents
crossover(a, b, rng) -> a bool for each gene   true where the two genomes swap it
mutation(choice, length, rng) -> choice        another index into a list of `length` values
survival(old, new, size, rng) -> members
"""

import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from gemmlab.errors import InputError, unknown
from gemmlab.search.genes import Candidate, Genome, freeze


@dataclass(frozen=True, eq=False)
class Member:
    """A measured candidate in a population."""

    candidate: Candidate
    genome: Genome
    fitness: float  # from 0, for a failure, to 1
    row: int = -1  # its place in the search's history


Members = Sequence[Member]
Pairs = list[tuple[Member, Member]]


def fittest_first(members: Members) -> list[Member]:
    return sorted(members, key=lambda member: -member.fitness)


def tournament(members: Members, count: int, rng: Random, *, k: int = 2) -> list[Member]:
    return [members[min(rng.sample(range(len(members)), min(k, len(members))))] for _ in range(count)]


def rank(members: Members, count: int, rng: Random) -> list[Member]:
    return rng.choices(members, range(len(members), 0, -1), k=count)


def roulette_wheel(members: Members, count: int, rng: Random) -> list[Member]:
    weights = [member.fitness for member in members]
    return rng.choices(members, weights if any(weights) else None, k=count)


def beta(members: Members, count: int, rng: Random, *, a: float = 1.0, b: float = 2.5) -> list[Member]:
    return [members[min(int(rng.betavariate(a, b) * len(members)), len(members) - 1)] for _ in range(count)]


def truncation(members: Members, count: int, rng: Random, *, elite_ratio: float = 0.231579) -> list[Member]:
    return rng.choices(members[: max(1, int(len(members) * elite_ratio))], k=count)


def at_random(members: Members, count: int, rng: Random) -> list[Member]:
    return rng.choices(members, k=count)


def ranked_round_robin(
    members: Members, count: int, rng: Random, *, var_name: str = "MatrixInstruction", mode: str = "elite"
) -> list[Member]:
    """Give each value of one parameter its turn, so that no tile shape dies out before it is tuned."""
    if mode == "elite":
        return list(itertools.islice(itertools.cycle(_in_turns(members, var_name)), count))
    return [rank(bucket, 1, rng)[0] for bucket in itertools.islice(itertools.cycle(_buckets(members, var_name)), count)]


def _buckets(members: Members, name: str) -> list[list[Member]]:
    buckets: dict[Hashable, list[Member]] = {}
    for member in members:
        buckets.setdefault(freeze(member.candidate.get(name)), []).append(member)
    return list(buckets.values())


def _in_turns(members: Members, name: str) -> Iterator[Member]:
    """Every bucket's best, then every bucket's second best, and so on."""
    return (member for turn in itertools.zip_longest(*_buckets(members, name)) for member in turn if member)


def hamming(a: Genome, b: Genome) -> int:
    return sum(x != y for x, y in zip(a, b, strict=True))


def random_pairs(parents: Members, count: int, rng: Random) -> Pairs:
    total = math.comb(len(parents), 2)
    pairs = []
    for place in rng.sample(range(total), count) if count <= total else rng.choices(range(total), k=count):
        second = (1 + math.isqrt(1 + 8 * place)) // 2  # pairs are numbered along the rows of a triangle
        pairs.append((parents[place - math.comb(second, 2)], parents[second]))
    return pairs


def diverse_pairs(parents: Members, count: int, rng: Random) -> Pairs:
    pairs = list(itertools.combinations(parents, 2))
    return _weighted(pairs, [hamming(a.genome, b.genome) for a, b in pairs], count, rng)


def fit_pairs(parents: Members, count: int, rng: Random) -> Pairs:
    pairs = list(itertools.combinations(parents, 2))
    return _weighted(pairs, [a.fitness + b.fitness for a, b in pairs], count, rng)


def ranked_pairs(parents: Members, count: int, rng: Random) -> Pairs:
    pairs = sorted(itertools.combinations(parents, 2), key=lambda pair: pair[0].fitness + pair[1].fitness)
    return _weighted(pairs, range(1, len(pairs) + 1), count, rng)


def _weighted(pairs: Pairs, weights: Sequence[float], count: int, rng: Random) -> Pairs:
    """Draw without replacement when there are enough pairs: the first to finish a race of exponential clocks."""
    if sum(weight > 0 for weight in weights) < count:
        return rng.choices(pairs, weights if any(weights) else None, k=count)
    clocks = sorted((rng.expovariate(weight), index) for index, weight in enumerate(weights) if weight > 0)
    return [pairs[index] for _, index in clocks[:count]]


def ux(a: Genome, b: Genome, rng: Random) -> list[bool]:
    return [rng.random() < 0.5 for _ in a]


def hux(a: Genome, b: Genome, rng: Random) -> list[bool]:
    while True:
        swaps = [x != y and rng.random() < 0.5 for x, y in zip(a, b, strict=True)]
        if sum(swaps) >= hamming(a, b) // 2:
            return swaps


def spx(a: Genome, b: Genome, rng: Random) -> list[bool]:
    cut = rng.randrange(len(a))
    return [gene >= cut for gene in range(len(a))]


def tpx(a: Genome, b: Genome, rng: Random) -> list[bool]:
    start, stop = sorted(rng.sample(range(max(len(a), 2)), 2))
    return [start <= gene < stop for gene in range(len(a))]


def uniform(choice: int, length: int, rng: Random) -> int:
    return (choice + rng.randrange(1, length)) % length


def step(choice: int, length: int, rng: Random) -> int:
    return rng.choice([other for other in (choice - 1, choice + 1) if 0 <= other < length])


def nearby(choice: int, length: int, rng: Random) -> int:
    """Lists are usually in order, so the next value is the likeliest gain; a jump keeps the others in reach."""
    return (step if rng.random() < 0.5 else uniform)(choice, length, rng)


def fittest(old: Members, new: Members, size: int, rng: Random) -> list[Member]:
    return fittest_first([*old, *new])[:size]


def current(old: Members, new: Members, size: int, rng: Random) -> list[Member]:
    return list(new)


def round_robin(
    old: Members, new: Members, size: int, rng: Random, *, var_name: str = "MatrixInstruction"
) -> list[Member]:
    return list(itertools.islice(_in_turns(fittest_first([*old, *new]), var_name), size))


OPERATORS: dict[str, dict[str, Callable[..., Any]]] = {
    "selection": {
        "tournament": tournament,
        "rank": rank,
        "roulette_wheel": roulette_wheel,
        "beta": beta,
        "truncation": truncation,
        "random": at_random,
        "ranked_round_robin": ranked_round_robin,
    },
    "pairing": {"random": random_pairs, "diverse": diverse_pairs, "fitness": fit_pairs, "rank": ranked_pairs},
    "crossover": {"ux": ux, "hux": hux, "spx": spx, "tpx": tpx},
    "mutation": {"nearby": nearby, "uniform": uniform, "step": step},
    "survival": {"fitness": fittest, "current": current, "test": round_robin},
}
_TAKEN = {kind: {*names, "name", "common", "prob", "weights"} for kind, names in OPERATORS.items()}


def register_operator(kind: str, name: str, operator: Callable[..., Any]) -> None:
    """Add an operator, to be chosen by name like ours. It must take all its randomness from `rng`."""
    if kind not in OPERATORS:
        raise InputError(unknown("kind of operator", kind, OPERATORS))
    if not isinstance(name, str) or not name or name in _TAKEN[kind]:
        raise InputError(f"A {kind} operator cannot be called {name!r}. Choose a name of your own.")
    if not callable(operator):
        raise InputError(f"A {kind} operator is a function, got {operator!r}.")
    OPERATORS[kind][name] = operator


def options(operator: Callable[..., Any]) -> list[str]:
    return [name for name, p in inspect.signature(operator).parameters.items() if p.kind is p.KEYWORD_ONLY]
