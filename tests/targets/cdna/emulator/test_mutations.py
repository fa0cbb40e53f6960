"""Take each wait, barrier and fence out of a generated kernel in turn: the emulator must report each."""

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.targets.cdna.emulator import Fault

REPORTS = {
    "s_waitcnt": {"waitcnt", "race", "release", "wait states"},
    "s_nop": {"wait states"},
    "s_barrier": {"race", "release", "uninitialised"},
    "buffer_wbl2": {"release"},
    "buffer_inv": {"acquire"},
    "buffer_wbinvl1_vol": {"acquire"},
}
# Whole and ragged tiles and a tail, on so few workers that each re-enters the loop and some tiles are shared.
PROBLEM = gl.Problem(48, 30, 72, dtype="f16", trans="TN")
TILE = {"MatrixInstruction": [16, 16, 16, 1, 1, 1, 1, 2, 1], "DepthU": 16}
KERNELS = [
    (
        "gfx942",
        {"StreamK": 3, "StreamKGrid": 3, "StreamKFullTiles": 0, "PrefetchGlobalRead": 2},
        {"buffer_wbl2", "buffer_inv", "s_nop"},
    ),
    ("gfx90a", {"StreamK": 4, "StreamKGrid": 3, "StreamKSplit": 2, "1LDSBuffer": 1}, {"buffer_wbinvl1_vol"}),
]


def report(target, candidate, source):
    """The kind of the first fault, on the path that reads C or on the one that does not."""
    kernel, (m, n, k) = target.kernel(PROBLEM, candidate, source=source), (PROBLEM.m, PROBLEM.n, PROBLEM.k)
    a, b, c = (np.ones(shape, np.float16) for shape in ((m, k), (k, n), (m, n)))
    try:
        for beta in 1, 0:
            kernel(a, b, out=c, beta=beta)
    except Fault as fault:
        return fault.kind
    return None


@pytest.mark.parametrize(("arch", "values", "fences"), KERNELS)
def test_every_removal_is_caught(arch, values, fences):
    target, candidate = gl.target(arch), TILE | values
    source = target.kernel(PROBLEM, candidate).source
    lines, removed, survivors = source.splitlines(), set(), []
    assert report(target, candidate, source) is None
    for place, line in enumerate(lines):
        if (opcode := "".join(line.split()[:1])) in REPORTS:
            removed.add(opcode)
            kind = report(target, candidate, "\n".join(lines[:place] + lines[place + 1 :]))
            if kind not in REPORTS[opcode]:
                survivors.append((place + 1, " ".join(line.split()), kind))
    assert removed >= {"s_waitcnt", "s_barrier", *fences}
    assert not survivors
