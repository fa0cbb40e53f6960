import json
import shutil
import sys
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.targets.cpu import export as c_files

VERSION_1 = Path(__file__).parents[1] / "library" / "version1.yaml"
CONFIG = """
BenchmarkProblems:
  - - {DataType: H, TransposeB: false}
    - {ForkParameters: [DepthU: [16]], BenchmarkFinalParameters: [ProblemSizes: [Exact: [64, 64, 64]]]}
    - {ForkParameters: [DepthU: [32]], BenchmarkFinalParameters: [ProblemSizes: [Exact: [64, 64, 32]]]}
"""


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    monkeypatch.setattr(c_files, "BLOCKS", [(32, 32, 32)])


def manifest(folder):
    return json.loads(Path(folder, "export.json").read_text())


def test_a_library_is_exported_for_the_target_that_it_was_tuned_on(gemmlab):
    result = gemmlab("export --kernels 1 --prefix mine --also 5x6x7:TN:f64", VERSION_1, "out")
    assert "suits 1 of the 3" in result.stderr and "another" not in result.stderr
    assert "Cut to 1 candidate. Mean loss of speed, weighted by time: 4.8%" in result.stdout
    about = manifest("out")
    assert (about["target"], about["threads"], about["header"]) == ("avx512", 48, "mine.h")
    assert about["kernels"][-1]["source"] == "mine_f64_TN_5x6x7.S"
    advice = ["mine.lib", "mine.dll"] if sys.platform == "win32" else ["-lmine", f"-Wl,-rpath,{Path('out').resolve()}"]
    assert all(word in result.stdout for word in advice)
    assert "exists already" in gemmlab("export", VERSION_1, "out", code=2).stderr


@pytest.mark.not_under_wine("zig cannot lock its cache")
def test_it_is_exported_for_another_target_over_an_earlier_export(gemmlab):
    Path("out").mkdir()
    Path("out/export.json").write_text("{}")
    result = gemmlab("export --overwrite --target neon --threads 2 --system macos", VERSION_1, "out")
    assert "another target" in result.stderr and manifest("out")["shared_library"] == "libgemmlab.dylib"


def test_tune_saves_every_blocks_winners_which_can_be_pooled_and_exported(gemmlab):
    Path("config.yaml").write_text(CONFIG)
    gemmlab("tune config.yaml --target gfx942 --library library.yaml")
    frame = gl.Library.load("library.yaml").to_frame()
    assert frame[["k", "DepthU", "basis"]].values.tolist() == [[64, 16, "modelled"], [32, 32, "modelled"]]
    assert "2 candidates" in gemmlab("tune 64x64x128 --dtype f16 --target gfx942 --pool library.yaml").stdout
    gemmlab("export library.yaml out")
    assert len(gl.read_config("out/tensile.yaml").searches) == 2
    assert "exists already" in gemmlab("tune 8x8x8 --library library.yaml", code=2).stderr


def test_a_workloads_weights_are_saved_as_calls(gemmlab):
    gl.write_definition(gl.Workload("w", [gl.Problem(32, 32, 32, epilogue="bias")], weights=[12]), "w.yaml")
    gemmlab("tune w.yaml --target gfx942 --budget 1 --library library.yaml")
    assert gl.Library.load("library.yaml").to_frame()["calls"].tolist() == [12]


def test_a_studys_edit_is_exported_only_if_it_is_trusted(gemmlab, cpu, monkeypatch):
    monkeypatch.setattr(c_files, "built_library", lambda *what: {})  # only the sources matter here
    problem, target = gl.Problem(8, 8, 8), gl.target("cpu", threads=1)
    with gl.Study(problem, target=target, path="run.gemmlab") as study:
        study.measure({}, source=target.kernel(problem, {}).source + "// mine\n", name="mine")
    for folder, words in ("wary", []), ("trusting", ["--trust-edits"]):
        assert ("edited listing" in gemmlab("export run.gemmlab", folder, *words).stderr) == (not words)
        assert ("// mine" in Path(folder, "gemmlab_f32_NN_8x8x8.S").read_text()) == bool(words)


def test_a_library_can_be_read_and_compared(gemmlab):
    assert "avx512_DU16_SK3" in gemmlab("read", VERSION_1).stdout
    Path("slower.yaml").write_text(VERSION_1.read_text().replace("gflops: 57.6", "gflops: 28.8"))
    assert "1 slower" in gemmlab("compare", VERSION_1, "slower.yaml").stdout


def test_emit_writes_an_nvidia_kernel_with_its_launch(gemmlab):
    gemmlab("emit 128x128x64 --target sm_80 --out kernel")
    launch = json.loads(Path("kernel/launch.json").read_text())
    assert f".entry {launch['kernel']}" in Path("kernel", launch["source"]).read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("export missing.yaml out", "Cannot read missing.yaml"),
        ("export library.yaml out --calls log", "Add --kernels"),
        ("export library.yaml out --device x", "study's devices"),
        ("export library.yaml out --prefix a-b", "prefix"),
        ("export library.yaml out --prefix m", "would hide a system"),
        ("emit --study library.yaml", "is a library"),
        ("tune 8x8x8 --study library.yaml", "is a library"),
        ("tune library.yaml", "--pool"),
        ("export library.yaml out --also 8x8", "Cannot read '8x8'"),
        ("export library.yaml out --system dos", "Unknown system"),
        ("export library.yaml out --target gfx942", "fork parameters differ"),
        ("tune 8x8x8 --library out --build-only", "no winners"),
        ("tune 8x8x8 --library out --study out", "a file of their own"),
    ],
)
def test_a_refusal_is_one_message_and_writes_nothing(gemmlab, line, message):
    shutil.copy(VERSION_1, "library.yaml")
    assert message in gemmlab(line, code=2).stderr and not Path("out").exists()
