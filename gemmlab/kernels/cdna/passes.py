"""The two passes that finish a CDNA listing. One inserts every s_waitcnt and s_nop, and one lengthens branches.

The hardware has no interlocks. A load's register may be touched only after its counter has fallen far enough, and
some results only a number of instructions after they were written. The first pass carries both kinds of debt along
every path, back edges included, until nothing changes, and pays each just before the instruction that needs it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from gemmlab.kernels.cdna.plan import CdnaPlan
from gemmlab.kernels.cdna.registers import Registers, named_in
from gemmlab.kernels.listing import Line, Listing, Section

LARGEST = {"vmcnt": 63, "lgkmcnt": 15}
LONGEST_NOP = 8
TRANSCENDENTAL = ("v_exp", "v_rcp")
UNORDERED = -(1 << 30)  # the age of a scalar load: they return in any order, so only lgkmcnt(0) covers one
# Besides registers, a wave can owe these to the rest of its workgroup and to other workgroups.
LDS, PUBLISHED = "this wave's LDS accesses", "the partial sums"
# No instruction, and the pass takes it out: loads into its operands land here, in one wait, and not at each later use.
SETTLE = "settle"

Hazard = tuple[str, str]  # a way to use a register, and the register


class Effects(NamedTuple):
    """What an instruction needs, and the debts that it leaves."""

    needs: tuple[str, ...] = ()  # these must have landed
    counter: str = ""
    lands: tuple[str, ...] = ()  # these are safe once the counter has passed it
    uses: tuple[Hazard, ...] = ()
    forbids: tuple[tuple[Hazard, int], ...] = ()  # for this many wait states
    spelling: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each operand, with its registers
    states: int = 1  # that it lets pass

    def spell(self, register: str) -> str:
        return next((operand.split()[0] for operand, names in self.spelling if register in names), register)


@dataclass
class Debts:
    # For each counter: what is in flight, with the number of that counter's operations issued since.
    flying: dict[str, dict[str, int]] = field(default_factory=lambda: {counter: {} for counter in LARGEST})
    hazards: dict[Hazard, int] = field(default_factory=dict)  # wait states still to pass

    def join(self, other: "Debts") -> "Debts":
        """The worse of two paths."""
        flying = {counter: _merged(min, ages, other.flying[counter]) for counter, ages in self.flying.items()}
        return Debts(flying, _merged(max, self.hazards, other.hazards))


def _merged(worse: Callable[[int, int], int], a: dict[Any, int], b: dict[Any, int]) -> dict[Any, int]:
    return {**a, **b} | {key: worse(a[key], b[key]) for key in a.keys() & b.keys()}


def insert_waits(code: Section, plan: CdnaPlan, symbols: Mapping[str, int]) -> None:
    lines, registers = list(code.lines()), cache(lambda operand: named_in(operand, symbols))
    effects = [_effects(line, plan, registers) if line.kind == "instruction" else None for line in lines]
    labels = {line.op: index for index, line in enumerate(lines) if line.kind == "label"}
    after_branches = (index + 1 for index, line in enumerate(lines) if is_branch(line))
    blocks = dict(pairwise(sorted({0, *labels.values(), *after_branches, len(lines)})))
    entering, waiting, inserted = {0: Debts()}, {0}, dict[int, list[Line]]()
    while waiting:
        waiting.remove(start := min(waiting))
        end = blocks[start]
        leaving = _walk(entering[start], range(start, end), effects, inserted)
        last = lines[end - 1]
        onward = [end] if last.op != "s_branch" and end in blocks else []
        for successor in onward + ([labels[last.operands[0]]] if is_branch(last) else []):
            joined = leaving.join(entering.get(successor, leaving))
            if joined != entering.get(successor):
                entering[successor] = joined
                waiting.add(successor)
    rewrite(code, lambda index, line: inserted.get(index, []) + ([] if line.op == SETTLE else [line]))


def _walk(debts: Debts, block: range, effects: list[Effects | None], inserted: dict[int, list[Line]]) -> Debts:
    """Through one basic block. Time is kept in wait states, and on each counter in operations issued."""
    now, issued, free_at = 0, dict.fromkeys(LARGEST, 0), dict(debts.hazards)
    since = {counter: {name: -age for name, age in ages.items()} for counter, ages in debts.flying.items()}
    for index in block:
        if not (effect := effects[index]):
            continue
        inserted[index], counts, cause = [], [], ""
        for counter, flying in since.items():
            if needed := [name for name in effect.needs if name in flying]:
                cause = max(needed, key=flying.__getitem__)
                count = min(max(issued[counter] - flying[cause], 0), LARGEST[counter])
                counts.append(f"{counter}({count})")
                since[counter] = {name: at for name, at in flying.items() if count and issued[counter] - at < count}
        if counts:
            inserted[index].append(Line("s_waitcnt", (" ".join(counts),), f"wait for {effect.spell(cause)}"))
            now += 1
        ready, use = max(((free_at.get(use, 0), use) for use in effect.uses), default=(0, ("", "")))
        while now < ready:
            states = min(ready - now, LONGEST_NOP)
            inserted[index].append(Line("s_nop", (str(states - 1),), f"too soon for {use[0]} {effect.spell(use[1])}"))
            now += states
        now += effect.states
        for hazard, states in effect.forbids:
            free_at[hazard] = now + states
        if effect.counter == "scalar":
            since["lgkmcnt"] |= dict.fromkeys(effect.lands, -UNORDERED)
        elif effect.counter:
            issued[effect.counter] += 1
            since[effect.counter] |= dict.fromkeys(effect.lands, issued[effect.counter])
    ages = {c: {name: min(issued[c] - at, LARGEST[c]) for name, at in since[c].items()} for c in LARGEST}
    return Debts(ages, {hazard: at - now for hazard, at in free_at.items() if at > now})


def _effects(line: Line, plan: CdnaPlan, registers: Callable[[str], tuple[str, ...]]) -> Effects:
    spelling = tuple((operand, registers(operand)) for operand in line.operands)
    return _by_opcode(line, plan, [names for _, names in spelling] or [()])._replace(spelling=spelling)


def _by_opcode(line: Line, plan: CdnaPlan, operands: list[tuple[str, ...]]) -> Effects:
    op = line.op
    first, rest = operands[0], tuple(name for operand in operands[1:] for name in operand)
    every, later = first + rest, plan.arch.name != "gfx90a"
    if op == SETTLE:
        return Effects(every, states=0)
    if op.startswith("v_mfma"):  # a run of these on the same accumulators needs no gap
        margin = {"gfx90a": 3, "gfx942": 3, "gfx950": 4}[plan.arch.name]
        states = plan.mfma.cycles // 4 + (2 if later and plan.problem.dtype == "f32" else margin)
        return Effects(every, uses=_ways("an MFMA to read", rest), forbids=_for(states, "anything to touch", first))
    touches = _ways("anything to touch", every)
    if op.startswith("v_"):
        reads = "v_readfirstlane to read" if op.startswith("v_readfirstlane") else "a VALU to read"
        uses = touches + _ways(reads, rest) + _ways("a VALU to overwrite", first)
        if op.startswith(TRANSCENDENTAL):  # these have a slower pipeline of their own, which forwards only to itself
            return Effects(every, uses=uses, forbids=_for(later, "ordinary arithmetic to read", first))
        uses += _ways("ordinary arithmetic to read", rest)
        if first[0] == "vcc" or first[0].startswith("s"):
            forbids = _for(5, "memory to read", first) + _for(2 * later, "a VALU to read", first)
        else:
            forbids = _for(2, "an MFMA to read", first) + _for(later, "v_readfirstlane to read", first)
        return Effects(every, uses=uses, forbids=forbids)
    if op.startswith("ds_"):
        return Effects(every, "lgkmcnt", (LDS, *(first if "read" in op else ())), touches)
    if op == "buffer_wbl2":
        return Effects((), "vmcnt", (PUBLISHED,))
    if op.startswith(("buffer_load", "buffer_store", "global_")):
        uses = touches + _ways("memory to read", every)
        needs = every + (PUBLISHED,) * op.startswith("global_")  # a flag follows what it announces
        if "store" not in op:
            return Effects(needs, "vmcnt", first, uses)
        wide = _for(1 + later, "a VALU to overwrite", first) if op.endswith("x4") else ()
        return Effects(needs, "vmcnt", (PUBLISHED,) if "SrdWS" in line.operands[2] else (), uses, wide)
    if op.startswith(("s_load", "s_memrealtime")):
        return Effects(every, "scalar", first)
    return Effects((LDS, PUBLISHED) if op == "s_barrier" else every)  # a barrier itself waits for no counter


def _ways(way: str, registers: Iterable[str]) -> tuple[Hazard, ...]:
    return tuple((way, register) for register in registers)


def _for(states: int, way: str, registers: Iterable[str]) -> tuple[tuple[Hazard, int], ...]:
    return tuple((hazard, states) for hazard in _ways(way, registers))


def is_branch(line: Line) -> bool:
    return line.kind == "instruction" and line.op.startswith(("s_branch", "s_cbranch"))


def rewrite(section: Section, replacement: Callable[[int, Line], list[Line]], index: int = 0) -> int:
    """Replace each line of a tree, given its number in `lines()`. Returns the number after the last."""
    items: list[Line | Section] = []
    for item in section.items:
        if isinstance(item, Section):
            index = rewrite(item, replacement, index)
            items.append(item)
        else:
            items += replacement(index, item)
            index += 1
    section.items = items
    return index


SHORT_RANGE = 4 << 15  # bytes, either way
LONGEST_INSTRUCTION = 8
LONG_BRANCH = 28


def _most_bytes(line: Line) -> int:
    if is_branch(line):
        return LONG_BRANCH
    return LONGEST_INSTRUCTION if line.kind == "instruction" else 0


def lengthen_branches(code: Listing, pair: Registers, reach: int) -> None:
    """A short branch has 16 bits of words, and a large tile body puts the loop's start out of its range.

    Distances are overestimates, in which every branch is long already, so one pass is enough.
    """
    lines = list(code.lines())
    addresses = list(accumulate(map(_most_bytes, lines), initial=0))
    labels = {line.op: address for line, address in zip(lines, addresses, strict=False) if line.kind == "label"}

    def lengthened(index: int, line: Line) -> list[Line]:
        if not is_branch(line) or abs(distance := labels[line.operands[0]] - addresses[index]) < reach:
            return [line]
        here, (low, high) = code.new_label("LongBranch"), map(str, pair)
        jump = [
            Line("s_getpc_b64", (str(pair),), line.note or f"{line.operands[0]} is out of short range"),
            Line(here, kind="label"),
            Line("s_add_u32", (low, low, f"{line.operands[0]}-{here}")),
            Line("s_addc_u32", (high, high, "0" if distance > 0 else "-1")),
            Line("s_setpc_b64", (str(pair),)),
        ]
        if line.op == "s_branch":
            return jump
        past = code.new_label("NoBranch")
        return [Line("s_cbranch_scc0", (past,)), *jump, Line(past, kind="label")]

    rewrite(code, lengthened)
