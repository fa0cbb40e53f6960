"""What every family's export is made from and gives back, and the folder that each GPU kernel gets."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.gemm.epilogue import Epilogue, epilogue_features
from gemmlab.gemm.problem import Problem
from gemmlab.host import permitted_cores
from gemmlab.targets.kernel import Kernel


class ExportedKernel(NamedTuple):
    """A kernel, with what is known of its speed."""

    kernel: Kernel
    solution: str
    tuned: bool  # whether the candidate is this problem's own winner
    edited: bool = False
    device: str | None = None  # where it was tuned
    basis: str | None = None
    gflops: float | None = None
    n_range: tuple[int, int] | None = None  # for a kernel that takes n at launch, the least and the most that it is for

    @property
    def problem(self) -> Problem:
        return self.kernel.problem

    @property
    def stem(self) -> str:
        """A name for its files and its symbol, which is the same for problems that one kernel serves."""
        return f"{stem_of(self.problem)}_any_n" if self.n_range else stem_of(self.problem)

    @property
    def speed(self) -> str:
        if not self.tuned:
            return "not tuned"
        return "speed unknown" if self.gflops is None else f"{self.gflops:,.1f} GFLOPS {self.basis} on {self.device}"

    def record(self) -> dict[str, Any]:
        facts = {name: value for name, value in self._asdict().items() if name not in ("kernel", "n_range")}
        facts |= {"n_range": list(self.n_range)} if self.n_range else {}
        return {"problem": self.problem.to_dict(), **facts, "candidate": self.kernel.candidate}


class Export(NamedTuple):
    files: dict[str, bytes]  # by their names within the folder
    manifest: dict[str, Any]  # what export.json says about them


def kernel_folders(exported: Sequence[ExportedKernel], prefix: str | None) -> Export:
    """A folder for each kernel, with its launch files. There is no dispatcher."""
    if prefix is not None:
        raise InputError("prefix names a CPU library's C functions. Each GPU kernel is a module of its own.")
    if not exported:
        raise UnsupportedError("This library has no tuned size, so it has no GPU kernel to export.")
    with ThreadPoolExecutor(permitted_cores()) as assemblers:
        folders = zip(exported, assemblers.map(lambda each: each.kernel.files(), exported), strict=True)
        files = {f"{each.stem}/{name}": content for each, own in folders for name, content in own.items()}
    return Export(files, {"kernels": [each.record() | {"launch": f"{each.stem}/launch.json"} for each in exported]})


def stem_of(problem: Problem) -> str:
    sizes = [problem.m, problem.n, problem.k]
    if problem.batch > 1:
        sizes.append(problem.batch)
    stored = {matrix: problem.stored(matrix) for matrix in "abd"}
    leading = [f"ld{matrix}{ld}" for matrix, (rows, _, ld) in stored.items() if ld > max(rows, 1)]
    dtype, features = problem.dtype.replace("/", "_"), epilogue_features(Epilogue.of(problem).text)
    return "_".join([dtype, problem.trans.replace("C", "T"), "x".join(map(str, sizes)), *leading, *features])


def remark(text: str) -> str:
    """Text that can stand in a comment: it has no way to end one, to continue a line or to start another."""
    return re.sub(r"[^A-Za-z0-9 _.,:;=+()\[\]-]", " ", text.replace("×", "x"))
