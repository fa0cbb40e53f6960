"""The CDNA parts, and a cost model for kernels on them. docs/performance.md gives the model's measured error.

A launch takes as long as its busiest compute unit. In the main loop the matrix cores, the caches, the LDS, memory and
the wait for each fetch overlap, though not perfectly. The epilogue, storing, the fix-up and the launch come on top.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from gemmlab.checks import checked_counts
from gemmlab.errors import InputError, UnsupportedError, unknown
from gemmlab.gemm.device import Device
from gemmlab.gemm.dtypes import DTYPES, input_types, is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cdna.arch import LONGEST_RUN, WAVE, types
from gemmlab.kernels.cdna.plan import element_bytes
from gemmlab.kernels.forks import ceil_div, round_up
from gemmlab.kernels.schedule import SCHEDULE_FORKS, Schedule

SIMDS = 4
F32_FLOPS = 256  # per compute unit and cycle, on every architecture


@dataclass(frozen=True)
class Part:
    device: Device
    lds_bytes: int
    lds_granule: int
    lds_bytes_per_cycle: int

    @property
    def name(self) -> str:
        return self.device.name

    @property
    def arch(self) -> str:
        return self.device.architecture

    @property
    def units(self) -> int:
        return self.device.compute_units or 1

    @property
    def megahertz(self) -> int:
        return round(1000 * self.device.peak_gflops["f32"] / F32_FLOPS / self.units)

    def groups_per_unit(self, waves: int, vgprs: int, agprs: int, lds_bytes: int, sgprs: int = 0) -> int:
        registers = round_up(round_up(max(vgprs, 1), 4) + agprs, 8)
        by_registers = SIMDS * min(7 if sgprs > 94 else 8, 512 // registers) // waves
        return min(by_registers, self.lds_bytes // round_up(lds_bytes, self.lds_granule)) if lds_bytes else by_registers


_LDS = {"gfx90a": (64 << 10, 512, 128), "gfx942": (64 << 10, 512, 128), "gfx950": (160 << 10, 1280, 256)}
PARTS = {each.name: Part(each, *_LDS[each.architecture]) for each in Device.predefined() if each.architecture in _LDS}
PARTS |= {"gfx90a": PARTS["MI250X"], "gfx942": PARTS["MI300X"], "gfx950": PARTS["MI355X"]}


class Constants(NamedTuple):
    """All that is fitted, by benchmarks/cdna_model.py, to a gfx90a. Rates are one compute unit's bytes per cycle."""

    launch_us: float = 3.3
    latency: float = 465  # cycles from asking for a tile to having it
    line_rate: float = 40  # of whole cache lines from L2
    load_rate: float = 34  # of the bytes asked for, through L1 into registers
    store_rate: float = 10
    exposed: float = 0.5  # the share of one workgroup's LDS time during which its matrix cores idle


FITTED = Constants()
LINE_BYTES = 128
LOAD_CYCLES = 16  # a vector load takes this long to issue, however narrow it is
OVERLAP = 3  # things that overlap take this norm of their times: the longest, and more when others come close
ADDRESS_REGISTERS = 32
# A vector instruction takes a SIMD 4 cycles, and an exponential or a reciprocal 16. An activation has this many of each
# for a sum. Swiglu's are shared by a pair.
VECTOR_CYCLES, TRANSCENDENTAL_CYCLES = 4, 16
ACTIVATIONS = {None: (0, 0), "relu": (2, 0), "gelu": (5, 2), "gelu_erf": (16, 2), "silu": (3, 2), "swiglu": (2, 1)}
# What a bare tile shape is taken to have, since a tuner would find it.
TUNED = {"PrefetchGlobalRead": 1, "PrefetchLocalRead": 1} | {fork.name: fork.default for fork in SCHEDULE_FORKS}


class Tile(NamedTuple):
    extents: tuple[int, int]
    depth: int
    waves: tuple[int, int]
    step: int  # the MFMA's K
    size: int  # the MFMA's M and N

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        mfma = values.get("MatrixInstruction")
        if not isinstance(mfma, list | tuple) or len(mfma) not in (4, 9):
            raise InputError(f"The model needs a MatrixInstruction of 4 or 9 numbers, got {mfma!r}.")
        size, _, step, _, *rest = (_count("MatrixInstruction", number) for number in mfma)
        depth = _count("DepthU", values.get("DepthU"))
        if rest:
            _, blocks_m, blocks_n, down, across = rest
            return cls((size * blocks_m * down, size * blocks_n * across), depth, (down, across), step, size)
        rows, columns = (_count(name, values.get(name)) for name in ("MacroTile0", "MacroTile1"))
        # A wave for each SIMD if the tile divides so, and as square a share of it as can be.
        layouts = [(down, across) for down in (1, 2, 4) for across in (1, 2, 4) if down * across <= SIMDS]
        fitting = [(down, across) for down, across in layouts if rows % (down * size) == columns % (across * size) == 0]
        waves = max(fitting, key=lambda w: (w[0] * w[1], -rows / w[0] - columns / w[1]), default=(1, 1))
        return cls((rows, columns), depth, waves, step, size)


class Load(NamedTuple):
    """What the busiest compute unit has to do."""

    groups: int
    iterations: int  # of each workgroup
    items: int  # of each workgroup
    parts: int  # of the tile that is cut into most


def terms(
    part: Part | str,
    problem: Problem,
    values: Mapping[str, Any],
    *,
    occupancy: int | None = None,
    constants: Constants = FITTED,
) -> dict[str, float]:
    """`total_us` is loop + epilogue + store + fix-up + launch. The five times before `loop_us` overlap to make it.

    `occupancy` is a written kernel's workgroups to a compute unit. Without it, it is estimated from the tile.
    """
    part = _part(part, problem)
    tile, element, values = Tile.of(values), element_bytes(problem.dtype), dict(values)
    (rows, columns), waves = tile.extents, math.prod(tile.waves)
    counts = (ceil_div(problem.m, rows), ceil_div(problem.n, columns), problem.batch)
    settings = TUNED | values
    for name in ("GlobalSplitU", "WorkGroupMapping", "StreamKSplit"):
        settings[name] = max(abs(settings[name]), 1)
    schedule = Schedule.of(counts, ceil_div(problem.k, tile.depth), settings, part.units)
    load, occupancy = _load(schedule, part.units), occupancy or _occupancy(part, tile, element, values)
    resident, rounds = min(occupancy, load.groups), ceil_div(load.groups, occupancy)

    # Cycles for one iteration of one workgroup.
    flops_per_cycle = 1000 * (part.device.peak(problem.dtype) or 0) / part.units / part.megahertz
    if part.arch == "gfx950" and tile.size * tile.step < {1: 2048, 2: 512, 4: 0}[element]:
        flops_per_cycle /= 2  # its peak needs the deeper instructions
    matrix = 2 * rows * columns * tile.depth / flops_per_cycle * max(1, SIMDS / (waves * resident))
    lds, fetch = _lds_cycles(part, problem, tile, values), _fetch_cycles(problem, tile, values, constants)
    exposed = lds * (constants.exposed if settings["PrefetchLocalRead"] else 1)
    ahead = settings["PrefetchGlobalRead"]
    latency = constants.latency / ahead if ahead else constants.latency + matrix + exposed

    us = load.iterations / part.megahertz
    in_flight = min(schedule.workers, part.units * occupancy)
    overlapping = {
        "matrix_us": us * (load.groups * matrix + rounds * exposed),
        "lds_us": us * load.groups * lds,
        "fetch_us": us * load.groups * fetch,
        "latency_us": us * rounds * latency,
        "memory_us": _memory_bytes(problem, tile, schedule, in_flight, values) / (part.device.bandwidth_gbs or 1) / 1e3,
    }
    element_us = rows * columns / constants.store_rate / part.megahertz  # for a byte of each element of a tile
    # A part is saved in f32, a flag makes a trip each way, and whoever sums the tile reads every part in turn.
    fix_up = (4 * element_us + 2 * constants.latency / part.megahertz) * (load.groups + load.parts - 1)
    result_bytes = DTYPES[problem.result_type].bytes * problem.result_rows / problem.m  # for each sum
    finishing = _epilogue_cycles(Epilogue.of(problem)) * rows * columns / WAVE / min(SIMDS, waves * resident)
    serial = {
        "loop_us": sum(time**OVERLAP for time in overlapping.values()) ** (1 / OVERLAP),
        "epilogue_us": load.groups * load.items * finishing / part.megahertz,
        "store_us": load.groups * load.items * result_bytes * element_us * (2 if problem.beta else 1),
        "fix_up_us": fix_up if load.parts > 1 else 0.0,
        "launch_us": constants.launch_us,
    }
    even = schedule.tiles * schedule.iterations / part.units
    shape = {"occupancy": occupancy, "quantisation": even / (load.groups * load.iterations)}
    return shape | overlapping | serial | {"total_us": sum(serial.values())}


def gflops(part: Part | str, problem: Problem, values: Mapping[str, Any]) -> float:
    return problem.flops / terms(part, problem, values)["total_us"] / 1e3


def _part(part: Part | str, problem: Problem) -> Part:
    if not isinstance(part, Part) and part not in PARTS:
        raise InputError(unknown("part", part, PARTS))
    part = part if isinstance(part, Part) else PARTS[part]
    known, sizes = types(part.arch), (problem.m, problem.n, problem.batch)
    inputs = input_types(problem.dtype) if is_fp8(problem.dtype) else [problem.dtype]
    if not set(inputs) <= set(known) or problem.result_type not in DTYPES or 0 in sizes:
        raise UnsupportedError(f"The model takes {', '.join(known)} problems with a result, not {problem}.")
    return part


def _epilogue_cycles(epilogue: Epilogue) -> float:
    """For one register of sums. It leaves the accumulators and returns, which a bare product's does not."""
    if not (epilogue.bias or epilogue.activation or epilogue.scale_a):
        return 0
    ordinary, transcendental = ACTIVATIONS[epilogue.activation]
    moves_and_scales = 3 if epilogue.scale_a == "row" else 2
    return VECTOR_CYCLES * (ordinary + moves_and_scales) + TRANSCENDENTAL_CYCLES * transcendental


def _count(name: str, value: Any) -> int:
    return checked_counts(name, [value])[0]


def _load(s: Schedule, units: int) -> Load:
    groups = ceil_div(s.workers, units)
    if s.mode == 0:
        return Load(groups, s.part_length, 1, s.split)
    if s.dynamic:
        whole, parts = ceil_div(s.tiles - s.split_tiles, s.grid), ceil_div(s.split_tiles * s.split, s.grid)
        return Load(groups, whole * s.iterations + parts * s.part_length, whole + parts, s.split if parts else 1)
    share = s.share_length[0] + bool(s.share_length[1])
    iterations = ceil_div(s.tiles - s.shared_tiles, s.grid) * s.iterations + share
    parts = max(2, ceil_div(s.iterations, share)) if s.shares_cut_tiles else 1
    return Load(groups, iterations, ceil_div(s.tiles, s.grid), parts)


def _occupancy(part: Part, tile: Tile, element: int, values: Mapping[str, Any]) -> int:
    """Workgroups to a compute unit, from the registers and LDS that any kernel of this shape needs."""
    (rows, columns), (down, across) = tile.extents, tile.waves
    threads, staged = WAVE * down * across, (rows + columns) * tile.depth * element
    fragments = 2 * (rows / down + columns / across) * max(tile.step, 16) * element / WAVE
    in_flight = max(values.get("PrefetchGlobalRead", 1), 1) * staged / threads
    vgprs = math.ceil((fragments + in_flight) / 4) + ADDRESS_REGISTERS
    buffers = 1 if values.get("1LDSBuffer", 1) or not values.get("PrefetchGlobalRead", 1) else 2
    return max(1, part.groups_per_unit(down * across, vgprs, rows * columns // threads, buffers * staged))


def _operands(problem: Problem, tile: Tile) -> list[tuple[str, int, int, bool]]:
    """Each operand's name, its size and the tile's along the free index, and whether K runs fastest in memory."""
    return [
        ("A", problem.m, tile.extents[0], problem.trans[0] != "N"),
        ("B", problem.n, tile.extents[1], problem.trans[1] == "N"),
    ]


def _fetch_cycles(problem: Problem, tile: Tile, values: Mapping[str, Any], constants: Constants) -> float:
    element, cycles = element_bytes(problem.dtype), 0.0
    for name, size, extent, along_k in _operands(problem, tile):
        run, runs = (tile.depth * element, extent) if along_k else (extent * element, tile.depth)
        touched = run + LINE_BYTES - math.gcd(run, problem.stored(name.lower())[2] * element, LINE_BYTES)
        inside = size / (ceil_div(size, extent) * extent)  # what lies past the edge is not fetched
        width = values.get(f"GlobalReadVectorWidth{name}", 0)
        issue = LOAD_CYCLES * extent * tile.depth / (WAVE * width) if width > 0 else 0
        cycles += inside * runs * touched / constants.line_rate + max(runs * run / constants.load_rate, issue)
    return cycles


def _lds_cycles(part: Part, problem: Problem, tile: Tile, values: Mapping[str, Any]) -> float:
    """A tile is written once, and read by every wave that shares it."""
    element, moved = element_bytes(problem.dtype), 0.0
    for (name, _, extent, along_k), readers in zip(_operands(problem, tile), tile.waves[::-1], strict=True):
        ways, pad = 1.0, values.get(f"LdsPad{name}", -1)
        if along_k and pad >= 0:  # neighbouring lanes read a row apart, and so may meet in one bank
            read = min(tile.size * tile.step // WAVE, LONGEST_RUN) * element
            ways = min(max(math.gcd((tile.depth + pad) * element, part.lds_bytes_per_cycle) / read, 1), tile.size)
        elif element == 1 and not along_k:  # each byte is read singly, and takes a bank's whole word
            ways = 4
        moved += extent * tile.depth * element * (1 + readers * ways)
    return moved / part.lds_bytes_per_cycle


def _memory_bytes(problem: Problem, tile: Tile, s: Schedule, in_flight: int, values: Mapping[str, Any]) -> float:
    """Tiles that run together share their operands in the caches; the next lot fetches its own."""
    (rows, columns), together = tile.extents, min(in_flight, s.tiles_m * s.tiles_n)
    band = s.mapping if "WorkGroupMapping" in values else math.sqrt(together * rows / columns)
    across = min(max(band, together / s.tiles_m), s.tiles_n, together)
    panels = min(together / across * rows, problem.m) + min(across * columns, problem.n)
    return s.tiles / together * panels * problem.k * element_bytes(problem.dtype)
