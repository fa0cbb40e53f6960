"""Advice: the target's model says how a change scales each loss, and the diagnosis says how large each one is."""

import re
from collections.abc import Iterable, Iterator, Sequence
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
FLOOR = 0.005  # of a launch: a modelled loss below this says nothing about a measured one


def predicted(times: Times, before: Times, after: Times) -> dict[str, float]:
    """The losses after a change. One that shrinks in the model shrinks in proportion; one that grows adds as much."""
    floor, losses = FLOOR * sum(before.values()), dict(times)
    for name in after.keys() & LOSSES.keys() - {UNEXPLAINED}:
        old, new, measured = before.get(name, 0.0), after[name], times.get(name, 0.0)
        losses[name] = measured * (new + floor) / (old + floor) if new < old else measured + new - old
    return losses


def suggest(profiler: Profiler, candidate: Candidate, times: Times) -> list[Suggestion]:
    """The best of each group of remedies, best first. `times` are the candidate's diagnosed losses."""
    before = profiler.model(candidate)

    def after(changes: Candidate) -> dict[str, float]:
        return predicted(times, before, profiler.model(candidate | changes))

    def cost(changes: Candidate) -> float:
        return sum(after(changes).values()) * (1 + PER_PARAMETER * (len(changes) - 1))

    def fewest(changes: Candidate) -> Candidate:
        """Without any parameter that does not earn its place."""
        shorter = ({name: changes[name] for name in changes if name != dropped} for dropped in changes)
        best = min(_valid(profiler, candidate, shorter), key=cost, default=changes)
        return fewest(best) if cost(best) < cost(changes) else changes

    chosen: dict[object, Candidate] = {}
    for group in profiler.remedies(candidate):
        if changes := min(_valid(profiler, candidate, group), key=cost, default=None):
            changes = fewest(changes)
            chosen.setdefault(profiler.plan(candidate | changes), changes)
    worthwhile = [changes for changes in chosen.values() if cost(changes) * WORTHWHILE < sum(times.values())]
    suggestions = [_suggestion(profiler, candidate, changes, times, after(changes)) for changes in worthwhile]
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


def _suggestion(profiler: Profiler, candidate: Candidate, changes: Candidate, times: Times, after: Times) -> Suggestion:
    total, loss = sum(times.values()), max(times, key=lambda name: times[name] - after[name])
    old, new = (profiler.feature(loss, each) for each in (candidate, candidate | changes))
    how = _contrast(new, old) if old != new else _meaning(profiler, changes)
    saved = 1 - after[loss] / times[loss]
    amount = next(words for least, words in AMOUNTS.items() if saved >= least)
    reason = f"{how} That should save {amount} of the {percent(times[loss] / total)} lost to {in_sentence(loss)}."
    given = {name: as_given(value) for name, value in changes.items()}
    return Suggestion(given, reason, loss, total / sum(after.values()), None, "modelled")


def as_given(value: Any) -> Any:
    """As spaces and files have it."""
    return list(value) if isinstance(value, tuple) else value


def _contrast(new: str, old: str) -> str:
    """Where only a number differs, its noun is said once."""
    number, _, noun = old.partition(" ")
    same_noun = number[:1].isdigit() and new.partition(" ")[2] in (noun, f"{noun}s", noun.removesuffix("s"))
    return f"It gives {new}, in place of {number if same_noun else old}."


def _meaning(profiler: Profiler, changes: Candidate) -> str:
    """What the first parameter's declaration says of its new value, or else of itself."""
    name, value = next(iter(changes.items()))
    meaning = profiler.target.forks[name].meaning
    if own := re.search(rf"(?:^|\. ){re.escape(str(value))}: (.*?)(?:\. |\.?$)", meaning):
        return f"{name} {value} means: {own[1]}."
    return f"{name}: {meaning.partition('. ')[0].rstrip('.')}."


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
