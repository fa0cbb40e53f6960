"""A library's contents from a study's history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from gemmlab.libraries.contents import Contents, Edit, Entry, Key
from gemmlab.search.genes import Candidate
from gemmlab.studies import ranking
from gemmlab.studies.history import History
from gemmlab.table import FAULTS

MOST_RIVALS = 64  # that win nowhere, and are kept because a cut may want them


def gather(history: History, device: str, defaults: Mapping[str, object]) -> Contents:
    facts, entries, rivals, faults = history.facts, {}, dict[Key, Candidate](), set()
    contents = Contents({}, defaults, facts["target"], facts["description"])
    generated = {i: contents.key(each.candidate) for i, each in enumerate(history.entries[:]) if each.source is None}
    for task, rows in ranking.by_task(history.active_rows()).items():
        problem, where = history.tasks[task]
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
            entries[problem] = Entry(dict(winner), device, facts["basis"], best.gflops, best.us, times, edit=edit)
    contents = replace(contents, entries=entries)
    kept = _worth_keeping(list(entries.values()), list(contents.winners()), list(rivals))
    return replace(
        contents,
        entries={p: replace(e, times={k: e.times[k] for k in kept if k in e.times}) for p, e in entries.items()},
        rivals={each: dict(rivals[each]) for each in kept if each in rivals},
        faults=frozenset((problem, each) for problem, each in faults if each in kept),
    )


def _worth_keeping(entries: Sequence[Entry], winners: Sequence[Key], rivals: Sequence[Key]) -> dict[Key, np.ndarray]:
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
