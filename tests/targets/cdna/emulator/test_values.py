"""What instructions compute, at the edges where a slip would hide."""

import numpy as np
import pytest

RESULTS = [  # each leaves a value in lane 5 of v2
    ("s_add_u32 s10, -1, 2\ns_addc_u32 s10, s10, 8\nv_mov_b32 v2, s10", 10),
    ("s_sub_u32 s10, 1, 2\ns_subb_u32 s10, 9, 3\nv_mov_b32 v2, s10", 5),
    ("s_add_i32 s10, 0x7fffffff, 1\ns_cselect_b32 s10, 7, 3\nv_mov_b32 v2, s10", 7),
    ("s_add_i32 s10, -1, 2\ns_cselect_b32 s10, 7, 3\nv_mov_b32 v2, s10", 3),
    ("s_cmp_lt_i32 -1, 0\ns_cselect_b32 s10, 7, 3\nv_mov_b32 v2, s10", 7),
    ("s_cmp_lt_u32 -1, 0\ns_cselect_b32 s10, 7, 3\nv_mov_b32 v2, s10", 3),
    ("s_min_i32 s10, -2, 1\nv_mov_b32 v2, s10", 0xFFFFFFFE),
    ("s_max_i32 s10, -2, 1\nv_mov_b32 v2, s10", 1),
    ("s_mul_hi_u32 s10, -1, 16\nv_mov_b32 v2, s10", 15),
    ("s_lshl_b32 s10, 1, 33\nv_mov_b32 v2, s10", 2),
    ("s_movk_i32 s10, 0x8000\nv_mov_b32 v2, s10", 0xFFFF8000),
    (".set x, 1 + 2 << 3\n.set x, x + 4 | 1\nv_mov_b32 v[x - 20], x /* 17 + 5 */", 22),
    ("v_mov_b32 v2, 1.0", 0x3F800000),
    ("v_mov_b32 v3, 2.0\nv_fma_f32 v2, -v3, 4.0, 1.0", 0xC0E00000),
    ("v_mul_u32_u24 v2, 0x1000003, v0", 15),
    ("v_bfe_u32 v2, v1, 2, 2", 1),
    ("v_mov_b32 v3, 0x8899aabb\nv_perm_b32 v2, v0, v3, 0x0d0c0403", 0xFF000588),
    ("v_cvt_f16_f32 v2, 0x3f803000", 0x3C02),
    ("v_cvt_f32_f16 v2, 0x1234c000", 0xC0000000),
    ("v_cvt_u32_f32 v2, -4.0", 0),
    ("v_mbcnt_lo_u32_b32 v2, 0x1d, 10", 14),
    ("v_cmp_gt_i32 vcc, -1, v0\ns_nop 1\nv_cndmask_b32 v2, 3, 7, vcc", 3),
    ("v_mov_b32 v2, 3\ns_mov_b64 exec, 31\nv_mov_b32 v2, 7\ns_mov_b64 exec, -1", 3),
    ("s_mov_b64 exec, 12\nv_readfirstlane_b32 s10, v0\ns_mov_b64 exec, -1\ns_nop 0\nv_mov_b32 v2, s10", 2),
    ("v_mov_b32 v2, 0x80000000\nbuffer_load_dword v2, v2, s[4:7], 0 offen\ns_waitcnt vmcnt(0)", 0),
    ("ds_write2_b32 v1, v0, v1 offset1:64\nds_read_u16 v2, v1 offset:256\ns_waitcnt lgkmcnt(0)", 20),
    ("ds_read_b32 v2, v1\ns_waitcnt 0", 0x7FC07FC0),
    (
        "v_mov_b32 v2, 3\ns_getpc_b64 s[10:11]\nFrom: s_add_u32 s10, s10, To-From\ns_addc_u32 s11, s11, 0\n"
        "s_setpc_b64 s[10:11]\nv_mov_b32 v2, 7\nTo:",
        3,
    ),
]


def lane_5(emulate, body, **options):
    emulate(f"{body}\nbuffer_store_dword v2, v1, s[4:7], 0 offen", data := np.ones(64, np.uint32), **options)
    return int(data[5])


@pytest.mark.parametrize(("body", "expected"), RESULTS)
def test_result(emulate, body, expected):
    assert lane_5(emulate, body) == expected


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_any_editor_s_text_is_read(emulate, ending):
    body = "V_MOV_B32\tv2 ,7 // é\n/* two\nlines */"
    assert lane_5(emulate, body, edit=lambda text: "\ufeff" + text.replace("\n", ending)) == 7


def test_subnormals_are_flushed_where_hardware_flushes_them(emulate):
    double = "v_mul_f32 v2, 2.0, 1"
    assert lane_5(emulate, double) == 2
    assert lane_5(emulate, double, edit=lambda text: text.replace("mode_32 3", "mode_32 0")) == 0
    square = "v_mov_b32 v6, 1\nv_mov_b32 v7, 1\ns_nop 1\nv_mfma_f32_16x16x16f16 v[2:5], v[6:7], v[6:7], 0\ns_nop 15"
    assert lane_5(emulate, square, arch="gfx90a") == 0 < lane_5(emulate, square, arch="gfx942")


@pytest.mark.parametrize(
    ("arch", "read", "stride", "lost"),
    [
        ("gfx942", "b32 v2", 4, 0),
        ("gfx942", "b32 v2", 0, 0),
        ("gfx942", "b32 v2", 8, 2),
        ("gfx942", "b32 v2", 128, 62),
        ("gfx942", "b32 v2", 132, 0),
        ("gfx942", "u16 v2", 2, 0),
        ("gfx942", "b128 v[4:7]", 16, 0),
        ("gfx942", "b128 v[4:7]", 128, 56),
        ("gfx950", "b32 v2", 128, 31),
    ],
)
def test_bank_conflicts(emulate, arch, read, stride, lost):
    result = emulate(f"v_mul_u32_u24 v3, {stride}, v0\nds_read_{read}, v3", arch=arch)
    assert (result.lds_accesses, result.bank_conflicts) == (1, lost)
    assert result.conflicts_by_line == ({7: lost} if lost else {})


def test_the_clock_runs_at_100_mhz(emulate):
    sleep = "s_memrealtime s[10:11]\n" + "s_sleep 100\n" * 21 + "s_memrealtime s[12:13]\ns_waitcnt lgkmcnt(0)\n"
    assert lane_5(emulate, f"{sleep}s_sub_u32 s10, s12, s10\nv_mov_b32 v2, s10") == pytest.approx(6400, rel=0.01)
