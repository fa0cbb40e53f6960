from types import SimpleNamespace

import pytest

import gemmlab as gl
from gemmlab.targets.base import Measurement, Target


def hill(problem, candidate):
    """Made-up GFLOPS, with a peak that moves with m and one value that always fails."""
    if candidate["Unroll"] == 3:
        raise RuntimeError("no such unroll")
    return 500 - (candidate["Tile"] - problem.m / 16) ** 2 - 2 * (candidate["Depth"] - 5) ** 2 + candidate["Unroll"]


class Writer(Target):
    """A made-up target with all that a real one has: rules, listings, a build and a second timing."""

    name, device, noisy = "writer", "made-up", True

    def __init__(self):
        self.jobs, self.rounds, self.second_timing = [], [], {}

    def parameters(self):
        return {"Tile": 1, "Depth": 1, "Unroll": 1}

    def space(self, problems):
        return gl.SearchSpace({"Tile": [1, 2, 4, 8], "Depth": [4, 5, 7], "Unroll": [1, 2]})

    def rejections(self, problem, candidate):
        return {"fits": "the tile is larger than m"} if candidate["Tile"] > problem.m else {}

    def kernel(self, problem, candidate):
        return SimpleNamespace(source=f"tile {candidate['Tile']}")

    def build(self, jobs):
        return [Measurement("failed" if job.candidate["Depth"] == 7 else "untimed") for job in jobs]

    def measure(self, jobs):
        for job in jobs:
            self.jobs.append(job)
            gflops = {None: hill(job.problem, job.candidate), "fast": 900.0}.get(job.source)
            yield self.result(job, gflops)

    def confirm(self, jobs):
        self.rounds.append([self.solution(job.candidate) for job in jobs])
        first = [900.0 if job.source else hill(job.problem, job.candidate) for job in jobs]
        return list(map(self.result, jobs, map(self.second_timing.get, self.rounds[-1], first)))

    def result(self, job, gflops):
        if gflops is None:
            return Measurement("wrong")
        return Measurement("ok", gflops, job.problem.flops / gflops / 1e3, costs={"registers": job.candidate["Tile"]})


@pytest.fixture
def problems():
    return [gl.Problem(64, 8, 8), gl.Problem(128, 8, 8)]


@pytest.fixture
def space():
    return gl.SearchSpace({"Tile": list(range(1, 13)), "Depth": list(range(1, 11)), "Unroll": [1, 2, 3, 4]})


@pytest.fixture
def score():
    return hill


@pytest.fixture
def writer():
    return Writer()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.gemmlab"


@pytest.fixture
def make(problems, space):
    """Builds a study of the hill, with any argument replaced."""

    def make(function=hill, problems=problems, **changes):
        return gl.Study(problems, **{"target": gl.CustomTarget(function), "space": space} | changes)

    return make


@pytest.fixture(params=["guided", "ductile", "random", "exhaustive"])
def search(request):
    """Each backend, with small generations."""
    return {"backend": request.param, "settings": {"pop_size": 10} if request.param == "ductile" else {"batch": 6}}
