"""The float64 reference product and epilogue, and the bound on how far a correct kernel's result may be from it."""

import math
from collections.abc import Mapping

import numpy as np

from gemmlab.gemm.dtypes import accumulator_of
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.text import counted

Magnitude = float | np.ndarray  # one for all elements, or one for each
ELEMENTS_AT_ONCE = 1 << 21  # of an operand in float64
SCALINGS = 4  # roundings besides those of the k additions: alpha, beta and the sum of the two parts
STEEPEST = 1.13  # no activation has a greater slope
ACTIVATION_ROUNDINGS = 16  # an activation's own error, in roundings of its argument
UNDERFLOW = 2.0**-24  # the spacing of f16's subnormals, where a result's error stops shrinking with it


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a·b in float64, column-major. It goes along K in pieces, so that no operand is ever whole in float64."""
    *batch, m, k = a.shape
    total = np.zeros((*batch, b.shape[-1], m))
    step = max(ELEMENTS_AT_ONCE // (math.prod(batch) * max(m, b.shape[-1], 1)), 256)
    for start in range(0, k, step):
        part = slice(start, start + step)
        total += b[..., part, :].mT.astype(np.float64) @ a[..., part].mT.astype(np.float64)
    return total.mT


def scaled(ab: np.ndarray, alpha: float, beta: float, c: np.ndarray) -> np.ndarray:
    """alpha·ab + beta·c. Where beta is 0, c is not read."""
    result = ab if alpha == 1 else alpha * ab
    return result + beta * c.astype(np.float64) if beta else result


def error_bound(problem: Problem, result: Magnitude, sums: Magnitude, roundings: float | None = None) -> Magnitude:
    """The error allowed in an element: its partial sums are rounded many times, and then it is narrowed to D's type.

    `sums` is the size that each rounding is charged for. With |alpha|·|A|·|B| + |beta·C| the bound holds for any data.
    A check on random data charges less, since its errors have either sign and add up like a random walk.
    """
    accumulator, output = accumulator_of(problem.dtype), Matrix.of(problem, "d").dtype
    summing = (problem.k + SCALINGS if roundings is None else roundings) * accumulator.roundoff * sums
    return summing if output == accumulator else summing + output.roundoff * np.abs(result)


def activated(activation: str | None, x: np.ndarray) -> np.ndarray:
    """An activation as PyTorch defines it. For swiglu the first half of the rows gates the second."""
    if activation == "swiglu":
        gate, up = np.split(x, 2, axis=-2)
        return activated("silu", gate) * up
    with np.errstate(over="ignore", invalid="ignore"):
        if activation == "relu":
            return np.maximum(x, 0)
        if activation == "silu":
            return x / (1 + np.exp(-x))
        if activation == "gelu":
            return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
        if activation == "gelu_erf":
            from scipy.special import ndtr  # it is slow to load, which every measuring process would pay

            return x * ndtr(x)
    return x


def finished(
    problem: Problem, ab: np.ndarray, alpha: float, beta: float, c: np.ndarray, vectors: Mapping[str, np.ndarray]
) -> np.ndarray:
    """D in float64, from the product: the scales, beta·c, the bias and then the activation."""
    return activated(Epilogue.of(problem).activation, _before_activation(ab, alpha, beta, c, vectors))


def _before_activation(
    ab: np.ndarray, alpha: float, beta: float, c: np.ndarray, vectors: Mapping[str, np.ndarray]
) -> np.ndarray:
    result = scaled(ab * _scales(vectors) if "scale_a" in vectors else ab, alpha, beta, c)
    return result + vectors["bias"].astype(np.float64)[:, None] if "bias" in vectors else result


def _scales(vectors: Mapping[str, np.ndarray]) -> Magnitude:
    return np.outer(vectors["scale_a"].astype(np.float64), vectors["scale_b"]) if "scale_a" in vectors else 1.0


def fused_error_bound(
    problem: Problem,
    ab: np.ndarray,
    alpha: float,
    beta: float,
    c: np.ndarray,
    vectors: Mapping[str, np.ndarray],
    sums: Magnitude,
    roundings: float | None = None,
) -> np.ndarray:
    """The error allowed in each element of `finished`. `sums` and `roundings` are as for `error_bound`, unscaled.

    The sums' error passes through the scales and the activation, each of which adds a few roundings of its own.
    """
    epilogue, x = Epilogue.of(problem), _before_activation(ab, alpha, beta, c, vectors)
    accumulator, output = accumulator_of(problem.dtype), Matrix.of(problem, "d").dtype
    scales = np.abs(_scales(vectors))
    charged = np.maximum(scales, 1) if beta else scales  # C's share of `sums` is not scaled
    error = error_bound(problem, 0.0, sums, roundings) * charged + ACTIVATION_ROUNDINGS * accumulator.roundoff * abs(x)
    if epilogue.gated:
        (gate, up), (gate_error, up_error) = np.split(x, 2, axis=-2), np.split(error, 2, axis=-2)
        error = STEEPEST * gate_error * (abs(up) + up_error) + abs(activated("silu", gate)) * up_error
    elif epilogue.activation:
        error = STEEPEST * error
    if output == accumulator:
        return error
    return error + output.roundoff * (abs(activated(epilogue.activation, x)) + error) + UNDERFLOW


def typical_result(problem: Problem, alpha: float, beta: float) -> float:
    """An element's size, for operands uniform between −1 and 1."""
    return abs(alpha) * math.sqrt(problem.k) / 3 + abs(beta)


def flushed_subnormals(problem: Problem, arch: str, alpha: float) -> float:
    """A term to add to the bound: gfx90a flushes subnormal f16 inputs, which are below 2⁻¹⁴."""
    return abs(alpha) * 2.0**-12 if (arch, problem.dtype) == ("gfx90a", "f16") else 0.0


def projection_factor(length: int) -> float:
    """A factor for the bound, where a randomly weighted sum of this many elements is checked in their place."""
    return 3 * math.sqrt(length) + 8


def default_tolerance(problem: Problem) -> float:
    """For a workload's own data, as a share of the largest expected value. The errors add up like a random walk."""
    return float(error_bound(problem, result=1.0, sums=1.0, roundings=32 * math.sqrt(problem.k + 1)))


def mismatch(found: np.ndarray, expected: np.ndarray, bound: Magnitude) -> str | None:
    """How D differs from the reference, if it does by more than the bound. NaN always does."""
    error = np.subtract(found, expected, dtype=np.float64)
    right = np.abs(error, out=error) <= bound
    if right.all():
        return None
    first = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
    index = list(first[1:] if found.ndim == 3 and len(found) == 1 else first)
    example = f"D{index} is {float(found[first]):.6g}, not {expected[first]:.6g}"
    return f"{right.size - np.count_nonzero(right):,} of {right.size:,} elements are wrong: {example}"


def stray_writes(memory: np.ndarray, d: np.ndarray) -> str | None:
    """`memory` was all NaN, and holds D, which is not."""
    strays = memory.size - int(np.count_nonzero(np.isnan(memory))) - d.size
    return f"it wrote {counted(strays, 'element')} outside D" if strays else None
