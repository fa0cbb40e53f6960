"""The one epilogue, written against `VectorOps` so that every instruction set shares it.

A writer loads the bias and the scales as suits its layout, and calls `apply` on each register of finished sums.
Every activation but relu is x times a factor between 0 and 1, and is built from one power of two and one division.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Generic, TypeVar

import numpy as np
from numpy.polynomial import chebyshev

from gemmlab.gemm.dtypes import DType

Register = TypeVar("Register")

LOG2_E = math.log2(math.e)
GELU_SCALE, GELU_CUBE = math.sqrt(2 / math.pi), 0.044715
# By the bits of the result: the degree of the normal distribution's polynomial, and the |x| up to which it is fitted.
# Beyond that the tail is too small to change a result.
TAIL_FITS = {16: (5, 6.0), 32: (8, 6.0), 64: (20, 8.5)}
TAIL_SHIFT = 2 * math.sqrt(2)  # the tail is nearly a polynomial in 1 / (|x| + this)


class VectorOps(ABC, Generic[Register]):
    """Arithmetic on every lane of a register, in the accumulator's type.

    An operand is a register, or a float for a constant. `to` may be one of the operands.
    """

    @abstractmethod
    def temporaries(self, count: int) -> AbstractContextManager[Sequence[Register]]:
        """Registers that are free until the block ends. The epilogue holds at most three at once."""

    @abstractmethod
    def add(self, to: Register, a: Register, b: Register | float, note: str = "") -> None: ...

    @abstractmethod
    def multiply(self, to: Register, a: Register, b: Register | float, note: str = "") -> None: ...

    @abstractmethod
    def multiply_add(
        self, to: Register, a: Register | float, b: Register | float, c: Register | float, note: str = ""
    ) -> None:
        """a·b + c."""

    @abstractmethod
    def divide(self, to: Register, a: Register | float, b: Register, note: str = "") -> None:
        """It may overwrite b, which is at least 1. A finite a over an infinite b is 0."""

    @abstractmethod
    def maximum(self, to: Register, a: Register, floor: float, note: str = "") -> None:
        """A NaN stays NaN."""

    @abstractmethod
    def absolute(self, to: Register, a: Register, note: str = "") -> None: ...

    @abstractmethod
    def exp2(self, to: Register, a: Register, note: str = "") -> None:
        """2 to the power a. It overflows to infinity and underflows to 0, so its callers need no clamp."""

    @abstractmethod
    def select_negative(
        self, to: Register, sign: Register, if_negative: Register, otherwise: Register, note: str = ""
    ) -> None:
        """Lane by lane. Either choice will do where `sign` is 0 or NaN."""


class EpilogueWriter(Generic[Register]):
    """Each method changes its first register in place. `result` is D's type, which sets the accuracy needed."""

    def __init__(self, ops: VectorOps[Register], activation: str | None, result: DType) -> None:
        self.ops, self.activation, self.result = ops, activation, result

    def apply(self, x: Register, scales: Sequence[Register] = (), bias: Register | None = None) -> None:
        """The whole epilogue, but for swiglu's pairing."""
        self.scale_and_shift(x, scales, bias)
        self.activate(x)

    def scale_and_shift(self, x: Register, scales: Sequence[Register] = (), bias: Register | None = None) -> None:
        """x times each scale, plus the bias."""
        for scale in scales if bias is None else scales[:-1]:
            self.ops.multiply(x, x, scale, "scale")
        if bias is not None and scales:
            self.ops.multiply_add(x, x, scales[-1], bias, "scale, and add the bias")
        elif bias is not None:
            self.ops.add(x, x, bias, "add the bias")

    def activate(self, x: Register, up: Register | None = None) -> None:
        """For swiglu, x is the gate and `up` its partner, and each has had its own scales and bias."""
        if self.activation:
            steps = {"relu": self._relu, "gelu": self._gelu, "gelu_erf": self._gelu_erf}
            steps.get(self.activation, self._silu)(x)
        if up is not None:
            self.ops.multiply(x, x, up, "silu(gate) · up")

    def _relu(self, x: Register) -> None:
        self.ops.maximum(x, x, 0.0, "relu")

    def _silu(self, x: Register) -> None:
        with self.ops.temporaries(1) as (power,):
            self.ops.multiply(power, x, -LOG2_E, "silu(x) = x / (1 + exp(−x))")
            self._times_sigmoid(x, power)

    def _gelu(self, x: Register) -> None:
        """(1 + tanh u) / 2 is the sigmoid of 2u, and in that form nothing cancels for negative x."""
        ops, factor = self.ops, -2 * GELU_SCALE * LOG2_E
        with ops.temporaries(1) as (power,):
            ops.multiply(power, x, x, "gelu(x) = x / (1 + exp(−2u)),")
            ops.multiply_add(power, power, factor * GELU_CUBE, factor, f"u = sqrt(2/pi)·(x + {GELU_CUBE}·x^3)")
            ops.multiply(power, power, x)
            self._times_sigmoid(x, power)

    def _times_sigmoid(self, x: Register, power: Register) -> None:
        self.ops.exp2(power, power, "the exponential, in base 2")
        self.ops.add(power, power, 1.0)
        self.ops.divide(x, x, power)

    def _gelu_erf(self, x: Register) -> None:
        """x times the normal distribution function, whose tail is exp(−x²/2) times a slowly falling factor."""
        ops, (numerator, offset, coefficients) = self.ops, _tail_fit(*TAIL_FITS[self.result.bits])
        with ops.temporaries(2) as (spare, tail):
            ops.absolute(spare, x, "gelu_erf(x) = x · P(normal < x)")
            ops.add(spare, spare, TAIL_SHIFT)
            ops.divide(spare, numerator, spare)
            ops.add(spare, spare, offset, "|x|, mapped onto −1 to 1")
            polynomial(ops, tail, spare, coefficients)
            ops.multiply(spare, x, -LOG2_E / 2)
            ops.multiply(spare, spare, x)
            ops.exp2(spare, spare, "exp(−x^2 / 2)")
            ops.multiply(tail, tail, spare, "the tail, P(normal > |x|)")
            ops.multiply_add(spare, tail, -1.0, 1.0)
            ops.select_negative(tail, x, tail, spare, "the tail for negative x, and otherwise 1 − tail")
            ops.multiply(x, x, tail)


def polynomial(ops: VectorOps[Register], to: Register, x: Register, coefficients: Sequence[float]) -> None:
    """By Horner's rule. The constant term comes first, and `to` is not x."""
    *lower, second, highest = coefficients
    ops.multiply_add(to, x, highest, second, f"a polynomial of degree {len(coefficients) - 1}")
    for coefficient in reversed(lower):
        ops.multiply_add(to, to, x, coefficient)


def chebyshev_fit(function: Callable[[float], float], degree: int) -> list[float]:
    """The polynomial that meets a function at Chebyshev's points between −1 and 1. None fits much better."""
    points = chebyshev.chebpts1(degree + 1)
    values, coefficients = np.array([function(point) for point in points]), np.zeros(degree + 1)
    for _ in range(2):  # the second round fits what the first lost to rounding, which matters in f64
        missing = values - np.polyval(coefficients[::-1], points)
        correction = chebyshev.cheb2poly(chebyshev.chebfit(points, missing, degree))
        coefficients[: len(correction)] += correction
    return coefficients.tolist()


@cache
def _tail_fit(degree: int, limit: float) -> tuple[float, float, list[float]]:
    """u = numerator / (|x| + TAIL_SHIFT) + offset runs from 1 to −1, and the tail is exp(−x²/2) · polynomial(u)."""
    numerator = 2 * TAIL_SHIFT * (TAIL_SHIFT + limit) / limit
    offset = 1 - numerator / TAIL_SHIFT

    def factor(u: float) -> float:
        z = (numerator / (u - offset) - TAIL_SHIFT) / math.sqrt(2)
        return math.erfc(z) / 2 * math.exp(z * z)

    return numerator, offset, chebyshev_fit(factor, degree)
