"""The join of measured solutions to the config that asked for them. What is not certain stays empty."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.assemble import stack, tidy
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import tuple_of
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.derivation import Derived, Fit, Instruction, Outcome, fit, named_fields
from gemmlab.formats.tensile.names import fork_parameters
from gemmlab.formats.tensile.results import explain_by_asserts, explain_unvalidated
from gemmlab.gemm.readings import declare_readings, parameter_columns, reading_columns
from gemmlab.gemm.table import CONFIG_BLOCK, SOURCE_FILE, records_of
from gemmlab.search.genes import Candidate, freeze, key
from gemmlab.search.space import SearchSpace
from gemmlab.text import counted, listed

Fields = Mapping[str, Any]  # a solution's values, as Tensile derived them
_MOST_READINGS = 200  # a solution that fits more combinations of alternatives says too little about the groups
_MOSTLY = 0.9  # blocks that could have made this share of a file's solutions are told apart by other signs
_TILE = ("MatrixInstruction", "DepthU", "WorkGroup", "ThreadTile")


def answers(candidates: Sequence[Candidate], solutions: Sequence[Fields]) -> list[int | None]:
    """For each candidate that Tensile did not reject, the place of its solution, or None where that is in doubt.

    Solutions keep the order of the candidates. One that equals an earlier solution is merged into it.
    """
    if len(candidates) == len(solutions):
        return list(range(len(solutions)))
    fits = [[_fit_of(candidate, fields) for fields in solutions] for candidate in candidates]
    earliest, latest = _makers(fits, range(len(solutions)), 1), _makers(fits, range(len(solutions))[::-1], -1)
    made = {maker: place for place, maker in earliest.items() if latest.get(place) == maker}
    found: list[int | None] = []
    for index, row in enumerate(fits):
        possible = [place for place, maker in earliest.items() if maker <= index and row[place] < Fit.DIFFERENT]
        certain = [place for place in possible if row[place] <= Fit.FORCED]
        options = [made[index]] if index in made else certain or possible
        found.append(options[0] if len(options) == 1 else None)
    return found


def _fit_of(candidate: Candidate, fields: Fields) -> Fit:
    derived, worst = Derived(fields, {name: [value] for name, value in candidate.items()}), Fit.SAME
    for name, value in candidate.items():
        if (worst := max(worst, fit(name, value, derived.outcome(name)))) is Fit.DIFFERENT:
            break
    return worst


def _makers(fits: list[list[Fit]], places: range, step: int) -> dict[int, int]:
    """The first candidate, from one end, that can have made each solution in turn."""
    makers, waiting = {}, list(range(len(fits))[::step])
    for place in places:
        maker = next((index for index in waiting if fits[index][place] < Fit.DIFFERENT), None)
        if maker is not None:
            makers[place], waiting = maker, waiting[waiting.index(maker) + 1 :]
    return makers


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


# A table's rows


def with_blocks(table: pd.DataFrame, searches: Sequence[Search]) -> pd.DataFrame:
    """A table that was read without its config, joined to it now. One that was joined stays as it is."""
    if CONFIG_BLOCK in table:
        return table
    report = Report("The table", readings=dict.fromkeys(reading_columns(table)))
    files = table.groupby(SOURCE_FILE, dropna=False, sort=False) if SOURCE_FILE in table else [(None, table)]
    table = stack([joined(rows, searches, report) for _, rows in files] if len(table) else [table])
    declare_readings(table, report.readings)
    table.attrs["warnings"] = tuple(note for note, warn in report.notes.items() if warn)
    return table if CONFIG_BLOCK in table else table.assign(**{CONFIG_BLOCK: np.nan})


def rows_of(table: pd.DataFrame, search: Search) -> pd.DataFrame:
    """The rows of one block, with its fork parameters alone."""
    table = with_blocks(table, [search])
    others = [name for name in parameter_columns(table) if name not in search.space.genes.values]
    rows = table[table[CONFIG_BLOCK].isin([search.number])].drop(columns=others)
    return rows.drop(columns=[name for name in search.space.genes.values if name in rows and rows[name].isna().all()])


def listed_values(record: Mapping[str, Any], space: SearchSpace) -> Candidate:
    """A row's cells for the space's parameters, frozen."""
    lists = space.genes.values
    return {name: freeze(_value(cell, lists[name])) for name, cell in record.items() if name in lists}


def _value(cell: Any, listed: Sequence[Any]) -> Any:
    """A CSV holds a list or a mapping as text."""
    if not isinstance(cell, str):
        return cell
    mappings = {str(freeze(value)): freeze(value) for value in listed if isinstance(value, dict)}
    return tuple_of(cell) or mappings.get(cell, cell)


def joined(
    table: pd.DataFrame,
    searches: Sequence[Search],
    report: Report,
    *,
    stated: Mapping[str, Fields] | None = None,
    place: int | None = None,
) -> pd.DataFrame:
    """One file's table, with the config's fork parameters in place of its own.

    `stated` has each solution's values from the solutions YAML. `place` is the NN in the file's name.
    """
    own = [name for name in parameter_columns(table) if name not in report.readings]
    about = table.filter(["solution", "dtype", "trans", "epilogue", *own])
    numbers = about.groupby(list(about.columns), dropna=False, sort=False).ngroup().to_numpy()
    records = records_of(about.iloc[np.unique(numbers, return_index=True)[1]])
    sizes = set(table.reindex(columns=["m", "n", "k", "batch"]).drop_duplicates().itertuples(index=False))
    owners = _owners(searches, [_Solution(record, own, stated or {}) for record in records], sizes, place)
    _report([str(record.get("solution")) for record in records], owners, report)

    cells = pd.DataFrame([_cells(search, request) for search, request in owners], dtype=object).take(numbers)
    asked = {name for search in searches for name in search.space.genes.values}
    derived = [name for name in own if name not in asked and table[name].nunique() > 1]
    report.readings.update(dict.fromkeys(derived))
    table = table.drop(columns=[name for name in own if name not in derived]).reset_index(drop=True)
    for name, column in cells.reset_index(drop=True).items():
        table[name] = column.where(column.notna(), table[name]) if name in table else column
    if searches[0].global_parameters.get("NumElementsToValidate") == 0:
        explain_unvalidated(table)
    explain_by_asserts(table, table)
    return tidy(table, [*report.readings, *reading_columns(table)])


@dataclass
class _Solution:
    record: dict[str, Any]  # its cells in the table
    parameters: list[str]
    stated: Mapping[str, Fields]

    @property
    def name(self) -> str:
        return str(self.record.get("solution"))

    def fields(self, search: Search) -> Fields:
        if self.name in self.stated:
            return self.stated[self.name]
        cells = {name: self.record[name] for name in self.parameters if name in self.record}
        cells = {name: _value(cell, search.space.genes.values.get(name, ())) for name, cell in cells.items()}
        if search.space.genes.encode(cells) is not None:
            return cells
        decoded = fork_parameters(self.name)
        beyond_the_name = {name: cell for name, cell in cells.items() if decoded.get(name) != cell}
        return named_fields(self.name, search.space.genes.values) | beyond_the_name

    def may_be_of(self, search: Search) -> bool:
        kind = {"dtype": search.kind.dtype, "trans": search.kind.trans}
        return all(self.record.get(name, value) == value for name, value in kind.items())


Owner = tuple[Search | None, Request]


def _owners(searches: Sequence[Search], solutions: list[_Solution], sizes: set[Any], place: int | None) -> list[Owner]:
    """Each solution's block. Of several that could have made it, the one that is most like the whole file did."""
    claims, unbeatable = [], False
    for search in sorted(searches, key=lambda search: search.place[1] - 1 != place):
        in_place = search.place[1] - 1 == place
        if unbeatable and not in_place:  # an export has hundreds of blocks, and a file for each
            break
        if requests := _requests(search, solutions):
            count = sum(not request.objection for request in requests.values())
            features = "+".join(search.kind.features) or None
            alike = sum(solutions[index].record.get("epilogue") == features for index in requests)
            own_sizes = {(problem.m, problem.n, problem.k, problem.batch) for problem in search.problems}
            shared = len(sizes & own_sizes) / max(len(sizes | own_sizes), 1)
            # Two entries of one type write to the same files, and the later one's results remain.
            likeness = (alike, shared, in_place, count, search.number)
            unbeatable |= in_place and count == alike == len(solutions) and shared == 1
            claims.append(((min(count, _MOSTLY * len(requests)), *likeness), search, requests))
    claims.sort(key=lambda claim: claim[0], reverse=True)
    owners: list[Owner] = [(None, Request(objection="no block has its types and transposes"))] * len(solutions)
    for _, _, requests in reversed(claims):
        for index, request in requests.items():
            owners[index] = (None, request)
    for _, search, requests in reversed(claims if place is None else claims[:1]):
        for index, request in requests.items():
            if not request.objection:
                owners[index] = (search, request)
    return owners


def _requests(search: Search, solutions: list[_Solution]) -> dict[int, Request]:
    """By their place, for the solutions that have the block's type."""
    found, fields = dict[int, Request](), dict[int, Fields]()
    for index, solution in enumerate(solutions):
        if solution.name in search.custom_kernels:
            found[index] = Request()
        elif solution.may_be_of(search):
            fields[index] = solution.fields(search)
            if not fields[index].keys() & {*search.space.genes.values, "MacroTile0"}:
                found[index] = Request(objection="neither its name nor a solutions YAML gives its parameters")
                del fields[index]
    return found | dict(zip(fields, Matcher(search.space).requests(list(fields.values())), strict=True))


def _cells(search: Search | None, request: Request) -> dict[str, Any]:
    if search is None:
        return {}
    kind = search.kind
    problem = {"dtype": kind.dtype, "trans": kind.trans, "epilogue": "+".join(kind.features) or None}
    values = {name: freeze(value) for name, value in request.values.items()}
    return problem | {CONFIG_BLOCK: search.number} | values


def _report(names: list[str], owners: list[Owner], report: Report) -> None:
    strangers = [(name, request.objection) for name, (search, request) in zip(names, owners, strict=True) if not search]
    for name, objection in strangers:
        report.note(f"{name} is not joined: {objection}.")
    if strangers:
        report.note(
            f"{len(strangers):,} of {counted(len(names), 'solution')} cannot be joined to the config, and have no "
            f"fork parameters. The first is {strangers[0][0]}: {strangers[0][1]}.",
            warn=True,
        )
    gaps = Counter(name for search, request in owners if search for name in request.unknown)
    if gaps:
        words = listed([f"{name} ({counted(count, 'solution')})" for name, count in gaps.most_common()])
        report.note(f"the results do not tell which value of {words} was asked for. Those cells are empty.", warn=True)
