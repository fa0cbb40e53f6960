"""Workgroup 1 hands data to workgroup 0 through a flag."""

import numpy as np
import pytest

from gemmlab.targets.cdna.emulator import Fault

HANDOVER = """
  v_mov_b32 v2, 0
  v_readfirstlane_b32 s10, v0
  s_cmp_eq_u32 s2, 0
  s_cbranch_scc1 Consume
  buffer_store_dword v0, v1, s[4:7], 0 offen
  s_waitcnt vmcnt(0) ; stored
  s_barrier ; all stored
  s_cmp_eq_u32 s10, 0
  s_cbranch_scc0 End
  {write_back}
  v_mov_b32 v3, 1
  global_store_dword v2, v3, s[8:9] {store}
  s_branch End
Consume:
  s_cmp_eq_u32 s10, 0
  s_cbranch_scc0 Seen
Spin:
  global_load_dword v3, v2, s[8:9] {load} ; poll
  s_waitcnt vmcnt(0)
  v_cmp_eq_u32 vcc, 0, v3
  s_cbranch_vccnz Spin
Seen:
  s_barrier ; all seen
  {invalidate}
  buffer_load_dword v3, v1, s[4:7], 0 offen
  s_waitcnt vmcnt(0)
  buffer_store_dword v3, v1, s[4:7], 0 offen offset:512
End:
"""
SOURCES = {
    "gfx90a": HANDOVER.format(write_back="", store="", load="glc", invalidate="buffer_wbinvl1_vol"),
    "gfx942": HANDOVER.format(
        write_back="buffer_wbl2 sc1\ns_waitcnt vmcnt(0) ; written back",
        store="sc1 ; raise",
        load="sc1",
        invalidate="buffer_inv sc1",
    ),
}


@pytest.mark.parametrize("arch", SOURCES)
def test_the_documented_sequence_hands_the_data_over(emulate, arch):
    for seed in range(8):
        data = np.zeros(256, np.uint32)
        emulate(SOURCES[arch], data, arch=arch, waves=2, workgroups=2, seed=seed)
        assert data[128:].tolist() == list(range(128))


@pytest.mark.parametrize(
    ("arch", "old", "new", "kind"),
    [
        *((arch, "s_waitcnt vmcnt(0) ; stored", "", "release") for arch in SOURCES),
        *((arch, "s_barrier ; all stored", "", "release") for arch in SOURCES),
        ("gfx942", "buffer_wbl2 sc1", "", "release"),
        ("gfx942", "buffer_wbl2 sc1", "buffer_wbl2 sc0", "release"),
        ("gfx942", "s_waitcnt vmcnt(0) ; written back", "", "release"),
        ("gfx942", "sc1 ; raise", "", "release"),
        ("gfx942", "sc1 ; poll", "", "acquire"),
        ("gfx90a", "glc ; poll", "", "acquire"),
        ("gfx942", "buffer_inv sc1", "", "acquire"),
        ("gfx942", "s_barrier ; all seen\n  buffer_inv sc1", "buffer_inv sc1\ns_barrier", "acquire"),
        ("gfx90a", "buffer_wbinvl1_vol", "", "acquire"),
        ("gfx942", "v_mov_b32 v3, 1", "v_mov_b32 v3, 0", "deadlock"),
    ],
)
def test_each_part_of_it_is_needed_in_every_order(emulate, arch, old, new, kind):
    for seed in range(8):
        with pytest.raises(Fault) as caught:
            emulate(SOURCES[arch].replace(old, new), arch=arch, waves=2, workgroups=2, seed=seed)
        assert caught.value.kind == kind


def test_an_earlier_release_neither_covers_nor_spoils_a_later_one(emulate):
    earlier = "s_barrier\nbuffer_wbl2 sc1\ns_waitcnt vmcnt(0)\ns_barrier\n"
    emulate(earlier + SOURCES["gfx942"], waves=2, workgroups=2)
    with pytest.raises(Fault, match="needs `buffer_wbl2 sc1`"):
        emulate(earlier + SOURCES["gfx942"].replace("buffer_wbl2 sc1", ""), waves=2, workgroups=2)


def test_waiting_for_a_workgroup_that_cannot_start_is_a_deadlock(emulate):
    with pytest.raises(Fault, match=r"global_load_dword.*Workgroup 0 spins.*1 more cannot start"):
        emulate(SOURCES["gfx942"], waves=2, workgroups=2, resident=1)


def test_the_seed_decides_the_order(emulate):
    draw = """
      s_mov_b64 exec, 1
      v_mov_b32 v2, 1
      global_atomic_add v3, v1, v2, s[8:9] sc0
      v_lshlrev_b32 v4, 2, s2
      s_waitcnt vmcnt(0)
      global_store_dword v4, v3, s[4:5]
    """

    def tickets(seed):
        emulate(draw, data := np.zeros(8, np.uint32), workgroups=8, seed=seed)
        return data.tolist()

    assert sorted(tickets(0)) == list(range(8))
    assert tickets(0) == tickets(0) != tickets(1)
