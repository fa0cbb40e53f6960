"""A search space: lists of values, groups of alternatives, and the rules that say which combinations are valid."""

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, Self

from gemmlab.checks import checked_count
from gemmlab.errors import GemmlabError, InputError, unknown
from gemmlab.gemm.table import RESERVED_COLUMNS
from gemmlab.search.genes import Candidate, Genes, Genome, as_json, freeze, from_json, key, plain
from gemmlab.text import counted

MAX_VALUES = 100_000  # in one list or group
EXHAUST_BELOW = 250_000  # combinations; sampling walks a smaller space to its end before it gives up
PATIENCE = 100_000  # invalid draws in a row after which sampling gives up on a larger one
ENUMERATE_BELOW = 100_000_000  # combinations; a larger space is walked in order only while it yields
_KEEP: Any = object()


@dataclass(frozen=True)
class Census:
    """How much of a space is valid, and what rejects the rest. Counts are scaled to the whole space."""

    size: int
    valid: int
    exact: bool
    rejected: dict[str, int]  # by rule, most first; a combination may break several
    examples: dict[str, str]  # one sentence for each rule
    unused: dict[str, list[Any]]  # values that no valid candidate was seen to have

    def __str__(self) -> str:
        rough = round(self.valid, 2 - len(str(self.valid)))  # a sample gives two figures at best
        valid = f"{self.valid:,} valid" if self.exact else f"about {rough:,} valid (estimated)"
        return f"{counted(self.size, 'combination')}, {valid}"


class SearchSpace:
    """Every combination of one value per parameter and one alternative per group.

    `valid(candidate)` says yes or no. `rules(candidate)` explains itself: it maps each broken rule's name to a
    sentence. A group's alternative overrides ordinary values, and a later group overrides an earlier one.
    """

    def __init__(
        self,
        parameters: Mapping[str, Sequence[Any]],
        valid: Callable[[Candidate], Any] | None = None,
        *,
        groups: Sequence[Sequence[Mapping[str, Any]]] = (),
        rules: Callable[[Candidate], Mapping[str, str]] | None = None,
        meanings: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError(f"parameters maps names to lists, such as {{'Tile': [16, 32]}}; got {parameters!r}.")
        for name, function in (("valid", valid), ("rules", rules)):
            if function is not None and not callable(function):
                raise InputError(f"{name} must be a function of a candidate, got {function!r}.")
        self.parameters = {
            _name(name): [plain(value, name) for value in _listed(values, f"Parameter {name!r}")]
            for name, values in parameters.items()
        }
        self.groups = [
            [_alternative(entry, index) for entry in _listed(group, f"Group {index}")]
            for index, group in enumerate(groups)
        ]
        self.valid, self.rules, self.meanings = valid, rules, dict(meanings or {})
        self.size: int = math.prod(map(len, [*self.parameters.values(), *self.groups]))
        self.genes = Genes(self.parameters, self.groups)

    def rejections(self, candidate: Candidate) -> dict[str, str]:
        """Each rule that the candidate breaks, with its sentence. Its values need not be in the lists."""
        try:
            broken = dict(self.rules(candidate)) if self.rules else {}
            if self.valid and not self.valid(candidate):
                broken["valid"] = "the space's valid function refuses it"
        except GemmlabError:
            raise
        except Exception as error:
            raise InputError(f"The space's validity function raised {error!r} on {candidate}.") from error
        return broken

    def is_valid(self, candidate: Candidate) -> bool:
        return not self.rejections(candidate)

    def __contains__(self, candidate: object) -> bool:
        """Whether the candidate is one of the combinations, and valid."""
        if not isinstance(candidate, Mapping) or (genome := self.genes.encode(candidate)) is None:
            return False
        return self.is_valid(self.genes.decode(genome))

    def __iter__(self) -> Iterator[Candidate]:
        """The distinct valid candidates, lazily, in Tensile's order: the first parameter fastest, groups slowest."""
        misses = 0
        for candidate in self._distinct(map(self.genes.at, range(self.genes.size))):
            misses = 0 if self.is_valid(candidate) else misses + 1
            if not misses:
                yield candidate
            elif misses > EXHAUST_BELOW and self.genes.size > ENUMERATE_BELOW:
                raise InputError(
                    f"Cannot walk this space in order: it has {self.size:,} combinations, and {EXHAUST_BELOW:,} in a "
                    "row were invalid. Narrow it, or sample it with the 'guided' or 'random' backend."
                )

    @property
    def is_small(self) -> bool:
        """Whether sampling looks at every combination before it gives up."""
        return self.genes.size <= EXHAUST_BELOW

    def sample(self, count: int, seed: int = 0) -> list[Candidate]:
        """Distinct valid candidates, drawn uniformly. Fewer than `count` if the space has no more."""
        count, seed = checked_count("count", count), checked_count("seed", seed)
        return [candidate for _, candidate in zip(range(count), self.shuffled(seed), strict=False)]

    def shuffled(self, seed: int | str = 0) -> Iterator[Candidate]:
        """The valid candidates, lazily, in random order. Raises InputError if there is none."""
        tally, misses = _Tally(), 0
        for candidate in self._distinct(self.genes.shuffled(random.Random(seed))):
            if tally.add(self.rejections(candidate)):
                misses = 0
                yield candidate
            elif (misses := misses + 1) >= PATIENCE and not self.is_small:
                break
        if not tally.valid:
            raise InputError(tally.nothing_valid(self.size, whole=self.is_small))

    def census(self, limit: int = 20_000, seed: int = 0) -> Census:
        """Count the valid candidates: exactly up to `limit` combinations, and from a sample of that many beyond."""
        limit = checked_count("limit", limit, least=1)
        drawn = list(itertools.islice(self.genes.shuffled(random.Random(seed)), limit))
        exact, tally = len(drawn) == self.genes.size, _Tally()
        survivors = [candidate for candidate in self._distinct(drawn) if tally.add(self.rejections(candidate))]
        return Census(
            size=self.size,
            valid=tally.valid * self.genes.size // len(drawn),
            exact=exact,
            rejected={rule: count * self.genes.size // len(drawn) for rule, count in tally.rejected.most_common()},
            examples=tally.examples,
            unused=self._unused(survivors, exact, limit),
        )

    def replace(
        self,
        parameters: Mapping[str, Sequence[Any]] | None = None,
        *,
        groups: Sequence[Sequence[Mapping[str, Any]]] = _KEEP,
        valid: Callable[[Candidate], Any] | None = _KEEP,
        rules: Callable[[Candidate], Mapping[str, str]] | None = _KEEP,
    ) -> Self:
        """A narrower or wider copy. Parameters that are named get new lists, and the others keep theirs."""
        return type(self)(
            self.parameters | dict(parameters or {}),
            self.valid if valid is _KEEP else valid,
            groups=self.groups if groups is _KEEP else groups,
            rules=self.rules if rules is _KEEP else rules,
            meanings=self.meanings,
        )

    def member(self, candidate: Candidate) -> Candidate:
        """A valid candidate as this space spells it. A parameter that has one value may be left out."""
        values = self.genes.values
        candidate = {name: listed[0] for name, listed in self.parameters.items() if len(values[name]) == 1} | candidate
        for name, value in candidate.items():
            if name not in values:
                raise InputError(unknown("parameter", name, values))
            if freeze(value) not in map(freeze, values[name]):
                raise InputError(f"{name}={value!r} is outside the space, which has {values[name]}. Widen it first.")
        if (genome := self.genes.encode(candidate)) is None:
            missing = [name for name in self.parameters if name not in candidate]
            cause = f"it lacks {', '.join(missing)}" if missing else "it matches no alternative of a group"
            raise InputError(f"The candidate is not in the space: {cause}.")
        candidate = self.genes.decode(genome)
        if broken := self.rejections(candidate):
            raise InputError(f"The candidate is not valid. {sentences(broken)}")
        return candidate

    def to_dict(self) -> dict[str, Any]:
        """The lists, as JSON. Functions cannot be stored: give them to `from_dict` again."""
        return as_json(plain({"parameters": self.parameters, "groups": self.groups}, "space"))

    @classmethod
    def from_dict(cls, lists: Mapping[str, Any], valid: Callable[[Candidate], Any] | None = None, **rest: Any) -> Self:
        for name in sorted(lists.keys() - {"parameters", "groups"}):
            raise InputError(unknown("key of a stored space", name, ["parameters", "groups"]))
        return cls(from_json(lists.get("parameters", {})), valid, groups=from_json(lists.get("groups", ())), **rest)

    def __repr__(self) -> str:
        groups = f", {len(self.groups)} groups" if self.groups else ""
        return f"<SearchSpace: {len(self.parameters)} parameters{groups}, {self.size:,} combinations>"

    def _distinct(self, genomes: Iterable[Genome]) -> Iterator[Candidate]:
        """Where a group overrides another gene, several genomes spell one candidate; only its own spelling counts."""
        for genome in genomes:
            candidate = self.genes.decode(genome)
            if not self.genes.overlap or self.genes.encode(candidate) == genome:
                yield candidate

    def _unused(self, survivors: list[Candidate], exact: bool, tries: int) -> dict[str, list[Any]]:
        used = {(name, freeze(value)) for candidate in survivors for name, value in candidate.items()}
        missing = [
            (gene, choice)
            for gene, choices in enumerate(self.genes.choices)
            for choice, settings in enumerate(choices)
            if not used.issuperset(key(settings))
        ]
        # A sample misses rare values, so each is also tried in candidates that are known to be valid.
        for host in [] if exact or not missing else survivors[: tries // len(missing)]:
            genome = self.genes.encode(host) or ()
            for gene, choice in missing:
                candidate = self.genes.decode((*genome[:gene], choice, *genome[gene + 1 :]))
                if not used.issuperset(key(self.genes.choices[gene][choice])) and self.is_valid(candidate):
                    used.update(key(candidate))
        unused = {
            name: [value for value in values if (name, freeze(value)) not in used]
            for name, values in self.genes.values.items()
        }
        return {name: values for name, values in unused.items() if values}


def genes(space: SearchSpace) -> dict[str, list[Any]]:
    """Each parameter's values, and each group's alternatives under `group_0` and so on."""
    return space.parameters | {f"group_{number}": group for number, group in enumerate(space.groups)}


class _Tally:
    """Valid and rejected candidates so far."""

    def __init__(self) -> None:
        self.tried = self.valid = 0
        self.rejected: Counter[str] = Counter()
        self.examples: dict[str, str] = {}

    def add(self, broken: Mapping[str, str]) -> bool:
        self.tried += 1
        self.valid += not broken
        for rule, sentence in broken.items():
            self.rejected[rule] += 1
            self.examples.setdefault(rule, sentence)
        return not broken

    def nothing_valid(self, size: int, whole: bool) -> str:
        among = f"its {self.tried:,}" if whole else f"{self.tried:,} drawn from its {size:,}"
        lines = [
            f"  {rule} rejected {n:,}, for example: {self.examples[rule]}" for rule, n in self.rejected.most_common()
        ]
        return "\n".join(
            [f"The space has no valid candidate among {among} combinations.", *lines, "Change the lists or the rules."]
        )


def _name(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise InputError(f"A parameter's name is text, got {name!r}.")
    if name in RESERVED_COLUMNS:
        raise InputError(f"{name!r} is a reserved column of the results table. Rename it, such as to 'param_{name}'.")
    return str(name)


def _listed(values: Any, what: str) -> list[Any]:
    if isinstance(values, Set):
        raise InputError(f"{what} is a set, whose order can change from run to run. Give a list.")
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
        raise InputError(f"{what} needs a list, such as [{values!r}].")
    listed = list(itertools.islice(values, MAX_VALUES + 1))
    if not 1 <= len(listed) <= MAX_VALUES:
        raise InputError(f"{what} has {'too many' if listed else 'no'} values. Give from 1 to {MAX_VALUES:,}.")
    return listed


def _alternative(entry: Any, group: int) -> Candidate:
    if not isinstance(entry, Mapping):
        raise InputError(f"Group {group} is a list of alternatives such as {{'Tile': 16}}, but holds {entry!r}.")
    return {_name(name): plain(value, name) for name, value in entry.items()}


def as_candidate(candidate: Any) -> Candidate:
    if not isinstance(candidate, Mapping):
        raise InputError(f"A candidate is a dict of parameter values, got {candidate!r}.")
    # A space of one checks the names and the values.
    return plain(SearchSpace({name: [value] for name, value in candidate.items()}).sample(1)[0], "candidate")


def sentences(broken: Mapping[str, str]) -> str:
    """The rules that a candidate breaks, for a message."""
    return " ".join(f"{rule}: {sentence.rstrip('.')}." for rule, sentence in broken.items())
