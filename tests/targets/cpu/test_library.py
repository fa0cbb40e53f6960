import multiprocessing

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError

POOL = np.random.default_rng(0).integers(-4, 5, (4, 6, 40, 40)).astype("f4")
X, W = POOL[0, 0, :12, :20].copy(), POOL[1, 0, :20, :9].copy()
PAIRS = {
    "row-major": (X, W),
    "column-major": (np.asfortranarray(X), np.asfortranarray(W)),
    "mixed": (X, np.asfortranarray(W)),
    "slices": (POOL[0, 0, 3:15, 5:25], POOL[1, 1, :9, 1:21].T),
    "steps": (POOL[0, 0, ::-3, ::2], POOL[0, 1, ::-2, ::5]),
    "broadcast": (np.broadcast_to(X[0], (12, 20)), W),
    "vector, matrix": (X[0], W),
    "matrix, vector": (X, W[:, 0]),
    "column-major matrix, vector": (np.asfortranarray(X), W[:, 0].copy()),
    "matrix, column": (X, W[:, :1].copy()),
    "stack, vector": (POOL[0, :, :9, :20].copy(), X[0]),
    "vectors": (X[0], W[:, 0]),
    "one weight": (POOL[:, :, :3, :20].copy(), W),
    "one weight, sliced": (POOL[:, ::2, :3, :20].mT.copy().mT, W),
    "batch": (POOL[0, :, :12, :20].copy(), POOL[1, :, :20, :9].copy()),
    "batch, sliced": (POOL[0, :, :12, :20], POOL[1, :, :9, :20].mT),
    "batches that broadcast": (POOL[:, :1, :12, :20], POOL[0, :, :20, :9]),
    "vector, batch": (X[0], POOL[0, :, :20, :9]),
    "batch, vector": (POOL[0, :, :9, :20], X[0]),
    "no depth": (X[:, :0], W[:0]),
    "no rows": (X[:0], W),
    "f64": (X.astype(float), W.astype(float)),
}


@pytest.fixture(scope="module")
def library():
    winner = {"StreamK": 3, "DepthU": 8, "PackA": 0}  # not valid where A is transposed
    return gl.Library(gl.target("cpu", threads=2), {gl.Problem.of(X, W): winner})


@pytest.mark.parametrize("pair", PAIRS)
def test_matmul_is_numpys(library, pair):
    x, w = PAIRS[pair]
    expected = x @ w
    for _ in range(2):  # the second call takes the short path
        result = library.matmul(x, w)
        assert type(result) is type(expected) and result.flags.c_contiguous
        np.testing.assert_array_equal(result, expected, strict=True)
    for order in "CFC":
        out = np.full(expected.shape, np.nan, x.dtype, order)
        assert library.matmul(x, w, out=out) is out
        np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("pair", "problem"),
    [
        ("row-major", gl.Problem(9, 12, 20)),
        ("mixed", gl.Problem(9, 12, 20, trans="TN")),
        ("column-major", gl.Problem(9, 12, 20, trans="TT")),
        ("slices", gl.Problem(9, 12, 20, trans="TN", lda=40, ldb=40)),
        ("one weight", gl.Problem(9, 72, 20)),
        ("batch", gl.Problem(9, 12, 20, batch=6)),
        ("f64", gl.Problem(9, 12, 20, dtype="f64")),
    ],
)
def test_the_problem_behind_a_product(pair, problem):
    assert gl.Problem.of(*PAIRS[pair]) == problem


def test_a_result_of_one_row_is_computed_as_a_column_unless_it_was_tuned(library, monkeypatch):
    x, vector = np.asfortranarray(X[:11]), W[:, 0].copy()
    tuned = gl.Library(library.target, {gl.Problem.of(x, vector): {}})
    for each, problem in (library, gl.Problem(11, 1, 20)), (tuned, gl.Problem(1, 11, 20, trans="NT")):
        asked, kernel = [], each.kernel
        monkeypatch.setattr(each, "kernel", lambda p, asked=asked, kernel=kernel: asked.append(p) or kernel(p))
        for scale in 1, 2:
            np.testing.assert_array_equal(each.matmul(x, scale * vector), scale * x @ vector)
        assert asked == [problem]


def test_the_short_path_refuses_what_the_long_one_does(library):
    x, frozen = POOL[0, 0].copy(), np.empty((40, 40), "f4")
    frozen.flags.writeable = False
    library.matmul(x, x, out=np.empty_like(x))
    refusals = {
        "overlaps": lambda: library.matmul(x, x.copy(), out=x),
        "read-only": lambda: library.matmul(x, x, out=frozen),
        r"out has shape \(40, 39\)": lambda: library.matmul(x, x, out=np.empty((40, 39), "f4")),
        "dtype int32": lambda: library.matmul(x, x, out=np.empty((40, 40), "i4")),
        "out must be an array": lambda: library.matmul(x, x, out=[]),
        "x is float32 and w is float64": lambda: library.matmul(x, x.astype(float)),
        "40 columns and w has 20 rows": lambda: library.matmul(x, W),
        "do not broadcast": lambda: library.matmul(POOL[0], POOL[:, 0]),
        "at least one dimension": lambda: library.matmul(x, 2.0),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(UnsupportedError, match="not int32"):
        library.matmul(x.view("i4"), x.view("i4"))
    np.testing.assert_array_equal(x, POOL[0, 0])


@pytest.mark.posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_library_still_works_in_a_forked_child(library):
    def multiply():
        assert (library.matmul(X, W) == np.einsum("ik,kj", X, W)).all()

    multiply()
    child = multiprocessing.get_context("fork").Process(target=multiply, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_mask_is_not_dropped_silently(library):
    np.testing.assert_array_equal(library.matmul(np.ma.array(X), W), library.matmul(X, W))
    with pytest.raises(InputError, match="filled"):
        library.matmul(np.ma.masked_less(X, 0), W)
