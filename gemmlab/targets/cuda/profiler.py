"""Where an NVIDIA kernel's time goes. A traced build stamps its phases, and the model divides the stalls."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gemmlab.gemm.device import Device, recognise
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.tile import trace_shape
from gemmlab.search.space import Candidate
from gemmlab.targets.cuda import driver, model
from gemmlab.targets.cuda.memory import Buffer
from gemmlab.targets.gpu_profiler import Demands, GpuProfiler
from gemmlab.targets.profiler import TRACED, every, is_traceable
from gemmlab.text import counted, sized

NOMINAL = {"sm_90a": "H100", "sm_80": "A100"}
TICKS_PER_US = 1000
TILE = ("MacroTile0", "MacroTile1", "SourceSwap", "Consumers", "Warps0", "Warps1")
SCHEDULE = ("StreamK", "StreamKFullTiles", "GlobalSplitU", "FixUp", "ClusterM", "ClusterN")


class CudaProfiler(GpuProfiler):
    sections: ClassVar = {
        "Fix-up": "fix-up",
        "Epilogue": "epilogue",
        **dict.fromkeys(("Main loop", "Load loop", "Fill the stages"), "main loop"),
        **dict.fromkeys(("Set-up", "Who am I"), "launch"),
    }

    def __init__(self, target: Any, problem: Problem) -> None:
        super().__init__(target, problem)
        self.basis = "measured" if target.card else "modelled"
        known = recognise(target.card.name) if target.card else None
        part = known if known and known.peak(problem.dtype) else Device.named(NOMINAL[target.name])
        units = target.card.multiprocessors if target.card else target.gpu.multiprocessors
        share = units / (part.compute_units or units)
        peaks = {dtype: rate * share for dtype, rate in part.peak_gflops.items()}
        self.spec = replace(part, compute_units=units, peak_gflops=peaks)
        self.peak_source = f"that of the {part.name}'s data sheet"
        if share != 1 or (target.card and part is not known):
            self.peak_source = f"assumed: the {part.name}'s data sheet, scaled to {units} multiprocessors"

    @property
    def device(self) -> str:
        return self.target.device if self.target.card else f"{self.spec.name}, {self.target.name}"

    def variants(self, kernel: Any) -> dict[str, str]:
        return {TRACED: kernel.write(traced=True).text()} if is_traceable(kernel) else {}

    def attach_trace(self, kernel: Any) -> Callable[[], tuple[np.ndarray, float]]:
        rows = np.zeros(trace_shape(kernel.schedule), np.int64)
        buffer = Buffer(rows.nbytes)
        driver.call("cuMemcpyHtoD", buffer.address, rows.ctypes.data, rows.nbytes)
        driver.call("cuCtxSynchronize")
        kernel.launcher(self.target.ordinal).trace_address = buffer.address

        def read() -> tuple[np.ndarray, float]:
            driver.call("cuMemcpyDtoH", rows.ctypes.data, buffer.address, rows.nbytes)
            return rows, TICKS_PER_US

        return read

    def demands(self, candidate: Candidate) -> Demands:
        plan = self.plan(candidate)
        terms, each, iterations = model.terms(plan), model.iteration(plan), model.busiest(plan)[0]
        crowded = plan.layout.warps * plan.occupancy >= 4
        rivals = {
            "loads": iterations * max(each["reading"], each["fetching"]),
            "dependency chain": iterations * max(each["stalling"], each["stage"]),
            "idle workers": 0.0 if crowded else iterations * each["arithmetic"],
            "memory": self.memory_us,
        }
        even = plan.schedule.tiles * plan.schedule.iterations * plan.ranks / plan.gpu.multiprocessors
        return Demands(
            terms["main loop"],
            iterations * each["arithmetic"] * min(plan.layout.warps * plan.occupancy / 4, 1),
            rivals,
            terms["store"],
            terms["activation"],
            terms["fix-up"],
            terms["launch"] + terms["refills"],
            min(even / iterations, 1),
        )

    def evidence(self, loss: str, candidate: Candidate) -> str:
        plan = self.plan(candidate)
        each = model.iteration(plan)
        if loss == "loads":
            route = "read from shared memory" if each["reading"] > each["fetching"] else "fetch through the L2 cache"
            longer = max(each["reading"], each["fetching"]) / each["arithmetic"]
            tile = f"A tile of {plan.tile[0]}×{plan.tile[1]} has {self.feature(loss, candidate)}"
            return f"{tile}, so its operands take {longer:.1f} times as long to {route} as to multiply."
        if loss == "dependency chain" and each["stage"] > each["stalling"]:
            return (
                f"A stage holds {plan.depth} of K and is multiplied in {each['arithmetic']:.2g} µs, but waiting for it "
                f"and releasing it take about {model.STAGE_US} µs."
            )
        if loss == "dependency chain":
            stage = f"{counted(plan.stages, 'stage')} of {sized(plan.stage_bytes)}"
            cover = (plan.stages - 1) * each["arithmetic"]
            return (
                f"With {stage}, loads run {cover:.2g} µs ahead, and a trip to memory takes about {model.LATENCY_US} µs."
            )
        return super().evidence(loss, candidate)

    def feature(self, loss: str, candidate: Candidate) -> str:
        if loss == "dependency chain":
            plan = self.plan(candidate)
            return f"{plan.stages} stages of {plan.depth} along K"
        return super().feature(loss, candidate)

    def remedies(self, candidate: Candidate) -> Iterator[Iterable[Candidate]]:
        forks = self.target.forks
        usual = {name: fork.values for name, fork in forks.items()}
        values = usual | self.target.values([self.problem])
        # Another tile may leave no room for the stages as they are, or be too many workers to wait for each other.
        room = {name: forks[name].default for name in ("Stages", "DepthU", "StreamKGrid")}
        whole = {"StreamK": 0, "GlobalSplitU": 1}
        fitting = self.target.starts(self.problem)
        tiles = [{name: start[name] for name in TILE if name in forks} for start in fitting]
        yield [tile | room for tile in [*tiles, *every(usual, *(name for name in TILE[:4] if name in forks))]]
        yield [{name: start[name] for name in (*TILE, *SCHEDULE) if name in forks} | room for start in fitting]
        yield every(values, "Stages", "DepthU")
        splits = every(values, "GlobalSplitU", "FixUp")
        streams = every(values, "StreamK", "StreamKFullTiles")
        yield [
            whole,
            *(whole | split for split in splits),
            *({"StreamKGrid": 0, "StreamKSplit": 1} | each for each in streams),
        ]
        for names in (
            ("ClusterM", "ClusterN"),
            ("Epilogue",),
            ("DependentLaunch",),
            ("EdgeLoads",),
            ("Warps0", "Warps1"),
        ):
            if names[0] in forks:
                yield every(values, *names)
