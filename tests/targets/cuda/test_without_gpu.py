import random
import re
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.errors import InputError, KernelError, MachineError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.ptx.hopper.consumer import Consumer, ConsumerOps
from gemmlab.kernels.scalars import reciprocal
from gemmlab.targets.cuda import checkers, driver, harness, memory
from gemmlab.targets.cuda import compile as compiler
from gemmlab.targets.cuda.memory import GpuMatrix

SQUARE = gl.Problem(4096, 4096, 4096, dtype="bf16", trans="TN")
needs_ptxas = pytest.mark.skipif(not compiler.find_tool("ptxas"), reason="needs ptxas: pip install nvidia-cuda-nvcc")
needs_nvdisasm = pytest.mark.skipif(not compiler.find_tool("nvdisasm"), reason="needs nvdisasm")


def main_loops(sass):
    """For each matrix instruction, the instructions of the tightest loop around it."""
    lines = sass.splitlines()
    labels = {line.rstrip(":"): index for index, line in enumerate(lines) if line.startswith(".L_")}
    jumps = [(labels[to[1]], at) for at, line in enumerate(lines) if (to := re.search(r"BRA.*`\((\.L_\w+)\)", line))]
    multiplies = [index for index, line in enumerate(lines) if re.search(r"\b(HG?|QG)MMA\b", line)]
    around = [[(first, last) for first, last in jumps if first < index < last] for index in multiplies]
    return [
        "\n".join(lines[first:last])
        for first, last in {min(loops, key=lambda loop: loop[1]) for loops in around if loops}
    ]


@needs_ptxas
@needs_nvdisasm
@pytest.mark.parametrize("seed", range(36))
def test_a_seeded_sample_assembles_with_no_spill_in_the_main_loop(draw, seed):
    rng, target = random.Random(seed), gl.target("sm_80" if seed % 3 == 2 else "sm_90a")
    sizes = rng.choice([4096, 777]), rng.choice([2048, 1001]), rng.choice([8192, 5001]), rng.choice([1, 2])
    problem = gl.Problem(*sizes, rng.choice(["bf16", "f16"]), rng.choice(["NN", "NT", "TN", "TT"]))
    # Spills threaten the largest tiles, which a uniform draw seldom gives.
    drawn = [draw(target, problem, f"{seed} {i}", StreamK=seed // 3 % 6) for i in range(3)] + target.starts(problem)[
        : seed % 2
    ]
    kernel = target.kernel(problem, max(drawn, key=lambda c: c["MacroTile0"] * c["MacroTile1"]))
    assert "Performance Loss" not in kernel.cubin.report  # ptxas says so when it serialises wgmma or drops setmaxnreg
    loops = main_loops(kernel.sass())
    assert loops and not any(re.search(r"\b(LDL|STL)\b", loop) for loop in loops)


@needs_ptxas
@needs_nvdisasm
@pytest.mark.parametrize(
    ("name", "dtype", "epilogue"),
    [
        ("sm_90a", "f8", "bias+scale_ab+rowwise"),
        ("sm_90a", "bf8/f8", "swiglu+scale_ab+fast_accumulation"),
        ("sm_90a", "bf16", "bias+relu"),
        ("sm_80", "f16", "bias+swiglu"),
    ],
)
def test_a_layers_first_guess_assembles_for_any_n_with_no_spill_in_the_main_loop(name, dtype, epilogue):
    target, problem = gl.target(name), replace(SQUARE, dtype=dtype, epilogue=epilogue)
    kernel = target.kernel(problem, target.starts(problem)[0], any_n=True)
    assert "Performance Loss" not in kernel.cubin.report and kernel.at(77).cubin is kernel.cubin
    loops = main_loops(kernel.sass())
    assert loops and not any(re.search(r"\b(LDL|STL)\b", loop) for loop in loops)


@needs_ptxas
@needs_nvdisasm
def test_ptxas_keeps_every_run_of_fp8_where_k_is_one_stage():
    candidate = {"MacroTile0": 32, "MacroTile1": 192, "Consumers": 1, "DepthU": 256}
    kernel = gl.target("sm_90a").kernel(gl.Problem(64, 192, 256, dtype="f8", trans="TN"), candidate)
    assert kernel.sass().count("QGMMA") == kernel.source.count("wgmma.mma_async") == 24


@pytest.mark.parametrize("name", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("mode", range(6))
def test_a_listing_for_any_n_is_the_same_at_every_n(draw, name, mode):
    target, problem = gl.target(name), gl.Problem(528, 512, 1024, dtype="f16", epilogue="relu+scale_ab+rowwise")
    fixed = {"StreamK": mode, "FixUp": "last"}
    if name == "sm_90a":
        fixed |= {"EarlyPrefetch": 2, "ClusterN": 2 if mode < 4 else 1}
    kernel = target.kernel(problem, draw(target, problem, mode, **fixed), any_n=True)
    assert {kernel.at(n).write().text() for n in (1, 77, 1024)} == {kernel.source}


def test_the_model_knows_that_a_cluster_should_share_the_weight_and_that_an_overhang_costs():
    target, tile = gl.target("sm_90a"), {"MacroTile0": 64, "MacroTile1": 64, "SourceSwap": 0, "Consumers": 1}

    def us(n, cluster, edges="fill"):
        plan = target.valid_plan(replace(SQUARE, n=n), tile | {cluster: 2, "EdgeLoads": edges})
        return target.predicted_us(plan, tile)

    assert us(65, "ClusterN", "clip") < us(128, "ClusterN") < min(us(128, "ClusterM"), us(65, "ClusterN"))


@pytest.mark.parametrize(
    ("size", "trans", "edges"),
    [
        ((1000, 333), "TN", {"map_a_edge": 104, "map_b_edge": 13}),  # a cluster's two workgroups each copy 64 rows of B
        ((1000, 320), "NN", {}),
        ((1024, 333), "TT", {}),
    ],
)
def test_a_clipped_operand_has_a_map_for_the_rows_of_its_last_box(size, trans, edges):
    target, problem = gl.target("sm_90a"), gl.Problem(*size, 512, dtype="bf16", trans=trans)
    clipped, filled = (target.kernel(problem, {"ClusterM": 2, "EdgeLoads": each}) for each in ("clip", "fill"))
    assert {name: each.box[1] for name, each in clipped.plan.maps.items() if name.endswith("edge")} == edges
    assert (clipped.plan == filled.plan) == (trans == "TT") and "Edges" not in filled.source


def test_the_recorded_fusion_has_every_way_on_every_size():
    times = samples.h100_fusion().pivot_table(index=["n", "k"], columns="solution", values="us")
    assert times.shape == (12, 4) and (times["fused"] < times["product, then gelu"]).all()


def test_a_library_keeps_the_users_strides_in_a_kernel_that_reads_padded_copies(no_gpu):
    """Otherwise a repeated call would skip the copy, and launch on rows that are not where the kernel expects."""
    problem = gl.Problem(264, 50, 333, dtype="bf16", trans="TN")
    kernel = gl.Library(gl.target("sm_90a"), {}).kernel(problem)
    assert kernel.schedule.any_n and kernel.problem == problem and kernel.plan.problem.ldb == 336


@needs_ptxas
def test_a_cached_kernel_is_assembled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMLAB_CACHE", str(tmp_path))
    source = gl.target("sm_90a").kernel(gl.Problem(64, 8, 64, dtype="f16"), {"MacroTile0": 8}).source
    first = compiler.compile_or_recall(source, "sm_90a", None)
    monkeypatch.delattr(compiler, "_compile_with")
    assert compiler.compile_or_recall(source, "sm_90a", None) == first and first.resources["registers"] > 0


@pytest.mark.parametrize("seed", range(12))
def test_only_the_problem_decides_whether_fp8_is_promoted(draw, seed):
    target, precise = gl.target("sm_90a"), replace(SQUARE, dtype="f8")
    candidate = draw(target, precise, seed)
    kernel = target.kernel(precise, candidate)
    adds = sum(section.mix()["add.f32"] for section in kernel.listing.find("Promote"))
    assert adds == 4 * kernel.plan.layout.fragments * kernel.plan.depth // 128
    assert not target.kernel(replace(precise, epilogue="fast_accumulation"), candidate).listing.find("Promote")


@pytest.mark.parametrize("seed", range(12))
def test_with_swiglu_each_gate_meets_its_own_up_at_its_own_row_of_d(draw, seed):
    """It follows each sum back through the stage to the row of A that the producer put there."""
    target, problem = gl.target("sm_90a"), replace(SQUARE, epilogue="swiglu")
    plan = target.kernel(problem, draw(target, problem, seed)).plan
    sums, a = Consumer(ConsumerOps(Listing("gemm"), plan), plan), plan.operand("a")
    for consumer, half in product(range(plan.consumers), range(2)):
        for fragment in sums.halves[half]:
            block, column = divmod(sums.registers.index(fragment.sums[0]) // 4, plan.layout.width)
            place = 8 * column if plan.swap else consumer * plan.layout.group_rows + 64 * block
            row = fragment.column if plan.swap else consumer * plan.results.group_rows + fragment.row
            assert plan.source_of(a, place) == half * problem.m // 2 + row


@pytest.mark.parametrize(
    ("problem", "trans", "lda"),
    [
        (gl.Problem(64, 8, 100, dtype="f8", trans="NT"), "TN", 112),
        (gl.Problem(40, 8, 100, dtype="f16", epilogue="swiglu"), "TN", 104),
        (gl.Problem(48, 8, 100, dtype="f16", epilogue="swiglu"), "NN", 48),
    ],
)
def test_an_operand_that_cannot_be_read_in_place_is_copied(problem, trans, lda):
    stored = gl.target("sm_90a").kernel(problem, {}).plan.problem
    assert (stored.trans, stored.stored("a")[2]) == (trans, lda)


@pytest.mark.parametrize(("name", "dtype"), [("sm_80", "f8"), ("sm_90a", "f8_fnuz")])
def test_an_fp8_type_that_the_target_lacks_is_refused(name, dtype):
    with pytest.raises(UnsupportedError, match=f"not {dtype} "):
        gl.target(name).kernel(replace(SQUARE, dtype=dtype), {})


@pytest.mark.parametrize(("rows", "columns", "batch"), [(1, 1, 1), (512, 512, 1), (14336, 16, 1), (8192, 8000, 300)])
def test_the_lattice_has_the_last_row_and_column_and_all_of_a_small_result(rows, columns, batch):
    down, across = checkers.lattice(rows, columns, batch)
    assert (down[-1], across[-1]) == (rows - 1, columns - 1) and down.step % 2 == across.step % 2 == 1
    assert len(down) * len(across) * batch <= checkers.SAMPLED_ELEMENTS
    assert (down.step, across.step) == (1, 1) or rows > 512


@needs_ptxas
@needs_nvdisasm
def test_the_spill_check_can_fail():
    target = gl.target("sm_80")
    starved = re.sub(r"\.minnctapersm \d", ".minnctapersm 4", target.kernel(SQUARE, {}).source)
    assert any("STL" in loop or "LDL" in loop for loop in main_loops(target.kernel(SQUARE, {}, source=starved).sass()))


@needs_ptxas
def test_a_kernel_that_moves_registers_starts_with_all_of_them():
    """With fewer in the pool, setmaxnreg would wait for ever."""
    for rows, columns, consumers, registers in (128, 256, 2, 168), (192, 192, 3, 128), (256, 128, 4, 96):
        kernel = gl.target("sm_90a").kernel(
            SQUARE, {"MacroTile0": columns, "MacroTile1": rows, "Consumers": consumers, "Stages": 3}
        )
        assert "setmaxnreg" in kernel.source and kernel.resources["registers"] == registers


@needs_ptxas
def test_traced_builds_and_the_utilities_assemble():
    for name in "sm_80", "sm_90a":
        traced = gl.target(name).kernel(SQUARE, {"StreamK": 5, "StreamKSplit": 2}).write(traced=True)
        assert compiler.compile_ptx(traced.text(), name, None).resources["code_bytes"] > 0
        assert compiler.compile_ptx(memory.utilities_source(), name, None).binary


def test_without_tools_a_kernel_can_still_be_read(no_gpu, monkeypatch):
    monkeypatch.setattr(compiler, "find_tool", lambda name: None)
    kernel = gl.target("sm_90a").kernel(SQUARE, {})
    assert "wgmma.mma_async" in kernel.source and kernel.binary is None
    assert set(kernel.resources) == {"shared_bytes", "workspace_bytes"}
    with pytest.raises(UnsupportedError, match="nvdisasm"):
        kernel.sass()


def test_launching_says_what_is_missing(no_gpu):
    ones, problem = np.ones((8, 8), "f2"), gl.Problem(8, 8, 8, dtype="f16")
    attempts = (
        lambda: gl.target("cuda"),
        lambda: gl.target("sm_90a").kernel(problem, {})(ones, ones),
        lambda: gl.tune([problem], target="sm_80", budget=1),
    )
    for attempt in attempts:
        with pytest.raises(UnsupportedError, match=r"cuda-bindings|NVIDIA driver"):
            attempt()


@pytest.mark.parametrize(
    ("status", "kind"), [("CUDA_ERROR_OUT_OF_MEMORY", MachineError), ("CUDA_ERROR_ILLEGAL_ADDRESS", KernelError)]
)
def test_a_full_gpu_is_the_machines_fault_and_not_the_kernels(monkeypatch, status, kind):
    failing = SimpleNamespace(cuMemAlloc=lambda size: (SimpleNamespace(name=status), 0))
    monkeypatch.setattr(driver, "api", lambda: failing)
    with pytest.raises(kind, match="cuMemAlloc failed") as raised:
        driver.call("cuMemAlloc", 1)
    assert raised.type is kind


@pytest.mark.parametrize(
    ("capability", "name"), [((7, 5), None), ((8, 9), "sm_80"), ((9, 0), "sm_90a"), ((12, 0), "sm_80")]
)
def test_cuda_picks_by_device(monkeypatch, capability, name):
    monkeypatch.setattr(
        driver, "card", lambda _: driver.Card(0, "Made up", capability, 58, 99 << 10, 48 << 20, 1 << 34)
    )
    if name is None:
        with pytest.raises(UnsupportedError, match=r"capability 7\.5.* too old"):
            gl.target("cuda")
        return
    target = gl.target("cuda")
    assert target.name == name and target.device == f"Made up, {name}"
    assert max(target.kernel(SQUARE, start).plan.shared_bytes for start in target.starts(SQUARE)) <= 99 << 10


@pytest.mark.parametrize(
    ("candidate", "rule", "sentence"),
    [
        ({"MacroTile0": 256, "MacroTile1": 256}, "registers", "needs 288 registers a thread, has 232"),
        ({"Stages": 8}, "shared memory", "has 232,448"),
        ({"MacroTile1": 192}, "rows", "192 rows are not a multiple of 64 × 2"),
        ({"GlobalSplitU": 2, "FixUp": "shared"}, "co-residency", "needs 2,048 workers resident at once, has 132"),
        ({"StreamK": 4, "ClusterM": 2}, "cluster", "a queue"),
        ({"MacroTile0": 136, "ClusterN": 2}, "multicast", "136 columns"),
    ],
)
def test_rules_give_their_arithmetic(no_gpu, candidate, rule, sentence):
    assert sentence in gl.target("sm_90a").rejections(SQUARE, candidate)[rule]
    with pytest.raises(InputError, match=re.escape(sentence)):
        gl.target("sm_90a").kernel(SQUARE, candidate)


@pytest.mark.parametrize("name", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    "size", ["1x1x1", "8x8192x8192", "5000x77x0", "100x100x100000", "130x70x96x500", "9000x7000x5000"]
)
def test_every_problem_has_starts_inside_the_default_space(name, size):
    target, problem = gl.target(name), gl.Problem.parse(size, dtype="f16", trans="NT")
    space, starts = target.space([problem]), target.starts(problem)
    assert starts and all(start in space for start in starts)


def test_the_space_offers_tiles_that_fill_whole_waves(no_gpu):
    target, problem = gl.target("sm_90a"), gl.Problem(11 * 152, 12 * 192, 8192, dtype="bf16", trans="TN")
    fitted = next(start for start in target.starts(problem) if (start["MacroTile0"], start["MacroTile1"]) == (152, 192))
    assert target.kernel(problem, fitted).plan.workgroups == 132
    assert target.estimate(problem, fitted) > 1.1 * target.estimate(problem, {"MacroTile0": 256})


def test_a_lead_is_shorter_than_the_ring_and_needs_a_second_consumer():
    def lead(problem, **candidate):
        return gl.target("sm_90a").kernel(problem, {"ConsumerLead": 6} | candidate).plan.lead

    assert lead(SQUARE, Stages=4) == 3
    assert lead(SQUARE, Consumers=1) == 0
    assert lead(gl.Problem(4096, 4096, 256, dtype="bf16"), Stages=4) == 0


@pytest.mark.parametrize("seed", range(40))
def test_boxes_of_d_never_cover_what_another_consumer_may_still_read(draw, seed):
    target = gl.target("sm_90a")
    plan = target.kernel(SQUARE, draw(target, SQUARE, seed, Epilogue="deferred", FixUp="last")).plan
    places, own_rows = plan.places_in_stages, plan.slab_bytes(plan.rows) // plan.consumers
    slab = plan.slab_bytes(plan.rows) + plan.slab_bytes(plan.columns)
    assert plan.held_boxes <= len(set(places.offsets))
    for consumer in range(plan.consumers):
        for first in (offset + consumer * places.stride for offset in places.offsets):
            last = first + plan.box_bytes - 1
            assert first % 1024 == 0 and last < plan.ring_bytes
            assert first % slab // own_rows == last % slab // own_rows == consumer


def test_a_search_rests_the_gpu_for_as_long_as_the_last_timing_took(monkeypatch):
    now, rests = [100.0], []

    def sleep(seconds):
        rests.append(seconds)
        now[0] += seconds

    def timing(seconds):
        now[0] += seconds

    monkeypatch.setattr(harness, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=sleep))
    monkeypatch.setattr(harness.Harness, "time", lambda self, timer, *rest: timer())
    monkeypatch.setattr(harness.CudaHarness, "_rested_at", 0.0)
    for idle, busy in (0, 0.01), (0, 0.02), (0.015, 3), (0, 0.01):
        now[0] += idle
        object.__new__(harness.CudaHarness).time(partial(timing, busy), None)
    assert rests == pytest.approx([0, 0.01, 0.005, harness.LONGEST_REST_SECONDS])


def test_a_reciprocal_divides_exactly():
    rng = random.Random(0)
    for divisor in (*range(3, 300), 2**30 + 1, 2**31 - 1, *(rng.randrange(3, 2**31) for _ in range(300))):
        factor, shift = reciprocal(divisor)
        top = (2**31 - 1) // divisor * divisor  # the error grows with the dividend, and shows first below a multiple
        assert factor < 2**32
        for a in 0, divisor - 1, divisor, top - 1, top, 2**31 - 1:
            assert a * factor >> 32 + shift == a // divisor


def test_views_overlap_by_their_bounds():
    forwards, backwards = (
        GpuMatrix(1000, (1, 4, 4), (0, 1, 4), DTYPES["f16"]),
        GpuMatrix(1062, (1, 4, 4), (0, -1, -4), DTYPES["f16"]),
    )
    assert forwards.bounds() == (1000, 1032) and backwards.bounds() == (1032, 1064)
    assert not forwards.overlaps(backwards) and forwards.overlaps(backwards._replace(address=1060))


def test_the_recorded_sweep_replays_and_names_kernels_that_can_be_written(no_gpu):
    sweep, target = samples.h100_sweep(), gl.target("sm_90a")
    problem = gl.problems_of(sweep)[1]
    study = gl.tune([problem], target=gl.ReplayTarget(sweep), backend="exhaustive", budget=1000)
    best = study.best().iloc[0]
    assert best["gflops"] == sweep.query("m == @problem.m")["gflops"].max()
    kernel = target.kernel(problem, study.candidate(best["solution"]))
    assert target.solution(kernel.candidate) == best["solution"] and kernel.plan.shared_bytes == best["shared_bytes"]
    assert set(samples.h100_cublas()["solution"]) - set(sweep["solution"]) == {"cuBLAS"}


@pytest.mark.parametrize("mode", [0, 3])
def test_the_recorded_traces_are_the_schedules(no_gpu, mode):
    candidate = {"MacroTile1": 256, "SourceSwap": 0, "StreamKFullTiles": 0, "StreamK": mode}
    schedule = gl.target("sm_90a").kernel(gl.Problem(2560, 1792, 4096, dtype="bf16", trans="TN"), candidate).schedule
    ran = samples.h100_traces().query("StreamK == @mode and phase == 'compute'")[["worker", "tile", "begin", "end"]]
    assert list(ran.itertuples(index=False, name=None)) == [item[:4] for item in schedule.items()]
