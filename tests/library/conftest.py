import pytest

import gemmlab as gl


@pytest.fixture
def tuned():
    """Makes a library from made-up speeds, given as {m: {Tile: GFLOPS}}. A pair that is left out fails."""

    def tune(speeds, name="made up", basis="measured", **options):
        target = gl.CustomTarget(lambda problem, candidate: speeds[problem.m][candidate["Tile"]], name, basis=basis)
        space = gl.SearchSpace({"Tile": sorted({tile for row in speeds.values() for tile in row})})
        problems = [gl.Problem(m, 100, 100) for m in speeds]
        return gl.tune(problems, target=target, space=space, backend="exhaustive", budget=999).library(**options)

    return tune
