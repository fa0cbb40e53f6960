"""No measurement is lost: saving later, other problems, a reset, and files that others touch."""

import os
import shutil
import subprocess
import sys
import threading

import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.errors import InputError, StudyError

THIRD = gl.Problem(32, 8, 8)


def test_a_study_is_given_a_file_and_goes_on_writing_there(make, path):
    study = make().run(budget=10)
    assert study.path is None and not study.saved
    study.save(path)
    study.run(budget=20)
    assert study.saved and os.listdir(path.parent) == [path.name]
    assert_frame_equal(make(path=path).run(budget=30).results, make().run(budget=30).results)


def test_saving_elsewhere_leaves_the_old_file_and_overwrites_only_if_asked(make, path, tmp_path):
    study, other = make(path=path).run(budget=5), tmp_path / "notes.txt"
    other.write_text("mine")
    with pytest.raises(StudyError, match="exists already"):
        study.save(other)
    assert other.read_text() == "mine" and study.path == path
    study.save(path)
    study.save(other, overwrite=True)
    study.run(budget=9)
    assert (gl.Study.open(path).measured, gl.Study.open(other).measured) == (5, 9)
    with pytest.raises(StudyError, match="Cannot write"):
        study.save(tmp_path / "absent" / "run")
    assert study.path == other and study.saved


def test_problems_come_and_go_and_every_row_stays(make, path, problems, search):
    study = make(path=path, **search).run(budget=20)
    before, winners = study.results, study.winners()
    study.problems = [problems[1], THIRD]
    assert_frame_equal(study.results, before)
    assert study.path == path and list(study.winners()) == [problems[1]]
    study.run(budget=20)  # the leaders are paid for, and meet the new problem
    assert study.measured == 20 and set(study.winners()) == {problems[1], THIRD}
    study.run(budget=30)
    assert (study.results["m"] == 64).sum() == 20 and set(study.pareto()["m"]) == {128, 32}
    study.problems = [*problems, THIRD]
    assert study.winners()[problems[0]] == winners[problems[0]]
    reopened = gl.Study.open(path)
    assert reopened.problems == study.problems
    assert_frame_equal(reopened.results, study.results)
    assert not study.results.duplicated(["m", "solution"]).any()


def test_a_search_on_changed_problems_resumes_as_if_unbroken(make, path, problems, search):
    unbroken, broken = make(**search), make(path=path, **search)
    for study in unbroken, broken:
        study.run(budget=14)
        study.problems = [*problems, THIRD]
        study.run(budget=21)
    with pytest.warns(UserWarning, match="keeps the new ones.*32×8×8"):
        resumed = make(path=path)
    assert_frame_equal(resumed.run(budget=40).results, unbroken.run(budget=40).results)
    assert make(problems=[*problems, THIRD], path=path).measured == 40


def test_the_same_problems_or_refused_ones_change_nothing(writer, problems):
    study = gl.Study(problems, target=writer, space=gl.SearchSpace({"Tile": [4, 8], "Depth": [5], "Unroll": [1]}))
    revision = study.run(budget=2).revision
    study.problems = problems[::-1]
    for refused in [gl.Problem(1, 8, 8)], []:
        with pytest.raises(InputError):
            study.problems = refused
    assert study.revision == revision and study.problems == problems


def test_the_targets_own_space_follows_the_problems_until_it_is_edited():
    small, large = gl.Problem(8, 8, 8), gl.Problem(2048, 2048, 2048)
    study = gl.Study(small, target=gl.target("avx2", threads=4))
    assert study.space.to_dict() != study.target.space([large]).to_dict()
    study.problems = [large]
    assert study.space.to_dict() == study.target.space([large]).to_dict()
    study.space = edited = study.space.replace({"Unroll": [4]})
    study.problems = [small]
    assert study.space.to_dict() == edited.to_dict()


def test_a_reset_searches_again_and_measures_nothing_twice(make, path, score, search):
    calls = []
    study = make(lambda problem, candidate: calls.append(1) or score(problem, candidate), path=path, **search)
    before = study.run(budget=20).results
    study.reset()
    assert_frame_equal(gl.Study.open(path).results, before)
    study.step()
    assert study.generation(study.first_generation).solutions == study.generation(0).solutions and len(calls) == 40
    assert_frame_equal(
        study.run(budget=30).results.drop(columns="generation"),
        make(**search).run(budget=30).results.drop(columns="generation"),
    )


def test_a_long_search_gets_past_its_old_generations_after_a_reset(make):
    study = make(backend="random", settings={"batch": 1}).run(budget=120)
    study.reset()
    assert study.run(budget=125).measured == 125


WRITE = """
import sys, gemmlab as gl
try:
    gl.Study.open(sys.argv[1], target=gl.CustomTarget(lambda problem, candidate: 1)).run(budget=30)
except gl.GemmlabError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the lock is on the name alone")
@pytest.mark.parametrize("trick", ["lock deleted", "hard link", "symbolic link"])
def test_one_writer_under_any_name(make, path, trick):
    other, said = path.with_name("other"), []

    def intrude():
        if not said:
            if trick == "lock deleted":
                path.with_name(path.name + "-lock").unlink()
            else:
                (os.link if trick == "hard link" else os.symlink)(path, other)
            name = path if trick == "lock deleted" else other
            gl.Study.open(name)  # reading here must not lift the lock
            with pytest.raises(StudyError, match="is in use"):
                make().save(name, overwrite=True)
            said.append(subprocess.run([sys.executable, "-c", WRITE, name], capture_output=True, text=True).stdout)

    make(path=path).run(budget=10, watch=intrude)
    assert "is in use" in said[0]
    assert_frame_equal(gl.Study.open(path).results, make().run(budget=10).results)


def test_a_writer_that_gets_past_the_locks_ruins_nothing(make, path, tmp_path):
    theirs, study = tmp_path / "theirs", make(path=path)
    make(path=theirs, seed=5).run(budget=7)
    with pytest.raises(StudyError, match="Another run has written"):
        study.run(budget=10, watch=lambda: shutil.copyfile(theirs, path))
    assert_frame_equal(gl.Study.open(path).results, gl.Study.open(theirs).results)
    assert not study.saved and not study.refresh() and study.measured == 2
    with pytest.raises(StudyError, match="under another name"):
        study.step()
    study.save(tmp_path / "ours")
    assert_frame_equal(study.run(budget=10).results, make().run(budget=10).results)


def test_a_file_that_another_study_replaced_does_not_replace_what_was_measured(make, path):
    study = make(path=path).run(budget=5)
    make(seed=3, backend="random").run(budget=9).save(path, overwrite=True)
    with pytest.raises(StudyError, match="Another run has written"):
        study.step()
    assert study.measured == 5


@pytest.mark.posix("way to delete what is in use")
def test_a_deleted_file_is_called_that_and_can_be_written_again(make, path):
    study = make(path=path)
    with pytest.raises(StudyError, match=r"was deleted.*study.save"):
        study.run(budget=10, watch=lambda: path.unlink(missing_ok=True))
    assert not study.saved
    study.save(path)
    assert study.saved and gl.Study.open(path).measured == study.measured == 2


@pytest.mark.posix("way to delete what is in use")
def test_a_deleted_working_folder_is_named(make, tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    for attempt in (lambda: make(path="run.gemmlab"), lambda: gl.Study.open("run.gemmlab")):
        with pytest.raises(StudyError, match="working folder was deleted"):
            attempt()


@pytest.mark.parametrize("lines", [1, 500])
def test_a_healthy_file_of_another_kind_is_not_called_damaged(tmp_path, lines):
    (table := tmp_path / "results.csv").write_text("m,n,k,gflops\n" * lines)
    with pytest.raises(StudyError, match=r"is not a gemmlab study.*gl.read_bench") as caught:
        gl.Study.open(table)
    assert "damaged" not in str(caught.value)


def test_a_cell_that_is_run_again_follows_the_run_that_it_started(make, path):
    paused, resume = threading.Event(), threading.Event()
    first = make(path=path)
    run = threading.Thread(target=lambda: first.run(budget=9, watch=lambda: paused.set() or resume.wait()))
    run.start()
    try:
        paused.wait()
        again = make(path=path)
        assert again.measured == 1
        with pytest.raises(StudyError, match="is in use"):
            again.step()
    finally:
        resume.set()
        run.join()
    assert_frame_equal(again.run(budget=20).results, make().run(budget=20).results)
