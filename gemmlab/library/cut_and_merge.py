"""A library cut down to a few kernels, with what that loses, and two libraries merged, with their conflicts."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab.analysis.cover import cover
from gemmlab.checks import checked_count, checked_rate
from gemmlab.errors import InputError, unknown
from gemmlab.formats.definitions import read_workload
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload
from gemmlab.library.data import Key, LibraryData, LibraryEntry, frame, layout, name_of
from gemmlab.targets.base import Target

UNTIMED = 1e-3  # the worth of a valid kernel that has no time there: more than none, less than any that has
LOSS_COLUMNS = {"solution": None, "gflops": float, "best_solution": None, "best_gflops": float, "regret": float}

SIDES = ("self", "other")
_ABOUT = {"solution": None, "gflops": float, "device": None, "basis": None}
CONFLICT_COLUMNS = {"kept": None, "reason": None, "compared": bool} | {
    f"{side}_{name}": kind for side in SIDES for name, kind in _ABOUT.items()
}


def with_calls(data: LibraryData, calls: Any) -> LibraryData:
    """Counts from a mapping by problem, a workload or a table. A tuned problem that they leave out is never called."""
    if isinstance(calls, pd.DataFrame):
        calls = read_workload(calls)
    if isinstance(calls, Workload):
        calls = dict(zip(calls.problems, calls.weights, strict=True))
    if not isinstance(calls, Mapping) or not all(isinstance(problem, Problem) for problem in calls):
        raise InputError("calls is a gl.Workload, a table with a 'calls' column, or a dict of counts by gl.Problem.")
    counts = dict.fromkeys(data.entries, 0.0)
    alike = {layout(problem): problem for problem in counts}
    # A size may have been tuned with less of its epilogue, or none.
    same_size = {layout(replace(problem, epilogue=None)): problem for problem in counts}
    for problem, count in calls.items():
        nearest = alike.get(layout(problem)) or same_size.get(layout(replace(problem, epilogue=None)))
        if tuned := (problem if problem in counts else nearest):
            counts[tuned] += 0 if count == 0 else checked_rate("A count of calls", count)
    if not any(counts.values()):
        raise InputError(f"calls names none of the tuned problems, such as {next(iter(counts), 'none')}.")
    return replace(data, entries={p: replace(entry, calls=counts[p]) for p, entry in data.entries.items()})


def cut(data: LibraryData, target: Target, kernels: int) -> tuple[LibraryData, pd.DataFrame]:
    """What remains, and each problem's loss."""
    count, candidates = checked_count("kernels", kernels, least=1), data.candidates()
    weights, chosen, optimal, shares = _weights(data), list(data.winners()), True, {}
    if len(chosen) > count:
        shares = {problem: _shares(data, target, problem, candidates) for problem in data.entries}
        chosen, optimal = _choose(shares, weights, list(candidates), count)
    entries = {}
    for problem, entry in data.entries.items():
        own = data.key(entry.winner)
        best = own if own in chosen else max(chosen, key=lambda each: shares[problem].get(each, 0))
        times = {each: us for each, us in entry.times.items() if each in chosen}
        if best == own:
            entries[problem] = replace(entry, times=times)
        elif best in shares[problem]:
            us = times.get(best)
            speed: dict[str, Any] = {"gflops": entry.gflops_at(us), "us": us, "times": times if us else {}}
            entries[problem] = replace(entry, winner=candidates[best], edit=None, **speed)
    rivals = {each: candidates[each] for each in chosen}
    faults = frozenset((problem, each) for problem, each in data.faults if each in chosen)
    after = replace(data, entries=entries, rivals=rivals, faults=faults)
    losses = _losses(data, after, target)
    known = losses["regret"].notna().to_numpy()
    weight = np.array(list(weights.values()))[known]
    regret = float(np.average(losses["regret"][known], weights=weight)) if weight.any() else math.nan
    weighted = any(entry.calls for entry in data.entries.values())
    losses.attrs = {"regret": regret, "optimal": optimal, "weighted": weighted}
    return after, losses


def _shares(data: LibraryData, target: Target, problem: Problem, candidates: Mapping[Key, Any]) -> dict[Key, float]:
    """Each usable candidate's share of the winner's speed. A quick timing never outranks the confirmed winner."""
    entry = data.entries[problem]
    best = data.us(entry) or min(entry.times.values(), default=0)
    timed = {each: max(min(best / us, 1), 2 * UNTIMED) for each, us in entry.times.items()}
    usable = (each for each, candidate in candidates.items() if data.suits(target, problem, candidate))
    return {each: timed.get(each, UNTIMED) for each in usable} | {data.key(entry.winner): 1}


def _weights(data: LibraryData) -> dict[Problem, float]:
    """Each problem's total time. Where times are missing, or from several devices, its arithmetic stands in."""
    entries = data.entries
    if not any(entry.calls for entry in entries.values()):
        return dict.fromkeys(entries, 1.0)
    timed = all(entry.us for entry in entries.values()) and len({entry.origin for entry in entries.values()}) == 1
    return {
        problem: (1 if entry.calls is None else entry.calls) * ((timed and entry.us) or problem.flops or 1)
        for problem, entry in entries.items()
    }


def _choose(
    shares: Mapping[Problem, Mapping[Key, float]], weights: Mapping[Problem, float], keys: list[Key], count: int
) -> tuple[list[Key], bool]:
    """Ask `cover`, with problems and candidates by number, and each winner's time as the unit."""
    numbers = {each: number for number, each in enumerate(keys)}
    rows = [
        (index, numbers[each], 1 / share, weights[problem])
        for index, problem in enumerate(shares)
        for each, share in shares[problem].items()
    ]
    chosen = cover(pd.DataFrame(rows, columns=["m", "solution", "us", "calls"]), count).attrs
    return [keys[int(number)] for number in chosen["kernels"]], chosen["optimal"]


def _losses(before: LibraryData, after: LibraryData, target: Target) -> pd.DataFrame:
    """Regret is 1 where no kernel is left, and empty where the one that takes over was never timed."""

    def row(old: LibraryEntry, new: LibraryEntry | None) -> dict[str, Any]:
        was, now = before.us(old), after.us(new) if new else None
        same = new is not None and after.key(new.winner) == before.key(old.winner)
        return {
            "solution": new and name_of(target, new.winner),
            "gflops": old.gflops_at(now),
            "best_solution": name_of(target, old.winner),
            "best_gflops": old.gflops_at(was),
            "regret": 1 if new is None else 0 if same else max(1 - was / now, 0) if was and now else None,
        } | ({} if old.calls is None else {"calls": old.calls})

    return frame({p: row(entry, after.entries.get(p)) for p, entry in before.entries.items()}, LOSS_COLUMNS)


# Merging. Speeds are compared only if they are from one device and on one basis.


class _Claim(NamedTuple):
    """One library's winner on a problem that both have."""

    side: str
    entry: LibraryEntry
    us: float | None
    valid: bool
    native: bool  # tuned on the merged library's device


# In order. The first on which two claims differ decides, for the greater; if none does, the first library's stays.
_RULES: dict[str, Callable[[_Claim, _Claim], Any]] = {
    "valid on this target": lambda claim, _: claim.valid,
    "faster": lambda claim, rival: _comparable(claim, rival) and -(claim.us or 0),
    "has a speed": lambda claim, _: claim.us is not None,
    "tuned on this device": lambda claim, _: claim.native,
    "measured": lambda claim, _: claim.entry.basis == "measured",
}


def _comparable(one: _Claim, other: _Claim) -> bool:
    return one.us is not None and other.us is not None and one.entry.origin == other.entry.origin


def merge(
    ours: LibraryData, theirs: LibraryData, target: Target, prefer: str | None
) -> tuple[LibraryData, pd.DataFrame]:
    """The union, and a row for each problem on which the two have different winners."""
    if prefer not in (None, *SIDES):
        raise InputError(unknown("value of prefer", prefer, SIDES))
    if ours.defaults != theirs.defaults:
        names = " and ".join((each.recipe or {}).get("name", "your own target") for each in (ours, theirs))
        raise InputError(f"These libraries are for {names}, whose fork parameters differ. Keep them apart.")
    merged = replace(ours, rivals={**theirs.candidates(), **ours.candidates()}, faults=ours.faults | theirs.faults)

    def claim(side: str, problem: Problem, entry: LibraryEntry) -> _Claim:
        valid = bool(entry.edit and not entry.edit.withheld) or merged.suits(target, problem, entry.winner)
        return _Claim(side, entry, merged.us(entry), valid, entry.device == target.device)

    entries, conflicts = dict(ours.entries), {}
    twins = {_product(problem): problem for problem in ours.entries if problem not in theirs.entries}
    for their_problem, entry in theirs.entries.items():
        problem = their_problem if their_problem in ours.entries else twins.pop(_product(their_problem), None)
        if problem is None:
            entries[their_problem] = entry
            continue
        claims = claim("self", problem, ours.entries[problem]), claim("other", their_problem, entry)
        kept, lost, reason = _decide(*claims, prefer)
        times = {**lost.entry.times, **kept.entry.times} if _comparable(kept, lost) else kept.entry.times
        calls = next((each.entry.calls for each in claims if each.entry.calls is not None), None)
        if kept.side == "other" and kept.entry.edit and their_problem != problem:  # it was made for that very listing
            del entries[problem]
            problem = their_problem
        entries[problem] = replace(kept.entry, times=times, calls=calls)
        if len({(merged.key(each.entry.winner), each.entry.edit and each.entry.edit.source) for each in claims}) > 1:
            verdict = {"kept": kept.side, "reason": reason, "compared": _comparable(kept, lost)}
            conflicts[problem] = verdict | _described(claims[0], target) | _described(claims[1], target)
    return replace(merged, entries=entries), frame(conflicts, CONFLICT_COLUMNS)


def _product(p: Problem) -> tuple[Any, ...]:
    """Equal for two spellings of one problem: a log gives every field, and a size leaves most at their defaults."""
    return layout(p), p.ldc or p.stored("d")[2], p.beta or 0, p.result_type


def _decide(first: _Claim, second: _Claim, prefer: str | None) -> tuple[_Claim, _Claim, str]:
    """The claim that is kept, the other, and why."""
    preference = {"preferred": lambda claim, _: claim.side == prefer}
    for reason, merit in (preference | _RULES).items():
        if (one := merit(first, second)) != (other := merit(second, first)):
            return (first, second, reason) if one > other else (second, first, reason)
    return first, second, "came first"


def _described(claim: _Claim, target: Target) -> dict[str, Any]:
    values = name_of(target, claim.entry.winner), claim.entry.gflops_at(claim.us), *claim.entry.origin
    return {f"{claim.side}_{name}": value for name, value in zip(_ABOUT, values, strict=True)}
