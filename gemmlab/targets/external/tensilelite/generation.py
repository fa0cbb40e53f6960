"""A generation's runs. One is enough unless it crashes, hangs or meets a value that Tensile does not list."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass, field

from gemmlab.errors import InputError, MachineError
from gemmlab.search.genes import Candidate, key
from gemmlab.targets.base import Job, Measurement
from gemmlab.targets.external.tensilelite.launch import Launch
from gemmlab.targets.external.tensilelite.request import Requests, varying
from gemmlab.targets.external.tensilelite.trial import Jobs, Results, Trial, candidates_of, problems_of

MOST_PROBES = 3  # candidates that fail alone, with none that runs, before the fault is taken to be the machine's


@dataclass
class Findings:
    """What earlier runs of the command have shown."""

    unlisted: set[tuple[str, str | None]] = field(default_factory=set)  # parameters, with a value or with any
    works: Job | None = None  # the latest job that ran to its end


class Generation:
    """A candidate is blamed for a crash only if it fails in a run of its own, while another candidate still runs."""

    def __init__(
        self,
        requests: Requests,
        start: Callable[[str], Launch],
        findings: Findings,
        halt: Callable[[], bool],
        *,
        timeout: float,
        live: bool,
    ) -> None:
        self.requests, self.start, self.findings, self.halt = requests, start, findings, halt
        self.timeout, self.live = timeout, live
        self._batches: list[Jobs] = []  # each waits for a run, the last one first
        self._suspects: list[Trial] = []  # runs of one candidate that gave nothing
        self._strikes = Counter[Hashable]()

    def results(self, jobs: Sequence[Job]) -> Results:
        self._batches = self._by_block(jobs)[::-1]
        while (self._batches or self._suspects) and not self.halt():
            if self._batches:
                yield from self._run(self._batches.pop())
            if self._suspects and not self.halt():
                yield from self._judge_suspects()

    def _by_block(self, jobs: Sequence[Job]) -> list[Jobs]:
        """The log tells problems apart by their sizes alone, so two that differ in a stride go into different runs."""
        alike: dict[Hashable, list[object]] = {}
        batches: dict[Hashable, dict[int, Job]] = {}
        for at, job in enumerate(jobs):
            kind = self.requests.kind(job.problem), tuple(self.requests.group(job.problem))
            twins = alike.setdefault((kind, self.requests.size(job.problem)), [])
            if job.problem not in twins:
                twins.append(job.problem)
            batches.setdefault((kind, twins.index(job.problem)), {})[at] = job
        return list(batches.values())

    def _run(self, jobs: Jobs) -> Results:
        skipped = {at: reason for at, job in jobs.items() if (reason := self._unlisted(job.candidate))}
        yield from ((at, Measurement("skipped", note=reason)) for at, reason in skipped.items())
        if not (jobs := _without(jobs, skipped)):
            return
        trial = Trial(jobs, self.requests, self.start)
        yield from trial.results(self.halt, self.timeout, live=self.live)
        self.findings.works = trial.timed or self.findings.works
        if trial.waiting and not trial.launch.stopped:
            self._retry(trial)

    def _retry(self, trial: Trial) -> None:
        rest = trial.waiting
        if self._learn_unlisted(trial):
            self._batches.append(rest)
        elif len(trial.candidates) == 1 and not trial.timed:
            self._suspects.append(trial)
        elif trial.in_doubt == rest and len(candidates_of(rest)) < len(trial.candidates):
            self._batches.append(rest)
        elif trial.suspect is not None or not self.findings.works:
            # Where nothing has run yet, single candidates show soonest whether anything does.
            alone = _of(rest, [trial.suspect or candidates_of(rest)[-1]])
            self._batches += filter(None, [_without(rest, alone), alone])
        else:
            candidates = candidates_of(rest)
            half = _of(rest, candidates[: len(candidates) // 2])
            self._batches += filter(None, [_without(rest, half), half])

    def _learn_unlisted(self, trial: Trial) -> bool:
        """One unknown name or value ends the whole run. The other candidates can go on without those that have it."""
        if trial.log.unlisted is None:
            return False
        name, value = trial.log.unlisted
        search = self.requests.search
        if search and value is None and name in search.space.parameters:
            raise InputError(
                f"This TensileLite has no parameter {name!r}, so no candidate can run. Remove it from the config, "
                f"or use the release that the config is for. The log lists the parameters: {trial.launch.log}"
            )
        self.findings.unlisted.add((name, value))
        return any(map(self._unlisted, trial.candidates))

    def _unlisted(self, candidate: Candidate) -> str | None:
        for name, value in candidate.items():
            if (name, None) in self.findings.unlisted:
                return f"Tensile rejected it: Invalid parameter name: {name}."
            if (name, str(value)) in self.findings.unlisted:
                return f"Tensile rejected it: Invalid parameter value: {name} = {value}."
        return None

    def _judge_suspects(self) -> Results:
        latest = self._suspects[-1]
        if self.findings.works:
            control = Trial({0: self.findings.works}, self.requests, self.start)
            list(control.results(self.halt, self.timeout, live=False))
            if control.launch.stopped:
                return
            if not control.timed:
                raise MachineError(f"{control.trouble(self.timeout)} That was on a candidate that had run before.")
        elif self._batches and len(self._suspects) < MOST_PROBES:
            waiting = self._batches.pop()
            alone = _of(waiting, [max(candidates_of(waiting), key=self._unlike_suspects)])
            self._batches += filter(None, [_without(waiting, alone), alone])
            return
        elif len(self._suspects) > 1 or self._batches or not _worked_before(latest):
            raise MachineError(latest.trouble(self.timeout))
        while self._suspects:
            yield from self._blame(self._suspects.pop())

    def _unlike_suspects(self, candidate: Candidate) -> list[int]:
        """Candidates that share a value may well share a crash, so the least like them is the best test."""
        return sorted(len(varying([candidate, *trial.candidates])) for trial in self._suspects)

    def _blame(self, trial: Trial) -> Results:
        """The first time, only the size at which it stopped. The second time, all the sizes that remain."""
        name, first = key(trial.candidates[0]), problems_of(trial.waiting)[0]
        self._strikes[name] += 1
        status, note = "timeout" if trial.launch.timed_out else "failed", trial.trouble(self.timeout)
        spared = {}
        for at, job in trial.waiting.items():
            if job.problem == first or not trial.reached_client or self.requests.group(first):
                yield at, Measurement(status, note=note)
            elif self._strikes[name] > 1:
                yield at, Measurement(status, note=f"Not tried, as it had failed on two other sizes. {note}")
            else:
                spared[at] = job
        if spared:
            self._batches.append(spared)


def _worked_before(trial: Trial) -> bool:
    """A resumed study may have only the culprit left. Its earlier timings then vouch for a command that gets going."""
    return trial.launch.output.exists() and any(job.best_us for job in trial.waiting.values())


def _of(jobs: Jobs, candidates: Sequence[Candidate]) -> Jobs:
    wanted = set(map(key, candidates))
    return {at: job for at, job in jobs.items() if key(job.candidate) in wanted}


def _without(jobs: Jobs, others: Container[int]) -> Jobs:
    return {at: job for at, job in jobs.items() if at not in others}
