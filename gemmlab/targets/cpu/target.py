"""The host's CPU, or one of its instruction sets by name."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gemmlab import host
from gemmlab.checks import checked_counts
from gemmlab.errors import InputError, UnsupportedError, unknown
from gemmlab.gemm.ceilings import Ceilings
from gemmlab.gemm.data_sheets import CLOCK_HEADROOM
from gemmlab.gemm.device import Device
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem
from gemmlab.host import cpu_name, permitted_cores, widest_isa
from gemmlab.kernels.cpu.plan import FORKS, MACOS, RULES, SYSTEMS, VECTOR_TYPES, WINDOWS, Isa, Plan
from gemmlab.search.space import Candidate
from gemmlab.targets.arrays import host_view
from gemmlab.targets.base import Job, Measurement, Target
from gemmlab.targets.cpu import heuristics
from gemmlab.targets.cpu.assemble import ISAS, default_system, host_system
from gemmlab.targets.cpu.ceilings import HostCeilings, measure_ceilings, typical
from gemmlab.targets.cpu.export import build_advice, c_library
from gemmlab.targets.cpu.harness import CpuHarness, bytes_needed
from gemmlab.targets.cpu.kernel import SCALES_AND_BETA, CpuKernel
from gemmlab.targets.cpu.model import CpuModel
from gemmlab.targets.cpu.panels import packed
from gemmlab.targets.cpu.profiler import CpuProfiler
from gemmlab.targets.export import Export, ExportedKernel
from gemmlab.targets.isolated import IsolatedTarget, require_memory

MAX_THREADS = 1024
# No core has more FMA units of each width, or a faster clock, than these.
MOST_FMA_PORTS = {"avx512": 2, "avx2": 2, "neon": 6}
TOP_GIGAHERTZ = {"x86_64": 6.5, "aarch64": 5.5}


def create(
    name: str,
    *,
    threads: int | None = None,
    cores: Iterable[int] = (),
    timeout: float | None = None,
    system: str | None = None,
) -> "CpuTarget":
    if name == "cpu":
        name = widest_isa() or ""
        if not name:
            raise UnsupportedError(
                f"This CPU ({cpu_name()}) has neither AVX-512 nor AVX2 with FMA nor NEON, so no kernel can run on it. "
                "gl.target('avx2') still writes kernels to read."
            )
    cores = checked_counts("cores", cores, least=0)
    (threads,) = checked_counts("threads", [len(cores) or permitted_cores() if threads is None else threads])
    if threads > MAX_THREADS:
        raise InputError(f"threads is limited to {MAX_THREADS}, got {threads}.")
    if system is not None and (not isinstance(system, str) or system not in SYSTEMS):
        raise InputError(unknown("system", system, SYSTEMS))
    isa = ISAS[name]._replace(system=SYSTEMS[system] if system else default_system(ISAS[name]))
    if isa.system == WINDOWS and isa.machine != "x86_64":
        raise UnsupportedError(f"For Windows, kernels are written in avx2 and avx512, but not in {name}.")
    return CpuTarget(isa, threads, cores, timeout)


def options_for(name: str, device: str, threads: int | None) -> dict[str, Any]:
    if device in ("", cpu_name()):
        return {"threads": threads}
    return {"threads": threads, "system": "macos" if device.startswith("Apple") else "linux"}


class CpuTarget(IsolatedTarget):
    forks, rules, dtypes = FORKS, RULES, VECTOR_TYPES
    drifts = takes_any_n = exports_any_n = packs = True
    tensor_device = "cpu"
    slowest_gflops = 1.0

    def __init__(self, isa: Isa, threads: int, cores: tuple[int, ...], timeout: float | None) -> None:
        super().__init__(timeout)
        self.name, self.isa, self.threads, self.cores = isa.name, isa, threads, cores
        self.measured = HostCeilings(self)

    @property
    def device(self) -> str:
        return f"{cpu_name()}, {self.isa.name}, {self.threads} {'thread' if self.threads == 1 else 'threads'}"

    @property
    def triple(self) -> str:
        """What an assembler calls the platform that the kernels are written for."""
        return self.isa.triple

    def recipe(self) -> dict[str, Any]:
        options: dict[str, Any] = {"threads": self.threads, "cores": list(self.cores), "timeout": self.timeout}
        options["system"] = self.isa.system.name if self.isa.system != default_system(self.isa) else None
        return {"name": self.name} | {name: value for name, value in options.items() if value}

    def describe(self) -> dict[str, Any]:
        return Device.host(cores=self.cores).to_dict()

    def plan(self, problem: Problem, values: Mapping[str, Any]) -> Plan:
        return Plan.of(self.isa, problem, values, self.threads)

    def new_kernel(self, problem: Problem, values: Candidate, plan: Plan, source: str | None) -> CpuKernel:
        return CpuKernel(values, plan, source, self.cores, self.require_device)

    def values(self, problems: Sequence[Problem]) -> Mapping[str, Sequence[Any]]:
        return heuristics.values(self.isa, problems, self.threads)

    def starts(self, problem: Problem) -> list[Candidate]:
        suggested = self.distinct(problem, heuristics.suggest(self.isa, problem, self.threads))
        return suggested or self.distinct(problem, heuristics.LAST_RESORTS)

    def predicted_us(self, plan: Plan, candidate: Candidate) -> float:
        """With typical ceilings, so that a library's choice waits for no measurement and is the same every time."""
        return sum(CpuModel(plan, typical(self.isa, plan.problem.dtype, self.threads)).losses().values())

    def pack(self, problem: Problem, a: Any) -> np.ndarray:
        """The m×k matrix A as the kernels of a problem with the feature `packed_a` read it."""
        return packed(self.isa, problem, host_view("a", a))

    def least_reach(self, problem: Problem) -> str | None:
        sentences = [self.rejections(problem, each).get("displacement") for each in heuristics.LAST_RESORTS]
        return sentences[0] if all(sentences) else None

    def ceiling_gflops(self, problem: Problem, *, device: str | None = None) -> float | None:
        if problem.dtype not in self.dtypes:
            return None
        gigahertz = TOP_GIGAHERTZ[self.isa.machine]
        if device == self.device and (top := host.host().top_gigahertz):
            gigahertz = min(gigahertz, CLOCK_HEADROOM * top)
        lanes = self.isa.vector_bytes // DTYPES[problem.dtype].bytes
        return self.threads * MOST_FMA_PORTS[self.name] * 2 * lanes * gigahertz

    def require_writable(self, problem: Problem) -> None:
        super().require_writable(problem)
        if problem.beta and Epilogue.of(problem).scale_a:
            raise UnsupportedError(f"Target {self.name!r} cannot solve {problem}: {SCALES_AND_BETA}")

    def ceilings(self, dtype: str = "f32", *, again: bool = False) -> Ceilings | None:
        problem = Problem(1, 1, 1, dtype=dtype)
        self.require_writable(problem)
        return self.measured.get(problem.dtype, again=again) if self._runs_here() else None

    def run_probes(self, dtype: str) -> Measurement:
        return self._run("probe", [Job(Problem(1, 1, 1, dtype=dtype), {})])[0]

    def probe(self, dtype: str) -> Measurement:
        measured, disturbed = measure_ceilings(self.isa, dtype, self.threads, self.cores)
        return Measurement("ok", disturbed=disturbed, readings=asdict(measured))

    def profiler(self, problem: Problem) -> CpuProfiler:
        return CpuProfiler(self, problem, runs_here=self._runs_here())

    def _runs_here(self) -> bool:
        return self.isa.runs_here and self.isa.system == host_system()

    def require(self, problem: Problem) -> None:
        self.require_writable(problem)
        require_memory(problem, bytes_needed(problem), host.host().memory_bytes, "this machine")

    def require_device(self) -> None:
        if missing := sorted(self.isa.features - host.host().features):
            raise UnsupportedError(
                f"This CPU ({cpu_name()}) lacks {', '.join(missing)}, so {self.name} kernels can be read here "
                "but not run. gl.target('cpu') picks an instruction set that it has."
            )
        if not (system := host_system()):
            raise UnsupportedError(
                "CPU kernels run on Linux, on macOS, and on Windows in a Python for x86-64. Here they can be read."
            )
        if self.isa.system != system:
            raise UnsupportedError(
                f"These kernels are written for {self.isa.system.name}, so on {system.name} they can be read "
                "but not run. Leave system= out to write for this machine."
            )
        if self.cores and system == MACOS:
            raise UnsupportedError("macOS cannot pin a thread to a core. Give threads= in place of cores=.")
        allowed = host.host().cores | host.host().affinity()
        if missing_cores := sorted(set(self.cores) - allowed):
            raise UnsupportedError(f"Cannot pin to cores {missing_cores}: this process has {sorted(allowed)}.")

    def export(self, exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
        return c_library(exported, prefix, self.isa, self.threads, CpuTarget(self.isa, 1, (), None))

    def export_advice(self, paths: Sequence[Path]) -> str:
        return build_advice(paths)

    def fallbacks(self, spec: Mapping[str, Any], *, tuned_here: bool) -> list[dict[str, Any]]:
        """Another machine may lack the cores, the system, that many threads and, last of all, the instruction set."""
        portable = {name: value for name, value in spec.items() if name not in ("cores", "system")}
        if "threads" not in spec:
            return [dict(spec), portable]
        fitted = portable | {"threads": min(self.threads, permitted_cores())}
        elsewhere = [fitted, fitted | {"name": "cpu"}]
        return [dict(spec), portable, *elsewhere] if tuned_here else elsewhere

    def inherited_options(self, other: Target) -> dict[str, Any]:
        return {"threads": other.threads} if isinstance(other, CpuTarget) else {}

    def measure_on_operands(self, job: Job) -> Measurement:
        with self._turn:
            self.close()  # the idle threads of earlier jobs must not share the cores with the timing
            try:
                return self._run("measure_on_operands", [job])[0]
            finally:
                self.close()  # its harness no longer holds the operands that it checks other kernels on

    def enter_worker(self) -> None:
        # Making a large problem's operands and its float64 product takes as long as measuring several candidates.
        self.kept_bytes = host.host().memory_bytes // 4
        if self.cores:
            host.pin_thread(self.cores[0])

    def harness(self, problem: Problem) -> CpuHarness:
        return CpuHarness(problem, self.threads)
