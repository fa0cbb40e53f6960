"""The reasoning behind explanations, with no clock. recorded.json was measured by benchmarks/explain.py --record."""

import json
import math
import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab import samples
from gemmlab.errors import InputError, KernelError
from gemmlab.gemm.ceilings import Ceilings
from gemmlab.inspection.explanation import advice, rows_of, steps
from gemmlab.inspection.explanation.diagnosis import diagnose
from gemmlab.inspection.explanation.places import lines_of
from gemmlab.inspection.explanation.record import Record
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.tile import FIELDS, PHASES, trace_shape
from gemmlab.targets.cpu.profiler import CpuProfiler
from gemmlab.targets.sampling import summarise
from gemmlab.targets.timing import Sample

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text("utf-8"))
LIMITS = {"arithmetic", "dependency chain", "loads", "memory", "packing", "edge waste"}
LIMITS |= {"idle workers", "fix-up", "launch"}
# What the first advice for each limit must change, at least one of.
CURES = {
    "dependency chain": {"ThreadTile0", "ThreadTile1"},
    "loads": {"ThreadTile0", "ThreadTile1"},
    "idle workers": {"MacroTile0", "MacroTile1", "StreamK", "StreamKGrid", "GlobalSplitU"},
    "fix-up": {"GlobalSplitU", "StreamK", "StreamKSplit", "DepthU"},
}


def replayed(case):
    target, problem = gl.target(case["isa"], threads=case["threads"]), gl.Problem(**case["problem"])
    profiler = CpuProfiler(target, problem, runs_here=True)
    profiler.ceilings = Ceilings(**case["ceilings"])
    record = Record({name: list(map(Sample, times)) for name, times in case["us"].items()}, case["traces"])
    return profiler, target.kernel(problem, case["candidate"]), record


def first(limit):
    return replayed(next(case for case in RECORDED if case["limit"] == limit))


def assert_adds_up(why):
    assert why.limit in LIMITS and 0 < why.gflops <= why.peak_gflops * (1 + 1e-9)
    assert why.peak_gflops - sum(loss.gflops for loss in why.losses) == pytest.approx(why.gflops)
    assert all(loss.share >= 0 for loss in why.losses) and why.losses[-1].name == "unexplained"
    assert why.sections["share"].sum() == pytest.approx(1) and (why.sections["share"] > 0).all()
    assert why.sections["us"].sum() == pytest.approx(why.us)
    for changes in why.advice:
        assert all(why.kernel.candidate[name] != value for name, value in changes.items())
        assert why.kernel.target.kernel(why.kernel.problem, why.kernel.candidate | changes).plan != why.kernel.plan


def test_the_recordings_have_three_kernels_for_every_limit():
    counts = Counter(case["limit"] for case in RECORDED)
    assert set(counts) == LIMITS and min(counts.values()) >= 3


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["limit"])
def test_a_kernel_with_one_known_limit_gets_that_one(case):
    profiler, kernel, record = replayed(case)
    why = diagnose(profiler, kernel, record)
    assert (why.limit, why.unsure, why.basis) == (case["limit"], None, "measured")
    assert why.us in case["us"]["kernel"]
    assert_adds_up(why)


@pytest.mark.parametrize("limit", CURES)
def test_the_first_advice_goes_to_the_cause(limit):
    profiler, kernel, record = first(limit)
    best, *rest = advice.suggest(profiler, kernel.candidate, diagnose(profiler, kernel, record).times)
    assert set(best.changes) & CURES[limit] and best.loss == limit and limit in best.reason
    assert best.speedup > 1.3 and all(best.speedup >= other.speedup for other in rest)


def test_advice_follows_the_diagnosis_and_not_the_model_alone():
    profiler = first("arithmetic")[0]
    candidate = profiler.target.kernel(profiler.problem, {"ThreadTile1": 2, "DepthU": 64}).candidate
    changed = {
        loss: advice.suggest(profiler, candidate, {"arithmetic": 300.0, loss: 600.0})[0].changes
        for loss in ("writing D", "dependency chain")
    }
    assert "DepthU" in changed["writing D"] and "DepthU" not in changed["dependency chain"]


def test_the_evidence_carries_the_numbers():
    evidence = diagnose(*first("dependency chain")).evidence
    assert evidence.startswith("One accumulator, and an FMA takes 4 cycles on 2 ports: at most 12% of the peak")
    assert "Measured: 1" in evidence


@pytest.mark.parametrize("case", RECORDED[::3], ids=lambda case: case["limit"])
@pytest.mark.parametrize("seen", [True, False], ids=["interrupted", "slowed unseen"])
def test_noise_makes_it_unsure_rather_than_wrong(case, seen):
    profiler, kernel, record = replayed(case)
    random = np.random.default_rng(0)
    for name, own in record.samples.items():
        factors = random.uniform(1.2, 3, len(own))
        record.samples[name] = [Sample(s.us * f, seen * (1 - 1 / f)) for s, f in zip(own, factors, strict=True)]
    why = diagnose(profiler, kernel, record)
    assert why.unsure or (not seen and why.limit == case["limit"])
    assert not why.unsure or ("Limited by" not in str(why) and "Unsure" in why._repr_html_())


def test_time_that_other_programs_took_is_a_loss_of_its_own():
    profiler, kernel, record = first("loads")
    quiet = diagnose(profiler, kernel, record)
    halved = Record({name: [Sample(2 * each.us, 0.5) for each in own] for name, own in record.samples.items()})
    why = diagnose(profiler, kernel, halved)
    assert why.unsure and why.us == pytest.approx(2 * quiet.us) and why.times == pytest.approx(quiet.times)
    assert (why.losses[0].name, why.losses[0].share) == ("other programs", pytest.approx(0.5))
    assert_adds_up(why)


def test_one_clean_round_on_a_crowded_machine_is_not_enough():
    profiler, kernel, record = first("loads")
    samples = {
        name: [own[0], Sample(4 * own[1].us, 0.75), Sample(4 * own[2].us, 0.75)] for name, own in record.samples.items()
    }
    assert "busy" in diagnose(profiler, kernel, Record(samples)).unsure


def test_a_reason_names_what_changes():
    profiler, kernel, record = first("dependency chain")
    found = advice.suggest(profiler, kernel.candidate, diagnose(profiler, kernel, record).times)
    reasons = {next(iter(each.changes)): each.reason for each in found}
    assert "accumulators, in place of 1." in found[0].reason
    assert "dependent FMAs, in place of 256." in reasons["DepthU"]


def test_what_no_variant_accounts_for_is_unexplained():
    profiler, kernel, record = first("arithmetic")
    slower = Record({name: [Sample(1.5 * each.us) for each in own] for name, own in record.samples.items()})
    why = diagnose(profiler, kernel, slower)
    assert why.losses[-1].share > 0.25 and "bare arithmetic" in why.unsure


def test_each_loss_points_at_its_own_lines():
    why = diagnose(*first("packing"))
    index = ListingIndex(why.kernel.listing)
    names = {loss.name: {index.rows[row].op for row in rows_of(index, loss.places)} for loss in why.losses}
    assert names["packing"] == {"Pack A"} and names["unexplained"] == set()
    assert {index.rows[row].op for row in rows_of(index, why.places["epilogue"])} == {"Epilogue"}


def test_the_main_loops_losses_mark_their_own_instructions():
    why = diagnose(*first("dependency chain"))
    index, places = ListingIndex(why.kernel.listing), why.places["main loop"]
    chain, loads, overhead = (
        {index.rows[row].op for row in lines_of(index, places, name)} - {"Main loop"}
        for name in ("dependency chain", "loads", "loop overhead")
    )
    assert {"add", "jge"} <= overhead and not overhead & (chain | loads)
    assert chain == {"vfmadd231ps"} and "vmovups" in loads and not {"add", "vfmadd231ps"} & loads


def test_a_fused_epilogue_and_the_store_of_d_have_their_own_lines():
    target = gl.target("avx2", threads=1)
    problem = gl.Problem(64, 48, 32, epilogue="bias+gelu")
    why = diagnose(CpuProfiler(target, problem, runs_here=False), target.kernel(problem, {}), Record())
    places = {loss.name: set(loss.places) for loss in why.losses}
    assert places["epilogue"] and places["writing D"] and not places["epilogue"] & places["writing D"]


def in_turn(*times, noise=0.004, rounds=21):
    random = np.random.default_rng(1)
    drift = random.uniform(1, 1.5, rounds)
    jitter = [us * drift * random.normal(1, noise, rounds) for us in times]
    return Record({str(number): list(map(Sample, own)) for number, own in enumerate(jitter)})


def test_a_trial_reorders_the_advice_and_drops_what_proved_slower():
    suggestions = [advice.Suggestion({"Unroll": n}, "", "loads", 4 - n, None, "modelled") for n in range(3)]
    tried = advice.by_trial(suggestions, in_turn(100, 90, 130, 50))
    assert [(each.changes["Unroll"], round(each.speedup, 1), each.basis) for each in tried] == [
        (2, 2.0, "measured"),
        (0, 1.1, "measured"),
    ]


def test_the_steps_multiply_to_the_whole_and_noise_is_called_noise():
    profiler, slow, _ = first("dependency chain")
    fast = profiler.target.kernel(slow.problem, {"ThreadTile0": 1, "ThreadTile1": 8, "Unroll": 8, "StreamKSplit": 2})
    kernels = steps.route(profiler, slow, fast)
    record = in_turn(*(800 if each.plan.nr == 1 else 200 for each in steps.distinct(kernels)))
    change = steps.compare(profiler, kernels, record, [diagnose(*first("dependency chain"))])
    table = change.steps.set_index("parameter")
    assert table["verdict"].to_dict() == {
        "ThreadTile1": "faster",
        "Unroll": "within the noise",
        "StreamKSplit": "same kernel",
    }
    assert table["speedup"].prod() == pytest.approx(change.speedup) and change.speedup == pytest.approx(4, rel=0.02)
    assert table.loc["ThreadTile1", "limit_before"] == "dependency chain" != table.loc["ThreadTile1", "limit_after"]
    assert table.loc["Unroll", "sections"][0] == "Main loop" and table.loc["StreamKSplit", "added"] == 0
    assert "The largest step is ThreadTile1" in change.headline and len(change.figure().axes[0].patches) == 3


def test_an_interval_holds_the_truth_about_as_often_as_it_claims():
    random, wrong = np.random.default_rng(0), 0
    for rounds in [3, 5, 9, 30] * 100:
        record = Record({name: list(map(Sample, random.lognormal(0, 0.1, rounds))) for name in "012"})
        wrong += record.ratios([("0", "1")])[0].verdict != "within the noise"
    assert wrong <= 0.08 * 400


def modelled(name):
    """A system that this machine is not, so that nothing is timed whatever its processor."""
    if name in ("avx2", "avx512", "neon"):
        other = "linux" if gl.Device.host().platform.startswith("darwin") else "macos"
        return gl.target(name, threads=4, system=other)
    if name.startswith("sm_") and gl.target(name).card:
        pytest.skip("this machine has a GPU, on which the kernels would be timed")
    return gl.target(name)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("neon", {"dtype": "f64", "trans": "TT", "batch": 3}),
        ("avx2", {"epilogue": "bias+swiglu", "trans": "TN"}),
        ("sm_80", {"dtype": "f16"}),
        ("sm_90a", {"dtype": "f8", "trans": "TN", "epilogue": "bias+swiglu"}),
        ("gfx90a", {"dtype": "bf16", "epilogue": "bias+swiglu"}),
        ("gfx950", {"dtype": "f8", "trans": "TN", "epilogue": "bias+gelu"}),
    ],
)
def test_what_cannot_run_here_is_modelled_and_says_so(name, fields):
    target, problem = modelled(name), gl.Problem(1040, 300, 768, **fields)
    kernels = [target.kernel(problem, each) for each in target.space([problem]).sample(2, seed=0)]
    for why in map(gl.explain, kernels):
        assert why.basis == "modelled" and "modelled" in why.headline and "easured" not in str(why)
        assert why.advice and why.places["main loop"] + why.places.get("edges", ())
        assert_adds_up(why)
        if estimate := target.estimate(problem, why.kernel.candidate):
            assert why.gflops == pytest.approx(estimate, rel=0.1)


@pytest.mark.parametrize("name", ["neon", "sm_80", "gfx942"])
def test_the_way_between_two_kernels_is_valid_and_changes_each_parameter_once(name):
    target = modelled(name)
    problem = gl.Problem(512, 384, 1024, dtype=target.default_dtype)
    candidates, profiler = target.space([problem]).sample(6, seed=2), target.profiler(problem)
    for slow, fast in pairwise(target.kernel(problem, each) for each in candidates):
        way = [kernel.candidate for kernel in steps.route(profiler, slow, fast)]
        changed = [name for a, b in pairwise(way) for name in a if a[name] != b[name]]
        assert sorted(changed) == sorted(name for name in way[0] if slow.candidate[name] != fast.candidate[name])


def test_parameters_change_together_only_where_neither_can_alone():
    target, problem = modelled("sm_90a"), gl.Problem(2048, 2048, 2048, dtype="bf16")
    slow = target.kernel(problem, {"MacroTile1": 128, "Consumers": 2, "Stages": 2})
    change = gl.explain(slow, target.kernel(problem, {"MacroTile1": 192, "Consumers": 3, "MacroTile0": 176}))
    assert sorted(change.steps["parameter"]) == ["MacroTile0", "MacroTile1, Consumers", "Stages"]
    assert change.steps["speedup"].prod() == pytest.approx(change.speedup) and change.basis == "modelled"
    assert gl.explain(slow, slow).steps.empty and gl.explain(slow, slow).speedup == 1


@pytest.mark.parametrize(("mode", "limit"), [(0, "idle workers"), (3, "fix-up")])
def test_recorded_h100_traces_show_the_last_wave_and_the_serial_fix_up(mode, limit):
    """140 tiles on 132 multiprocessors."""
    target, problem = modelled("sm_90a"), gl.Problem(2560, 1792, 4096, dtype="bf16", trans="TN")
    kernel = target.kernel(problem, {"MacroTile1": 256, "SourceSwap": 0, "StreamK": mode, "StreamKFullTiles": 0})
    rows, trace = np.zeros(trace_shape(kernel.schedule), np.int64), samples.h100_traces().query(f"StreamK == {mode}")
    stamps = [FIELDS.index(name) for name in ("phase", "unit", "time")]
    for worker, own in trace.groupby("worker"):
        marks = [("start", own["start_us"].iloc[0]), *zip(own["phase"], own["stop_us"], strict=True)]
        for row, (phase, us) in enumerate(marks):
            rows[worker, row, stamps] = PHASES.index(phase), own["unit"].iloc[0], 10**12 + round(1000 * us)
    us = trace["stop_us"].max() + 2
    record = Record({"kernel": [Sample(us)] * 5, "traced": [Sample(1.01 * us)] * 5}, [summarise(rows, 1000)] * 5)
    profiler = target.profiler(problem)
    profiler.basis = "measured"
    why = diagnose(profiler, kernel, record)
    assert why.limit == limit and "+1.0%" in why.method
    assert {loss.name: loss.basis for loss in why.losses}.items() >= {limit: "measured", "loads": "modelled"}.items()
    assert_adds_up(why)


def test_a_summary_shares_a_processor_out_and_ignores_stale_rows():
    start, compute, store = (PHASES.index(name) for name in ("start", "compute", "store"))
    workers = [
        [(start, 0, 100), (compute, 0, 110), (store, 0, 112)],
        [(start, 0, 100), (compute, 0, 110), (store, 0, 112)],  # beside the first
        [(start, 0, 115), (compute, 0, 120), (store, 0, 50)],  # its last row is an earlier launch's
    ]
    rows = np.zeros((3, 3, len(FIELDS)), np.int64)
    rows[:, :, [FIELDS.index(name) for name in ("phase", "unit", "time")]] = workers
    summary = summarise(rows, 1)
    assert (summary["span"], summary["between"]) == (20, 3)
    assert summary["compute"] + summary["store"] == pytest.approx(17) and summary["store"] == pytest.approx(17 * 4 / 29)


def test_the_figure_goes_from_the_peak_to_the_rate():
    why = diagnose(*first("edge waste"))
    bars = why.figure().axes[0].patches
    assert [bars[0].get_width(), bars[-1].get_width()] == pytest.approx([why.peak_gflops, why.gflops])
    assert all(math.isclose(a.get_x(), b.get_x() + b.get_width()) for a, b in pairwise(bars[1:]))


def test_a_devices_name_stays_text():
    why = replace(diagnose(*first("launch")), device="<script>$x^$")
    assert "&lt;script&gt;" in why._repr_html_() and "<script>" not in why._repr_html_()
    assert why.figure()._repr_png_()


def test_what_cannot_be_explained_is_refused_with_the_way_out():
    target, problem = modelled("gfx942"), gl.Problem(64, 64, 64, dtype="f16")
    kernel = target.kernel(problem, {})
    edited = target.kernel(problem, {}, source=kernel.source + "\n")
    refused = {
        "target.kernel": [{"DepthU": 32}],
        "for one problem": [kernel, target.kernel(gl.Problem(64, 64, 32, dtype="f16"), {})],
        "different targets": [kernel, modelled("sm_80").kernel(problem, {})],
        "unedited, edited": [edited],
        "cannot time an edited": [kernel, edited],
        "no arithmetic": [target.kernel(gl.Problem(64, 64, 0, dtype="f16"), {})],
    }
    for words, arguments in refused.items():
        with pytest.raises(InputError, match=words):
            gl.explain(*arguments)
    with pytest.raises(InputError, match="seconds"):
        gl.explain(kernel, seconds=0)
    with pytest.raises(KernelError, match="never end"):
        gl.explain(target.kernel(problem, {"StreamK": 3, "DebugPersistentKernelLoopForever": 1}))


def test_the_html_needs_no_style_sheet_which_an_untrusted_notebook_would_drop():
    target, problem = modelled("gfx942"), gl.Problem(512, 512, 512, dtype="f16")
    slow, fast = (target.kernel(problem, {"DepthU": depth}) for depth in (16, 64))
    for html, name in (gl.explain(slow)._repr_html_(), "peak"), (gl.explain(slow, fast)._repr_html_(), "DepthU 16"):
        assert not re.search("<style|<svg|class=|grid|flex", html) and re.search(f"<td[^>]*>(<b>)?{name}", html)


def test_quicker_work_is_no_cure_for_idle_workers():
    target = modelled("neon")
    why = gl.explain(target.kernel(gl.Problem(200, 96, 300), {"ThreadTile0": 1, "ThreadTile1": 2}))
    cures = {next(iter(each.changes)): each.loss for each in why.suggestions}
    assert why.limit == "idle workers" and why.limit in cures.values() and cures["ThreadTile0"] == "dependency chain"
