"""A study's file: resuming it, refusing it, and sharing it."""

import contextlib
import os
import random
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from pandas.testing import assert_frame_equal

import gemmlab as gl
from gemmlab.errors import InputError, StudyError

# Measures the hill, and on its 45th call waits for a line or a signal.
RUN = """
import runpy, signal, sys
import gemmlab as gl

signal.signal(signal.SIGINT, signal.default_int_handler)
hill, calls = runpy.run_path(sys.argv[1])["hill"], []

def score(problem, candidate):
    calls.append(candidate)
    if len(calls) == 45:
        print("waiting", flush=True)
        input()
    return hill(problem, candidate)

study = gl.Study.open(sys.argv[2], target=gl.CustomTarget(score))
study.run(budget=40)
"""


@pytest.fixture
def running(make, path):
    """Another process, held in the middle of its 23rd candidate."""
    make(path=path)
    command = [sys.executable, "-c", RUN, str(Path(__file__).with_name("conftest.py")), str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            yield process
        finally:
            process.kill()


def edit(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize("death", ["kill", pytest.param("Ctrl-C", marks=pytest.mark.posix("signal for Ctrl-C"))])
def test_a_killed_run_resumes_as_if_unbroken(make, path, running, score, death):
    if death == "kill":
        running.kill()
    else:
        running.send_signal(signal.SIGINT)
    running.wait()
    killed, calls = gl.Study.open(path), []
    assert killed.measured == 22 and killed.partial
    resumed = make(lambda problem, candidate: calls.append(1) or score(problem, candidate), path=path).run(budget=40)
    assert_frame_equal(resumed.results, make().run(budget=40).results)
    assert len(calls) == 2 * 18 and os.listdir(path.parent) == [path.name]


def test_during_a_run_reading_works_and_a_second_writer_is_refused(make, path, running, score):
    reader = gl.Study.open(path, target=gl.CustomTarget(score))
    assert len(reader.results) == 44 and not reader.refresh()
    for write in (reader.step, lambda: make(path=path)):
        with pytest.raises(StudyError, match="another run is writing"):
            write()
    running.communicate("\n")
    assert running.returncode == 0 and reader.refresh()
    assert_frame_equal(reader.run(budget=50).results, make().run(budget=50).results)


def test_a_second_writer_in_the_same_process_is_refused(make, path):
    def intrude():
        with pytest.raises(StudyError, match="another run is writing"):
            make(path=path)
        seen.append(gl.Study.open(path).measured)

    seen = []
    make(path=path).run(budget=2, watch=intrude)
    assert seen == [1, 2]


def test_two_handles_take_turns(make, path):
    one, other = make(path=path), make(path=path)
    for budget, study in zip((5, 18, 26, 33), (one, other, one, other), strict=True):
        study.run(budget=budget)
    assert_frame_equal(gl.Study.open(path).results, make().run(budget=33).results)


@contextlib.contextmanager
def interrupting(call):
    """Ctrl-C as the nth function of ours is called, which is where Python delivers it. Yields the calls so far."""
    calls, package = [], Path(gl.__file__).parent
    ours = str(package / "st"), str(package / "search/planner")

    def trace(frame, event, argument):
        if frame.f_code.co_filename.startswith(ours):
            calls.append(frame.f_code.co_name)
            if len(calls) == call:
                raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield calls
    finally:
        sys.settrace(before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_changes_nothing(make, tmp_path):
    options = {"backend": "ductile", "settings": {"pop_size": 4}}
    unbroken = make(**options, path=tmp_path / "unbroken")
    with interrupting(0) as calls:
        unbroken.run(budget=14)
    places = {name: number for number, name in random.Random(0).sample(list(enumerate(calls, 1)), len(calls))}
    assert len(places) > 40
    for name, number in places.items():
        study = make(**options, path=tmp_path / str(number))
        with contextlib.suppress(KeyboardInterrupt), interrupting(number):
            study.run(budget=14)
        study.run(budget=14)
        saved = gl.Study.open(study.path)
        assert saved.results.equals(unbroken.results) and saved.log() == unbroken.log(), name


def test_ctrl_c_in_tune_hands_back_the_study(problems, space):
    scores = [1.0] * 6

    def score(problem, candidate):
        if not scores:
            raise KeyboardInterrupt
        return scores.pop()

    with pytest.raises(KeyboardInterrupt) as caught:
        gl.tune(problems, target=gl.CustomTarget(score), space=space)
    assert caught.value.study.measured == 3


@contextlib.contextmanager
def disk_of(size):
    """No file of this process can grow past `size`."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))


@pytest.mark.posix("limit on the size of a file")
def test_a_full_disk_loses_nothing(make, path, score):
    calls = []
    study = make(lambda problem, candidate: calls.append(1) or score(problem, candidate), path=path, backend="random")
    study.run(budget=10)
    with disk_of(path.stat().st_size + 4096), pytest.raises(StudyError, match="Nothing measured is lost"):
        study.run(budget=200)
    assert 10 < gl.Study.open(path).measured <= study.measured < 200
    study.run(budget=200)
    assert len(calls) == 400
    assert_frame_equal(gl.Study.open(path).results, make(backend="random").run(budget=200).results)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"problems": [gl.Problem(64, 8, 8)]}, "other problems: it also has 128×8×8"),
        ({"space": gl.SearchSpace({"Tile": [1]})}, "another space: Tile is"),
        ({"target": gl.CustomTarget(len, name="other")}, "another device.*'custom'.*'other'"),
        ({"target": gl.CustomTarget(len, basis="modelled")}, "another device.*measured.*modelled"),
    ],
)
def test_a_path_that_holds_another_study_is_left_whole(make, path, changes, words):
    make(path=path).run(budget=5)
    saved = path.read_bytes()
    with pytest.raises(StudyError, match=words):
        make(path=path, **changes)
    assert path.read_bytes() == saved


def test_resuming_keeps_the_backend_and_seed_unless_told(make, path):
    make(path=path, backend="random", seed=7).run(budget=20)
    assert_frame_equal(make(path=path).run(budget=30).results, make(backend="random", seed=7).run(budget=30).results)
    with pytest.warns(UserWarning, match="continues as guided"):
        study = make(path=path, backend="guided").run(budget=50)
    assert study.about["backend"] == "guided" and len(study.results) == 100


def test_a_file_is_read_without_the_users_functions_but_not_stepped(make, path, space, score):
    space, target = space.replace(valid=lambda candidate: candidate["Tile"] > 6), gl.CustomTarget(score)
    table = make(path=path, space=space).run(budget=5).results
    assert_frame_equal(gl.Study.open(path).results, table)
    with pytest.raises(StudyError, match=r"Study.open\(path, target="):
        gl.Study.open(path, space=space).step()
    with pytest.raises(StudyError, match=r"Study.open\(path, space="):
        gl.Study.open(path, target).step()
    assert gl.Study.open(path, target, space).run(budget=30).results["Tile"].min() > 6


def test_values_come_back_exactly(make, path):
    candidate = {"Shape": [16, [4, 1]], "Flag": True, "Word": "=é'\n", "Share": 0.1, "Empty": None, "Big": 2**70}
    space = gl.SearchSpace({name: [value] for name, value in candidate.items()})
    name = make(lambda problem, candidate: 1, path=path, space=space).run(budget=1).best()["solution"][0]
    assert repr(gl.Study.open(path).candidate(name)) == repr(candidate)


DAMAGE = {
    "text": (lambda path: path.write_text("m,n,k\n" * 200), "not a gemmlab study"),
    "short": (lambda path: path.write_text("x"), "not a gemmlab study"),
    "cut": (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
    "zeroed": (lambda path: path.write_bytes(path.read_bytes()[:-4096] + bytes(4096)), "damaged"),
    "newer": (lambda path: edit(path, "PRAGMA user_version = 99"), "format 99.*Upgrade"),
    "foreign": (lambda path: edit(path, "PRAGMA application_id = 7"), "not a gemmlab study"),
    "no table": (lambda path: edit(path, "DROP TABLE entries"), "damaged"),
    "lost row": (lambda path: edit(path, "DELETE FROM measurements WHERE id = 2"), "damaged"),
    "bad row": (lambda path: edit(path, "UPDATE measurements SET task = 9 WHERE id = 2"), "damaged"),
    "bad generation": (lambda path: edit(path, "UPDATE generations SET proposals = '[{'"), "damaged"),
    "bad problem": (lambda path: edit(path, "UPDATE facts SET value = '[3]' WHERE name = 'problems'"), "damaged"),
    "bad space": (lambda path: edit(path, "UPDATE facts SET value = '[]' WHERE name = 'spaces'"), "damaged"),
    "bad state": (lambda path: edit(path, "UPDATE facts SET value = '5' WHERE name = 'state'"), "damaged"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_named_and_left_alone(make, path, kind):
    damage, words = DAMAGE[kind]
    make(path=path, backend="random").run(budget=20)
    damage(path)
    saved = path.read_bytes()
    for attempt in (lambda: gl.Study.open(path), lambda: make(path=path)):
        with pytest.raises(StudyError, match=f"run.gemmlab.*{words}"):
            attempt()
    assert path.read_bytes() == saved


def test_a_flipped_bit_is_found_or_harmless(make, path):
    table, rng = make(path=path, backend="random").run(budget=20).results, random.Random(0)
    whole, found = path.read_bytes(), 0
    for place in rng.sample([place for place, byte in enumerate(whole) if byte], 150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        try:
            assert gl.Study.open(path).results.equals(table), place
        except StudyError:
            found += 1
    assert found > 50


def test_paths_that_cannot_hold_a_study(make, tmp_path):
    with pytest.raises(StudyError, match="no study at"):
        gl.Study.open(tmp_path / "absent")
    with pytest.raises(StudyError, match="not a file"):
        make(path=tmp_path)
    with pytest.raises(StudyError, match="Cannot write"):
        make(path=tmp_path / "absent" / "run")
    with pytest.raises(InputError, match="path names a study file"):
        make(path=3)
    assert not os.listdir(tmp_path)
    name = "a b#é%41" if sys.platform == "win32" else "a b?mode=ro#é%41"
    assert gl.Study.open(make(path=tmp_path / name).run(budget=2).path).measured == 2


def test_a_study_outlives_a_change_of_the_default_space(tmp_path, monkeypatch):
    target, problem = gl.target("gfx942"), gl.Problem(256, 256, 256, dtype="f16")
    old = target.space([problem])
    begun = {"default": None, "named": old}
    for name, space in begun.items():
        gl.Study([problem], target=target, space=space, backend="random", path=tmp_path / name).step()
    monkeypatch.setattr(target, "space", lambda problems: old.replace({"WorkGroupMapping": [1, 3]}))
    with pytest.warns(UserWarning, match="keeps its own space.*WorkGroupMapping is"):
        resumed = gl.Study([problem], target=target, path=tmp_path / "default")
    before = resumed.measured
    resumed.step()
    assert resumed.measured > before > 0 and resumed.space.to_dict() == old.to_dict()
    with pytest.raises(StudyError, match="another space"):
        gl.Study([problem], target=target, path=tmp_path / "named")
