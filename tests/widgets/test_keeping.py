"""Nothing that is done in the Lab loses a measurement, and its bar says where they are."""

import errno
import random
import threading
from collections import Counter
from contextlib import suppress

import pytest

import gemmlab as gl
from gemmlab.errors import MachineError
from gemmlab.study.storage import Store
from gemmlab.widgets import Lab

SIZES = ["32x32x32", "96x32x32", "48x32x32", "32x32x32 f64 TN"]
YAMLS = [
    "- Tile: [8, 16, 24]\n- Unroll: [1, 2]",
    "- Tile: [4, 56, 60]\n- Unroll: [1, 4]\n- Order: [mn, nm]",
    "- Tile: [",
]


def rows(study):
    table = study.results[["m", "dtype", "solution", "status", "gflops"]].fillna({"gflops": 0})
    return Counter(table.itertuples(index=False, name=None))


class User:
    """Each method is one thing that a user does."""

    def __init__(self, study, folder, seed, click):
        self.lab, self.folder, self.random, self.click = Lab(study), folder, random.Random(seed), click
        self.given = {"target": study.target, "space": study.space}

    def step(self):
        self.lab.stepper.step()

    def run(self):
        self.lab.stepper.run(self.random.randint(1, 6))

    def stop_a_run(self):
        self.lab.stepper.run(8, wait=False)
        self.lab.stepper.stop()
        self.lab.stepper.wait()

    def type_a_size(self):
        self.click(self.lab.forks, "_add_sizes", self.random.choice(SIZES))

    def remove_a_size(self):
        self.click(self.lab.forks, "_remove_size", repr(self.random.choice(self.lab.study.problems)))

    def set_sizes(self):
        self.lab.forks.set_problems(self.random.sample(SIZES, self.random.randint(1, 2)))

    def toggle(self):
        self.lab.forks.toggle("Tile", self.random.randrange(4, 33, 4))

    def paste_yaml(self):
        self.lab.forks.set_yaml(self.random.choice(YAMLS))

    def inject(self):
        self.lab.forks.set_value("Tile", self.random.choice(self.lab.study.space.parameters["Tile"]))
        self.lab.stepper.inject()

    def measure(self):
        self.lab.forks.set_value("Tile", self.random.randrange(4, 33))
        self.lab.forks.measure()

    def reset(self):
        self.lab.stepper.reset()

    def save(self):
        path = self.folder / self.random.choice(["a.gemmlab", "b.gemmlab"])
        if question := self.click(self.lab.stepper, "_save", str(path)).get("question"):
            self.click(self.lab.stepper, *question["do"])
        assert self.lab.study.path == path

    def run_the_cell_again(self):
        self.lab = Lab(self.lab.study)

    def reopen(self):
        if self.lab.study.path:
            self.lab = Lab(gl.Study.open(self.lab.study.path, **self.given))


@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_actions_loses_a_measurement(seed, study, tmp_path, click, shown):
    user, kept, done = User(study, tmp_path, seed, click), Counter(), []
    actions = [name for name in vars(User) if not name.startswith("_")]
    for name in user.random.sample(2 * actions, 2 * len(actions)):
        path = user.lab.study.path
        done.append(name)
        with suppress(gl.GemmlabError):  # a refusal must lose nothing either
            getattr(user, name)()
        study, now = user.lab.study, rows(user.lab.study)
        assert now >= kept, done
        assert study.path == path or name == "save", done
        assert set(user.lab.selection.data.index.problems) == set(study.problems), done
        assert 'class="error"' not in "".join(value for view in user.lab.children for value in panes(view)), done
        if study.path:
            assert rows(gl.Study.open(study.path)) == now, done
        assert ("Saved in" if study.path else "Not saved") in shown(user.lab.stepper), done
        kept = now
    assert kept.total() > 20


def panes(view):
    return [value for name, value in view.get_state().items() if name.startswith("_pane")]


def test_a_removed_size_returns_with_its_measurements(study, click):
    lab = Lab(study)
    lab.stepper.step()
    first, second = study.problems
    lab.selection.select(problem=second)
    front, revision = lab.pareto.front(), study.revision
    assert "already" in click(lab.forks, "_add_sizes", "96x32x32")["text"] and study.revision == revision
    click(lab.forks, "_remove_size", repr(first))
    assert lab.selection.data.index.problems == [second] and lab.selection.problem == second
    click(lab.forks, "_add_sizes", "32x32x32")
    assert lab.selection.problem == first and len(lab.pareto.front()) > 0
    lab.selection.select(problem=second)
    assert lab.study is study and lab.pareto.front().equals(front)


def test_reset_asks_first(study, click, shown):
    lab = Lab(study)
    lab.stepper.step()
    question = click(lab.stepper, "_ask_to_reset")["question"]
    assert study.first_generation == 0
    click(lab.stepper, *question["do"])
    assert study.first_generation == 1 and study.measured > 0 and "earlier search" in shown(lab.stepper)


def test_reset_gives_a_second_handle_on_the_same_study(study):
    lab = Lab(study)
    lab.stepper.step()
    lab.stepper.reset()
    assert lab.study is not study and lab.selection.earlier == [study]
    lab.stepper.step()
    assert study.generations == 2 and study.results.equals(lab.study.results)
    assert Lab(study).stepper.data.tasks is lab.stepper.data.tasks


def test_saving_asks_before_it_overwrites(study, tmp_path, click, shown):
    (path := tmp_path / "notes.txt").write_text("mine")
    lab = Lab(study)
    assert "Type a path" in click(lab.stepper, "_save", " ")["error"]
    assert "missing" in click(lab.stepper, "_save", str(tmp_path / "missing" / "a.gemmlab"))["error"]
    question = click(lab.stepper, "_save", str(path))["question"]
    assert path.read_text() == "mine" and "Not saved" in shown(lab.stepper)
    click(lab.stepper, *question["do"])
    assert study.saved and f"Saved in {path}" in shown(lab.stepper)
    assert "Saved in" in click(lab.stepper, "_save", str(path))["text"]
    click(lab.stepper, "_save", f'"{tmp_path / "pasted.gemmlab"}"')  # as a file manager copies a path
    assert study.path == tmp_path / "pasted.gemmlab"


def test_a_failed_write_is_shown_until_a_save_makes_up_for_it(study, tmp_path, click, shown, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    study.save(path := tmp_path / "run.gemmlab")
    lab = Lab(study)
    with monkeypatch.context() as patch, pytest.raises(gl.GemmlabError):
        patch.setattr(Store, "_commit", full)
        lab.stepper.step()
    assert "Not saved in" in shown(lab.stepper) and "No space left" in shown(lab.stepper)
    click(lab.stepper, "_save", str(path))
    assert "Not saved" not in shown(lab.stepper) and "No space left" not in shown(lab.stepper)


def test_a_deleted_file_is_noticed_and_written_again(study, tmp_path, click, shown):
    study.run(5).save(path := tmp_path / "run.gemmlab")
    lab = Lab(study)
    path.unlink()
    lab.selection.data.refresh()
    assert "Not saved in" in shown(lab.stepper)
    click(lab.stepper, "_save", str(path))
    assert rows(gl.Study.open(path)) == rows(study)


@pytest.mark.parametrize("again", ["the study", "its path", "a study on its path"])
def test_a_new_lab_shows_and_stops_the_run_in_progress(again, tmp_path, shown, click):
    entered, release = threading.Semaphore(0), threading.Event()

    def timed(problem, candidate):
        entered.release()
        assert release.wait(30)
        return 1.0

    def made():
        target, space = gl.CustomTarget(timed, noisy=True), gl.SearchSpace({"Tile": range(100)})
        return gl.Study([gl.Problem(8, 8, 8)], target=target, space=space, path=tmp_path / "run.gemmlab")

    first = Lab(study := made())
    first.stepper.run(50, wait=False)
    assert entered.acquire(timeout=30)
    try:
        second = Lab({"the study": lambda: study, "its path": lambda: study.path, "a study on its path": made}[again]())
        assert "running…" in shown(second.stepper) and "<progress" in shown(second.stepper)
        click(second.stepper, "stop")
    finally:
        release.set()
    second.stepper.wait()
    assert study.measured == second.study.measured == 1 and "stopped" in shown(second.stepper)


def test_a_fault_of_the_machine_shows_its_cause_and_run_resumes(study, shown):
    faults = [MachineError("The temporary folder is full.")]

    def score(problem, candidate):
        if candidate["Tile"] == 3 and faults:
            raise faults.pop()
        return 1.0

    space = gl.SearchSpace({"Tile": range(6)})
    lab = Lab(gl.Study(study.problems[0], target=gl.CustomTarget(score), space=space, backend="exhaustive"))
    with pytest.raises(MachineError):
        lab.stepper.run(6)
    assert "The temporary folder is full." in lab.stepper._pane_fault and lab.study.measured == 3
    lab.stepper.run(3)
    assert list(lab.study.results["status"]) == ["ok"] * 6 and "is full" not in shown(lab)
