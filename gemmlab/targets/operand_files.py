"""A workload's own operands: reading their .npy files, and checking a kernel on them."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gemmlab.errors import FormatError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.targets import reference
from gemmlab.targets.arrays import randomise

_BLOCK = 1024  # rows and columns of the reference that are held at once


def load(problem: Problem, array: str, path: str) -> np.ndarray:
    """A .npy file, mapped and not yet read, as a batch of the logical op(A), op(B), C or D."""
    shape = Matrix.of(problem, array if array in ("a", "b") else "d").shape
    try:
        values: np.ndarray = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise FormatError(f"Cannot read {path} as a .npy array: {getattr(error, 'strerror', error)}.") from None
    if values.dtype == "V2":  # how NumPy saves bfloat16
        values = values.view(DTYPES["bf16"].numpy)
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


def check(
    kernel: Any, harness: Any, *, files: Mapping[str, str], input_data: str, tolerance: float | None
) -> tuple[float, float]:
    """Put the operands in a CPU harness's arrays and run the kernel. Returns its error, and the error allowed."""
    problem, beta = harness.problem, harness.problem.beta or 0.0
    a, b, d, random = harness.a, harness.b, harness.d, np.random.default_rng(0)
    for name, array in {"a": a, "b": b, "c": d}.items():
        if name not in files and input_data == "random":
            randomise(array, random)
        else:
            array[...] = load(problem, name, files[name]) if name in files else 0
    c = d.copy() if beta else None
    vectors = harness.vectors  # a workload has no files for a bias or scales, so they are random
    if vectors and "expected" in files:
        raise FormatError(f"{files['expected']} cannot be the result of {problem}, whose bias and scales are random.")
    scales = (vectors["scale_a"], vectors["scale_b"]) if "scale_a" in vectors else None
    kernel(a, b, out=d, beta=beta, bias=vectors.get("bias"), scales=scales)

    @cache
    def layer() -> np.ndarray:
        return reference.finished(problem, reference.product(a, b), 1, beta, d if c is None else c, vectors)

    def expected(batch: int, rows: slice, columns: slice) -> np.ndarray:
        if "expected" in files:
            return load(problem, "expected", files["expected"])[batch, rows, columns]
        if problem.epilogue:
            return layer()[batch, rows, columns]
        product = reference.product(a[batch, rows], b[batch, :, columns])
        return product if c is None else reference.scaled(product, 1, beta, c[batch, rows, columns])

    with threadpool_limits(1):  # the idle threads of NumPy's BLAS would spin during the timing
        return error_of(d, expected), reference.default_tolerance(problem) if tolerance is None else tolerance
