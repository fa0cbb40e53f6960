import warnings

import pytest

import gemmlab as gl
from gemmlab import analysis


@pytest.fixture(scope="module")
def tables(corpus):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {path.name: gl.read_bench(path) for path in (corpus / "bench").glob("*.*") if path.suffix != ".md"}


def test_every_file_has_a_summary_and_equals_itself(tables):
    for name, table in tables.items():
        assert analysis.summary(table).startswith(f"{len(table):,} row"), name
        assert set(gl.compare(table, table)["verdict"]) <= {"same", "untimed", "still failing"}, name


def test_winners_are_the_ones_that_tensile_marked(tables):
    table = tables["tensilelite_hhs_nn_winner_a.csv"]
    assert analysis.winners(table)["gflops"].tolist() == table.loc[table["winner"], "gflops"].tolist()


def test_a_cover_of_two_equals_the_best_of_every_pair(tables):
    table = tables["tensile_sgemm_nn_2020.csv"]
    rates = table.pivot_table("gflops", ["m", "n", "k"], "solution").to_numpy()
    shares = (rates / rates.max(axis=1, keepdims=True)).T
    best = max(shares.clip(min=one).mean(axis=1).max() for one in shares)
    assert gl.cover(table, 2).attrs["regret"] == pytest.approx(1 - best)
