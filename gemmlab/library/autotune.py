"""Which kernel serves each token count on a GPU. The model names a few, and `warm_up` times them.

A GPU's tiles are so large that the best one changes every few tokens, and the model is often wrong by a tenth. So
counts are rounded up to a step of about 4%, and each step has a kernel of its own choosing.
"""

import json
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from gemmlab.errors import MachineError
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import round_up
from gemmlab.library.choice import FAR, WORTHWHILE, Choice, Chooser, Option, distance, range_of
from gemmlab.library.data import name_of
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Job
from gemmlab.targets.cache import cached
from gemmlab.version import __version__

STEPS, LEAST_STEP = 16, 8  # in each doubling of n, and in tokens
GUESSES = 16  # of the target's starting candidates, at each of three counts in a doubling
CONTENDERS = 4
ANY_LARGER = 1 << 20  # the last step's kernel must be valid for such a count too
WITHIN_REACH = 1.25  # times the least predicted time


class Timing(NamedTuple):
    option: Option
    us: float
    contenders: int


def step_of(n: int) -> int:
    """The count at which the kernel for this one is chosen."""
    top = range_of(n)
    return min(round_up(n, max(top // 2 // STEPS, LEAST_STEP)), top)


class Autotuner(Chooser):
    def __init__(self, *arguments: Any, tuned_here: bool) -> None:
        super().__init__(*arguments, tuned_here=tuned_here)
        self.contenders = lru_cache(1 << 10)(self._contenders)
        self._timings: dict[Problem, dict[int, Timing]] = {}  # by the problem that ends a doubling, and by step

    def _choose_for_any_n(self, problem: Problem) -> Choice | None:
        top, step = replace(problem, n=range_of(problem.n)), step_of(problem.n)
        if top not in self._timings:
            options = [each for each in self.contenders(top)[step] if self._serves(each, problem)]
            return self._modelled(problem, options) if options else None
        timing = self._timings[top].get(step)
        if not timing or not self._serves(option := timing.option, problem):
            return None
        reason = (
            f"This size was not tuned. That is {option.origin}, which took {timing.us:,.1f} µs at n = {step:,}, "
            f"the least of the {timing.contenders} that the model ranked first. It takes n at launch."
        )
        predicted = self.predicted_us(option, problem)
        return Choice(problem, name_of(self.target, option.candidate), reason, option, predicted)

    def _short_list(self, top: Problem) -> list[Option]:
        if top in self._timings:
            return [timing.option for timing in self._timings[top].values()]
        return [option for options in self.contenders(top).values() for option in options[:1]]

    def _contenders(self, top: Problem) -> dict[int, list[Option]]:
        """For each step of a doubling, the kernels with the least predicted times, each with another schedule."""
        steps = sorted({step_of(n) for n in range(top.n // 2 + 1, top.n + 1)}, reverse=True)
        guesses, known, found = list(self._guesses_around(top)), dict[Hashable, Option](), {}
        for problem in (replace(top, n=step) for step in steps):
            options = {option.plan.at(1): option for option in self._fitted(guesses, problem)} | known
            largest = replace(problem, n=ANY_LARGER) if problem.n == range_of(ANY_LARGER) else problem
            # A kernel that a larger step has already is preferred, so that fewer are assembled.
            us = {
                key: self.predicted_us(option, problem) * (1 if key in known else WORTHWHILE)
                for key, option in options.items()
                if self._serves(option, largest)
            }
            by_schedule, reach = dict[Hashable, Hashable](), WITHIN_REACH * min(us.values(), default=0)
            for key in sorted((key for key in us if us[key] <= reach), key=us.__getitem__):
                by_schedule.setdefault(options[key].plan.at(problem.n).schedule, key)
            chosen = {key: options[key] for key in islice(by_schedule.values(), CONTENDERS)}
            found[problem.n], known = list(chosen.values()), known | chosen
        return found

    def _guesses_around(self, top: Problem) -> Iterator[Option]:
        for n in dict.fromkeys(step_of(max(top.n * quarters // 4, 1)) for quarters in (4, 3, 2)):
            problem = replace(top, n=n)
            for candidate in self._guesses(problem, GUESSES):
                yield Option(candidate, self.target.judge(problem, candidate)[0])
        for option in self._winners_for(top):
            if option.tuned and distance(option.tuned, top)[0] < FAR:
                yield option

    def _fitted(self, guesses: list[Option], problem: Problem) -> Iterator[Option]:
        """Each guess as it is, and with tiles that are just wide enough for this n. A winner comes last."""
        refitted = [(self.target.refitted(each.plan, each.candidate, problem.n), None) for each in guesses]
        for candidate, tuned in [*refitted, *((each.candidate, each.tuned) for each in guesses)]:
            plan, broken = self.target.judge(problem, candidate)
            if not broken:
                yield Option(candidate, plan.at(problem.n), tuned, problem)

    def time(self, top: Problem) -> bool:
        """Check and time a doubling's contenders, or recall how they did on this GPU. Says whether that is news."""
        if top in self._timings:
            return False
        target, winners = self.target, [(each.to_dict(), winner) for each, winner in self.winners.items()]
        faults = sorted(map(repr, self.data.faults))
        shaped_by = map(
            repr, (__version__, target.device, target.recipe(), [*target.forks], top.to_dict(), winners, faults)
        )
        records = json.loads(cached(shaped_by, lambda: json.dumps(list(self._races(top))).encode()))
        self._timings[top] = {record.pop("n"): self._timing(top, **record) for record in records}
        self.short_list.cache_clear()
        return True

    def _races(self, top: Problem) -> Iterator[dict[str, Any]]:
        """The fastest at each step, as JSON. A kernel that gives a wrong result there cannot be it."""
        contenders = self.contenders(top)
        jobs = {
            step: [Job(replace(top, n=step), each.candidate, planned_n=each.problem.n) for each in options]
            for step, options in contenders.items()
        }
        self.target.build_ahead([job for step, each in jobs.items() for job in each if job.planned_n == step])
        for step, options in contenders.items():
            results = list(zip(self.target.measure(jobs[step]), options, strict=True))
            if results and all(result.status in ("failed", "timeout") for result, _ in results):
                raise MachineError(f"No kernel could be timed for {replace(top, n=step)}: {results[0][0].note}.")
            if timed := [(result.us, option) for result, option in results if result.status == "ok"]:
                us, best = min(timed, key=lambda each: each[0])
                origin = {"planned_n": best.problem.n, "tuned": best.tuned and best.tuned.to_dict()}
                yield {"n": step, "us": us, "contenders": len(options), "candidate": best.candidate, **origin}

    def _timing(
        self, top: Problem, us: float, contenders: int, candidate: Candidate, planned_n: int, tuned: Any
    ) -> Timing:
        problem = replace(top, n=planned_n)
        plan = self.target.judge(problem, candidate)[0].at(planned_n)
        return Timing(Option(candidate, plan, tuned and Problem(**tuned), problem), us, contenders)
