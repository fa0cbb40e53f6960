"""Candidates as points for the surrogate. Two points are min(|x − y|, 1) apart in each feature.

An ordered feature runs from 0 to 1. An unordered one is a whole-number label, so any two labels are 1 apart.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gemmlab.search.genes import SCALARS, Candidate, freeze

ABSENT = -1.0  # as far as can be from every value
MAX_ELEMENTS = 16  # of a list value that get features of their own
# How much is expected of a feature, beside the order of a list of numbers.
SWITCH, ELEMENT, TWOS, LABEL = 0.6, 0.5, 0.25, 0.08

Column = tuple[np.ndarray, float]  # a feature of each distinct value, and how much it is expected to matter


def describe(candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
    """A row of features for each candidate, and each feature's expected relevance. Constants have no features."""
    features, relevance = [], []
    for name in sorted(set().union(*candidates)):
        values = [candidate.get(name) for candidate in candidates]
        if not SCALARS.issuperset(map(type, values)):
            values = list(map(freeze, values))
        labels = {value: label for label, value in enumerate(dict.fromkeys(values))}
        codes = np.array([labels[value] for value in values])
        for column, expected in _columns(list(labels)):
            features.append(column[codes])
            relevance.append(expected)
    return np.array(features, dtype=np.float32).reshape(-1, len(candidates)).T, np.array(relevance)


def gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.minimum(np.abs(a - b), 1)


def _columns(values: Sequence[Any]) -> Iterator[Column]:
    if len(values) < 2:
        return
    labels = np.arange(len(values), dtype=float)
    numbers = [value for value in values if isinstance(value, int | float)]
    lists = [value for value in values if isinstance(value, tuple)]
    if len(values) == 2 or max(len(numbers), len(lists)) < 2:
        yield labels, SWITCH if len(values) == 2 else 1.0
        return
    yield labels, LABEL  # any one value may be special, as a tile is that happens to divide the problem
    if len(numbers) > 1:
        order = _ranks(values)
        yield order, 1.0
        # Hardware works in powers of two, so 96 can be more like 32 than like 80.
        if all(isinstance(number, int) for number in numbers):
            twos = _ranks([value & -value if isinstance(value, int) else None for value in values])
            if np.ptp(twos) and not np.array_equal(twos, order):
                yield twos, TWOS
    for place in range(min(max(map(len, lists), default=0), MAX_ELEMENTS)):
        items = [value[place] if isinstance(value, tuple) and place < len(value) else None for value in values]
        if len(set(items)) > 1:
            ordered = any(isinstance(item, int | float) for item in items)
            yield _ranks(items) if ordered else np.array([items.index(item) for item in items], dtype=float), ELEMENT


def _ranks(values: Sequence[Any]) -> np.ndarray:
    """Each number's place among the distinct numbers, from 0 to 1."""
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    places = {number: place / max(len(numbers) - 1, 1) for place, number in enumerate(numbers)}
    return np.array([places.get(value, ABSENT) for value in values])
