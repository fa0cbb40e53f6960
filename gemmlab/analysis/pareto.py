"""Pareto fronts: the solutions that no other beats in both speed and cost."""

import re

import numpy as np
import pandas as pd

from gemmlab.analysis.problems import labels, select
from gemmlab.analysis.scores import AnalysisWarning, Flags, Floats, Ints, Scores, noted, places, score, sorted_within
from gemmlab.errors import InputError, unknown, warn_caller
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import COST_COLUMNS, DERIVED_COLUMNS
from gemmlab.text import counted, listed

OTHER = "other_gflops"


def pareto(table: pd.DataFrame, cost: str | Problem | None = None, *, dominated: bool = False) -> pd.DataFrame:
    """The table's rows that lie on each problem's front, cheapest first.

    `cost` is a column in which less is better; by default, the first cost column that varies, stated or derived.
    It may also be another problem, or its size as "MxNxK": the front then weighs speed here against `other_gflops`
    there.
    `dominated=True` keeps every solution, and `on_front` tells them apart.

    A table without costs has no fronts. It gives every solution with its `rank`, and a warning that says why.
    """
    result = fronts_of(score(table), cost, dominated=dominated)
    if result.attrs["cost"] is None and len(result):
        warn_caller(result.attrs["note"], AnalysisWarning)
    return result


def fronts_of(scores: Scores, cost: str | Problem | None, *, dominated: bool) -> pd.DataFrame:
    if isinstance(cost, Problem) or (isinstance(cost, str) and re.fullmatch(r"\d+([xX×]\d+)+", cost.strip())):
        name, price = OTHER, -_speed_on(scores, cost)
    elif column := cost_column(scores, cost):
        name, price = column, scores.cost(column)
    else:
        return _ranking(scores, cost)

    entries, on_front = by_price(scores, price)
    kept = slice(None) if dominated else on_front
    result = scores.rows(entries[kept])
    if name == OTHER or result[name].isna().any():
        result[name] = price[entries[kept]] * (-1 if name == OTHER else 1)
    if name in DERIVED_COLUMNS:  # a file without costs of its own keeps its ranking
        result["rank"] = _ranks(scores)[entries[kept]]
    result["on_front"] = on_front[kept]
    unpriced = len(price) - len(entries)
    notes = [f"Left out for lack of {name}: {counted(unpriced, 'result')}."] if unpriced else []
    return noted(result, notes, cost=name)


def by_price(scores: Scores, price: Floats) -> tuple[Ints, Flags]:
    """The entries that have a price, each problem's cheapest first, and which of them are on its front."""
    priced = np.flatnonzero(np.isfinite(price))
    # Entries come fastest first and the sort is stable, so the fastest leads among those of one cost.
    entries = priced[sorted_within(scores.problem[priced], price[priced])]
    return entries, undominated(scores.problem[entries], price[entries], scores.speed[entries])


def undominated(problem: Ints, price: Floats, speed: Floats) -> Flags:
    """For points sorted by problem, price and falling speed. Equal points do not dominate each other."""
    fastest_so_far = pd.Series(speed).groupby(problem).cummax().to_numpy()
    opens = np.diff(problem, prepend=-1) != 0
    improves = opens | (speed > np.roll(fastest_so_far, 1))
    differs = opens | (speed != np.roll(speed, 1)) | (price != np.roll(price, 1))
    return improves[differs][np.cumsum(differs) - 1]


def cost_column(scores: Scores, cost: object) -> str | None:
    table = scores.table
    if cost in ("us", "gflops"):
        raise InputError(
            f"{cost!r} is not a cost: on one problem, time is only the reciprocal of GFLOPS. "
            "Name a column such as 'workspace_bytes', or another size such as '512x512x512'."
        )
    if cost is not None and (
        not isinstance(cost, str) or cost not in {*table.columns, *COST_COLUMNS, *DERIVED_COLUMNS}
    ):
        numeric = [str(name) for name in table.select_dtypes("number") if name not in (*scores.key, "gflops", "us")]
        raise InputError(unknown("cost", cost, dict.fromkeys([*COST_COLUMNS, *numeric])))
    if cost is None:
        return default_cost(scores)
    return None if np.isnan(scores.cost(cost)).all() else cost


def default_cost(scores: Scores) -> str | None:
    """The first cost in which the solutions of some problem differ. A stated cost comes before a derived one."""
    stated = [name for name in COST_COLUMNS if name in scores.table and not np.isnan(scores.cost(name)).all()]
    derived = [name for name in DERIVED_COLUMNS if name in scores.table]
    telling = (name for name in (*stated, *derived) if scores.differ(scores.cost(name)))
    return next(telling, next(iter(stated), None))


def _speed_on(scores: Scores, other: Problem | str) -> Floats:
    """Each entry's GFLOPS on another problem, on the same device."""
    scores.require_names("A front against another size")
    chosen, place = np.flatnonzero(select(scores.problems, other)), places(scores.problems)
    if len(set(place[chosen])) < len(chosen):
        alike = listed(labels(scores.problems.iloc[chosen]))
        raise InputError(f"{other} fits several problems: {alike}. Pass a gl.Problem with the fields that differ.")
    pair = place[scores.problem] * len(scores.table) + scores.solution
    there = np.isin(scores.problem, chosen)
    return pd.Series(scores.speed[there], index=pair[there]).reindex(pair).to_numpy()


def _ranks(scores: Scores) -> Ints:
    return pd.Series(scores.speed).groupby(scores.problem).rank("min", ascending=False).to_numpy(dtype=int)


def _ranking(scores: Scores, cost: str | None) -> pd.DataFrame:
    result = scores.rows(np.arange(len(scores.row)))
    result["rank"] = _ranks(scores)
    result["on_front"] = result["rank"] == 1
    lack = f"no {cost}" if cost else f"no cost column ({', '.join(COST_COLUMNS)}) and no derived cost that varies"
    why = (
        f"This is a ranking, not a front: the table has {lack}, and time is only the reciprocal of GFLOPS. "
        "For a front, pass cost= a numeric column or another size."
    )
    return noted(result, [why if len(result) else "No row has a valid timing."], cost=None)
