"""Scalar arithmetic, branches and program control."""

import operator
from collections.abc import Callable

from gemmlab.targets.cdna.emulator.decoder import Action, Decode, Decoder, special
from gemmlab.targets.cdna.emulator.syntax import INSTRUCTION_BYTES, SCC, Fault, Label, signed
from gemmlab.targets.cdna.emulator.wave import ALL_LANES, Wave

CODE_ADDRESS = 0x7E00_0000_0000
SMEM_CYCLES = 100
RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")} | {"lg": operator.ne}
BITWISE: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
}
# What SCC becomes, given the result before it is cut to its width, and the mask that cuts it.
CONDITIONS: dict[str, Callable[[int, int], bool]] = {
    "carry": lambda result, mask: result != result & mask,
    "overflow": lambda result, mask: result != signed(result),
    "nonzero": lambda result, mask: result & mask != 0,
}
# Lengths in registers of the result and the sources (c is SCC), the result, and the condition.
ARITHMETIC: dict[str, tuple[str, Callable[..., int], str]] = {
    "s_mov_b32": ("11", lambda a: a, ""),
    "s_mov_b64": ("22", lambda a: a, ""),
    "s_movk_i32": ("11", lambda a: signed(a, 16), ""),
    "s_not_b32": ("11", operator.invert, "nonzero"),
    "s_not_b64": ("22", operator.invert, "nonzero"),
    "s_brev_b32": ("11", lambda a: int(f"{a:032b}"[::-1], 2), ""),
    "s_add_u32": ("111", operator.add, "carry"),
    "s_sub_u32": ("111", operator.sub, "carry"),
    "s_addc_u32": ("111c", lambda a, b, c: a + b + c, "carry"),
    "s_subb_u32": ("111c", lambda a, b, c: a - b - c, "carry"),
    "s_add_i32": ("111", lambda a, b: signed(a) + signed(b), "overflow"),
    "s_sub_i32": ("111", lambda a, b: signed(a) - signed(b), "overflow"),
    "s_mul_i32": ("111", operator.mul, ""),
    "s_mul_hi_u32": ("111", lambda a, b: a * b >> 32, ""),
    "s_mul_hi_i32": ("111", lambda a, b: signed(a) * signed(b) >> 32, ""),
    "s_abs_i32": ("11", lambda a: abs(signed(a)), "nonzero"),
    "s_lshl_b32": ("111", lambda a, b: a << (b & 31), "nonzero"),
    "s_lshr_b32": ("111", lambda a, b: a >> (b & 31), "nonzero"),
    "s_ashr_i32": ("111", lambda a, b: signed(a) >> (b & 31), "nonzero"),
    "s_lshl_b64": ("221", lambda a, b: a << (b & 63), "nonzero"),
    "s_lshr_b64": ("221", lambda a, b: a >> (b & 63), "nonzero"),
    "s_bfe_u32": ("111", lambda a, b: a >> (b & 31) & (1 << (b >> 16 & 127)) - 1, "nonzero"),
    "s_cselect_b32": ("111c", lambda a, b, c: a if c else b, ""),
    "s_cselect_b64": ("222c", lambda a, b, c: a if c else b, ""),
    **{f"s_{name}_b{32 * n}": (f"{n}" * 3, apply, "nonzero") for name, apply in BITWISE.items() for n in (1, 2)},
}
# Each branch's register, and whether it is taken when that is not zero.
BRANCHES = {"scc0": ("scc", False), "scc1": ("scc", True), "vccz": ("vcc", False), "vccnz": ("vcc", True)}
BRANCHES |= {"execz": ("exec", False), "execnz": ("exec", True)}


def _arithmetic(d: Decoder) -> Action:
    lengths, apply, condition = ARITHMETIC[d.opcode]
    to, *operands = d.expect(len(lengths.rstrip("c")))
    sources = [d.scalar(operand, int(length)) for operand, length in zip(operands, lengths[1:], strict=False)]
    sources += [d.scalar(special("scc"))] if lengths.endswith("c") else []
    put, test, mask = d.scalar_result(to, int(lengths[0])), CONDITIONS.get(condition), (1 << 32 * int(lengths[0])) - 1
    if test:
        d.scalar_result(special("scc"))

    def run(wave: Wave) -> None:
        result = apply(*[source(wave) for source in sources])
        put(wave, result)
        if test:
            wave.s[SCC] = int(test(result, mask))

    return run


def _reading(d: Decoder) -> Callable[[int], int]:
    return signed if d.opcode.endswith("i32") else int


def _compare(d: Decoder) -> Action:
    holds, read = RELATIONS[d.opcode.split("_")[2]], _reading(d)
    a, b = (d.scalar(operand, 2 if d.opcode.endswith("64") else 1) for operand in d.expect(2))
    put = d.scalar_result(special("scc"))
    return lambda wave: put(wave, int(holds(read(a(wave)), read(b(wave)))))


def _extreme(d: Decoder) -> Action:
    to, *operands = d.expect(3)
    (a, b), read, holds = map(d.scalar, operands), _reading(d), operator.lt if "min" in d.opcode else operator.gt
    put, put_scc = d.scalar_result(to), d.scalar_result(special("scc"))

    def run(wave: Wave) -> None:
        first = holds(read(a(wave)), read(b(wave)))
        put(wave, a(wave) if first else b(wave))
        put_scc(wave, int(first))

    return run


def _save_exec(d: Decoder) -> Action:
    to, operand = d.expect(2)
    apply, mask = BITWISE[d.opcode.split("_")[1]], d.scalar(operand, 2)
    put, put_exec, put_scc = (
        d.scalar_result(to, 2),
        d.scalar_result(special("exec"), 2),
        d.scalar_result(special("scc")),
    )

    def run(wave: Wave) -> None:
        result = apply(mask(wave), wave.exec) & ALL_LANES
        put(wave, wave.exec)
        put_exec(wave, result)
        put_scc(wave, int(result != 0))

    return run


def _branch(d: Decoder) -> Action:
    (label,) = d.expect(1)
    if not isinstance(label, Label):
        raise Fault("syntax", "A branch takes a label.")
    if d.opcode == "s_branch":
        return lambda wave: setattr(wave, "pc", label.place)
    name, when = BRANCHES[d.opcode.removeprefix("s_cbranch_")]
    value = d.scalar(special(name), special(name).length)

    def run(wave: Wave) -> None:
        if bool(value(wave)) == when:
            wave.pc = label.place

    return run


def _get_pc(d: Decoder) -> Action:
    put = d.scalar_result(d.expect(1)[0], 2)
    return lambda wave: put(wave, CODE_ADDRESS + wave.pc * INSTRUCTION_BYTES)


def _set_pc(d: Decoder) -> Action:
    address = d.scalar(d.expect(1)[0], 2)

    def run(wave: Wave) -> None:
        place, astray = divmod(address(wave) - CODE_ADDRESS, INSTRUCTION_BYTES)
        if astray or not 0 <= place < wave.launch.code_length:
            raise Fault("range", "This jumps to no instruction. Add a difference of labels to s_getpc_b64's result.")
        wave.pc = place

    return run


def _wait(d: Decoder) -> Action:
    if d.operands:
        code = d.immediate(d.expect(1)[0], 0, 0xFFFF, "s_waitcnt's operand")
        vm, lgkm = code & 15 | code >> 14 << 4, code >> 8 & 15
    else:
        d.expect(0, "vmcnt", "lgkmcnt", "expcnt")
        vm = d.immediate(d.modifiers.get("vmcnt", 63), 0, 63, "vmcnt")
        lgkm = d.immediate(d.modifiers.get("lgkmcnt", 15), 0, 15, "lgkmcnt")
    # A counter cannot pass its largest value, so waiting for that is waiting for nothing that is not named.
    waits = []
    if vm < 63 or "vmcnt" in d.modifiers:
        waits.append(("vmem", vm))
    if lgkm < 15 or "lgkmcnt" in d.modifiers:
        waits.append(("lds", lgkm))
    if lgkm == 0:  # scalar loads return in any order
        waits.append(("smem", 0))

    def run(wave: Wave) -> None:
        for queue, left in waits:
            wave.wait(queue, left)

    return run


def _idle(d: Decoder) -> Action:
    most, cycles = {"s_nop": (15, 4), "s_sleep": (127, 64), "s_setprio": (3, 0)}[d.opcode]
    count = d.immediate(d.expect(1)[0], 0, most, f"{d.opcode}'s operand")
    d.step.cycles += cycles * count
    d.step.states += count if d.opcode == "s_nop" else 0
    return d.step.run


def _stop(d: Decoder) -> Action:
    d.expect(0)
    state = {"s_barrier": "barrier", "s_endpgm": "ended"}[d.opcode]
    return lambda wave: setattr(wave, "state", state)


def _clock(d: Decoder) -> Action:
    put, step, real = d.scalar_result(d.expect(1)[0], 2), d.step, d.opcode == "s_memrealtime"
    step.unit = "smem"

    def run(wave: Wave) -> None:
        put(wave, wave.time * 100 // wave.launch.megahertz if real else wave.time)
        wave.issue("smem", step.writes, step.line, SMEM_CYCLES)

    return run


def _hardware_id(d: Decoder) -> Action:
    """The compute units are numbered in HW_ID's bits 15:8, and then in XCC_ID."""
    to, name = d.expect(2)
    which, *field = (part.strip() for part in str(name).removeprefix("hwreg(").removesuffix(")").split(","))
    if which not in ("HW_REG_HW_ID", "HW_REG_XCC_ID") or len(field) not in (0, 2) or not all(map(str.isdigit, field)):
        raise Fault("syntax", "The emulator reads hwreg(HW_REG_HW_ID or HW_REG_XCC_ID[, offset, size]) only.")
    put, (offset, size) = d.scalar_result(to), [min(int(number[:3]), 32) for number in field] or (0, 32)

    def run(wave: Wave) -> None:
        xcc, unit = divmod(wave.group.number % wave.launch.units, 256)
        value = unit << 8 | wave.index % 4 << 4 if which == "HW_REG_HW_ID" else xcc
        put(wave, value >> offset & (1 << size) - 1)

    return run


INSTRUCTIONS: dict[str, Decode] = {
    **dict.fromkeys(ARITHMETIC, _arithmetic),
    **{f"s_cmp_{name}_{kind}": _compare for name in RELATIONS if name != "ne" for kind in ("u32", "i32")},
    **dict.fromkeys(("s_cmp_eq_u64", "s_cmp_lg_u64"), _compare),
    **dict.fromkeys(("s_min_u32", "s_min_i32", "s_max_u32", "s_max_i32"), _extreme),
    **{f"s_{name}_saveexec_b64": _save_exec for name in BITWISE},
    **dict.fromkeys(("s_branch", *(f"s_cbranch_{name}" for name in BRANCHES)), _branch),
    **dict.fromkeys(("s_nop", "s_sleep", "s_setprio"), _idle),
    **dict.fromkeys(("s_barrier", "s_endpgm"), _stop),
    **dict.fromkeys(("s_memtime", "s_memrealtime"), _clock),
    "s_getpc_b64": _get_pc,
    "s_setpc_b64": _set_pc,
    "s_waitcnt": _wait,
    "s_getreg_b32": _hardware_id,
}
