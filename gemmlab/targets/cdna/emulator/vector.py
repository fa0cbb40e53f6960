"""Vector arithmetic: one array operation for the 64 lanes."""

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from gemmlab.targets.cdna.emulator.decoder import TYPES, Action, Decode, Decoder
from gemmlab.targets.cdna.emulator.scalar import RELATIONS
from gemmlab.targets.cdna.emulator.syntax import Operand
from gemmlab.targets.cdna.emulator.wave import LANES, WORD, Wave, pack

Array = np.ndarray
LANE = np.arange(LANES, dtype=np.uint64)
BELOW = (1 << LANE) - 1
SMALLEST_NORMAL = np.finfo(np.float32).tiny


def _wide(a: Array) -> Array:
    return a.astype(np.uint64)


def _low24(a: Array) -> Array:
    return a & 0xFFFFFF


def _bits16(a: Array, dtype: Any) -> Array:
    return a.astype(dtype).view(np.uint16).astype(np.uint32)


def _to_whole(a: Array, least: int, most: int) -> Array:
    return np.clip(np.nan_to_num(a.astype(np.float64)), least, most).astype(np.int64)


def _permute(a: Array, b: Array, selectors: Array) -> Array:
    """Each byte of `selectors` picks one of the eight bytes of a:b, a sign, 0x00 or 0xFF."""
    both, picks = _wide(a) << 32 | b, _wide(selectors) >> _BYTES & 255
    sign = (both >> (picks % 4 * 16 + 15) & 1) * 255
    chosen = np.select([picks < 8, picks < 12, picks == 12], [both >> picks % 8 * 8 & 255, sign, 0 * sign], 255)
    return np.bitwise_or.reduce(chosen << _BYTES)


_BYTES = np.arange(0, 32, 8, dtype=np.uint64)[:, None]

# The kinds of the results and of the sources (see Decoder.vector), and the operation.
OPERATIONS: dict[str, tuple[str, Callable[..., Any]]] = {
    "v_mov_b32": ("u=u", lambda a: a),
    "v_mov_b64": ("q=q", lambda a: a),
    "v_cndmask_b32": ("u=uum", lambda a, b, mask: np.where(mask, b, a)),
    "v_add_u32": ("u=uu", operator.add),
    "v_sub_u32": ("u=uu", operator.sub),
    "v_subrev_u32": ("u=uu", lambda a, b: b - a),
    "v_add3_u32": ("u=uuu", lambda a, b, c: a + b + c),
    "v_add_co_u32": ("um=uu", lambda a, b: (a + b, a + b < a)),
    "v_sub_co_u32": ("um=uu", lambda a, b: (a - b, a < b)),
    "v_addc_co_u32": ("um=uum", lambda a, b, c: (a + b + c, _wide(a) + b + c > WORD)),
    "v_subb_co_u32": ("um=uum", lambda a, b, c: (a - b - c, a < _wide(b) + c)),
    "v_mul_lo_u32": ("u=uu", operator.mul),
    "v_mul_hi_u32": ("u=uu", lambda a, b: _wide(a) * b >> 32),
    "v_mul_u32_u24": ("u=uu", lambda a, b: _low24(a) * _low24(b)),
    "v_mad_u32_u24": ("u=uuu", lambda a, b, c: _low24(a) * _low24(b) + c),
    "v_mad_u64_u32": ("qm=uuq", lambda a, b, c: (_wide(a) * b + c, _wide(a) * b + c < c)),
    "v_min_u32": ("u=uu", np.minimum),
    "v_max_u32": ("u=uu", np.maximum),
    "v_min_i32": ("i=ii", np.minimum),
    "v_max_i32": ("i=ii", np.maximum),
    "v_not_b32": ("u=u", operator.invert),
    "v_and_b32": ("u=uu", operator.and_),
    "v_or_b32": ("u=uu", operator.or_),
    "v_xor_b32": ("u=uu", operator.xor),
    "v_or3_b32": ("u=uuu", lambda a, b, c: a | b | c),
    "v_and_or_b32": ("u=uuu", lambda a, b, c: a & b | c),
    "v_lshlrev_b32": ("u=uu", lambda n, a: a << (n & 31)),
    "v_lshrrev_b32": ("u=uu", lambda n, a: a >> (n & 31)),
    "v_ashrrev_i32": ("i=ii", lambda n, a: a >> (n & 31)),
    "v_lshlrev_b64": ("q=uq", lambda n, a: a << (n & 63)),
    "v_lshl_add_u32": ("u=uuu", lambda a, n, b: (a << (n & 31)) + b),
    "v_lshl_add_u64": ("q=quq", lambda a, n, b: (a << (n & 7)) + b),
    "v_add_lshl_u32": ("u=uuu", lambda a, b, n: a + b << (n & 31)),
    "v_lshl_or_b32": ("u=uuu", lambda a, n, b: a << (n & 31) | b),
    "v_bfe_u32": ("u=uuu", lambda a, offset, width: a >> (offset & 31) & (1 << (width & 31)) - 1),
    "v_bfi_b32": ("u=uuu", lambda mask, a, b: mask & a | ~mask & b),
    "v_alignbit_b32": ("u=uuu", lambda a, b, n: (_wide(a) << 32 | b) >> (n & 31)),
    "v_perm_b32": ("u=uuu", _permute),
    "v_mbcnt_lo_u32_b32": ("u=uu", lambda mask, a: np.bitwise_count(mask & BELOW) + a),
    "v_mbcnt_hi_u32_b32": ("u=uu", lambda mask, a: np.bitwise_count(mask & BELOW >> 32) + a),
    "v_add_f32": ("f=ff", operator.add),
    "v_sub_f32": ("f=ff", operator.sub),
    "v_mul_f32": ("f=ff", operator.mul),
    "v_min_f32": ("f=ff", np.fmin),
    "v_max_f32": ("f=ff", np.fmax),
    "v_maximum3_f32": ("f=fff", lambda a, b, c: np.maximum(np.maximum(a, b), c)),  # this one keeps a NaN
    "v_fma_f32": ("f=fff", lambda a, b, c: a.astype(np.float64) * b + c),
    "v_fmac_f32": ("f=fff", lambda a, b, c: a.astype(np.float64) * b + c),
    # These three flush subnormal sources and results, whatever the kernel's mode.
    "v_rcp_f32": ("f=f", lambda a: flushed(1 / flushed(a))),
    "v_rcp_iflag_f32": ("f=f", lambda a: flushed(1 / flushed(a))),
    "v_exp_f32": ("f=f", lambda a: flushed(np.exp2(a))),
    "v_cvt_f32_u32": ("f=u", lambda a: a),
    "v_cvt_f32_i32": ("f=i", lambda a: a),
    "v_cvt_u32_f32": ("u=f", lambda a: _to_whole(a, 0, WORD)),
    "v_cvt_i32_f32": ("i=f", lambda a: _to_whole(a, -(2**31), 2**31 - 1)),
    "v_cvt_f32_f16": ("f=u", lambda a: a.astype(np.uint16).view(np.float16)),
    "v_cvt_f16_f32": ("u=f", lambda a: _bits16(a, np.float16)),
    "v_pack_b32_f16": ("u=uu", lambda a, b: a & 0xFFFF | b << 16),
    "v_cvt_pk_f16_f32": ("u=ff", lambda a, b: _bits16(a, np.float16) | _bits16(b, np.float16) << 16),
    "v_cvt_pk_bf16_f32": ("u=ff", lambda a, b: _bits16(a, ml_dtypes.bfloat16) | _bits16(b, ml_dtypes.bfloat16) << 16),
    **{f"v_cmp_{name}_{k}32": (f"m={k}{k}", RELATIONS[name]) for name in RELATIONS if name != "lg" for k in "ui"},
    **{f"v_cmp_{name}_f32": ("m=ff", RELATIONS[name]) for name in ("eq", "lt", "le", "gt", "ge")},
    "v_cmp_neq_f32": ("m=ff", operator.ne),
    "v_cmp_u_f32": ("m=ff", lambda a, b: np.isnan(a) | np.isnan(b)),
    "v_cmp_o_f32": ("m=ff", lambda a, b: ~(np.isnan(a) | np.isnan(b))),
}
NEWER = dict.fromkeys(("v_mov_b64", "v_lshl_add_u64"), ("gfx942", "gfx950"))
NEWER |= dict.fromkeys(("v_cvt_pk_f16_f32", "v_cvt_pk_bf16_f32", "v_maximum3_f32"), ("gfx950",))  # type: ignore[arg-type]
ACCUMULATOR_MOVES = {"read": ("v", "a"), "write": ("a", "v"), "mov": ("a", "a")}


def flushed(a: Array, smallest: Any = SMALLEST_NORMAL) -> Array:
    return np.where(np.abs(a) < smallest, a * 0, a)


def _source(d: Decoder, operand: Operand, kind: str) -> Callable[[Wave], Array]:
    get = d.vector(operand, kind)
    return (lambda wave: flushed(get(wave))) if kind == "f" and d.flushes else get


def _result(d: Decoder, operand: Operand, kind: str) -> Callable[[Wave, Array], None]:
    if kind == "m":
        put = d.scalar_result(operand, 2)
        return lambda wave, lanes: put(wave, pack(lanes) & wave.exec)
    rows = d.rows(operand, 1 + (kind == "q"), write=True, files="v")
    if kind == "q":
        return lambda wave, value: wave.set_rows(rows, np.array([value, value >> 32]).astype(np.uint32))
    dtype, row = TYPES[kind], rows.start
    if kind == "f" and d.flushes:
        return lambda wave, value: wave.set_rows(row, flushed(value.astype(dtype)).view(np.uint32))
    return lambda wave, value: wave.set_rows(row, value.astype(dtype, copy=False).view(np.uint32))


def _operation(d: Decoder) -> Action:
    d.only_on(*NEWER.get(d.opcode, [d.arch]))
    signature, apply = OPERATIONS[d.opcode]
    made, taken = signature.split("=")
    operands = (*d.expect(3), d.operands[0]) if d.opcode == "v_fmac_f32" else d.expect(len(made + taken))
    sources = [_source(d, operand, kind) for operand, kind in zip(operands[len(made) :], taken, strict=True)]
    put, *more = (_result(d, operand, kind) for operand, kind in zip(operands, made, strict=False))
    if not more:
        return lambda wave: put(wave, apply(*[source(wave) for source in sources]))

    def run(wave: Wave) -> None:
        value, carry = apply(*[source(wave) for source in sources])
        put(wave, value)
        more[0](wave, carry)

    return run


def _accumulator_move(d: Decoder) -> Action:
    (to, operand), (to_file, from_file) = d.expect(2), ACCUMULATOR_MOVES[d.opcode.split("_")[2]]
    get, row = d.vector(operand, "u", files=from_file), d.rows(to, 1, write=True, files=to_file).start
    return lambda wave: wave.set_rows(row, get(wave))


def _read_lane(d: Decoder) -> Action:
    to, operand, *select = d.expect(3 if d.opcode == "v_readlane_b32" else 2)
    put, row = d.scalar_result(to), d.rows(operand, 1, files="v", role="lane read").start
    if select:
        lane = d.scalar(select[0], role="lane select")
        return lambda wave: put(wave, int(wave.v[row, lane(wave) % LANES]))
    return lambda wave: put(wave, int(wave.v[row, 0 if wave.lanes is None else wave.lanes.argmax()]))


INSTRUCTIONS: dict[str, Decode] = {
    **dict.fromkeys(OPERATIONS, _operation),
    **{f"v_accvgpr_{name}{suffix}": _accumulator_move for name in ACCUMULATOR_MOVES for suffix in ("", "_b32")},
    **dict.fromkeys(("v_readfirstlane_b32", "v_readlane_b32"), _read_lane),
}
