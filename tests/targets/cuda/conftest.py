import random

import pytest

import gemmlab as gl
from gemmlab.targets.cuda import driver


def launching(name):
    target = gl.target(name)
    if not target.card:
        pytest.skip(f"needs an NVIDIA GPU that runs {name}")
    yield target
    target.close()


@pytest.fixture(params=["sm_90a", "sm_80"])
def gpu(request):
    """A target that can launch here."""
    yield from launching(request.param)


@pytest.fixture
def hopper():
    yield from launching("sm_90a")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    module.manual_seed(0)
    return module


@pytest.fixture
def no_gpu():
    if driver.find_card(0):
        pytest.skip("needs a machine with no NVIDIA GPU")


@pytest.fixture
def draw():
    """draw(target, problem, seed, **fixed): a valid candidate from all the values, with any width of tile."""

    def draw(target, problem, seed, **fixed):
        rng = random.Random(seed)
        for _ in range(100_000):
            candidate = {name: rng.choice(fork.values) for name, fork in target.forks.items()}
            candidate[rng.choice(["MacroTile0", "MacroTile1"])] = rng.randrange(8, 257, 8)
            candidate |= {"StreamKGrid": rng.choice([0, 0, 3, 7]), "GlobalSplitU": rng.choice([1, 2, 3, 5, 8])}
            if not target.rejections(problem, candidate | fixed):
                return candidate | fixed
        raise AssertionError(f"nothing is valid for {problem} with {fixed}")

    return draw
