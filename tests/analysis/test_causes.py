import itertools

import numpy as np
import pandas as pd
import pytest

import gemmlab as gl
from gemmlab.analysis import importance, roofline
from gemmlab.errors import InputError


def test_importance_finds_the_parameter_that_matters_even_if_sizes_disagree_on_its_value(table_of):
    random = np.random.default_rng(0)
    results = {
        m: {
            f"{tile} {depth} {idle}": {"Tile": tile, "Twin": 2 * tile, "Depth": depth, "Idle": idle, "Fixed": 1}
            | {"gflops": (100 if tile == m else 50) * (1 + depth / 10) * random.uniform(0.99, 1.01)}
            for tile, depth, idle in itertools.product((8, 16), (0, 1), range(8))
        }
        for m in (8, 16)
    }
    result = importance(table_of(results)).set_index("parameter")
    assert result.index.tolist() == ["Tile", "Twin", "Depth", "Idle"]
    assert result.loc["Tile", "importance"] > 0.95
    assert result.loc["Idle", "importance"] == 0
    assert result.loc["Tile", "regret"] == pytest.approx(0.25, abs=0.01)
    assert result.loc["Depth", ["best_value", "regret"]].tolist() == [1, 0]
    assert result.loc["Twin", "same_as"] == "Tile"


def test_importance_says_when_nothing_varies(table_of):
    table = table_of({8: {"a": 1}, 16: {"b": 2}}, Tile=4)
    assert "No parameter varies" in importance(table).attrs["note"]
    with pytest.raises(InputError, match="Did you mean 'Tile'"):
        importance(table, parameters=["tile"])


@pytest.mark.parametrize(
    ("fields", "intensity"),
    [
        ({}, 2 * 64 / (4 + 4 + 4)),
        ({"beta": 1.0, "batch": 7}, 2 * 64 / (4 + 4 + 8)),
        ({"dtype": "f8_fnuz/bf8", "out_dtype": "bf16"}, 2 * 64 / (1 + 1 + 2)),
        ({"dtype": "cf64"}, 8 * 64 / (3 * 16)),
    ],
)
def test_intensity_counts_each_matrix_once(table_of, fields, intensity):
    assert roofline(table_of({64: {"a": 1}}, **fields))["intensity"].item() == pytest.approx(intensity)


def test_the_roof_is_the_lower_limit(table_of):
    device = gl.Device("Card", "gfx942", peak_gflops={"f32": 100}, bandwidth_gbs=10)
    result = roofline(table_of({64: {"a": 50, "b": 1}, 1: {"a": 2}}), device)
    assert result["bound"].tolist() == ["compute", "memory"]
    assert result["roof_gflops"].tolist() == pytest.approx([100, 10 * 2 * 64 / (4 * 66)])
    assert result["efficiency"].iloc[0] == 0.5


def test_a_roof_comes_from_the_label_or_not_at_all(table_of):
    table = pd.concat([table_of({8: {"a": 1}}, device=label) for label in ("AMD Instinct MI300X gfx942", "gfx942")])
    assert roofline(table)["peak_gflops"].fillna(0).tolist() == [163_400, 0]
    assert "No roof is known for 1 problem" in roofline(table).attrs["note"]
    with pytest.raises(InputError, match="several devices"):
        roofline(table, "MI300X")
    with pytest.raises(InputError, match=r"gfx942.*one with no name"):
        roofline(table.assign(device=["gfx942", None]), "MI300X")
