"""The user's own benchmark as a target: a function that scores one candidate, or one that runs a whole generation."""

import errno
import hashlib
import io
import json
import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gemmlab.checks import checked_line
from gemmlab.errors import InputError, MachineError, StudyError
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COST_COLUMNS, RESERVED_COLUMNS
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.external.batch_results import read_scores

_LONGEST_NOTE = 500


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
