import random
from dataclasses import replace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.targets import reference
from gemmlab.targets.base import Job
from gemmlab.targets.cpu.harness import CpuHarness
from gemmlab.targets.worker import RequestHandler

SMALL = {"MacroTile0": [0, 16, 40], "MacroTile1": [0, 4, 9], "DepthU": [5, 16, 64], "StreamKGrid": [0, 2, 5]}
EPILOGUES = [None, "packed_a", "bias+relu+rowwise", "swiglu+packed_a", "bias+swiglu"]


def draw(isa, seed):
    rng = random.Random(seed)
    sizes = 2 * rng.randint(1, 70), rng.randint(2, 30), rng.randint(1, 90)
    problem = gl.Problem(*sizes, 1, rng.choice(["f32", "f64"]), rng.choice(["NN", "TN"]), epilogue=EPILOGUES[seed % 5])
    target = isa(threads=rng.choice([2, 3]))
    lists = {name: fork.values for name, fork in target.forks.items()} | SMALL
    space = target.space([problem]).replace(lists | {"StreamK": [seed % 6], "ThreadTile1": [1, 3, 4]})
    return target.kernel(problem, space.sample(1, seed)[0], any_n=True)


@pytest.mark.parametrize("seed", range(18))
def test_one_binary_is_right_for_every_n_and_follows_its_schedule(cpu, seed):
    kernel = draw(lambda threads: gl.target("cpu", threads=threads), seed)
    for n in [*range(1, 14), 31, 64, 157]:
        at_n = kernel.at(n)
        assert CpuHarness(at_n.problem, 1).check(at_n, 0.5, 0) is None, n
        assert at_n.binary is kernel.binary and at_n.write().text() == kernel.source
    at_n = kernel.at(1 + 7 * seed)
    ran = at_n.trace().query("phase == 'compute'")[["tile", "begin", "end"]].itertuples(index=False, name=None)
    assert sorted(ran) == sorted(item[1:4] for item in at_n.schedule.items())


@pytest.mark.parametrize("seed", [0, 1, 15, 16])
def test_each_instruction_set_takes_n_and_packed_weights(isa, seed):
    kernel, rng = draw(isa, seed), np.random.default_rng(seed)
    p = kernel.problem
    for n in 1, 23:
        a, b = (rng.integers(-4, 5, shape).astype(f"f{kernel.plan.element}") for shape in ((p.m, p.k), (p.k, n)))
        np.testing.assert_array_equal(kernel.at(n)(a, b), a @ b)


@pytest.mark.parametrize("name", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize(
    ("trans", "dtype", "epilogue", "threads"),
    [("NN", "f32", None, 1), ("TN", "f32", "bias+gelu", 1), ("NN", "f64", "swiglu", 4), ("TN", "f64", None, 4)],
)
def test_for_a_few_tokens_a_library_reads_the_weight_once_where_it_lies(name, trans, dtype, epilogue, threads):
    target = gl.target(name, threads=threads)
    layer = gl.Problem(8192, 16, 2560, dtype=dtype, trans=trans, epilogue=epilogue)
    library = gl.Library(target, {layer: target.starts(layer)[0]})
    for n in 1, 3:
        plan = library._current_chooser().choose(replace(layer, n=n)).option.plan
        assert not plan.pack_a and plan.nr >= n and (plan.mr if plan.dot else plan.depth) <= 16


@pytest.mark.parametrize(
    ("m", "n", "trans", "dtype"), [(77, 1, "NN", "f32"), (45, 3, "TT", "f64"), (1, 45, "NN", "f32")]
)
def test_the_first_guesses_for_a_matrix_times_a_few_vectors_are_right(isa, m, n, trans, dtype):
    target, rng = isa(threads=1), np.random.default_rng(0)
    problem = gl.Problem(m, n, 9001, dtype=dtype, trans=trans)
    kernel = target.kernel(problem, target.starts(problem)[0])
    a, b = (rng.integers(-4, 5, shape).astype(f"f{kernel.plan.element}") for shape in ((m, 9001), (9001, n)))
    assert not kernel.plan.pack_a
    np.testing.assert_array_equal(kernel(a, b), a @ b)


@pytest.mark.parametrize(
    ("k", "trans", "epilogue", "mode"), [(64, "NN", None, 0), (61, "NT", "bias", 3), (17, "NN", "bias+swiglu", 2)]
)
def test_interleaved_iterations_cover_each_k_once(isa, k, trans, epilogue, mode):
    problem, rng = gl.Problem(74, 3, k, trans=trans, epilogue=epilogue, lda=77), np.random.default_rng(k)
    candidate = {"PackA": 0, "DepthU": 8, "ThreadTile1": 3, "MacroTile0": 32, "StreamK": mode, "StreamKGrid": 5}
    kernel = isa(threads=2).kernel(problem, candidate)
    a, b, bias = (rng.integers(-4, 5, shape).astype("f4") for shape in ((74, k), (k, 3), 74))
    expected = reference.activated(Epilogue.of(problem).activation, a @ b + (bias[:, None] if epilogue else 0.0))
    assert kernel.plan.interleaved
    np.testing.assert_allclose(kernel(a, b, bias=bias if epilogue else None), expected, rtol=1e-5, atol=1e-4)


def test_a_layers_harnesses_share_their_weight_and_outlast_the_round_of_a_study(cpu):
    layers = [gl.Problem(4000, n, 4000, trans="TN", epilogue="packed_a") for n in (1, 2, 3)]
    handler, seen = RequestHandler(gl.target("cpu", threads=1)), []
    for problem in layers * 2:
        handler.prepare([Job(problem, {})])
        seen.append(handler.harnesses[problem])
    assert seen[:3] == seen[3:] and seen[0].a is seen[2].a
    assert seen[2].check(cpu.kernel(layers[2], {}), 1, 0) is None


def test_what_cannot_take_n_is_refused(cpu):
    problem = gl.Problem(8, 8, 8)
    for other in replace(problem, batch=2), replace(problem, trans="NT"):
        with pytest.raises(UnsupportedError, match="no batch, and B stored N"):
            cpu.kernel(other, {}, any_n=True)
    with pytest.raises(InputError, match="n compiled in"):
        cpu.kernel(problem, {}).at(4)
    with pytest.raises(InputError, match="bytes of workspace"):
        cpu.kernel(gl.Problem(512, 8, 512), {"GlobalSplitU": 2}, any_n=True).at(10**6)
    with pytest.raises(UnsupportedError, match="only a CPU packs"):
        gl.target("gfx942").kernel(replace(problem, epilogue="packed_a"), {})
