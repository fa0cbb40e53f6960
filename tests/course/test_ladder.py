import re
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest

import gemmlab as gl
from gemmlab.course.excerpts import changes
from gemmlab.course.ladder import MAIN_LOOP, Ladder, Rung, check_pack, compile_c, innermost_loop
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.cpu.plan import AVX2, WINDOWS
from gemmlab.targets.cpu.assemble import assemble

NAIVE = """
void gemm(const float *a, const float *b, float *d) {
    for (long j = 0; j < N; j++) for (long i = 0; i < M; i++) {
        float sum = 0;
        for (long k = 0; k < K; k++) sum += a[i + k * M] * b[k + j * K];
        d[i + j * M] = sum;
    }
}
"""
PROBLEM = gl.Problem(67, 13, 45)
PLAINEST = {"ThreadTile0": 1, "ThreadTile1": 1, "Unroll": 1, "PackA": 0}


def panels(a, rows, fill=0):
    padded = np.pad(a, ((0, -len(a) % rows), (0, 0)), constant_values=fill)
    return padded.reshape(-1, rows, a.shape[1]).swapaxes(1, 2)


def test_the_solution_passes(solution):
    assert check_pack(solution("03", "pack"))


@pytest.mark.parametrize(
    ("pack", "said"),
    [
        (panels, "transposed view"),
        (lambda a, rows: panels(a[: len(a) // rows * rows], rows).copy(), "5×3 A in panels of 2 rows, the result"),
        (lambda a, rows: panels(a, rows, fill=1).copy(), "A has no row 5"),
        (lambda a, rows: a.reshape(-1, a.shape[1], rows), "It should be a[1, 0]"),
        (lambda a, rows: panels(a, rows).astype(float, order="C"), "float64"),
    ],
)
def test_a_wrong_packing_gets_a_counterexample(pack, said):
    verdict = check_pack(pack)
    assert verdict.outcome == "failed" and said in verdict.message


def test_a_rung_changes_the_one_below_even_when_it_is_climbed_again():
    ladder = Ladder(PROBLEM)
    with pytest.raises(gl.GemmlabError, match="no rung below"):
        ladder.climb("vectors", PLAINEST)
    with pytest.raises(gl.GemmlabError, match="elements are wrong"):
        ladder.start("naive", NAIVE.replace("k < K", "k < K - 1"))
    with pytest.raises(gl.GemmlabError, match="does not compile"):
        ladder.start("naive", "void gemm(")
    ladder.start("naive", NAIVE)
    ladder.climb("vectors", PLAINEST)
    shown = ladder.climb("<columns>", {"ThreadTile1": 3})
    assert "\n+ " in shown.text and "the rung below" in shown.text and "&lt;columns&gt;" in shown.markup
    ladder.climb("vectors", PLAINEST)
    assert [rung.candidate.get("ThreadTile1") for rung in ladder.rungs.values()] == [None, 1, 3]
    assert ladder.kernel("<columns>").candidate["ThreadTile1"] == 3
    with pytest.raises(gl.GemmlabError, match="no rung named 'naive'"):
        ladder.kernel("naive")
    own, below = map(float, re.findall(r"([\d.]+) GFLOPS", shown.text)[:2])
    ratio = float(re.search(r"([\d.]+)×", shown.text)[1])
    assert (own - 0.005) / (below + 0.005) - 0.005 <= ratio <= (own + 0.005) / max(below - 0.005, 1e-9) + 0.005


def suggested_c():
    last = nbformat.read(Path(__file__).parents[2] / "notebooks" / "03-ladder.ipynb", 4).cells[-1]
    return last.source.split('"""')[1]


WITH_MEMSET = """
#include <stdint.h>
#include <string.h>
void gemm(const float *a, const float *b, float *d) {  // résumé: D = A·B
    for (size_t j = 0; j < N; j++) {
        float column[M] = {0};
        for (int64_t k = 0; k < K; k++) for (long i = 0; i < M; i++) column[i] += a[i + k * M] * b[k + j * K];
        memset(d + j * M, 255, sizeof column);
        memcpy(d + j * M, column, sizeof column);
    }
}
"""


@pytest.mark.parametrize("c", [suggested_c(), WITH_MEMSET], ids=["suggested", "memset"])
def test_c_that_clears_or_copies_links_and_its_main_loop_is_the_one_that_multiplies(c):
    assert "correct" in Ladder(PROBLEM).start("mine", c).text
    for name in "avx2", "neon":
        loop = innermost_loop(compile_c(c, PROBLEM, gl.target(name, threads=1).isa))
        assert ListingIndex(loop).mix()["multiply"] == 1 and len(loop.items) < 12


def test_c_with_a_local_array_of_several_pages_links_for_windows():
    isa = AVX2._replace(system=WINDOWS)
    assembly = compile_c(WITH_MEMSET, gl.Problem(3072, 12, 768), isa)
    assert re.search(r"call\s+___chkstk_ms", assembly) and assemble(assembly, triple=isa.triple).startswith(b"MZ")


@pytest.mark.parametrize(
    ("c", "said"),
    [
        (NAIVE.replace("] = sum", "] += sum"), "D is full of NaN before the call"),
        ("#include <stdlib.h>" + NAIVE, "no C library here"),
        ("float sqrtf(float);" + NAIVE.replace("= sum", "= sqrtf(sum)"), "no C library here"),
    ],
    ids=["adds to D", "includes", "calls"],
)
def test_a_usual_slip_in_c_is_explained(c, said):
    with pytest.raises(gl.GemmlabError, match=said):
        Ladder(PROBLEM).start("mine", c)


@pytest.mark.parametrize("name", ["avx2", "avx512", "neon"])
def test_the_loops_are_found_in_every_instruction_set(name):
    target = gl.target(name, threads=1)
    scalar = innermost_loop(compile_c(NAIVE, PROBLEM, target.isa))
    assert ListingIndex(scalar).mix()["multiply"] == 1 and len(scalar.items) < 10
    listing = target.kernel(gl.Problem(96, 12, 64), {"ThreadTile1": 6, "Unroll": 2}).listing
    loop = Rung(None, listing, {}).part(MAIN_LOOP)
    assert ListingIndex(loop).mix()["multiply"] == 2 * 6 * 2 and "MainLoop" in loop.items[-1].operands[-1]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_without_ziglang_the_systems_compiler_serves_for_this_machine_alone(monkeypatch):
    monkeypatch.setattr("gemmlab.course.ladder.find_zig", lambda: None)
    own = gl.target("cpu").isa
    assert ListingIndex(innermost_loop(compile_c(NAIVE, PROBLEM, own))).mix()["multiply"] == 1
    with pytest.raises(gl.GemmlabError, match="No C compiler for"):
        compile_c(NAIVE, PROBLEM, gl.target("avx2" if own.name == "neon" else "neon").isa)


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_the_diff_of_a_prefetch_shows_the_prefetch_and_little_else(name):
    target, candidate = gl.target(name, threads=1), {"ThreadTile1": 6, "DepthU": 32, "BlockM": 96, "Unroll": 8}
    kernels = (target.kernel(gl.Problem(3072, 12, 768), candidate | {"PrefetchNextA": ahead}) for ahead in (0, 1))
    lines = changes(*(Rung(None, kernel.listing, {}).part(MAIN_LOOP) for kernel in kernels)).text.splitlines()
    changed = [line for line in lines if line[0] != " "]
    assert len(lines) <= 32 and changed and all("ahead" in line for line in changed)
