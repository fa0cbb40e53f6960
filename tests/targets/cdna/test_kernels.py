"""Generated kernels, on the emulator."""

import mmap
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.cdna import writer
from gemmlab.targets.arrays import stored_view
from gemmlab.targets.cdna import harness

pytest.importorskip("ziglang")
SWEEP = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "cdna.py"))
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
SMALL = {"MatrixInstruction": (16, 16, 16, 1, 1, 1, 1, 2, 1), "DepthU": 32}


def kernel_for(m, n, k, dtype="f16", trans="NN", arch="gfx942", **changes):
    return gl.target(arch).kernel(gl.Problem(m, n, k, dtype=dtype, trans=trans), SMALL | changes)


def edited(kernel, source):
    return gl.target(kernel.plan.arch.name).kernel(kernel.problem, kernel.candidate, source=source)


@pytest.mark.parametrize("seed", range(0, 126, 7))  # every mode, architecture and type
def test_a_sample_of_the_sweep(seed):
    kernel = SWEEP["combination"](seed + seed // 42)
    outcome = SWEEP["check"](kernel)
    assert outcome.fault is None
    assert outcome.re_entered == (kernel.schedule.mode > 0)
    assert outcome.contributors >= 3 or kernel.schedule.mode == 0


@pytest.mark.parametrize("trans", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("size", [(1, 1, 1), (3, 2, 67), (33, 17, 32), (5, 40, 0)])
def test_tiny_matrices_are_not_overrun(size, trans):
    assert harness.fault(kernel_for(*size, trans=trans, PrefetchGlobalRead=2), beta=0.5) is None


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_call_rounds_once_and_keeps_nan_and_infinity(dtype):
    random, kind = np.random.default_rng(0), DTYPES[dtype].numpy
    a, b = random.integers(-30, 30, (37, 50)).astype(kind), random.integers(-30, 30, (50, 21)).astype(kind)
    a[3, 4], b[7, 2] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected = (a.astype(float) @ b.astype(float)).astype(kind)
    found = gl.target("gfx942").kernel(gl.Problem(37, 21, 50, dtype=dtype), {})(a, b)
    assert found.dtype == kind
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


def test_what_a_zero_factor_multiplies_is_not_read():
    kernel, ones, nans = kernel_for(32, 32, 32), np.ones((32, 32), np.float16), np.full((32, 32), np.nan, np.float16)
    assert (kernel(nans, nans, out=ones.copy(), alpha=0, beta=2) == 2).all()
    assert (kernel(ones, ones, out=nans.copy()) == 32).all()


@pytest.mark.parametrize("mode", [2, 3])
@pytest.mark.parametrize("grid", [2, 7])
def test_a_loop_over_whole_tiles_needs_no_workspace(mode, grid):
    kernel = kernel_for(90, 16, 70, StreamK=mode, StreamKGrid=grid, StreamKFullTiles=-1)
    assert kernel.plan.workspace_bytes == 0
    assert harness.fault(kernel) is None


def test_one_hybrid_kernel_runs_both_ways():
    kernel = kernel_for(64, 32, 160, StreamK=5, StreamKGrid=10, StreamKSplit=3)
    static, dynamic = (kernel.trace(dynamic=mode) for mode in (False, True))
    assert "wait" in set(static["phase"]) - set(dynamic["phase"])
    a, b = np.ones((64, 160), np.float16), np.ones((160, 32), np.float16)
    assert (kernel(a, b, dynamic=True) == 160).all()


@pytest.mark.parametrize("mode", range(1, 6))
@pytest.mark.parametrize("size", [(4096, 4096, 4096), (1031, 7, 100)])
def test_the_reduced_size_keeps_re_entry_and_three_contributors(size, mode):
    full = kernel_for(*size, StreamK=mode)
    small = gl.target("gfx942").kernel(*harness.reduced(full.plan, full.candidate))
    ran = small.trace().query("phase == 'compute'")
    assert ran["worker"].duplicated().any()
    assert ran.groupby("tile")["worker"].nunique().max() >= 3


@pytest.mark.parametrize("mode", range(6))
def test_each_mode_closes_the_loop_in_its_own_way(mode):
    kernel = kernel_for(256, 256, 256, StreamK=mode)
    assert ("PersistentLoopStart:" in kernel.source) == ("SK_CloseLoop:" in kernel.source) == (mode > 0)
    close = [line for section in kernel.listing.find("Close loop") for line in section.lines()]
    back = [line.op for line in close if line.operands == ("PersistentLoopStart",)]
    assert back == ["s_cbranch_scc1"] * (mode in (1, 2, 3, 5)) + ["s_branch"] * (mode >= 4)
    assert any(line.op == "s_barrier" for line in close) == (mode >= 4)


def test_a_kernel_that_loops_forever_assembles_and_is_never_run():
    kernel = kernel_for(32, 32, 32, StreamK=3, DebugPersistentKernelLoopForever=1)
    assert re.search(r"s_branch +PersistentLoopEntry", kernel.source)
    assert kernel.binary.startswith(b"\x7fELF")
    with pytest.raises(gl.GemmlabError, match="never end"):
        kernel(*np.ones((2, 32, 32), np.float16))


def test_loads_that_were_turned_off_cost_one_wait():
    def waits(prefetch, name):
        kernel = kernel_for(64, 32, 170, StreamK=3, StreamKGrid=10, PrefetchGlobalRead=prefetch)
        lines = kernel.listing.find(name)[0].lines()
        return sum(line.op == "s_waitcnt" and "vmcnt" in line.operands[0] for line in lines)

    assert waits(2, "No-load loop") == 1
    for name in "Prefetch", "Tail loop", "Fix-up", "Global write":
        assert waits(2, name) == waits(1, name)


def test_long_branches_go_both_ways():
    kernel = kernel_for(60, 30, 150, StreamK=5, StreamKGrid=10)
    assert "s_setpc_b64" not in kernel.source
    far = edited(kernel, writer.write(kernel.plan, reach=0).text())
    assert far.binary
    assert harness.fault(far) is None


def test_a_large_body_gets_long_branches():
    tile = {"MatrixInstruction": (16, 16, 16, 1, 1, 8, 8, 2, 2), "DepthU": 128, "1LDSBuffer": 1, "PrefetchLocalRead": 0}
    kernel = kernel_for(4099, 4099, 4099, "bf16", "NT", "gfx950", StreamK=5, StreamKSplit=2, **tile)
    assert re.search(r"s_add_u32 .*PersistentLoopStart-", kernel.source)
    assert kernel.resources["code_bytes"] > 100_000


@pytest.mark.posix("way to map 9 GiB without setting that much aside")
def test_a_matrix_may_lie_past_4_gib():
    problem = gl.Problem(32, 16, 136, 2, "f16", lda=(1 << 24) + 8)
    kernel = gl.target("gfx942").kernel(problem, SMALL | {"StreamK": 3, "StreamKGrid": 3})
    try:  # only the pages that are touched take memory
        pages = mmap.mmap(-1, 2 * Matrix.of(problem, "a").elements, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
    except OSError:
        pytest.skip("cannot map 9 GiB")
    a, d = np.frombuffer(pages, np.float16), np.zeros(2 * 32 * 16, np.float16)
    stored_view(a, problem, "a")[...] = np.array([1, 2])[:, None, None]
    kernel.execute(kernel.source, {"a": a, "b": np.ones(2 * 136 * 16, np.float16), "d": d}, {})
    assert kernel.binary
    assert (d.reshape(2, -1).T == [136, 272]).all()


def test_verification_sees_a_wrong_result():
    kernel = kernel_for(32, 16, 64)
    assert "elements are wrong" in harness.fault(edited(kernel, re.sub(r"  v_mfma.*", "", kernel.source, count=1)))


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("trans", ["NT", "TN"])
def test_automatic_padding_lessens_bank_conflicts(dtype, trans):
    def conflicts(pad):
        kernel = gl.target("gfx942").kernel(gl.Problem(64, 64, 64, 1, dtype, trans), {"LdsPadA": pad, "LdsPadB": pad})
        assert harness.fault(kernel) is None
        lines = kernel.source.splitlines()
        return sum(
            cycles for line, cycles in kernel.emulation.conflicts_by_line.items() if "ds_read" in lines[line - 1]
        )

    assert conflicts(-1) == 0 < conflicts(0)


def test_a_size_too_large_for_the_emulator_is_refused():
    kernel_for(256, 256, 256, "f32", MatrixInstruction=(16, 16, 4, 1, 1, 1, 1, 1, 1), DepthU=4).require_runnable()
    ones = np.broadcast_to(np.float16(1), (4096, 4096))
    with pytest.raises(gl.GemmlabError, match="too large for the emulator"):
        kernel_for(4096, 4096, 4096)(ones, ones)
