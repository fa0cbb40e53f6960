"""The way from one kernel to another through valid kernels, and what each step on it changed."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from itertools import combinations, islice, pairwise
from typing import Any

from gemmlab.inspection.diff import diff, unordered_diff
from gemmlab.inspection.explanation.advice import as_given, predicted
from gemmlab.inspection.explanation.diagnosis import limit_of
from gemmlab.inspection.explanation.display import percent
from gemmlab.inspection.explanation.record import Ratio, Record
from gemmlab.inspection.explanation.results import Difference, Explanation, Step
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.listing import MAIN_LOOP
from gemmlab.search.space import Candidate
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.profiler import LOSSES, Profiler, Times
from gemmlab.text import counted

MOST_DEAD_ENDS = 300  # after which a step may change several parameters
MOST_GROUPS = 2000  # of each size


def route(profiler: Profiler, slow: Kernel, fast: Kernel) -> list[Kernel]:
    """Both kernels and those between them. An edit, or taking n at launch, is a step of its own."""
    target, goal = profiler.target, fast.candidate
    candidates = _singly(profiler, slow.candidate, goal, set()) or _in_groups(profiler, slow.candidate, goal)
    if len(candidates) == 1 and (_extra(slow) or _extra(fast)):
        return [slow, fast]
    between = candidates[0 if _extra(slow) else 1 : len(candidates) if _extra(fast) else -1]
    return [slow, *(target.kernel(slow.problem, candidate) for candidate in between), fast]


def _extra(kernel: Kernel) -> str:
    """What sets a kernel apart from the one that its candidate and problem would give."""
    return "edit" if kernel.edited else "n at launch" if kernel.schedule.any_n else ""


def _onward(profiler: Profiler, here: Candidate, goal: Candidate, size: int) -> list[Candidate]:
    """The valid candidates that are `size` parameters nearer, the fastest in the model first."""
    groups = islice(combinations([name for name in here if here[name] != goal[name]], size), MOST_GROUPS)
    nearer = (here | {name: goal[name] for name in group} for group in groups)
    valid = [each for each in nearer if not profiler.target.rejections(profiler.problem, each)]
    return sorted(valid, key=lambda each: sum(profiler.model(each).values()))


def _singly(profiler: Profiler, here: Candidate, goal: Candidate, failed: set[str]) -> list[Candidate] | None:
    """A depth-first search for a way that changes one parameter at a time. `failed` collects its dead ends."""
    if here == goal:
        return [here]
    for onward in _onward(profiler, here, goal, 1):
        if repr(onward) in failed or len(failed) >= MOST_DEAD_ENDS:
            continue
        if rest := _singly(profiler, onward, goal, failed):
            return [here, *rest]
    failed.add(repr(here))
    return None


def _in_groups(profiler: Profiler, here: Candidate, goal: Candidate) -> list[Candidate]:
    """Each step changes as few parameters as it can. At worst it changes all that are left."""
    way = [here]
    while way[-1] != goal:
        way.append(next(each for size in range(1, len(here) + 1) for each in _onward(profiler, way[-1], goal, size)))
    return way


def _identity(kernel: Kernel) -> Hashable:
    return kernel.plan, kernel.source if kernel.edited else None


def distinct(kernels: Sequence[Kernel]) -> list[Kernel]:
    return list({_identity(kernel): kernel for kernel in kernels}.values())


def worth_diagnosing(kernels: Sequence[Kernel], record: Record) -> list[Kernel]:
    """Of the distinct kernels in a record: the ends, and then those that follow the largest steps."""
    plain = [number for number, kernel in enumerate(kernels) if not _extra(kernel)]
    if len(plain) < 2:
        return []
    inner = plain[1:-1]
    if record.rounds:
        ratios = dict(zip(inner, record.ratios([(str(number - 1), str(number)) for number in inner]), strict=True))
        inner = [number for number in inner if ratios[number].verdict != "within the noise"]
        inner.sort(key=lambda number: -abs(math.log(ratios[number].speedup)))
    return [kernels[number] for number in (plain[0], plain[-1], *inner)]


def compare(profiler: Profiler, kernels: Sequence[Kernel], record: Record, whys: Sequence[Explanation]) -> Difference:
    """`record` has the distinct kernels, and `whys` explain some of them."""
    numbers = {_identity(kernel): str(number) for number, kernel in enumerate(distinct(kernels))}
    pairs = [*pairwise(kernels), (kernels[0], kernels[-1])]
    if record.rounds:
        ratios = record.ratios([(numbers[_identity(a)], numbers[_identity(b)]) for a, b in pairs])
    else:
        us = {_identity(kernel): sum(profiler.model(kernel.candidate).values()) for kernel in kernels}
        ratios = [Ratio(us[_identity(a)] / us[_identity(b)], 0.0) for a, b in pairs]
    *each, whole = ratios
    losses = list(_losses_along(profiler, kernels, each, whys))
    index = cache(lambda kernel: ListingIndex(kernel.listing))
    path = [
        _step(ends, ratio, before_after, _changed_lines(*ends, index), profiler.basis)
        for ends, ratio, before_after in zip(pairwise(kernels), each, pairwise(losses), strict=True)
    ]
    return Difference(
        kernels[0],
        kernels[-1],
        profiler.device,
        whole.speedup,
        whole.uncertainty,
        "same kernel" if len(numbers) == 1 else _verdict(whole, profiler.basis),
        profiler.basis,
        record.disturbance if record.disturbed else None,
        _method(record, len(numbers), whys),
        tuple(step for step in path if step.parameter),
    )


def _verdict(ratio: Ratio, basis: str) -> str:
    return "no different" if basis == "modelled" and ratio.verdict == "within the noise" else ratio.verdict


def _losses_along(
    profiler: Profiler, kernels: Sequence[Kernel], ratios: Sequence[Ratio], whys: Sequence[Explanation]
) -> Iterator[tuple[Times, str]]:
    """Each kernel's losses, and their basis. Where there was no time to measure them, they follow from the last's."""
    known = {_identity(why.kernel): why for why in whys}
    last: tuple[Times, str] = {}, ""
    for number, kernel in enumerate(kernels):
        if _extra(kernel):
            last = {}, ""
        elif why := known.get(_identity(kernel)):
            last = why.times, "unsure" if why.unsure else why.basis
        elif last[0] and ratios[number - 1].verdict != "within the noise":
            before, after = (profiler.model(each.candidate) for each in (kernels[number - 1], kernel))
            last = predicted(last[0], before, after), "unsure" if last[1] == "unsure" else "modelled"
        yield last


def _step(
    kernels: tuple[Kernel, Kernel],
    ratio: Ratio,
    losses: tuple[tuple[Times, str], tuple[Times, str]],
    changed: list[tuple[str, str]],
    basis: str,
) -> Step:
    (before, after), ((old, old_basis), (new, new_basis)) = kernels, losses
    changes: dict[str, tuple[Any, Any]] = {
        name: (as_given(value), as_given(after.candidate[name]))
        for name, value in before.candidate.items()
        if value != after.candidate[name]
    }
    same = _identity(before) == _identity(after)
    verdict = "same kernel" if same else _verdict(ratio, basis)
    limits = [limit_of(times) if times and how != "unsure" else None for times, how in losses]
    moved = ""
    if all(limits) and verdict in ("faster", "slower"):
        moved = _moved(old, new, faster=verdict == "faster")
    if moved and basis == "measured" and "modelled" in (old_basis, new_basis):
        moved += " (modelled)"
    sections = Counter(section for _, section in changed)
    return Step(
        ", ".join(changes) or _extra(after) or _extra(before),
        changes,
        before,
        after,
        ratio.speedup,
        0.0 if same else ratio.uncertainty,
        verdict,
        tuple(line for line, _ in changed),
        tuple(name for name, _ in sections.most_common()),
        limits[0],
        limits[1],
        moved,
    )


def _moved(old: Times, new: Times, *, faster: bool) -> str:
    """The loss that changed most, in the direction that the time did."""
    shares = [{name: us / sum(times.values()) for name, us in times.items()} for times in (old, new)]
    gains = {name: (old.get(name, 0) - new.get(name, 0)) * (1 if faster else -1) for name in LOSSES}
    name = max(gains, key=gains.__getitem__)
    before, after = (share.get(name, 0.0) for share in shares)
    if gains[name] <= 0 or abs(before - after) < 0.01:
        return ""
    return f"{name} {percent(before)} → {percent(after)} of the time"


def _changed_lines(before: Kernel, after: Kernel, index: Callable[[Kernel], ListingIndex]) -> list[tuple[str, str]]:
    """The instructions that differ, each after its sign and with its section."""
    if _identity(before) == _identity(after):
        return []
    if before.edited or after.edited:  # an edit may do no more than move lines
        changes = diff(*(ListingIndex.of_text(kernel.source) for kernel in (before, after)))
    else:
        changes = unordered_diff(index(before), index(after))
    lines, around = [], list[str]()
    for sign, row in changes:
        if row.kind == "section":
            around[row.depth :] = [row.op]
        elif row.kind == "instruction" and sign != " ":
            names = around[: row.depth]
            lines.append((f"{sign}{row}", MAIN_LOOP if MAIN_LOOP in names else names[-1]))
    return lines


def _method(record: Record, kernels: int, whys: Sequence[Explanation]) -> str:
    if not record.rounds:
        return "Nothing was timed: these figures come from a model. A step's worth depends on those before it."
    method = f"{counted(kernels, 'kernel')} checked, and timed in turn for {counted(record.rounds, 'round')}."
    if whys:
        method += f" The losses of {len(whys)} were measured too. A step's worth depends on those before it."
    return method
