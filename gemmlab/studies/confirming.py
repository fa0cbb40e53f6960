"""Time the finalists again before a winner is named: the fastest of many noisy timings is partly luck."""

from collections.abc import Sequence

from gemmlab.studies import ranking
from gemmlab.studies.history import Row
from gemmlab.studies.limits import Limits
from gemmlab.studies.measuring import CONFIRM_COST, FINALISTS, Bench, row_of


def confirm(bench: Bench, champions: Sequence[int], limits: Limits) -> None:
    """Hold a heat on each task whose winner is not confirmed, and another whenever all its finalists fail."""
    tasks = ranking.by_task(bench.history.rows)
    for done, (task, rows) in enumerate(tasks.items()):
        while _unsettled(rows) and not limits.stopped and limits.left > 0:
            share = limits.left / (len(tasks) - done)
            affordable = share / max(CONFIRM_COST * bench.job_seconds, 1e-9)
            finalists = _finalists(rows, champions)
            finalists = finalists[: int(max(1, min(affordable, len(finalists))))]
            results = bench.site.confirm(bench.history.tasks[task].device, [bench.job(e, task) for e in finalists])
            heat = ranking.latest_heat(rows) + 1
            new = [row_of(entry, task, None, result, heat) for entry, result in zip(finalists, results, strict=True)]
            bench.history.rows.extend(new)
            rows += new
            bench.save()


def _unsettled(rows: Sequence[Row]) -> bool:
    leader = ranking.winner(rows)
    if leader is None:
        return False
    return leader.heat != ranking.latest_heat(rows) or any(row.status == "ok" for row in ranking.since_heat(rows))


def _finalists(rows: Sequence[Row], champions: Sequence[int]) -> list[int]:
    """The most deserving first, in case there is no time for all."""
    ranked = [row.entry for row in ranking.standings(rows)]
    holder = ranking.winner(rows[: len(rows) - len(ranking.since_heat(rows))])
    defending = [holder.entry] if holder else []
    standing = set(ranked)
    return list(dict.fromkeys([ranked[0], *defending, *ranked[1:FINALISTS], *(c for c in champions if c in standing)]))
