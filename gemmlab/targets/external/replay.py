"""A recorded sweep as a target, for trying searches without the device that it was measured on."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any

import pandas as pd

from gemmlab.errors import InputError, UnsupportedError, unknown
from gemmlab.formats.sheet import tuple_of
from gemmlab.formats.tensile.config import Search
from gemmlab.formats.tensile.join import rows_of
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import (
    CONFIG_BLOCK,
    COST_COLUMNS,
    FAULTS,
    LISTING_FILE,
    disturbed_rows,
    impossible_rows,
    problem_key,
    problems_of,
    solution_names,
)
from gemmlab.search.genes import Candidate, freeze, plain
from gemmlab.search.space import EXHAUST_BELOW, MAX_VALUES, SearchSpace
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.rules import TargetRules

RECORDED = "Recorded"  # the parameter that holds a solution's name, where its other parameters do not tell it apart
_SPARSEST = 1000  # combinations for each recorded one; beyond that, crossing two of them hardly ever gives a third
_NOT_RECORDED = {"recorded": "the table has no measurement of this combination"}

Values = tuple[Hashable, ...]  # a candidate, in the order of the parameters
Record = dict[str, Any]


class ReplayTarget(Target):
    """Looks each candidate up in a results table. One that the table lacks is invalid.

    Repeats give their median, and any recorded fault counts. A table of several devices needs `device`.
    """

    name = "replay"

    def __init__(self, table: pd.DataFrame, *, device: str | None = None) -> None:
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"ReplayTarget takes a results table, as gl.read_bench gives; got {type(table).__name__}.")
        if not table.columns.is_unique or not {"gflops", "us"} & set(table.columns):
            raise InputError("The table needs a `gflops` or a `us` column, and no column twice.")
        parameters = [str(name) for name in parameter_columns(table)]
        table, self._device = _one_device(table.rename(columns=str), device)
        self._whole = table
        if CONFIG_BLOCK in table:  # a solution that is not one of the config's candidates cannot be proposed
            table = table[table[CONFIG_BLOCK].notna() & (table[parameters].notna().any(axis=1) | (not parameters))]
        if "status" in table:
            table = table[table["status"].isin(("ok", *FAULTS))]
        table = table[~impossible_rows(table).to_numpy()]
        if table.empty:
            raise InputError("The table has no measurement to replay.")
        self.basis = _one_basis(table)
        table = table.reset_index(drop=True)
        sweeps = _by_problem(table)
        self._names, self._values = _candidates(table, parameters, sweeps)
        self._index = _index(sweeps, self._values)
        self._table = table.drop(columns=parameters).assign(disturbed=disturbed_rows(table))
        self._records: list[Record] = []
        self._lists = {
            name: _ordered(set(column))
            for name, column in zip(self._names, zip(*self._values, strict=True), strict=True)
        }
        solutions = solution_names(table).tolist() if "solution" in table else []
        self._solutions = {v: name for v, name in reversed(list(zip(self._values, solutions, strict=False))) if name}
        self._known = {name for name in ("batch", "dtype", "trans") if name in table and table[name].notna().any()}
        self._matches: dict[Problem, dict[Values, list[int]]] = {}

    @property
    def device(self) -> str:
        return self._device

    @property
    def problems(self) -> list[Problem]:
        """The table's problems. A table without sizes has none, and stands for any one problem."""
        return [problem for problem in self._index if problem]

    def for_block(self, search: Search) -> "ReplayTarget":
        """The block's own rows, with the config's values as their parameters."""
        table = rows_of(self._whole, search)
        if table.empty:
            raise UnsupportedError(f"The table has no solution of block {search.number} ({search.title}).")
        return ReplayTarget(table, device=self._device)

    def listing_file(self, candidate: Candidate) -> str | None:
        if LISTING_FILE not in self._table:
            return None
        values = self._values_of(candidate)
        path = self._table[LISTING_FILE].iloc[self._values.index(values)] if values in self._values else None
        return path if isinstance(path, str) else ""

    def optimum(self, problem: Problem) -> float | None:
        """The best GFLOPS on record: what a perfect search would find."""
        return max(self.scores(problem), default=None) or None

    def scores(self, problem: Problem) -> list[float]:
        """Each recorded candidate's GFLOPS, with 0 for a fault."""
        return [self._replay(problem, rows).gflops or 0.0 for rows in self._sweep(problem).values()]

    def parameters(self) -> Mapping[str, Any]:
        return {name: plain(values[0], name) for name, values in self._lists.items()}

    def space(self, problems: Sequence[Problem] | None = None) -> SearchSpace:
        sweeps = [self._sweep(problem) for problem in problems] if problems else list(self._index.values())
        recorded = dict.fromkeys(values for sweep in sweeps for values in sweep)
        columns = zip(self._names, zip(*recorded, strict=True), strict=True)
        lists = {name: _ordered(set(column)) for name, column in columns}
        rules = TargetRules(self, list(problems or self.problems))
        size = math.prod(map(len, lists.values()))
        sparse = size > _SPARSEST * len(recorded) and size > EXHAUST_BELOW // 100
        if len(lists) > 1 and len(recorded) <= MAX_VALUES and (sparse or RECORDED in lists):
            return SearchSpace({}, groups=[[dict(zip(self._names, v, strict=True)) for v in recorded]], rules=rules)
        return SearchSpace(lists, rules=rules)

    def require(self, problem: Problem) -> None:
        self._sweep(problem)

    def rejections(self, problem: Problem, candidate: Candidate) -> dict[str, str]:
        return {} if self._values_of(candidate) in self._sweep(problem) else dict(_NOT_RECORDED)

    def solution(self, candidate: Candidate) -> str:
        name = self._solutions.get(self._values_of(candidate))
        return super().solution(candidate) if name is None or pd.isna(name) else str(name)

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        for job in jobs:
            rows = self._sweep(job.problem).get(self._values_of(job.candidate))
            yield self._replay(job.problem, rows) if rows else Measurement("skipped", note=_NOT_RECORDED["recorded"])

    def __repr__(self) -> str:
        return f"<ReplayTarget: {len(self._table):,} rows {self.basis} on {self.device}>"

    def _values_of(self, candidate: Candidate) -> Values:
        for name in self._names if len(candidate) < len(self._names) else ():
            if name not in candidate and len(self._lists[name]) > 1 and None not in self._lists[name]:
                raise InputError(f"The table varies {name!r}, so the space needs it too. Narrow target.space().")
        return tuple([freeze(candidate.get(name, None if None in v else v[0])) for name, v in self._lists.items()])

    def _sweep(self, problem: Problem) -> dict[Values, list[int]]:
        """The problem's own rows, or those of the only recorded problem that it could mean."""
        if problem not in self._matches:
            asked = problem.to_dict().items()
            given = {name: v for name, v in asked if name not in {"batch", "dtype", "trans"} - self._known}
            fits = [problem] if problem in self._index else [p for p in self.problems if _fits(p, given)]
            if len(fits) != 1 and list(self._index) != [None]:
                cause = f"has {len(fits)} problems like {problem}" if fits else f"has no {problem}"
                raise UnsupportedError(f"The table {cause}. Take problems from target.problems.")
            self._matches[problem] = self._index[fits[0] if fits else None]
        return self._matches[problem]

    def _replay(self, problem: Problem, rows: Sequence[int]) -> Measurement:
        self._records = self._records or self._table.to_dict("records")
        records = [self._records[row] for row in rows]
        costs = {name: cost for name in COST_COLUMNS if (cost := _median(records, name)) is not None}
        for record in records:
            if record.get("status") in FAULTS:
                note = record.get("note")
                return Measurement(record["status"], costs=costs, note=note if isinstance(note, str) else "")
        records = [record for record in records if not record["disturbed"]] or records
        gflops, us = _median(records, "gflops"), _median(records, "us")
        if gflops and gflops > 0:
            us = us if us and len(records) == 1 else problem.flops / gflops / 1e3
        elif us and us > 0:
            gflops = problem.flops / us / 1e3
        else:
            return Measurement("failed", costs=costs, note="the table has no timing for it")
        return Measurement("ok", gflops, us, _median(records, "spread"), costs)


def _one_device(table: pd.DataFrame, device: str | None) -> tuple[pd.DataFrame, str]:
    if "device" not in table:
        return table, device or "replay"
    labels = table["device"].astype(object).fillna("").astype(str).replace("", "replay")
    devices = list(labels.unique())
    if device is None and len(devices) > 1:
        raise InputError(f"The table mixes devices, which cannot be ranked together. Pass device=, one of: {devices}.")
    if device is not None and device not in devices:
        raise InputError(unknown("device", device, devices))
    device = device or next(iter(devices), "replay")
    return table[labels == device], device


def _one_basis(table: pd.DataFrame) -> str:
    bases = list(table["basis"].dropna().unique()) if "basis" in table else []
    if len(bases) > 1:
        raise InputError("The table mixes measured and modelled rows. Keep one kind: table[table.basis == 'measured'].")
    return str(bases[0]) if bases else "measured"


def _by_problem(table: pd.DataFrame) -> dict[Problem | None, list[int]]:
    columns = [name for name in problem_key(table) if name != "device"]
    groups = table.groupby(columns, dropna=False, sort=False, observed=True).ngroup() if columns else 0
    sweeps: dict[Problem | None, list[int]] = {}
    for _, rows in table.groupby(pd.Series(groups, index=table.index), sort=False):
        problem = next(iter(problems_of(rows[:1])), None) if set("mnk") <= set(table.columns) else None
        if problem in sweeps:
            differing = [name for name in columns if table.loc[[rows.index[0], sweeps[problem][0]], name].nunique() > 1]
            raise InputError(
                f"The table has several sweeps of {problem or 'no size'}. "
                f"Keep the rows with one {' and '.join(differing or columns)}."
            )
        sweeps[problem] = rows.index.tolist()
    return sweeps


def _candidates(
    table: pd.DataFrame, parameters: list[str], sweeps: Mapping[Problem | None, list[int]]
) -> tuple[list[str], list[Values]]:
    """The parameters' names and each row's values."""
    columns = {name: list(map(cell_value, table[name].tolist())) for name in parameters}
    if "solution" in table:
        names = [None if pd.isna(name) else freeze(name) for name in solution_names(table).tolist()]
        rows = list(zip(*columns.values(), strict=True)) if columns else [()] * len(table)
        shared = (len({(rows[i], names[i]) for i in at}) > len({rows[i] for i in at}) for at in sweeps.values())
        if not columns or any(shared):
            columns[RECORDED] = names
    if not columns:
        raise InputError("The table has neither parameter columns nor a `solution` column, so nothing can be searched.")
    return list(columns), list(zip(*columns.values(), strict=True))


def _index(sweeps: Mapping[Problem | None, list[int]], values: list[Values]) -> dict[Any, dict[Values, list[int]]]:
    index: dict[Problem | None, dict[Values, list[int]]] = {problem: {} for problem in sweeps}
    for problem, rows in sweeps.items():
        for row in rows:
            index[problem].setdefault(values[row], []).append(row)
    return index


def cell_value(cell: Any) -> Hashable:
    """A column with gaps holds its whole numbers as floats. A gap is the value None. A CSV holds lists as text."""
    if isinstance(cell, str):
        return tuple_of(cell) or cell
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell if math.isfinite(cell) else None
    return None if cell is pd.NA or cell is pd.NaT else freeze(cell)


def _ordered(values: set[Any]) -> list[Any]:
    """Neighbours in a list should be alike, since searches move along it."""
    try:
        return [None, *sorted(values - {None})] if None in values else sorted(values)
    except TypeError:
        return sorted(values, key=repr)


def _fits(recorded: Problem, given: Mapping[str, Any]) -> bool:
    return all(getattr(recorded, name) in (value, None) for name, value in given.items())


def _median(records: Sequence[Record], column: str) -> float | None:
    known = [v for record in records if isinstance(v := record.get(column), int | float) and math.isfinite(v)]
    return median(known) if known else None
