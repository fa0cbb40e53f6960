import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection.diff import diff
from gemmlab.inspection.opcodes import explain
from gemmlab.inspection.reading import Reading


def changed(before, after):
    return [f"{sign}{row}" for sign, row in diff(Reading.of_text(before), Reading.of_text(after)) if sign != " "]


@pytest.mark.parametrize("name", ["avx2", "avx512", "sm_80", "sm_90a", "gfx90a", "gfx942", "gfx950"])
def test_every_opcode_that_is_written_has_help(name):
    target, opcodes = gl.target(name), set()
    for dtype, trans in zip(target.dtypes, ["NN", "TT", "NT"], strict=False):
        problem = gl.Problem(301, 203, 517, dtype=dtype, trans=trans)
        for candidate in target.space([problem]).sample(6):
            opcodes |= target.kernel(problem, candidate).listing.mix().keys()
    assert sorted(op for op in opcodes if not explain(op).help) == []


def test_diff_overlooks_renumbering_and_comments():
    before = "Loop_2:\n vaddps zmm1, zmm2, zmm1 // a\n ds_read v[4:7], v9\n add.s32 %r1, %r2, 4;\n jl Loop_2"
    after = "Loop_7:\n vaddps zmm8, zmm3, zmm8 // b\n ds_read v[8:11], v1\n add.s32 %r5, %r9, 4;\n jl Loop_7"
    assert changed(before, after) == []
    assert changed(".set vgprA, 4\n#define a r8", ".set vgprA, 6\n#define a r9") == []


@pytest.mark.parametrize(
    "after", ["vaddps zmm1, zmm2, [a + 64]", "vaddps ymm1, ymm1, [a + 64]", "vaddps zmm1, zmm1, [a + 128]"]
)
def test_diff_sees_other_operands(after):
    assert changed("vaddps zmm1, zmm1, [a + 64]", after) == ["-vaddps zmm1, zmm1, [a + 64]", f"+{after}"]


@given(
    *[st.lists(st.sampled_from(["nop", "ret", "add a, 1", "// ---- A", "// ---- B"]), max_size=12)] * 2,
    st.sampled_from([1, 70]),
)
def test_a_diff_holds_both_listings(before, after, repeats):
    old, new = (
        Reading.of_text("\n".join(line for line in lines for _ in range(1 if "/" in line else repeats)))
        for lines in (before, after)
    )
    changes = diff(old, new)
    assert [row for sign, row in changes if sign != "+"] == old.rows
    assert [row for sign, row in changes if sign != "-"] == new.rows


def test_uses_see_through_widths_and_ranges():
    reading = Reading.of_text("mov zmm1, a\nmov xmm1, a\nmov zmm10, a\nmov v[2:5], a\nmov v5, a\nmov v6, a\n@!%p bra X")
    assert [reading.uses(name) for name in ("zmm1", "v5", "v[4:6]", "%p")] == [[1, 2], [4, 5], [4, 5, 6], [7]]


def test_the_mix_counts_one_trip_of_the_main_loop():
    candidate = {"ThreadTile0": 2, "ThreadTile1": 5, "Unroll": 4}
    kernel = gl.target("avx2").kernel(gl.Problem(100, 52, 64), candidate)
    assert Reading(kernel.listing).mix()["multiply"] == 2 * 5 * 4
