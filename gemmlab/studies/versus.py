"""Winners, each timed in turn with the vendor's library."""

from collections.abc import Iterable

import pandas as pd

from gemmlab.table import PROBLEM_COLUMNS
from gemmlab.targets.base import Job, Target

_TIMINGS = ("gflops", "us", "spread")


def versus_vendor(target: Target, winners: Iterable[tuple[str, Job]]) -> pd.DataFrame:
    """A results table in which each winner's row is followed by the vendor's."""
    rows = []
    for winner, job in winners:
        for name, result in target.versus_vendor(job).items():
            who = {"device": target.device, "solution": winner if name == "gemmlab" else name, "status": result.status}
            timings = {column: getattr(result, column) for column in _TIMINGS}
            rows.append(job.problem.to_dict() | who | timings | {"basis": "measured", "disturbed": result.disturbed})
    columns = None if rows else [*PROBLEM_COLUMNS, "device", "solution", "status", *_TIMINGS, "basis", "disturbed"]
    return pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_TIMINGS, float))
