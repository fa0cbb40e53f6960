"""The user's own benchmark as a target: a function that scores one candidate, or one that runs a whole generation."""

import errno
import hashlib
import io
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gemmlab.checks import checked_line
from gemmlab.errors import FormatError, InputError, MachineError, StudyError
from gemmlab.files import name_of, read_text
from gemmlab.formats.source import decimal_mark, delimiter_of, is_plain, respell, split
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COST_COLUMNS, RESERVED_COLUMNS
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Job, Measurement, Target

_LONGEST_NOTE = 500
_MAX_BYTES = 256 << 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)

Line = tuple[int, list[str]]  # its number in the file, and its cells


class CustomTarget(Target):
    """Scores from your own code, which runs in this process, one call at a time, in proposal order.

    `function(problem, candidate)` returns GFLOPS, or a dict with `gflops` or `us` and any costs.
    An exception, or a result that is not a positive number, is a failed row.

    `batch(problems, solutions)` takes its place for a benchmark that runs many kernels at once. `solutions` maps
    names to candidates. It returns a Tensile-style results CSV with a column for each name: a path, or the text.

    `name` fills the `device` column, and a study resumes only under the same one. On a cluster it may be a function,
    which each worker calls. With `noisy`, finalists are measured again.
    """

    name = "custom"

    def __init__(
        self,
        function: Callable[[Problem, Candidate], Any] | None = None,
        name: str | Callable[[], str] = "custom",
        *,
        batch: Callable[[list[Problem], dict[str, Candidate]], Any] | None = None,
        noisy: bool = False,
        basis: str = "measured",
    ) -> None:
        if (function is None) == (batch is None) or not callable(function or batch):
            raise InputError("CustomTarget takes either function(problem, candidate) or batch=f(problems, solutions).")
        if basis not in ("measured", "modelled"):
            raise InputError(f"basis is 'measured' or 'modelled', got {basis!r}.")
        self._function, self._batch = function, batch
        self._label = name if callable(name) else checked_line("name", name)
        self.noisy, self.basis, self.whole_generations = bool(noisy), basis, batch is not None

    @property
    def device(self) -> str:
        return checked_line("name", self._label()) if callable(self._label) else self._label

    def solution(self, candidate: Candidate) -> str:
        if self._batch is None:
            return super().solution(candidate) or "default"
        # It must serve as a CSV heading, a file name and a symbol.
        return "S" + hashlib.sha256(json.dumps(candidate, sort_keys=True).encode()).hexdigest()[:16]

    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        if self._batch is None:
            yield from map(self._call, jobs)
        elif jobs:
            yield from self._call_batch(self._batch, jobs)

    def __repr__(self) -> str:
        return f"<CustomTarget {self._label!r}>"

    def _call(self, job: Job) -> Measurement:
        assert self._function is not None
        try:
            return _measurement(job.problem, self._function(job.problem, job.candidate))
        except MachineError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise MachineError(f"The function could not write a file: {error}.") from error
            return Measurement("failed", note=f"{type(error).__name__}: {error}"[:_LONGEST_NOTE])

    def _call_batch(self, batch: Callable[..., Any], jobs: Sequence[Job]) -> list[Measurement]:
        wanted = [(job.problem, self.solution(job.candidate)) for job in jobs]
        problems = list(dict.fromkeys(job.problem for job in jobs))
        try:
            results = batch(list(problems), {name: job.candidate for (_, name), job in zip(wanted, jobs, strict=True)})
        except Exception as error:  # a broken script says nothing about the candidates, so none of them is blamed
            raise StudyError(f"The batch function raised {error!r}. Mend it, and step again.") from error
        if hasattr(results, "to_csv"):
            results = results.to_csv(index=False)
        if isinstance(results, str) and ("\n" in results or not results):
            results = io.StringIO(results)
        if not isinstance(results, str | os.PathLike) and not hasattr(results, "read"):
            raise InputError(f"The batch function must return a results CSV, as a path or as text; got {results!r}.")
        scores = read_scores(results, problems, wanted)
        return [_cell(problem, gflops) for (problem, _), gflops in zip(wanted, scores, strict=True)]


def _cell(problem: Problem, gflops: float) -> Measurement:
    if gflops == -1:
        return Measurement("wrong", note="it failed the benchmark's validation")
    if gflops == 0:
        return Measurement("skipped", note="the benchmark skipped it")
    return _measurement(problem, gflops)


def _measurement(problem: Problem, result: Any) -> Measurement:
    fields = dict(result) if isinstance(result, Mapping) else {"gflops": result}
    for name in fields:
        if not isinstance(name, str) or name in RESERVED_COLUMNS - {"gflops", "us", "spread", *COST_COLUMNS}:
            return Measurement("failed", note=f"the function returned {name!r}, which cannot name a cost")
    values = {name: _number(value) for name, value in fields.items()}
    timings = {name: values.pop(name) for name in ("gflops", "us") if name in values}
    if not timings or not all(0 < value < math.inf for value in timings.values()):
        note = f"the function returned {result!r}, which has no positive GFLOPS"
        return Measurement("failed", note=note[:_LONGEST_NOTE])
    gflops, us = (timings.get(a) or problem.flops / timings[b] / 1e3 for a, b in (("gflops", "us"), ("us", "gflops")))
    spread = values.pop("spread", None)
    return Measurement("ok", gflops, us, spread, costs=values)


def _number(value: Any) -> float:
    """NaN for anything but one number. That may come as a NumPy or PyTorch scalar."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return math.nan
    return value if isinstance(value, int) and abs(value) < 2**53 else float(value)


def read_scores(source: Any, problems: Sequence[Problem], wanted: Sequence[tuple[Problem, str]]) -> list[float]:
    """The cell for each wanted problem and solution: GFLOPS, 0 for skipped, or -1 for failed validation."""
    name = name_of(source).replace("<stream>", "The results CSV")
    sheet = _Sheet(name, read_text(source, limit=_MAX_BYTES), {solution for _, solution in wanted})
    rows = dict(zip(problems, sheet.rows_for(problems), strict=True))
    return [sheet.score(rows[problem], problem, solution) for problem, solution in wanted]


class _Sheet:
    """The results CSV of a batch function. A search acts on every cell, so each one must be there."""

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
                    f"{name} has {f'{count} columns' if count else 'no column'} {solution!r}. "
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
