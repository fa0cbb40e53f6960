"""MFMA: D = A·B + C on an M×M×K block that is spread over a wave's registers."""

from itertools import product
from typing import NamedTuple

import ml_dtypes
import numpy as np

from gemmlab.gemm.dtypes import DTYPES
from gemmlab.targets.cdna.emulator.decoder import Action, Decode, Decoder
from gemmlab.targets.cdna.emulator.syntax import Register
from gemmlab.targets.cdna.emulator.vector import flushed
from gemmlab.targets.cdna.emulator.wave import LANES, Wave


class Shape(NamedTuple):
    m: int
    k: int
    dtype: str  # of both factors; for eight bits A's and then B's, as in "fp8_bf8", or "f8f6f4" if modifiers tell
    cycles: dict[str, int]  # on each architecture that has this spelling


def _shapes() -> dict[str, Shape]:
    shapes = {}
    for m, cycles in (16, 32), (32, 64):
        name, k = f"v_mfma_f32_{m}x{m}x", LANES // m
        shapes[f"{name}{k}f32"] = Shape(m, k, "f32", dict.fromkeys(("gfx90a", "gfx942", "gfx950"), cycles))
        shapes[f"{name}{k}_f32"] = Shape(m, k, "f32", dict.fromkeys(("gfx942", "gfx950"), cycles))
        for dtype, old in ("f16", "f16"), ("bf16", "bf16_1k"):
            newer = dict.fromkeys(("gfx942", "gfx950"), cycles // 2)
            shapes[f"{name}{4 * k}{old}"] = Shape(m, 4 * k, dtype, {"gfx90a": cycles} | newer)
            shapes[f"{name}{4 * k}_{dtype}"] = Shape(m, 4 * k, dtype, newer)
            shapes[f"{name}{8 * k}_{dtype}"] = Shape(m, 8 * k, dtype, {"gfx950": cycles // 2})
        for pair in map("_".join, product(("fp8", "bf8"), repeat=2)):
            shapes[f"{name}{8 * k}_{pair}"] = Shape(m, 8 * k, pair, dict.fromkeys(EIGHT_BITS, cycles // 2))
        shapes[f"{name}{32 * k}_f8f6f4"] = Shape(m, 32 * k, "f8f6f4", {"gfx950": cycles})
    return shapes


# The two architectures read the same spelling as different types.
EIGHT_BITS = {"gfx942": {"fp8": "f8_fnuz", "bf8": "bf8_fnuz"}, "gfx950": {"fp8": "f8", "bf8": "bf8"}}
FORMATS = ("cbsz", "blgp")  # the modifiers of an f8f6f4 instruction that give the types of A and B
SHAPES = _shapes()


def _types(d: Decoder, dtype: str) -> list[str]:
    if dtype == "f8f6f4":
        codes = (d.immediate(d.modifiers.get(name, 0), 0, 1, f"{name}, for eight bits,") for name in FORMATS)
        return [("f8", "bf8")[code] for code in codes]
    return [EIGHT_BITS[d.arch][name] for name in dtype.split("_")] if "_" in dtype else [dtype, dtype]


def _multiply(d: Decoder) -> Action:
    m, k, dtype, cycles = SHAPES[d.opcode]
    d.only_on(*cycles)
    to, a, b, c = d.expect(4, *(FORMATS if dtype == "f8f6f4" else ()))
    of_a, of_b = (DTYPES[name].numpy for name in _types(d, dtype))
    groups, d_length = LANES // m, m * m // LANES
    d.step.unit, d.step.cycles = "mfma", cycles[d.arch]
    a_rows, b_rows = (d.rows(operand, k // groups * of_a.itemsize // 4, role="factor") for operand in (a, b))
    d_rows = d.rows(to, d_length, write=True)
    if isinstance(c, Register) and isinstance(to, Register):
        c_rows, constant = d.rows(c, d_length, role="addend", files=to.file), None
    else:
        c_rows, constant = d_rows, d.vector(c, "f")
    smallest = ml_dtypes.finfo(of_a).tiny if d.arch == "gfx90a" and dtype != "f32" else None

    def factor(wave: Wave, rows: slice, element: np.dtype) -> np.ndarray:
        """Lane i + M·g holds the g-th part of row i. A and B divide K alike, so its order does not matter here."""
        by_lane = np.ascontiguousarray(wave.v[rows].reshape(-1, groups, m).transpose(2, 1, 0))
        values = by_lane.reshape(m, -1).view(element).astype(np.float32)
        return values if smallest is None else flushed(values, np.float32(smallest))

    def run(wave: Wave) -> None:
        # Rows of D go in fours: to four registers, then to the next M lanes, then to the next four registers.
        sums = (factor(wave, a_rows, of_a) @ factor(wave, b_rows, of_b).T).reshape(-1, groups, 4, m)
        floats = wave.views["f"]
        addend = constant(wave) if constant else floats[c_rows]
        floats[d_rows] = sums.transpose(0, 2, 1, 3).reshape(d_length, LANES) + addend

    return run


INSTRUCTIONS: dict[str, Decode] = dict.fromkeys(SHAPES, _multiply)
