"""Each way in which a run of TensileLite fails, played by the stand-in program."""

import ctypes
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, MachineError
from gemmlab.targets.external.tensilelite import launch

FORKS = {"DepthU": [16, 32, 64, 128]}
SECOND = {"DepthU": 32}


def statuses(rows):
    """By DepthU, for each size."""
    return rows.sort_values("m").groupby("DepthU")["status"].agg(" ".join).to_dict()


def all_but_second(status):
    return {16: "ok ok", 32: status, 64: "ok ok", 128: "ok ok"}


def log_of(note):
    return Path(note.rpartition("log is ")[2].removesuffix(".")).read_text()


@pytest.mark.parametrize(
    ("fault", "expected", "words"),
    [
        ({"fault": "wrong", "m": 96}, "ok wrong", "failed Tensile's validation"),
        ({"fault": "invalid", "m": 64}, "failed ok", "INVALID"),
        ({"fault": "overflow"}, "skipped skipped", "too many sgprs"),
        ({"fault": "nameless"}, "skipped skipped", "total vgpr: 300"),
    ],
)
def test_a_bad_solution_costs_no_second_run(tensile, fault, expected, words):
    tensile.fail(fault | {"on": SECOND})
    rows = (study := tensile.study(FORKS)).step()
    assert statuses(rows) == all_but_second(expected) and len(tensile.calls) == 1
    bad = rows.query("status != 'ok'")
    assert bad["note"].str.contains(words).all() and bad["gflops"].isna().all()
    tensile.check_rates(study)


def test_a_solution_that_does_not_apply_to_a_size_is_not_wrong(tensile):
    rows = tensile.study({"AssertFree0ElementMultiple": [1, 8]}, [64, 68]).step()
    assert rows.query("status != 'ok'")[["AssertFree0ElementMultiple", "m", "status"]].values.tolist() == [
        [8, 68, "skipped"]
    ]


def test_a_generation_with_no_valid_solution_is_skipped_whole(tensile):
    rows = tensile.study({"DepthU": [512, 1024]}, [64]).step()
    assert rows["note"].str.extract(r"Uses (\d+)")[0].tolist() == ["131072", "262144"]
    assert set(rows["status"]) == {"skipped"} and len(tensile.calls) == 1


def test_an_unlisted_value_is_skipped_and_never_written_again(tensile):
    study = tensile.study({"StreamK": [0, 4], "DepthU": [32, 64]}, [64])
    study.configure(batch=2)
    rows = study.run(4).results
    assert (rows["status"] == "skipped").equals(rows["note"].str.contains("Invalid parameter value: StreamK = 4"))
    assert rows["status"].tolist().count("ok") == 2
    assert [len(call["candidates"]) for call in tensile.calls] == [2, 1, 1]


def test_a_named_release_spares_that_run(tensile):
    assert tensile.study({"StreamK": [0, 4]}, [64], release="2024").step()["StreamK"].tolist() == [0]
    assert len(tensile.calls) == 1


def test_an_unknown_parameter_of_every_candidate_is_the_configs_fault(tensile):
    study = tensile.study(FORKS | {"VectorWidth": [1, 2]})
    with pytest.raises(InputError, match=r"no parameter 'VectorWidth'.*output\.log"):
        study.step()
    assert study.results.empty


@pytest.mark.parametrize(
    ("faults", "expected"),
    [
        ([{"fault": "crash", "on": SECOND, "m": 64}], "failed ok"),
        ([{"fault": "crash", "on": SECOND, "m": 96}], "ok failed"),
        ([{"fault": "exception", "on": SECOND}], "failed failed"),
        ([{"fault": "crash", "on": SECOND, "m": 96}, {"fault": "silent"}], "ok failed"),
    ],
)
def test_a_crash_is_blamed_on_the_candidate_that_crashes_alone(tensile, faults, expected):
    tensile.fail(*faults)
    rows = (study := tensile.study(FORKS)).step()
    assert statuses(rows) == all_but_second(expected)
    note = rows.query("status == 'failed'")["note"].iloc[0]
    if len(faults) == 1:
        cause = {"crash": "Memory access fault", "exception": "ZeroDivisionError"}[faults[0]["fault"]]
        assert cause in note and cause in log_of(note)
    tensile.check_rates(study)


def test_neighbours_that_share_a_crash_are_not_taken_for_a_broken_command(tensile):
    tensile.fail({"fault": "crash", "on": {"WorkGroupMapping": 1}})
    rows = tensile.study({"DepthU": [16, 32, 64], "WorkGroupMapping": [1, 2]}, [64]).step()
    assert len(rows) == 6 and (rows["status"] == "failed").equals(rows["WorkGroupMapping"] == 1)


def test_the_log_of_a_batch_job_is_read_where_it_lies(tensile):
    tensile.fail({"fault": "queued"}, {"fault": "wrong", "on": SECOND})
    rows = tensile.study({"DepthU": [32, 64, 512]}, [64]).step()
    assert statuses(rows) == {32: "wrong", 64: "ok", 512: "skipped"} and "bytes of LDS" in rows["note"].iloc[2]


def test_a_candidate_that_crashes_on_two_sizes_is_not_tried_on_the_rest(tensile):
    tensile.fail({"fault": "crash", "on": SECOND})
    rows = tensile.study({"DepthU": [32, 64]}, [8, 16, 24, 32]).step()
    assert statuses(rows) == {32: "failed failed failed failed", 64: "ok ok ok ok"}
    assert rows["note"].str.startswith("Not tried").sum() == 2


def test_a_crash_that_does_not_come_again_blames_nobody(tensile):
    tensile.fail({"fault": "crash", "on": SECOND, "m": 96, "runs": [1]})
    assert set(tensile.study(FORKS).step()["status"]) == {"ok"} and len(tensile.calls) > 1


def test_a_hang_is_a_timeout_of_that_candidate(tensile, monkeypatch):
    """The clock jumps when the stand-in hangs, so that no honest run can be late."""
    clock = SimpleNamespace(now=0.0)

    def monotonic():
        if Path("hanging").exists():
            Path("hanging").unlink()
            clock.now += 1e6
        return clock.now

    monkeypatch.setattr(launch, "time", SimpleNamespace(monotonic=monotonic))
    tensile.fail({"fault": "hang", "on": SECOND, "m": 96})
    rows = tensile.study(FORKS, timeout=600).step()
    assert statuses(rows) == all_but_second("ok timeout")
    assert "timeout of 600 s" in rows.query("status == 'timeout'")["note"].item()


@pytest.mark.parametrize(
    ("fault", "words"),
    [("broken", "No module named 'joblib'"), ("detached", "must wait for its job"), ("crash", "Memory access fault")],
)
def test_a_command_that_runs_nothing_condemns_nothing(tensile, fault, words):
    tensile.fail({"fault": fault})
    study = tensile.study(FORKS | {"WorkGroupMapping": [1, 2]})
    with pytest.raises(MachineError, match=rf"{words}.*output\.log.*blamed no candidate"):
        study.step()
    assert study.results.empty and len(tensile.calls) == 4
    tensile.fail()
    assert study.step()["status"].tolist() == ["ok"] * 16


def test_a_machine_that_fails_midway_keeps_the_finished_rows(tensile):
    tensile.fail({"fault": "crash", "m": 96}, {"fault": "broken", "runs": [2, 3]})
    with pytest.raises(MachineError, match="had run before"):
        tensile.study(FORKS, path="run.gemmlab").step()
    assert statuses(gl.Study.open("run.gemmlab").results) == dict.fromkeys(FORKS["DepthU"], "ok")


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_stopping_ends_the_run_keeps_its_rows_and_resumes(tensile, how):
    class Stop(threading.Event):
        def is_set(self):
            if Path("hanging").exists() and how == "interrupt":
                raise KeyboardInterrupt
            return Path("hanging").exists()

    tensile.fail({"fault": "hang", "on": {"DepthU": 64}})
    study = tensile.study(FORKS, [64], path="run.gemmlab")
    if how == "interrupt":
        with pytest.raises(KeyboardInterrupt):
            study.step(stop=Stop())
    else:
        study.step(stop=Stop())
    assert statuses(gl.Study.open("run.gemmlab").results) == {16: "ok", 32: "ok"}
    if sys.platform != "win32" or ctypes.windll.kernel32.GetConsoleCP():  # Ctrl-Break needs a console
        assert Path("asked to end").exists()
    assert not psutil.pid_exists(int(Path("hanging").read_text()))
    tensile.fail()
    study = gl.Study.open("run.gemmlab", target=tensile.target())
    assert set(study.step()["status"]) == {"ok"}
    assert tensile.calls[1]["candidates"] == [{"DepthU": 64}, {"DepthU": 128}]


@pytest.mark.parametrize("word", ["--cpu-only", "--build-only", "-invented"])
def test_a_run_without_a_gpu_measures_nothing(tensile, word):
    tensile.fail({"fault": word.strip("-")})
    config = tensile.config({"DepthU": [32, 64, 512]})
    study = gl.Study.from_config(config, target=tensile.target(word), backend="exhaustive")
    rows = study.step()
    assert statuses(rows) == {32: "untimed untimed", 64: "untimed untimed", 512: "skipped skipped"}
    assert rows["gflops"].isna().all() and rows["us"].isna().all() and study.best().empty
