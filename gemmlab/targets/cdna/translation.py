"""One of our candidates as Tensile's fork parameters, such that Tensile builds it.

The names are the same, but Tensile derives much else from them, by rules of its own. Where those would make it reject
the solution or run out of registers, a further parameter spells out what our writer does. The numbers are those of
TensileLite of 2024.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from gemmlab.formats.tensile.releases import Release
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.plan import AUTOMATIC, WIDEST, CdnaPlan, Operand
from gemmlab.kernels.forks import ceil_div, round_up
from gemmlab.search.genes import Candidate, plain

# Fork parameters of ours that Tensile takes from its environment at launch, and would refuse in a config.
AT_LAUNCH = {
    "StreamKGrid": "TENSILE_STREAMK_FIXED_GRID",
    "StreamKFullTiles": "TENSILE_STREAMK_FULL_TILES",
    "StreamKSplit": "TENSILE_STREAMK_SPLIT",
    "StreamKHybridMode": "TENSILE_STREAMK5_FORCE_MODE",
}
PADS = (0, 1, 2, 3, 4, 8, 16, 32, 48, 64)  # the values of LdsPadA and LdsPadB
STAGGER_STRIDES = (256, 512, 1024, 2048)  # bytes; the first is the default
MOST_WAVES_A_SIDE, MOST_BLOCKS_A_SIDE = 4, 32  # in a MatrixInstruction
SPARE_SGPRS, SPARE_SGPRS_WITH_STREAM_K = 12, 4  # of 102, with room for an epilogue's
LASTING_VGPRS = 5  # the thread's number, and its places to write and read each operand in LDS
SPARE_VGPRS = 10
LARGE_TILE, STORES_A_BATCH = 64, 8  # accumulators in a lane; vectors of results


@dataclass
class Translation:
    problem: Problem
    forks: Candidate
    changes: list[str] = field(default_factory=list)  # where Tensile's kernel will differ from ours, and why
    obstacle: str | None = None  # why Tensile would not build it at all

    def change(self, name: str, value: Any, reason: str) -> None:
        self.changes.append(f"{name} is {value} for our {self.forks[name]}, as {reason}.")
        self.forks[name] = value


def translate(plan: CdnaPlan, candidate: Candidate, release: Release) -> Translation:
    result = Translation(replace(plan.problem, epilogue=plan.epilogue.text), _resolved(plan, candidate))
    _fit_scales(result, plan)
    _choose_stream_k(result, plan, release)
    _fit_stagger(result, plan)
    _fit_local_reads(result, plan)
    _fit_padding(result, plan)
    _fit_scalar_registers(result, plan)
    _fit_vector_registers(result, plan)
    result.obstacle = _unlisted_instruction(plan) or _too_many_registers(result.forks, plan)
    return result


def _resolved(plan: CdnaPlan, candidate: Candidate) -> Candidate:
    """What we left automatic is spelt out, as Tensile would choose otherwise. [] is no matrix instruction to it."""
    forks = {name: value for name, value in candidate.items() if name not in AT_LAUNCH}
    del forks["DebugPersistentKernelLoopForever"]
    forks["MatrixInstruction"] = plan.matrix_instruction
    forks["PrefetchLocalRead"] = plan.local_prefetch
    # Without prefetching there is one buffer anyway, and Tensile rejects a solution that asks for it.
    forks["1LDSBuffer"] = int(plan.global_prefetch > 0 and plan.buffers == 1)
    for side in plan.a, plan.b:
        forks[f"GlobalReadVectorWidth{side.name}"] = side.width
    if forks["StreamK"]:
        forks["GlobalSplitU"] = 1
    return plain(forks, "candidate")


def _fit_scales(result: Translation, plan: CdnaPlan) -> None:
    if plan.epilogue.scale_a != plan.epilogue.scale_b:
        result.problem = replace(result.problem, epilogue=plan.epilogue._replace(scale_a="row", scale_b="row").text)
        result.changes.append("UseScaleAB is Vector, as it is one setting for both: repeat the single scale.")


def _choose_stream_k(result: Translation, plan: CdnaPlan, release: Release) -> None:
    mode, epilogue = result.forks["StreamK"], plan.epilogue
    reads_vectors = epilogue.bias or "row" in (epilogue.scale_a, epilogue.scale_b)
    if mode and release.stream_k_waves not in (None, plan.waves):
        result.change("StreamK", 0, f"Stream-K needs {release.stream_k_waves} waves, and this tile has {plan.waves}")
    elif mode and reads_vectors and not release.stream_k_vectors:
        result.change("StreamK", 0, "the Stream-K of 2024 fails on a bias, and leaves a vector of scales out")
    elif mode not in release.stream_k:
        result.change("StreamK", 3, f"the modes are {', '.join(map(str, release.stream_k))}")


def _fit_stagger(result: Translation, plan: CdnaPlan) -> None:
    """Workgroups start at different places along K, which must be at least an iteration apart."""
    iteration = plan.depth * plan.a.element
    if iteration > STAGGER_STRIDES[0]:
        result.forks["StaggerUStride"] = next((each for each in STAGGER_STRIDES if each >= iteration), AUTOMATIC)


def _steps_read_together(plan: CdnaPlan) -> int:
    """Where K is contiguous, Tensile reads 16 bytes from LDS at once, or 8 if the loop has no more steps than that."""
    together = WIDEST // (plan.mfma.run * plan.a.element) if plan.a.along_k or plan.b.along_k else 1
    return max(together // 2, 1) if plan.steps <= together else together


def _fit_local_reads(result: Translation, plan: CdnaPlan) -> None:
    """The loop must be a whole number of such reads, and more of them than are prefetched."""
    reads, rest = divmod(plan.steps, _steps_read_together(plan))
    if rest or reads <= plan.local_prefetch:
        result.forks["LocalReadVectorWidth"] = plan.mfma.run


def _fit_padding(result: Translation, plan: CdnaPlan) -> None:
    """Our -1 gives up padding that does not fit. Tensile's keeps it and rejects the solution."""
    sides = plan.a, plan.b
    pads = {}
    for side in sides:
        automatic = result.forks[f"LdsPad{side.name}"] == AUTOMATIC and side.pad
        pads[side.name] = AUTOMATIC if automatic else _listed_pad(side)
    if _lds_bytes(plan, pads) > plan.arch.lds_bytes:
        pads = {side.name: _listed_pad(side) for side in sides}
    if _lds_bytes(plan, pads) > plan.arch.lds_bytes:
        pads = {side.name: 0 for side in sides}
    for side in sides:
        name, pad = f"LdsPad{side.name}", pads[side.name]
        if result.forks[name] in (AUTOMATIC, pad):
            result.forks[name] = pad
        else:
            result.change(name, pad, "that is the most that it lists and has room for")
        if side.along_k and plan.depth.bit_count() > 1:
            # It pads after blocks of 128 bytes or more, which must be whole lines. 0 pads after each line.
            result.forks[f"LdsBlockSizePerPad{side.name}"] = 0


def _listed_pad(side: Operand) -> int:
    return max(pad for pad in PADS if pad <= side.pad and (side.length + pad) * side.element % 4 == 0)


def _lds_bytes(plan: CdnaPlan, pads: dict[str, int]) -> int:
    """At most. Automatic padding is up to two reads for a line along K, and under a row of banks for another."""
    total = 0
    for side in plan.a, plan.b:
        automatic = 2 * WIDEST if side.along_k else 128
        padding = automatic if pads[side.name] == AUTOMATIC else pads[side.name] * side.element
        total += round_up(side.lines * (side.length * side.element + padding), 256 // side.element)
    return plan.buffers * total


def _fit_scalar_registers(result: Translation, plan: CdnaPlan) -> None:
    """Tensile keeps the loads' offsets in scalar registers if it can, without asking whether there are enough."""
    offsets = sum(side.loads(plan.threads) for side in (plan.a, plan.b))
    spare = SPARE_SGPRS_WITH_STREAM_K if result.forks["StreamK"] else SPARE_SGPRS
    if _has_scalar_offsets(result.forks, plan) and offsets > spare:
        result.forks["UseSgprForGRO"] = 0


def _has_scalar_offsets(forks: Candidate, plan: CdnaPlan) -> bool:
    """It can where no vector may cross the edge of M or N."""
    return forks.get("UseSgprForGRO") != 0 and all(side.along_k or side.width == 1 for side in (plan.a, plan.b))


def _fit_vector_registers(result: Translation, plan: CdnaPlan) -> None:
    # Each step of the loop has registers of its own, unless the steps take turns as ours do.
    if _too_many_registers(result.forks, plan):
        result.forks |= {"ClusterLocalRead": 0, "LocalReadVectorWidth": plan.mfma.run}
        # Its finest interleaving would then write to a single LDS buffer while that is still being read.
        if result.forks["1LDSBuffer"]:
            result.forks |= {"ScheduleIterAlg": 1, "ScheduleLocalWrite": 0}
    # A large tile's batch of stores may take every free register, and Tensile then asks for one or two more.
    if plan.agprs >= (LARGE_TILE // 2 if plan.problem.epilogue else LARGE_TILE):
        result.forks["NumElementsPerBatchStore"] = STORES_A_BATCH


def _too_many_registers(forks: Candidate, plan: CdnaPlan) -> str | None:
    limit = min(256, (1 << 16) // plan.threads)
    if plan.agprs > limit:
        return f"each of {plan.waves} waves may have {limit} accumulators, and this tile needs {plan.agprs}"
    if (needed := _loop_registers(forks, plan) + _temporaries(forks, plan)) > limit:
        return f"it needs about {needed} vector registers, and a wave has {limit}"
    return None


def _loop_registers(forks: Candidate, plan: CdnaPlan) -> int:
    """The vector registers that Tensile's writer sets aside for the main loop."""
    sets = plan.steps if forks.get("ClusterLocalRead", 1) else plan.local_prefetch + 1
    total = LASTING_VGPRS
    for side in plan.a, plan.b:
        loads, fragments = side.loads(plan.threads), side.blocks * plan.fragment_registers
        if side.along_k or side.element == 4:
            read = sets * fragments
        elif side.blocks % 2:  # narrow elements are read singly, into a register each
            read = sets * fragments * (4 // side.element)
        else:  # they are read in vectors, and each step's are packed into one more set
            read = (sets + 1) * fragments
        in_flight = loads * ceil_div(side.width * side.element, 4)
        if side.width * side.element == 1:  # a single byte takes a second register
            in_flight *= 2
        # Without prefetching, loads and reads take turns in the same registers.
        total += round_up(read + in_flight if plan.global_prefetch else max(read, in_flight), 2)
        total += 1 if _has_scalar_offsets(forks, plan) else loads
    return total


def _temporaries(forks: Candidate, plan: CdnaPlan) -> int:
    """To work out the offsets, it holds the line of each row of loads, and the place of each column."""
    total = SPARE_VGPRS
    for side in plan.a, plan.b:
        if not _has_scalar_offsets(forks, plan):
            rows = math.gcd(side.loads(plan.threads), side.lines)
            total += rows + side.loads(plan.threads) // rows
    return total


def _unlisted_instruction(plan: CdnaPlan) -> str | None:
    if max(plan.a.waves, plan.b.waves) > MOST_WAVES_A_SIDE or max(plan.a.blocks, plan.b.blocks) > MOST_BLOCKS_A_SIDE:
        return (
            f"a MatrixInstruction has at most {MOST_WAVES_A_SIDE} waves and {MOST_BLOCKS_A_SIDE} instructions a side, "
            f"and this is {list(plan.matrix_instruction)}"
        )
    return None
