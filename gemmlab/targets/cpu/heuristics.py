"""Heuristics for a CPU search: the default space's values for some problems, and the initial candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu.plan import FORKS, LINE, PAGE, STREAMS, Isa
from gemmlab.kernels.forks import ceil_div, round_up
from gemmlab.search.space import Candidate

Shapes = tuple[tuple[int, int], ...]  # each is (ThreadTile0, ThreadTile1)


class Tiles(NamedTuple):
    """Register tiles that fill the register file."""

    outer: Shapes
    tall: Shapes
    dot: Shapes
    narrow: Shapes = ()  # in place of `outer`, where each column of B needs a register of its own


TILES = {
    "avx512": Tiles(
        outer=((4, 6), (3, 8), (2, 12), (5, 5), (6, 4), (2, 8), (4, 4), (3, 9)),
        tall=((6, 4), (8, 2)),
        dot=((4, 6), (6, 4), (5, 5), (4, 4), (3, 8)),
    ),
    "avx2": Tiles(outer=((2, 6), (3, 4), (2, 4)), tall=((4, 2),), dot=((3, 4), (4, 2), (2, 6))),
    "neon": Tiles(
        outer=((2, 12), (3, 8), (4, 6), (6, 4), (4, 4), (2, 8)),
        tall=((6, 3), (8, 2)),
        dot=((4, 6), (4, 5), (3, 8), (4, 4)),
        narrow=((4, 5), (3, 7), (5, 4), (4, 4), (2, 8)),
    ),
}
# The least reach into huge strides: outer products cross fewer of them along K, and dot products along M.
_SMALLEST = {"ThreadTile0": 1, "ThreadTile1": 1, "DepthU": 8, "Unroll": 1}
LAST_RESORTS: tuple[Candidate, ...] = (_SMALLEST, _SMALLEST | {"VectorAxis": "K", "PackB": 1})
CACHE_TILES = (256, 512, 1024)
FEW_COLUMNS = 6  # that one register tile can span, and still be tall enough to stream A
FEWER_COLUMNS = 4  # the same for dot products, for interleaved iterations, and for each of two tiles side by side
STREAM_DEPTHS = STREAMS - 1, STREAMS - 2  # columns of A that such a tile reads side by side
SPARE_TILES = 4  # for each thread, at most, so that one that is held up leaves some to the others
SCHEDULING = ("StreamK", "StreamKFullTiles", "StreamKSplit", "StreamKHybridMode", "GlobalSplitU")


def values(isa: Isa, problems: Sequence[Problem], threads: int) -> dict[str, list[Any]]:
    """Macro tiles that share the problems out evenly. One thread has nothing to share, so it gets one schedule."""
    lists = {
        "MacroTile0": _macro_tiles([problem.result_rows for problem in problems], threads),
        "MacroTile1": _macro_tiles([problem.n for problem in problems], threads),
        "ThreadTile0": [size for size in FORKS["ThreadTile0"].values if 2 * size < isa.registers],
        "ThreadTile1": [size for size in FORKS["ThreadTile1"].values if size + 2 <= isa.registers],
    }
    if any(problem.n <= FEWER_COLUMNS and problem.trans[0] == "N" for problem in problems):
        lists["DepthU"] = sorted({*STREAM_DEPTHS, *FORKS["DepthU"].values})
    if all(Epilogue.of(problem).packed_a for problem in problems):  # the panels settle these
        lists |= {name: [FORKS[name].default] for name in ("VectorAxis", "ThreadTile0", "PackA")}
    if threads == 1:
        return lists | {name: [FORKS[name].default] for name in (*SCHEDULING, "WorkGroupMapping")}
    splits = sorted({1, 2, 4, *_divisors(threads)})
    return lists | {"StreamKGrid": [0, 2 * threads], "GlobalSplitU": splits, "WorkGroupMapping": [1, 2, 4]}


def _macro_tiles(sizes: Sequence[int], threads: int) -> list[int]:
    parts = _divisors(SPARE_TILES * threads) if threads > 1 else []
    shares = {ceil_div(size, count) for size in sizes for count in parts if count > 1}
    return [*sorted(shares | {tile for tile in CACHE_TILES if tile < max(sizes)}), 0]


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def suggest(isa: Isa, problem: Problem, threads: int) -> Iterator[Candidate]:
    """Each way of feeding the register tile gets a turn before any gets a second tile. Some may be invalid."""
    if Epilogue.of(problem).gated:  # each half is multiplied as a product of its own
        half = replace(problem, m=problem.result_rows, epilogue=Epilogue(packed_a=Epilogue.of(problem).packed_a).text)
        yield from (_limited(candidate, half) for candidate in suggest(isa, half, threads))
        return
    shares = shares_of(problem, threads)
    for share in shares[:1]:
        yield from (feed | share for feed in _feeds(isa, problem, share)[:10])
    for share in shares[1:]:
        yield from (feed | share for feed in _feeds(isa, problem, share)[:3])
    yield from (feed | shares[0] for feed in _feeds(isa, problem, shares[0])[10:24])


def _limited(candidate: Candidate, problem: Problem) -> Candidate:
    """With swiglu a thread keeps a whole tile of sums aside, so the tile must fit a cache."""
    limited = dict(candidate)
    for name, size in ("MacroTile0", problem.m), ("MacroTile1", problem.n):
        if (candidate.get(name) or size) > CACHE_TILES[-1]:
            limited[name] = CACHE_TILES[-1]
    return limited


def shares_of(problem: Problem, threads: int) -> list[Candidate]:
    """Ways to divide the work among threads, those that make each read the least first."""
    if threads == 1:
        return [{}]
    even = _cuts(problem, threads, threads)
    shares = [*even[:2], *_cuts(problem, SPARE_TILES * threads, threads)[:1], *even[2:3]]
    shares += [share | {"GlobalSplitU": 1, "StreamK": 3} for share in even[:1] if share["GlobalSplitU"] > 1]
    alone: list[Candidate] = [{}] if problem.flops < 1e7 or problem.batch >= threads else []
    return [*alone, *shares] if problem.flops < 5e5 or problem.batch >= threads else [*shares, *alone]


def _cuts(problem: Problem, workers: int, threads: int) -> list[Candidate]:
    """Every way to cut M, N and K into this many equal parts, by what a part reads."""
    m, n, k = problem.m, problem.n, problem.k
    ways: list[tuple[float, Candidate]] = []
    for splits in _divisors(threads):
        for down in _divisors(workers // splits):
            across = workers // splits // down
            tile = {
                "MacroTile0": ceil_div(m, down) if down > 1 else 0,
                "MacroTile1": ceil_div(n, across) if across > 1 else 0,
            }
            traffic = (1.2 * m / down + n / across) * k / splits + 4 * m * n / (down * across) * (splits - 1)
            ways.append((traffic, tile | {"GlobalSplitU": splits}))
    return [share for _, share in sorted(ways, key=lambda way: way[0])]


def _feeds(isa: Isa, problem: Problem, share: Candidate) -> list[Candidate]:
    """Ways to get A and B into the registers, each with the tiles that waste the least."""
    m, n, k = share.get("MacroTile0") or problem.m, share.get("MacroTile1") or problem.n, problem.k
    element, (a_along_k, b_along_k) = DTYPES[problem.dtype].bytes, (problem.trans[0] != "N", problem.trans[1] == "N")
    lanes, l2_bytes = isa.vector_bytes // element, isa.caches[2]
    room = l2_bytes * 2 // 3 // element
    shapes = TILES[isa.name]
    outer = _by_waste(shapes.outer, ceil_div(m, lanes), n, lanes if isa.by_element else 1)
    unpacked = _by_waste(shapes.narrow, ceil_div(m, lanes), n, lanes) if shapes.narrow and b_along_k else outer
    dots = [tile | {"VectorAxis": "K"} for tile in _by_waste(shapes.dot, m, n)]

    if Epilogue.of(problem).packed_a:
        return _packed_feeds(isa, n, k, room, problem.stored("b")[2] * element, pack_b=int(not b_along_k))

    def blocked(depth: int, pack_a: int, pack_b: int, room: int = room) -> Candidate:
        """Goto's scheme: the block of A takes up to two thirds of the L2 cache, or as much as it is given."""
        rows = 0 if m * min(depth, k) <= room else _rows_within(room, min(depth, k))
        columns = CACHE_TILES[-1] if pack_b and n >= 2 * CACHE_TILES[-1] else share.get("MacroTile1", 0)
        return {"DepthU": depth, "BlockM": rows, "PackA": pack_a, "PackB": pack_b, "MacroTile1": columns}

    ahead, turn_b = {"PrefetchC": 2, "PrefetchNextB": 1, "Unroll": 16}, int(not b_along_k)
    pack_b = int(turn_b or isa.by_element)  # multiplying by element, the widest tiles need B in rows
    large = [
        (outer, blocked(768, 2, pack_b) | ahead | {"PrefetchA": 8}),
        # No prefetch of B: where a power-of-two stride puts its columns in one cache set, twice as many do not fit.
        (outer, blocked(1024, 1, pack_b, room * 3 // 5) | {"PrefetchC": 1}),
        (outer, blocked(1024, 2, pack_b) | ahead | {"Unroll": 8}),
        (outer, blocked(384, 1, 1) | ahead | {"PrefetchA": 8, "Unroll": 4}),
        (outer, blocked(768, 1, 1, room * 3 // 5) | ahead),
    ]
    if l2_bytes < 1 << 20:  # with a small L2 the plain scheme is faster, so it is the first guess
        large[:2] = large[1], large[0]
    else:  # a large one has room for the next block of A as well, which hides the wait for it
        both = ahead | {"PrefetchA": 16, "PrefetchNextA": 1}
        large[1:1] = (
            (outer, blocked(1024, 1, pack_b, room // 3) | both),
            (outer, blocked(128, 1, pack_b, room // 2) | both),
        )
    small = [
        (unpacked, {"PackA": 2, "BlockM": 1, "DepthU": 128}),
        (unpacked, {"PackA": int(a_along_k), "BlockM": 1, "DepthU": 256}),
    ]
    # Where few columns share A, fetching it takes as long as multiplying it, and the two must overlap.
    stream = {"PackB": turn_b}
    streaming = [
        (unpacked, {"PackA": 2, "BlockM": rows, "DepthU": depth, "PrefetchNextA": blocks, "Unroll": 8} | stream)
        for rows, depth, blocks in ((1, 32, 2), (96, 32, 1), (1, 128, 1), (256, 64, 1))
    ]
    dotted = [(dots, {"PackA": 0 if a_along_k else 2, "PackB": 1, "BlockM": 1, "DepthU": 1024, "PrefetchNextA": 1})]
    # Where K is shallow, storing D is much of the work, and a few long columns are stored faster than many short ones.
    tall = _by_waste(shapes.tall, ceil_div(m, lanes), n)
    shallow = [(tall, {"BlockM": 192, "PrefetchC": 2, "Unroll": 2})] if k <= 64 and m * n > room else []
    ragged = [(dots, blocked(1024, 1, turn_b))] if round_up(m, lanes) > 1.1 * m else []
    # A stored along K is transposed a few whole rows at a time, while the next few are fetched.
    rows = {"BlockM": 32, "DepthU": 1024, "Unroll": 8, "PackB": pack_b, "PrefetchNextA": 1, "PrefetchC": 1}
    turned = [([*_by_waste(shapes.outer[:1], m, n), *outer], rows)] if a_along_k else []
    large[1:1] = turned
    if n <= 256 and m * k > room:
        first = [*dotted, *turned] if n <= 16 else [*turned, *dotted]
        families = [*first, *large, *streaming] if a_along_k else [*streaming, *large]
    else:
        families = [*small, *large] if (m + n) * k <= room else [*large, *small]
        if a_along_k and n <= 32 and k >= 8 * lanes:  # so few columns cannot pay for transposing A
            families[:0] = dotted
    if a_along_k or m * k > room:
        families[:0] = _single_passes(isa, problem, m, n)
    if m == 1 and b_along_k and n > FEW_COLUMNS:  # B is the matrix and A the vector, so B is read where it lies
        row = [{"VectorAxis": "K", "ThreadTile0": 1, "ThreadTile1": FEW_COLUMNS}]
        families[:0] = [(row, {"PackA": pack_a, "DepthU": 4096}) for pack_a in (0, 1)]
    rounds = zip_longest(*([tile | feed for tile in tiles] for tiles, feed in [*shallow, *families, *ragged]))
    return [candidate for turn in rounds for candidate in turn if candidate]


def _single_passes(isa: Isa, problem: Problem, m: int, n: int) -> list[tuple[list[Candidate], Candidate]]:
    """For a matrix times a few vectors: a register tile or two span the columns, so A is read once, where it lies.

    The pace is memory's. So A is read in a few long runs side by side, which the hardware prefetches unasked.
    """
    element, dot = DTYPES[problem.dtype].bytes, problem.trans[0] != "N"
    lanes = isa.vector_bytes // element
    if n > FEWER_COLUMNS * (1 if dot else 2) or (dot and problem.k < 8 * lanes):
        return []
    width = n if n <= FEW_COLUMNS else FEWER_COLUMNS
    fits = (isa.registers - (width if isa.by_element and not dot else 1)) // (width + 1)
    tallest = min(max(lanes, 4), 6) if dot else max(3 * LINE // isa.vector_bytes, 4)
    height = max(size for size in FORKS["ThreadTile0"].values if size <= min(fits, tallest))
    tiles: list[Candidate] = [{"ThreadTile0": height, "ThreadTile1": width, "PackA": 0}]
    if dot:
        return [(tiles, {"VectorAxis": "K", "PackB": 1, "BlockM": 1, "DepthU": 4096})]
    # Interleaved streams that lie a power of two apart would crowd one set of each cache.
    depths = STREAM_DEPTHS if n <= FEWER_COLUMNS else [STREAMS]
    depth = min(depths, key=lambda depth: ceil_div(problem.k, depth) % 32 == 0)
    feed: Candidate = {"BlockM": 0, "DepthU": depth, "Unroll": STREAMS}
    if m * n * element > isa.caches[2] // 4:  # D is read and written for every few columns of A, so it must stay near
        feed["MacroTile0"] = CACHE_TILES[-1]
    hinted = feed | {"DepthU": STREAMS, "PrefetchNextA": 1}
    # Sixteen columns halve the passes over D. Whole pages apart, they would not fit in one set of the L1 cache.
    pays = n > FEWER_COLUMNS and problem.stored("a")[2] * element % PAGE
    deeper = [hinted | {"DepthU": 16, "Unroll": 16}] if pays else []
    return [(tiles, each) for each in (feed, hinted, *deeper)]


def _packed_feeds(isa: Isa, n: int, k: int, room: int, b_stride: int, pack_b: int) -> list[Candidate]:
    """A arrives in panels, which must be fetched from memory while earlier ones are multiplied.

    There are enough to fill a search's first generation. Random candidates would, and each takes several times as long.
    """
    widest = 5 if isa.by_element and not pack_b else 6
    shapes = [(isa.panel_vectors, width) for width in range(widest, widest - 3, -1)]
    width, other, _ = (tile["ThreadTile1"] for tile in _by_waste(shapes, isa.panel_vectors, n))
    feed = {"ThreadTile1": width, "PackB": pack_b, "DepthU": 1024, "Unroll": 8}
    aheads = (0, 16, 32) if n == 1 else (16, 32, 0)  # with one column, a prefetch has no work to hide behind
    stream = [feed | {"BlockM": 1, "DepthU": 4096, "PrefetchA": ahead} for ahead in aheads]
    feed["PrefetchC"] = int(n > widest)
    panel = [feed | {"BlockM": 1, "PrefetchNextA": 1, "PrefetchA": ahead} for ahead in (8, 0)]
    # Where B outgrows the L2 cache, a block of several panels reads it less often.
    # No prefetch of B where its columns are whole pages apart: twice as many do not fit in their one cache set.
    plain = feed | {"BlockM": max(_rows_within(room * 3 // 5, min(k, 1024)), 64), "PrefetchA": 16}
    hinted = feed | {"BlockM": 128, "PrefetchA": 16, "PrefetchNextB": 1, "PrefetchC": 2}
    block = [plain, hinted | {"PackB": 1}] if b_stride % PAGE == 0 else [hinted, plain]
    changes: list[Candidate] = [{"ThreadTile1": other}, {"PrefetchA": 32}, {"Unroll": 16}, {"Unroll": 4}]
    if n <= widest:
        feeds = [*stream, *panel]
    else:
        feeds = [*panel, *block, *stream] if n * min(k, 1024) <= room else [*block, *panel, stream[0]]
        changes += {"PackB": 1}, {"PrefetchNextA": 1}, {"DepthU": 384}, {"DepthU": 4096}
    return [*feeds, *(each | change for change in changes for each in feeds[:2])]


def _rows_within(room: int, depth: int) -> int:
    """The tallest block of A that has at most `room` elements."""
    return max(size for size in FORKS["BlockM"].values if size * depth <= room or size == 1)


def _by_waste(tiles: Sequence[tuple[int, int]], rows: int, columns: int, per_load: int = 1) -> list[Candidate]:
    """Order register tiles by the loads and multiply-adds of one step over the whole matrix, ragged edges included.

    One load fetches `per_load` values of B.
    """

    def cycles(tile: tuple[int, int]) -> float:
        heights, widths = (_pieces(total, size) for total, size in zip((rows, columns), tile, strict=True))
        # Eight independent sums keep two four-cycle FMA units busy.
        total = sum(i * j * (max(h * w, 8) + (h + w / per_load) / 4) for h, i in heights for w, j in widths)
        return total * (1 + tiles.index(tile) / 100)  # near ties go to the tile that is usually better

    return [{"ThreadTile0": height, "ThreadTile1": width} for height, width in sorted(tiles, key=cycles)]


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    return [(size, total // size), (total % size, int(total % size > 0))]
