"""Advice: the target's model says how a change scales each loss, and the diagnosis says how large each one is."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gemmlab.inspection.explanation.display import in_sentence, percent
from gemmlab.inspection.explanation.record import Record
from gemmlab.inspection.explanation.results import Suggestion
from gemmlab.search.space import Candidate
from gemmlab.targets.profiler import LOSSES, UNEXPLAINED, Profiler, Times

TRIED, SHOWN = 5, 4
WORTHWHILE = 1.01
PER_PARAMETER = 0.015  # a change of one more parameter must promise this much more
AMOUNTS = {0.9: "nearly all", 0.6: "most", 0.4: "about half", 0.0: "some"}
_NUMBER = re.compile(r"(?<![\w.])(\d[\d,]*(?:\.\d+)?)(%| [KMG]iB)?")
ALIKE = 0.08  # figures that differ by less are not given as a reason
PRICE = 0.3  # of what a change saves: a loss that grows by more is named too
IDLE = "idle workers"
FLOOR = 0.005  # of a launch: a modelled loss below this says nothing about a measured one


def predicted(times: Times, before: Times, after: Times) -> dict[str, float]:
    """The losses after a change. One that shrinks in the model shrinks in proportion; one that grows adds as much."""
    floor, losses = FLOOR * sum(before.values()), dict(times)
    for name in after.keys() & LOSSES.keys() - {UNEXPLAINED}:
        old, new, measured = before.get(name, 0.0), after[name], times.get(name, 0.0)
        losses[name] = measured * (new + floor) / (old + floor) if new < old else measured + new - old
    return losses


def suggest(profiler: Profiler, candidate: Candidate, times: Times, us: float | None = None) -> list[Suggestion]:
    """The best of each group of remedies, best first. `times` are the diagnosed losses, of a launch of `us`."""
    before = profiler.model(candidate)

    def after(changes: Candidate) -> dict[str, float]:
        return predicted(times, before, profiler.model(candidate | changes))

    def cost(changes: Candidate) -> float:
        return sum(after(changes).values()) * (1 + PER_PARAMETER * (len(changes) - 1))

    def fewest(changes: Candidate) -> Candidate:
        """Without the parameters that save less than PER_PARAMETER."""
        best = min(_valid(profiler, candidate, _shorter(changes)), key=cost, default=changes)
        return fewest(best) if cost(best) < cost(changes) else changes

    chosen: dict[object, Candidate] = {}
    for group in profiler.remedies(candidate):
        if changes := min(_valid(profiler, candidate, group), key=cost, default=None):
            changes = fewest(changes)
            chosen.setdefault(profiler.plan(candidate | changes), changes)
    worthwhile = [changes for changes in chosen.values() if cost(changes) * WORTHWHILE < sum(times.values())]
    suggestions = [
        _suggestion(profiler, candidate, changes, after, us or sum(times.values())) for changes in worthwhile
    ]
    return sorted(suggestions, key=lambda each: -each.speedup)[:TRIED]


def _valid(profiler: Profiler, candidate: Candidate, group: Iterable[Candidate]) -> Iterator[Candidate]:
    """Those that give another kernel, without the values that stay as they are."""
    seen = {profiler.target.identity(profiler.problem, candidate)}
    trimmed = ({name: value for name, value in each.items() if value != candidate[name]} for each in group)
    for changes in sorted(trimmed, key=len):
        plan, broken = profiler.target.judge(profiler.problem, candidate | changes)
        if not broken and plan not in seen:
            seen.add(plan)
            yield changes


def _suggestion(
    profiler: Profiler, candidate: Candidate, changes: Candidate, after: Callable[[Candidate], Times], us: float
) -> Suggestion:
    times, left = after({}), after(changes)
    savings = _savings(times, left)
    loss, grown = max(savings, key=savings.__getitem__), min(savings, key=savings.__getitem__)
    saved = savings[loss]
    how = _contrast(profiler, loss, candidate | changes, candidate) or _meaning(profiler, *next(iter(changes.items())))
    # Where most of the saving is due to a parameter that the contrast does not show, that one is named instead.
    for rest in _valid(profiler, candidate, _shorter(changes)):
        saves_most = _savings(times, after(rest))[loss] < saved / 2
        if saves_most and not _contrast(profiler, loss, candidate | changes, candidate | rest):
            (name,) = changes.keys() - rest.keys()
            how = _meaning(profiler, name, changes[name])
    amount = next(words for least, words in AMOUNTS.items() if saved >= least * times[loss])
    price = f", but lose more to {in_sentence(grown)}" if -savings[grown] > PRICE * saved else ""
    reason = f"{how} That should save {amount} of the {percent(times[loss] / us)} lost to {in_sentence(loss)}{price}."
    given = {name: as_given(value) for name, value in changes.items()}
    return Suggestion(given, reason, loss, sum(times.values()) / sum(left.values()), None, "modelled")


def _savings(times: Times, left: Times) -> dict[str, float]:
    """When the work gets quicker, so does the wait for it. Idle time counts as saved only where its share falls."""
    savings = {name: times.get(name, 0.0) - us for name, us in left.items()}
    if idle := left.get(IDLE):
        work, work_left = (sum(each.values()) - each.get(IDLE, 0.0) for each in (times, left))
        savings[IDLE] = times.get(IDLE, 0.0) - idle * max(work / work_left, 1)
    return savings


def _shorter(changes: Candidate) -> Iterator[Candidate]:
    return ({name: changes[name] for name in changes if name != dropped} for dropped in changes)


def as_given(value: Any) -> Any:
    """A list in place of a tuple, as in search spaces and files."""
    return list(value) if isinstance(value, tuple) else value


def _contrast(profiler: Profiler, loss: str, changed: Candidate, candidate: Candidate) -> str:
    """The first of the loss's features that differs enough to matter. If only a number does, its noun is said once."""
    for new, old in zip(profiler.features(loss, changed), profiler.features(loss, candidate), strict=True):
        if not new or not old or new == old:
            continue
        numbers = [*_NUMBER.finditer(new), *_NUMBER.finditer(old)]
        if len(numbers) != 2 or _NUMBER.sub("", new).removesuffix("s") != _NUMBER.sub("", old).removesuffix("s"):
            return f"It gives {new}, in place of {old}."
        first, second = (float(number[1].replace(",", "")) for number in numbers)
        if numbers[0][2] != numbers[1][2] or not math.isclose(first, second, rel_tol=ALIKE):
            return f"It gives {new}, in place of {numbers[1][0]}."
    return ""


def _meaning(profiler: Profiler, name: str, value: Any) -> str:
    """What a parameter's declaration says of its new value, or else of itself."""
    meaning = profiler.target.forks[name].meaning
    if own := re.search(rf"(?:^|\. ){re.escape(str(value))}: (.*?)(?:\. |\.?$)", meaning):
        return f"{name} {value} means: {own[1]}."
    return f"It changes {name}: {meaning.partition('. ')[0].rstrip('.')}."


def by_trial(suggestions: Sequence[Suggestion], record: Record) -> list[Suggestion]:
    """In the order of a record that has the kernel and then each suggestion. One that gained nothing is dropped."""
    if record.disturbed:
        return list(suggestions)
    ratios = record.ratios([("0", str(number)) for number in range(1, len(suggestions) + 1)])
    tried = [
        replace(each, speedup=ratio.speedup, uncertainty=ratio.uncertainty, basis="measured")
        for each, ratio in zip(suggestions, ratios, strict=True)
        if ratio.speedup > 1
    ]
    return sorted(tried, key=lambda each: -each.speedup)
