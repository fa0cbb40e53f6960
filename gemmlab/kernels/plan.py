"""What every family's plan reports about itself. All of it is arithmetic, so it needs no assembler and no device."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple, Self

from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.schedule import Schedule


class Use(NamedTuple):
    """How much of one resource a kernel takes. It may take more than there is."""

    name: str
    used: int
    available: int
    in_bytes: bool = False


class KernelPlan(ABC):
    """All that follows from a problem and a candidate."""

    problem: Problem
    schedule: Schedule

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """Rows and columns of D in one of the schedule's tiles."""

    @property
    @abstractmethod
    def processors(self) -> tuple[int, str]:
        """How many there are for the workers to run on, and what they are called."""

    @property
    @abstractmethod
    def resident(self) -> int:
        """Workers that run at the same time."""

    @property
    @abstractmethod
    def costs(self) -> dict[str, int]:
        """The cost columns that are known without assembling."""

    @abstractmethod
    def resource_use(self) -> list[Use]: ...

    def at(self, n: int) -> Self:
        """The same tiles for another n, and so the same kernel if that takes n at launch."""
        schedule = replace(self.schedule, tiles_n=ceil_div(n, self.tile[1]), any_n=True)
        return replace(self, problem=replace(self.problem, n=n), schedule=schedule)  # type: ignore[type-var]

    def edge_waste(self) -> tuple[float, str]:
        """The share of the arithmetic that falls beyond the matrices' edges, and what it is a share of."""
        (rows, columns), s = self.tile, self.schedule
        return 1 - self.problem.m * self.problem.n / (s.tiles_m * rows * s.tiles_n * columns), "the tiles' area"
