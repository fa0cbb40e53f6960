"""Real worker processes on loopback."""

import os
import time

import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.errors import InputError, StudyError, UnsupportedError
from gemmlab.targets.executors import Cluster

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.not_under_wine("Dask waits for ever for a clock as coarse as Windows' own")


@pytest.fixture(scope="module")
def cluster():
    # Two threads each, so that it is the study that keeps to one measurement at a time.
    options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    options |= {"scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False}, "silence_logs": 50}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)
    return cluster


def test_both_workers_measure_each_one_job_at_a_time(make, client, score, tmp_path):
    def alone(problem, candidate):
        (busy := tmp_path / f"busy-{os.getpid()}").mkdir()  # fails, and so changes the row, if another job is running
        (tmp_path / f"seen-{os.getpid()}").touch()
        time.sleep(0.01)
        busy.rmdir()
        return score(problem, candidate)

    assert_frame_equal(make(alone, client=client).run(budget=24).results, make().run(budget=24).results)
    assert {file.name for file in tmp_path.iterdir()} == {f"seen-{pid}" for pid in client.run(os.getpid).values()}


def test_unlike_devices_are_ranked_apart(make, client, problems):
    def device():
        return f"part {distributed.get_worker().name}"

    def score(problem, candidate):
        return 1000 + candidate["Tile"] if device() == "part 0" else 10 - candidate["Tile"]

    target, space = gl.CustomTarget(score, name=device, noisy=True), gl.SearchSpace({"Tile": [1, 2, 3]})
    study = make(problems=problems[0], target=target, space=space, client=client).run(budget=3)
    assert study.best()[["device", "Tile", "gflops", "confirmation"]].values.tolist() == [
        ["part 0", 3, 1003, True],
        ["part 1", 1, 9, True],
    ]
    assert study.winners(device="part 1") == {problems[0]: "Tile=1"}
    with pytest.raises(InputError, match="winner for each device"):
        study.library()


def test_workers_that_share_cores_take_turns_at_real_kernels(client, monkeypatch):
    try:
        (target := gl.target("cpu", threads=1)).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    at_once, wait = [], Cluster._wait
    monkeypatch.setattr(Cluster, "_wait", lambda self: (at_once.append(len(self._running)), wait(self)))
    study = gl.tune(gl.Problem(48, 24, 40), target=target, client=client, budget=3)
    assert set(zip(study.results["status"], study.results["device"], strict=True)) == {("ok", target.device)}
    assert max(at_once) == 1 and study.best()["confirmation"].all()


def test_workers_without_the_device_say_why(make, client):
    with pytest.raises(StudyError, match=r"no worker.*2 said.*ZeroDivisionError"):
        make(target=gl.CustomTarget(len, name=lambda: 1 / 0), client=client)


def test_a_worker_killed_in_mid_generation_loses_nothing(make, client, score, path, tmp_path, monkeypatch):
    unbroken = make().run(budget=24)
    fatal, mark = unbroken.generation(0).proposals[3].candidate, tmp_path / "killed"

    def dying(problem, candidate):
        if candidate == fatal and problem.m == 64 and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), 9)
        return score(problem, candidate)

    sent, submit = [], client.submit
    monkeypatch.setattr(client, "submit", lambda call, **where: sent.append(call) or submit(call, **where))
    make(dying, client=client, path=path).run(budget=24)
    assert mark.exists() and sum("measure" in call.arguments for call in sent) == 48 + 1
    assert_frame_equal(gl.Study.open(path).results, unbroken.results)


def test_a_candidate_that_kills_every_worker_is_a_failed_row(make, client, problems, monkeypatch):
    def lethal(problem, candidate):
        return os.kill(os.getpid(), 9) if candidate["Tile"] == 2 else 1.0

    monkeypatch.setattr("gemmlab.targets.executors.ATTEMPTS", 2)
    study = make(lethal, problems[0], space=gl.SearchSpace({"Tile": [1, 2, 3]}), backend="exhaustive", client=client)
    assert study.step()[["status", "note"]].values.tolist() == [
        ["ok", ""],
        ["failed", "2 workers died while measuring it"],
        ["ok", ""],
    ]
