import struct

import numpy as np
import pytest

from gemmlab.targets.cdna.emulator import Memory, run

# Every snippet finds `data` through the descriptor s[4:7] and at s[4:5], the flags at s[8:9], and 4·thread in v1.
PROLOGUE = """\
k:
  s_load_dwordx4 s[4:7], s[0:1], 0
  s_load_dwordx2 s[8:9], s[0:1], 16
  v_lshlrev_b32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
"""
EPILOGUE = """
  s_endpgm
.amdhsa_kernel k
  .amdhsa_group_segment_fixed_size 16384
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_sgpr 32
  .amdhsa_accum_offset 64
  .amdhsa_next_free_vgpr 128
  .amdhsa_float_denorm_mode_32 3
.end_amdhsa_kernel
"""


@pytest.fixture
def emulate():
    """Run a snippet, whose first line is line 6."""

    def emulate(body, data=None, *, arch="gfx942", waves=1, workgroups=1, edit=lambda text: text, mapping=None, **more):
        data, memory = np.zeros(4096, np.uint32) if data is None else data, Memory()
        address, flags = memory.add("data", data, **mapping or {}), memory.add("flags", np.zeros(16, np.uint32))
        return run(
            edit(PROLOGUE + body.strip("\n") + EPILOGUE),
            arch,
            workgroups=workgroups,
            workgroup_size=64 * waves,
            arguments=struct.pack("<QIIQ", address, data.nbytes, 0x20000, flags),
            memory=memory,
            **more,
        )

    return emulate
