"""A study's winners as a library."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import FAULTS
from gemmlab.library import Library
from gemmlab.library.cut_and_merge import with_calls
from gemmlab.library.data import Edit, Key, LibraryData, LibraryEntry, defaults_of
from gemmlab.library.resolution import warn_of_changes, with_untrusted_edits
from gemmlab.search.genes import Candidate
from gemmlab.study import ranking
from gemmlab.study.history import Record
from gemmlab.targets.base import Target

MOST_RIVALS = 64  # that win nowhere, and are kept because a cut may want them


def library_of(record: Record, target: Target, device: str, withheld: Collection[Problem], calls: Any) -> Library:
    """On the `withheld` problems, the winner is an edit that the user has not agreed to run."""
    data = with_untrusted_edits(_gather(record, device, defaults_of(target)), target, only=withheld)
    data = data if calls is None else with_calls(data, calls)
    if target.recipe():  # on a cluster, only a worker can name the device of the user's own target
        warn_of_changes(data, target)
    return Library(target, data)


def _gather(record: Record, device: str, defaults: Mapping[str, object]) -> LibraryData:
    (spec, _, history), entries, rivals, faults = record, {}, dict[Key, Candidate](), set()
    data = LibraryData({}, defaults, spec.target, spec.description)
    generated = {i: data.key(each.candidate) for i, each in enumerate(history.entries[:]) if each.source is None}
    for task, rows in ranking.by_task(record.active_rows()).items():
        problem, where = spec.tasks[task]
        if where != device:
            continue
        failed = (row.entry for row in rows if row.status in FAULTS)
        faults |= {(problem, generated[entry]) for entry in failed if entry in generated}
        if best := ranking.winner(rows):
            timed = [row for row in ranking.standings(rows) if row.entry in generated and not row.impossible]
            rivals |= {generated[row.entry]: history.entries[row.entry].candidate for row in timed}
            times = {generated[row.entry]: row.us for row in timed if row.us}
            _, winner, source = history.entries[best.entry]
            edit = Edit(source) if source else None
            entries[problem] = LibraryEntry(dict(winner), device, spec.basis, best.gflops, best.us, times, edit=edit)
    data = replace(data, entries=entries)
    kept = _worth_keeping(list(entries.values()), list(data.winners()), list(rivals))
    return replace(
        data,
        entries={p: replace(e, times={k: e.times[k] for k in kept if k in e.times}) for p, e in entries.items()},
        rivals={each: dict(rivals[each]) for each in kept if each in rivals},
        faults=frozenset((problem, each) for problem, each in faults if each in kept),
    )


def _worth_keeping(
    entries: Sequence[LibraryEntry], winners: Sequence[Key], rivals: Sequence[Key]
) -> dict[Key, np.ndarray]:
    """The winners, and the best all-rounders. No cut wants a candidate that another one matches on every problem."""

    def shares(candidate: Key) -> np.ndarray:
        return np.array([min((entry.us or 0) / entry.times.get(candidate, np.inf), 1) for entry in entries])

    kept = {winner: shares(winner) for winner in winners}
    for rival, own in sorted(((rival, shares(rival)) for rival in rivals), key=lambda pair: -pair[1].sum()):
        if len(kept) >= len(winners) + MOST_RIVALS:
            break
        if not any((other >= own).all() for other in kept.values()):
            kept[rival] = own
    return kept
