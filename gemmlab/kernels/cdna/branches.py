"""Long branches. A short one has 16 bits of words, and a large tile body puts the loop's start out of its range."""

from itertools import accumulate

from gemmlab.kernels.cdna.registers import Registers
from gemmlab.kernels.cdna.waits import is_branch, rewrite
from gemmlab.kernels.listing import Line, Listing

SHORT_RANGE = 4 << 15  # bytes, either way
LONGEST_INSTRUCTION = 8
LONG_BRANCH = 28


def lengthen_branches(code: Listing, pair: Registers, reach: int) -> None:
    """Distances are overestimates, in which every branch is long already, so one pass is enough."""
    lines = list(code.lines())
    sizes = (LONG_BRANCH if is_branch(line) else LONGEST_INSTRUCTION * (line.kind == "instruction") for line in lines)
    addresses = list(accumulate(sizes, initial=0))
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
