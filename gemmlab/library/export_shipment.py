"""What is exported: a kernel for each problem, with what is known of its speed."""

import re
from typing import Any, NamedTuple

from gemmlab.gemm.problem import Problem
from gemmlab.targets.kernel import Kernel


class ExportedKernel(NamedTuple):
    kernel: Kernel
    solution: str
    tuned: bool  # whether the candidate is this problem's own winner
    edited: bool = False
    device: str | None = None  # where it was tuned
    basis: str | None = None
    gflops: float | None = None

    @property
    def problem(self) -> Problem:
        return self.kernel.problem

    @property
    def stem(self) -> str:
        """A name for its files and its symbol, which is the same for problems that one kernel serves."""
        return stem_of(self.problem)

    @property
    def speed(self) -> str:
        if not self.tuned:
            return "not tuned"
        return "speed unknown" if self.gflops is None else f"{self.gflops:,.1f} GFLOPS {self.basis} on {self.device}"

    def record(self) -> dict[str, Any]:
        facts = {name: value for name, value in self._asdict().items() if name != "kernel"}
        return {"problem": self.problem.to_dict(), **facts, "candidate": self.kernel.candidate}


def stem_of(problem: Problem) -> str:
    sizes = [problem.m, problem.n, problem.k, *[problem.batch] * (problem.batch > 1)]
    stored = {matrix: problem.stored(matrix) for matrix in "abd"}
    leading = [f"ld{matrix}{ld}" for matrix, (rows, _, ld) in stored.items() if ld > max(rows, 1)]
    return "_".join([problem.dtype, problem.trans.replace("C", "T"), "x".join(map(str, sizes)), *leading])


def remark(text: str) -> str:
    """Text that can stand in a comment: it has no way to end one, to continue a line or to start another."""
    return re.sub(r"[^A-Za-z0-9 _.,:;=+()\[\]-]", " ", text.replace("×", "x"))
