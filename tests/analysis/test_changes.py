import io

import pandas as pd
import pytest

from gemmlab.analysis import changes, summary

BEFORE = {m: {"a": 100, "b": 80} for m in (1, 2, 3, 4, 5, 6, 7, 8)}
AFTER = {
    1: {"a": 50, "b": 40},
    2: {"a": 50, "b": 80},
    3: {"b": 80},
    4: {"a": [100, "wrong"], "b": 80},
    5: {"a": [80, 90, 100], "b": 80},
    6: {"a": "timeout", "b": "failed"},
    7: {"a": 100, "b": 200},
    9: {"a": 1},
}


@pytest.fixture
def runs(table_of):
    tables = table_of(BEFORE), table_of(AFTER)
    forks = {"DepthU": {"a": 16, "b": 32}, "Stages": {"a": 2, "b": 2}, "WorkGroup": {"a": (8, 8), "b": (8, 8)}}
    return [table.assign(**{name: table["solution"].map(fork) for name, fork in forks.items()}) for table in tables]


def test_each_change_has_its_cause(runs):
    before, after = runs
    found = (
        changes(pd.read_csv(io.StringIO(before.to_csv())), after).set_index("m").fillna({"cause": "", "differs": ""})
    )
    assert {m: (row["cause"], row["differs"]) for m, row in found.iterrows()} == {
        1: ("the same solution got slower", ""),
        2: ("another solution won", "DepthU 16 → 32"),
        3: ("the old winner is missing", "DepthU 16 → 32"),
        4: ("the old winner failed", "DepthU 16 → 32"),
        5: ("within the noise", ""),
        6: ("the old winner failed", ""),
        7: ("another solution won", "DepthU 16 → 32"),
        8: ("", ""),
        9: ("", ""),
    }
    assert found.loc[[2, 7], "old_winner_speedup"].tolist() == pytest.approx([0.5, 1])


def test_regressions_are_ranked_by_the_time_lost_in_all_calls(runs):
    before, after = runs
    assert changes(before, after)["m"].tolist() == [6, 1, 4, 3, 2, 7, 5, 9, 8]
    found = changes(before, after.assign(calls=after["m"].map({2: 1000, 3: 10}).fillna(1)))
    assert found["m"].tolist()[:5] == [6, 2, 3, 1, 4]
    assert found["lost_us"].iloc[1] == pytest.approx(1000 * 2 * 2 * 64 * 64 * (1 / 80 - 1 / 100) / 1e3)
    assert [line.partition("×")[0] for line in summary(found).splitlines()[4:7]] == ["6", "2", "3"]


def test_a_solution_is_known_by_its_name_when_a_new_build_renumbers_it(runs):
    before, after = (
        table.assign(solution_index=table["solution"].map(numbers), hipblaslt_build=f"git {numbers['a']}")
        for table, numbers in zip(runs, ({"a": 1, "b": 2}, {"a": 2, "b": 1}), strict=True)
    )
    found = changes(before, after)
    assert found.set_index("m")["cause"][1] == "the same solution got slower"
    assert "different builds" in found.attrs["note"]


def test_without_names_no_cause_is_claimed(runs):
    found = changes(*(table.assign(solution=None) for table in runs))
    assert set(found.loc[found["verdict"] == "slower", "cause"]) == {"unknown, as solutions have no names"}
