"""One run of Tensile on some jobs, and the measurements that its log and its output folder settle."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from gemmlab import host
from gemmlab.errors import FormatError
from gemmlab.formats.tensile.log import ClientRow, Log
from gemmlab.formats.tensile.output import Solution, read_run, runs_in
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import SOLUTION_INDEX, records_of
from gemmlab.search.genes import Candidate, distinct, key
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.external.tensilelite.attribution import Attribution, attribute
from gemmlab.targets.external.tensilelite.launch import Launch
from gemmlab.targets.external.tensilelite.request import Requests
from gemmlab.text import clipped

Jobs = Mapping[int, Job]  # by their positions in the generation
Results = Iterator[tuple[int, Measurement]]
Cell = tuple[tuple[int, ...], int]  # a size, and a solution's index

_NOTES = {
    "untimed": "Tensile built it and timed nothing, as it does without a GPU. Any rate that it wrote is made up.",
    "skipped": "The client skipped it.",
}
_VERDICTS = {
    "FAILED": ("wrong", "It failed Tensile's validation."),
    "DID_NOT_SATISFY_ASSERTS": ("skipped", "It does not apply to this size (DID_NOT_SATISFY_ASSERTS)."),
    "WRONG_HARDWARE": ("skipped", "It does not apply to this GPU (WRONG_HARDWARE)."),
}
_WORST_FIRST = ("untimed", "wrong", "skipped", "failed", "ok")  # the log's cause comes before the CSV's bare -1


def candidates_of(jobs: Jobs) -> list[Candidate]:
    return distinct(job.candidate for job in jobs.values())


def problems_of(jobs: Jobs) -> list[Problem]:
    return list(dict.fromkeys(job.problem for job in jobs.values()))


class Trial:
    """`waiting` holds the jobs that it has not settled."""

    def __init__(self, jobs: Jobs, requests: Requests, start: Callable[[str], Launch]) -> None:
        self.waiting, self.candidates, problems = dict(jobs), candidates_of(jobs), problems_of(jobs)
        self._group, self._repeats = requests.group(problems[0]), requests.repeats(problems[0])
        self._sizes = {problem: requests.size(problem) for problem in self._group or problems}
        self.log, self.launch = Log(), start(requests.config(problems, self.candidates))
        self.timed: Job | None = None  # one that ran to its end, which shows that the command works
        self._attributed: dict[int, Attribution] = {}  # by job
        self._solutions: list[Solution] = []
        self._cells: dict[Cell, list[Measurement]] = {}
        self._rows_taken = 0

    def results(self, halt: Callable[[], bool], timeout: float, *, live: bool) -> Results:
        """With `live`, each row is given as soon as the client prints it. Ctrl-C still gives the finished ones."""
        interrupt = None
        try:
            for lines in self.launch.follow(halt, timeout):
                self.log.feed(lines)
                if live and len(self.log.rows) > self._rows_taken:
                    self._read_solutions()
                    yield from self._settled()
        except KeyboardInterrupt as error:
            interrupt, self.launch.stopped = error, True
        finally:
            self.launch.end()
        self.log.feed(self.launch.new_lines())
        if not self.log.is_tensiles:
            self.log.feed(self.launch.other_logs())
        self._read_solutions()
        self._read_results()
        yield from self._settled(complete=self.ended_well)
        if interrupt:
            raise interrupt

    @property
    def ended_well(self) -> bool:
        return self.launch.status == 0 and not (self.launch.stopped or self.launch.timed_out or self.log.client_failed)

    @property
    def reached_client(self) -> bool:
        """Until then, no size has played a part."""
        return bool(self._solutions)

    @property
    def in_doubt(self) -> Jobs:
        """The jobs whose candidates could not be told from others."""
        return {at: job for at, job in self.waiting.items() if self._attributed.get(at, 0) is None}

    @property
    def suspect(self) -> Candidate | None:
        """The candidate at which the client stopped. It takes one size after another, and the solutions in order."""
        places = {problem: place for place, problem in enumerate(self._sizes)}
        order = [
            (places[job.problem], solution, at)
            for at, job in self.waiting.items()
            if isinstance(solution := self._attributed.get(at), int)
        ]
        return self.waiting[min(order)[2]].candidate if order and self.log.client_began else None

    def trouble(self, timeout: float) -> str:
        """What went wrong, and where to read more."""
        status = self.launch.status or 0
        if self.launch.timed_out:
            what = f"was ended after its timeout of {timeout:g} s"
        elif status or self.log.client_failed:
            what = host.ending_of(status) if status else "lost its client"
        else:
            what = f"ended without results in {self.launch.output} (a wrapper must wait for its job)"
        said = self.log.complaint or ("" if self.log.client_began else self.log.last_line)
        quote = f': "{clipped(said, 200)}"' if said else ""
        return f"TensileLite {what}{quote}. Its log is {self.launch.log}."

    def _read_solutions(self) -> None:
        """A run that we ended before its client began may have left only a part of them."""
        if self._attributed:
            return
        ended = self.launch.stopped or self.launch.timed_out
        for run in runs_in(self.launch.output)[:1]:
            if self.log.client_began or run.results or not ended:
                with suppress(FormatError):
                    self._solutions = run.solutions
        if self._solutions or self.log.no_solution:
            found = attribute(self.candidates, [solution.fields for solution in self._solutions], self.log)
            by_candidate = dict(zip(map(key, self.candidates), found, strict=True))
            self._attributed = {at: by_candidate[key(job.candidate)] for at, job in self.waiting.items()}

    def _read_results(self) -> None:
        """The CSV serves where a wrapper keeps the log to itself. It has a size only once that is finished."""
        self._take_rows()
        sizes: dict[object, tuple[int, ...]] = {(p.m, p.n, p.batch, p.k): size for p, size in self._sizes.items()}
        logged = set(self._cells)
        for row in (row for run in runs_in(self.launch.output)[:1] for row in records_of(read_run(run))):
            size = sizes.get((row.get("m"), row.get("n"), row.get("batch", 1), row.get("k")))
            if size and ((cell := (size, int(row[SOLUTION_INDEX]))) not in logged or row["status"] == "untimed"):
                note = row.get("note") or _NOTES.get(row["status"], "")
                self._cells.setdefault(cell, []).append(Measurement(row["status"], row.get("gflops"), note=note))

    def _take_rows(self) -> None:
        for row in self.log.rows[self._rows_taken :]:
            self._cells.setdefault((row.size, row.solution), []).append(_logged(row))
        self._rows_taken = len(self.log.rows)

    def _settled(self, *, complete: bool = False) -> Results:
        self._take_rows()
        for at, job in list(self.waiting.items()):
            match self._attributed.get(at):
                case str(reason):
                    result = Measurement("skipped", note=f"{reason.rstrip('.')}.")
                case int(solution) if found := self._measured(job.problem, solution, complete):
                    result, self.timed = self._described(found, self._solutions[solution]), self.timed or job
                case _:
                    continue
            del self.waiting[at]
            yield at, result

    def _measured(self, problem: Problem, solution: int, complete: bool) -> Measurement | None:
        """Of several timings, the middle one. One failure among them is the result."""
        if complete and not (self._cells or self.log.client_began):
            return Measurement("untimed", note=_NOTES["untimed"])
        group = self._group  # its one row has the first of its sizes
        cells = (self._cells.get((self._sizes[each], solution)) for each in (problem, *group[:1]))
        if not (timings := next(filter(None, cells), None)):
            return None
        worst = min(timings, key=lambda each: _WORST_FIRST.index(each.status))
        if worst.status != "ok":
            return replace(worst, note=f"{worst.note} See {self.launch.log}.".lstrip())
        if len(timings) < self._repeats and not complete:
            return None
        middle = sorted(timings, key=lambda each: each.gflops or 0)[(len(timings) - 1) // 2]
        assert middle.gflops
        share = problem.flops / middle.gflops / 1e3
        if len(group) > 1:
            note = f"The rate of the whole group of {len(group)} sizes, and this size's share of its time."
            return replace(middle, us=share, note=note)
        return replace(middle, us=middle.us or share)

    def _described(self, result: Measurement, solution: Solution) -> Measurement:
        lds = solution.fields.get("LdsNumBytes")
        costs = {"shared_bytes": lds} if isinstance(lds, int) else {}
        return replace(result, costs=costs, listing_file=str(solution.listing) if solution.listing else None)


def _logged(row: ClientRow) -> Measurement:
    if row.validation in _VERDICTS:
        status, note = _VERDICTS[row.validation]
        return Measurement(status, note=note)
    if row.validation not in ("PASSED", "NO_CHECK"):
        return Measurement("failed", note=f"The client could not run it ({clipped(row.validation, 40)}).")
    if row.gflops == 0:
        return Measurement("skipped", note=_NOTES["skipped"])
    if not 0 < row.gflops < math.inf:
        return Measurement("failed", note=f"The client gave it {row.gflops} GFLOPS.")
    note = "Its result was not checked, as NumElementsToValidate is 0." if row.validation == "NO_CHECK" else ""
    return Measurement("ok", row.gflops, row.us if 0 < row.us < math.inf else None, note=note)
