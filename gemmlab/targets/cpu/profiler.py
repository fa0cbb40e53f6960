"""Where a CPU kernel's time goes: what the variants say, in words, and the changes that could help."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gemmlab.caching import cached_property
from gemmlab.gemm.ceilings import MEMORY, Ceilings
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu import variants
from gemmlab.kernels.cpu.plan import FORKS, Plan
from gemmlab.kernels.listing import Section
from gemmlab.kernels.tile import trace_shape
from gemmlab.search.space import Candidate
from gemmlab.targets.cpu import ceilings, heuristics
from gemmlab.targets.cpu.model import ROOM, WINDOW, CpuModel
from gemmlab.targets.profiler import (
    KERNEL,
    PARTS,
    TRACED,
    USEFUL,
    Account,
    Profiler,
    Times,
    balanced,
    every,
    is_traceable,
)
from gemmlab.text import counted, sized, times_of

# The variants from the whole kernel down, each with what it saves over the one before.
RUNGS = {
    "no fix-up": "fix-up",
    "no packing": "packing",
    "no fused epilogue": "epilogue",
    "no lane sums": "summing lanes",
    "no epilogue": "writing D",
    "no misses": "memory",
    "no loads": "loads",
    "no chains": "dependency chain",
    "empty": "multiplies",
}
OUTRUN = 1.02  # a variant that beats the peak by this factor shows that it was measured too low
PREFETCHES = ("PrefetchA", "PrefetchB", "PrefetchNextA", "PrefetchNextB", "PrefetchC")


class CpuProfiler(Profiler):
    shares_cores = True

    def __init__(self, target: Any, problem: Problem, *, runs_here: bool) -> None:
        super().__init__(target, problem)
        self.basis = "measured" if runs_here else "modelled"
        self.peak_source = "measured on this machine" if runs_here else f"typical of {target.name} cores"
        self._model = lru_cache(maxsize=None)(lambda plan: CpuModel(plan, self.ceilings))

    @cached_property
    def ceilings(self) -> Ceilings:
        if self.basis == "measured":
            return self.target.ceilings(self.problem.dtype)
        return ceilings.typical(self.target.isa, self.problem.dtype, self.target.threads)

    @property
    def peak_gflops(self) -> float:
        return self.ceilings.peak_gflops

    @property
    def device(self) -> str:
        threads = counted(self.target.threads, "thread")
        return self.target.device if self.basis == "measured" else f"a typical CPU, {self.target.name}, {threads}"

    # Measuring

    def variants(self, kernel: Any) -> dict[str, str]:
        """One that leaves out nothing more is left out itself."""
        plan, sources, previous = kernel.plan, {}, kernel.source
        if min(plan.threads, plan.schedule.workers) > 1 and is_traceable(kernel):
            sources[TRACED] = variants.write_traced(plan).text()
        for name, listing in variants.write(kernel.listing, plan).items():
            if (source := listing.text()) != previous:
                sources[name] = source
            previous = previous if name == "no edges" else source
        return sources

    def attach_trace(self, kernel: Any) -> Callable[[], tuple[np.ndarray, float]]:
        rows = np.zeros(trace_shape(kernel.schedule), np.int64)
        kernel.trace_address = rows.ctypes.data
        return lambda: (rows, 1.0)  # only ratios are used, so the counter's rate does not matter

    def learn(self, plan: Plan, times: Times) -> None:
        if (factor := self._model(plan).loop["multiplies"] / times["no chains"]) > OUTRUN:
            self.ceilings = replace(self.ceilings, peak_gflops=factor * self.peak_gflops)
            self.target.measured.correct(self.problem.dtype, self.ceilings)
            self._model.cache_clear()

    # Reasoning

    def modelled(self, candidate: Candidate) -> Times:
        return self._model(self.plan(candidate)).losses()

    def account(self, candidate: Candidate, times: Times, trace: Times) -> Account:
        if not times:
            return super().account(candidate, times, trace)
        plan = self.plan(candidate)
        model, saved = self._model(plan), _savings(times)
        loop = model.loop
        # A variant saves the busiest thread's time. The average thread has this share of that, and idles for the rest.
        busy = (trace["compute"] + trace["between"]) / trace["span"] / plan.threads if trace else model.balance
        us = {name: saving if name in ("fix-up", "launch") else busy * saving for name, saving in saved.items()}
        us["idle workers"] = times[KERNEL] - sum(us.values())

        in_loop = sum(us[name] for name in ("memory", "loads", "dependency chain", "multiplies"))
        edges = busy * (times.get("no epilogue", 0) - times["no edges"]) if "no edges" in times else 0.0
        edges = min(max(edges, 0.0), in_loop)
        parts = {"packing": us["packing"], "main loop": in_loop - edges, "edges": edges}
        parts |= {"epilogue": sum(us[name] for name in PARTS["epilogue"]), "waiting": us["idle workers"]}
        parts |= {"fix-up": us["fix-up"], "launch": us["launch"]}

        # A miss that the L2 cache serves is the price of loading much for each FMA, and no fault of the memory.
        near = model.home in ("L1", "L2") and model.block_bytes <= model.room["L2"]
        _move(us, "memory", "loads", us["memory"] if near else loop["L2"])
        # An operand that comes from afar must be fetched once, whether or not it is packed.
        packed = model.first_fetch["a"] * (plan.pack_a == 1) + model.first_fetch["b"] * plan.pack_b
        _move(us, "packing", "memory", packed / plan.threads / 1e3)
        us["edge waste"] = loop["multiplies"] - self.useful_us
        _move(us, "loads", "edge waste", (1 - model.filled) * us["loads"])
        if loop["chain"]:
            ragged = 1 - loop["whole tiles' chain"] / loop["chain"]
            _move(us, "dependency chain", "edge waste", ragged * us["dependency chain"])
        bare = busy * (times.get("no FMAs", times["empty"]) - times["empty"])
        us["loop overhead"] = min(us.pop("multiplies") - loop["multiplies"], bare)
        return Account(balanced(us | {USEFUL: self.useful_us}, times[KERNEL]), parts)

    def part_of(self, plan: Plan, path: tuple[Section, ...]) -> str:
        return variants.part_of(plan, path)

    def loss_of(self, plan: Plan, path: tuple[Section, ...]) -> str:
        if variants.part_of(plan, path) != "epilogue":
            return ""
        return "writing D" if any(section.name == "Register tile" for section in path) else "epilogue"

    def evidence(self, loss: str, candidate: Candidate) -> str:
        plan, c = self.plan(candidate), self.ceilings
        model, sums = self._model(plan), plan.height * plan.nr
        if loss == USEFUL:
            ports = counted(c.fma_ports, "FMA port")
            return f"{counted(sums, 'accumulator')} keep {ports} busy, with {self.feature('loads', candidate)}."
        if loss == "dependency chain":
            bound = sums / (c.fma_latency * c.fma_ports)
            facts = f"an FMA takes {c.fma_latency} cycles on {counted(c.fma_ports, 'port')}"
            ending = f"at most {bound:.0%} of the peak" if bound < 1 else "any delay leaves a port idle"
            if bound < 1 and model.tile_steps * sums < 16 * WINDOW:
                ending += ", except where one tile's end overlaps the next one's start"
            return f"{'One accumulator' if sums == 1 else f'{sums} accumulators'}, and {facts}: {ending}."
        if loss == "loads":
            return self._on_loads(model)
        if loss == "memory":
            return self._on_memory(model)
        if loss == "packing":
            copied = model.a_bytes * model.a_copies + model.b_bytes * model.b_copies
            return f"A launch makes {self.feature(loss, candidate)}, which moves {sized(copied)} into panels."
        if loss == "writing D":
            passes = times_of(plan.schedule.iterations)
            return f"D has {sized(model.d_bytes)} and is written {passes}, after every {plan.depth} of K."
        if loss == "epilogue":
            return f"The epilogue applies {self.problem.epilogue} to each element of D, after {self.problem.k:,} FMAs."
        if loss == "summing lanes":
            steps = counted(round(model.tile_steps), "FMA")
            return f"Each dot product's {plan.lanes} lanes must be shuffled and added up, after only {steps}."
        if loss == "launch":
            workers = counted(plan.schedule.workers, "worker")
            return (
                f"The arithmetic needs only {self.useful_us:.2g} µs, and a call that starts {workers} takes time too."
            )
        if loss == "loop overhead":
            return f"The main loop counts and branches after only {self.feature(loss, candidate)}."
        if loss == "edge waste":
            return self._on_edges(model)
        return super().evidence(loss, candidate)

    def _on_loads(self, model: CpuModel) -> str:
        plan = model.plan
        fmas, loads = counted(plan.height * plan.nr, "FMA"), model.loads(plan.mr, plan.nr)
        facts = f"The {plan.mr}×{plan.nr} register tile makes {loads:.3g} loads for {fmas}"
        size, multiplying = model.l2_bytes(plan.mr, plan.nr), model.step(plan.mr, plan.nr).multiplies
        if size * model.byte["L2"] > multiplying:
            supply = f"{size:.0f} bytes of them come from the L2 cache, at {model.cycle / model.byte['L2']:.0f} a cycle"
            return f"{facts}, and {supply}: at most {multiplying / (size * model.byte['L2']):.0%} of the peak."
        rate = model.cycle / model.byte["L1"] / plan.isa.vector_bytes
        unaligned = "" if plan.pack_a or plan.prepacked else ", or fewer of A's where they lie unaligned"
        return f"{facts}, and a core loads {rate:.1f} vectors a cycle{unaligned}."

    def _on_memory(self, model: CpuModel) -> str:
        plan, least_us = model.plan, sum(model.first_fetch.values()) / model.plan.threads / 1e3
        if least_us > self.useful_us / 2:
            source = "memory" if model.home == MEMORY else f"the {model.home} cache"
            supply = f"{source} delivers {self.ceilings.bandwidth_gbs[model.home]:.0f} GB/s"
            bound = self.useful_us / least_us
            ending = f"at most {bound:.0%} of the peak" if bound < 1 else f"that takes {least_us:,.0f} µs"
            return f"A and B have {sized(model.a_bytes + model.b_bytes)}, and {supply}: {ending}."
        block = plan.block_m * plan.depth * plan.element
        sizes = f"A block of A has {sized(block)} and the L2 cache {sized(model.room['L2'] / ROOM)}"
        if block > model.room["L2"]:
            return f"{sizes}, so every {counted(plan.nr, 'column')} of D fetch the block from further away."
        if not plan.pack_a and not plan.a.along_k and model.unfollowed(plan.a, plan.mr) > 1:
            crowded = ", and so crowd a few of the cache's sets" if model.block_bytes > model.room["L2"] else ""
            runs = f"runs of {sized(plan.mr * plan.element)} that lie {sized(plan.a.k)} apart"
            return f"A is read in place, in {runs}{crowded}."
        passes = times_of(model.blocks.total() // self.problem.batch)
        return f"{sizes}, and B's {sized(model.b_bytes)} are read {passes}."

    def _on_edges(self, model: CpuModel) -> str:
        plan, used = model.plan, model.filled
        if model.loop["multiplies"] - self.useful_us >= model.loop["chain"] - model.loop["whole tiles' chain"]:
            length = (
                f"An iteration has {plan.depth} of K"
                if plan.dot
                else f"D has {counted(self.problem.result_rows, 'row')}"
            )
            return f"{length} and a vector {plan.lanes} lanes, so some lanes are idle: at most {used:.0%} of the peak."
        rows, columns = min(model.rows), min(model.columns)
        sums = counted(model.vectors(rows) * columns, "accumulator")
        return f"Register tiles of {plan.mr}×{plan.nr} leave ragged ones as small as {rows}×{columns}, with {sums}."

    def feature(self, loss: str, candidate: Candidate) -> str:
        plan = self.plan(candidate)
        model, sums = self._model(plan), plan.height * plan.nr
        if loss == "dependency chain":
            return counted(sums, "accumulator")
        if loss == "loads":
            return f"{model.loads(plan.mr, plan.nr) / sums:.2g} loads for each FMA"
        if loss == "packing":
            counts = {"A": model.a_copies, "B": model.b_copies}
            copies = [
                f"{count:,} {'copy' if count == 1 else 'copies'} of {name}" for name, count in counts.items() if count
            ]
            return " and ".join(copies) or "no copies"
        if loss == "memory":
            size = sized(plan.block_m * plan.depth * plan.element)
            return f"{'a packed' if plan.pack_a or plan.prepacked else 'an unpacked'} block of A of {size}"
        if loss == "summing lanes" and not plan.dot:
            return "outer products"
        if loss == "summing lanes":
            return f"dot products of {counted(round(model.tile_steps), 'vector')}"
        if loss == "edge waste":
            return f"{1 - model.filled:.0%} of the lanes idle"
        if loss == "writing D":
            return f"{plan.schedule.iterations:,} {'pass' if plan.schedule.iterations == 1 else 'passes'} over D"
        if loss == "loop overhead":
            return f"{counted(sums * plan.unroll, 'FMA')} in a trip"
        return super().feature(loss, candidate)

    def features(self, loss: str, candidate: Candidate) -> tuple[str, ...]:
        plan = self.plan(candidate)
        model, sums = self._model(plan), plan.height * plan.nr
        further = {
            "dependency chain": f"chains of {counted(round(model.tile_steps), 'dependent FMA')}",
            "loads": f"{model.l2_bytes(plan.mr, plan.nr) / sums:.2g} bytes from the L2 cache for each FMA",
            "memory": f"{counted(model.blocks.total() // self.problem.batch, 'reading')} of B",
            "writing D": f"tiles of D of {sized(plan.tile_m * plan.tile_n * plan.element)}",
            "edge waste": f"register tiles of {plan.mr}×{plan.nr}",
            "packing": f"packed blocks of A of {sized(plan.block_m * plan.depth * plan.element)}" * bool(plan.pack_a),
        }
        readings = f"{counted(model.columns.total(), 'reading')} of A" if loss in ("loads", "memory") else ""
        return self.feature(loss, candidate), further.get(loss, ""), readings

    def remedies(self, candidate: Candidate) -> Iterator[Iterable[Candidate]]:
        plan, isa, p = self.plan(candidate), self.target.isa, self.problem
        values = {name: fork.values for name, fork in FORKS.items()} | heuristics.values(isa, [p], plan.threads)
        tiles = every(values, "ThreadTile0", "ThreadTile1")
        yield tiles
        # Vectors along the other axis need each operand to be contiguous that way, or else packed.
        turned = {"VectorAxis": "M" if plan.dot else "K"}
        yield (turned | packing | tile for packing in ({}, {"PackA": 1}, {"PackA": 1, "PackB": 1}) for tile in tiles)
        yield [*every(values, "DepthU"), *every(values, "BlockM"), *every(values, "DepthU", "BlockM")]
        yield every(values, "PackA", "PackB")
        yield every(values, "Unroll")
        yield [*(change for name in PREFETCHES for change in every(values, name)), dict.fromkeys(PREFETCHES, 0)]
        whole = {"MacroTile0": 0, "MacroTile1": 0, "StreamK": 0, "GlobalSplitU": 1}
        shares = [whole | share for share in heuristics.shares_of(p, plan.threads)]
        yield [*every(values, "MacroTile0"), *every(values, "MacroTile1"), whole, *shares]
        yield [*every(values, "GlobalSplitU"), *every(values, "StreamK"), {"StreamKSplit": 1}]


def _savings(times: Times) -> dict[str, float]:
    """What each variant saves. Noise can make one slower than the one before it, which then saves nothing."""
    saved, left = {}, times[KERNEL]
    for name, loss in RUNGS.items():
        now = min(times.get(name, left), left)
        saved[loss], left = left - now, now
    return saved | {"launch": left}


def _move(us: dict[str, float], source: str, to: str, most: float) -> None:
    amount = min(us[source], max(most, 0.0))
    us[source] -= amount
    us[to] += amount
