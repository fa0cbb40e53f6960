import itertools
import json
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gemmlab.errors import InputError
from gemmlab.search.space import SearchSpace, key

LISTS = st.dictionaries(st.sampled_from("abc"), st.lists(st.integers(0, 3), min_size=1, max_size=3), max_size=3)
ALTERNATIVES = st.lists(st.dictionaries(st.sampled_from("bcd"), st.integers(0, 3)), min_size=1, max_size=3)


@given(LISTS, st.lists(ALTERNATIVES, max_size=2))
def test_walking_and_sampling_give_each_combination_once(lists, groups):
    layers = [[{name: value} for value in values] for name, values in lists.items()] + groups
    expected = {key({n: v for part in parts for n, v in part.items()}) for parts in itertools.product(*layers)}
    space = SearchSpace(lists, groups=groups)
    assert sorted(map(key, space)) == sorted(map(key, space.sample(10_000))) == sorted(expected)
    assert all(candidate in space for candidate in space)
    assert space.census().valid == len(expected)


def test_size_counts_combinations_before_validity():
    space = SearchSpace({"Tile": [2, 32], "Unroll": [1, 2, 4]}, valid=lambda c: c["Tile"] > c["Unroll"])
    assert (space.size, len(list(space))) == (6, 4)
    assert {"Tile": 2, "Unroll": 4} not in space
    assert {"Tile": 64, "Unroll": 4} not in space


def test_a_huge_space_is_sampled_without_being_walked():
    space = SearchSpace({f"p{index}": range(10) for index in range(30)}, lambda c: c["p0"] == 3)
    drawn = space.sample(50, seed=1)
    assert space.size == 10**30
    assert drawn == space.sample(50, seed=1) != space.sample(50, seed=2)
    assert len(set(map(key, drawn))) == 50
    assert {candidate["p0"] for candidate in drawn} == {3}
    assert space.census(2000).valid == pytest.approx(10**29, rel=0.2)


def test_sampling_is_uniform():
    space = SearchSpace({"a": [0, 1, 2], "b": [0, 1]}, lambda c: c["a"] or c["b"])
    counts = Counter(key(space.sample(1, seed)[0]) for seed in range(1000))
    assert len(counts) == 5
    assert 160 < min(counts.values()) <= max(counts.values()) < 240


def test_an_empty_space_says_which_rules_rejected_how_many():
    def rules(candidate):
        return {"registers": "too many"} if candidate["a"] > 1 else {"alignment": "it is odd"}

    with pytest.raises(InputError, match=r"(?s)registers rejected 3.*too many.*alignment rejected 1"):
        SearchSpace({"a": [1, 2, 3, 4]}, rules=rules).sample(1)


def test_the_census_names_values_that_nothing_valid_has():
    census = SearchSpace({"a": [1, 2, 3], "b": [1, 2]}, lambda c: c["a"] < 3).census()
    assert (census.valid, census.exact, census.rejected, census.unused) == (4, True, {"valid": 2}, {"a": [3]})


def test_values_become_json_and_candidates_are_copies():
    space = SearchSpace({"a": np.arange(2), "mi": [(16, 16), (32, 8)]})
    assert list(SearchSpace.from_dict(json.loads(json.dumps(space.to_dict())))) == list(space)
    next(iter(space))["mi"].append(1)
    assert next(iter(space)) == {"a": 0, "mi": [16, 16]}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([1, 2], "maps names to lists"),
        ({"a": 4}, "needs a list"),
        ({"a": "xy"}, "needs a list"),
        ({"a": []}, "no values"),
        ({"a": {1, 2}}, "is a set"),
        ({"a": itertools.count()}, "too many"),
        ({"a": [float("nan")]}, "cannot store"),
        ({"gflops": [1]}, "reserved"),
        ({3: [1]}, "name is text"),
    ],
)
def test_bad_lists_are_refused(parameters, message):
    with pytest.raises(InputError, match=message):
        SearchSpace(parameters)


def test_a_fault_in_the_validity_function_names_the_candidate():
    with pytest.raises(InputError, match=r"KeyError\('b'\) on \{'a': 1\}"):
        SearchSpace({"a": [1]}, lambda c: c["b"]).sample(1)


def test_an_estimated_census_is_printed_to_two_figures():
    space = SearchSpace({name: range(7) for name in "abcdefghijopqr"}, lambda c: c["a"] < 3)
    assert re.search(r"about [23]\d0,000,000,000 valid \(estimated\)", str(space.census(2000)))
