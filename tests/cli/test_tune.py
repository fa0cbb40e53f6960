import re
from pathlib import Path

import pytest

import gemmlab as gl
from gemmlab.study.config import blocks_of
from gemmlab.targets.base import Measurement
from gemmlab.targets.cpu.target import CpuTarget

pytestmark = pytest.mark.usefixtures("cpu")
SAMPLES = sorted((Path(gl.__file__).parent / "samples" / "configs").glob("*.yaml"))

CONFIG = """\
GlobalParameters: {NumWarmups: 3}
BenchmarkProblems:
  - - {DataType: H, Batched: true}
    - ForkParameters: [{DepthU: [16]}, {StaggerU: [0]}]
      BenchmarkFinalParameters: [{ProblemSizes: [{Range: [[8, 32], 0, [1], 0]}]}]
  - - {DataType: S, Sparse: 1}
    - BenchmarkFinalParameters: [{ProblemSizes: [{Exact: [8, 8, 8]}]}]
  - - {DataType: D, TransposeB: false, UseBias: 1}
    - ForkParameters:
        - DepthU: [-1, 8, 16]
        - GlobalSplitU: [0]
        - StaggerU: [0, 32]
        - Groups: [[{MatrixInstruction: [16], Unroll: 1}, {MatrixInstruction: [32], Unroll: 1}, {Unroll: 2}]]
      CustomKernels: [Handmade]
      BenchmarkFinalParameters: [{ProblemSizes: [{Exact: [40, 24, 64]}]}]
"""


@pytest.fixture
def scored(monkeypatch):
    """The CPU target with made-up scores, in which the deepest DepthU wins. Gives the jobs so far."""
    seen = []

    def measure(self, jobs):
        for job in jobs:
            seen.append(job)
            yield Measurement("ok", float(depth := job.candidate.get("DepthU", 1)), 1000 / depth)

    timings = {"gemmlab": Measurement("ok", 30.0, 2.0), "NumPy": Measurement("ok", 20.0, 3.0)}
    monkeypatch.setattr(CpuTarget, "measure", measure)
    monkeypatch.setattr(CpuTarget, "confirm", lambda self, jobs: list(measure(self, jobs)))
    monkeypatch.setattr(CpuTarget, "versus_vendor", lambda self, job: timings)
    return seen


def test_real_winners_stand_beside_numpy(gemmlab):
    lines = gemmlab("tune 48x24x40 16x8x32x2 --threads 1 --budget 2 --study run.gemmlab").stdout.splitlines()
    assert lines[1].split() == ["problem", "µs", "GFLOPS", "NumPy", "×", "NumPy", "winner"]
    for line, (problem, winner) in zip(lines[2:], gl.Study.open("run.gemmlab").winners().items(), strict=True):
        assert re.fullmatch(rf"{problem}( +~?[\d,.]+){{4}}  {winner}", line)


def test_the_ratio_is_that_of_one_alternating_run(gemmlab, scored):
    assert gemmlab("tune 64x64x64 --budget 2").stdout.splitlines()[2].split()[3:7] == ["2.00", "30.0", "20.0", "1.50"]
    assert "NumPy" not in gemmlab("tune 64x64x64 --budget 2 --no-vendor").stdout


@pytest.mark.parametrize(("ours", "theirs", "ratio"), [(0.01, 3.0, "~1.50"), (3.0, None, "~1.50"), (0.1, 0.1, "1.50")])
def test_a_ratio_of_unsteady_timings_is_marked(gemmlab, scored, monkeypatch, ours, theirs, ratio):
    timings = {"gemmlab": Measurement("ok", 30.0, 2.0, ours), "NumPy": Measurement("ok", 20.0, 3.0, theirs)}
    monkeypatch.setattr(CpuTarget, "versus_vendor", lambda self, job: timings)
    result = gemmlab("tune 64x64x64 --budget 2")
    assert result.stdout.splitlines()[2].split()[6] == ratio
    assert ("spread by up to 300%" in result.stderr) == ("~" in ratio)


def test_options_reach_the_study_which_resumes(gemmlab, scored):
    line = "tune 64x32x64 --dtype f64 --trans tn --backend random --seed 4 --setting batch=2 --fork DepthU=8,16"
    gemmlab(line, "--study", "run", "--budget", 3)
    assert "Resuming" in gemmlab(line, "--study", "run", "--budget", 6, "--csv", "all.csv").stderr
    study = gl.Study.open("run")
    assert study.problems == [gl.Problem(64, 32, 64, dtype="f64", trans="TN")]
    assert (study.about["backend"], study.about["seed"], study.generations, study.measured) == ("random", 4, 3, 6)
    assert set(study.results["DepthU"]) <= {8, 16}
    assert gl.read_bench("all.csv")["solution"].tolist() == study.results["solution"].tolist()


def test_a_pool_is_a_studys_winners_or_a_tables_solutions(gemmlab, scored):
    gemmlab("tune 64x64x64 --budget 3 --study first --csv first.csv")
    for pool, count in (("first", 1), ("first.csv", 3)):
        gemmlab(f"tune 64x64x64 --pool {pool} --study {pool}.next")
        names = set(gl.Study.open(f"{pool}.next").results["solution"])
        assert len(names) == count and names <= set(gl.Study.open("first").results["solution"])


def test_ctrl_c_shows_the_winners_so_far_and_how_to_resume(gemmlab, scored, monkeypatch):
    def measure(self, jobs):
        yield Measurement("ok", 7.0, 1.0)
        raise KeyboardInterrupt

    monkeypatch.setattr(CpuTarget, "measure", measure)
    result = gemmlab("tune 64x64x64 --study run", code=130)
    assert "7.0" in result.stdout and "Run the same command to resume" in result.stderr


def test_a_config_runs_what_it_can_and_lists_the_rest_once(gemmlab, scored):
    Path("c.yaml").write_text(CONFIG)
    result = gemmlab("tune c.yaml --study run.gemmlab", code=1)
    assert [line.partition("implement these ")[2] for line in result.stderr.splitlines()[:4]] == [
        "parameters: StaggerU, MatrixInstruction",
        "values: DepthU=-1, GlobalSplitU=0",
        "custom kernels: Handmade",
        "sections: GlobalParameters",
    ]
    assert "not f16. Likewise 3 more sizes." in result.stderr and "does not implement sparse GEMM" in result.stderr
    study = gl.Study.open("run-3.gemmlab")
    assert study.problems == [gl.Problem(40, 24, 64, dtype="f64", epilogue="bias")] and study.stopped == "finished"
    assert {tuple(job.candidate.values()) for job in scored} == {(8, 1), (8, 2), (16, 1), (16, 2)}


def test_a_configs_backend_keeps_the_weights_that_still_fit(gemmlab, scored):
    weights = "weights: [{StaggerU: [1, 2]}, {Unroll: [1, 2]}, {group_0: [1, 2, 3]}]"
    text = CONFIG.replace("GlobalSplitU: [0]", "Unroll: [1, 2]")
    Path("c.yaml").write_text(f"{text}Backend: {{Name: Ductile, Config: {{pop_size: 4, {weights}}}}}")
    gemmlab("tune c.yaml --study run", code=1)
    settings = gl.Study.open("run-3").settings
    assert (settings["pop_size"], settings["weights"]) == (4, [{"Unroll": [1, 2]}])


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("DepthU", "Depthu"),
        ("DepthU", "DepthUU"),
        ("ForkParameters", "ForkParamters"),
        ("Unroll", "Unrol"),
        ("BenchmarkProblems", "BenchmarkProblem"),
    ],
)
def test_a_misspelt_key_stops_everything_and_suggests_the_right_one(gemmlab, scored, right, wrong):
    Path("c.yaml").write_text(CONFIG.replace(right, wrong))
    assert f"Did you mean {right!r}?" in gemmlab("tune c.yaml", code=2).stderr and not scored


def test_a_workload_gives_its_sizes_in_the_type_asked_for(gemmlab, scored):
    gl.write_definition(gl.Workload("w", [gl.Problem(16, 8, 32, dtype="bf16", epilogue="bias")]), "w.yaml")
    assert "not bf16" in gemmlab("tune w.yaml", code=2).stderr
    gemmlab("tune w.yaml --dtype f32 --budget 2")
    assert {job.problem for job in scored} == {gl.Problem(16, 8, 32, epilogue="bias")}


def test_a_files_epilogue_is_fused_as_far_as_the_target_has_it(gemmlab, scored):
    problems = [
        gl.Problem(16, 8, 32, epilogue="amax+swish+bias"),
        gl.Problem(8, 8, 8, beta=1, epilogue="scale_ab+relu"),
    ]
    gl.write_definition(gl.Workload("w", problems), "w.yaml")
    assert "features: amax, scale_ab\n" in gemmlab("tune w.yaml --budget 1").stderr
    assert {job.problem.epilogue for job in scored} == {"bias+silu", "relu"}
    scored.clear()
    assert "Left out" not in gemmlab("tune w.yaml --budget 1 --epilogue bare --study run").stderr
    assert "without their epilogues" in gemmlab("tune w.yaml --budget 2 --study run").stderr
    assert {job.problem.epilogue for job in scored} == {None}


def test_sizes_take_an_epilogue(gemmlab, scored):
    gemmlab("tune 16x8x32 --epilogue GELU+bias --budget 1 --study run")
    assert {job.problem.epilogue for job in scored} == {"bias+gelu"}
    assert "---- Activation" in gemmlab("emit --study run --epilogue gelu+bias").stdout
    assert "one activation out of relu" in gemmlab("tune 16x8x32 --epilogue bias+gleu", code=2).stderr


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_each_example_builds_with_nothing_left_out(gemmlab, sample):
    target = {"amd": "gfx942", "cuda": "sm_90a"}.get(sample.stem, sample.stem)
    result = gemmlab(f"tune --target {target} --build-only --budget 1", sample)
    assert not result.stderr
    assert len(re.findall(r"Built ([1-9]\d*) of \1 kernels", result.stdout)) == len(gl.read_config(sample).searches)


def test_each_block_of_a_real_config_runs_or_is_refused(corpus, monkeypatch):
    monkeypatch.setattr(CpuTarget, "build", lambda self, jobs: [Measurement("untimed")] * len(jobs))
    target, runnable = gl.target("cpu"), 0
    for path in sorted((corpus / "tensile").glob("*.yaml")):
        if "Cijk" not in path.name:  # those are library logic
            for block in blocks_of(gl.read_config(path), target):
                assert block.problems or block.refusals
                if block.problems:
                    runnable += len(gl.Study(block.problems[:1], target=target, space=block.space).build(budget=1))
    assert runnable > 4


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("512x512", "MxNxK"),
        ("8x8x8 c.yaml", "either sizes"),
        ("absent.yaml", "Cannot read absent.yaml"),
        ("8x8x8 --dtype f16", "not f16"),
        ("8x8x8 --target cpus", "Did you mean 'cpu'"),
        ("8x8x8 --backend genetic", "Known: guided"),
        ("8x8x8 --fork Depth=8", "Did you mean 'DepthU'"),
        ("8x8x8 --fork DepthU", "NAME=VALUE"),
        ("8x8x8 --fork DepthU=0", "DepthU rejected"),
        ("8x8x8 --seconds nan", "seconds"),
        ("8x8x8 --csv c.yaml", "--overwrite"),
        ("8x8x8 --csv absent/all.csv", "missing or read-only"),
        ("8x8x8 --study c.yaml", "not a gemmlab study"),
        ("8x8x8 --build-only --study run", "measures nothing"),
        ("900000x900000x900000", "memory"),
        ("c.yaml --dtype f32", "its own dtype"),
    ],
)
def test_a_refusal_is_one_message_before_any_work(gemmlab, scored, line, words):
    Path("c.yaml").write_text(CONFIG)
    result = gemmlab(f"tune {line}", code=2)
    assert words in result.stderr and not result.stdout and not scored
    assert Path("c.yaml").read_text() == CONFIG
