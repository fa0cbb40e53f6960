import ctypes
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.epilogue import ACTIVATIONS
from gemmlab.targets import reference
from gemmlab.targets.cpu import export as c_files

RANDOM = np.random.default_rng(0)
X, WEIGHT, BIAS = (RANDOM.normal(size=shape).astype("f4") for shape in ((2, 5, 24), (18, 24), 18))
OF_X, OF_WEIGHT = (RANDOM.uniform(0.1, 0.5, size).astype("f4") for size in (10, 18))
FP8 = ml_dtypes.float8_e4m3fn


def layer(x, weight, bias=None, activation=None, scales=(1, 1)):
    sums = x.reshape(-1, x.shape[-1]).astype(float) @ weight.T * np.reshape(scales[0], (-1, 1)) * np.ravel(scales[1])
    result = reference.activated(activation, (sums + (0 if bias is None else bias)).T).T
    return result.reshape(*x.shape[:-1], result.shape[-1])


@pytest.fixture(scope="module")
def library():
    return gl.Library(gl.target("cpu", threads=2), {})


def test_a_layers_problem_uses_the_weight_where_it_lies():
    assert gl.Problem.linear(X, WEIGHT) == gl.Problem(18, 10, 24, trans="TN")
    assert gl.Problem.linear(X[0, 0], WEIGHT.T.copy().T, BIAS, "gelu") == gl.Problem(18, 1, 24, epilogue="bias+gelu")
    x, weight = X.astype(ml_dtypes.float8_e5m2), WEIGHT.astype(FP8)
    problem = gl.Problem.linear(x, weight, scales=(OF_X, OF_WEIGHT), activation="swiglu", fast_accumulation=True)
    assert (problem.dtype, problem.out_dtype, problem.stored("d")) == ("f8/bf8", "bf16", (9, 10, 9))
    assert problem.epilogue == "swiglu+scale_ab+rowwise+fast_accumulation"
    assert gl.Problem(8, 8, 8, dtype="e4m3/e5m2").dtype == problem.dtype


def test_one_token_has_the_epilogue_of_many():
    for of_weight, of_many in (OF_WEIGHT, OF_X), (OF_WEIGHT[0], OF_X[0]):
        one, many = (
            gl.Problem.linear(x, WEIGHT, scales=(s, of_weight)) for x, s in ((X[0, :1], OF_X[:1]), (X, of_many))
        )
        assert one.epilogue == many.epilogue


@pytest.mark.parametrize(
    "arguments",
    [
        *((X, WEIGHT, BIAS, activation) for activation in (None, *ACTIVATIONS)),
        (X, WEIGHT),
        (X[0, 0], WEIGHT, BIAS, "swiglu"),
        (X[:, ::2, ::2], WEIGHT[::-1, 3:15], BIAS[::-1], "relu"),
        (X.astype(float), WEIGHT.T.astype(float, order="C").T, None, "silu", (OF_X, OF_WEIGHT)),
        (X, WEIGHT, BIAS, "swiglu", (OF_X.reshape(2, 5, 1), OF_WEIGHT[None])),
        (X, WEIGHT, BIAS, None, (OF_X[0], OF_WEIGHT[:, None])),
        (X, WEIGHT, None, None, (OF_X[:1], OF_WEIGHT[:1])),
        (X[:0], WEIGHT, BIAS, "swiglu"),
    ],
)
def test_it_gives_the_layers_result(library, arguments):
    expected, found = layer(*arguments), library.linear(*arguments)
    assert found.dtype == arguments[0].dtype and found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
    out = np.full((*found.shape, 2), np.nan, found.dtype)[..., 0]
    assert library.linear(*arguments, out=out) is out
    np.testing.assert_array_equal(out, found)


def test_with_no_input_features_the_result_is_the_activated_bias(library):
    found = library.linear(X[..., :0], WEIGHT[:, :0], BIAS, "relu")
    np.testing.assert_array_equal(found, np.broadcast_to(np.maximum(BIAS, 0), (2, 5, 18)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": WEIGHT.T}, "pass weight.T"),
        ({"weight": WEIGHT[0]}, "weight must be a matrix"),
        ({"weight": WEIGHT.astype(float)}, "only fp8 types mix"),
        ({"bias": BIAS[:9]}, r"bias has shape \(9,\)"),
        ({"bias": BIAS.astype(float)}, "must have the result's type, float32"),
        ({"bias": 0.5}, "bias must be an array"),
        ({"activation": "tanh"}, "relu, gelu, gelu_erf, silu, swiglu"),
        ({"activation": "swiglu", "weight": WEIGHT[:17]}, "17 rows is odd"),
        ({"scales": OF_X}, "scales is a pair"),
        ({"scales": (0.5, 0.5)}, "scale of x must be a float32 array"),
        ({"scales": (OF_WEIGHT, OF_X)}, r"scale of x has shape \(18,\)"),
        ({"scales": (OF_X, OF_WEIGHT.astype("f2"))}, "scale of the weight must be a float32"),
        ({"fast_accumulation": True}, "a mode of fp8"),
        ({"activation": "swiglu", "out": np.empty((2, 5, 18), "f4")}, r"result has \(2, 5, 9\)"),
    ],
)
def test_bad_arguments_are_refused(library, changes, message):
    with pytest.raises(InputError, match=message):
        library.linear(**{"x": X, "weight": WEIGHT} | changes)


def test_a_cpu_refuses_fp8_by_both_its_names(library):
    with pytest.raises(UnsupportedError, match=r"f32 and f64, not f8 \(e4m3\)"):
        library.linear(X.astype(FP8), WEIGHT.astype(FP8))


def test_a_study_and_its_library_keep_each_epilogue_apart(tmp_path):
    problems = [gl.Problem.linear(X, WEIGHT, BIAS, name) for name in ("gelu", "swiglu")] + [
        gl.Problem.linear(X, WEIGHT)
    ]
    study = gl.tune(problems, target=gl.target("cpu", threads=1), budget=2, path=tmp_path / "run.gemmlab")
    assert set(study.results["status"]) == {"ok"} and len(study.versus_vendor()) == 6
    gl.Study.open(tmp_path / "run.gemmlab").library().save(tmp_path / "library.yaml")
    library = gl.Library.load(tmp_path / "library.yaml")
    assert list(library.winners) == list(library.merge(library).winners) == problems
    np.testing.assert_allclose(library.linear(X, WEIGHT, BIAS, "swiglu"), layer(X, WEIGHT, BIAS, "swiglu"), 1e-4, 1e-4)


class CEpilogue(ctypes.Structure):
    _fields_ = (
        ("activation", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in ("bias", "scale_a", "scale_b")),
        *((name, ctypes.c_int) for name in ("scale_a_per_row", "scale_b_per_column")),
    )


def test_an_exported_library_runs_listed_epilogues_fused_and_the_others_in_two_passes(tmp_path, monkeypatch):
    monkeypatch.setattr(c_files, "BLOCKS", [(32, 32, 32)])
    listed = [("gelu", (1, 1), 10), ("swiglu", (OF_X, OF_WEIGHT), 10)]
    any_n = [("gelu", (1, 1), 1), ("swiglu", (OF_X[:7], OF_WEIGHT), 7)]
    others = [(name, (1, 1), 1) for name in (None, *ACTIVATIONS) if name != "gelu"] + [("gelu", (OF_X, OF_WEIGHT), 10)]
    problems = [gl.Problem.linear(X, WEIGHT, BIAS, "gelu"), gl.Problem.linear(X, WEIGHT, BIAS, *listed[1][:2])]
    winners = {problem: {"DepthU": 8, "StreamK": 3} for problem in [*problems, gl.Problem.linear(X, WEIGHT)]}
    paths = gl.Library(gl.target("cpu", threads=2), winners).export(tmp_path)
    if shutil.which("cc"):
        strict = "-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"
        subprocess.run(["cc", *strict, "gemmlab.c"], cwd=tmp_path, check=True)
    c = ctypes.CDLL(str(next(path for path in paths if path.suffix in (".so", ".dylib", ".dll"))))
    size, factor, letter = ctypes.c_int64, ctypes.c_float, ctypes.c_char
    matrix, last = (ctypes.c_void_p, size, size), (size, ctypes.POINTER(CEpilogue))
    c.gemmlab_sgemm_fused.argtypes = letter, letter, size, size, size, factor, *matrix, *matrix, factor, *matrix, *last
    c.gemmlab_path_fused.argtypes = letter, letter, letter, *[size] * 9, *last

    def call(epilogue, y, beta=0):
        a, b, d = (WEIGHT.ctypes.data, 24, 0), (X.ctypes.data, 24, 0), (y.ctypes.data, y.shape[1], 0)
        return c.gemmlab_sgemm_fused(b"T", b"N", 18, len(y), 24, 1, *a, *b, beta, *d, 1, epilogue)

    paths = [1] * len(listed) + [3] * len(any_n) + [2] * len(others)
    for expected_path, (name, scales, tokens) in zip(paths, listed + any_n + others, strict=True):
        pointers = (OF_WEIGHT.ctypes.data, OF_X.ctypes.data, 1, 1) if scales[1] is OF_WEIGHT else ()
        epilogue = CEpilogue([None, *ACTIVATIONS].index(name), BIAS.ctypes.data, *pointers)
        expected = layer(X.reshape(10, 24)[:tokens], WEIGHT, BIAS, name, scales)
        y = np.full(expected.shape, np.nan, "f4")
        assert call(epilogue, y) == 0
        np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-4)
        path = c.gemmlab_path_fused(b"s", b"T", b"N", 18, tokens, 24, 24, 0, 24, 0, y.shape[1], 0, 1, epilogue)
        assert path == expected_path
    assert call(CEpilogue(9), y) == call(CEpilogue(5), y, beta=1) == -7
