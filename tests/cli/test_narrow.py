"""Every timing here is made up."""

from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.course import tensilelite


@pytest.fixture
def run(gemmlab):
    Path("tuning.yaml").write_text(tensilelite.CONFIG)
    tensilelite.made_up_run(Path("tuning.yaml"), Path("output"))
    return gemmlab


def test_it_writes_the_next_config_and_replaces_no_file(run):
    shown = run("narrow tuning.yaml output -o next.yaml").stdout
    after = gl.read_config("next.yaml").searches[0].space.size
    assert after < 216 and f"216 combinations before, {after} after" in shown
    assert "left out" in shown and "DepthU 64 (highest)" in shown and "Try 128" in shown
    assert "--overwrite" in run("narrow tuning.yaml output --regret 0.5 -o next.yaml", code=2).stderr
    assert run("narrow tuning.yaml output -o -").stdout == Path("next.yaml").read_text()


def test_it_narrows_by_a_study(run):
    target = gl.CustomTarget(lambda problem, candidate: candidate["DepthU"], name="made up", basis="modelled")
    gl.Study.from_config("tuning.yaml", target=target, backend="random", path="run.gemmlab").run(9, progress=False)
    result = run("narrow tuning.yaml run.gemmlab")
    assert "DepthU: [16, 32, 64] -> [64]" in result.stdout and "Nothing was written" in result.stderr


def test_files_in_the_wrong_order_are_named(run):
    assert "output" in run("narrow output tuning.yaml", code=2).stderr
    assert "Tensile tuning config" in run("narrow tuning.yaml tuning.yaml", code=2).stderr


def test_the_alternate_format_is_tuned_and_narrowed(gemmlab):
    text = "ProblemType: {OperationType: GEMM, DataType: h, Batched: true}\nForkParameters:\n- DepthU: [16, 32]\n"
    Path("config.yaml").write_text(text)
    Path("sizes.yaml").write_text("- Exact: [512, 256, 1, 1024]\n")
    assert "512×256×1024" in gemmlab("tune config.yaml --sizes sizes.yaml --target gfx942 --study run.gemmlab").stdout
    written = gemmlab("narrow config.yaml run.gemmlab --sizes sizes.yaml -o -").stdout
    assert written in (text.replace("16, 32", "16"), text.replace("16, 32", "32"))
