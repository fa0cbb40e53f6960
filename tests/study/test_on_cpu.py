"""Studies of real kernels."""

import threading

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import UnsupportedError
from gemmlab.targets.base import Measurement

X, W = np.arange(24 * 40, dtype=np.float32).reshape(24, 40) % 7, np.ones((40, 48), np.float32)
PROBLEM = gl.Problem.of(X, W)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    try:
        (target := gl.target("cpu", threads=1)).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return gl.tune(PROBLEM, target=target, budget=3, path=tmp_path_factory.mktemp("cpu") / "run.gemmlab").path


def test_a_file_alone_gives_a_library_and_resumes(saved):
    study = gl.Study.open(saved)
    assert study.best()["confirmation"].all() and study.about["description"]
    np.testing.assert_array_equal(study.library().matmul(X, W), X @ W)
    assert study.run(budget=5).measured == 5 and set(study.results["status"]) == {"ok"}


def test_a_library_is_a_pool_for_another_size(saved):
    library = gl.Study.open(saved).library()
    options = {"target": library.target, "backend": "exhaustive", "settings": {"pool": library}}
    study = gl.tune(gl.Problem(48, 24, 64), **options, budget=9)
    assert study.measured == 1 and study.candidate(study.best()["solution"][0]) == library.winners[PROBLEM]


def test_edited_listings_are_checked_like_any_other(saved, fma):
    with gl.Study.open(saved).restarted() as study:
        candidate = study.target.starts(PROBLEM)[0]
        source = study.target.kernel(PROBLEM, candidate).source
        subtracting = source.replace(fma, {"vfmadd": "vfnmadd", "fmla": "fmls"}[fma])
        edits = {"ok": source + "\n// mine\n", "wrong": subtracting, "failed": "nonsense"}
        for status, edit in edits.items():
            assert study.measure(candidate, source=edit, name=status)["status"].tolist() == [status]
        assert study.library().kernel(PROBLEM).source == edits["ok"]


def test_winners_are_timed_beside_numpy_and_nothing_is_recorded(saved):
    study = gl.Study.open(saved)
    revision, race = study.revision, study.versus_vendor()
    assert race["solution"].tolist() == [study.winners()[PROBLEM], "NumPy"] and gl.problems_of(race) == [PROBLEM]
    assert (race["gflops"] > 0).all() and set(race["basis"]) == {"measured"} and study.revision == revision
    (stop := threading.Event()).set()
    assert (stopped := study.versus_vendor(stop=stop)).empty and list(stopped) == list(race)
    with pytest.raises(gl.GemmlabError, match="no problem 8"):
        study.versus_vendor(problems=[gl.Problem(8, 8, 8)])


def test_an_edited_winner_meets_the_vendor_as_edited(saved, monkeypatch):
    study, jobs = gl.Study.open(saved).restarted(), []
    monkeypatch.setattr(study.target, "measure", lambda jobs: (Measurement("ok", 1.0, 1.0) for _ in jobs))
    monkeypatch.setattr(
        study.target, "versus_vendor", lambda job: jobs.append(job) or {"gemmlab": Measurement("wrong")}
    )
    study.measure(study.target.starts(PROBLEM)[0], source="// mine", name="mine")
    assert study.versus_vendor()[["solution", "status"]].to_numpy().tolist() == [["mine", "wrong"]]
    assert [job.source for job in jobs] == ["// mine"]


def test_what_was_read_from_a_file_is_refused_with_the_way_to_tune_it(saved):
    with pytest.raises(gl.GemmlabError, match="problems_of"):
        gl.tune(gl.Study.open(saved).results)
    with pytest.raises(gl.GemmlabError, match="gemmlab tune FILE"):
        gl.tune(PROBLEM, space=gl.SearchSpace({"EdgeType": ["ShiftPtr"]}))
