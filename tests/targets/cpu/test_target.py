import re
import sys

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.errors import InputError, UnsupportedError
from gemmlab.targets.base import Job
from gemmlab.targets.cpu.assemble import baseline

PROBLEM = gl.Problem(48, 20, 64)
# What differs between machines: the text before which the kernel has finished, and some ways to spoil it.
SPELLINGS = {
    "x86_64": {
        "end": "    vzeroupper", "fma": "vfmadd231", "fms": "vfnmadd231", "multiply": "vmulps", "jump": "jmp",
        "store": "mov rax, {}\n mov dword ptr [rax + {}], 0",
    },
    "aarch64": {
        "end": "// ---- Return", "fma": "fmla", "fms": "fmls", "multiply": "fmul", "jump": "b",
        "store": "ldr x0, {}\n str wzr, [x0, {}]",
    },
}  # fmt: skip
SPELT = SPELLINGS[baseline().machine]
BAD_ADDRESS = "access violation" if sys.platform == "win32" else "Segmentation fault"


def before_return(source, text):
    return source.replace(SPELT["end"], f"    {text}\n{SPELT['end']}")


def storing(source, pointer, offset):
    return before_return(source, SPELT["store"].format(pointer, offset))


def test_each_kind_of_bad_kernel_costs_one_row_and_the_study_goes_on():
    with gl.Study([PROBLEM], target=gl.target("cpu", threads=1, timeout=1.5)) as study:
        source = study.target.kernel(PROBLEM, {}).source
        edits = {
            "subtracts": (source.replace(SPELT["fma"], SPELT["fms"], 1), "wrong", "elements are wrong"),
            "idle": (source.replace("gemm:", "gemm: ret"), "wrong", "960 of 960 .* is nan"),
            "strays": (storing(source, "arg_d", -4), "wrong", "1 element outside"),
            "scribbles": (storing(source, "arg_a", 0), "wrong", "to A or B"),
            "crashes": (storing(source, "thread", 0), "failed", BAD_ADDRESS),  # thread 0, as a pointer
            "hangs": (before_return(source, f"Again: {SPELT['jump']} Again"), "timeout", "within 1.5 s"),
            "misspelt": (before_return(source, "vfmud eax"), "failed", "does not assemble"),
        }
        for name, (edit, _, _) in edits.items():
            study.measure({}, source=edit, name=name)
        study.run(budget=len(edits) + 2)
        rows = study.results.drop_duplicates("solution").set_index("solution")
        for name, (_, status, note) in edits.items():
            assert rows.at[name, "status"] == status and re.search(note, rows.at[name, "note"]), name
            assert np.isnan(rows.at[name, "gflops"])
        assert study.best()["solution"].item() not in edits


def test_a_finalist_must_be_right_for_other_factors_too_and_spoils_nobody_else(cpu):
    source = cpu.kernel(PROBLEM, {}).source
    job = Job(PROBLEM, {}, source=re.sub(rf".*{SPELT['multiply']}.*\n", "", source))
    assert next(cpu.measure([job])).status == "ok"
    heat = cpu.confirm([Job(PROBLEM, {}), job, Job(PROBLEM, {"Unroll": 2})])
    assert [result.status for result in heat] == ["ok", "wrong", "ok"]


def test_measurements_are_consistent_and_sit_beside_numpy(cpu):
    results = cpu.versus_vendor(Job(PROBLEM, {}))
    assert list(results) == ["gemmlab", "NumPy"]
    for result in results.values():
        assert result.gflops * result.us * 1e3 == pytest.approx(PROBLEM.flops) and result.spread >= 0
    assert set(results["gemmlab"].costs) == {"registers", "shared_bytes", "workspace_bytes", "code_bytes"}


def test_tuning_never_touches_the_users_arrays(cpu):
    x, w, out = np.ones((8, 8), "f4"), np.ones((8, 8), "f4"), np.zeros((8, 8), "f4")
    problem = gl.Problem.of(x, w)
    space = gl.SearchSpace({"DepthU": [1, 2], "GlobalSplitU": [2, 4], "StreamK": [0, 1]})
    library = gl.tune([problem], target=cpu, space=space, backend="exhaustive").library()
    assert library.kernel(problem).schedule.slots
    assert (library.matmul(x, w, out=out) == 8).all() and (x == 1).all() and (w == 1).all()


@pytest.mark.parametrize("threads", [1, 2, 6])
@pytest.mark.parametrize("size", ["1x1x1", "5x3000x0", "35x700x2048", "4096x16x1024x3", "3000x3000x3000"])
def test_every_problem_has_valid_starts_inside_the_default_space(threads, size):
    kinds = ("avx2", "f64", "TT"), ("avx512", "f32", "NN"), ("avx512", "f32", "TN"), ("neon", "f32", "NN")
    for name, dtype, trans in (*kinds, ("neon", "f64", "TT")):
        target, problem = gl.target(name, threads=threads), gl.Problem.parse(size, dtype=dtype, trans=trans)
        space, starts = target.space([problem]), target.starts(problem)
        assert starts and all(start in space for start in starts)


def test_a_space_with_no_valid_candidate_says_which_rules_rejected_how_many():
    space = gl.SearchSpace({"ThreadTile0": [4, 5], "ThreadTile1": [8, 9], "PackA": [0, 1]})
    with pytest.raises(InputError, match=r"(?s)registers rejected 8.*vector registers, has 16.*vectors rejected 4"):
        gl.tune([gl.Problem(64, 64, 64, trans="TN")], target="avx2", space=space, budget=5)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (gl.Problem(10**6, 10**6, 10**6), "too large for this machine's memory"),
        (gl.Problem(2**40, 1, 1), "too large"),
        (gl.Problem(8, 8, 8, dtype="bf16"), "f32 and f64, not bf16"),
        (gl.Problem(8, 8, 8, epilogue="bias+tanh"), "no epilogue 'tanh'"),
        (gl.Problem(0, 8, 8), "empty"),
        (gl.Problem(8, 8, 8, lda=7), "lda is 7"),
    ],
)
def test_problems_that_cannot_be_solved_are_refused_by_name(problem, message):
    with pytest.raises(gl.GemmlabError, match=message):
        gl.tune([problem], budget=1)


def test_an_unsupported_cpu_can_read_kernels_but_not_run_them(use_host):
    use_host("no-avx2")
    with pytest.raises(UnsupportedError, match="neither AVX-512 nor AVX2"):
        gl.target("cpu")
    kernel = gl.target("avx2", system="linux").kernel(gl.Problem(8, 8, 8), {})
    assert "vfmadd231ps" in kernel.source and kernel.binary.startswith(b"\x7fELF")
    with pytest.raises(UnsupportedError, match="lacks avx2, fma"):
        kernel(np.ones((8, 8), "f4"), np.ones((8, 8), "f4"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("avx-512", {}, "Did you mean 'avx512'"),
        ("cpu", {"thread": 1}, "'threads'"),
        ("cpu", {"threads": 0}, "from 1 up"),
        ("neon", {"system": "macOS X"}, "system.*macos"),
        ("neon", {"system": ["macos"]}, "system"),
    ],
)
def test_bad_targets_are_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        gl.target(name, **options)
