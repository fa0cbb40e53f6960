"""The config of an AMD export keeps to what TensileLite lists, validates and can write."""

import json

import pytest
import yaml

import gemmlab as gl
from gemmlab.errors import InputError
from gemmlab.formats.tensile.releases import EITHER, RELEASES
from gemmlab.targets.cdna.translation import PADS, translate

TARGET = gl.target("gfx942")
TILE = {"MatrixInstruction": [16, 16, 16, 1, 1, 4, 4, 2, 2]}
DEEP = {"MatrixInstruction": [32, 32, 8, 1, 1, 1, 1, 2, 2], "DepthU": 128, "1LDSBuffer": 1, "GlobalReadVectorWidthA": 1}
TWO_WAVES = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 2, 1]}
EIGHT_WAVES_DOWN = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 8, 1]}


def translated(candidate, dtype="f16", trans="NN", release=EITHER):
    kernel = TARGET.kernel(gl.Problem(4096, 4096, 4096, dtype=dtype, trans=trans), candidate)
    return translate(kernel.plan, kernel.candidate, release)


@pytest.mark.parametrize(
    ("release", "modes"),
    [(EITHER, [0, 3, 3, 3, 3, 3]), (RELEASES["2024"], [0, 1, 2, 3, 3, 3]), (RELEASES["2026"], [0, 3, 3, 3, 4, 5])],
)
def test_stream_k_keeps_to_the_modes_of_the_release_and_says_where_it_changed(release, modes):
    for ours, theirs in enumerate(modes):
        translation = translated(TILE | {"StreamK": ours}, release=release)
        assert translation.forks["StreamK"] == theirs
        assert len(translation.changes) == (ours != theirs)


def test_the_older_release_has_stream_k_for_four_waves_only():
    assert "needs 4 waves, and this tile has 2" in translated(TWO_WAVES | {"StreamK": 3}).changes[0]
    assert translated(TWO_WAVES | {"StreamK": 3}).forks["StreamK"] == 0
    assert translated(TWO_WAVES | {"StreamK": 3}, release=RELEASES["2026"]).forks["StreamK"] == 3


@pytest.mark.parametrize(
    ("candidate", "dtype", "trans", "expected"),
    [
        (TILE | {"PrefetchGlobalRead": 0, "1LDSBuffer": 1}, "f16", "NN", {"1LDSBuffer": 0}),
        (TILE | {"DepthU": 64}, "f16", "NN", {"LdsPadA": 0, "LdsPadB": 0}),
        (TILE | {"DepthU": 32}, "f16", "NN", {"LdsPadA": -1, "LdsPadB": -1}),
        ({"DepthU": 128, "1LDSBuffer": 1}, "f32", "NT", {"StaggerUStride": 512}),
        (TILE | {"DepthU": 64, "1LDSBuffer": 1, "PrefetchLocalRead": 2}, "f16", "TN", {"LocalReadVectorWidth": 4}),
        (TILE | {"StreamK": 3, "GlobalReadVectorWidthA": 1}, "f16", "TN", {"UseSgprForGRO": 0}),
        (DEEP, "f16", "NT", {"ClusterLocalRead": 0, "ScheduleIterAlg": 1, "ScheduleLocalWrite": 0}),
        (TILE, "f16", "NN", {"NumElementsPerBatchStore": 8}),
    ],
)
def test_what_tensile_would_derive_wrongly_is_spelt_out(candidate, dtype, trans, expected):
    translation = translated(candidate, dtype, trans)
    assert translation.forks.items() >= expected.items()
    assert not translation.changes and not translation.obstacle


def test_an_ordinary_candidate_gets_no_further_parameter():
    assert translated({}).forks.keys() <= TARGET.forks.keys()


def test_padding_is_one_that_tensile_lists():
    translation = translated(TILE | {"LdsPadA": 24})
    assert translation.forks["LdsPadA"] == 16 and 16 in PADS
    assert translation.changes[0].startswith("LdsPadA is 16 for our 24")


def test_blocks_of_one_type_share_an_entry_and_what_would_end_the_run_is_left_out(tmp_path):
    problems = [gl.Problem(m, 64, 64, dtype="f16") for m in (64, 128, 256)]
    library = gl.Library(TARGET, dict(zip(problems, [TWO_WAVES, EIGHT_WAVES_DOWN, {}], strict=True)))
    with pytest.warns(UserWarning, match="leaves out 1 of 3 sizes.*128×64×64.*at most 4 waves"):
        library.export(tmp_path)
    text = (tmp_path / "tensile.yaml").read_text("utf-8")
    assert [len(entry) for entry in yaml.safe_load(text)["BenchmarkProblems"]] == [3]
    assert "Left out: a MatrixInstruction has at most 4 waves" in text
    records = json.loads((tmp_path / "export.json").read_text("utf-8"))["kernels"]
    assert [bool(record["tensile"]["left_out"]) for record in records] == [False, True, False]


def test_a_release_is_refused_where_it_cannot_apply(tmp_path):
    problem = gl.Problem(64, 64, 64)
    for name, release, words in [("gfx950", "2024", "not know gfx950"), ("avx2", "2024", "AMD"), ("gfx942", 7, "2026")]:
        with pytest.raises(InputError, match=words):
            gl.Library(gl.target(name), {problem: {}}).export(tmp_path, release=release)


def test_a_layer_goes_out_with_its_types_bias_activation_and_scales(tmp_path):
    epilogue = "bias+gelu+scale_ab+rowwise_a+fast_accumulation"
    problem = gl.Problem(64, 64, 64, dtype="f8_fnuz/bf8_fnuz", trans="TN", epilogue=epilogue)
    gl.Library(TARGET, {problem: {}}).export(tmp_path, release="2024")
    text = (tmp_path / "tensile.yaml").read_text("utf-8")
    ((kind, block),) = yaml.safe_load(text)["BenchmarkProblems"]
    assert kind.items() >= {"DataType": "F8B8", "DestDataType": "B", "UseBias": 1, "UseScaleAB": "Vector"}.items()
    assert kind["BiasDataTypeList"] == ["s"]
    assert {"ActivationArgs": [[{"Enum": "gelu"}]]} in block["BenchmarkFinalParameters"]
    assert "repeat the single scale" in text
    assert gl.Study.from_config(tmp_path / "tensile.yaml", target=TARGET).problems[0].dtype == problem.dtype
    (tmp_path / "half.yaml").write_text(text.replace("DestDataType: B", "DestDataType: H"), "utf-8")
    with pytest.raises(gl.GemmlabError, match="its results for fp8 are bf16, not f16"):
        gl.Study.from_config(tmp_path / "half.yaml", target=TARGET)


@pytest.mark.parametrize("activation", ["swiglu", "gelu_erf"])
def test_an_activation_that_tensile_lacks_is_named(tmp_path, activation):
    problem = gl.Problem(64, 64, 128, dtype="f8", trans="TN", epilogue=activation)
    deepest = {"MatrixInstruction": [16, 16, 128, 1, 1, 2, 1, 1, 1], "DepthU": 128}
    with pytest.warns(UserWarning, match=f"has no {activation}, "):
        gl.Library(gl.target("gfx950"), {problem: deepest}).export(tmp_path)
    assert list(tmp_path.glob("*/kernel.co"))


@pytest.mark.parametrize(("epilogue", "mode"), [("bias", 0), ("rowwise_b", 0), ("gelu+scale_ab", 3)])
def test_the_older_release_has_no_stream_k_with_a_vector(epilogue, mode):
    kernel = TARGET.kernel(gl.Problem(4096, 4096, 4096, dtype="f16", epilogue=epilogue), TILE | {"StreamK": 3})
    assert translate(kernel.plan, kernel.candidate, EITHER).forks["StreamK"] == mode
    assert translate(kernel.plan, kernel.candidate, RELEASES["2026"]).forks["StreamK"] == 3
