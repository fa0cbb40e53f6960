"""Who leads on each task. A confirmation outranks the search's quick timing, and failing one disqualifies."""

from collections.abc import Sequence
from itertools import zip_longest

from gemmlab.studies.history import Row


def by_task(rows: Sequence[Row]) -> dict[int, list[Row]]:
    tasks: dict[int, list[Row]] = {}
    for row in rows:
        tasks.setdefault(row.task, []).append(row)
    return dict(sorted(tasks.items()))


def standings(rows: Sequence[Row]) -> list[Row]:
    """Of one task's rows, the latest of each entry that never failed, fastest first."""
    failed = {row.entry for row in rows if row.status != "ok"}
    latest = {row.entry: row for row in rows if row.entry not in failed}
    return sorted(latest.values(), key=lambda row: (row.rank_us, -(row.gflops or 0), row.entry))


def winner(rows: Sequence[Row]) -> Row | None:
    """The fastest of the latest heat and of whatever was measured after it."""
    ranked, heat = standings(rows), latest_heat(rows)
    newcomers = {row.entry for row in since_heat(rows)}
    if any(row.heat == heat and not row.impossible for row in ranked):
        ranked = [row for row in ranked if row.heat == heat or row.entry in newcomers]
    return ranked[0] if ranked else None


def latest_heat(rows: Sequence[Row]) -> int:
    return max((row.heat for row in rows), default=0)


def since_heat(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows that came after the latest confirmation."""
    last = next((index for index in reversed(range(len(rows))) if rows[index].heat), -1)
    return rows[last + 1 :]


def winners(rows: Sequence[Row]) -> list[Row]:
    """One row for each task on which something ran correctly."""
    return [row for row in map(winner, by_task(rows).values()) if row]


def leaders(rows: Sequence[Row]) -> list[int]:
    """Entries: each task's winner, then each task's best, then each one's second best, and so on."""
    ranked = [[row.entry for row in standings(own)] for own in by_task(rows).values()]
    in_turns = (entry for place in zip_longest(*ranked) for entry in place if entry is not None)
    return list(dict.fromkeys([*(row.entry for row in winners(rows)), *in_turns]))
