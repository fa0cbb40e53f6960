"""Every timing here is made up."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import yaml

import gemmlab as gl
from gemmlab.formats.tensile.config import parse_config

LISTS = {"DepthU": [16, 32, 64], "GlobalSplitU": [1, 2, 4], "SourceSwap": [0, 1]}
KIND = {"OperationType": "GEMM", "DataType": "S", "TransposeB": False}


def config_of(forks, sizes):
    block = {"ForkParameters": [{name: values} for name, values in forks.items()]}
    block["BenchmarkFinalParameters"] = [{"ProblemSizes": [{"Exact": [m, 64, 64]} for m in sizes]}]
    return parse_config(yaml.safe_dump({"BenchmarkProblems": [[KIND, block]]}, default_flow_style=None))


def sweep(config, rate):
    """`rate(m, candidate)` is None where Tensile would have built nothing."""
    (search,) = config.searches
    rows = [
        problem.to_dict() | {"solution": str(each), "gflops": gflops, "status": "ok"} | each
        for problem in search.problems
        for each in search.space
        if (gflops := rate(problem.m, each))
    ]
    return pd.DataFrame(rows)


def regrets(table, lists):
    inside = table[table[list(lists)].isin(lists).all(axis=1)]
    return (1 - inside.groupby("m")["gflops"].max() / table.groupby("m")["gflops"].max()).fillna(1)


def fewest(table, regret):
    """By trying every choice of sublists."""
    near = table[table["gflops"] >= (1 - regret) * table.groupby("m")["gflops"].transform("max")]
    good = [set(rows[list(LISTS)].itertuples(index=False)) for _, rows in near.groupby("m")]
    sublists = [[c for n in (1, 2, 3) for c in itertools.combinations(values, n)] for values in LISTS.values()]
    return min(
        math.prod(map(len, lists))
        for lists in itertools.product(*sublists)
        if all(each.intersection(itertools.product(*lists)) for each in good)
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_lists_are_the_smallest_that_keep_the_regret(seed):
    random, config, allowed = np.random.default_rng(seed), config_of(LISTS, [1, 2, 3, 4]), seed / 50
    table = sweep(config, lambda m, candidate: random.random() > 0.3 and random.uniform(60, 100))
    narrowed = gl.narrow(config, table, allowed)
    written = parse_config(narrowed.config.to_yaml()).searches[0].space
    true = regrets(table, written.parameters)
    assert true.max() <= allowed + 1e-12
    assert narrowed.regrets.sort_values("m")["regret"].tolist() == pytest.approx(true.tolist())
    assert (
        narrowed.combinations.values.tolist()
        == [[0, 18, fewest(table, allowed), True]]
        == [[0, 18, written.size, True]]
    )


def test_a_size_that_is_left_out_does_not_choose_the_lists():
    config = config_of({"DepthU": [16, 32]}, [1, 2, 3])
    narrowed = gl.narrow(config, sweep(config, lambda m, c: 100 if c["DepthU"] == (32 if m == 3 else 16) else 70))
    assert narrowed.regrets["regret"].tolist() == [0, 0, 0]
    assert narrowed.regrets["held_out_regret"].tolist() == pytest.approx([0, 0, 0.3])
    assert "these sizes and these timings alone" in str(narrowed) and "expect about 10.00%" in str(narrowed)


def test_only_lists_with_an_order_have_edges():
    config = config_of(LISTS | {"PrefetchGlobalRead": [1, 2]}, [1, 2])

    def rate(m, c):
        return c["DepthU"] + c["SourceSwap"] + c["PrefetchGlobalRead"] - abs(c["GlobalSplitU"] - 2)

    (edge,) = gl.narrow(config, sweep(config, rate)).edges.itertuples()  # Tensile prefetches no more than twice
    assert (edge.parameter, edge.edge, edge.value, edge.sizes, edge.try_next) == (
        "DepthU",
        "highest",
        64,
        2,
        [128, 256],
    )
    assert edge.gain == pytest.approx(67 / 35 - 1)


def test_a_group_keeps_whole_alternatives():
    group = [{"DepthU": 16, "StreamK": 0}, {"DepthU": 32, "StreamK": 3}, {"DepthU": 64, "StreamK": 0}]
    config = config_of({"SourceSwap": [0, 1], "Groups": [group]}, [16, 32])
    space = (
        gl.narrow(config, sweep(config, lambda m, c: 100 - abs(c["DepthU"] - m) + 9 * c["SourceSwap"]))
        .searches[0]
        .space
    )
    assert (space.parameters, space.groups) == ({"SourceSwap": [1]}, [group[:2]])


def test_a_wrong_solution_wins_nothing_and_a_size_with_no_timing_is_reported():
    config = config_of({"DepthU": [16, 32, 64]}, [1, 2])
    table = sweep(config, lambda m, c: m == 1 and c["DepthU"])
    narrowed = gl.narrow(config, table.assign(status=["ok", "ok", "wrong"]))
    assert narrowed.searches[0].space.parameters == {"DepthU": [32]}
    assert "1 of its 2 sizes had no valid timing" in str(narrowed) and "One size gives no estimate" in str(narrowed)


@pytest.mark.parametrize("regret", [-0.1, 1, 2, "2%", True, math.nan])
def test_a_regret_is_a_share(regret):
    config = config_of(LISTS, [1])
    with pytest.raises(gl.GemmlabError, match=r"0\.02 for 2%"):
        gl.narrow(config, sweep(config, lambda m, c: 1), regret)


def test_results_of_another_config_are_refused():
    table = sweep(config_of({"DepthU": [8]}, [1]), lambda m, c: 1)
    with pytest.raises(gl.GemmlabError, match=r"No valid timing .* its DepthU is 8"):
        gl.narrow(config_of(LISTS, [1]), table)


def test_the_solutions_yaml_joins_by_position_in_the_configs_own_values(tmp_path):
    config = config_of({"DepthU": [16, 32], "StoreRemapVectorWidth": [0, -1]}, [128])
    derived = [(16, 0), (32, 4), (48, 0)]  # only -1 can have become 4, and nothing asked for 48
    solutions = [{"SolutionIndex": i, "DepthU": d, "StoreRemapVectorWidth": w} for i, (d, w) in enumerate(derived)]
    (folder := tmp_path / "2_BenchmarkData").mkdir()
    (folder / "Cij_Aik_Bkj_SB_00.yaml").write_text(yaml.safe_dump([{"MinimumRequiredVersion": "4"}, *solutions]))
    names = ", ".join(f"Cij_Aik_Bkj_SB_MT64x64x{depth}_SN" for depth, _ in derived)
    heading = "GFlops, SizeI, SizeJ, SizeK, LDD, LDC, LDA, LDB, TotalFlops"
    (folder / "Cij_Aik_Bkj_SB_00.csv").write_text(
        f"{heading}, {names}\n0, 128, 64, 64, 128, 128, 128, 64, 1048576, 5, 9, 10\n"
    )
    with pytest.warns(UserWarning, match="1 of 3 solutions cannot be joined"):
        table = gl.read_bench(tmp_path, config=config)
    assert table["StoreRemapVectorWidth"].tolist()[:2] == [0, -1] and table["DepthU"].isna().tolist() == [0, 0, 1]
    narrowed = gl.narrow(config, table)
    assert narrowed.searches[0].space.parameters == {"DepthU": [32], "StoreRemapVectorWidth": [-1]}
    assert narrowed.regrets["regret"].item() == pytest.approx(0.1) and "the config lacks" in str(narrowed)
    assert (
        gl.Study.from_config(config, target=gl.ReplayTarget(table)).run(9, progress=False).best()["gflops"].item() == 9
    )


@pytest.mark.parametrize("pair", "ab")
def test_real_results_keep_their_regret(corpus, pair):
    config = corpus / "tensilelite" / f"hhs_nn_{pair}.yaml"
    table = gl.read_bench(corpus / "bench" / f"tensilelite_hhs_nn_winner_{pair}.csv", config=config)
    space = gl.narrow(config, table).searches[0].space
    lists = {
        name: [tuple(v) if isinstance(v, list) else v for v in space.parameters[name]] for name in space.parameters
    }
    sizes = table.assign(m=table.groupby(["m", "n", "k"]).ngroup())
    assert space.size < 100 and regrets(sizes, lists).max() <= 0.02
