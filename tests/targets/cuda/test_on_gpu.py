"""Run with `python -m pytest -m gpu` on a machine that has an NVIDIA GPU."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.kernels.ptx.plan import GpuPlan
from gemmlab.targets.base import Job
from gemmlab.targets.cuda.compile import compile_in_driver

pytestmark = pytest.mark.gpu

SIZES = [1, 7, 8, 64, 72, 127, 200, 256, 257, 520, 1001, 1096]
RAGGED = gl.Problem(520, 331, 1001, dtype="bf16", trans="TN")
MODES = [{"StreamK": mode, "StreamKGrid": 7, "StreamKSplit": 3, "GlobalSplitU": 1} for mode in range(6)]


def operands(torch, problem):
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16}[problem.dtype]
    shapes = (problem.m, problem.k), (problem.k, problem.n), (problem.m, problem.n)
    return [torch.randn(problem.batch, *shape, device="cuda").to(dtype).squeeze(0) for shape in shapes]


def assert_close(found, expected):
    """Element by element: each may be off by its own rounding, and a little for the order of the sum."""
    assert found.shape == expected.shape
    assert ((found.double() - expected).abs() <= 2**-7 * expected.abs() + 0.01).all()


def test_seeded_candidates_pass_the_targets_own_check(gpu, draw):
    rng, jobs = random.Random(0), []
    for seed in range(20):
        m, n, k = rng.choice(SIZES), rng.choice(SIZES), rng.choice([0, *SIZES, 4000])
        kind = rng.choice([1, 1, 3]), rng.choice(["bf16", "f16"]), rng.choice(["NN", "NT", "TN", "TT"])
        problem = gl.Problem(m, n, k, *kind, beta=rng.choice([None, -0.5]), ldd=rng.choice([None, None, m + 8, m + 3]))
        jobs += [Job(problem, draw(gpu, problem, f"{seed} {i}", StreamK=max(i - 2, 0)), best_us=0.1) for i in range(8)]
    for job, result in zip(jobs, gpu.measure(jobs), strict=True):
        assert result.status == "ok", (job.problem, gpu.solution(job.candidate), result.note)


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
def test_matches_float64_element_by_element(gpu, draw, torch, trans):
    for seed, (m, n, k, batch, dtype) in enumerate([(520, 331, 1001, 1, "bf16"), (264, 72, 520, 3, "f16")]):
        problem = gl.Problem(m, n, k, batch, dtype, trans)
        kernel, (a, b, c) = gpu.kernel(problem, draw(gpu, problem, f"{trans}{seed}")), operands(torch, problem)
        product = a.double() @ b.double()
        assert_close(kernel(a, b), product)
        assert_close(kernel(a, b, torch.full_like(c, float("nan")), alpha=2), 2 * product)
        assert_close(kernel(a, b, c.clone(), alpha=0.5, beta=-2), 0.5 * product - 2 * c.double())


@pytest.mark.parametrize(
    "fixed",
    [{"Epilogue": "deferred", "StreamK": mode, "StreamKGrid": 3} for mode in range(1, 6)]
    + [{"FixUp": "cluster", "StreamK": 0, "GlobalSplitU": split} for split in (2, 3, 5, 8)],
    ids=lambda fixed: "-".join(map(str, fixed.values())),
)
def test_ragged_sizes_through_hoppers_own_ways_to_d(gpu, draw, fixed):
    """Few workers, so that each holds one tile while it runs the next; shallow K, so that some must catch up."""
    if gpu.name != "sm_90a":
        pytest.skip("only sm_90a has them")
    rng = np.random.default_rng(0)
    for index, (m, n, k) in enumerate([(776, 531, 2100), (520, 650, 130), (1000, 265, 600)]):
        problem = gl.Problem(m, n, k, 1 + index % 2, "f16", ["NN", "TT", "TN"][index])
        kernel = gpu.kernel(problem, draw(gpu, problem, f"{fixed} {index}", **fixed))
        a, b, c = (rng.normal(size=(problem.batch, *shape)).astype("f2") for shape in ((m, k), (k, n), (m, n)))
        expected = 0.5 * a.astype(float) @ b.astype(float) - c
        np.testing.assert_allclose(kernel(a, b, c, alpha=0.5, beta=-1), expected, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("mode", range(6))
def test_consumers_that_take_turns_neither_hang_nor_overwrite_each_others_operands(gpu, draw, mode):
    """With the longest lead. K is around the ring's length, so that some items have turns and some do not."""
    if gpu.name != "sm_90a":
        pytest.skip("only sm_90a has consumers")
    jobs = []
    for consumers, stages, iterations in (2, 2, 3), (2, 4, 5), (2, 4, 40), (3, 3, 7), (3, 4, 21), (4, 3, 10):
        problem = gl.Problem(1096, 776, 64 * iterations - 8, dtype="bf16", trans=["NT", "TN"][stages % 2])
        fixed = {"Consumers": consumers, "ConsumerLead": stages, "Stages": stages, "DepthU": 64, "StreamK": mode}
        fixed |= {"Epilogue": "deferred", "StreamKGrid": 7, "GlobalSplitU": 1}
        jobs.append(Job(problem, draw(gpu, problem, f"{fixed}", **fixed), best_us=0.1))
    for job, result in zip(jobs, gpu.measure(jobs), strict=True):
        assert result.status == "ok", (job.problem, gpu.solution(job.candidate), result.note)


@pytest.mark.parametrize("cluster_m", [1, 2])
@pytest.mark.parametrize("cluster_n", [1, 2])
def test_clipped_loads_neither_hang_nor_let_stale_rows_into_the_result(gpu, draw, cluster_m, cluster_n):
    """The edges fall inside a box, between two, and before a whole workgroup of a cluster."""
    if gpu.name != "sm_90a":
        pytest.skip("only sm_90a has a copy engine")
    jobs, fixed = [], {"EdgeLoads": "clip", "ClusterM": cluster_m, "ClusterN": cluster_n, "FixUp": "last"}
    for index, (m, n) in enumerate([(777, 65), (800, 193), (1024, 1), (833, 800), (1160, 961), (8, 1000)]):
        problem = gl.Problem(m, n, 520, 1 + index % 2, "bf16", "TN")
        for swap, rows, consumers in (0, 384, 3), (1, 128, 2):
            tile = {f"MacroTile{swap}": rows, f"MacroTile{1 - swap}": 48, "SourceSwap": swap, "Consumers": consumers}
            jobs.append(Job(problem, draw(gpu, problem, f"{index} {swap}", **fixed, **tile), best_us=0.1))
    for job, result in zip(jobs, gpu.measure(jobs), strict=True):
        assert result.status == "ok", (job.problem, gpu.solution(job.candidate), result.note)


@pytest.mark.parametrize("mode", range(6))
def test_ragged_sizes_in_every_mode(gpu, draw, mode):
    """On NumPy arrays, each of which gets an allocation of its own size: the test to run under compute-sanitizer."""
    rng = np.random.default_rng(mode)
    for index, size in enumerate([(264, 131, 520), (257, 330, 1001), (72, 9, 777), (200, 201, 333)]):
        problem = gl.Problem(*size, dtype="f16", trans=["NN", "NT", "TN", "TT"][(index + mode) % 4])
        kernel = gpu.kernel(problem, draw(gpu, problem, f"{mode} {index}", StreamK=mode, StreamKGrid=7))
        a, b, c = (rng.normal(size=shape).astype("f2") for shape in (size[::2], size[:0:-1], size[:2]))
        expected = a.astype(float) @ b + c
        np.testing.assert_allclose(kernel(a, b, c, beta=1), expected, rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize("mode", MODES, ids=lambda mode: f"StreamK{mode['StreamK']}")
def test_traces_follow_the_schedule(gpu, mode):
    kernel = gpu.kernel(RAGGED, mode)
    for dynamic in (False, True) if mode["StreamK"] == 5 else (None,):
        trace = kernel.trace(dynamic=dynamic).query("phase == 'compute'")
        schedule = gpu.kernel(RAGGED, mode | {"StreamKHybridMode": int(bool(dynamic))}).schedule
        ran = list(trace[["worker", "tile", "begin", "end"]].itertuples(index=False, name=None))
        if schedule.dynamic:
            assert sorted(item[1:] for item in ran) == sorted(item[1:4] for item in schedule.items())
        else:
            assert ran == [item[:4] for item in schedule.items()]


@pytest.mark.parametrize("size", [(1000, 600, 4096), (8, 8192, 8192)])
def test_a_thousand_launches_of_a_static_mode_give_identical_bits(gpu, torch, size):
    problem = gl.Problem(*size, dtype="bf16", trans="TN")
    early = {"DependentLaunch": 1, "EarlyPrefetch": 4} if gpu.name == "sm_90a" else {}
    kernel, (a, b, _) = gpu.kernel(problem, {"StreamK": 3} | early), operands(torch, problem)
    assert kernel.schedule.shares_cut_tiles
    b, results = (
        b.T.contiguous().T,
        torch.full((1000, problem.n, problem.m), float("nan"), device="cuda", dtype=a.dtype),
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # so that nothing comes between them
        for out in results:
            kernel(a, b, out.T)
    graph.replay()
    assert_close(results[0].T, a.double() @ b.double())
    assert (results == results[0]).all()


def test_dependent_launches_wait_for_their_operands(gpu, torch):
    if gpu.name != "sm_90a":
        pytest.skip("only sm_90a has dependent launch")
    problem = gl.Problem(1024, 1024, 1024, dtype="bf16")
    x, w = torch.randn(1024, 1024, device="cuda").bfloat16(), torch.eye(1024, device="cuda").roll(1, 1).bfloat16()
    for early in 1, 2:
        library = gl.Library(gpu, {problem: {"DependentLaunch": early, "EarlyPrefetch": 16, "Stages": 3}})
        buffers, graph = [x.clone(), torch.empty_like(x)], torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for step in range(100):
                library.matmul(buffers[step % 2], w, out=buffers[1 - step % 2])
        graph.replay()
        assert torch.equal(buffers[0], x.roll(100, 1))


def test_streams_and_graphs_share_no_flags(gpu, torch):
    problem = gl.Problem(512, 384, 8192, dtype="bf16")
    library = gl.Library(gpu, {problem: {"StreamK": 3, "StreamKGrid": 29}})
    w, xs = torch.randn(8192, 512, device="cuda").bfloat16(), torch.randn(4, 384, 8192, device="cuda").bfloat16()
    streams, graphs, outs = [torch.cuda.Stream() for _ in xs], [torch.cuda.CUDAGraph() for _ in range(2)], []
    for graph, x in zip(graphs, xs, strict=False):
        with torch.cuda.graph(graph):
            outs.append([library.matmul(x, w) for _ in range(30)])
    torch.cuda.synchronize()
    outs += [[], []]
    for _ in range(30):
        for index, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                graphs[index].replay() if index < 2 else outs[index].append(library.matmul(xs[index], w))
    torch.cuda.synchronize()
    for x, results in zip(xs, outs, strict=True):
        assert_close(results[0], x.double() @ w.double())
        assert all(torch.equal(result, results[0]) for result in results)


def test_library_takes_any_strides_and_addresses(gpu, torch):
    library, pool = gl.Library(gpu, {RAGGED: {}}), torch.randn(3, 300, 301, device="cuda").half()
    even = torch.randn(256, 256, device="cuda").half()
    pairs = [
        (even, even), (even, even), (even, even.T), (even[:, 1:], even[1:]), (pool[0], pool[1].T), (pool, pool[0].T),
        (pool[:, ::2, ::3], pool[:, :101, 5:77]), (pool[0, 0], pool[1].T), (pool[0, :, :0], pool[0, :0]),
    ]  # fmt: skip
    for x, w in pairs:
        assert_close(library.matmul(x, w), x.double() @ w.double())
    with pytest.raises(InputError, match="overlaps"):
        library.matmul(even, even, out=even)
    with pytest.raises(InputError, match="one place"):
        library.matmul(even, even.cpu())


def test_cupy_and_numpy_arrays(gpu):
    cupy = pytest.importorskip("cupy")
    x, w = (np.random.default_rng(0).normal(size=shape).astype("f2") for shape in ((200, 136), (136, 72)))
    library, expected = gl.Library(gpu, {gl.Problem.of(x, w): {"StreamK": 1}}), x.astype(float) @ w
    with cupy.cuda.Stream(non_blocking=True):
        results = [library.matmul(cupy.asarray(x), cupy.asarray(w)).get() for _ in range(2)]
    for result in (*results, library.matmul(x, w)):
        assert isinstance(result, np.ndarray) and result.flags.c_contiguous
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("package", ["torch", "cupy"])
def test_with_alpha_0_a_nan_in_an_operand_does_not_reach_the_result(gpu, package):
    arrays = pytest.importorskip(package)
    place = {"device": "cuda"} if package == "torch" else {}
    a, b, c = (arrays.full((64, 64), value, dtype=arrays.float16, **place) for value in (float("nan"), 1, 3))
    kernel = gpu.kernel(gl.Problem(64, 64, 64, dtype="f16"), {})
    assert (kernel(a, b, alpha=0) == 0).all()
    assert (kernel(a, b, c, alpha=0, beta=2) == 6).all()


def test_a_wrong_a_faulting_and_a_hanging_kernel_each_cost_one_row(gpu):
    target = gl.target(gpu.name, timeout=2)
    source = target.kernel(RAGGED, {}).source
    first = source.index("    mov.u32")
    edits = {
        "wrong": source.replace(".f32.bf16.bf16", ".f32.f16.f16"),
        "failed": source[:first] + "st.global.b32 [8], 0;\n" + source[first:],
        "timeout": source[:first] + "Forever: nanosleep.u32 1000; bra Forever;\n" + source[first:],
        "ok": source + "\n",
    }
    results = target.measure([Job(RAGGED, {}, source=edit) for edit in edits.values()])
    assert [result.status for result in results] == list(edits)
    target.close()


def test_clusters_that_could_not_all_run_are_refused_rather_than_left_to_hang(gpu, monkeypatch):
    if gpu.name != "sm_90a":
        pytest.skip("only sm_90a has clusters")
    monkeypatch.setattr(GpuPlan, "resident", 1000)  # a rule that is wrong about this chip
    candidate = {"ClusterM": 2, "ClusterN": 2, "FixUp": "shared", "GlobalSplitU": 64}
    kernel = gpu.kernel(gl.Problem(256, 256, 65536, dtype="f16"), candidate)
    with pytest.raises(UnsupportedError, match=r"64 clusters of 4 wait for each other, and this GPU runs only \d+"):
        kernel.launcher(0)


def test_the_check_sees_one_wrong_element_of_many(gpu):
    from gemmlab.targets.cuda import driver

    problem = gl.Problem(2048, 2048, 2048, dtype="bf16", trans="TN")
    with driver.current(0):
        harness = gpu.harness(problem)
        assert harness.check(gpu.kernel(problem, {}), 1.0, 0.0) is None
        d = harness.sets[0][2]
        driver.call("cuMemsetD16Async", d.address + 2 * (5 + 700 * 2048), 0x42C8, 1, harness.stream)  # 100.0
        assert "row 5, columns 512 to 767" in harness._checker.fault(d, 1.0)


def test_the_driver_compiles_without_a_toolkit(gpu):
    cubin = compile_in_driver(gpu.kernel(RAGGED, {}).source, 0)
    assert cubin.binary.startswith(b"\x7fELF") and cubin.resources["registers"] >= 64


def test_an_exported_folder_launches_from_its_files_alone(gpu, tmp_path):
    early = {"ClusterM": 2, "DependentLaunch": 2} if gpu.name == "sm_90a" else {}
    winners = {
        RAGGED: {"StreamK": 3, "StreamKGrid": 7} | early,
        gl.Problem(264, 136, 2048, batch=2, dtype="f16", trans="NT"): {"GlobalSplitU": 4, "FixUp": "shared"},
    }
    gl.Library(gpu, winners).export(tmp_path)
    folders = sorted(launch.parent for launch in tmp_path.glob("*/launch.json"))
    for folder, image in zip(folders, ("source", "cubin"), strict=True):
        command = [sys.executable, Path(__file__).with_name("launch_folder.py"), folder, image]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 0 and "is right" in done.stdout, done.stderr
