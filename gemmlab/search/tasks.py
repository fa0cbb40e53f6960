"""Several tasks at once: which are near each other, and how to take turns between them."""

from collections.abc import Sequence
from random import Random

import numpy as np

Coordinates = Sequence[Sequence[float]]


def closeness(sources: Coordinates, tasks: Coordinates) -> np.ndarray:
    """Sources by tasks: how much each source has to say about each task. It falls with distance, but never to 0."""
    a, b = np.array(sources, dtype=float), np.array(tasks, dtype=float)
    return 1 / (1 + np.abs(a[:, None] - b).sum(axis=2)) ** 3


def borrow(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's mean over the columns that it has, weighted for each task. NaN for a row that has none."""
    total = ~np.isnan(table) @ weights
    return np.nan_to_num(table) @ weights / np.where(total > 0, total, np.nan)


def spread_out(tasks: Coordinates, count: int, rng: Random) -> list[int]:
    """Some tasks that stand for all of them: each is drawn far from those drawn before."""
    if len(tasks) <= count:
        return list(range(len(tasks)))
    points, gaps, chosen = np.array(tasks, dtype=float), np.full(len(tasks), 1e6), []
    for _ in range(count):
        chosen += rng.choices(range(len(tasks)), gaps.tolist())
        gaps = np.minimum(gaps, np.abs(points - points[chosen[-1]]).sum(axis=1) + 1e-3)
        gaps[chosen] = 0
    return chosen


def in_turns(merit: np.ndarray, count: int) -> list[int]:
    """Rows by their best place in any column: every column's winner, then every runner-up, and so on."""
    order = np.argsort(-merit, axis=0, kind="stable")[:count]
    ranked = order[~np.isnan(np.take_along_axis(merit, order, axis=0))]
    return list(dict.fromkeys(ranked.tolist()))[:count]


def informative(merit: np.ndarray, count: int, rng: Random) -> list[int]:
    """At most `count` rows for a model to learn from: the best, the latest, and some of the others."""
    if len(merit) <= count:
        return list(range(len(merit)))
    rows = {*in_turns(merit, count // 2), *range(len(merit) - count // 4, len(merit))}
    others = [row for row in range(len(merit)) if row not in rows]
    return sorted([*rows, *rng.sample(others, count - len(rows))])
