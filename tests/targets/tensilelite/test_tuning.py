"""Searching with the stand-in program in TensileLite's place."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import gemmlab as gl
from gemmlab.cli import main
from gemmlab.errors import InputError, StudyError, UnsupportedError
from gemmlab.search.genes import key
from gemmlab.targets import registry

FORKS = {"DepthU": [16, 32, 64, 128], "WorkGroupMapping": [1, 4, 8], "PrefetchGlobalRead": [2]}


def written(number=1):
    return yaml.safe_load(Path(f"tensilelite-runs/run-{number:04}/config.yaml").read_text())


@pytest.mark.parametrize("backend", ["guided", "ductile", "random", "exhaustive"])
def test_a_generation_is_one_run_of_exactly_its_candidates(tensile, backend):
    study = tensile.study(FORKS, backend=backend)
    rows = study.step()
    (call,) = tensile.calls
    asked = [study.candidate(name) for name in rows["solution"].unique()]
    assert sorted(map(key, call["candidates"])) == sorted(map(key, asked))
    assert len(rows) == 2 * len(asked) and set(rows["status"]) == {"ok"} and set(rows["basis"]) == {"measured"}
    tensile.check_rates(study)


def test_the_config_keeps_the_block_and_sets_what_the_log_needs(tensile):
    final = [{"BiasTypeArgs": ["s", "h"]}]
    kind = {"UseBias": 1, "Batched": False, "SomeNewKey": 7}
    config = tensile.config(FORKS, [[64, 32, 128]], kind=kind, final=final, NumWarmups=7, CSVMergeSameProblemID=True)
    tensile.fail({"fault": "wrong", "on": {"DepthU": 16}})  # with the second type of bias only
    rows = gl.Study.from_config(config, target=tensile.target(global_parameters={"Device": 1})).step()
    document = written()
    ((problem_type, block),) = document["BenchmarkProblems"]
    assert problem_type.items() >= kind.items() and "LibraryLogic" not in document
    assert block["BenchmarkFinalParameters"] == [{"ProblemSizes": [{"Exact": [64, 32, 128]}]}, *final]
    assert {"PrefetchGlobalRead": [2]} in block["ForkParameters"]
    expected = {"NumWarmups": 7, "Device": 1, "CSVMergeSameProblemID": False, "PrintSolutionRejectionReason": True}
    assert document["GlobalParameters"].items() >= expected.items()
    assert (rows["status"] == "wrong").equals(rows["DepthU"] == 16) and set(rows["epilogue"]) == {"bias"}


def test_merged_candidates_share_a_solution_and_rejected_ones_have_their_reason(tensile):
    forks = {"GlobalReadVectorWidthA": [-1, 2, 4], "StreamK": [0, 3], "GlobalSplitU": [1, 2]}
    study = tensile.study(forks | {"PrefetchGlobalRead": [0, 1], "1LDSBuffer": [1], "DepthU": [64, 512]}, [64])
    study.run(100)
    rows = study.results
    assert len(rows) == 48
    assert (rows["status"] == "ok").equals((rows["PrefetchGlobalRead"] == 1) & (rows["DepthU"] == 64))
    assert rows["note"].str.contains("PGR=0 already").equals(rows["PrefetchGlobalRead"] == 0)
    assert rows.query("PrefetchGlobalRead == 1 and DepthU == 512")["note"].str.contains("131072 > 65536 bytes").all()
    assert len(tensile.calls) <= study.generations + 1  # a -1 that was merged may need a run of its own
    tensile.check_rates(study)


@pytest.mark.parametrize("manner", ["older", "newer", "silent"])
def test_a_lost_automatic_value_is_not_taken_for_a_merged_one(tensile, manner):
    """The padding -1 becomes 16 and does not fit. By its values alone, it could be the solution with 0."""
    tensile.fail({"fault": manner}, {"fault": "nameless", "on": {"GlobalReadVectorWidthA": 4}})
    study = tensile.study({"LdsPadA": [0, -1], "GlobalReadVectorWidthA": [2, -1], "DepthU": [256]}, [64])
    if manner == "silent":  # a run with no solution and no log is one that failed
        study.step()
        assert study.results["status"].tolist().count("ok") == 1
    else:
        rows = study.step().set_index(["LdsPadA", "GlobalReadVectorWidthA"])
        assert rows["status"].to_dict() == {(0, 2): "ok", (-1, 2): "skipped", (0, -1): "skipped", (-1, -1): "skipped"}
        assert "bytes of LDS" in rows["note"][-1, 2] and "total vgpr: 300" in rows["note"][0, -1]
    tensile.check_rates(study)


def test_alternatives_with_different_keys_and_sizes_that_differ_in_a_stride(tensile):
    groups = [[{"DepthU": 32}, {"DepthU": 32, "StreamK": 3}, {"DepthU": 512}]]
    rows = tensile.study({"Groups": groups}, [64, [64, 32, 1, 128, 64, 64, 72, 128]]).step()
    rates = rows.query("status == 'ok'").groupby("solution")["gflops"].apply(sorted)
    assert rates.to_dict() == {"DepthU=32": [952.28125, 1024.28125], "DepthU=32 StreamK=3": [1252.03125, 1324.03125]}


def test_a_grouped_gemm_is_timed_whole(tensile):
    config = tensile.config({"DepthU": [64]}, [64, 192], kind={"GroupedGemm": True})
    rows = gl.Study.from_config(config, target=tensile.target()).step()
    assert rows["gflops"].nunique() == 1 and rows["us"][1] == pytest.approx(3 * rows["us"][0])
    assert rows["note"].str.contains("whole group of 2").all() and len(tensile.calls) == 1


def test_problems_of_several_types_need_no_config(tensile):
    problems = [gl.Problem(64, 32, 128, dtype="f16"), gl.Problem(96, 32, 128, dtype="bf16", trans="TN", beta=1)]
    study = gl.tune(problems, target=tensile.target(), space=gl.SearchSpace({"DepthU": [32, 64]}))
    assert study.best()["DepthU"].tolist() == [64, 64]
    kinds = [(each["BenchmarkProblems"][0][0], each["GlobalParameters"]) for each in (written(1), written(2))]
    assert [(kind["DataType"], settings["DataInitTypeBeta"]) for kind, settings in kinds] == [("H", 0), ("B", 1)]
    with pytest.raises(UnsupportedError, match="'sparse'"):
        gl.Study(gl.Problem(8, 8, 8, epilogue="sparse"), target=tensile.target(), space=study.space)


def test_a_search_with_no_limit_has_a_budget_in_place_of_the_ten_seconds(tensile):
    study = tensile.study(FORKS, batch=2).run()
    assert (study.measured, study.stopped) == (8, "budget")
    assert study.run().measured == 12


def test_a_row_leads_to_its_assembly_even_after_reopening(tensile):
    study = tensile.study({"DepthU": [32, 512]}, [64], path="run.gemmlab")
    study.step()
    row = gl.Study.open("run.gemmlab").best().iloc[0]
    assert "x32_MI" in Path(row["listing_file"]).read_text() and row["shared_bytes"] == 8192
    assert [study.target.listing_file({"DepthU": depth}) for depth in (32, 512)] == [row["listing_file"], ""]


def test_a_study_resumes_with_its_block_only_when_the_target_is_passed_again(tensile):
    config = tensile.config(FORKS, NumWarmups=7)
    gl.Study.from_config(config, target=tensile.target(), path="run.gemmlab").run(4)
    assert b"stand_in" not in Path("run.gemmlab").read_bytes()
    with pytest.raises(StudyError, match="Pass it again"):
        gl.Study.open("run.gemmlab").step()
    assert len(tensile.calls) == 1
    study = gl.Study.open("run.gemmlab", target=tensile.target()).run(12)
    assert sum(len(call["candidates"]) for call in tensile.calls) == study.measured == 12
    assert written(2)["GlobalParameters"]["NumWarmups"] == 7


def test_no_file_can_ask_for_the_target(tensile):
    theirs, forged = {"name": "TensileLite", "command": list(tensile.command)}, tensile.target()
    forged.recipe = lambda: theirs
    gl.Study(gl.Problem(8, 8, 8), target=forged, space=gl.SearchSpace(FORKS), path="run.gemmlab")
    with pytest.raises(gl.GemmlabError, match="no file can ask"):
        gl.Study.open("run.gemmlab").step()
    with pytest.raises(InputError, match="no file can ask"):
        registry.recorded(theirs, None)
    assert registry.target_of("tensilelite") is None and not tensile.calls


def test_settings_that_tensile_would_run_do_not_come_from_a_file(tensile):
    config = tensile.config({"DepthU": [32]}, ClientArgs="; touch made", CxxCompiler="mine", CMakeBuildType="Release")
    with pytest.warns(UserWarning, match="config's ClientArgs could run a program"):
        gl.Study.from_config(config, target=tensile.target(global_parameters={"CxxCompiler": "hipcc"})).step()
    settings = written()["GlobalParameters"]
    assert "ClientArgs" not in settings and (settings["CxxCompiler"], settings["CMakeBuildType"]) == (
        "hipcc",
        "Release",
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["-a b; $c"], ["-a b; $c", "{config}", "{output}"]),
        (["--global-parameters", "-x"], ["{config}", "{output}", "--global-parameters", "-x"]),
        (
            ["-v={folder}:{folder}", "{config}", "{output}", "-z"],
            ["-v={folder}:{folder}", "{config}", "{output}", "-z"],
        ),
    ],
)
def test_the_paths_go_where_the_command_wants_them(tensile, words, expected):
    target = tensile.target(*words, folder="runs")
    gl.Study.from_config(tensile.config({"DepthU": [32]}), target=target).step()
    folder = Path("runs").resolve()
    paths = {"folder": folder, "config": folder / "run-0001/config.yaml", "output": folder / "run-0001/output"}
    assert tensile.calls[0]["argv"] == [word.format(**paths) for word in expected]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Pass command="),
        ({"command": "Tensile | tee log"}, "needs a shell"),
        ({"command": ["Tensile", None]}, "list of words"),
        ({"command": ["Tensile", "{config}"]}, "needs both"),
        ({"command": "Tensile", "folder": "my runs"}, "without quotes"),
        ({"command": "Tensile", "timeout": -1}, "timeout"),
        ({"command": "Tensile", "batch": 0}, "at least 1"),
        ({"command": "Tensile", "release": "6.2"}, "2024, 2026"),
        ({"comand": "Tensile"}, "Did you mean 'command'"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        gl.target("tensilelite", **options)


def test_the_command_line_tunes_and_resumes(tensile):
    def tune(*words):
        return CliRunner().invoke(main, ["tune", tensile.config(FORKS), *words])

    words = ["--command", shlex.join(tensile.command), "--device", "MI300X", "--study", "run.gemmlab"]
    assert tune(*words, "--budget", "4").exit_code == 0
    result = tune(*words, "--csv", "rows.csv")
    assert result.exit_code == 0 and "DepthU=64 WorkGroupMapping=8" in result.output
    assert sum(len(call["candidates"]) for call in tensile.calls) == 12
    assert set(pd.read_csv("rows.csv")["device"]) == {"MI300X"}
    assert gl.Study.open("run.gemmlab").block == 0
    assert "Add --command" in tune("--timeout", "5").output
    assert "no program 'absent'" in tune("--command", "absent").output
