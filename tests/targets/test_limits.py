"""What every family of kernels does at the edges: alpha of 0, huge sizes and strides, and a machine at fault."""

import copy
import pickle

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, MachineError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.targets.base import Job
from gemmlab.targets.cdna import kernel as amd_assembler
from gemmlab.targets.cpu import assemble as cpu_assembler
from gemmlab.targets.cpu import linking
from gemmlab.targets.cuda import compile as compiler

FAMILIES = [("avx2", "f32"), ("neon", "f64"), ("gfx942", "bf16"), ("sm_90a", "f16")]


@pytest.mark.parametrize(("name", "dtype"), FAMILIES)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_with_alpha_0_a_and_b_are_not_read(name, dtype, batch):
    kernel, kind = gl.target(name).kernel(gl.Problem(16, 8, 24, *batch, dtype=dtype), {}), DTYPES[dtype].numpy
    a, b = np.full((*batch, 16, 24), np.nan, kind), np.full((*batch, 24, 8), np.inf, kind)
    c = np.random.default_rng(0).uniform(-1, 1, (*batch, 16, 8)).astype(kind)
    c[..., 0, 0] = -0.0
    out = c.copy()
    assert kernel(a, b, out=out, alpha=0, beta=1) is out and out.tobytes() == c.tobytes()
    kernel(a, b, out=out, alpha=0, beta=0.3)
    wide = np.float64 if dtype == "f64" else np.float32
    assert out.tobytes() == (c.astype(wide) * wide(0.3)).astype(kind).tobytes()
    out.fill(np.nan)
    for result in kernel(a, b, out=out, alpha=0), kernel(a, b, alpha=-0.0):
        assert (result.shape, result.dtype) == (c.shape, c.dtype) and not result.any()
    out.flags.writeable = False
    with pytest.raises(InputError, match="read-only"):
        kernel(a, b, out=out, alpha=0)


@pytest.mark.parametrize(
    ("name", "problem", "message"),
    [
        ("gfx942", gl.Problem(10**9, 10**9, 10**9, dtype="f16"), "size is too large"),
        ("gfx90a", gl.Problem(300_000, 300_000, 300_000, dtype="f16"), "size is too large"),
        ("sm_90a", gl.Problem(10**6, 10**6, 10**6, dtype="f16"), "size is too large"),
        ("gfx942", gl.Problem(64, 64, 64, dtype="f16", ldb=2**30), "stride ldb of 2,147,483,648 bytes"),
        ("avx2", gl.Problem(64, 2, 64, ldb=2**29), "stride ldb of 2,147,483,648 bytes"),
        ("avx512", gl.Problem(64, 2, 64, lda=2**26), "stride lda of 268,435,456 bytes"),
    ],
)
def test_a_problem_that_no_candidate_suits_is_refused_without_a_search(use_host, name, problem, message):
    use_host("many-cores")
    target = gl.target(name, **({"threads": 1} if name.startswith("avx") else {}))
    with pytest.raises(UnsupportedError, match=message):
        target.space([problem])
    with pytest.raises(UnsupportedError, match="too large"):
        gl.Study([problem], target=target, space=gl.SearchSpace({"DepthU": [64, 128]})).step()
    assert target.space([problem, gl.Problem(64, 64, 64, dtype=problem.dtype)]).sample(1)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("gfx942", gl.Problem(65536, 65536, 65536, dtype="f16")),
        ("gfx942", gl.Problem(64, 64, 64, dtype="f16", ldb=2**25)),
        ("sm_90a", gl.Problem(65536, 65536, 65536, dtype="f16")),
        ("avx512", gl.Problem(64, 2, 64, trans="TN", lda=2**28)),
        ("neon", gl.Problem(64, 2, 64, ldb=2**29)),
    ],
)
def test_one_just_within_reach_has_a_kernel(name, problem):
    target = gl.target(name)
    space = target.space([problem])
    assert target.kernel(problem, (target.starts(problem) or space.sample(1))[0]).source


@pytest.mark.parametrize(("name", "dtype"), FAMILIES)
def test_a_target_and_its_kernel_can_be_copied(name, dtype):
    target, problem = gl.target(name), gl.Problem(16, 8, 24, dtype=dtype)
    kernel = target.kernel(problem, {}, source="// mine")
    for duplicate in copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each)):
        assert duplicate(target).recipe() == target.recipe() and duplicate(kernel).source == "// mine"


def test_a_missing_assembler_is_the_machines_fault_and_not_a_candidates(monkeypatch):
    for module in amd_assembler, cpu_assembler:
        monkeypatch.setattr(module, "find_zig", lambda: None)
    monkeypatch.setenv("PATH", "")
    amd, job = gl.target("gfx942"), Job(gl.Problem(32, 32, 32), {})
    attempts = (
        lambda: gl.target("avx2").build([job]),
        lambda: amd.build([job]),
        lambda: amd.confirm([job]),
        lambda: list(amd.measure([Job(job.problem, {}, source="s_endpgm")])),
    )
    for attempt in attempts:
        with pytest.raises(MachineError, match="pip install ziglang"):
            attempt()


def test_so_is_a_temporary_folder_that_is_gone_or_that_code_cannot_be_loaded_from(tmp_path, monkeypatch):
    def refuse(path):
        raise OSError(f"{path}: failed to map segment from shared object")

    monkeypatch.setattr(cpu_assembler.ctypes, "CDLL", refuse)
    with pytest.raises(MachineError, match="noexec"):
        cpu_assembler.SharedObject(b"")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    monkeypatch.setattr(compiler, "find_tool", lambda name: name)
    attempts = (
        lambda: cpu_assembler.SharedObject(b""),
        lambda: compiler.compile_ptx("", "sm_80", None),
        lambda: compiler.disassemble(b""),
        lambda: linking.built_library({}, "mine", "x86_64-linux-gnu"),
    )
    for attempt in attempts:
        with pytest.raises(MachineError, match=r"temporary folder .*gone"):
            attempt()
