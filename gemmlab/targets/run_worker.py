"""The process that checks and times one kernel on a workload's own data. It reads a job and prints a row, as JSON."""

import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

from gemmlab.errors import FormatError, MachineError
from gemmlab.gemm.problem import Problem
from gemmlab.targets.arrays import randomise
from gemmlab.targets.cpu.harness import CpuHarness
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.cpu.target import CpuTarget, create
from gemmlab.targets.kernel import logical_shape

_BLOCK = 1024  # rows and columns of the reference that are held at once


def load(problem: Problem, array: str, path: str) -> np.ndarray:
    """A .npy file, mapped and not yet read, as a batch of the logical op(A), op(B), C or D."""
    shape = logical_shape(problem, array if array in ("a", "b") else "d")
    try:
        values = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise FormatError(f"Cannot read {path} as a .npy array: {getattr(error, 'strerror', error)}.") from None
    if values.dtype == "V2":  # how NumPy saves bfloat16
        values = values.view(ml_dtypes.bfloat16)
    elif values.dtype.kind not in "fiub":
        raise FormatError(f"{path} holds {values.dtype}, not real numbers.")
    if values.shape not in (shape, wanted := shape[problem.batch == 1 :]):
        raise FormatError(f"{path} has shape {values.shape}, but {array} of {problem} has shape {wanted}.")
    return values.reshape(shape)


def error_of(d: np.ndarray, expected: Callable[[int, slice, slice], np.ndarray]) -> float:
    """The largest difference, as a share of the largest expected value. NaN anywhere gives infinity."""
    worst = largest = 0.0
    spans = ([slice(start, start + _BLOCK) for start in range(0, size, _BLOCK)] for size in d.shape[1:])
    for block in itertools.product(range(len(d)), *spans):
        right = np.asarray(expected(*block), float)
        difference = np.abs(d[block].astype(float) - right).max()
        if not np.isfinite(difference):
            return math.inf
        worst, largest = max(worst, difference), max(largest, np.abs(right).max())
    return float(worst / largest) if largest else math.inf if worst else 0.0


def measure(target: CpuTarget, problem: Problem, job: Mapping[str, Any]) -> dict[str, Any]:
    """Check the kernel as a study would, then on the workload's data, and time it on those."""
    kernel, harness, beta = target.kernel(problem, job["candidate"]), target.harness(problem), problem.beta or 0.0
    assert isinstance(kernel, CpuKernel) and isinstance(harness, CpuHarness)
    if fault := harness.check(kernel, 1.0, beta):
        return {"status": "wrong", "note": fault}
    files, a, b, d, random = job["files"], harness.a, harness.b, harness.d, np.random.default_rng(0)
    for name, array in {"a": a, "b": b, "c": d}.items():
        if name not in files and job["input_data"] == "random":
            randomise(array, random)
        else:
            array[...] = load(problem, name, files[name]) if name in files else 0
    c = d.copy() if beta else None
    kernel(a, b, out=d, beta=beta)

    def reference(batch: int, rows: slice, columns: slice) -> np.ndarray:
        if "expected" in files:
            return load(problem, "expected", files["expected"])[batch, rows, columns]
        product = a[batch, rows].astype(float) @ b[batch, :, columns].astype(float)
        return product if c is None else product + beta * c[batch, rows, columns].astype(float)

    # The rounding errors of k additions add up like a random walk.
    usual = 16 * math.sqrt(problem.k + 1) * float(np.finfo(d.dtype).eps)
    error, tolerance = error_of(d, reference), usual if job["tolerance"] is None else job["tolerance"]
    if error > tolerance:
        return {"status": "wrong", "error": error, "note": f"the error is {error:.3g}, and {tolerance:.3g} is allowed"}
    timing = harness.summary(harness.race([harness.timer(kernel)])[0])
    figures = {"gflops": timing.gflops, "us": timing.us, "spread": timing.spread, "disturbed": timing.disturbed}
    return {"status": "ok", **figures, **kernel.resources, "error": error, "cores": _cores()}


def _cores() -> str | None:
    """The cores on which the operating system lets any thread of this process run."""
    cores: set[int] = set()
    for thread in os.listdir("/proc/self/task") if os.path.isdir("/proc/self/task") else ():
        with suppress(ProcessLookupError):
            cores |= os.sched_getaffinity(int(thread))
    return " ".join(map(str, sorted(cores))) or None


def main() -> None:
    job = json.load(sys.stdin)
    target = create(**job["target"])
    target.enter_worker()
    try:
        result = measure(target, Problem(**job["problem"]), job)
    except (MachineError, MemoryError) as error:
        result = {"machine": str(error) or "This machine is out of memory."}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
