"""What a study must not take on trust: disturbed timings, impossible rates and other people's code."""

import warnings
from dataclasses import replace

import pytest
from pandas.testing import assert_series_equal

import gemmlab as gl
from gemmlab.study.messages import StudyWarning

PROBLEM = gl.Problem(64, 8, 8)
BEST = {"Tile": 4, "Depth": 5, "Unroll": 2}


def altering(writer, **changes):
    """From now on, every result has these changes. Each is a function of the job and the true result."""
    result = type(writer).result

    def altered(job, gflops):
        true = result(writer, job, gflops)
        return replace(true, **{name: change(job, true) for name, change in changes.items()})

    writer.result = altered


def test_a_busy_machine_is_mentioned_once_and_its_rows_are_marked(writer, path):
    altering(writer, stalled=lambda job, true: 0.6, disturbed=lambda job, true: job.candidate["Unroll"] == 1)
    study = gl.Study(PROBLEM, target=writer, backend="exhaustive", path=path)
    with pytest.warns(StudyWarning, match="busy.*60% of the time.*stayed disturbed") as said:
        study.run(budget=8)
        study.run(budget=24)
    reopened = gl.Study.open(path)
    assert len(said) == 1 and list(reopened.notices) == ["busy"]
    assert_series_equal(reopened.results["disturbed"], reopened.results["Unroll"] == 1, check_names=False)


def test_a_quiet_machine_is_not_mentioned(writer):
    altering(writer, stalled=lambda job, true: 0.01)
    assert gl.tune(PROBLEM, target=writer, budget=24).notices == {}


def test_rows_are_ranked_by_the_estimate_and_keep_the_clocks_time(writer):
    """The best kernel is timed while the machine is three times as slow."""

    def slowdown(job):
        return 3 if job.candidate == BEST else 1

    altering(
        writer,
        us=lambda job, true: true.us * slowdown(job),
        gflops=lambda job, true: true.gflops / slowdown(job),
        estimate_us=lambda job, true: true.us,
    )
    best = gl.tune(PROBLEM, target=writer, backend="exhaustive").best()
    assert best[list(BEST)].iloc[0].to_dict() == BEST and best["gflops"].item() == pytest.approx(502 / 3)


def test_a_disturbed_timing_does_not_win_by_a_hair(writer):
    altering(writer, disturbed=lambda job, true: job.candidate == BEST)
    best = gl.tune(PROBLEM, target=writer, backend="exhaustive").best()
    assert best[[*BEST, "disturbed"]].iloc[0].tolist() == [4, 5, 1, False]


def test_a_disturbed_confirmation_does_not_overturn_clean_timings(writer):
    study = gl.Study(PROBLEM, target=writer, backend="exhaustive")
    study.step()
    altering(writer, disturbed=lambda job, true: True)
    writer.second_timing = {writer.solution(BEST): 100.0}
    assert study.confirm()[[*BEST, "gflops", "disturbed"]].iloc[0].tolist() == [4, 5, 2, 100, True]


def test_a_disturbed_winner_is_timed_again_on_request(writer):
    altering(writer, disturbed=lambda job, true: True)
    study = gl.tune(PROBLEM, target=writer, backend="exhaustive")
    del writer.result
    assert len(writer.rounds) == 1 and not study.confirm()["disturbed"].item()
    study.confirm()
    assert len(writer.rounds) == 2


def test_rates_above_the_peak_are_kept_remarked_on_and_timed_again(writer, path):
    def inflation(job):
        return 1e5 if job.candidate["Depth"] == 7 or job.candidate == BEST else 1

    altering(writer, gflops=lambda job, true: true.gflops * inflation(job), us=lambda j, true: true.us / inflation(j))
    stored = gl.tune(PROBLEM, target=writer, backend="exhaustive", path=path).results
    del writer.result
    writer.ceiling_gflops = lambda problem, device=None: 1000.0
    with pytest.warns(StudyWarning, match="9 rates above the device's peak, up to 50,200,000 GFLOPS"):
        study = gl.Study.open(path, target=writer)
    assert_series_equal(study.results["gflops"], stored["gflops"])
    assert (study.results["disturbed"] == (stored["gflops"] > 1000)).all()
    assert study.best()["gflops"].item() < 1000 and study.pareto(dominated=True)["gflops"].max() < 1000
    assert study.confirm()[[*BEST, "gflops"]].iloc[0].tolist() == [4, 5, 2, 502]
    assert study.notices == {} and gl.pareto(study.results, "registers")["gflops"].max() == 502
    with warnings.catch_warnings(action="error"):
        gl.Study.open(path, target=writer)


def test_a_run_whose_clock_is_wrong_says_so(writer):
    writer.ceiling_gflops = lambda problem, device=None: 1.0
    with pytest.warns(StudyWarning, match="above the device's peak"):
        study = gl.tune(PROBLEM, target=writer, budget=4)
    assert "above the device's peak" in study.best()["note"].item()


@pytest.fixture
def edited(writer, path):
    """A file whose leader is an edited listing that has not been confirmed."""
    gl.Study(PROBLEM, target=writer, path=path).measure(BEST, source="fast", name="theirs")
    writer.sources = []
    confirm = writer.confirm
    writer.confirm = lambda jobs: writer.sources.extend(job.source for job in jobs) or confirm(jobs)
    writer.versus_vendor = lambda job: writer.sources.append(job.source) or {}
    return path


@pytest.mark.parametrize(
    "route",
    [lambda s: s.run(budget=9), lambda s: s.confirm(), lambda s: s.versus_vendor()],
    ids=["run", "confirm", "versus"],
)
def test_an_edit_from_a_file_runs_only_with_consent(writer, edited, route):
    for study in gl.Study.open(edited, target=writer), gl.Study(PROBLEM, target=writer, path=edited):
        assert study.withheld == ["theirs"] and study.source("theirs") == "fast" and "edits" in study.notices
        with pytest.warns(StudyWarning, match="'theirs'.*trust_edits=True"):
            route(study)
    assert "fast" not in writer.sources
    study = gl.Study.open(edited, target=writer, trust_edits=True)
    route(study)
    assert "fast" in writer.sources and study.winners()[PROBLEM] == "theirs" and not study.withheld


def test_consent_covers_only_the_edits_that_the_study_had(writer, edited):
    study = gl.Study.open(edited, target=writer)
    study.trust_edits()
    gl.Study.open(edited, target=writer).measure(BEST, source="other", name="later")
    assert study.refresh() and study.withheld == ["later"]


@pytest.mark.filterwarnings("ignore:This library was tuned")
def test_a_library_of_an_opened_study_withholds_its_edit(path, monkeypatch, writer):
    target = gl.target("avx2", threads=1)
    monkeypatch.setattr(target, "require_device", lambda: None)
    monkeypatch.setattr(target, "measure", lambda jobs: (writer.result(replace(j, candidate=BEST), 1) for j in jobs))
    generated = target.kernel(PROBLEM, {}).source
    own = gl.Study(PROBLEM, target=target, path=path)
    own.measure({}, source=generated + "\n// theirs\n")
    assert own.library().kernel(PROBLEM).source.endswith("// theirs\n")
    with pytest.warns(UserWarning, match="edited listing"):
        assert gl.Study.open(path).library().kernel(PROBLEM).source == generated
    assert gl.Study.open(path, trust_edits=True).library().kernel(PROBLEM).source.endswith("// theirs\n")
