"""Fused layers and fp8. Run with `python -m pytest -m gpu` on a machine that has an NVIDIA GPU."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError
from gemmlab.gemm.epilogue import ACTIVATIONS
from gemmlab.library import choice
from gemmlab.targets.base import Job
from gemmlab.targets.cuda import driver
from gemmlab.targets.reference import activated
from gemmlab.targets.tensors import activate

pytestmark = pytest.mark.gpu

SCHEDULES = [
    *({"StreamK": mode, "StreamKGrid": 7, "StreamKSplit": 2} for mode in range(1, 6)),
    *({"StreamK": 0, "GlobalSplitU": 3, "FixUp": fix_up} for fix_up in ("last", "shared", "cluster")),
]


def schedule_id(schedule):
    return "-".join(map(str, schedule.values()))


def layer(torch, m, n, k, x_type="bfloat16", weight_type=None):
    """x, the weight, a bias and a scale for each of their rows."""
    x = torch.randn(n, k, device="cuda").to(getattr(torch, x_type))
    weight = torch.randn(m, k, device="cuda").to(getattr(torch, weight_type or x_type))
    bias = torch.randn(m, device="cuda", dtype=x.dtype if x.itemsize == 2 else torch.bfloat16)
    return x, weight, bias, tuple((0.5 + torch.rand(rows, device="cuda")) / k**0.25 for rows in (n, m))


def exact(x, weight, bias=None, activation=None, scales=None):
    y = x.double() @ weight.double().T
    y = y * scales[0].reshape(-1, 1) * scales[1].reshape(1, -1) if scales else y
    return activate(activation, y if bias is None else y + bias)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert ((found.double() - expected).abs() <= 2**-7 * expected.abs() + 0.01).all()


def library_for(gpu, candidate, *arguments, **options):
    return gl.Library(gpu, {gl.Problem.linear(*arguments, **options): candidate})


@pytest.mark.parametrize("schedule", SCHEDULES, ids=schedule_id)
def test_ragged_sizes_get_their_epilogue_once_under_every_schedule(gpu, draw, torch, schedule):
    if gpu.name != "sm_90a" and schedule.get("FixUp") == "cluster":
        pytest.skip("only sm_90a has clusters")
    kinds = ["float16", "float8_e4m3fn"] if gpu.name == "sm_90a" else ["float16", "bfloat16"]
    for index, (activation, m) in enumerate([("swiglu", 1040), ("swiglu", 522), ("gelu", 520), ("relu", 257)]):
        x, weight, bias, scales = layer(torch, m, 331, 1040, kinds[index % 2])
        arguments = x, weight, bias, activation, scales
        candidate = draw(gpu, gl.Problem.linear(*arguments), f"{schedule} {index}", **schedule)
        assert_close(library_for(gpu, candidate, *arguments).linear(*arguments), exact(*arguments))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("swap", [0, 1])
def test_ragged_sizes_through_a_deferred_epilogue(hopper, torch, activation, swap):
    """Shallow K makes the held boxes catch up, and deep K stores them all during the next main loop."""
    candidate = {"Epilogue": "deferred", "StreamK": 3, "StreamKGrid": 5, "SourceSwap": swap, "ConsumerLead": 2}
    candidate |= {"MacroTile0": 256, "MacroTile1": 128 if swap else 104}
    for k in 64, 1000:
        x, weight, bias, scales = layer(torch, 1040, 531, k)
        arguments = x, weight, bias, activation, scales
        assert_close(library_for(hopper, candidate, *arguments).linear(*arguments), exact(*arguments))


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_every_argument_of_an_activation_gives_pytorchs_result(gpu, torch, activation, dtype):
    """The bias holds every value of the type, NaN and the infinities included, and the product is zero."""
    every = torch.arange(-(2**15), 2**15, device="cuda").short().view(getattr(torch, dtype))
    bias = torch.cat([every, torch.ones_like(every)]) if activation == "swiglu" else every
    arguments = every.new_zeros(3, 64), every.new_zeros(len(bias), 64), bias, activation
    found = library_for(gpu, {}, *arguments).linear(*arguments)[0].double()
    special = activate(activation, bias.float())
    assert torch.equal(found.isnan(), special.isnan()) and torch.equal(found.isposinf(), special.isposinf())
    eps = torch.finfo(every.dtype).eps
    torch.testing.assert_close(found, activate(activation, bias.double()), rtol=eps, atol=1e-7, equal_nan=True)


@pytest.mark.parametrize("types", [("float8_e4m3fn",) * 2, ("float8_e5m2",) * 2, ("float8_e5m2", "float8_e4m3fn")])
@pytest.mark.parametrize("swap", [0, 1])
def test_fp8_in_any_layout_and_with_special_values(hopper, torch, types, swap):
    x, weight, bias, scales = layer(torch, 264, 72, 333, *types)
    for stored in weight, weight.T.contiguous().T:
        for of in scales, (scales[0][:1], scales[1]), (scales[0][0], scales[1][0]):
            library = library_for(hopper, {"SourceSwap": swap}, x, stored, bias, "silu", of)
            assert_close(library.linear(x, stored, bias, "silu", of), exact(x, weight, bias, "silu", of))
    library = library_for(hopper, {"SourceSwap": swap}, x, weight, None, None, scales)
    x.view(torch.uint8)[3, 5], x.view(torch.uint8)[9, 300] = 0x7F, 0x7C  # NaN, and in e5m2 infinity
    found, expected = library.linear(x, weight, scales=scales), exact(x, weight, scales=scales)
    torch.testing.assert_close(found.double(), expected, rtol=2**-7, atol=0.01, equal_nan=True)


@pytest.mark.parametrize(("width", "mode"), [(32, 0), (32, 3), (96, 0)])
def test_fp8_runs_stay_apart_where_k_is_one_stage(hopper, torch, width, mode):
    x, weight, _, scales = layer(torch, 72, 200, 256, "float8_e4m3fn")
    candidate = {"MacroTile0": width, "MacroTile1": 192, "Consumers": 1, "DepthU": 256, "StreamK": mode}
    arguments = x, weight, None, None, scales
    assert_close(library_for(hopper, candidate, *arguments).linear(*arguments), exact(*arguments))


def test_promotion_is_as_accurate_as_cublas_and_fast_accumulation_is_not(hopper, torch):
    x, weight, *_ = layer(torch, 512, 256, 32768, "float8_e4m3fn")
    expected, one = exact(x, weight), torch.ones((), device="cuda")

    def error(found):
        return float((found - expected).norm() / expected.norm())

    precise, fast = (
        error(library_for(hopper, {}, x, weight).linear(x, weight, fast_accumulation=mode)) for mode in (False, True)
    )
    assert precise < 1.02 * error(torch._scaled_mm(x, weight.T, one, one, out_dtype=torch.bfloat16)) < fast / 1.5


@pytest.mark.parametrize("schedule", [{"StreamK": 0, "GlobalSplitU": 1}, *SCHEDULES], ids=schedule_id)
def test_one_kernel_serves_every_token_count(gpu, draw, torch, schedule):
    """The rows after the result are poisoned, and must stay so."""
    if gpu.name != "sm_90a" and schedule.get("FixUp") == "cluster":
        pytest.skip("only sm_90a has clusters")
    kinds = ["bfloat16", "float8_e4m3fn"] if gpu.name == "sm_90a" else ["bfloat16", "float16"]
    for index, (activation, m) in enumerate([("gelu", 264), ("swiglu", 528), (None, 257)]):
        x, weight, bias, (of_x, of_weight) = layer(torch, m, 1500, 1040, kinds[index % 2])
        problem = gl.Problem.linear(x[:520], weight, bias, activation, (of_x[:520], of_weight))
        kernel = gpu.kernel(problem, draw(gpu, problem, f"{schedule} {index}", **schedule), any_n=True)
        expected = exact(x, weight, bias, activation, (of_x, of_weight))
        for n in 1, 7, 64, 257, 520, 1500:
            if n > 520 and schedule.get("FixUp") == "shared":  # too many workers would wait for each other
                continue
            out = torch.full((n + 300, problem.result_rows), float("nan"), device="cuda", dtype=bias.dtype)
            kernel.at(n)(weight, x[:n].T, out[:n].T, bias=bias, scales=(of_weight, of_x[:n]))
            assert_close(out[:n], expected[:n])
            assert out[n:].isnan().all()


def test_after_warm_up_no_token_count_assembles_or_loads_and_unaligned_rows_are_still_copied(gpu, torch, monkeypatch):
    x, weight, *_ = layer(torch, 264, 700, 333)
    library = library_for(gpu, {}, x[:16], weight)
    monkeypatch.setattr(choice, "RANGES", (1, 4, 8, 16, 32))
    library.warm_up()
    monkeypatch.delattr(driver, "load_module")
    for n in 1, 1, 20, 20, 700, 700:
        assert_close(library.linear(x[:n], weight), exact(x[:n], weight))
    assert "which took" in library.choice(gl.Problem.linear(x[:20], weight)).reason


def test_alpha_and_beta_come_before_the_activation(gpu, torch):
    x, weight, bias, scales = layer(torch, 264, 131, 520)
    kernel, c = gpu.kernel(gl.Problem.linear(x, weight, bias, "relu", scales), {}), torch.randn(131, 264).to(x)
    expected = (0.5 * exact(x, weight, scales=scales) - 2 * c + bias).relu()
    assert_close(kernel(weight, x.T, c.T, 0.5, -2, bias=bias, scales=scales[::-1]).T, expected)


def test_a_bias_and_scales_may_lie_anyhow_but_only_on_the_same_gpu(gpu, torch):
    x, weight, bias, scales = layer(torch, 2 * 264, 2 * 72, 136)
    x, weight = x[:72], weight[:264]
    library = library_for(gpu, {}, x, weight)
    for pick in slice(None, None, 2), slice(1, None):
        arguments = x, weight, bias[pick][:264], "gelu", (scales[0][pick][:72], scales[1][pick][:264])
        assert_close(library.linear(*arguments), exact(*arguments))
    with pytest.raises(InputError, match="bias on the host"):
        library.linear(x, weight, bias[:264].cpu())
    with pytest.raises(InputError, match="on the host"):
        library.linear(x, weight, scales=(scales[0][0], np.ones((), np.float32)))
    out = x.new_zeros(72, 264)
    with pytest.raises(InputError, match="overlaps the input bias"):
        library.linear(x, weight, out[0], out=out)


def test_layers_on_cupy_and_numpy_arrays(gpu):
    cupy, random = pytest.importorskip("cupy"), np.random.default_rng(0)
    x, weight, bias = (random.normal(size=shape).astype("f2") for shape in ((2, 50, 136), (72, 136), 72))
    scales = random.uniform(0.1, 0.3, 200).astype("f4")[::2], np.float32([0.5])
    library = library_for(gpu, {"StreamK": 1}, x, weight, bias, "relu", scales)
    expected = np.maximum(x.astype(float) @ weight.T * scales[0].reshape(2, 50, 1) / 2 + bias, 0)
    with cupy.cuda.Stream(non_blocking=True):
        there = [cupy.asarray(array) for array in (x, weight, bias, scales[0].repeat(2), scales[1])]
        from_cupy = library.linear(*there[:3], "relu", (there[3][::2], there[4])).get()
    for result in from_cupy, library.linear(x, weight, bias, "relu", scales):
        np.testing.assert_allclose(result, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
@pytest.mark.parametrize(("mode", "consumers"), [(0, 2), (3, 3), (4, 2)])
def test_ragged_sizes_on_numpy_arrays_while_consumers_take_turns(hopper, dtype, mode, consumers):
    """Each array gets an allocation of its own size, so compute-sanitizer sees any read past a bias or a scale."""
    random = np.random.default_rng(mode)
    x, weight = (random.normal(size=(rows, 1001)).astype(dtype) for rows in (331, 528))
    bias = random.normal(size=528).astype(ml_dtypes.bfloat16)
    scales = tuple(random.uniform(0.1, 0.3, rows).astype("f4") for rows in (331, 528))
    candidate = {"MacroTile0": 96, "MacroTile1": 64 * consumers, "Consumers": consumers, "ConsumerLead": 2, "Stages": 3}
    candidate |= {"StreamK": mode, "StreamKGrid": 5, "Epilogue": "deferred"}
    sums = x.astype(float) @ weight.astype(float).T * np.outer(*scales) + bias.astype(float)
    for activation in "gelu", "swiglu":
        library = library_for(hopper, candidate, x, weight, bias, activation, scales)
        assert library.kernel(gl.Problem.linear(x, weight, bias, activation, scales)).plan.lead == 2
        found = library.linear(x, weight, bias, activation, scales)
        assert found.dtype == ml_dtypes.bfloat16
        np.testing.assert_allclose(found.astype(float), activated(activation, sums.T).T, rtol=2**-7, atol=0.01)


def test_a_dependent_launch_reads_the_bias_that_the_kernel_before_it_wrote(hopper, torch):
    x, weight = torch.zeros(1, 4096, device="cuda").half(), torch.zeros(1024, 4096, device="cuda").half()
    x[0, 0], weight[:, 0] = 1, 1
    for early in 1, 2:
        counts, graph = x.new_zeros(2, 1, 1024), torch.cuda.CUDAGraph()
        candidate = {"DependentLaunch": early, "EarlyPrefetch": 4, "Stages": 3}
        library = library_for(hopper, candidate, x, weight, counts[0, 0])
        with torch.cuda.graph(graph):
            for step in range(100):
                library.linear(x, weight, counts[step % 2, 0], out=counts[1 - step % 2])
        graph.replay()
        assert (counts[0] == 100).all()


def test_the_check_sees_a_wrong_activation_a_lost_bias_and_an_unwritten_element(gpu):
    problem = gl.Problem(2048, 1536, 1024, dtype="f16", trans="TN", epilogue="bias+gelu")
    source = gpu.kernel(problem, {}).source
    silu = gpu.kernel(gl.Problem(**problem.to_dict() | {"epilogue": "bias+silu"}), {}).source
    edits = source + "\n", silu, source.replace("ld.global.b16   %single, [%bias_address]", "mov.b16 %single, 0")
    results = gpu.measure([Job(problem, {}, source=edit) for edit in edits])
    assert [result.status for result in results] == ["ok", "wrong", "wrong"]
    with driver.current(0):
        harness = gpu.harness(problem)
        assert harness.check(gpu.kernel(problem, {}), 1.0, 0.0) is None
        d = harness.sets[0][2]
        driver.call("cuMemsetD16Async", d.address + 2 * (5 + 700 * 2048), 0xFFFF, 1, harness.stream)
        assert "row 5, columns 512 to 767" in harness._checker.fault(d, 1.0)


def test_a_layer_is_tuned_traced_and_raced_against_pytorch(gpu, torch):
    x, weight, bias, scales = layer(torch, 1024, 256, 1024, "float8_e4m3fn" if gpu.name == "sm_90a" else "bfloat16")
    arguments = x, weight, bias, "swiglu", scales if gpu.name == "sm_90a" else None
    problem = gl.Problem.linear(*arguments)
    study = gl.tune([problem], target=gpu, budget=4, progress=False)
    assert set(study.results["status"]) == {"ok"} and "PyTorch" in set(study.versus_vendor()["solution"])
    assert len(study.library().kernel(problem).trace())


def test_an_exported_layer_launches_from_its_files_alone(gpu, tmp_path):
    narrow = "f8/bf8" if gpu.name == "sm_90a" else "bf16"
    winners = {
        gl.Problem(520, 331, 1001, dtype="f16", trans="TN", epilogue="bias+gelu"): {"StreamK": 3, "StreamKGrid": 7},
        gl.Problem(528, 136, 2048, dtype=narrow, trans="TN", epilogue="bias+swiglu+scale_ab+rowwise"): {},
    }
    gl.Library(gpu, winners).export(tmp_path)
    folders = sorted(launch.parent for launch in tmp_path.glob("*/launch.json"))
    for folder, image in zip(folders, ("source", "cubin"), strict=True):
        command = [sys.executable, Path(__file__).with_name("launch_folder.py"), folder, image]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 0 and "is right" in done.stdout, done.stderr
