"""A listing, decoded once: its steps, and what its kernel descriptor asks of the hardware."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from gemmlab.targets.cdna.emulator import hazards, lds, matrix, scalar, transfers, vector
from gemmlab.targets.cdna.emulator.decoder import Decoder, Step
from gemmlab.targets.cdna.emulator.faults import Fault
from gemmlab.targets.cdna.emulator.syntax import Statement, parse

INSTRUCTIONS = scalar.INSTRUCTIONS | vector.INSTRUCTIONS | matrix.INSTRUCTIONS | lds.INSTRUCTIONS
INSTRUCTIONS |= transfers.INSTRUCTIONS
# The user SGPRs in the order in which they are packed from s0, with their lengths.
USER_SGPRS = {"private_segment_buffer": 4, "dispatch_ptr": 2, "queue_ptr": 2, "kernarg_segment_ptr": 2}
USER_SGPRS |= {"dispatch_id": 2, "flat_scratch_init": 2, "private_segment_size": 1}


@dataclass(frozen=True)
class Code:
    steps: list[Step]
    entry: int
    registers: dict[str, int]  # how many of each file
    lds_bytes: int
    argument_bytes: int
    arguments_at: int | None  # the SGPR pair that points to the arguments
    ids_at: dict[str, int]  # the SGPR of each workgroup id


@lru_cache(maxsize=8)
def load(source: str, arch: str) -> Code:
    program = parse(source)
    descriptor = program.descriptor
    if program.arch not in ("", arch):
        raise Fault("syntax", f"This listing's .amdgcn_target is {program.arch}, and it is being run on {arch}.")
    for name in ("next_free_sgpr", "next_free_vgpr", "accum_offset"):
        if not 0 <= descriptor.get(name, -1) <= (512 if name == "next_free_vgpr" else 256):
            raise Fault("syntax", f"The kernel descriptor needs .amdhsa_{name}, within the register file.")
    total, offset = descriptor["next_free_vgpr"], descriptor["accum_offset"]
    registers = {"s": descriptor["next_free_sgpr"], "v": min(total, offset), "a": min(max(total - offset, 0), 256)}
    flushes = descriptor.get("float_denorm_mode_32", 0) != 3
    steps = [_decode(statement, arch, registers, flushes) for statement in program.statements]
    if program.entry >= len(steps):
        raise Fault("syntax", "The kernel has no instructions.")
    places, free = {}, 0
    for name, length in USER_SGPRS.items():
        if descriptor.get(f"user_sgpr_{name}"):
            places[name], free = free, free + length
    free = min(max(free, descriptor.get("user_sgpr_count", 0)), 32)
    axes = [axis for axis in "xyz" if descriptor.get(f"system_sgpr_workgroup_id_{axis}", axis == "x")]
    return Code(
        steps,
        program.entry,
        registers,
        max(descriptor.get("group_segment_fixed_size", 0), 0),
        descriptor.get("kernarg_size", 0),
        places.get("kernarg_segment_ptr"),
        {axis: free + index for index, axis in enumerate(axes)},
    )


def _decode(statement: Statement, arch: str, registers: dict[str, int], flushes: bool) -> Step:
    opcode, decoder = statement.opcode, Decoder(statement, arch, registers, flushes=flushes)
    if opcode not in INSTRUCTIONS:
        hint = "".join(f" Did you mean {close}?" for close in get_close_matches(opcode[:60], INSTRUCTIONS, 1, 0.85))
        raise Fault("syntax", f"The emulator does not know the instruction {opcode[:60]!r}.{hint}", *statement[:2])
    step = decoder.step
    step.unit = "valu" if opcode.startswith("v_") else "salu"
    try:
        step.run = INSTRUCTIONS[opcode](decoder)
    except Fault as fault:
        raise fault.at(step.line, step.text) from None
    step.loads = "_load_" in opcode
    hazards.annotate(step, arch)
    return step
