"""Who leads on each task. A confirmation outranks the search's quick timing, and failing one disqualifies."""

from collections.abc import Collection, Sequence
from itertools import zip_longest

from gemmlab.study.history import Row

FINALISTS = 5
DISTURBED_MARGIN = 1.1  # the estimate behind a disturbed timing is rough, so it must lead a clean one by this much


def by_task(rows: Sequence[Row]) -> dict[int, list[Row]]:
    tasks: dict[int, list[Row]] = {}
    for row in rows:
        tasks.setdefault(row.task, []).append(row)
    return dict(sorted(tasks.items()))


def standings(rows: Sequence[Row]) -> list[Row]:
    """Of one task's rows, the latest of each entry that never failed, fastest first.

    Where the latest is disturbed, the entry's last clean timing places it.
    """
    failed = {row.entry for row in rows if row.status != "ok"}
    latest = {row.entry: row for row in rows if row.entry not in failed}
    clean_us = {row.entry: row.rank_us for row in rows if not row.disturbed and not row.doubtful}

    def place(row: Row) -> tuple[float, float, int]:
        us = clean_us.get(row.entry, row.rank_us * DISTURBED_MARGIN) if row.disturbed else row.rank_us
        return us, -(row.gflops or 0), row.entry

    return sorted(latest.values(), key=place)


def winner(rows: Sequence[Row]) -> Row | None:
    """The fastest of the latest round of confirmation and of whatever was measured after it."""
    ranked, round = standings(rows), latest_round(rows)
    newcomers = {row.entry for row in since_round(rows)}
    if any(row.round == round and not row.impossible for row in ranked):
        ranked = [row for row in ranked if row.round == round or row.entry in newcomers]
    return ranked[0] if ranked else None


def latest_round(rows: Sequence[Row]) -> int:
    return max((row.round for row in rows), default=0)


def since_round(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows that came after the latest confirmation."""
    last = next((index for index in reversed(range(len(rows))) if rows[index].round), -1)
    return rows[last + 1 :]


def winners(rows: Sequence[Row]) -> list[Row]:
    """One row for each task on which something ran correctly."""
    return [row for row in map(winner, by_task(rows).values()) if row]


def leaders(rows: Sequence[Row]) -> list[int]:
    """Entries: each task's winner, then each task's best, then each one's second best, and so on."""
    ranked = [[row.entry for row in standings(own)] for own in by_task(rows).values()]
    in_turns = (entry for place in zip_longest(*ranked) for entry in place if entry is not None)
    return list(dict.fromkeys([*(row.entry for row in winners(rows)), *in_turns]))


def finalists(
    rows: Sequence[Row], champions: Sequence[int], timed: Collection[int], edits: Collection[int]
) -> list[int]:
    """Whom to confirm next on a task, the most deserving first. Nobody, where the winner is settled.

    `timed` have just been confirmed, and `edits` are the edited listings that may run.
    """
    leader, placed = winner(rows), standings(rows)
    if leader is None:
        return []
    newcomers = since_round(rows)
    unconfirmed = leader.round != latest_round(rows) or any(row.status == "ok" for row in newcomers)
    if unconfirmed or (leader.entry not in timed and (leader.disturbed or leader.doubtful)):
        ranked = [row.entry for row in placed]
        holder = winner(rows[: len(rows) - len(newcomers)])
        defending = [holder.entry] if holder else []
        chosen = [entry for entry in champions if entry in ranked]
        return list(dict.fromkeys([ranked[0], *defending, *ranked[1:FINALISTS], *chosen]))

    def challenges(row: Row) -> bool:
        """A time that cannot be trusted, or an edit that was withheld from the last confirmation, seems faster."""
        unproved = row.doubtful or (row.entry in edits and row.round != leader.round)
        return unproved and row.entry not in timed and (row.us or 0) < (leader.us or 0)

    challengers = [row.entry for row in placed if challenges(row)]
    return [leader.entry, *challengers[:FINALISTS]] if challengers else []
