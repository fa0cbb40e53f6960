"""The join of measured solutions to the config that asked for them. What is not certain stays empty."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.assemble import stack, tidy
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import tuple_of
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.derivation import Fields, named_fields
from gemmlab.formats.tensile.matching import Matcher, Request
from gemmlab.formats.tensile.names import fork_parameters
from gemmlab.formats.tensile.results import explain_by_asserts, explain_unvalidated
from gemmlab.gemm.readings import declare_readings, parameter_columns, reading_columns
from gemmlab.gemm.table import CONFIG_BLOCK, SOURCE_FILE, records_of
from gemmlab.search.genes import Candidate, freeze
from gemmlab.search.space import SearchSpace
from gemmlab.text import counted, listed

_MOSTLY = 0.9  # blocks that could have made this share of a file's solutions are told apart by other signs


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
    unjoined = [(name, request.objection) for name, (search, request) in zip(names, owners, strict=True) if not search]
    for name, objection in unjoined:
        report.note(f"{name} is not joined: {objection}.")
    if unjoined:
        report.note(
            f"{len(unjoined):,} of {counted(len(names), 'solution')} cannot be joined to the config, and have no "
            f"fork parameters. The first is {unjoined[0][0]}: {unjoined[0][1]}.",
            warn=True,
        )
    gaps = Counter(name for search, request in owners if search for name in request.unknown)
    if gaps:
        words = listed([f"{name} ({counted(count, 'solution')})" for name, count in gaps.most_common()])
        report.note(f"the results do not tell which value of {words} was asked for. Those cells are empty.", warn=True)
