import math
import random
from dataclasses import replace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.targets import reference
from gemmlab.targets.cpu.harness import CpuHarness

SIZES = [1, 2, 3, 7, 16, 17, 31, 33, 64, 67, 101]
SMALL = {"MacroTile0": [0, 16, 40], "MacroTile1": [0, 8, 30], "DepthU": [1, 5, 16, 64], "StreamKGrid": [0, 2, 5]}
SCALES = [(None, None), ("row", "row"), ("tensor", "tensor"), ("row", "tensor"), ("tensor", "row")]
EXACT = {
    "relu": lambda x: max(x, 0),
    "silu": lambda x: x / (1 + math.exp(-x)),
    "gelu": lambda x: x / (1 + math.exp(-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "gelu_erf": lambda x: x * math.erfc(-x / math.sqrt(2)) / 2,
}


def draw(isa, seed):
    rng, activation = random.Random(seed), [None, *ACTIVATIONS][seed % 6]
    epilogue = Epilogue(not activation or rng.random() < 0.7, activation, *rng.choice(SCALES))
    m, n, k = rng.choice(SIZES) * (2 if epilogue.gated else 1), rng.choice(SIZES), rng.choice([0, 300, *SIZES])
    kind = rng.choice([1, 1, 2]), rng.choice(["f32", "f64"]), rng.choice(["NN", "NT", "TN", "TT"])
    problem = gl.Problem(m, n, k, *kind, epilogue=epilogue.text)
    problem = replace(problem, ldd=problem.result_rows + rng.choice([0, 3]))
    target = isa(threads=rng.choice([1, 2, 3]))
    lists = {name: fork.values for name, fork in target.forks.items()} | SMALL | {"StreamK": [seed // 6 % 6]}
    return target.kernel(problem, target.space([problem]).replace(lists).sample(1, seed)[0])


def check(kernel):
    """Without the harness's launch, so that it also serves an emulated instruction set."""
    harness = CpuHarness(kernel.problem, 1)
    problem, vectors, a, b, d = kernel.problem, harness.vectors, harness.a, harness.b, harness.d
    scales = (vectors["scale_a"], vectors["scale_b"]) if "scale_a" in vectors else None
    for alpha, beta in (1, 0), (-0.5, 2 if harness.takes_beta else 0):
        given = problem, reference.product(a, b), alpha, beta, d.copy(), vectors
        kernel(a, b, d, alpha, beta, bias=vectors.get("bias"), scales=scales)  # at first d is NaN
        assert not reference.mismatch(d, reference.finished(*given), reference.fused_error_bound(*given, sums=8))
    assert not reference.stray_writes(harness._d_memory, d)


@pytest.mark.parametrize("seed", range(36))
def test_each_activation_under_each_schedule_matches_float64(isa, seed):
    check(draw(isa, seed))


def activate(isa, name, x):
    kernel = isa(threads=1).kernel(gl.Problem(len(x), 1, 1, dtype=x.dtype, epilogue=name), {})
    return kernel(x[:, None], np.ones((1, 1), x.dtype))[:, 0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", EXACT)
def test_activations_are_accurate_to_the_type_and_end_as_pytorchs_do(isa, name, dtype):
    x, huge = np.linspace(-6, 9, 3001, dtype=dtype), np.finfo(dtype).max
    special = np.array([np.nan, -np.nan, np.inf, -np.inf, huge, -huge, 1e4, -1e4, 0], dtype)
    found = activate(isa, name, np.concatenate([x, special]))
    exact = np.array([EXACT[name](float(value)) for value in x])
    # Towards the negative end, one rounding of x itself moves the result by more and more roundings.
    roundings = 8 + 4 * np.minimum(x, 0) ** 2
    assert (abs(found[: len(x)] - exact) <= roundings * np.finfo(dtype).eps * abs(exact)).all()
    at_minus_infinity = 0 if name == "relu" else np.nan
    np.testing.assert_array_equal(found[len(x) :], [np.nan, np.nan, np.inf, at_minus_infinity, huge, 0, 1e4, 0, 0])


def test_the_harness_notices_a_missing_bias_and_the_other_gelu(cpu):
    problem = gl.Problem(64, 32, 48, epilogue="bias+gelu")
    harness = CpuHarness(problem, 1)
    assert harness.check(cpu.kernel(problem, {}), 1, 0) is None
    for other in "gelu", "bias+gelu_erf":
        assert "wrong" in harness.check(cpu.kernel(replace(problem, epilogue=other), {}), 1, 0)


def test_calls_that_do_not_suit_the_epilogue_are_refused(cpu):
    a, one = np.ones((8, 8), "f4"), np.ones(1, "f4")
    bare, biased, scaled, gated = (
        cpu.kernel(gl.Problem(8, 8, 8, epilogue=name), {}) for name in (None, "bias", "scale_ab", "swiglu")
    )
    out = a.copy()
    refusals = {
        "takes no bias": lambda: bare(a, a, bias=a[0]),
        "needs bias=": lambda: biased(a, a),
        r"bias has shape \(2, 4\)": lambda: biased(a, a, bias=a[:2, :4]),
        "bias has dtype float64": lambda: biased(a, a, bias=np.ones(8)),
        "overlaps the input bias": lambda: biased(a, a, out, bias=out[0]),
        "scales is a pair": lambda: scaled(a, a, scales=one),
        "with scales beta must be 0": lambda: scaled(a, a, out, beta=1, scales=(one, one)),
        "half as many rows": lambda: gated(a, a, out[:4], beta=1),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
    for m, epilogue, message in (7, "swiglu", "m is odd"), (8, "bias+amax", "no epilogue 'amax'"):
        with pytest.raises(UnsupportedError, match=message):
            cpu.kernel(gl.Problem(m, 8, 8, epilogue=epilogue), {})


def test_a_large_gated_layer_has_valid_first_guesses(isa):
    problem = gl.Problem(20000, 3000, 4000, trans="TN", epilogue="swiglu")
    assert all(len(isa(threads=threads).starts(problem)) > 5 for threads in (1, 4))
