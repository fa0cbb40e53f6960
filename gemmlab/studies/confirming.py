"""Time the finalists again before a winner is named: the fastest of many noisy timings is partly luck."""

from collections.abc import Collection, Sequence

from gemmlab.studies import ranking
from gemmlab.studies.history import Row
from gemmlab.studies.limits import Limits
from gemmlab.studies.measuring import CONFIRM_COST, FINALISTS, Bench


def confirm(bench: Bench, champions: Sequence[int], limits: Limits) -> None:
    """On each task, time finalists in turn until the winner has met every rival that seems faster."""
    history = bench.history
    tasks = ranking.by_task(history.active_rows())
    for done, (task, rows) in enumerate(tasks.items()):
        timed: set[int] = set()
        while not limits.stopped and limits.left > 0:
            finalists = [e for e in _finalists(bench, rows, champions, timed) if not bench.setup.withheld(e)]
            if timed.issuperset(finalists):
                break
            share = limits.left / (len(tasks) - done)
            affordable = share / max(CONFIRM_COST * bench.job_seconds, 1e-9)
            if timed.intersection(finalists) and affordable < 2:  # there is no time for a challenger too
                break
            finalists = finalists[: int(max(1, min(affordable, len(finalists))))]
            results = bench.site.confirm(history.tasks[task].device, [bench.job(e, task) for e in finalists])
            heat = ranking.latest_heat(rows) + 1
            new = [bench.row(entry, task, None, result, heat) for entry, result in zip(finalists, results, strict=True)]
            history.rows.extend(new)
            rows += new
            timed.update(finalists)
            bench.save()
            if limits.watch:
                limits.watch()


def _finalists(bench: Bench, rows: Sequence[Row], champions: Sequence[int], timed: Collection[int]) -> list[int]:
    """The most deserving first, in case there is no time for all. None where the winner is settled."""
    leader, standings = ranking.winner(rows), ranking.standings(rows)
    if leader is None:
        return []
    newcomers = ranking.since_heat(rows)
    unconfirmed = leader.heat != ranking.latest_heat(rows) or any(row.status == "ok" for row in newcomers)
    if unconfirmed or (leader.entry not in timed and (leader.disturbed or leader.doubtful)):
        ranked = [row.entry for row in standings]
        holder = ranking.winner(rows[: len(rows) - len(newcomers)])
        defending = [holder.entry] if holder else []
        chosen = [entry for entry in champions if entry in ranked]
        return list(dict.fromkeys([ranked[0], *defending, *ranked[1:FINALISTS], *chosen]))

    def challenges(row: Row) -> bool:
        """A time that cannot be trusted, or an edit that was withheld from the last confirmation, seems faster."""
        unproved = row.doubtful or (bench.history.entries[row.entry].source is not None and row.heat != leader.heat)
        return unproved and row.entry not in timed and (row.us or 0) < (leader.us or 0)

    challengers = [row.entry for row in standings if challenges(row) and not bench.setup.withheld(row.entry)]
    return [leader.entry, *challengers[:FINALISTS]] if challengers else []
