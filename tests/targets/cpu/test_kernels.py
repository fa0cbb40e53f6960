import mmap
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, KernelError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.operands import Matrix
from gemmlab.targets.arrays import stored_view
from gemmlab.targets.cpu import assemble

SIZES = [1, 2, 3, 7, 16, 17, 31, 33, 64, 67, 101, 131]
SMALL = {"MacroTile0": [0, 16, 40], "MacroTile1": [0, 8, 30], "DepthU": [1, 5, 16, 32, 64], "StreamKGrid": [0, 2, 5]}
THREE_TILES = gl.Problem(96, 40, 512), {"MacroTile0": 32, "DepthU": 32, "StreamKSplit": 4}


def draw(isa, seed):
    rng = random.Random(seed)
    m, n, k = rng.choice(SIZES), rng.choice(SIZES), rng.choice([0, 300, *SIZES])
    problem = gl.Problem(m, n, k, rng.choice([1, 1, 3]), rng.choice(["f32", "f64"]), ["NN", "NT", "TN", "TT"][seed % 4])
    if seed % 3 == 0:
        leading = {f"ld{matrix}": problem.stored(matrix)[2] + rng.randrange(5) for matrix in "abd"}
        problem = gl.Problem(**problem.to_dict() | leading)
    target = isa(threads=rng.choice([1, 2, 3, 8]))
    lists = {name: fork.values for name, fork in target.forks.items()} | SMALL
    space = target.space([problem]).replace(lists | {"StreamK": [seed // 4 % 6]})
    return target.kernel(problem, space.sample(1, seed)[0])


def before_a_cliff(problem, matrix, forbid_page):
    """A matrix whose last element is the last readable one, among NaNs."""
    dtype, (rows, _, leading) = DTYPES[problem.dtype].numpy, problem.stored(matrix)
    count = max(Matrix.of(problem, matrix).elements - (leading - rows), 0)
    size = -(-count * dtype.itemsize // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype)
    pages[:] = np.nan
    forbid_page(pages.ctypes.data + size)
    readable = pages[: size // dtype.itemsize]
    return readable, stored_view(pages[len(readable) - count :], problem, matrix)


@pytest.mark.parametrize("seed", range(96))
def test_matches_float64_and_stays_inside_its_matrices(isa, seed, forbid_page):
    kernel, rng = draw(isa, seed), np.random.default_rng(seed)
    (_, a), (_, b), (memory, d) = (before_a_cliff(kernel.problem, matrix, forbid_page) for matrix in "abd")
    a[...], b[...] = rng.normal(size=a.shape), rng.normal(size=b.shape)
    product, tolerance = a.astype(float) @ b, 20 * np.finfo(a.dtype).eps * (kernel.problem.k + 4)
    assert kernel(a, b, d) is d  # d is NaN, and beta is 0
    np.testing.assert_allclose(d, product, rtol=0, atol=tolerance)
    d[...] = c = rng.normal(size=d.shape).astype(d.dtype)
    kernel(a, b, d, alpha=-0.5, beta=2, dynamic=not kernel.schedule.dynamic if kernel.schedule.mode == 5 else None)
    np.testing.assert_allclose(d, 2 * c - 0.5 * product, rtol=0, atol=tolerance)
    assert np.count_nonzero(~np.isnan(memory)) == d.size


@pytest.mark.parametrize("seed", range(24))
def test_the_trace_is_the_schedule(isa, seed):
    kernel = draw(isa, 1008 + seed)
    trace, items = kernel.trace(), kernel.schedule.items()
    ran = list(trace.query("phase == 'compute'")[["worker", "tile", "begin", "end"]].itertuples(index=False, name=None))
    if kernel.schedule.dynamic:
        assert sorted(item[1:] for item in ran) == sorted(item[1:4] for item in items)
    else:
        assert ran == [item[:4] for item in items]
    assert (trace["phase"] == "wait").sum() == sum(len(item.adds) for item in items)
    assert sorted(trace.query("phase == 'store'")["tile"]) == list(range(kernel.schedule.tiles))
    assert (trace["stop_us"] >= trace["start_us"]).all()


@pytest.mark.parametrize("seed", range(16))
def test_strides_and_tiles_beyond_what_an_instruction_holds(isa, seed, forbid_page):
    leading = dict.fromkeys(("lda", "ldb", "ldd"), [4099, 16384, 20011][seed % 3])
    problem = gl.Problem(
        27, 31, 39, dtype=["f32", "f64"][seed // 8], trans=["NN", "NT", "TN", "TT"][seed % 4], **leading
    )
    target, rng = isa(threads=1), np.random.default_rng(seed)
    lists = {"VectorAxis": ["MK"[seed // 4 % 2]], "ThreadTile1": [5, 14], "PrefetchB": [16], "DepthU": [24, 64]}
    kernel = target.kernel(problem, target.space([problem]).replace(lists).sample(1, seed)[0])
    (_, a), (_, b), (memory, d) = (before_a_cliff(problem, matrix, forbid_page) for matrix in "abd")
    a[...], b[...] = rng.integers(-9, 10, a.shape), rng.integers(-9, 10, b.shape)
    np.testing.assert_array_equal(kernel(a, b, d), a @ b)
    assert np.count_nonzero(~np.isnan(memory)) == d.size


def test_the_hybrid_mode_follows_its_launch_argument(cpu):
    problem, candidate = THREE_TILES
    kernel = cpu.kernel(problem, candidate | {"StreamK": 5})
    lengths = [sorted(kernel.trace(dynamic=d).query("phase == 'compute'").eval("end - begin")) for d in (False, True)]
    assert lengths == [[8, 8, 16, 16], [4, 4, 4, 4, 16, 16]]


@pytest.mark.parametrize(("threads", "grid"), [(2, 2), (8, 8), (2, 8), (1, 8)])
@pytest.mark.parametrize("mode", range(1, 6))
def test_python_threads_share_a_kernel_on_any_number_of_workers(threads, grid, mode):
    problem, candidate = THREE_TILES
    kernel = gl.target("cpu", threads=threads).kernel(problem, candidate | {"StreamK": mode, "StreamKGrid": grid})
    assert kernel.schedule.tiles == 3 and kernel.schedule.slots

    def multiply(seed):
        rng = np.random.default_rng(seed)
        a, b = (np.asfortranarray(rng.integers(-4, 5, shape), "f4") for shape in ((96, 512), (512, 40)))
        expected = np.einsum("ik,kj", a, b)
        return all((kernel(a, b) == expected).all() for _ in range(100))

    with ThreadPoolExecutor(2) as callers:
        assert all(callers.map(multiply, range(4)))


def test_each_thread_begins_with_its_own_part_of_the_tiles():
    """Unless the other has taken them all first, which cannot happen every time."""
    kernel = gl.target("cpu", threads=2).kernel(gl.Problem(1024, 512, 512), {"MacroTile0": 128})
    firsts = (kernel.trace().sort_values("start_us").groupby("unit")["worker"].first().tolist() for _ in range(100))
    assert [0, 4] in firsts


def test_beta_of_minus_zero_does_not_read_c(cpu):
    ones = np.ones((8, 8), "f4")
    assert (cpu.kernel(gl.Problem(8, 8, 8), {})(ones, ones, ones * np.nan, beta=-0.0) == 8).all()


def test_any_strides_are_taken_and_gaps_are_left_alone(cpu):
    pool = np.random.default_rng(0).normal(size=(40, 40))
    a, b, room = pool[::-2, :7], np.broadcast_to(pool[0, :5], (7, 5)), np.zeros((20, 10))
    cpu.kernel(gl.Problem(20, 5, 7, dtype="f64"), {})(a, b, out=room[:, ::2])
    np.testing.assert_allclose(room[:, ::2], a @ b)
    assert not room[:, 1::2].any()


def test_bad_calls_are_refused(cpu):
    kernel, a = cpu.kernel(gl.Problem(8, 8, 8), {}), np.ones((8, 8), "f4")
    refusals = {
        r"b has shape \(8, 7\)": lambda: kernel(a, a[:, :7]),
        "a has dtype float64": lambda: kernel(a.astype(float), a),
        "has dtype >f4": lambda: kernel(a.astype(">f4"), a),
        "must be an array": lambda: kernel(a.tolist(), a),
        "overlaps the input b": lambda: kernel(a.copy(), a, out=a.T),
        "read-only": lambda: kernel(a, a, out=np.broadcast_to(np.float32(1), (8, 8))),
        "pass C as out": lambda: kernel(a, a, beta=1),
        "alpha must be a finite": lambda: kernel(a, a, alpha="2"),
        "launch argument of StreamK 5": lambda: kernel(a, a, dynamic=True),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(KernelError, match="never end"):
        cpu.kernel(kernel.problem, {"StreamK": 1, "DebugPersistentKernelLoopForever": 1})(a, a)


@pytest.mark.posix("assembler of its own")
def test_the_systems_assembler_serves_without_zig(monkeypatch):
    if not assemble.shutil.which("cc"):
        pytest.skip("needs cc")
    monkeypatch.setattr(assemble, "find_zig", lambda: None)
    for seed in range(0, 24, 5):
        kernel = draw(partial(gl.target, "cpu"), seed)
        p, dtype = kernel.problem, DTYPES[kernel.problem.dtype].numpy
        assert (kernel(np.ones((p.batch, p.m, p.k), dtype), np.ones((p.batch, p.k, p.n), dtype)) == p.k).all()
    monkeypatch.setattr(assemble.shutil, "which", lambda name: None)
    with pytest.raises(UnsupportedError, match="pip install ziglang"):
        assemble.assemble("ret")
