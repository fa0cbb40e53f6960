"""An index of a results table, for looking things up between two clicks, and its costs as text."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.analysis.cover import cover_of
from gemmlab.analysis.figures.canvas import short_number
from gemmlab.analysis.pareto import default_cost, undominated
from gemmlab.analysis.problems import labels, select
from gemmlab.analysis.scores import Flags, Floats, Ints, flags, score, sorted_within
from gemmlab.caching import cached_property
from gemmlab.errors import InputError, unknown
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.readings import parameter_columns, reading_columns
from gemmlab.gemm.table import (
    COST_COLUMNS,
    DEPTH_U,
    DERIVED_COLUMNS,
    EDGE_WASTE,
    FIRST_CHOICE,
    LDS_BYTES,
    SPLIT_K_BYTES,
    TILE_AREA,
    TILES,
    WORKGROUPS,
    disturbed_rows,
    impossible_rows,
    problem_of,
    records_of,
)
from gemmlab.search.genes import plain
from gemmlab.search.space import Candidate
from gemmlab.targets.external.replay import cell_value
from gemmlab.text import sized

RANK = "rank"  # stands in for a cost where a table has none
_FASTEST = 500


class Front(NamedTuple):
    """One problem's solutions, from the cheapest on."""

    entries: Ints
    x: Floats
    y: Floats
    on_front: Flags
    spread: Floats
    disturbed: Flags


class Regrets(NamedTuple):
    kernels: list[str]  # the chosen ones from the most sizes on, then the others from the least mean regret on
    chosen: int
    regret: Floats  # problems by kernels; NaN without a valid timing
    serving: Ints  # each problem's place among the chosen kernels, or -1
    cover: pd.DataFrame  # what `gl.cover` gives


def _values(column: pd.Series) -> list[Any]:
    """A column of plain whole numbers, as most are, needs no conversion."""
    return column.tolist() if column.dtype in (np.int32, np.int64) else list(map(cell_value, column.tolist()))


class ResultIndex:
    """Problems are numbered in order of appearance. An entry is one solution that solved one problem."""

    def __init__(self, table: pd.DataFrame, expected: Sequence[Problem | None] = ()) -> None:
        self.scores = score(table)
        self.table = self.scores.table
        records = records_of(self.scores.problems)
        self.problems = [problem_of(record) if record.keys() >= set("mnk") else None for record in records]
        self.devices = [str(record.get("device", "")) for record in records]
        self.bases = [str(record.get("basis", "")) for record in records]
        waiting = [problem for problem in expected if problem not in self.problems]
        self.problems += waiting
        self.labels = labels(self.scores.problems) if records else []
        if waiting:
            self.labels += labels(pd.DataFrame([problem.to_dict() if problem else {} for problem in waiting]))
        self.parameters = parameter_columns(table)
        self._edges = np.searchsorted(self.scores.problem, np.arange(len(self.problems) + 1))
        self._varying: dict[int, set[str]] = {}
        self._costs: dict[str, Floats] = {}
        self._regrets: dict[tuple[int, int], Regrets] = {}

    @property
    def names(self) -> np.ndarray:
        return self.scores.names

    @property
    def named(self) -> bool:
        return self.scores.named

    @property
    def has_rivals(self) -> bool:
        return self.scores.has_rivals

    @cached_property
    def disturbed(self) -> Flags:
        """Of every entry."""
        return disturbed_rows(self.table).to_numpy()[self.scores.row]

    def impossible(self, number: int) -> int:
        """How many of a problem's rows are left out for a rate above the device's peak."""
        return int(np.count_nonzero(self._impossible_problems == number))

    @cached_property
    def _impossible_problems(self) -> Ints:
        return self.scores.row_problem[impossible_rows(self.table).to_numpy()]

    def varying(self, number: int) -> set[str]:
        """The parameters in which a problem's fastest solutions differ."""
        if number not in self._varying:
            self._varying[number] = set(self.differing(self.entries(number)[:_FASTEST]))
        return self._varying[number]

    def differing(self, entries: Ints) -> dict[str, list[Any]]:
        """The parameters in which some entries differ, each with its value in every one of them."""
        rows = self.table.iloc[self.scores.row[entries]]
        columns = {name: _values(rows[name]) for name in self.parameters}
        return {name: cells for name, cells in columns.items() if len(set(cells)) > 1}

    @cached_property
    def costs(self) -> list[str]:
        """What a front can be drawn against: every number that varies, and the rank. The default comes first."""
        names = [*COST_COLUMNS, *DERIVED_COLUMNS, *reading_columns(self.table), *self.parameters]
        columns = {name: self.table[name].infer_objects() for name in names if name in self.table}
        numeric = {name: column for name, column in columns.items() if column.dtype.kind in "iuf" and column.count()}
        varying = [name for name, column in numeric.items() if column.min() < column.max()]
        default = default_cost(self.scores)
        return list(dict.fromkeys([default if default in varying else RANK, *varying, RANK]))

    def number(self, problem: Problem | str | int) -> int:
        """A problem's number, from itself, its label, a size such as "64x64x64", or the number."""
        if isinstance(problem, int):
            if problem not in range(len(self.problems)):
                raise InputError(f"There is no problem {problem}: there are {len(self.problems)}, numbered from 0.")
            return problem
        for known in (self.problems, self.labels):
            with suppress(ValueError):
                return known.index(problem)  # type: ignore[arg-type]
        return int(np.flatnonzero(select(self.scores.problems, problem))[0])

    def entries(self, number: int) -> Ints:
        """A problem's entries, fastest first."""
        return np.arange(self._edges[number], self._edges[number + 1])

    def entry(self, number: int, solution: str | None) -> int | None:
        entries = self.entries(number)
        return next(map(int, entries[self.names[entries] == solution]), None)

    def rows(self, number: int) -> pd.DataFrame:
        """A problem's rows, failures included."""
        return self.table[self.scores.row_problem == number]

    def outcome(self, number: int, solution: str | None) -> dict[str, Any]:
        """A solution's row on a problem: its failure if it had one. Empty if it has no row."""
        if not solution or "solution" not in self.table:
            return {}
        own = np.flatnonzero(self.scores.row_problem == number)
        records = records_of(self.table.iloc[own[(self.table["solution"].iloc[own] == solution).to_numpy(bool)]])
        return next((row for row in records if row.get("status", "ok") != "ok"), records[-1] if records else {})

    def record(self, entry: int) -> dict[str, Any]:
        return {
            name: cell for name, cell in self.table.iloc[self.scores.row[entry]].items() if pd.isna(cell) is not True
        }

    def candidate(self, entry: int) -> Candidate:
        record = self.record(entry)
        cells = {name: record[name] for name in self.parameters if name in record}
        return {name: plain(cell_value(c.item() if hasattr(c, "item") else c), name) for name, c in cells.items()}

    def unit(self, number: int) -> str:
        entries = self.entries(number)
        return "GFLOPS" if not len(entries) or self._gflops[entries[0]] > 0 else "calls/s"

    def first_choice(self, number: int) -> float | None:
        """The speed of what the library runs untuned, if the table says."""
        entries = self.entries(number)
        return next(map(float, self.scores.speed[entries[self._first_choices[entries]]]), None)

    @cached_property
    def _gflops(self) -> Floats:
        return self.scores.values("gflops")

    @cached_property
    def _first_choices(self) -> Flags:
        return flags(self.table, FIRST_CHOICE)[self.scores.row]

    def cost(self, name: str) -> Floats:
        """Of every entry."""
        if name not in self._costs:
            if name != RANK and name not in self.table:
                raise InputError(unknown("cost", name, self.costs))
            ranks = np.arange(len(self.scores.row)) - self._edges[self.scores.problem] + 1.0
            self._costs[name] = ranks if name == RANK else self.scores.cost(name)
        return self._costs[name]

    def front(self, number: int, against: str | int) -> Front:
        """Against a cost, where less is better, or against the speed on the problem of that number."""
        entries, scores = self.entries(number), self.scores
        if isinstance(against, str):
            x = price = self.cost(against)[entries]
        else:
            there = self.entries(against)
            speeds = pd.Series(scores.speed[there], index=scores.solution[there])
            x = speeds.reindex(scores.solution[entries]).to_numpy()
            price = -x
        known = np.flatnonzero(np.isfinite(x))
        order = known[sorted_within(np.zeros(len(known), np.intp), price[known])]
        y = scores.speed[entries[order]]
        on_front = undominated(np.zeros(len(order), np.intp), price[order], y)
        entries = entries[order]
        return Front(entries, x[order], y, on_front, np.nan_to_num(scores.noise[entries]), self.disturbed[entries])

    def regrets(self, kernels: int, most: int) -> Regrets:
        """The best few kernels, as `gl.cover` chooses them, beside the next best up to `most` in all."""
        if (kernels, most) not in self._regrets:
            self._regrets = {(kernels, most): self._chosen(kernels, most)}
        return self._regrets[kernels, most]

    def _chosen(self, kernels: int, most: int) -> Regrets:
        scores = self.scores
        cover, served = cover_of(scores, kernels)
        chosen = pd.Series(scores.solution[served[served >= 0]]).value_counts().index.to_numpy()
        worth = pd.Series(scores.relative).groupby(scores.solution).sum().drop(chosen)
        others = worth.sort_values(ascending=False, kind="stable").index[: max(most - len(chosen), 0)]
        column = pd.Index([*chosen, *others]).get_indexer(pd.Index(scores.solution))
        shown = column >= 0
        names = np.empty(len(chosen) + len(others), object)
        names[column[shown]] = self.names[shown]
        regret = np.full((len(self.problems), len(names)), np.nan)
        regret[scores.problem[shown], column[shown]] = 1 - scores.relative[shown]
        serving = np.full(len(self.problems), -1)
        serving[: len(served)] = np.append(column, -1)[served]
        return Regrets(names.tolist(), len(chosen), regret, serving, cover)


_CAPTIONS = {
    RANK: "rank by speed",
    LDS_BYTES: "LDS for one tile each of A and B (derived; less is better)",
    TILE_AREA: "elements in the macro tile (derived; less is better)",
    DEPTH_U: "DepthU (derived; less is better)",
    EDGE_WASTE: "share of the tiles outside the result (derived; less is better)",
    TILES: "tiles (derived; less is better)",
    WORKGROUPS: "workgroups (derived; less is better)",
    SPLIT_K_BYTES: "split-K workspace (derived; less is better)",
}


def cost_caption(name: str) -> str:
    return _CAPTIONS.get(name, f"{name} (less is better)")


def is_bytes(name: str) -> bool:
    return name.endswith("bytes")


def cost_text(name: str, value: float) -> str:
    if name == EDGE_WASTE:
        return f"{100 * value:.3g}%"
    if is_bytes(name) and value >= 0:
        return sized(value)
    return f"{value:,.0f}" if value % 1 == 0 and abs(value) < 1e5 else short_number(value)
