"""Which kernel serves a size that was not tuned: the one with the least predicted time.

The nearest tuned size's winner is often a poor choice, as its tiles were cut to fit that size. So every winner competes
with the target's first guess, by the target's model. Where kernels can take n at launch, each doubling of n has a
short list of them, so that a layer needs only a few kernels for all its token counts.
"""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

from gemmlab.errors import UnsupportedError
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.library.data import LibraryData, layout, name_of
from gemmlab.search.space import Candidate

LARGEST_N = 8192  # larger counts use the same kernels
RANGES = (1, *(2**power for power in range(2, LARGEST_N.bit_length())))  # the largest n of each short list
PROBES = (8, 7, 6, 5)  # eighths of that n, at which the list's kernels are picked
LARGEST_EXPORTED_N = 1024  # an exported library walks through more columns in pieces
WORTHWHILE, WORTH_EXPORTING = 1.02, 1.04  # one more kernel must be predicted this much faster
# A winner's predicted time is multiplied by the first of these at its own size, and by the second far from it.
CREDIT, DOUBT = 0.97, 1.05
GUESSES = 8
FAR = 6  # doublings


class Option(NamedTuple):
    candidate: Candidate
    plan: Any  # None on a target that writes no kernels
    tuned: Problem | None = None  # the size that it won, or None for a first guess
    problem: Any = None  # what the plan was made for. Its own problem may be that of padded copies of the operands.

    @property
    def origin(self) -> str:
        return f"the winner of {self.tuned}" if self.tuned else "the target's first guess"


@dataclass(frozen=True)
class Choice:
    """A library's kernel for one problem, and why. It prints as a few sentences."""

    problem: Problem
    solution: str
    reason: str
    option: Option
    predicted_us: float | None = None  # modelled; None where nothing had to be predicted

    @property
    def candidate(self) -> Candidate:
        return dict(self.option.candidate)

    @property
    def any_n(self) -> bool:
        """Whether the kernel takes n at launch."""
        return self.option.plan is not None and self.option.plan.schedule.any_n

    def __repr__(self) -> str:
        return f"{self.problem}: {self.solution}. {self.reason}"


class Chooser:
    """`tuned_here` is false where the winners were found for another number of threads, and are only guesses."""

    def __init__(
        self, target: Any, data: LibraryData, winners: Mapping[Problem, Candidate], *, tuned_here: bool
    ) -> None:
        self.target, self.data, self.tuned_here = target, data, tuned_here
        self.winners = {problem: dict(winner) for problem, winner in winners.items()}
        self.short_list, self._credit = lru_cache(1 << 12)(self._short_list), lru_cache(1 << 10)(self._find_credit)

    def choose(self, problem: Problem, *, any_n: bool = True) -> Choice:
        nearest = sorted(self.winners, key=lambda tuned: distance(tuned, problem))
        same = [tuned for tuned in nearest if self.tuned_here and layout(tuned) == layout(problem)]
        for tuned in same if self.target.writes_kernels else nearest:
            if self.data.suits(self.target, problem, winner := self.winners[tuned]):
                reason = "It won this size." if tuned in same else f"It won the nearest tuned size, {tuned}."
                return Choice(problem, name_of(self.target, winner), reason, Option(winner, None, tuned))
        any_n = any_n and self.target.writes_kernels and self.target.serves_any_n(problem)
        if any_n and (choice := self._choose_for_any_n(problem)):
            return choice
        if options := self._options(problem):
            return self._fastest(problem, options)
        self.target.require_within_reach([problem])
        raise UnsupportedError(f"No candidate of this library is valid for {problem}. Tune that size too.")

    def for_all_n(self, problem: Problem) -> list[Option]:
        """Every kernel that can be chosen for the same layer with an untuned n."""
        return [option for top in doublings(problem) for option in self.short_list(top)]

    def by_range(self, problem: Problem) -> list[tuple[Option, int, int]]:
        """Still fewer kernels for the same layer, each with the least and the most n that it serves."""
        found: list[tuple[Option, int, int]] = []
        for below, top in reversed([pair for pair in pairwise((0, *RANGES)) if pair[1] <= LARGEST_EXPORTED_N]):
            largest, usual = replace(problem, n=top), replace(problem, n=math.ceil(top * 3 / 4))
            options = [each for each in self.short_list(largest) if self._serves(each, largest)]
            if not options:
                return []
            best = min(options, key=lambda each: self.predicted_us(each, usual) + self.predicted_us(each, largest))
            margin = WORTH_EXPORTING if top > 1 else 0  # one token is so common that it always has a kernel of its own
            if found and self.predicted_us(found[-1][0], usual) < margin * self.predicted_us(best, usual):
                best, _, top = found.pop()
            found.append((best, below + 1, top))
        return found

    def _choose_for_any_n(self, problem: Problem) -> Choice | None:
        short_list = self.short_list(replace(problem, n=range_of(problem.n)))
        options = [each for each in short_list if self._serves(each, problem)]
        return self._fastest(problem, options) if options else None

    def _fastest(self, problem: Problem, options: list[Option]) -> Choice:
        if not self.target.writes_kernels:
            return Choice(problem, name_of(self.target, options[0].candidate), "No winner is valid here.", options[0])
        return self._modelled(problem, sorted(options, key=partial(self.predicted_us, problem=problem)))

    def _modelled(self, problem: Problem, ranked: list[Option]) -> Choice:
        (us, best), *others = ((self.predicted_us(each, problem), each) for each in ranked)
        reason = f"This size was not tuned. That is {best.origin}, modelled at {us:,.1f} µs"
        if rival := next(((us, each) for us, each in others if each.tuned != best.tuned), None):
            reason += f"; {rival[1].origin} would take {rival[0]:,.1f} µs"
        reason += ". It takes n at launch." if best.plan.schedule.any_n else "."
        return Choice(problem, name_of(self.target, best.candidate), reason, best, us)

    def _options(self, problem: Problem) -> list[Option]:
        options = self._winners_for(problem)
        if first := self._first_guess(problem):
            options.append(Option(first, self.target.judge(problem, first)[0], None, problem))
        return options

    def _winners_for(self, problem: Problem) -> list[Option]:
        """Each distinct one that is valid, with the nearest size that it won."""
        found: dict[Hashable, tuple[Candidate, Problem]] = {}
        for tuned in sorted(self.winners, key=lambda tuned: distance(tuned, problem)):
            found.setdefault(self.data.key(self.winners[tuned]), (self.winners[tuned], tuned))
        valid = [each for each in found.values() if self.data.suits(self.target, problem, each[0])]
        return [Option(each, self.target.judge(problem, each)[0], tuned, problem) for each, tuned in valid]

    def _guesses(self, problem: Problem, count: int = GUESSES) -> list[Candidate]:
        valid = (each for each in self.target.starts(problem) if self.data.suits(self.target, problem, each))
        return list(islice(valid, count))

    def _first_guess(self, problem: Problem) -> Candidate | None:
        """The target's own, unless the model clearly prefers one of the next few."""
        guesses = self._guesses(problem)
        if len(guesses) < 2 or not self.target.writes_kernels:
            return next(iter(guesses), None)
        times = [self._specialised_us(problem, each) for each in guesses]
        return guesses[times.index(min(times)) if DOUBT * min(times) < times[0] else 0]

    def _specialised_us(self, problem: Problem, candidate: Candidate) -> float:
        return self.target.predicted_us(self.target.judge(problem, candidate)[0], candidate)

    def _short_list(self, top: Problem) -> list[Option]:
        """Kernels for any n up to this problem's, from half of it."""
        kept: list[Option] = []
        for problem in (replace(top, n=n) for n in dict.fromkeys(math.ceil(top.n * each / 8) for each in PROBES)):
            kept += self._better([_for_any_n(each) for each in self._options(problem)], kept, problem)
        return kept

    def _better(self, options: list[Option], kept: list[Option], problem: Problem) -> list[Option]:
        """The fastest option, if it is worth one more kernel beside those that are kept."""
        us = partial(self.predicted_us, problem=problem)
        best = next((each for each in sorted(options, key=us) if self._serves(each, problem)), None)
        so_far = min((us(each) for each in kept if self._serves(each, problem)), default=math.inf)
        return [best] if best and WORTHWHILE * us(best) < so_far else []

    def _serves(self, option: Option, problem: Problem) -> bool:
        if self.data.failed(problem, option.candidate):
            return False
        return not self.target.broken_rules(option.plan.at(problem.n))

    def predicted_us(self, option: Option, problem: Problem) -> float:
        plan = option.plan.at(problem.n) if option.plan.schedule.any_n else option.plan
        us = self.target.predicted_us(plan, option.candidate)
        if option.tuned is None:
            return us
        apart = distance(option.tuned, problem)[0]
        if apart >= FAR or not self.tuned_here:
            return us * DOUBT
        return us * (DOUBT + (self._credit(option.tuned) - DOUBT) * 2**-apart)

    def _find_credit(self, tuned: Problem) -> float:
        """On its own size a winner beat the first guess. If the model says otherwise, it errs by at least so much."""
        first, winner = self._first_guess(tuned), self.winners[tuned]
        if first is None or not self.data.suits(self.target, tuned, winner):
            return DOUBT
        return CREDIT * min(self._specialised_us(tuned, first) / self._specialised_us(tuned, winner), 1)


def range_of(n: int) -> int:
    """The largest n of the doubling that this one is in."""
    return next((top for top in RANGES if n <= top), RANGES[-1])


def doublings(problem: Problem) -> list[Problem]:
    """The same layer at the largest n of each."""
    epilogue, tops = Epilogue.of(problem), [replace(problem, n=top) for top in RANGES]
    if epilogue.scale_a != epilogue.scale_b:  # a single token's scale takes the kind of the weight's
        tops.insert(0, replace(problem, n=1, epilogue=epilogue._replace(scale_b=epilogue.scale_a).text))
    return tops


def _for_any_n(option: Option) -> Option:
    return option._replace(plan=option.plan.at(option.problem.n))


def distance(a: Problem, b: Problem) -> tuple[float, bool, bool]:
    """Doublings of each size. Another type or layout of an operand counts as two, and the rest only breaks ties."""
    sizes = sum(abs(math.log2(max(getattr(a, s), 1) / max(getattr(b, s), 1))) for s in ("m", "n", "k", "batch"))
    kinds = [(p.dtype, *p.trans, Epilogue.of(p).gated, Epilogue.of(p).packed_a) for p in (a, b)]
    return sizes + 2 * sum(x != y for x, y in zip(*kinds, strict=True)), layout(a) != layout(b), a != b
