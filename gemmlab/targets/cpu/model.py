"""A model of a CPU kernel's losses, from its plan and the machine's ceilings. It counts, and nothing in it is fitted.

It is rough, and serves to say which way a change goes. Times are nanoseconds of one thread until `losses` sums up.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from gemmlab.caching import cached_property
from gemmlab.gemm.ceilings import MEMORY, Ceilings
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import matrices
from gemmlab.kernels.cpu.plan import LINE, PAGE, STREAMS, Plan, Strides
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.profiler import USEFUL

ROOM = 0.75  # the share of a cache that one block can count on
ISSUE_WIDTH = 4  # instructions a cycle, besides those on further FMA ports
WINDOW = 48  # FMAs that can wait in a core, so that it begins the next register tile before this one has ended
TILE_CYCLES, ITEM_CYCLES = 12, 150  # of address arithmetic, for a register tile and for a work item
CALL_NS, POOL_NS, CLAIM_NS = 400, 1500, 60  # a call from Python, offering it to the pool, and claiming a worker
UNFOLLOWED = 2.0  # how much longer a fetch takes that no prefetcher foresees
MOST_CROWDING = 3.0  # how much longer still, where short runs are read from very many columns in turn
HIDDEN = 0.6  # the share of a fetch that a software prefetch moves out of the way
HINTED = 1.25  # how much longer a fetch takes that waits for prefetch instructions, as fewer lines are in flight
SUMMING_CYCLES = 2.5  # to add up the lanes of one dot product
PASS_OPERATIONS, ACTIVATION_OPERATIONS = 4, 16  # about, for each vector of D: a fused epilogue, and an exponential


def cut(lengths: Mapping[int, int], size: int) -> Counter[int]:
    """How many pieces of each length there are, once all of these are cut into pieces of `size`."""
    pieces = Counter[int]()
    for length, count in lengths.items():
        pieces[size] += count * (length // size)
        pieces[length % size] += count
    del pieces[0]
    return +pieces


class Step(NamedTuple):
    """The time of a register tile's step along K, as one demand after another is added."""

    multiplies: float
    chained: float
    issued: float
    loaded: float
    from_l2: float


class CpuModel:
    def __init__(self, plan: Plan, ceilings: Ceilings) -> None:
        p, threads = plan.problem, plan.threads
        plan = replace(plan, tile_n=min(plan.tile_n, p.n))  # n may not fill the tile of a kernel for any n
        self.plan, self.ceilings, self.element = plan, ceilings, plan.element
        self.fma = 2 * plan.lanes * threads / ceilings.peak_gflops
        self.cycle = self.fma * ceilings.fma_ports
        self.byte = {level: threads / rate for level, rate in ceilings.bandwidth_gbs.items()}
        self.room = {
            level: ROOM * size / (1 if level == "L3" else threads) for level, size in ceilings.cache_bytes.items()
        }
        self.blocks = cut(cut({p.result_rows: p.batch * (2 if plan.gated else 1)}, plan.tile_m), plan.block_m)
        self.rows, self.columns = cut(self.blocks, plan.mr), cut(cut({p.n: 1}, plan.tile_n), plan.nr)
        self.depths = cut({p.k: 1}, plan.depth)
        self.steps = sum(count * ceil_div(d, plan.lanes if plan.dot else 1) for d, count in self.depths.items())
        self.tile_steps = self.steps / self.depths.total() if p.k else 1.0
        self.a_bytes, self.b_bytes, self.d_bytes = (
            math.prod(matrix.shape) * matrix.dtype.bytes for matrix in matrices(p)
        )
        self.footprint = self.a_bytes + self.b_bytes + self.d_bytes
        self.home = ceilings.level(self.footprint)  # where the operands are between launches

    def vectors(self, rows: int) -> int:
        return rows if self.plan.dot else ceil_div(rows, self.plan.lanes)

    # The caches

    def fetch(self, size: float, beyond: str = "L2") -> float:
        """What a byte costs over and above that level, if it is next used after `size` bytes have passed."""
        levels = [*self.room, MEMORY]
        cost = 0.0
        for near, far in pairwise(levels):
            if near >= beyond:
                missed = min(max(size / self.room[near] - 1, 0), 1)  # from none where it fits, to all at twice that
                cost += missed * max(self.byte[far] - self.byte[near], 0)
        return cost

    def spread(self, view: Strides, width: int, packed: int) -> float:
        """The cache that a `width`×depth patch takes up. A power-of-two stride leaves most of the sets unused."""
        size = width * self.plan.depth * self.element
        if packed:
            return size
        lines, stride = (width, view.free) if view.along_k else (self.plan.depth, view.k)
        return lines * max(size / lines, math.gcd(stride, PAGE), min(stride, LINE))

    @cached_property
    def block_bytes(self) -> float:
        return self.spread(self.plan.a, self.plan.block_m, self.plan.pack_a)

    def unfollowed(self, view: Strides, width: int) -> float:
        """Short runs that lie far apart end before a prefetcher sees a stream in them."""
        run, stride = (self.plan.depth, view.free) if view.along_k else (width, view.k)
        run *= self.element
        return 1 + (UNFOLLOWED - 1) * min(8 * LINE / run, 1) if stride > 2 * run else 1

    # The main loop

    def loads(self, rows: int, columns: int) -> float:
        """Load instructions in one step."""
        plan = self.plan
        return self.vectors(rows) + (columns / plan.lanes if plan.isa.by_element and not plan.dot else columns)

    def l2_bytes(self, rows: int, columns: int) -> float:
        """What one step reads that has left the L1 cache since it was last used."""
        plan, width = self.plan, self.plan.isa.vector_bytes
        a, b = self.vectors(rows) * width, columns * (width if plan.dot else self.element)
        panel = plan.nr * plan.depth * self.element
        if self.footprint <= self.room["L1"]:
            return 0.0
        a_stays = self.block_bytes + panel <= self.room["L1"]
        b_stays = self.spread(plan.a, plan.mr, plan.pack_a) + panel <= self.room["L1"]
        a_share = plan.nr / plan.tile_n if a_stays else 1 if plan.pack_a else self.unfollowed(plan.a, plan.mr)
        return a * a_share + b * (plan.mr / plan.block_m if b_stays else 1)

    def lines(self, view: Strides, width: int) -> float:
        """The cache lines that a trip of the loop touches, for each of its steps. A prefetch asks for each of them."""
        depth = self.plan.unroll * (self.plan.lanes if self.plan.dot else 1)
        runs, run, stride = (width, depth, view.free) if view.along_k else (depth, width, view.k)
        return min(runs * ceil_div(run * self.element, LINE), ceil_div(runs * stride, LINE)) / self.plan.unroll

    def step(self, rows: int, columns: int) -> Step:
        plan, height = self.plan, self.vectors(rows)
        sums, loads, width = height * columns, self.loads(rows, columns), plan.isa.vector_bytes
        # NumPy aligns to 16 bytes, so some of the vectors that are read in place straddle two cache lines.
        in_place = (0 if plan.pack_a or plan.prepacked else height) + (columns if plan.dot and not plan.pack_b else 0)
        straddling = in_place * width / LINE if width > 16 else 0
        a_lines = self.lines(plan.packed_a if plan.pack_a else plan.a, rows)
        b_lines = self.lines(plan.packed_b if plan.pack_b else plan.b, columns)
        hints = a_lines * bool(plan.prefetch_a) + b_lines * (bool(plan.prefetch_b) + bool(plan.prefetch_next_b))
        issue = self.cycle / (ISSUE_WIDTH + max(self.ceilings.fma_ports - 2, 0))
        chained = max(sums * self.fma, self.ceilings.fma_latency * self.cycle / (1 + WINDOW / sums / self.tile_steps))
        issued = _overlapped(chained, (sums + 4 / plan.unroll) * issue)
        loading = max((loads + straddling + hints) * width * self.byte["L1"], (sums + loads + hints) * issue)
        loaded = _overlapped(issued, loading)
        from_l2 = _overlapped(loaded, self.l2_bytes(rows, columns) * self.byte["L2"])
        return Step(sums * self.fma, chained, issued, loaded, from_l2)

    @cached_property
    def loop(self) -> dict[str, float]:
        """Microseconds of the main loop, were nothing farther away than the L2 cache."""
        plan, times = self.plan, Counter[str]()
        whole = self.step(plan.mr, plan.nr)
        for rows, down in self.rows.items():
            for columns, across in self.columns.items():
                step, us = self.step(rows, columns), down * across * self.steps / plan.threads / 1e3
                for name, ns in {
                    "multiplies": step.multiplies,
                    "chain": step.chained - step.multiplies,
                    # What a whole tile would wait for as much arithmetic is no fault of the edge.
                    "whole tiles' chain": step.multiplies * (whole.chained / whole.multiplies - 1),
                    "issue": step.issued - step.chained,
                    "loads": step.loaded - step.issued,
                    "L2": step.from_l2 - step.loaded,
                }.items():
                    times[name] += us * ns  # type: ignore[assignment]
        return dict(times)

    @property
    def filled(self) -> float:
        """The share of the lanes that yield a product. The loads that feed the others are edge waste too."""
        useful, multiplies = self.plan.problem.flops / self.ceilings.peak_gflops / 1e3, self.loop.get("multiplies")
        return min(useful / multiplies, 1) if multiplies else 1.0

    # Around it

    @property
    def a_copies(self) -> int:
        return self.plan.schedule.tiles_n if self.plan.pack_a else 0

    @property
    def b_copies(self) -> int:
        return self.plan.schedule.tiles_m if self.plan.pack_b else 0

    @cached_property
    def first_fetch(self) -> dict[str, float]:
        """Nanoseconds to bring each operand in from beyond the L2 cache once, which no kernel can avoid."""
        byte = self.byte[self.home] if self.home not in ("L1", "L2") else 0.0
        return {"a": self.a_bytes * byte, "b": self.b_bytes * byte}

    def _copy(self, source: Strides, panels: Strides, width: int, kept: float) -> float:
        """A byte's cost, besides fetching it. `kept` bytes are written before they are read."""
        plan, vector = self.plan, self.plan.isa.vector_bytes
        transposes = source.along_k != panels.along_k
        filled = 1 if panels.along_k and not transposes else width / (ceil_div(width, plan.lanes) * plan.lanes)
        # A transpose's shuffles run beside its loads and stores, on a cache line's worth of lanes a cycle.
        shuffles = math.log2(plan.lanes) * vector / LINE if transposes else 0
        core, caches = self.cycle / vector / filled, 2 * (self.byte["L2"] + self.fetch(kept))
        return _overlapped(2 * core + caches, shuffles * core)

    def _streaming_a(self, busy: float) -> tuple[float, float]:
        """How much longer than a plain read the fetch of A takes, and the share of it that `busy` ns do not hide.

        With few columns there is little work to hide it behind, and no prefetch makes it shorter than a plain read.
        """
        plan, a, fetch = self.plan, self.plan.a, self.first_fetch["a"] * self.plan.schedule.tiles_n
        # Read in place, each column of A is a stream that the next register tile carries on with, if they are few.
        streams = 1 if plan.prepacked else plan.mr if a.along_k else plan.depth
        followed = plan.pack_a != 1 and streams <= STREAMS
        rows = plan.block_m if followed or plan.pack_a == 1 or plan.prefetch_next_a else plan.mr
        if plan.interleaved and rows * a.free == plan.iteration_bytes(a):  # a stream runs on from column to column
            rows *= plan.schedule.iterations
        slower = self.unfollowed(a, rows)
        if not followed and plan.pack_a != 1:  # the more columns, the less of what came with one line is still there
            crowding = min(math.sqrt(streams / STREAMS / 2), MOST_CROWDING) - 1
            slower *= 1 + max(crowding, 0) * min(2 * LINE / (rows * a.free), 1)
        if plan.prefetch_next_a:
            # Columns a large power of two apart share the sets of the L2 cache, and evict each other before their use.
            l2_bytes = round(self.room["L2"] / ROOM)
            evicted = plan.pack_a != 1 and plan.depth * math.gcd(a.k, l2_bytes) > l2_bytes
            slower, share = max(slower, HINTED), 0 if evicted else HIDDEN
        elif followed and plan.tile_n <= plan.nr * (1 if a.along_k or plan.prepacked else 2):
            # A is read at a steady pace, and the hardware runs ahead within each page.
            share = min((plan.depth * a.k if a.along_k or plan.prepacked else rows * a.free) / PAGE, 1)
        else:
            return slower, 1.0
        hidden = share * slower * fetch
        return slower, 1 - (hidden + busy - _overlapped(hidden, busy)) / (slower * fetch or 1)

    def operands(self, busy: float) -> tuple[float, float]:
        """Nanoseconds of packing, and of the waits for A and B beyond the L2 cache, beside `busy` of other work."""
        plan, s = self.plan, self.plan.schedule
        far, (slower, exposed) = self.fetch(self.footprint / plan.threads), self._streaming_a(busy)
        first_a, first_b = exposed * self.first_fetch["a"], self.first_fetch["b"]
        a = max(self.a_bytes * s.tiles_n * far * exposed, first_a) * slower
        b = max(self.b_bytes * s.tiles_m * far, first_b) * self.unfollowed(
            plan.b, plan.tile_n if plan.pack_b else plan.nr
        )
        slab, packing, waits = self.spread(plan.b, plan.tile_n, plan.pack_b), 0.0, 0.0
        if plan.pack_a:
            copy = self._copy(plan.a, plan.packed_a, plan.mr, self.block_bytes) * self.a_bytes * self.a_copies
            packing += copy + a - first_a if plan.pack_a == 1 else copy / 2
        waits += first_a if plan.pack_a == 1 else a
        if plan.pack_b:
            packing += self._copy(plan.b, plan.packed_b, plan.nr, slab) * self.b_bytes * self.b_copies + b - first_b
        waits += first_b if plan.pack_b else b
        # Each column of register tiles reads the block of A again, and each block reads the slab of B again.
        again_a = self.a_bytes * (self.columns.total() - s.tiles_n) * self.fetch(self.block_bytes)
        again_a *= 1 if plan.pack_a else self.unfollowed(plan.a, plan.mr)
        again_b = (
            self.b_bytes * (self.blocks.total() / plan.problem.batch - s.tiles_m) * self.fetch(slab + self.block_bytes)
        )
        again_b *= 1 if plan.pack_b else self.unfollowed(plan.b, plan.nr)
        return packing, waits + again_a * (1 - HIDDEN / 2 * bool(plan.prefetch_a)) + again_b * (
            1 - HIDDEN * bool(plan.prefetch_next_b)
        )

    def writing_d(self) -> float:
        """Every iteration reads and writes all of D."""
        plan, iterations = self.plan, self.plan.schedule.iterations
        pieces = sum(count * ceil_div(rows, plan.lanes) for rows, count in self.rows.items()) * plan.problem.n
        between = (plan.tile_m * plan.tile_n + (plan.tile_m + plan.tile_n) * plan.depth) * self.element
        near = self.byte["L2"] if between > self.room["L1"] else 0
        far = self.fetch(self.footprint / plan.threads) + (iterations - 1) * self.fetch(between)
        far *= 1 - HIDDEN * bool(plan.prefetch_c) * min(plan.depth / 128, 1)
        return iterations * 2 * pieces * self.cycle + 2 * self.d_bytes * (iterations * near + far)

    @cached_property
    def balance(self) -> float:
        """The average thread's work over the busiest's."""
        plan, s = self.plan, self.plan.schedule
        even = (
            plan.problem.result_rows * plan.problem.n * plan.problem.batch / (plan.tile_m * plan.tile_n) * s.iterations
        )
        if s.mode == 0 or s.dynamic:
            threads, whole = min(plan.threads, s.workers), s.tiles - s.split_tiles
            busiest = ceil_div(whole, threads) * s.iterations
            busiest += ceil_div(s.split_tiles * s.split, threads) * s.part_length
        else:
            share = s.share_length[0] + bool(s.share_length[1])
            workers = min(s.grid, s.tiles * s.iterations if share else s.tiles)
            busiest = ceil_div(workers, plan.threads) * (
                ceil_div(s.tiles - s.shared_tiles, s.grid) * s.iterations + share
            )
        return min(even / plan.threads / busiest, 1) if plan.threads > 1 else 1.0

    def losses(self) -> dict[str, float]:
        """Microseconds of a launch."""
        plan, s, loop = self.plan, self.plan.schedule, Counter(self.loop)
        tiles = self.rows.total() * self.columns.total() * s.iterations
        elements = plan.problem.m * plan.problem.n * plan.problem.batch
        fused = Epilogue.of(plan.problem)
        operations = PASS_OPERATIONS if fused.bias or fused.scale_a or fused.activation else 0
        operations += ACTIVATION_OPERATIONS if fused.activation not in (None, "relu") else 0
        spread = {
            "writing D": self.writing_d(),
            "epilogue": operations * elements / plan.lanes * self.fma,
            "summing lanes": SUMMING_CYCLES * elements * s.iterations * self.cycle if plan.dot else 0,
            "loop overhead": (tiles * TILE_CYCLES + s.tickets * ITEM_CYCLES) * self.cycle,
        }
        looping = sum(us for name, us in loop.items() if name != "whole tiles' chain") * plan.threads * 1e3
        packing, waits = self.operands(looping + sum(spread.values()))
        spread = {"packing": packing, "memory": waits} | spread
        useful = plan.problem.flops / self.ceilings.peak_gflops / 1e3
        losses = {name: ns / plan.threads / 1e3 for name, ns in spread.items()}
        losses["loop overhead"] += loop["issue"]
        loading = loop["loads"] + loop["L2"]
        losses |= {
            USEFUL: useful,
            "loads": self.filled * loading,
            "dependency chain": loop["whole tiles' chain"],
            "edge waste": max(loop["multiplies"] - useful + loop["chain"] - loop["whole tiles' chain"], 0),
        }
        losses["edge waste"] += (1 - self.filled) * loading
        slot = plan.tile_m * plan.tile_n * self.element
        adding = s.slots * slot * 3 * (self.byte["L2"] + self.fetch(plan.workspace_bytes + self.d_bytes))
        shared = min(plan.threads, s.workers) > 1
        return losses | {
            "idle workers": sum(losses.values()) * (1 / self.balance - 1),
            "fix-up": adding / min(plan.threads, s.tiles) / 1e3,
            "launch": (CALL_NS + (POOL_NS + CLAIM_NS * s.workers if shared else 0)) / 1e3,
        }


def _overlapped(first: float, second: float) -> float:
    """Two demands at once take as long as the greater, and a little longer when they are close."""
    return (first**4 + second**4) ** 0.25
