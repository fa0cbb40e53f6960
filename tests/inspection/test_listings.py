import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection.diff import diff
from gemmlab.inspection.listing import ListingIndex
from gemmlab.inspection.opcodes import explain
from gemmlab.kernels.cdna.registers import named_in


def changed(before, after):
    return [
        f"{sign}{row}" for sign, row in diff(ListingIndex.of_text(before), ListingIndex.of_text(after)) if sign != " "
    ]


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
        ListingIndex.of_text("\n".join(line for line in lines for _ in range(1 if "/" in line else repeats)))
        for lines in (before, after)
    )
    changes = diff(old, new)
    assert [row[:6] for sign, row in changes if sign != "+"] == [row[:6] for row in old.rows]  # less their numbers
    assert [row for sign, row in changes if sign != "-"] == new.rows


def test_uses_see_through_widths_and_ranges():
    reading = ListingIndex.of_text(
        "mov zmm1, a\nmov xmm1, a\nmov zmm10, a\nmov v[2:5], a\nmov v5, a\nmov v6, a\n@!%p bra X"
    )
    assert [reading.uses(name) for name in ("zmm1", "v5", "v[4:6]", "%p")] == [[1, 2], [4, 5], [4, 5, 6], [7]]


def test_the_mix_counts_one_trip_of_the_main_loop():
    candidate = {"ThreadTile0": 2, "ThreadTile1": 5, "Unroll": 4}
    kernel = gl.target("avx2").kernel(gl.Problem(100, 52, 64), candidate)
    assert ListingIndex(kernel.listing).mix()["multiply"] == 2 * 5 * 4


@pytest.mark.parametrize(
    ("text", "uses"),
    [
        (
            "mov rdx, 1\nmov edx, 1\nmov dl, 1\nmov r8d, 1\nmov rax, [r8 + rdi]\nmov sil, dil\nmov r9, 0xdx",
            {"rdx": [1, 2, 3], "dx": [1, 2, 3], "r8": [4, 5], "edi": [5, 6], "rsi": [6], "eax": [5]},
        ),
        (
            "#define k_left rdx\n#define row rdx\n#define end qword ptr [rsp]\ndec k_left\ninc row\nmov edx, end",
            {"edx": [4, 5, 6], "k_left": [4], "end": [6], "rsp": []},
        ),
        ("vmovups zmm2{k1}{z}, [a]\nkmovw k1, eax\nvaddps ymm2, xmm20, ymm3", {"k1": [1, 2], "xmm2": [1, 3]}),
        (
            "v_mfma a[4:7], v0, s7\nv_accvgpr_read v7, a[7]\nv_accvgpr_read v1, a[8]\nmov a7, vcc_lo\nmov vcc, 0",
            {"a[7]": [1, 2, 4], "a7": [1, 2, 4], "a[4:7]": [1, 2, 4], "a[8]": [3], "v7": [2], "vcc": [4, 5], "a": []},
        ),
        (
            ".set vgprA, 8\n.set vgprB, 8\nld v[vgprA+0:vgprA+3]\nmov v[vgprA+2]\nmov v[vgprA]\nmov v[vgprB+2]",
            {"v[vgprA+2]": [3, 4], "v[vgprA]": [3, 5], "vgprA": [3, 4, 5], "v10": [3, 4, 6], "s10": []},
        ),
        (
            "#define a_k x0\nld1 {v0.4s-v3.4s}, [a_k]\nfmla v9.4s, v8.4s, v2.s[1]\nldr h2, [x1]\nmov w0, wzr",
            {"q2": [2, 3, 4], "v2.s[1]": [2, 3, 4], "x0": [2, 5], "s0": [2], "xzr": [5], "s": []},
        ),
        (
            "mov.u32 %r1, %tid.x;\nmov.u32 %r10, %tid.y;\nmma {%sum0, %sum1}, [%r1 + 4];",
            {"%r1": [1, 3], "%tid.x": [1], "%sum1": [3], "r1": []},
        ),
    ],
    ids=["x86 widths", "x86 symbols", "AVX-512", "AMD ranges", "AMD symbols", "Arm", "PTX"],
)
def test_uses_in_each_instruction_set(text, uses):
    reading = ListingIndex.of_text(text)
    assert {name: reading.uses(name) for name in uses} == uses


def test_an_amd_registers_uses_are_those_that_the_writer_itself_tracks():
    listing = gl.target("gfx942").kernel(gl.Problem(301, 203, 517, dtype="f16"), {"StreamK": 3}).listing
    reading = ListingIndex(listing)
    symbols = {name: int(number) for name, number in re.findall(r"\.set ([vs]gpr\w+), (\d+)", listing.text())}
    named = [
        {cell for operand in row.operands.split(", ") for cell in named_in(operand, symbols)} for row in reading.rows
    ]
    for register in "a7", "v3", "v21", "s9":
        assert reading.uses(register) == [number for number, cells in enumerate(named) if register in cells] != []
    assert reading.homes["v[vgprTmp+1]"] == f"v{symbols['vgprTmp'] + 1}"


@pytest.mark.parametrize("name", ["avx2", "neon", "sm_80", "sm_90a", "gfx942"])
def test_a_row_has_the_number_of_its_line_in_the_text(name):
    target = gl.target(name)
    problem = gl.Problem(301, 203, 517, dtype=target.dtypes[0], trans="TN", epilogue="bias+gelu")
    kernel = target.kernel(problem, {"StreamK": 3})
    lines, rows = kernel.source.splitlines(), ListingIndex(kernel.listing).rows
    assert rows[-1].number == len(lines)
    assert all(row.op.partition("\n")[0] in lines[row.number - 1] for row in rows if row.op.isascii())
