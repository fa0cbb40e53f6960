"""Cutting a library down to a few kernels, and what that loses."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.cover import cover
from gemmlab.analysis.scores import whole
from gemmlab.checks import checked_rate
from gemmlab.errors import InputError
from gemmlab.formats.definitions import read_workload
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.workload import Workload
from gemmlab.library.contents import Contents, Entry, Key, frame, layout, name_of
from gemmlab.targets.base import Target

UNTIMED = 1e-3  # the worth of a valid kernel that has no time there: more than none, less than any that has
LOSS_COLUMNS = {"solution": None, "gflops": float, "best_solution": None, "best_gflops": float, "regret": float}


def with_calls(contents: Contents, calls: Any) -> Contents:
    """Counts from a mapping by problem, a workload or a table. A tuned problem that they leave out is never called."""
    if isinstance(calls, pd.DataFrame):
        calls = read_workload(calls)
    if isinstance(calls, Workload):
        calls = dict(zip(calls.problems, calls.weights, strict=True))
    if not isinstance(calls, Mapping) or not all(isinstance(problem, Problem) for problem in calls):
        raise InputError("calls is a gl.Workload, a table with a 'calls' column, or a dict of counts by gl.Problem.")
    counts = dict.fromkeys(contents.entries, 0.0)
    alike = {layout(problem): problem for problem in counts}
    for problem, count in calls.items():
        if tuned := (problem if problem in counts else alike.get(layout(problem))):
            counts[tuned] += 0 if count == 0 else checked_rate("A count of calls", count)
    if not any(counts.values()):
        raise InputError(f"calls names none of the tuned problems, such as {next(iter(counts), 'none')}.")
    return replace(contents, entries={p: replace(entry, calls=counts[p]) for p, entry in contents.entries.items()})


def cut(contents: Contents, target: Target, kernels: int) -> tuple[Contents, pd.DataFrame]:
    """What remains, and each problem's loss."""
    count, candidates = whole("kernels", kernels), contents.candidates()
    weights, chosen, optimal, shares = _weights(contents), list(contents.winners()), True, {}
    if len(chosen) > count:
        shares = {problem: _shares(contents, target, problem, candidates) for problem in contents.entries}
        chosen, optimal = _choose(shares, weights, list(candidates), count)
    entries = {}
    for problem, entry in contents.entries.items():
        own = contents.key(entry.winner)
        best = own if own in chosen else max(chosen, key=lambda each: shares[problem].get(each, 0))
        times = {each: us for each, us in entry.times.items() if each in chosen}
        if best == own:
            entries[problem] = replace(entry, times=times)
        elif best in shares[problem]:
            us = times.get(best)
            speed: dict[str, Any] = {"gflops": entry.gflops_at(us), "us": us, "times": times if us else {}}
            entries[problem] = replace(entry, winner=candidates[best], edit=None, **speed)
    rivals = {each: candidates[each] for each in chosen}
    faults = frozenset((problem, each) for problem, each in contents.faults if each in chosen)
    after = replace(contents, entries=entries, rivals=rivals, faults=faults)
    losses = losses_between(contents, after, target)
    known = losses["regret"].notna().to_numpy()
    weight = np.array(list(weights.values()))[known]
    regret = float(np.average(losses["regret"][known], weights=weight)) if weight.any() else math.nan
    weighted = any(entry.calls for entry in contents.entries.values())
    losses.attrs = {"regret": regret, "optimal": optimal, "weighted": weighted}
    return after, losses


def _shares(contents: Contents, target: Target, problem: Problem, candidates: Mapping[Key, Any]) -> dict[Key, float]:
    """Each usable candidate's share of the winner's speed. A quick timing never outranks the confirmed winner."""
    entry = contents.entries[problem]
    best = contents.us(entry) or min(entry.times.values(), default=0)
    timed = {each: max(min(best / us, 1), 2 * UNTIMED) for each, us in entry.times.items()}
    usable = (each for each, candidate in candidates.items() if contents.suits(target, problem, candidate))
    return {each: timed.get(each, UNTIMED) for each in usable} | {contents.key(entry.winner): 1}


def _weights(contents: Contents) -> dict[Problem, float]:
    """Each problem's total time. Where times are missing, or from several devices, its arithmetic stands in."""
    entries = contents.entries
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


def losses_between(before: Contents, after: Contents, target: Target) -> pd.DataFrame:
    """Regret is 1 where no kernel is left, and empty where the one that takes over was never timed."""

    def row(old: Entry, new: Entry | None) -> dict[str, Any]:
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
