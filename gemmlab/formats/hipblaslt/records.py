"""Lines of hipblaslt-bench values, kept as text until there are enough to convert by the column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.formats.dialect import split
from gemmlab.formats.hipblaslt.columns import (
    INDICES,
    PROBLEM_KEYS,
    RATES,
    TIMES,
    known_key,
    problem_columns,
    result_columns,
)
from gemmlab.formats.report import Report
from gemmlab.formats.sheet import Sheet, distinct, each, key_of, trimmed
from gemmlab.gemm.table import FIRST_CHOICE, KERNEL_NAME, SOLUTION_INDEX, WINNER

_TUPLE = re.compile(r"\([^()]*\)")
_SAMPLED = 3  # hipblaslt-perf's last names, each of which stands over sample_num values


class Layout:
    """A header. Its front columns name the problem and repeat for every solution; its tail holds the results."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.keys = names, [known_key(key_of(name)) for name in names]
        self.width = 1 + max(at for at, key in enumerate(self.keys) if key in PROBLEM_KEYS)
        self._m = self.keys.index("m")
        self._tail = len(names) - self.width
        self._front = "\n"  # the latest one

    def divide(self, line: str) -> tuple[str, str] | None:
        """The front and the tail of a plain line of values. The tail starts with its comma."""
        if line.startswith(self._front):
            tail = line[len(self._front) :]
            if tail.count(",") == self._tail and tail[:1] in "," and '"' not in tail:
                return self._front, tail
        if line.count(",") + 1 != len(self.names) or '"' in line or "[" in line or "\x1b" in line:
            return None
        cells = line.split(",", self._m + 1)
        if not cells[self._m].strip().isdigit() or ":" in cells[0]:
            return None
        self._front = line.rsplit(",", self._tail)[0]
        return self._front, line[len(self._front) :]

    def divide_slowly(self, line: str) -> list[tuple[str, str]]:
        """The same for tuples, quotes, padding and hipblaslt-perf's samples, each of which is a record."""
        line = _TUPLE.sub(lambda group: group[0].replace(",", ":"), line)
        rows = [cells := trimmed([cell.replace(",", ":") for cell in split(line)], len(self.names))]
        if "sample_num" in self.keys and len(cells) > len(self.names):
            samples, first = cells[self.keys.index("sample_num")].strip(), len(self.names) - _SAMPLED
            count = (len(cells) - first) // _SAMPLED
            if samples == str(count) and len(cells) == first + _SAMPLED * count:
                rows = [cells[:first] + cells[first + sample :: count] for sample in range(count)]
        if len(rows[0]) != len(self.names) or not re.match(r"\s*[-(\d]", rows[0][self._m]):
            return []
        return [(",".join(row[: self.width]), ",".join(["", *row[self.width :]])) for row in rows]


@dataclass(slots=True)
class Record:
    line: int
    layout: Layout
    front: str
    tail: str
    position: int | None
    device: str | None
    heuristic: bool
    winner: bool = False
    solution_index: float | None = None
    solution_name: str | None = None
    kernel_name: str | None = None

    def repeats(self, other: "Record") -> bool:
        if self.position is None or other.position is None:
            return self.tail.startswith(other.tail) and self.front.strip() == other.front.strip()
        return self.position == other.position and all(self.cell(key) == other.cell(key) for key in "mnk")

    def cell(self, *keys: str) -> str:
        cells = (self.front + self.tail).split(",")
        return next((cells[self.layout.keys.index(key)].strip() for key in keys if key in self.layout.keys), "")

    def stated_index(self) -> float | None:
        return float(index) if re.fullmatch(r"\d{1,15}", index := self.cell(*INDICES)) else None


def is_cut_short(record: Record) -> bool:
    """Whether the time at the end of the line is only the first digits of the time that its rate implies."""
    try:
        m, n, k, batch = (float(record.cell(key) or 1) for key in ("m", "n", "k", "batch_count"))
        implied, written = 2 * m * n * k * batch / float(record.cell(*RATES)) / 1e3, record.cell(*TIMES)
        wrong = not written or float(written) < 0.99 * implied
    except (ValueError, ZeroDivisionError):
        return False
    return record.layout.keys[-1] in TIMES and f"{implied:g}".startswith(written) and wrong


def to_frame(records: Sequence[Record], report: Report) -> pd.DataFrame:
    """Records in their order, whatever their headers."""
    layouts, places = distinct(map(attrgetter("layout"), records))
    if len(layouts) == 1:
        return _convert(layouts[0], records, report)
    frames = []
    for place, layout in enumerate(layouts):
        rows = np.flatnonzero(places == place)
        frame = _convert(layout, [records[row] for row in rows.tolist()], report)
        frames.append(frame.set_axis(rows[frame.index]))
    return pd.concat(frames).sort_index()


def _convert(layout: Layout, records: Sequence[Record], report: Report) -> pd.DataFrame:
    def field(name: str) -> Any:
        return np.fromiter(map(attrgetter(name), records), object, len(records))

    fronts, places = distinct(map(attrgetter("front"), records))
    problems = Sheet(layout.names[: layout.width], ",".join(fronts).split(","), range(len(fronts)), report)
    tails = "".join(map(attrgetter("tail"), records))
    results = Sheet(layout.names[layout.width :], tails.split(",")[1:], field("line"), report)
    columns = {name: values[places] for name, values in problem_columns(problems).items()}
    for row in np.flatnonzero(np.isin(places, list(problems.faults))).tolist():
        results.faults[row] = problems.faults[places[row]]
    # A result that stands among the problem's columns makes every front distinct, and is read from there.
    early = problems.others(PROBLEM_KEYS)
    if early:
        cells = np.hstack([problems.cells[:, list(early.values())][places], results.cells])
        faults, results = results.faults, Sheet([*early, *results.names], cells, results.lines, report)
        results.faults = faults
    columns |= result_columns(results)

    for name, attribute in (("solution", "solution_name"), (KERNEL_NAME, "kernel_name"), ("device", "device")):
        columns[name] = np.where(columns[name].astype(bool), columns[name], field(attribute))
    stated = columns[SOLUTION_INDEX]
    index = columns[SOLUTION_INDEX] = np.where(np.isnan(stated), field("solution_index").astype(float), stated)
    if "splitK" in columns or "wgm" in columns or pd.isna(columns["solution"]).any():
        tunables = [columns.get(name, [None] * len(records)) for name in ("splitK", "wgm")]
        indices = np.nan_to_num(index, nan=-1).tolist()
        columns["solution"] = each(_solution, columns["solution"], columns[KERNEL_NAME], indices, *tunables)

    chosen = "gcnarchname" in results or "winner_idx" in results  # these files list only winners
    position = results.numbers("winner_idx") if chosen else field("position").astype(float)
    unranked = np.isnan(position) & ~(stated > 0) & (not chosen)
    columns[WINNER] = field("winner").astype(bool) | chosen
    columns[FIRST_CHOICE] = ((position == 0) | unranked) & field("heuristic").astype(bool)
    whole = pd.array(np.where(np.abs(position) < 2**31, np.floor(position), np.nan), "Int64")
    return results.frame(columns | results.readings({"position": whole}))


def _solution(name: str | None, kernel: str | None, index: float, split_k: Any, wgm: Any) -> str | None:
    """A position identifies nothing beyond its own problem, so a record with no name and no index stays nameless."""
    base = name or (f"{index:.0f}" if index >= 0 else kernel)
    return base and base + (f" splitK={split_k}" if split_k else "") + (f" wgm={wgm}" if wgm else "")
