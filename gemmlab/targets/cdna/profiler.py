"""Where a CDNA kernel's time goes, by the model. With a GPU its whole time is measured, and the model divides it."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div
from gemmlab.search.space import Candidate
from gemmlab.targets.cdna.model import FITTED, SIMDS
from gemmlab.targets.gpu_profiler import Demands, GpuProfiler
from gemmlab.targets.profiler import every
from gemmlab.text import counted

GROUPS = (
    ("MatrixInstruction",),
    ("DepthU", "PrefetchGlobalRead", "1LDSBuffer"),
    ("PrefetchLocalRead",),
    ("GlobalReadVectorWidthA", "GlobalReadVectorWidthB"),
    ("LdsPadA", "LdsPadB"),
    ("StreamK", "GlobalSplitU"),
    ("WorkGroupMapping",),
)


class CdnaProfiler(GpuProfiler):
    sections: ClassVar = {
        "Fix-up": "fix-up",
        **dict.fromkeys(("Global write", "Epilogue"), "epilogue"),
        **dict.fromkeys(("Prefetch", "Main loop", "No-load loop", "Tail loop"), "main loop"),
        "Entry": "launch",
    }

    def __init__(self, target: Any, problem: Problem, modelled: Any) -> None:
        """`modelled` is the target whose model describes `target`: itself, unless that is a GPU."""
        super().__init__(target, problem)
        self.basis, self.spec, self._terms = target.basis, modelled.part.device, modelled.terms
        self.peak_source = f"that of the {self.spec.name}'s data sheet"

    def demands(self, candidate: Candidate) -> Demands:
        terms, plan = self._terms(self.problem, candidate), self.plan(candidate)
        matrix = min(self.padded_us(candidate) / terms["quantisation"], terms["matrix_us"])
        resident = min(terms["occupancy"], ceil_div(plan.schedule.workers, plan.units))
        # With fewer waves than matrix cores, the same products take longer.
        underfilled = min(matrix * max(SIMDS / (plan.waves * resident), 1), terms["matrix_us"])
        rivals = {
            # The matrix cores also wait for some of the reads from LDS.
            "loads": max(terms["lds_us"], terms["fetch_us"], (terms["matrix_us"] ** 3 - underfilled**3) ** (1 / 3)),
            "dependency chain": terms["latency_us"],
            "idle workers": underfilled if underfilled > matrix else 0.0,
            "memory": terms["memory_us"],
        }
        serial = terms["store_us"], terms["epilogue_us"], terms["fix_up_us"], terms["launch_us"]
        return Demands(terms["loop_us"], matrix, rivals, *serial, min(terms["quantisation"], 1))

    def evidence(self, loss: str, candidate: Candidate) -> str:
        plan, terms = self.plan(candidate), self._terms(self.problem, candidate)
        if loss == "loads":
            route = "pass through LDS" if terms["lds_us"] > terms["fetch_us"] else "fetch through the caches"
            longer = max(terms["lds_us"], terms["fetch_us"]) / self.demands(candidate).matrix
            tile = f"A tile of {plan.tile[0]}×{plan.tile[1]} has {self.feature(loss, candidate)}"
            return f"{tile}, and its operands take {longer:.1f} times as long to {route} as to multiply."
        if loss == "dependency chain":
            hiding = f"{self.feature(loss, candidate)} and {counted(int(terms['occupancy']), 'workgroup')}"
            wait = f"Each iteration waits about {FITTED.latency:.0f} cycles for its operands"
            return f"{wait}, with {hiding} on a compute unit to hide that."
        if loss == "idle workers" and plan.waves < SIMDS:
            waves = f"each has {counted(plan.waves, 'wave')} for {SIMDS} matrix cores"
            return f"{super().evidence(loss, candidate).removesuffix('.')}, and {waves}."
        return super().evidence(loss, candidate)

    def feature(self, loss: str, candidate: Candidate) -> str:
        if loss == "dependency chain":
            plan = self.plan(candidate)
            return f"{plan.global_prefetch * plan.a.depth} of K loaded ahead"
        return super().feature(loss, candidate)

    def remedies(self, candidate: Candidate) -> Iterator[Iterable[Candidate]]:
        values = {name: fork.values for name, fork in self.target.forks.items()} | self.target.values([self.problem])
        yield from (every(values, *names) for names in GROUPS)
        # Another tile may not suit the depth and the widths as they are.
        automatic = dict.fromkeys((*GROUPS[3], *GROUPS[4]), -1)
        yield (automatic | tile for tile in every(values, "MatrixInstruction", "DepthU"))
