"""Which of a block's combinations gave a solution, judged by the values that Tensile derived from it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from gemmlab.formats.tensile.derivation import Derived, Fields, Fit, Instruction, Outcome, fit
from gemmlab.search.genes import Candidate, freeze, key
from gemmlab.search.space import SearchSpace

_MOST_READINGS = 200  # a solution that fits more combinations of alternatives says too little about the groups
_TILE = ("MatrixInstruction", "DepthU", "WorkGroup", "ThreadTile")


@dataclass
class Request:
    """What a block asked for, to get one solution."""

    values: Candidate = field(default_factory=dict)  # those that are certain
    unknown: list[str] = field(default_factory=list)
    objection: str = ""  # why the solution cannot have come from the block
    same: frozenset[str] = frozenset()  # the parameters that the solution has exactly as asked
    rivals: frozenset[str] = frozenset()  # those of which another request might have given it too


class Matcher:
    """Finds the request behind each solution of one block. It never walks the block's combinations."""

    def __init__(self, space: SearchSpace) -> None:
        self.space, self.asked = space, space.genes.values
        self._fits: dict[tuple[str, Outcome], dict[Hashable, Fit]] = {}
        self._places = [_places(group) for group in space.groups]

    def requests(self, solutions: Sequence[Fields]) -> list[Request]:
        outcomes = [self.outcomes(fields) for fields in solutions]
        ignored = self.overruled_throughout(outcomes)
        found = [self.request(each | dict.fromkeys(ignored, Outcome()), ignored) for each in outcomes]
        for index, fields in enumerate(solutions):
            if self.space.genes.encode(fields) is not None:  # a study's rows hold the request itself
                found[index] = Request(dict(fields), same=frozenset(fields))
        return _without_doubles(found)

    def outcomes(self, fields: Fields) -> dict[str, Outcome]:
        derived = Derived(fields, self.asked)
        return {name: derived.outcome(name) for name in self.asked}

    def fits(self, name: str, outcome: Outcome) -> dict[Hashable, Fit]:
        """The block's values that can have had this outcome."""
        if (name, outcome) not in self._fits:
            fits = {freeze(value): fit(name, value, outcome) for value in self.asked[name]}
            self._fits[name, outcome] = {value: each for value, each in fits.items() if each < Fit.DIFFERENT}
        return self._fits[name, outcome]

    def overruled_throughout(self, outcomes: list[dict[str, Outcome]]) -> list[str]:
        """Constants that no solution has. Another release of Tensile may overrule more than we know of."""
        constants = [name for name in self.space.parameters if len(self.asked[name]) == 1 and name not in _TILE]
        return [name for name in constants if not any(self.fits(name, each[name]) for each in outcomes)]

    def request(self, outcomes: dict[str, Outcome], ignored: Sequence[str]) -> Request:
        fits = {name: self.fits(name, outcome) for name, outcome in outcomes.items()}
        grouped: list[Candidate] = [{}]
        for number in reversed(range(len(self.space.groups))):  # a later group overrides an earlier one
            grouped = [entry | later for later in grouped for entry in self.alternatives(number, later, fits)]
            if not grouped:
                return Request(objection=f"it matches no alternative of group {number}")
        readings = [self.reading(values, fits, outcomes) for values in grouped[:_MOST_READINGS]]
        if not (possible := [reading for reading in readings if not reading.objection]):
            return readings[0]
        best = [one for one in possible if not any(one.same < other.same for other in possible)]
        doubtful = _differing(best) if len(grouped) <= _MOST_READINGS else set().union(*grouped)
        if all(fits[name][freeze(one.values[name])] is Fit.FORCED for one in best for name in doubtful & {*one.values}):
            doubtful = doubtful - set.intersection(*(set(one.values) for one in best))  # they merge into the first
        request = replace(best[0], rivals=best[0].rivals | _differing(possible))
        return _without(request, [*doubtful, *ignored])

    def alternatives(self, number: int, later: Candidate, fits: dict[str, dict[Hashable, Fit]]) -> list[Candidate]:
        group = self.space.groups[number]
        left = set(range(len(group)))
        for name, places in self._places[number].items():
            if name not in later:
                left &= set().union(*(places.get(value, ()) for value in (*fits[name], ...)))
        return [group[index] for index in sorted(left)]

    def reading(
        self, grouped: Candidate, fits: dict[str, dict[Hashable, Fit]], outcomes: dict[str, Outcome]
    ) -> Request:
        """The request, if the groups gave these values."""
        values, unknown, rivals = {}, [], set()
        for name, listed_values in self.space.parameters.items():
            if name in grouped:
                continue
            options = {freeze(value): value for value in listed_values if freeze(value) in fits[name]}
            if not options:
                return Request(objection=f"its {name} is {_shown(outcomes[name])}, which the block does not ask for")
            best = min(options, key=fits[name].__getitem__)  # of requests that merge, Tensile keeps the first
            if len(options) > 1:
                rivals.add(name)
            if len(options) > 1 and fits[name][best] is Fit.POSSIBLE:
                unknown.append(name)
            else:
                values[name] = options[best]
        values |= grouped
        same = frozenset(name for name, value in values.items() if fits[name][freeze(value)] is Fit.SAME)
        return Request(values, unknown, same=same, rivals=frozenset(rivals))


def _places(group: list[Candidate]) -> dict[str, dict[Hashable, set[int]]]:
    """The alternatives that have each value of each parameter. Those that lack the parameter are under `...`."""
    places: dict[str, dict[Hashable, set[int]]] = {name: {} for entry in group for name in entry}
    for index, entry in enumerate(group):
        for name, by_value in places.items():
            by_value.setdefault(freeze(entry.get(name, ...)), set()).add(index)
    return places


def _shown(outcome: Outcome) -> str:
    if not isinstance(stated := outcome.value, Instruction):
        return str(list(stated) if isinstance(stated, tuple) else stated)
    shape, _, _, tile = stated
    return "×".join(map(str, shape)) + (f" on a tile of {tile[0]}×{tile[1]}" if tile else "")


def _differing(requests: Sequence[Request]) -> set[str]:
    names = {name for request in requests for name in request.values}
    return {name for name in names if len({freeze(request.values.get(name, ...)) for request in requests}) > 1}


def _without(request: Request, names: Sequence[str]) -> Request:
    values = {name: value for name, value in request.values.items() if name not in names}
    return replace(request, values=values, unknown=sorted({*request.unknown, *names}))


def _without_doubles(requests: list[Request]) -> list[Request]:
    """One candidate gives one solution. Where several claim it, only one that has more of its values may keep it."""
    claims: dict[Hashable, list[Request]] = {}
    for request in requests:
        if not request.objection and not request.rivals.intersection(request.unknown):
            claims.setdefault(key(request.values), []).append(request)

    def settled(request: Request) -> Request:
        others = [other for other in claims.get(key(request.values), ()) if other is not request]
        if request.objection or all(other.same < request.same for other in others):
            return request
        if request.rivals:
            return _without(request, list(request.rivals))
        return Request(objection="it differs from another solution only in what the block does not vary")

    return list(map(settled, requests))
