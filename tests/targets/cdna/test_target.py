"""The AMD targets: rules, names, scores, studies and the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gemmlab as gl
from gemmlab.cli import main
from gemmlab.formats.tensile.names import fork_parameters, problem_fields
from gemmlab.kernels.cdna import writer
from gemmlab.targets.cdna import emulator
from gemmlab.targets.cdna.kernel import pack

pytest.importorskip("ziglang")
PROBLEM = gl.Problem(1024, 768, 512, dtype="f16", trans="TN")


def tiles(*numbers):
    return {"MatrixInstruction": [16, 16, 16, 1, 1, *numbers]}


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)))


@pytest.mark.parametrize(
    ("rule", "candidate"),
    [
        ("MatrixInstruction", {"MatrixInstruction": [16, 16, 16, 1]}),
        ("MatrixInstruction", {"MatrixInstruction": "big"}),
        ("matrix instruction", {"MatrixInstruction": [16, 16, 32, 1, 1, 2, 2, 2, 2]}),
        ("matrix instruction", {"MatrixInstruction": [16, 32, 16, 4, 3, 2, 2, 2, 2]}),
        ("waves", tiles(1, 1, 3, 1)),
        ("depth", {"DepthU": 24}),
        ("global read", tiles(1, 1, 2, 2) | {"DepthU": 16, "GlobalReadVectorWidthA": 8}),
        ("padding", {"LdsPadA": 1}),
        ("accumulators", tiles(9, 8, 1, 1)),
        (
            "vector registers",
            tiles(8, 8, 2, 2) | {"DepthU": 64, "GlobalReadVectorWidthA": 1, "GlobalReadVectorWidthB": 1},
        ),
        ("occupancy", tiles(4, 8, 4, 4)),
        ("LDS", tiles(8, 8, 2, 2) | {"DepthU": 64}),
        ("LDS offset", tiles(8, 1, 4, 1) | {"DepthU": 128}),
        ("store offset", tiles(33, 1, 4, 1)),
        ("co-residency", {"StreamK": 1, "StreamKGrid": 4096}),
    ],
)
def test_a_broken_rule_is_explained(rule, candidate):
    target = gl.target("gfx942")
    assert rule in target.rejections(PROBLEM, candidate)
    assert target.solution(candidate)
    with pytest.raises(gl.GemmlabError, match=rule):
        target.kernel(PROBLEM, candidate)


def test_automatic_values_give_way_to_fit():
    problem, tile = gl.Problem(512, 512, 512, trans="NT"), {"MatrixInstruction": [16, 16, 4, 1, 1, 4, 4, 2, 2]}
    candidate = tile | {"DepthU": 64, "1LDSBuffer": -1}
    tight, roomy = (gl.target(name).kernel(problem, candidate).plan for name in ("gfx942", "gfx950"))
    assert (tight.buffers, tight.a.pad, tight.lds_bytes) == (1, 0, 65536)
    assert roomy.buffers == 2
    assert roomy.a.pad > 0


@pytest.mark.parametrize(("arch", "dtype"), [("gfx90a", "bf16"), ("gfx942", "f32"), ("gfx950", "f16")])
def test_samples_of_the_space_assemble_and_their_names_decode(arch, dtype):
    target, problem = gl.target(arch), gl.Problem(1001, 515, 777, 2, dtype, "NT")
    for candidate in target.space([problem]).sample(3, seed=0):
        kernel, name = target.kernel(problem, candidate), target.solution(candidate)
        assert kernel.resources["code_bytes"] > 1000
        assert target.candidate(name) == target.candidate(kernel.launch["solution"]) == candidate
        assert fork_parameters(name)["MacroTile0"] == kernel.plan.a.extent
        assert fork_parameters(name)["MacroTile1"] == kernel.plan.b.extent
        assert problem_fields(kernel.launch["solution"]).items() >= {"dtype": dtype, "trans": "NT"}.items()
        assert target.estimate(problem, name) == target.estimate(problem, candidate)


def test_the_default_candidate_and_hipblaslt_names_decode():
    target = gl.target("gfx942")
    assert target.candidate(target.solution({})) == target.parameters()
    theirs = "Cijk_Alik_Bljk_HHS_BH_MT256x128x64_MI32x32x1_SN_LDSB1_MIWT4_2_PGR2_SS1"
    assert target.candidate(theirs)["MatrixInstruction"] == [32, 32, 8, 1, 1, 4, 2, 2, 2]
    spelt = {"MacroTile0": 256, "MacroTile1": 128, "DepthU": 64, "MatrixInstruction": [32, 32, 1], "1LDSBuffer": 1}
    spelt |= {"MIWaveTile": [4, 2], "PrefetchGlobalRead": 2}
    assert target.estimate(PROBLEM, theirs) == target.estimate(PROBLEM, spelt)
    assert target.estimate(PROBLEM, theirs) != target.estimate(PROBLEM, spelt | {"MacroTile0": 128})
    for name in "", "Cijk_MT64x64x32_MI0x0x1_MIWT0_0", "Cijk_MT64x64x32_MI4x4x1_MIWT1_1":
        with pytest.raises(gl.GemmlabError):
            target.candidate(name)


def test_estimates_take_a_bare_tile_and_follow_the_part():
    tile = {"MacroTile0": 128, "MacroTile1": 128, "DepthU": 32, "MatrixInstruction": [32, 32, 8, 1]}
    large = gl.Problem(16384, 16384, 4096, dtype="f16")
    assert gl.target("gfx90a").part.units == 110
    assert gl.target("gfx90a", part="MI210").estimate(large, tile) < gl.target("gfx90a").estimate(large, tile) < 191_500
    with pytest.raises(gl.GemmlabError, match="MI210"):
        gl.target("gfx90a", part="MI300X")


def test_a_study_is_modelled_and_proves_its_winner(tmp_path):
    space = gl.SearchSpace({"StreamK": [0, 3], "MatrixInstruction": [[16, 16, 16, 1, 1, 2, 2, 1, 1]]})
    study = gl.tune([PROBLEM], target="gfx942", space=space, budget=2, path=tmp_path / "run.gemmlab")
    assert set(study.results["basis"]) == {"modelled"}
    assert study.best()["note"].str.startswith("Emulated at").all()
    assert gl.Study.open(tmp_path / "run.gemmlab").target.device == study.target.device


def test_a_finalist_that_fails_on_the_emulator_does_not_win(monkeypatch):
    monkeypatch.setattr(writer, "insert_waits", lambda *_: None)
    with pytest.warns(UserWarning, match="No candidate works"):
        study = gl.tune([PROBLEM], target="gfx942", space=gl.SearchSpace({"DepthU": [32]}), budget=1)
    assert study.best().empty
    assert "wrong" in set(study.results["status"])


def test_emit_writes_all_that_a_launch_needs(tmp_path):
    words = ("emit", "70x33x100", "StreamK=3", "StreamKGrid=5", "--target", "gfx942", "--dtype", "f16")
    words += ("--out", tmp_path / "new")
    assert run(*words).exit_code == 0
    described = json.loads((tmp_path / "new" / "launch.json").read_text("utf-8"))
    assert (tmp_path / "new" / described["code_object"]).read_bytes().startswith(b"\x7fELF")
    memory, pointers = emulator.Memory(), [each for each in described["arguments"] if each.get("bytes")]
    arrays = {each["name"]: np.full(each["bytes"] // 2, not each["zeroed"], np.float16) for each in pointers}
    emulator.run(
        (tmp_path / "new" / described["source"]).read_text("utf-8"),
        described["arch"],
        workgroups=described["grid"][0],
        workgroup_size=described["workgroup_size"][0],
        arguments=pack(described, {name: memory.add(name, array) for name, array in arrays.items()}),
        memory=memory,
    )
    assert (arrays["d"] == 100).all()
    (tmp_path / "new" / "kernel.s").unlink()
    assert "exists already" in run(*words).output
    assert not (tmp_path / "new" / "kernel.s").exists()
    assert run(*words, "--overwrite").exit_code == 0


def test_emit_warns_of_a_kernel_that_never_ends(tmp_path):
    words = ("emit", "64x64x64", "StreamK=3", "DebugPersistentKernelLoopForever=1", "--target", "gfx950")
    assert "loops forever" in run(*words, "--out", tmp_path).output


def test_the_example_config_builds():
    example = Path(gl.__file__).parent / "samples" / "configs" / "amd.yaml"
    result = run("tune", example, "--target", "gfx942", "--build-only", "--budget", 2)
    assert result.exit_code == 0
    assert "Left out" not in result.output


@pytest.mark.parametrize(("name", "tile"), [("sk_hgemm_race", "MT256x128x64"), ("sk_sgemm_alpha0", "MT128x128x64")])
def test_tensile_stream_k_configs_are_tuned_as_written(corpus, name, tile):
    result = run("tune", corpus / "tensile" / f"{name}.yaml", "--target", "gfx942")
    assert result.exit_code == 0
    assert tile in result.output
    assert "these values" not in result.output
