"""Merging two libraries. Speeds are compared only if they are from one device and on one basis."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from gemmlab.errors import InputError, unknown
from gemmlab.gemm.problem import Problem
from gemmlab.library.contents import Contents, Entry, frame, layout, name_of
from gemmlab.targets.base import Target

SIDES = ("self", "other")
_ABOUT = {"solution": None, "gflops": float, "device": None, "basis": None}
CONFLICT_COLUMNS = {"kept": None, "reason": None, "compared": bool} | {
    f"{side}_{name}": kind for side in SIDES for name, kind in _ABOUT.items()
}


class _Claim(NamedTuple):
    """One library's winner on a problem that both have."""

    side: str
    entry: Entry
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


def merge(ours: Contents, theirs: Contents, target: Target, prefer: str | None) -> tuple[Contents, pd.DataFrame]:
    """The union, and a row for each problem on which the two have different winners."""
    if prefer not in (None, *SIDES):
        raise InputError(unknown("value of prefer", prefer, SIDES))
    if ours.defaults != theirs.defaults:
        names = " and ".join((each.recipe or {}).get("name", "your own target") for each in (ours, theirs))
        raise InputError(f"These libraries are for {names}, whose fork parameters differ. Keep them apart.")
    merged = replace(ours, rivals={**theirs.candidates(), **ours.candidates()}, faults=ours.faults | theirs.faults)

    def claim(side: str, problem: Problem, entry: Entry) -> _Claim:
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
    return layout(p), p.ldc or p.stored("d")[2], p.beta or 0, p.out_dtype or p.dtype, p.epilogue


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
