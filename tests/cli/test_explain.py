"""`gemmlab explain`, on a modelled target so that nothing is timed."""

from pathlib import Path

import gemmlab as gl

LINE = "explain 1024x1024x1024 --target gfx942"


def test_it_names_the_limit_and_draws_it(gemmlab):
    said = gemmlab(f"{LINE} PrefetchGlobalRead=0 DepthU=16 --figure why.svg").stdout
    assert "Limited by the dependency chain" in said and "modelled" in said and "1. " in said
    assert "dependency chain" in Path("why.svg").read_text("utf-8")
    assert "exists already" in gemmlab(f"{LINE} --figure why.svg", code=2).stderr
    assert ".png, .svg or .pdf" in gemmlab(f"{LINE} --figure why.txt", code=2).stderr


def test_it_compares_with_a_changed_kernel_or_with_a_studys_winner(gemmlab):
    assert "DepthU 16 → 32" in gemmlab(f"{LINE} DepthU=16 --to DepthU=32").stdout
    assert "Did you mean 'DepthU'" in gemmlab(f"{LINE} --to Depthu=32", code=2).stderr
    problem, space = gl.Problem(1024, 1024, 1024, dtype="f16"), gl.SearchSpace({"DepthU": [64]})
    gl.Study([problem], target="gfx942", space=space, backend="random", path="run.gemmlab").step()
    assert "DepthU 16 → 64" in gemmlab("explain --study run.gemmlab DepthU=16 --to-best").stdout
