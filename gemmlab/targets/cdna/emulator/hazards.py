"""Wait states. Hardware does not interlock these pairs, so too short a gap between them gives wrong data.

A step casts shadows: for some wait states after it, some registers must not be used in some role.
"""

from gemmlab.targets.cdna.emulator.decoder import Step, special
from gemmlab.targets.cdna.emulator.syntax import FILES, Fault, register_name
from gemmlab.targets.cdna.emulator.wave import Shadow, Wave

VECTORS = (1 << FILES["s"]) - 1
EXEC_BITS = special("exec").bits
TRANSCENDENTAL = ("v_rcp", "v_exp")
# After an MFMA of P passes, on top of P: using D, an overlapping C, and overwriting C (None: no hazard).
AFTER_MFMA: dict[tuple[str, bool], tuple[int, int, int | None]] = {
    ("gfx90a", True): (3, 0, -1),  # True is f32
    ("gfx90a", False): (3, 0, -1),
    ("gfx942", True): (2, 0, None),
    ("gfx942", False): (3, 1, -1),
    ("gfx950", True): (2, 0, None),
    ("gfx950", False): (4, 2, -1),
}
# After a VALU instruction: the role, the registers that it wrote, and the wait states on gfx90a and on later chips.
AFTER_VALU = (
    ("mfma source", VECTORS, (2, 2)),
    ("mfma source", EXEC_BITS, (4, 4)),
    ("vmem source", ~VECTORS, (5, 5)),
    ("lane select", ~VECTORS, (4, 4)),
    ("valu source", ~VECTORS, (0, 2)),
    ("lane read", VECTORS, (0, 1)),
    ("lane read", EXEC_BITS, (0, 4)),
)


def annotate(step: Step, arch: str) -> None:
    """Work out the roles in which a step uses registers, and the shadows that it casts."""
    roles, newer = step.roles, arch != "gfx90a"
    if step.unit == "mfma":
        roles |= {"use": roles["factor"], "mfma source": step.reads | EXEC_BITS}
        passes, (use, overlap, overwrite) = step.cycles // 4, AFTER_MFMA[arch, step.opcode.endswith("f32")]
        step.shadows = [("use", step.writes, passes + use), ("addend", step.writes, passes + overlap)]
        if overwrite is not None:
            step.shadows.append(("overwrite", roles.get("addend", 0) & ~step.writes, passes + overwrite))
    elif step.unit in ("valu", "lds", "vmem"):
        roles |= {"use": step.reads | step.writes, "overwrite": step.writes, f"{step.unit} source": step.reads}
    if step.unit == "valu":
        roles["valu result"] = step.writes
        if "lane read" in roles:
            roles["lane read"] |= EXEC_BITS
        step.shadows = [(role, step.writes & among, states[newer]) for role, among, states in AFTER_VALU]
        if step.opcode.startswith(TRANSCENDENTAL):
            step.shadows.append(("ordinary source", step.writes, newer))
        else:
            roles["ordinary source"] = step.reads
    if "wide data" in roles:
        step.shadows = [("valu result", roles["wide data"], 1 + newer)]
    step.shadows = [(role, registers, states) for role, registers, states in step.shadows if registers and states]


def check(wave: Wave, step: Step) -> None:
    now, roles = wave.issued, step.roles
    wave.shadows = live = [shadow for shadow in wave.shadows if shadow[0] > now]
    for ends, role, registers, states, line, opcode in live:
        if clash := roles.get(role, 0) & registers:
            if role == "addend" and roles[role] == registers and step.opcode == opcode:
                continue  # the matrix core forwards a whole D to the next C
            raise Fault(
                "wait states",
                f"{register_name(clash)} needs {states} wait states after line {line} ({opcode}), and has "
                f"{states - ends + now}. Put `s_nop {min(ends - now, 16) - 1}` or other work between them.",
            )


def cast(wave: Wave, step: Step) -> None:
    for role, bits, states in step.shadows:
        wave.shadows.append(Shadow(wave.issued + states, role, bits, states, step.line, step.opcode))


def check_clause(wave: Wave, step: Step) -> None:
    """Back-to-back loads are replayed together after a page fault, so none may have overwritten an address."""
    unit, ended, reads, writes = wave.clause
    if unit != step.unit or ended != wave.issued:
        reads = writes = 0
    if writes and (clash := (reads | step.reads) & (writes | step.writes)):
        raise Fault(
            "wait states",
            f"This run of loads overwrites {register_name(clash)}, which holds one of its addresses. "
            "Load into another register, or break the run with `s_nop 0`.",
        )
    wave.clause = (step.unit, wave.issued + 1, reads | step.reads, writes | step.writes)
