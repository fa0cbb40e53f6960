"""The results CSV that a user's benchmark hands back. A search acts on every cell, so each one must be there."""

import math
import re
from collections.abc import Sequence
from typing import Any

from gemmlab.errors import FormatError
from gemmlab.files import name_of, read_text
from gemmlab.formats.source import decimal_mark, delimiter_of, is_plain, respell, split
from gemmlab.gemm.problem import Problem

_MAX_BYTES = 256 << 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)

Line = tuple[int, list[str]]  # its number in the file, and its cells


def read_scores(source: Any, problems: Sequence[Problem], wanted: Sequence[tuple[Problem, str]]) -> list[float]:
    """The cell for each wanted problem and solution: GFLOPS, 0 for skipped, or -1 for failed validation."""
    name = name_of(source).replace("<stream>", "The results CSV")
    sheet = _Sheet(name, read_text(source, limit=_MAX_BYTES), {solution for _, solution in wanted})
    rows = dict(zip(problems, sheet.rows_for(problems), strict=True))
    return [sheet.score(rows[problem], problem, solution) for problem, solution in wanted]


class _Sheet:
    def __init__(self, name: str, text: str, solutions: set[str]) -> None:
        self.name = name
        lines = self._lines(text)
        if not lines:
            raise FormatError(f"{name} is empty. It needs a column for each solution and a row for each problem.")
        known = {solution.lower() for solution in solutions} | {"sizei"}
        start = next((at for at, (_, cells) in enumerate(lines) if known & set(map(str.lower, cells))), 0)
        self.header, self.rows = [cell.lower() for cell in lines[start][1]], lines[start + 1 :]
        self.rows = [row for row in self.rows if list(map(str.lower, row[1])) != self.header]
        self.columns = {heading: index for index, heading in enumerate(self.header)}
        if "gflopspercu" in self.columns:
            raise FormatError(f"{name} gives GFLOPS per compute unit. Set PerformanceMetric to DeviceEfficiency.")
        for solution in sorted(solutions):
            if (count := self.header.count(solution.lower())) != 1:
                raise FormatError(
                    f"{name} has {count or 'no'} column{'s' * (count > 1)} {solution!r}. "
                    "It needs one for each solution that it was given, headed by its name."
                )
        for number, cells in self.rows:
            if any(cells[len(self.header) :]):
                raise FormatError(f"{name}, line {number}, has more cells than its header. Write decimals as 1.5.")

    def rows_for(self, problems: Sequence[Problem]) -> list[Line]:
        """Rows are matched by size where the file has sizes, and otherwise by order."""
        sizes = [name for name in ("sizei", "sizej", "sizek", "sizel") if name in self.columns]
        waiting: dict[tuple[float, ...], list[Line]] = {}
        for row in self.rows:
            waiting.setdefault(tuple(self._number(row, name) for name in sizes), []).append(row)
        found = []
        for index, problem in enumerate(problems):
            size = (problem.m, problem.n, *((problem.batch,) if len(sizes) == 4 else ()), problem.k)[: len(sizes)]
            if not waiting.get(size):
                raise FormatError(f"{self.name} has no row for problem {index}, {problem}.")
            found.append(waiting[size].pop(0))
        for size, extra in waiting.items():
            if extra and (not sizes or any(tuple(self._number(row, name) for name in sizes) == size for row in found)):
                raise FormatError(
                    f"{self.name}, line {extra[0][0]}, is one row too many for its problem. "
                    "Write one row for each problem, in a new file each time."
                )
        return found

    def score(self, row: Line, problem: Problem, solution: str) -> float:
        gflops = self._number(row, solution, f" ({problem})")
        if gflops < 0 and gflops != -1:
            raise self._bad(row, solution, f" ({problem})", f"is {gflops:g}")
        return gflops

    def _number(self, row: Line, column: str, about: str = "") -> float:
        index, cells = self.columns[column.lower()], row[1]
        cell = cells[index].replace("−", "-") if index < len(cells) else ""
        if not _NUMBER.fullmatch(cell) or not math.isfinite(float(cell)):
            raise self._bad(row, column, about, f"is {cell[:40]!r}, not a number" if cell else "is missing")
        return float(cell)

    def _bad(self, row: Line, column: str, about: str, fault: str) -> FormatError:
        hint = " A cell holds GFLOPS such as 1234.5, 0 for skipped, or -1 for failed validation." if about else ""
        place = f"row {self.rows.index(row) + 1}{about} on line {row[0]}, column {column!r}"
        return FormatError(f"{self.name}, {place}: the cell {fault}.{hint}")

    def _lines(self, text: str) -> list[Line]:
        raw = text.splitlines()
        delimiter = delimiter_of(max(raw, key=len, default=""))
        if not is_plain(text, delimiter):
            raw = list(respell(raw, delimiter, decimal_mark(raw, delimiter), self.name))
        lines = [(number, [cell.strip() for cell in split(line)]) for number, line in enumerate(raw, 1)]
        return [(number, cells) for number, cells in lines if any(cells) and not cells[0].startswith("#")]
