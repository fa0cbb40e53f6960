"""The texts are our own, in the manner of each tool."""

import gzip
import io
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gemmlab as gl
from gemmlab.inspection.diff import diff
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.listing import Listing, Section
from gemmlab.targets.toolchain import find_zig

GEMM = """
void scale(int n, float *x, float a) { for (int i = 0; i < n; i++) x[i] *= a; }
void gemm(int m, int n, int k, const float *restrict a, const float *restrict b, float *restrict c) {
    for (int j = 0; j < n; j++)
        for (int p = 0; p < k; p++)
            for (int i = 0; i < m; i++) c[i + j * m] += a[i + p * m] * b[p + j * k];
}
const char *text = "a # b // c ; d /* e";
"""


def read(text):
    return gl.read_listing(io.StringIO(text))


def tree(section):
    return {item.name: tree(item) for item in section.items if isinstance(item, Section)}


def code(listing):
    return [(line.guard, line.op, line.operands) for line in listing.lines() if line.kind == "instruction"]


def test_tensiles_banners_and_labels_become_sections(tensile_assembly):
    listing = read(tensile_assembly())
    assert isinstance(listing, Listing)
    assert tree(listing) == {
        "Begin Kernel": {"Descriptor": {}, "Metadata": {}},
        "Code": {"Macro OFFSET": {}},
        "VGPR Assignments": {},
        "Persistent Loop Start": {
            "Persistent loop": {
                "Begin setupNewTile": {"Local Read Addresses": {}},
                "End setupNewTile": {},
                "Unrolled Loop(s) - Begin": {"Main loop": {"Unrolled Loop 1/1 - Begin": {}}},
                "Global Write Elements": {"Store a whole tile": {"Global Write Batch #0": {}}},
            }
        },
        "Kernel end": {},
    }
    assert listing.find("Global Write Batch #0")[0].note == "(0,0,0,0:vw4)"
    assert list(listing.find("Persistent loop")[0].lines())[-1].op == "s_setpc_b64"


def test_each_store_has_its_own_name_and_the_shifts_of_an_edge_fold_away():
    shifts = "".join(f"/{'*' * 20}/\n/* shift d0 r={r} */\n/{'*' * 20}/\ns_nop 0\n" for r in (1, 2))
    stores = "".join(f"label_GW_{each}:\ns_nop 0\n" for each in ("B0_E0_FD1_2", "B0_E1_N", "B1_E1_FD0_M_1", "B1_E1"))
    assert tree(read(f"label_Summation_End_X:\n{shifts}{stores}"))["End of the summation"] == {
        "shift d0 r=1": {},
        "shift d0 r=2": {},
        "Store a whole tile": {},
        "Store a tile at the edge of N": {},
        "Store a tile at the edge of M, adding C": {},
        "Store an edge tile, adding C": {},
    }


def test_tensiles_resources_symbols_and_macros(tensile_assembly):
    listing = read(tensile_assembly())
    assert listing.resources == {
        "registers": 48, "accumulators": 8, "scalar_registers": 30, "shared_bytes": 4096, "workgroup_size": 256,
    }  # fmt: skip
    assert listing.registers == {"vgprA": "v[8]", "vgprB": "v[12]", "sgprSizes": "s[20]", "sgprSizeJ": "s[21]"}
    assert [line.op for line in listing.macros["OFFSET"]] == ["v_mul_lo_u32", "v_add_u32"]
    assert listing.mix()["OFFSET"] == 1 and "v_mul_lo_u32" not in listing.mix() and listing.notices == []
    index = ListingIndex(listing)
    assert index.mix() == {"multiply": 2, "move data": 1, "branch": 1, "integer": 3}
    assert index.help["OFFSET"].startswith("A macro of 2 instructions")


def test_a_line_keeps_its_number_and_its_comment(tensile_assembly):
    text = tensile_assembly()
    lines = text.split("\n")
    assert all(line.op in lines[line.number - 1] and line.note in lines[line.number - 1] for line in read(text).lines())
    assert [line.note for line in read(text).lines() if line.op == "label_KernelEnd"] == ["all done"]


def test_a_symbol_that_moves_is_resolved_where_it_is_used(tensile_assembly):
    index = ListingIndex(read(tensile_assembly()))

    def users(name):
        return [index.rows[row].op for row in index.uses(name)]

    assert users("s21") == ["s_mov_b32"] and users("s5") == ["s_lshl_b32"]
    assert users("sgprSizeJ") == ["s_mov_b32", "s_lshl_b32"]
    assert index.homes["s[sgprSizeJ]"].startswith("s21, then s5 from line ")
    assert index.homes["v[vgprA+2+0:vgprA+2+0+1]"] == "v[10:11]"
    assert users("acc5") == users("a5") == ["v_mfma_f32_16x16x16_f16", "v_accvgpr_read_b32"]


@pytest.mark.parametrize(("stream_k", "opening"), [(True, "Persistent loop"), (False, "Main loop")])
def test_it_opens_at_the_outermost_loop(tensile_assembly, stream_k, opening):
    index = ListingIndex(read(tensile_assembly(stream_k=stream_k)))
    assert index.rows[index.opening].op == opening


def test_a_diff_overlooks_random_labels_and_registers_homes(tensile_assembly):
    before = tensile_assembly()
    after = before.replace("Q7W2E9R4T1Y6U3I8", "0A1S2D3F4G5H6J7K").replace("vgprA, 8", "vgprA, 16")
    changes = diff(ListingIndex(read(before)), ListingIndex(read(after.replace("offset:64", "offset:96"))))
    assert [sign + row.op for sign, row in changes if sign != " "] == ["-ds_read_b64", "+ds_read_b64"]


def test_machine_words_are_no_instructions_and_it_says_so():
    words = '.amdgcn_target "amdgcn-amd-amdhsa--gfx942"\n.text\n.globl k\nk:\n.long 0xBF800000, 0x0\n.long 0xBF810000\n'
    assert (
        not read(words).mix() and "3 .long words" in read(words).notices[0] and "no instructions" in repr(read(words))
    )
    assert "counts leave out" in read(words + "s_endpgm\n").notices[0]
    assert read(".text\nret\n.section .rodata\n.long 7\n").notices == []


@pytest.mark.skipif(not find_zig(), reason="needs ziglang")
@pytest.mark.parametrize(
    ("flags", "multiply"),
    [
        ("--target=x86_64-linux-gnu -march=haswell", "vfmadd213ps"),
        ("--target=x86_64-linux-gnu -march=haswell -masm=intel -g", "vfmadd213ps"),
        ("--target=aarch64-linux-gnu", "fmla"),
        ("--target=arm64-apple-macos", "fmla.4s"),
        ("--target=amdgcn-amd-amdhsa -mcpu=gfx942 -nogpulib", "v_pk_fma_f32"),
        ("--target=nvptx64 -march=sm_80", "fma.rn.f32"),
    ],
)
def test_a_compilers_output_has_its_functions_and_loops(flags, multiply):
    command = [find_zig(), "clang", *flags.split(), "-O3", "-S", "-x", "c", "-", "-o", "-"]
    listing = read(subprocess.run(command, input=GEMM, capture_output=True, text=True, check=True).stdout)
    functions = {name.lstrip("_"): loops for name, loops in tree(listing).items() if name != "Metadata"}
    assert list(functions) == ["scale", "gemm"] and any(functions["gemm"].values())  # a loop within a loop
    assert multiply in {row.op for row in ListingIndex(listing).main_loop()}
    assert listing.notices == [] and code(read(listing.text())) == code(listing)


def test_a_jump_back_from_a_rare_case_is_no_loop():
    listing = read(
        "\t.globl f\nf:\n\ttestl %edi, %edi\n\tjle .L9\n.L2:\n\taddl $1, %eax\t#, tmp9\n\tjne .L2\n"
        ".L3:\n\trep ret\n.L9:\n\txorl %eax, %eax\n\tjmp .L3\n"
    )
    assert tree(listing) == {"f": {"Loop at .L2": {}}}
    assert ListingIndex(listing).uses("rax") == ListingIndex(listing).uses("%eax") != []


@pytest.mark.parametrize(
    ("text", "expected", "loops"),
    [
        ("1: subs x0, x0, #1 \nbne 1b\n1: b 1f; nop\n1: ret", ["subs x0 x0 #1", "bne 1b", "b 1f", "nop", "ret"], 1),
        ("movl 8(%rsi,%rax), %eax #c\n/* a\nb */ lock incl (%rdi)", ["movl 8(%rsi,%rax) %eax", "lock incl (%rdi)"], 0),
        ("top: dec rcx  ; count\n  jnz short top", ["dec rcx", "jnz short top"], 1),
        ("s_nop 0 ; wait\n#s_waitcnt 0\ns_endpgm", ["s_nop 0", "s_endpgm"], 0),
        (
            ".version 8.0\n{ .reg .pred p; W: @!p bra W; }\nld.v2 {%r1, %r2}, [%rd1];\ncall.uni (r),\nf,\n(a,\nb\n);",
            ["!p bra W", "ld.v2 {%r1, %r2} [%rd1]", "call.uni (r) f (a, b )"],
            1,
        ),
        ("00001100 <L0>:\n    1100: 48 ff c9   \tdec rcx\n    1103: 75 fb \tjne <L0>", ["dec rcx", "jne <L0>"], 1),
    ],
    ids=["numbered labels", "AT&T", "NASM", "AMD", "PTX", "disassembly"],
)  # fmt: skip
def test_each_assemblers_spelling(text, expected, loops):
    listing = read(text)
    assert [" ".join([guard, op, *operands]).strip() for guard, op, operands in code(listing)] == expected
    assert len(tree(listing)) == loops


@pytest.mark.parametrize("name", ["avx2", "neon", "sm_80", "sm_90a", "gfx942"])
@pytest.mark.parametrize("mode", [0, 3, 4])
def test_a_writers_text_reads_back(name, mode):
    problem = gl.Problem(304, 200, 520, dtype="f32" if name in ("avx2", "neon") else "f16")
    kernel = gl.target(name).kernel(problem, {"StreamK": mode})
    listing = read(kernel.source)
    written, found = ListingIndex(kernel.listing), ListingIndex(listing)
    assert listing.mix() == kernel.listing.mix() and found.mix()["multiply"] == written.mix()["multiply"]
    assert found.rows[found.opening].op == ("Persistent loop" if mode else "Main loop")
    assert {written.rows[row].op for row in written.ends if row} <= {found.rows[row].op for row in found.ends}
    assert "WorkGroupMapping" in found.forks


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", " \t\n").rstrip().encode(),
    ],
)
def test_a_file_as_people_save_it(tensile_assembly, saved, tmp_path):
    (path := tmp_path / "kernel.s").write_bytes(saved(tensile_assembly()))
    listing, clean = gl.read_listing(path), read(tensile_assembly())
    assert (listing.items, listing.resources, listing.name) == (clean.items, clean.resources, "kernel.s")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\x7fELF\x02\x01\x01" + bytes(100), "binary file"),
        (b"m,n,k,us\n1,2,3,4\n", "does not look like assembly"),
        (GEMM.encode(), "does not look like assembly"),
        (b"GlobalParameters:\n  Device: 0\n", "does not look like assembly"),
    ],
)
def test_what_is_no_assembly_is_refused(content, cause, tmp_path):
    (path := tmp_path / "kernel.s").write_bytes(content)
    with pytest.raises(gl.GemmlabError, match=cause):
        gl.read_listing(path)


PIECES = [
    *("a:", "label_LoopBeginL:", "label_GW_B0_E0:", "label_GW_End:", "label_OptNLL_End:", "s_cbranch_scc0 a"),
    *("s_cbranch_scc0 label_LoopBeginL", "s_branch a", "s_setpc_b64 s[0:1]", ".globl a", ".set x, y+*"),
    "// ---- Main loop",
    *(f"/{'*' * 20}/\n/* {title} */\n/{'*' * 20}/" for title in ("Begin x", "End x", "Batch #1")),
]  # fmt: skip


@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_no_statement_is_lost_or_moved_however_the_parts_overlap(pieces):
    listing = read("\n".join([".text", *pieces]))
    statements = [line.op for line in listing.lines() if line.kind in ("label", "instruction")]
    assert statements == [piece.split()[0].rstrip(":") for piece in pieces if piece[0] not in "./"]
    assert ListingIndex(listing).opening >= 0
