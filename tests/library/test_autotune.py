"""The choice among timed kernels, with made-up times in the place of a GPU's."""

from dataclasses import replace
from itertools import pairwise

import pytest

import gemmlab as gl
from gemmlab.errors import MachineError
from gemmlab.library import choice
from gemmlab.library.autotune import step_of
from gemmlab.library.data import LibraryWarning
from gemmlab.targets.base import Measurement
from gemmlab.targets.cuda.kernel import CudaKernel

LAYER = gl.Problem(1024, 16, 1024, dtype="bf16", trans="TN")
OTHER = replace(LAYER, n=21)


@pytest.fixture(scope="module")
def shared_target():
    return gl.target("sm_90a")


@pytest.fixture
def target(shared_target, tmp_path, monkeypatch):
    """Its `jobs` are those that were timed. In each step the model's last is the fastest, but wrong."""

    def measure(jobs):
        shared_target.jobs.append(jobs)
        times = [Measurement("ok", us=10.0 - index) for index in range(len(jobs) - 1)]
        return [*times, Measurement("wrong")]

    monkeypatch.setenv("GEMMLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(choice, "RANGES", (1, 4, 8, 16, 32))
    monkeypatch.setattr(CudaKernel, "binary", b"")
    monkeypatch.setattr(CudaKernel, "load", lambda kernel: None)
    stand_ins = {"jobs": [], "measure": measure, "build_ahead": lambda jobs: None, "require_device": lambda: None}
    for name, value in stand_ins.items():
        monkeypatch.setattr(shared_target, name, value, raising=False)
    return shared_target


def test_a_step_is_never_below_its_counts_and_at_most_a_sixteenth_above_large_ones():
    steps = [step_of(n) for n in range(1, 8193)]
    assert all(n <= step <= max(n + 7, n * 17 / 16) for n, step in enumerate(steps, 1))
    assert all(low <= high for low, high in pairwise(steps)) and step_of(1) == 1 and step_of(50_000) == 8192


def test_the_fastest_right_kernel_replaces_the_models_favourite_and_the_next_process_recalls_it(target):
    library = gl.Library(target, {LAYER: {}})
    favourite = library.kernel(OTHER).candidate
    library.warm_up()
    (jobs,) = (each for each in target.jobs if each[0].problem.n == 24)
    assert jobs[0].candidate == favourite != jobs[-2].candidate == library.kernel(OTHER).candidate
    assert f"took {12 - len(jobs)}.0 µs at n = 24, the least of the {len(jobs)}" in library.choice(OTHER).reason
    target.jobs.clear()
    (again := gl.Library(target, {LAYER: {}})).warm_up()
    assert not target.jobs and again.choice(OTHER) == library.choice(OTHER)
    gl.Library(target, {LAYER: {"MacroTile0": 64}}).warm_up()
    assert target.jobs


def test_timing_can_be_declined(target):
    library = gl.Library(target, {LAYER: {}})
    library.warm_up(timed=False)
    assert not target.jobs and "modelled at" in library.choice(OTHER).reason


def test_on_a_full_gpu_the_model_chooses_for_the_larger_counts(target, monkeypatch):
    def build_ahead(jobs):
        if jobs[0].problem.n > 16:
            raise MachineError("The GPU is out of memory.")

    monkeypatch.setattr(target, "build_ahead", build_ahead)
    library = gl.Library(target, {LAYER: {}})
    with pytest.warns(LibraryWarning, match="From n = 17 on, kernels are chosen by the model.*out of memory"):
        library.warm_up()
    assert "modelled at" in library.choice(OTHER).reason and "took" in library.choice(replace(LAYER, n=5)).reason


def test_where_nothing_can_be_timed_the_model_chooses_and_no_outcome_is_cached(target, monkeypatch, tmp_path):
    monkeypatch.setattr(target, "measure", lambda jobs: [Measurement("failed", note="crashed") for _ in jobs])
    library = gl.Library(target, {LAYER: {}})
    with pytest.warns(LibraryWarning, match="No kernel could be timed for .*: crashed"):
        library.warm_up()
    assert "modelled at" in library.choice(OTHER).reason and not list(tmp_path.glob("kernels/*"))


def test_tiles_narrow_to_fit_each_step_of_a_doubling(shared_target):
    library, layer = gl.Library(shared_target, {}), gl.Problem(4096, 640, 4096, dtype="bf16", trans="TN")
    wide, narrow = (library.choice(replace(layer, n=n)) for n in (640, 570))
    assert narrow.any_n and narrow.candidate["MacroTile1"] < wide.candidate["MacroTile1"]
