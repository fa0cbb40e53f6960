import numpy as np
import pytest

from gemmlab.errors import InputError, KernelError
from gemmlab.targets.cdna.emulator import Fault, Memory

LOAD = "buffer_load_dword v2, v1, s[4:7], 0 offen"
STORE = "buffer_store_dword v0, v1, s[4:7], 0 offen"
MIRROR = "v_xor_b32 v3, 256, v1"  # the same lane of the other wave

# The fault is on the last line of each.
MISTAKES = [
    ("waitcnt", "vmcnt(0)", f"{LOAD}\nv_mov_b32 v3, v2"),
    ("waitcnt", "vmcnt(0)", f"{LOAD}\nv_mov_b32 v2, 0"),
    ("waitcnt", "vmcnt(1)", f"{LOAD}\n{STORE}\ns_waitcnt vmcnt(2)\nv_mov_b32 v3, v2"),
    ("waitcnt", "lgkmcnt(0)", "ds_read_b32 v2, v1\ns_waitcnt vmcnt(0)\ns_barrier\nv_mov_b32 v3, v2"),
    ("waitcnt", "s10", "s_load_dword s10, s[0:1], 0\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(1)\ns_mov_b32 s11, s10"),
    ("race", "writing LDS", f"{MIRROR}\nds_write_b32 v1, v0\ns_barrier\nds_read_b32 v2, v3"),
    ("race", "reading LDS", f"{MIRROR}\nds_read_b32 v2, v3\ns_barrier\nds_write_b32 v1, v0"),
    ("race", "writing LDS", "v_mov_b32 v2, 0\nds_write_b16 v2, v0"),
    ("race", "same place in data", "buffer_store_dwordx2 v[0:1], off, s[4:7], 0"),
    ("race", "vmcnt(0)", f"{MIRROR}\n{STORE}\ns_barrier\nbuffer_load_dword v2, v3, s[4:7], 0 offen"),
    ("range", "LDS byte 16,", "ds_read_b32 v2, v1 offset:16380"),
    ("range", "multiple of 4", "ds_read_b32 v2, v1 offset:2"),
    ("range", "byte -4 of data", "v_mov_b32 v3, 0\nglobal_load_dword v2, v3, s[4:5] offset:-4"),
    ("range", "of flags, which has 64", "global_store_dword v1, v0, s[8:9]"),
    ("range", "Nothing is mapped", "s_mov_b64 s[10:11], 0\ns_load_dword s12, s[10:11], 0"),
    ("range", "straddles", "s_mov_b32 s6, 4\nbuffer_load_dwordx2 v[2:3], off, s[4:7], 0"),
    ("range", "no raw buffer", f"s_mov_b32 s7, 0\n{LOAD}"),
    ("range", "v64 is not its own", "v_mov_b32 v64, 0"),
    ("range", "a64 is not its own", "v_accvgpr_write_b32 a64, 0"),
    ("range", "s32 is not its own", "s_mov_b32 s32, 0"),
    ("range", "no instruction", "s_setpc_b64 s[4:5]"),
    ("uninitialised", "v9", "v_mov_b32 v2, v9"),
    ("uninitialised", "a0", "v_mfma_f32_16x16x4_f32 a[0:3], v0, v0, a[0:3]"),
    ("uninitialised", "scc", "s_cselect_b32 s10, 1, 0"),
    ("uninitialised", "vcc", "v_cndmask_b32 v2, v0, v1, vcc"),
    ("syntax", "Did you mean v_add_u32", "v_ad_u32 v2, v0, v0"),
    ("syntax", "gfx942 has no", "v_cvt_pk_bf16_f32 v2, v0, v0"),
    ("syntax", "gfx942 has no", "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[0:3], 0"),
    ("syntax", "'glc'", f"{LOAD} glc"),
    ("syntax", "'lds'", f"{LOAD} lds"),
    ("syntax", "0 to 4095", f"{LOAD} offset:4100"),
    ("syntax", "0 to 15", "s_nop 16"),
    ("syntax", "0 to 15", "s_waitcnt lgkmcnt(16)"),
    ("syntax", "multiple of 2", "ds_read_b64 v[3:4], v1"),
    ("syntax", "takes 2 operands", "v_mov_b32 v2"),
    ("syntax", "'Nowhere'", "s_branch Nowhere"),
    ("syntax", "already defined", "k:"),
    ("syntax", "divides by zero", ".set x, 1/0"),
    ("syntax", "whole number", f"s_mov_b32 s10, {'(' * 5000}"),
    ("syntax", ".macro", ".macro twice"),
]


@pytest.mark.parametrize(("kind", "words", "body"), MISTAKES, ids=lambda text: text[-30:])
def test_a_mistake_is_reported_with_its_line(emulate, kind, words, body):
    with pytest.raises(KernelError) as caught:
        emulate(body, waves=2)
    line = 6 + body.count("\n")
    assert (caught.value.kind, caught.value.line) == (kind, line)
    assert str(caught.value).startswith(f"Line {line}, ") and words in str(caught.value)


def test_a_hazard_is_found_across_a_back_edge(emulate):
    loop = "v_mov_b32 v2, 0\ns_nop 1\nAgain: v_mfma_f32_16x16x4_f32 a[0:3], v2, v2, 0\nv_mov_b32 v2, 0\ns_branch Again"
    with pytest.raises(Fault, match=r"Line 8.*v2 needs 2 wait states after line 9"):
        emulate(loop)


def test_an_endless_loop_ends(emulate):
    with pytest.raises(Fault, match="Still running after 1,000"):
        emulate("Again: s_branch Again", limit=1000)


def test_a_missing_end_is_reported(emulate):
    with pytest.raises(Fault, match="past the last instruction"):
        emulate("", edit=lambda text: text.replace("s_endpgm", ""))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [("16384", "65537", "do not fit"), (".amdhsa_kernel k", "", "exactly one"), ("accum_offset", "x", "accum_offset")],
)
def test_a_bad_descriptor_is_reported(emulate, old, new, words):
    with pytest.raises(Fault, match=words):
        emulate("", edit=lambda text: text.replace(old, new))


def test_inputs_are_not_written_and_workspace_is_not_read_first(emulate):
    with pytest.raises(Fault, match="which is an input"):
        emulate(STORE, mapping={"writable": False})
    with pytest.raises(Fault, match="nothing has written"):
        emulate(LOAD, mapping={"initialised": False})
    emulate(f"{STORE}\n{LOAD}", mapping={"initialised": False})


def test_bad_arguments_are_refused(emulate):
    with pytest.raises(InputError, match="architecture"):
        emulate("", arch="gfx1100")
    with pytest.raises(InputError, match="workgroups"):
        emulate("", workgroups=0)
    with pytest.raises(InputError, match="contiguous"):
        Memory().add("a", np.zeros(8)[::2])
