"""The interface of a target, which scores candidates: a device, a model, a recorded table or a user's function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.ceilings import Ceilings
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import Fork
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.targets.export import Export, ExportedKernel
from gemmlab.targets.profiler import Profiler

if TYPE_CHECKING:
    from gemmlab.formats.tensile.config import Search


@dataclass(frozen=True)
class Job:
    """One candidate to score on one problem."""

    problem: Problem
    candidate: Candidate
    best_us: float | None = None  # the time to beat; a clearly slower candidate is cut short
    source: str | None = None  # a user's edit of this candidate's listing, run in its place
    operands: Mapping[str, Any] | None = None  # a workload's `files`, `input_data` and `tolerance` for the problem
    planned_n: int | None = None  # for a kernel that takes n at launch, the n that its tiles were chosen for
    variant: str = ""  # the name of the profiler's variant that `source` is. It is timed without being checked.


@dataclass(frozen=True)
class Measurement:
    """One row's worth of result. `gflops` and `us` are set only where `status` is ok."""

    status: str
    gflops: float | None = None
    us: float | None = None
    spread: float | None = None
    costs: Mapping[str, float] = field(default_factory=dict)
    note: str = ""
    estimate_us: float | None = None  # `us`, corrected for interruptions and drift. It ranks, and is never shown.
    stalled: float | None = None  # the share of the timing for which other programs had the cores
    disturbed: bool = False  # whether the timing stayed interrupted or unsteady, though it was tried again
    readings: Mapping[str, Any] = field(default_factory=dict)  # further columns, for a job with its own operands
    listing_file: str | None = None  # the path of the assembly that another tool wrote for it


class Target(ABC):
    """A device, a model, a recorded table or a user's function. Only `device` and `measure` are required."""

    name: str
    basis = "measured"
    measures = True  # false where a config is opened only to be edited
    noisy = False  # whether confirming a finalist can give another result than its first measurement did
    batch = 1  # this many candidates take little longer to score together than one does
    whole_generations = False  # whether it must be given a generation's jobs all at once
    default_budget: int | None = None  # takes the place of the default time limit, where that would measure nothing
    writes_kernels = False  # whether it generates its kernels, so that they have plans and listings to read and edit
    exports_any_n = False  # whether its export can choose among kernels that take n at launch
    autotunes = False  # whether a library times its kernels for untuned values of n, as it warms up
    tensor_device: str | None = None  # the type of PyTorch device whose tensors its kernels use where they lie
    forks: Mapping[str, Fork] = MappingProxyType({})  # the declarations of a kernel writer's parameters

    @property
    @abstractmethod
    def device(self) -> str:
        """The label in the `device` column. Scores with different labels are never ranked together."""

    @property
    def default_dtype(self) -> str:
        """The type of a size that names none."""
        return "f32"

    @abstractmethod
    def measure(self, jobs: Sequence[Job]) -> Iterator[Measurement]:
        """Yield a measurement per job, in order, as each finishes. A bad candidate is a status, never an exception.

        A fault of the machine is a MachineError.
        """

    def measure_generation(self, jobs: Sequence[Job], halt: Callable[[], bool]) -> Iterator[tuple[int, Measurement]]:
        """With `whole_generations`: each job's position and measurement, in any order, until `halt` is true."""
        return enumerate(self.measure(jobs))

    def confirm(self, jobs: Sequence[Job]) -> list[Measurement]:
        """Time the finalists of one problem again, alternating between them where the target can."""
        return list(self.measure(jobs))

    def measure_on_operands(self, job: Job) -> Measurement:
        """Check a kernel as `measure` does, then check and time it on the job's own operands."""
        raise UnsupportedError(f"Target {self.name!r} cannot run a kernel on a workload's data.")

    def build(self, jobs: Sequence[Job]) -> list[Measurement]:
        """Write and assemble without running: each result is untimed or failed."""
        raise UnsupportedError(f"Target {self.name!r} builds no kernels.")

    def versus_vendor(self, job: Job) -> dict[str, Measurement]:
        """Time a job ("gemmlab") and the vendor's library (under its name), alternating. Empty without one."""
        return {}

    def for_block(self, search: "Search") -> "Target":
        """The target for one block of a Tensile config. One that needs to know the block returns a copy that does."""
        return self

    def listing_file(self, candidate: Candidate) -> str | None:
        """The path of the assembly that another tool wrote for a candidate: empty if it is lost, None if none did."""
        return None

    def recipe(self) -> dict[str, Any] | None:
        """The target spec: JSON arguments with which `gl.target` makes it again. None if it holds a user's objects."""
        return None

    def describe(self) -> dict[str, Any] | None:
        """The device's spec as JSON, for a study to record."""
        return None

    def parameters(self) -> Mapping[str, Any] | None:
        """Each fork parameter that the target implements, with its default. None if it takes any."""
        return None

    def space(self, problems: Sequence[Problem]) -> SearchSpace:
        """The default space for these problems. A candidate is valid if it is valid for any of them."""
        raise UnsupportedError(f"Target {self.name!r} has no space of its own. Pass space=gl.SearchSpace(...).")

    def require(self, problem: Problem) -> None:
        """Raise UnsupportedError, naming the type, feature or size, if no candidate can solve this problem."""

    def require_writable(self, problem: Problem) -> None:
        """Refuse what the kernel writer cannot express, whatever machine this is."""

    def require_within_reach(self, problems: Sequence[Problem]) -> None:
        """Raise UnsupportedError if all the problems are too large for every candidate, as no search could find one."""

    def require_device(self) -> None:
        """Raise UnsupportedError, naming what is missing, if nothing can be measured on this machine."""

    def rejections(self, problem: Problem, candidate: Candidate) -> dict[str, str]:
        """Each rule that the candidate breaks on this problem, with its arithmetic. Empty if it is valid."""
        return {}

    def judge(self, problem: Problem, candidate: Candidate) -> tuple[Any, dict[str, str]]:
        """A candidate's plan and the rules that it breaks. There is no plan if a value is not acceptable."""
        return None, self.rejections(problem, candidate)

    def identity(self, problem: Problem, candidate: Candidate) -> Hashable:
        """Equal for two valid candidates that give the same kernel and launch. None where no two candidates do."""
        return None

    def solution(self, candidate: Candidate) -> str:
        """The candidate's name in the `solution` column."""
        return " ".join(f"{name}={value}" for name, value in candidate.items())

    def estimate(self, problem: Problem, candidate: Candidate) -> float | None:
        """Modelled GFLOPS of a valid candidate, or None if the target has no model."""
        return None

    def ceiling_gflops(self, problem: Problem, *, device: str | None = None) -> float | None:
        """A rate that no honest timing can exceed, or None if none is known. It runs nothing.

        It holds on any machine that this target's spec suits. The timing's `device` label may give a tighter one.
        """
        return None

    def ceilings(self, dtype: str = "f32", *, again: bool = False) -> Ceilings | None:
        """A CPU's peak, FMA latency and bandwidths, measured once and cached. None where they cannot be measured."""
        return None

    def profiler(self, problem: Problem) -> Profiler:
        """What explains this target's kernels for a problem."""
        raise UnsupportedError(f"Target {self.name!r} has no kernels that can be explained.")

    def sample(self, jobs: Sequence[Job]) -> list[Measurement]:
        """Time one problem's jobs in turn for a moment. Each result's `readings` are its samples and its traces."""
        raise UnsupportedError(f"Target {self.name!r} times no kernels.")

    def starts(self, problem: Problem) -> list[Candidate]:
        """Valid candidates worth trying first, best first."""
        return []

    def scores(self, problem: Problem) -> list[float]:
        """Every score that a search could find, with 0 for a failure. Only recorded scores are known in advance."""
        return []

    def kernel(self, problem: Problem, candidate: Candidate, *, source: str | None = None) -> Any:
        """The kernel for a candidate, with `source` in place of its listing. Writing needs no device."""
        raise UnsupportedError(f"Target {self.name!r} gives scores only: it has no kernels to read or run.")

    def export(self, exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
        """These kernels as files that need no Python. `prefix` starts the names of C functions, where there are any."""
        raise UnsupportedError(f"Target {self.name!r} gives scores only: it has no kernels to export.")

    def for_tensile(self, release: str) -> "Target":
        """A copy whose exports are written for that release of TensileLite."""
        raise InputError(f"Only an export for an AMD GPU has a Tensile config, and this one is for {self.name!r}.")

    def export_advice(self, paths: Sequence[Path]) -> str | None:
        """What to tell a user who has just exported these files."""
        return None

    def fallbacks(self, spec: Mapping[str, Any], *, tuned_here: bool) -> list[dict[str, Any]]:
        """The target specs to try, best first, for a library that was tuned with this one, perhaps elsewhere."""
        return [dict(spec), {name: value for name, value in spec.items() if name != "ordinal"}]

    def inherited_options(self, other: "Target") -> dict[str, Any]:
        """The options of another target that this one keeps when it takes that one's place."""
        return {}

    def close(self) -> None:
        """Release worker processes and buffers. The target starts them again when it is next used."""
