"""Fused epilogues and fp8, on the emulator."""

import json
import re
import runpy
import struct
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import UnsupportedError
from gemmlab.gemm.dtypes import DTYPES, input_types
from gemmlab.gemm.epilogue import ACTIVATIONS
from gemmlab.targets import reference
from gemmlab.targets.cdna import emulator, harness, model

pytest.importorskip("ziglang")
SWEEP = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "cdna.py"))
EVERYTHING = "bias+gelu_erf+scale_ab+rowwise"


def small(arch, m, n, k, dtype, epilogue=None, trans="TN", depth=None, **changes):
    """One wave, with a tile of 32×16."""
    depth = depth or {"f32": 4, "f16": 16, "bf16": 16}.get(dtype, 32)
    candidate = {"MatrixInstruction": (16, 16, depth, 1, 1, 2, 1, 1, 1), "DepthU": depth} | changes
    return gl.target(arch).kernel(gl.Problem(m, n, k, dtype=dtype, trans=trans, epilogue=epilogue), candidate)


@pytest.mark.parametrize("seed", [66, 187, 44, 99, 220, 77])  # a mode each
def test_a_sample_of_the_sweep(seed):
    kernel = SWEEP["combination"](seed, fused=True)
    assert kernel.binary
    assert harness.fault(kernel, alpha=1.5, beta=-0.5) is None


@pytest.mark.parametrize(("half", "trans"), [(1, "NN"), (1, "TT"), (21, "NN"), (21, "TT"), (1028, "NN")])
def test_swiglu_pairs_the_halves_at_any_height(half, trans):
    tile = {"MatrixInstruction": (16, 16, 32, 1, 1, 8 if half > 100 else 2, 1, 2, 1)}
    assert harness.fault(small("gfx942", 2 * half, 3, 35, "f8_fnuz", "bias+swiglu+rowwise", trans, **tile)) is None


@pytest.mark.parametrize("changes", [{"GlobalSplitU": 3}, *({"StreamK": mode} for mode in range(1, 6))])
def test_the_bias_is_added_once_however_a_tile_is_cut(changes):
    kernel = small("gfx90a", 32, 16, 24, "f32", "bias+relu", StreamKGrid=3, StreamKSplit=3, **changes)
    assert len(kernel.schedule.items()) == 3
    a, bias = np.ones((32, 24), np.float32), np.arange(-16, 16, dtype=np.float32)
    a[:, :16] = -0.25  # two of the three parts are negative, so relu must see only the total
    assert (kernel(a, np.ones((24, 16), np.float32), bias=bias) == np.maximum(bias + 4, 0)[:, None]).all()


@pytest.mark.parametrize(("arch", "dtype"), [("gfx90a", "f32"), ("gfx950", "bf16")])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_infinities_and_large_arguments(arch, dtype, activation):
    sizes = [np.inf, 3e38, 1e20, 1e13, 200, 88, 20, 9, 3, 0.5, 1e-20]
    x = np.array([np.nan, -np.nan, 0, *sizes, *np.negative(sizes)]).astype(DTYPES[dtype].numpy)[:, None]
    if activation == "swiglu":
        x = np.concatenate([x, np.full_like(x, 0.5)])
    kernel = small(arch, len(x), 1, 1, dtype, activation)
    found, expected = kernel(x, np.ones((1, 1), x.dtype)), reference.activated(activation, x.astype(float))
    assert kernel.binary
    np.testing.assert_allclose(found.astype(float), expected, rtol=max(DTYPES[dtype].roundoff, 1e-6), atol=2e-7)


@pytest.mark.parametrize(
    ("arch", "dtype", "depth", "largest"),
    [
        ("gfx942", "f8_fnuz/bf8_fnuz", 32, 240),
        ("gfx942", "bf8_fnuz/f8_fnuz", 32, 57344),
        ("gfx950", "f8/bf8", 32, 448),
        ("gfx950", "f8/bf8", 128, 448),
        ("gfx950", "bf8/f8", 128, 57344),
    ],
)
def test_every_fp8_code_has_its_value(arch, dtype, depth, largest):
    of_a, of_b = (DTYPES[name].numpy for name in input_types(dtype))
    a = np.arange(256, dtype=np.uint8).view(of_a)[:, None]
    found = small(arch, 256, 1, 1, dtype, trans="NN", depth=depth)(a, np.full((1, 1), 2, of_b))
    assert found.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(found.astype(float), 2 * a.astype(float))
    assert found[np.isfinite(found)].max() == 2 * largest


def test_the_check_sees_a_spoilt_epilogue():
    kernel = small("gfx942", 15, 15, 40, "f8_fnuz", "bias+gelu+rowwise")
    one_scale_twice = re.sub(
        r"(s_mov_b64 .*)AddressScaleB(.*)AddressScaleB", r"\1AddressScaleA\2AddressScaleA", kernel.source
    )
    for source in kernel.source.replace("v_rcp_f32", "v_mov_b32"), one_scale_twice:
        edited = gl.target("gfx942").kernel(kernel.problem, kernel.candidate, source=source)
        assert "elements are wrong" in harness.fault(edited)


def test_the_fullest_kernel_finds_its_registers():
    tile = {"MatrixInstruction": (16, 16, 32, 1, 1, 4, 3, 1, 1), "StreamKSplit": 2, "WorkGroupMapping": 3}
    problem = gl.Problem(1001, 1001, 1001, 2, "f8", epilogue=EVERYTHING)
    kernel = gl.target("gfx950").kernel(problem, tile | {"StreamK": 5})
    (epilogue,) = kernel.write(traced=True).find("Epilogue")
    assert epilogue.mix()["v_exp_f32"] == kernel.plan.agprs


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_model_counts_the_instructions_that_are_written(activation):
    kernel = small("gfx942", 32, 16, 32, "bf16", activation)
    ops = [line.op for each in kernel.listing.find("Activation") for line in each.lines() if line.op.startswith("v_")]
    slow = sum(op in ("v_exp_f32", "v_rcp_f32") for op in ops)
    assert ((len(ops) - slow) // kernel.plan.agprs, slow // kernel.plan.agprs) == model.ACTIVATIONS[activation]


@pytest.mark.parametrize(("arch", "dtype"), [("gfx942", "f8_fnuz"), ("gfx950", "f8/bf8")])
def test_the_model_doubles_the_rate_for_fp8_and_charges_for_an_epilogue(arch, dtype):
    target = gl.target(arch)
    bare, fused, wide = (
        gl.Problem(8192, 8192, 8192, dtype=kind, trans="TN", epilogue=epilogue)
        for kind, epilogue in ((dtype, None), (dtype, "bias+gelu"), ("bf16", None))
    )
    best = target.starts(bare)[0]
    assert 1.7 < target.estimate(bare, best) / target.estimate(wide, target.starts(wide)[0]) < 2.1
    assert target.terms(bare, best)["epilogue_us"] == 0
    assert 0.9 < target.estimate(fused, best) / target.estimate(bare, best) < 1


def test_what_an_architecture_lacks_is_refused():
    for arch, dtype in ("gfx90a", "f8_fnuz"), ("gfx942", "f8"), ("gfx950", "f8/bf8_fnuz"):
        with pytest.raises(UnsupportedError, match=r"it multiplies .*, not b?f8"):
            small(arch, 32, 16, 32, dtype)
    odd = {"MatrixInstruction": (16, 16, 16, 1, 1, 3, 1, 1, 1)}
    assert gl.target("gfx942").rejections(gl.Problem(96, 16, 32, dtype="f16", epilogue="swiglu"), odd) == {
        "gate and up": "tM is 3"
    }


def test_a_layer_is_tuned_called_and_launched_from_its_exported_files(tmp_path):
    random = np.random.default_rng(0)
    x, weight = (random.integers(-3, 4, shape).astype(ml_dtypes.float8_e4m3fnuz) for shape in ((5, 40), (18, 40)))
    bias = random.integers(-3, 4, 18).astype(ml_dtypes.bfloat16)
    scales = np.exp2(np.arange(-4, 1), dtype=np.float32), np.array([0.5], np.float32)
    expected = np.maximum(x.astype(float) @ weight.T.astype(float) * scales[0][:, None] / 2 + bias.astype(float), 0)
    library = gl.tune([gl.Problem.linear(x, weight, bias, "relu", scales)], target="gfx942", budget=1).library()
    np.testing.assert_array_equal(library.linear(x, weight, bias, "relu", scales), expected.astype(bias.dtype))

    library.export(tmp_path)
    (path,) = tmp_path.glob("*/launch.json")
    launch, memory, y = json.loads(path.read_text("utf-8")), emulator.Memory(), np.full((5, 18), np.nan, bias.dtype)
    arrays = {"a": weight, "b": x, "d": y, "bias": bias, "scale_a": scales[1], "scale_b": scales[0]}
    block = bytearray(launch["kernarg_bytes"])
    for argument in launch["arguments"]:
        name, value = argument["name"], argument.get("value", 0)
        if argument.get("bytes"):
            assert arrays[name].nbytes == argument["bytes"]
            value = memory.add(name, arrays[name])
        struct.pack_into(
            {"pointer": "<Q", "f32": "<f", "u32": "<I"}[argument["type"]], block, argument["offset"], value
        )
    shape = {"workgroups": launch["grid"][0], "workgroup_size": launch["workgroup_size"][0]}
    emulator.run(
        (path.parent / launch["source"]).read_text("utf-8"), launch["arch"], arguments=block, memory=memory, **shape
    )
    np.testing.assert_array_equal(y, expected.astype(y.dtype))


def test_pytorch_s_parameters_are_taken_in_types_that_numpy_lacks():
    torch = pytest.importorskip("torch")
    x, weight = (torch.full(shape, 0.5).to(torch.float8_e4m3fnuz) for shape in ((3, 32), (8, 32)))
    bias = torch.arange(-12, -4, dtype=torch.bfloat16)
    y = gl.Library(gl.target("gfx942"), {}).linear(x, torch.nn.Parameter(weight), torch.nn.Parameter(bias), "relu")
    assert torch.equal(y, torch.relu(bias + 8).expand(3, 8))
