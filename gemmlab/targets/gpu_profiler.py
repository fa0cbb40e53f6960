"""What the GPU families' profilers share: from a model's demands, or from time stamps, to losses."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from gemmlab.gemm.device import Device
from gemmlab.gemm.operands import matrices
from gemmlab.kernels.listing import Section
from gemmlab.search.space import Candidate
from gemmlab.targets.profiler import KERNEL, TRACED, UNEXPLAINED, USEFUL, Account, Profiler, Times, balanced
from gemmlab.text import counted, sized

OVERLAP = 3  # the norm by which the models combine what overlaps
TRUST = 2.0  # stalls of up to this many times what the model expects are put down to the causes that it knows
BEHIND_MEMORY = ("idle workers", "edge waste", "loads", "dependency chain", UNEXPLAINED)


class Demands(NamedTuple):
    """A model's microseconds for the busiest processor."""

    loop: float
    matrix: float  # its matrix instructions alone
    rivals: Times  # by loss: what else the main loop would take, if that were all
    store: float
    epilogue: float  # the arithmetic of a fused one
    fix_up: float
    launch: float
    balance: float  # the average processor's work over the busiest's


class GpuProfiler(Profiler):
    spec: Device
    sections: ClassVar[Mapping[str, str]]  # the part that each name of a section stands for

    @abstractmethod
    def demands(self, candidate: Candidate) -> Demands: ...

    @property
    def peak_gflops(self) -> float:
        return self.spec.peak(self.problem.dtype) or math.nan

    @property
    def moved_bytes(self) -> int:
        return sum(math.prod(matrix.shape) * matrix.dtype.bytes for matrix in matrices(self.problem))

    @property
    def memory_us(self) -> float:
        return self.moved_bytes / (self.spec.bandwidth_gbs or math.inf) / 1e3

    def padded_us(self, candidate: Candidate) -> float:
        """The arithmetic of whole tiles, at the peak."""
        return self.useful_us / (1 - self.plan(candidate).edge_waste()[0])

    def modelled(self, candidate: Candidate) -> Times:
        d = self.demands(candidate)
        losses = self._in_loop(candidate, d, d.loop * d.balance, math.inf)
        losses["idle workers"] += (d.loop + d.store + d.epilogue) * (1 - d.balance)
        losses |= {"writing D": d.store * d.balance, "epilogue": d.epilogue * d.balance}
        return self._behind_memory(losses | {"fix-up": d.fix_up, "launch": d.launch})

    def account(self, candidate: Candidate, times: Times, trace: Times) -> Account:
        if not trace:
            return super().account(candidate, times, trace)
        plan, traced_us = self.plan(candidate), max(times[TRACED], trace["span"])
        # The stamps are summed over the processors, and come from a build that took a little longer.
        scale, share = times[KERNEL] / traced_us, plan.ranks / (self.spec.compute_units or 1)
        sums = {name: us for name, us in trace.items() if name not in ("span", "tail")}
        us = {name: scale * min(share, trace["span"] / sum(sums.values())) * total for name, total in sums.items()}
        idle = scale * trace["span"] - sum(us.values())
        launch = scale * (traced_us - trace["span"]) + us["between"]
        parts = {"main loop": us["compute"], "epilogue": us["store"], "fix-up": us["save"] + us["add"]}
        parts |= {"waiting": idle + us["wait"], "launch": launch}
        d = self.demands(candidate)
        losses, fused = self._in_loop(candidate, d, us["compute"], TRUST), d.epilogue / (d.store + d.epilogue)
        # Those that idle while a few others finish their fix-ups are waiting for the fix-up too.
        fix_up = parts["fix-up"] + us["wait"]
        held_up = min(max(scale * trace["tail"] - fix_up, 0), idle)
        losses["idle workers"] += idle - held_up
        losses |= {"writing D": (1 - fused) * us["store"], "epilogue": fused * us["store"]}
        losses |= {"fix-up": fix_up + held_up, "launch": launch}
        modelled = "loads", "memory", "dependency chain", *(("writing D", "epilogue") if fused else ())
        return Account(self._behind_memory(balanced(losses, times[KERNEL])), parts, modelled)

    def _in_loop(self, candidate: Candidate, d: Demands, loop_us: float, trust: float) -> dict[str, float]:
        """Divide the average processor's main loop. Its stalls go to each rival by what that one would add alone."""
        padded = self.padded_us(candidate)
        alone = {name: (d.matrix**OVERLAP + us**OVERLAP) ** (1 / OVERLAP) - d.matrix for name, us in d.rivals.items()}
        expected = max(d.loop - d.matrix, 0) * d.balance
        stalls = max(loop_us - padded, 0)
        known = min(stalls * expected / max(d.loop * d.balance - padded, expected, 1e-9), trust * expected or 0.0)
        losses = {name: known * us / (sum(alone.values()) or 1) for name, us in alone.items()}
        losses |= {USEFUL: self.useful_us, "edge waste": padded - self.useful_us, UNEXPLAINED: stalls - known}
        return {"idle workers": 0.0, "memory": 0.0} | losses

    def _behind_memory(self, losses: dict[str, float]) -> dict[str, float]:
        """Idle multipliers cost nothing while the operands could not have arrived any sooner."""
        hidden = sum(losses.get(name, 0.0) for name in BEHIND_MEMORY)
        owed = min(self.memory_us - losses[USEFUL] - losses["memory"] - losses["writing D"], hidden)
        if owed <= 0:
            return losses
        kept = {name: losses.get(name, 0.0) * (1 - owed / hidden) for name in BEHIND_MEMORY}
        return losses | kept | {"memory": losses["memory"] + owed}

    def part_of(self, plan: Any, path: tuple[Section, ...]) -> str:
        return next((self.sections[section.name] for section in path if section.name in self.sections), "")

    def loss_of(self, plan: Any, path: tuple[Section, ...]) -> str:
        return "epilogue" if any(section.name == "Epilogue" for section in path) else ""

    def evidence(self, loss: str, candidate: Candidate) -> str:
        plan = self.plan(candidate)
        if loss == USEFUL:
            return f"Tiles of {plan.tile[0]}×{plan.tile[1]} have {self.feature('loads', candidate)}."
        if loss == "memory":
            supply = (
                f"The matrices have {sized(self.moved_bytes)}, and memory delivers {self.spec.bandwidth_gbs:,.0f} GB/s"
            )
            if self.memory_us > self.useful_us:
                return f"{supply}: at most {self.useful_us / self.memory_us:.0%} of the peak."
            return f"{supply}: {self.memory_us:,.3g} µs if each is fetched once, and tiles that run apart fetch again."
        if loss == "writing D":
            depth = plan.schedule.part_length if plan.schedule.mode == 0 else plan.schedule.iterations
            return f"A tile of {plan.tile[0]}×{plan.tile[1]} is stored after {counted(depth, 'iteration')} along K."
        if loss == "epilogue":
            return f"The epilogue applies {self.problem.epilogue} to each element of D, while the matrix units wait."
        if loss == "launch":
            workers = counted(plan.schedule.workers, "worker")
            return f"The arithmetic needs {self.useful_us:,.3g} µs, and starting {workers} takes time too."
        if loss == UNEXPLAINED:
            return "The main loop stalls for longer than the model expects. The clock may be low, or the L2 cache miss."
        return super().evidence(loss, candidate)

    def feature(self, loss: str, candidate: Candidate) -> str:
        plan = self.plan(candidate)
        rows, columns = plan.tile
        if loss in ("loads", "memory"):
            return f"{rows * columns / (rows + columns):.3g} multiply-adds for each element that is loaded"
        if loss == "writing D":
            return f"{counted(plan.schedule.tiles, 'tile')} to store"
        return super().feature(loss, candidate)
