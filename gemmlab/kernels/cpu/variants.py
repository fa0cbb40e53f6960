"""Variants of a CPU kernel, each with one more kind of work left out. Their results are wrong, and only timed.

What a variant saves over the one before it is what that work costs. Nothing is added to the kernel itself, so its
time is not disturbed by being measured.
"""

import re
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from gemmlab.kernels.cpu import machines, writer
from gemmlab.kernels.cpu.plan import LINE, Plan, Strides
from gemmlab.kernels.listing import Line, Listing, Section

Path = tuple[Section, ...]  # the sections around a line, from the outside in
Edit = Callable[[Line, Path], Line | None]

LOOPS = ("Main loop", "Tail of K")
_MEMORY = re.compile(r"(\w+ ptr )?\[")
_VECTOR = re.compile(r"[xyz]mm\d|\{?v\d+\.|[qsdh]\d+$")
_PREFETCH = ("prefetch", "prfm")
_FMA = {"vfmadd231ps": "vmulps", "vfmadd231pd": "vmulpd", "fmla": "fmul"}  # and the same without its accumulator


class _InCache(Plan):
    """Every step of every register tile reads the same few cache lines, which therefore stay in the L1 cache."""

    @property
    def a(self) -> Strides:
        return _standing(super().a)

    @property
    def b(self) -> Strides:
        return _standing(super().b)

    def _packed(self, along_k: bool, width: int) -> Strides:
        return _standing(super()._packed(along_k, width))

    @property
    def packed_a_bytes(self) -> int:
        return _as(Plan, self).packed_a_bytes

    @property
    def packed_bytes(self) -> int:
        return _as(Plan, self).packed_bytes


def _standing(view: Strides) -> Strides:
    return view._replace(free=min(view.free, LINE), k=0, panel=0)


def _as(kind: type[Plan], plan: Plan, **changes: Any) -> Plan:
    return kind(**{field.name: getattr(plan, field.name) for field in fields(plan)} | changes)


def part_of(plan: Plan, path: Path) -> str:
    """Which part of the kernel the innermost of these sections belongs to."""
    names = [section.name for section in path]
    if "Fix-up" in names:
        return "fix-up"
    if "Epilogue" in names:
        return "epilogue"
    if "Register tile" not in names:
        return "packing" if names[-1:] in (["Pack A"], ["Pack B"]) or "Strides" in names else ""
    if not set(LOOPS) & set(names):
        return ""
    whole = path[names.index("Register tile")].note.startswith(f"{plan.mr}×{plan.nr} ")
    return "main loop" if whole and "Main loop" in names else "edges"


def _edited(listing: Listing, edit: Edit) -> Listing:
    def copy(section: Section, path: Path) -> list[Line | Section]:
        items: list[Line | Section] = []
        for item in section.items:
            if isinstance(item, Section):
                items.append(Section(item.name, item.note, item.forks, copy(item, (*path, item))))
            elif line := edit(item, path) if item.kind == "instruction" else item:
                items.append(line)
        return items

    result = Listing(listing.name, listing.note)
    result.items = copy(listing, ())
    return result


def _touches_memory(line: Line) -> bool:
    return any(map(_MEMORY.match, line.operands))


class Edits:
    """Each leaves out or weakens some instructions. Labels always stay, so every branch still has its goal."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def fix_up(self, line: Line, path: Path) -> Line | None:
        return None if part_of(self.plan, path) == "fix-up" else line

    def packing(self, line: Line, path: Path) -> Line | None:
        """The panels keep what the whole kernel last put there."""
        if self._in_loop(path):  # PackA 2 copies from within the first columns' loop
            return None if any("[copy_k" in operand for operand in line.operands) else line
        names = [section.name for section in path]
        copies = "Pack B" in names or ("Pack A" in names and self.plan.pack_a == 1)
        return None if copies else line

    def fused_epilogue(self, line: Line, path: Path) -> Line | None:
        """It is a pass of its own, after the register tiles have stored their sums."""
        apart = not any(section.name == "Register tile" for section in path)
        return None if apart and part_of(self.plan, path) == "epilogue" else line

    def lane_sums(self, line: Line, path: Path) -> Line | None:
        """The shuffles and additions that finish dot products."""
        in_registers = line.operands and _VECTOR.match(line.operands[0]) and not _touches_memory(line)
        return None if in_registers and part_of(self.plan, path) == "epilogue" else line

    def epilogue(self, line: Line, path: Path) -> Line | None:
        prefetches_d = line.op.startswith(_PREFETCH) and path[-1].name == "Prefetch D"
        return None if prefetches_d or part_of(self.plan, path) == "epilogue" else line

    def edges(self, line: Line, path: Path) -> Line | None:
        return None if part_of(self.plan, path) == "edges" else line

    def loads(self, line: Line, path: Path) -> Line | None:
        if not self._in_loop(path) or not _touches_memory(line):
            return line
        return line._replace(operands=(*line.operands[:2], line.operands[1])) if line.op in _FMA else None

    def chains(self, line: Line, path: Path) -> Line | None:
        """A multiply runs on the same ports as an FMA, and does not wait for the last result."""
        return line._replace(op=_FMA[line.op]) if self._in_loop(path) and line.op in _FMA else line

    def multiplies(self, line: Line, path: Path) -> Line | None:
        return None if self._in_loop(path) and line.op in _FMA.values() else line

    def everything(self, line: Line, path: Path) -> Line | None:
        return line if path and path[0].name in ("Prologue", "Return") else None

    def _in_loop(self, path: Path) -> bool:
        return part_of(self.plan, path) in ("main loop", "edges")


def write(listing: Listing, plan: Plan) -> dict[str, Listing]:
    """The variants of a plan's listing, in order. Each lacks what those before it lack, but "no edges" is an aside."""
    edits, variants = Edits(plan), {}
    outer = {"no fix-up": edits.fix_up, "no packing": edits.packing}
    if plan.problem.epilogue:
        outer["no fused epilogue"] = edits.fused_epilogue
    if plan.dot:
        outer["no lane sums"] = edits.lane_sums
    outer["no epilogue"] = edits.epilogue
    unprefetched = dict.fromkeys(("prefetch_a", "prefetch_b", "prefetch_next_a", "prefetch_next_b"), 0)
    cached = writer.write(_as(_InCache, plan, **unprefetched))
    for name, edit in outer.items():
        variants[name] = listing = _edited(listing, edit)
        cached = _edited(cached, edit)
    variants["no edges"] = _edited(listing, edits.edges)
    variants["no misses"] = cached
    variants["no loads"] = listing = _with_clear_registers(_edited(cached, edits.loads), plan)
    for name, edit in {"no chains": edits.chains, "no FMAs": edits.multiplies, "empty": edits.everything}.items():
        variants[name] = listing = _edited(listing, edit)
    return variants


def write_traced(plan: Plan) -> Listing:
    """It shows how evenly the threads are kept at work. The fix-up, with its waits, is timed apart."""
    return _edited(writer.write(plan, traced=True), Edits(plan).fix_up)


def _with_clear_registers(listing: Listing, plan: Plan) -> Listing:
    """With no loads they would hold whatever the caller left, and a subnormal number makes a multiply slow."""
    vectors = machines.vectors(machines.scalars(plan.isa, "", "", ()), plan)
    with vectors.code.section("Clear the registers") as clearing:
        for register in range(plan.isa.registers):
            vectors.zero(register)
    listing.find("Arguments")[0].items.append(clearing)
    return listing
