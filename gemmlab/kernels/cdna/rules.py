"""Why a plan may be invalid. The assembler lets several of these faults through in silence."""

from gemmlab.kernels.cdna.arch import shapes
from gemmlab.kernels.cdna.plan import LDS_REACH, WIDEST, CdnaPlan
from gemmlab.kernels.forks import Rule, at_most
from gemmlab.kernels.schedule import SCHEDULE_RULES


def _instruction(plan: CdnaPlan) -> str | None:
    m, n, k, blocks, along_m = plan.instruction
    if plan.mfma.opcode and m == n and blocks == along_m == 1:
        return None
    known = ", ".join(f"{size}x{size}x{depth}x1" for size, depth in shapes(plan.arch.name, plan.problem.dtype))
    return f"for {plan.problem.dtype} on {plan.arch.name} there are {known} with bm 1, and not {m}x{n}x{k}x{blocks}"


def _waves(plan: CdnaPlan) -> str | None:
    return None if plan.waves in (1, 2, 4, 8, 16) else f"{plan.a.waves}×{plan.b.waves} makes {plan.waves} waves"


def _depth(plan: CdnaPlan) -> str | None:
    k = plan.instruction[2]
    return f"DepthU {plan.depth} is not a multiple of {k}" if plan.depth % k else None


def _global_read(plan: CdnaPlan) -> str | None:
    for side in plan.a, plan.b:
        if side.width * side.element > WIDEST:
            return f"{side.width} elements of {side.name} are {side.width * side.element} bytes"
        if not side.shares_evenly(plan.threads):
            lines = f"{side.lines} lines of {side.length} elements of {side.name}"
            return f"{lines} do not divide into loads of {side.width} by {plan.threads} threads"
    return None


def _padding(plan: CdnaPlan) -> str | None:
    odd = (f"a line of {side.name} takes {side.pitch} bytes" for side in (plan.a, plan.b) if side.pitch % 4)
    return next(odd, None)


def _occupancy(plan: CdnaPlan) -> str | None:
    return at_most(plan.registers * max(plan.waves // 4, 1), 512, "registers a lane on each SIMD")


def _span(plan: CdnaPlan) -> str | None:
    d = (plan.b.extent * plan.problem.stored("d")[2] + plan.a.extent) * plan.a.element
    return at_most(max(plan.a.span, plan.b.span, d), 2**31 - 1, "bytes under one tile")


def _co_residency(plan: CdnaPlan) -> str | None:
    if not plan.schedule.shares_cut_tiles:
        return None
    return at_most(plan.schedule.workers, plan.units * max(plan.occupancy, 1), "workgroups resident at once")


RULES: tuple[Rule[CdnaPlan], ...] = (
    Rule("matrix instruction", "The writer uses square instructions of one block.", _instruction),
    Rule("waves", "A workgroup has 1, 2, 4, 8 or 16 waves, as threads find their places by shifts.", _waves),
    Rule("depth", "An iteration is a whole number of matrix instructions deep.", _depth),
    Rule("global read", "Every thread makes the same number of loads, each of 16 bytes at most.", _global_read),
    Rule("padding", "Lines in LDS begin on four bytes, so the LdsPad of a 16-bit type is even.", _padding),
    Rule(
        "accumulators",
        "A wave keeps its part of the tile in the registers a0 to a255.",
        lambda plan: at_most(plan.agprs, 256, "AGPRs"),
    ),
    Rule(
        "vector registers",
        "Loads in flight, their offsets and the fragments are in v0 to v255. The assembler never compares the "
        "registers used with those declared.",
        lambda plan: at_most(plan.vgprs, 256, "VGPRs"),
    ),
    Rule(
        "occupancy",
        "A workgroup's waves must fit on one compute unit together: four SIMDs, with 512 registers a lane each.",
        _occupancy,
    ),
    Rule(
        "LDS",
        "The buffers must fit in a compute unit's LDS. The assembler accepts any size, and the launch then fails.",
        lambda plan: at_most(plan.lds_bytes, plan.arch.lds_bytes, "bytes of LDS"),
    ),
    Rule(
        "LDS offset",
        "An operand's lines are reached from one address by offsets of 16 bits.",
        lambda plan: at_most(max(plan.a.lds_bytes, plan.b.lds_bytes), LDS_REACH, "bytes for one operand"),
    ),
    Rule(
        "store offset",
        "A column of the tile is reached by offsets of 12 bits. The assembler would drop the higher bits in silence.",
        lambda plan: at_most(plan.a.extent * plan.a.element, 1 << 12, "bytes in a column"),
    ),
    Rule("span", "Offsets from a tile's corner stay below 2 GiB, as the top bit masks a lane.", _span),
    Rule("co-residency", "Workers that wait for each other's partial sums must all be running.", _co_residency),
    *SCHEDULE_RULES,
)
