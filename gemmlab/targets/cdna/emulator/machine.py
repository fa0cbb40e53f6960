"""Loading a listing and running a launch: workgroups start in order, and their waves take turns in a seeded order."""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

import numpy as np

from gemmlab.checks import checked_counts
from gemmlab.errors import InputError, unknown
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.cdna.emulator import hazards, lds, matrix, scalar, transfers, vector
from gemmlab.targets.cdna.emulator.coherence import Clock, Coherence, knowledge, merge
from gemmlab.targets.cdna.emulator.decoder import Decoder, Step, special
from gemmlab.targets.cdna.emulator.lds import BANKS
from gemmlab.targets.cdna.emulator.memory import Lds, Memory
from gemmlab.targets.cdna.emulator.syntax import EXEC, Fault, Register, Statement, parse, register_name
from gemmlab.targets.cdna.emulator.wave import LANES, Grid, Wave, Workgroup
from gemmlab.targets.cdna.model import PARTS

INSTRUCTIONS = scalar.INSTRUCTIONS | vector.INSTRUCTIONS | matrix.INSTRUCTIONS | lds.INSTRUCTIONS
INSTRUCTIONS |= transfers.INSTRUCTIONS
# The user SGPRs in the order in which they are packed from s0, with their lengths.
USER_SGPRS = {"private_segment_buffer": 4, "dispatch_ptr": 2, "queue_ptr": 2, "kernarg_segment_ptr": 2}
USER_SGPRS |= {"dispatch_id": 2, "flat_scratch_init": 2, "private_segment_size": 1}
LIMIT = 5_000_000
TURN_CYCLES = (200, 2000)  # how long a wave runs before the one that is furthest behind does
DISPATCH_CYCLES = (0, 2000)


@dataclass(frozen=True)
class Code:
    """A listing, decoded once: its steps, and what its kernel descriptor asks of the hardware."""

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


@dataclass(frozen=True)
class Result:
    instructions: int  # executed, each by a whole wave
    cycles: int  # on the emulator's rough clock, which orders events and predicts nothing
    lds_accesses: int
    conflicts_by_line: dict[int, int]  # cycles lost to LDS bank conflicts

    @property
    def bank_conflicts(self) -> int:
        return sum(self.conflicts_by_line.values())


def run(
    source: str,
    arch: str,
    *,
    workgroups: int,
    workgroup_size: int,
    arguments: bytes,
    memory: Memory,
    seed: int = 0,
    resident: int | None = None,
    limit: int = LIMIT,
    watch: Callable[[int], None] = lambda executed: None,
) -> Result:
    """Run a listing on `memory`, or raise the first Fault. `resident` workgroups run at once, or all that fit.

    `watch` is given the count of instructions after each wave's turn.
    """
    if arch not in BANKS:
        raise InputError(unknown("architecture", arch, BANKS))
    counts = {"workgroups": workgroups, "workgroup_size": workgroup_size, "limit": limit}
    for name, count in (counts | ({} if resident is None else {"resident": resident})).items():
        checked_counts(name, [count])
    code, part = load(source, arch), PARTS[arch]
    if len(arguments) < code.argument_bytes:
        raise InputError(f"The kernel takes {code.argument_bytes} bytes of arguments, and was given {len(arguments)}.")
    waves, (sgprs, vgprs, agprs) = ceil_div(workgroup_size, LANES), code.registers.values()
    per_unit = part.groups_per_unit(waves, vgprs, agprs, code.lds_bytes, sgprs)
    if not per_unit or workgroup_size > 1024:
        raise Fault(
            "range",
            f"{workgroup_size} threads with {vgprs + agprs} registers each and {code.lds_bytes:,} bytes of LDS do not "
            f"fit a compute unit of {arch}.",
        )
    mapped = Memory()
    mapped.buffers += memory.buffers
    padded = np.frombuffer(bytes(arguments) + bytes(-len(arguments) % 16), np.uint8)
    launch = Grid(mapped, Coherence(arch), random.Random(seed), part.units, part.megahertz, len(code.steps))
    machine = _Machine(code, launch, workgroups, workgroup_size, mapped.add("the arguments", padded), limit)
    with np.errstate(all="ignore"):
        machine.run(resident or part.units * per_unit, watch)
    return Result(machine.executed, machine.time, launch.lds_accesses, dict(sorted(launch.conflicts.items())))


class _Machine:
    def __init__(self, code: Code, launch: Grid, workgroups: int, threads: int, arguments: int, limit: int) -> None:
        self.code, self.launch, self.workgroups, self.threads = code, launch, workgroups, threads
        self.arguments, self.limit = arguments, limit
        self.dispatched = self.executed = self.time = 0
        self.ready: list[tuple[int, int, Wave]] = []
        self.spinning: list[Wave] = []

    def run(self, resident: int, watch: Callable[[int], None]) -> None:
        for _ in range(min(resident, self.workgroups)):
            self._dispatch(0)
        while self.ready:
            wave, changes = heapq.heappop(self.ready)[2], self.launch.coherence.changes
            self._take_turn(wave)
            if self.launch.coherence.changes != changes:
                while self.spinning:
                    self._resume(self.spinning.pop(), wave.time)
            self._after_turn(wave)
            watch(self.executed)
        if self.spinning:
            step, waiting = self.code.steps[self.spinning[0].pc - 1], self.workgroups - self.dispatched
            cause = f"Workgroup {self.spinning[0].group.number} spins on a flag that no running wave will change."
            if waiting:
                cause += f" {waiting} more cannot start until one ends: launch at most {resident}."
            raise Fault("deadlock", cause, step.line, step.text)

    def _dispatch(self, time: int) -> None:
        code, count = self.code, ceil_div(self.threads, LANES)
        group = Workgroup(self.dispatched, Lds(code.lds_bytes, count))
        time += self.launch.chance.randrange(*DISPATCH_CYCLES)
        given = [(place, 1, group.number if axis == "x" else 0) for axis, place in code.ids_at.items()]
        given += [] if code.arguments_at is None else [(code.arguments_at, 2, self.arguments)]
        for index in range(count):
            wave = Wave(self.launch, group, index, group.number * count + index, code.registers)
            wave.pc, wave.v[0] = code.entry, np.arange(LANES) + LANES * index
            wave.unwritten &= ~(Register("v", 0).bits | special("exec").bits)
            wave.set_scalar(EXEC, 2, (1 << min(self.threads - LANES * index, LANES)) - 1)
            for first, length, value in given:
                wave.set_scalar(first, length, value)
                wave.unwritten &= ~Register("s", first, length).bits
            group.waves.append(wave)
            self._resume(wave, time)
        self.dispatched += 1

    def _resume(self, wave: Wave, time: int) -> None:
        wave.state, wave.time = "ready", max(wave.time, time)
        heapq.heappush(self.ready, (wave.time, wave.number, wave))

    def _take_turn(self, wave: Wave) -> None:
        steps, until = self.code.steps, wave.time + self.launch.chance.randrange(*TURN_CYCLES)
        step = steps[-1]
        try:
            while wave.state == "ready" and wave.time < until:
                if wave.pc == len(steps):
                    raise Fault("range", "A wave runs past the last instruction. End the kernel with s_endpgm.")
                step = steps[wave.pc]
                _execute(wave, step)
                self.executed += 1
            if self.executed > self.limit:
                raise Fault("limit", f"Still running after {self.limit:,} instructions. Does this loop ever end?")
        except Fault as fault:
            raise fault.at(step.line, step.text) from None
        self.time = max(self.time, wave.time)

    def _after_turn(self, wave: Wave) -> None:
        group = wave.group
        if wave.state == "ready":
            self._resume(wave, 0)
        elif wave.state == "spinning":
            self.spinning.append(wave)
        elif wave.state == "ended":
            group.waves.remove(wave)  # a barrier does not wait for a wave that has ended
            group.lds.settled[wave.index] = wave.retired["lds"]
            if not group.waves and self.dispatched < self.workgroups:
                self._dispatch(wave.time)
        if group.waves and all(each.state == "barrier" for each in group.waves):
            self._open_barrier(group)

    def _open_barrier(self, group: Workgroup) -> None:
        shared: Clock = {}
        for wave in group.waves:
            merge(shared, knowledge(wave))
            group.lds.settled[wave.index] = wave.retired["lds"]
        time = max(wave.time for wave in group.waves)
        for wave in group.waves:
            wave.known.update(shared)
            self._resume(wave, time)


def _execute(wave: Wave, step: Step) -> None:
    if wave.loading and (early := wave.loading & (step.reads | step.writes)):
        raise _too_early(wave, early & -early)
    if unwritten := wave.unwritten & step.reads:
        raise Fault("uninitialised", f"{register_name(unwritten)} is read before anything has written it.")
    if wave.shadows:
        hazards.check(wave, step)
    if step.loads:
        hazards.check_clause(wave, step)
    wave.pc += 1
    step.run(wave)
    wave.unwritten &= ~step.writes
    wave.time += step.cycles
    wave.issued += step.states
    if step.shadows:
        hazards.cast(wave, step)


def _too_early(wave: Wave, register: int) -> Fault:
    queue, later, line = next(
        (queue, later, operation.line)
        for queue, operations in wave.queues.items()
        for later, operation in enumerate(reversed(operations))
        if operation.registers & register
    )
    wait = {"vmem": f"vmcnt({min(later, 63)})", "lds": f"lgkmcnt({min(later, 15)})", "smem": "lgkmcnt(0)"}[queue]
    return Fault(
        "waitcnt", f"Line {line} may still be loading {register_name(register)}. Put `s_waitcnt {wait}` first."
    )
