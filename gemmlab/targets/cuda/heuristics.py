"""Initial candidates for an NVIDIA search: the tiles that fit a problem, each with the schedules that suit it."""

from collections.abc import Iterator

from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div, round_up
from gemmlab.kernels.ptx.hopper.plan import OTHER_REGISTERS, REGISTER_SPLITS, SPAN, SPAN_BYTES, promotes
from gemmlab.kernels.ptx.plan import Gpu, whole_clusters
from gemmlab.search.space import Candidate

ROW_SIDES = ((64, 1), (128, 2), (192, 3), (256, 2), (384, 3))  # rows and consumers
GATED_ROW_SIDES = ((128, 1), (256, 2), (384, 3))  # with swiglu on the rows, a consumer has a block from each half
WARP_TILES = (
    (128, 128, 2, 2), (256, 128, 4, 2), (128, 256, 2, 4), (128, 64, 2, 2), (64, 128, 2, 2), (192, 128, 4, 2),
    (128, 192, 2, 4), (128, 96, 2, 2), (64, 64, 2, 2), (128, 32, 4, 1), (32, 128, 1, 4), (64, 16, 4, 1), (32, 32, 2, 2),
)  # fmt: skip
BALANCE = 240  # flops a byte, below which an H100's memory sets the pace
HANDOVER_BYTES = 4 << 20  # what it delivers between one kernel's last load and the next one's first
SHORTEST_PART = 256  # of K: a shorter one cannot pay for its fix-up


def hopper(gpu: Gpu, problem: Problem) -> Iterator[Candidate]:
    gated = Epilogue.of(problem).gated
    for swap, (along_rows, along_columns) in enumerate(((problem.m, problem.n), (problem.n, problem.m))):
        sides = GATED_ROW_SIDES if gated and not swap else ROW_SIDES
        for rows, consumers in sides:
            if rows > sides[0][0] and rows - 64 >= along_rows:
                continue
            down = ceil_div(along_rows, rows) * problem.batch
            widest, step = _widest(problem, rows, consumers), 16 if gated and swap else 8
            for columns in _widths(along_columns, down, gpu.multiprocessors, widest, step):
                m, n = (columns, rows) if swap else (rows, columns)
                tile = {"MacroTile0": m, "MacroTile1": n, "SourceSwap": swap, "Consumers": consumers}
                pairs = [{name: 2} for name, fits in (("ClusterM", problem.m > m), ("ClusterN", problem.n > n)) if fits]
                fours = [pairs[0] | pairs[1]] if len(pairs) == 2 else []
                for tiles in [tile, *(tile | cluster for cluster in pairs + fours)]:
                    for schedule in _schedules(gpu, problem, tiles, ("shared", "cluster")):
                        yield from _hopper_feeds(gpu, problem, tiles | schedule)


def _widest(problem: Problem, rows: int, consumers: int) -> int:
    """Promotion takes the registers of one more block of rows, which leaves room for fewer columns."""
    if not promotes(problem):
        return 256
    blocks = rows // SPAN // consumers + 1
    return 2 * (REGISTER_SPLITS[consumers][0] - OTHER_REGISTERS) // blocks // 8 * 8


def _widths(size: int, down: int, units: int, widest: int, step: int) -> list[int]:
    """The narrowest tile for each number of tiles across that just fills whole waves, or an even part of one."""
    fewest = ceil_div(ceil_div(size, widest) * down, units)
    fills = [waves * units for waves in range(fewest, fewest + 3)] + [units // parts for parts in range(2, 9)]
    counts = {fill // down for fill in fills} | {ceil_div(size, width) for width in (64, 128, 192, 256)}
    widths = {round_up(ceil_div(size, count), unit) for count in counts if count for unit in (step, 2 * step)}
    return sorted(width for width in widths if width <= widest)


def _schedules(gpu: Gpu, problem: Problem, tile: Candidate, fix_ups: tuple[str, ...]) -> Iterator[Candidate]:
    cluster_m, cluster_n = tile.get("ClusterM", 1), tile.get("ClusterN", 1)
    down, across = (
        ceil_div(problem.m, tile["MacroTile0"] * cluster_m),
        ceil_div(problem.n, tile["MacroTile1"] * cluster_n),
    )
    tiles, units = down * across * problem.batch, whole_clusters(gpu, cluster_m * cluster_n)
    if tiles > units:
        banded, even = {"WorkGroupMapping": 8}, ceil_div(tiles, ceil_div(tiles, units))
        # The fewest workers that need no more waves keep in step, and so share more in the L2 cache.
        yield banded | {"StreamK": 3, "StreamKFullTiles": -1, "StreamKGrid": even if even < units else 0}
        yield banded | {"StreamK": 3, "StreamKFullTiles": 0}
        yield banded | {"StreamK": 4}
        yield banded
        return
    yield {}
    if (split := min(units // tiles, problem.k // SHORTEST_PART)) > 1:
        yield from ({"GlobalSplitU": split, "FixUp": fix_up} for fix_up in fix_ups)
    if problem.k >= 4 * SHORTEST_PART and tiles < units:
        yield {"StreamK": 3}


def _hopper_feeds(gpu: Gpu, problem: Problem, base: Candidate) -> Iterator[Candidate]:
    m, n, k = problem.m, problem.n, problem.k
    streams = m * n / (m + n) < BALANCE
    # An operand that only one tile crosses is read once. Under split-K all its readers come at once, and if it then
    # leaves the L2 cache first, the partial sums stay there and are never written to memory.
    once = [
        base.get("FixUp") == "shared" or size <= base[tile] for size, tile in ((n, "MacroTile1"), (m, "MacroTile0"))
    ]
    feed = base | {"NonTemporalA": int(once[0]), "NonTemporalB": int(once[1])}
    feed |= {"L2Promotion": 256 if streams and min(m, n) <= 128 else 128, "DependentLaunch": 2, "EdgeLoads": "clip"}
    feed |= {"Epilogue": "deferred"} if base.get("StreamK") else {}
    element = 1 if is_fp8(problem.dtype) else 2
    slab, shallow = (base["MacroTile0"] + base["MacroTile1"]) * SPAN_BYTES, SPAN_BYTES // element
    # Deeper stages read longer runs of each row, which suits the memory, as long as the ring keeps enough of them.
    deep = gpu.shared_bytes // (2 * slab) >= (3 if streams else 4) and k >= 8 * shallow
    depth = 2 * shallow if deep else shallow
    iteration = (m + n) * problem.batch * base.get("GlobalSplitU", 1) * depth * element
    ahead = min((1, 2, 4), key=lambda count: abs(count * iteration - HANDOVER_BYTES)) if streams else 2
    # Turns hide stores behind arithmetic. They only cost time where the consumers wait for loads, or K is shallow,
    # or a consumer cannot keep the tensor cores busy alone because it promotes.
    lead = 0 if streams or promotes(problem) else min(k // depth // 4, 3)
    yield feed | {"DepthU": depth, "EarlyPrefetch": ahead, "ConsumerLead": lead}
    # With half of the shared memory, the next kernel can move in and keep the memory busy while this one finishes.
    stages = (gpu.shared_bytes // 2 - 2048) // slab
    if stages >= 6 and not base.get("StreamK"):
        yield feed | {"DepthU": shallow, "Stages": min(stages, 8), "EarlyPrefetch": 8}


def ampere(gpu: Gpu, problem: Problem) -> Iterator[Candidate]:
    for m, n, warps_m, warps_n in WARP_TILES:
        tile = {"MacroTile0": m, "MacroTile1": n, "Warps0": warps_m, "Warps1": warps_n, "SourceSwap": int(n >= 32)}
        for schedule in _schedules(gpu, problem, tile, ("shared",)):
            yield from (
                tile | schedule | {"DepthU": depth, "Stages": stages}
                for depth, stages in ((64, 3), (32, 4), (32, 3), (64, 5))
            )
