"""The emulator against AMD's register layouts and LLVM's wait states."""

import ml_dtypes
import numpy as np
import pandas as pd
import pytest

from gemmlab.targets.cdna.emulator import Fault
from gemmlab.targets.cdna.emulator.matrix import SHAPES

ARCHS = ("gfx90a", "gfx942", "gfx950")
FILLED = "\n".join(
    [f"v_mov_b32 v{i}, 0" for i in range(2, 64)] + ["s_mov_b64 s[10:11], 0", "s_mov_b64 vcc, 0", "s_nop 7\n"]
)


@pytest.mark.parametrize(("table", "arch"), [("cdna2", "gfx90a"), ("cdna3", "gfx942"), ("cdna3", "gfx950")])
def test_mfma_layouts(corpus, emulate, table, arch):
    chance = np.random.default_rng(0)
    for opcode, places in pd.read_csv(corpus / "cdna" / f"{table}.csv").groupby("instruction"):
        dtype = ml_dtypes.bfloat16 if "bf16" in opcode else np.float16 if "f16" in opcode else np.float32
        registers, matrices, operands = np.zeros((24, 64), np.uint32), {}, {}
        for name, first, element in ("A", 0, dtype), ("B", 4, dtype), ("D", 8, np.float32):
            at = places[places["matrix"] == name]
            matrices[name] = chance.integers(-9, 10, (at["row"].max() + 1, at["col"].max() + 1))
            halves = registers.view(element).reshape(24, 64, -1)
            where = (first + at["register"], at["lane"], at["half"].fillna(0).astype(int))
            halves[where] = matrices[name][at["row"], at["col"]]
            operands[name] = f"v[{8 + first}:{8 + first + at['register'].max()}]"
        move = [f"buffer_VERB_dword v{8 + i}, v1, s[4:7], s10 offen\ns_add_u32 s10, s10, 256" for i in range(24)]
        move = "\n".join(["s_mov_b32 s10, 0", *move, "s_waitcnt vmcnt(0)\n"])
        multiply = "{0} {D}, {A}, {B}, {D}\ns_nop 15\ns_nop 3\n".format(opcode, **operands)
        emulate(move.replace("VERB", "load") + multiply + move.replace("VERB", "store"), registers, arch=arch)
        expected = matrices["A"] @ matrices["B"] + matrices["D"]
        assert (halves[where] == expected[at["row"], at["col"]]).all(), opcode


def test_mfma_cycles(corpus):
    for row in pd.read_csv(corpus / "cdna/instructions.csv").itertuples():
        shape = SHAPES[row.instruction]
        assert (shape.m, shape.k) == (row.m, row.k)
        assert shape.cycles[{"cdna2": "gfx90a", "cdna3": "gfx942"}[row.arch]] == row.cycles


def mfma_pair(name, hazard, arch):
    shape, dtype = name.split("_")
    m, _, k = map(int, shape.split("x"))
    opcode = f"v_mfma_f32_{name}" if arch != "gfx90a" else f"v_mfma_f32_{shape}{dtype}{'_1k' * (dtype == 'bf16')}"
    narrow, wide = m * k // (64 if dtype == "f32" else 128), m * m // 64

    def mfma(d=16, a=8, c=16):
        return f"{opcode} v[{d}:{d + wide - 1}], v[{a}:{a + narrow - 1}], v[12:{11 + narrow}], v[{c}:{c + wide - 1}]"

    return {
        "D -> VALU read": (mfma(), "v_mov_b32 v2, v17"),
        "D -> memory read": (mfma(), "buffer_store_dword v17, v1, s[4:7], 0 offen"),
        "D -> VALU write": (mfma(), "v_mov_b32 v17, 0"),
        "D -> MFMA A/B": (mfma(), mfma(40, 16, 40)),
        "D -> same MFMA, same C": (mfma(), mfma()),
        "D -> overlapping C": (mfma(), mfma(40, 8, 18)),
        "C read -> VALU write": (mfma(40), "v_mov_b32 v17, 0"),
        "C read -> LDS load write": (mfma(40), "ds_read_b32 v17, v1"),
        "A read -> VALU write": (mfma(), "v_mov_b32 v8, 0"),
        "VALU write -> A/B": ("v_mov_b32 v8, 0", mfma()),
        "VALU write -> C": ("v_mov_b32 v17, 0", mfma()),
    }[hazard]


TO_SGPR, TO_EXEC = "v_readfirstlane_b32 s10, v2", "v_cmp_eq_u32 exec, v2, v2"
PAIRS = {
    "VALU SGPR -> VMEM": (TO_SGPR, "buffer_load_dword v3, v1, s[4:7], s10 offen"),
    "VALU SGPR -> VALU": (TO_SGPR, "v_mov_b32 v3, s10"),
    "VALU SGPR -> SALU": (TO_SGPR, "s_mov_b32 s11, s10"),
    "VALU SGPR -> SMEM": (TO_SGPR, "s_load_dword s11, s[0:1], s10"),
    "VALU SGPR -> lane select": (TO_SGPR, "v_readlane_b32 s11, v2, s10"),
    "v_cmp VCC -> v_cndmask": ("v_cmp_eq_u32 vcc, v2, v2", "v_cndmask_b32 v3, v2, v2, vcc"),
    "v_add_co VCC -> v_addc": ("v_add_co_u32 v3, vcc, v2, v2", "v_addc_co_u32 v4, vcc, v2, v2, vcc"),
    "VALU VGPR -> readfirstlane": ("v_mov_b32 v2, 0", TO_SGPR),
    "VALU EXEC -> readfirstlane": (TO_EXEC, TO_SGPR),
    "VALU EXEC -> MFMA": (TO_EXEC, "v_mfma_f32_16x16x4f32 v[16:19], v2, v3, 0"),
    "v_rcp -> VALU": ("v_rcp_f32 v3, v2", "v_mov_b32 v4, v3"),
    "global store x4 -> VALU write data": ("global_store_dwordx4 v1, v[4:7], s[4:5]", "v_mov_b32 v5, 0"),
    "buffer store x4 (soffset 0) -> VALU write data": (
        "buffer_store_dwordx4 v[4:7], off, s[4:7], 0",
        "v_mov_b32 v5, 0",
    ),
    "buffer store x4 (SGPR soffset) -> VALU write data": (
        "buffer_store_dwordx4 v[4:7], off, s[4:7], s10",
        "v_mov_b32 v5, 0",
    ),
    "load overwrites own clause's address": ("global_load_dword v3, v2, s[4:5]", "global_load_dword v2, v1, s[4:5]"),
}


def gap(states):
    return "".join(f"s_nop {min(left, 16) - 1}\n" for left in range(states, 0, -16))


@pytest.mark.parametrize("arch", ARCHS)
def test_each_hazard_needs_exactly_its_wait_states(corpus, emulate, arch):
    table = pd.read_csv(corpus / "cdna/hazards.csv").dropna(subset=arch).fillna({"mfma": ""})
    table = table[table["hazard"] != "SALU M0 -> load-to-LDS"]  # such a load is refused altogether
    assert len(table) > 75
    for name, hazard, states in zip(table["mfma"], table["hazard"], table[arch].astype(int), strict=True):
        first, second = mfma_pair(name, hazard, arch) if name else PAIRS[hazard]
        emulate(f"{FILLED}{first}\n{gap(states)}{second}", arch=arch)
        if states:
            with pytest.raises(Fault) as caught:
                emulate(f"{FILLED}{first}\n{gap(states - 1)}{second}", arch=arch)
            assert (caught.value.kind, caught.value.text) == ("wait states", second), (name, hazard)
