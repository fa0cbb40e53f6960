import itertools

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.errors import InputError


@pytest.mark.parametrize("seed", range(25))
def test_a_cover_is_as_good_as_the_best_of_all_choices(table_of, seed):
    random, kernels = np.random.default_rng(seed), 1 + seed % 4
    rates = random.uniform(1, 100, (12, 9)) * (random.random((12, 9)) < 0.6)
    rates[:, 0] += 1
    results = {m: {f"s{i}": rate or "failed" for i, rate in enumerate(row)} for m, row in enumerate(rates, 1)}
    shares = rates / rates.max(axis=1, keepdims=True)
    least = min(1 - shares[:, list(some)].max(axis=1).mean() for some in itertools.combinations(range(9), kernels))
    cover = gl.cover(table_of(results), kernels=kernels)
    assert cover["regret"].mean() == pytest.approx(least) == cover.attrs["regret"]
    assert cover.attrs["optimal"]
    assert cover["solution"].nunique() <= kernels


def test_two_specialists_beat_the_all_rounder_that_a_greedy_choice_starts_with(table_of):
    table = table_of({8: {"small": 10, "large": 1, "middling": 7}, 16: {"small": 1, "large": 10, "middling": 7}})
    assert gl.cover(table, kernels=1)["regret"].tolist() == pytest.approx([0.3, 0.3])
    for kernels in (2, 50):
        assert gl.cover(table, kernels=kernels)["solution"].tolist() == ["small", "large"]


def test_call_counts_decide_whom_to_serve(table_of):
    table = table_of({8: {"a": 10, "b": 5}, 16: {"a": 1, "b": 10}})
    assert gl.cover(table, 1).attrs["kernels"] == ["b"]
    assert gl.cover(table.assign(calls=table["m"].map({8: 1000, 16: 1})), 1).attrs["kernels"] == ["a"]


def test_a_problem_that_no_chosen_kernel_solves_has_full_regret(table_of):
    cover = gl.cover(table_of({8: {"a": 1}, 16: {"a": 1}, 32: {"a": "wrong", "b": 1}}), 1)
    assert cover["regret"].tolist() == [0, 0, 1]
    assert cover["solution"].isna().tolist() == [False, False, True]
    assert "1 problem" in cover.attrs["note"]


def test_each_device_gets_its_own_kernels(table_of):
    table = pd.concat([table_of({8: {"a": 2, "b": 1}}), table_of({8: {"a": 1, "b": 2}}, device="other")])
    assert gl.cover(table, 1)["solution"].tolist() == ["a", "b"]


@pytest.mark.parametrize(("result", "kernels"), [(1, 0), (1, 1.5), (1, True), ("failed", 1)])
def test_an_impossible_cover_is_refused(table_of, result, kernels):
    with pytest.raises(InputError):
        gl.cover(table_of({8: {"a": result}}), kernels)
