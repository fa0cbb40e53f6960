"""A problem's operands, each with its own type, shape and strides: three matrices, and the epilogue's vectors."""

from typing import Any, NamedTuple, Self

from gemmlab.gemm.dtypes import DTYPES, DType, accumulator_of, bytes_of, input_types
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.problem import Problem, element_strides

MATRICES = ("a", "b", "d")  # C is what D holds before the launch


class Matrix(NamedTuple):
    """op(A), op(B) or D as a kernel addresses it. Shape and strides are (batch, rows, columns), in elements."""

    name: str
    type_name: str
    shape: tuple[int, int, int]
    strides: tuple[int, int, int]

    @classmethod
    def of(cls, problem: Problem, name: str) -> Self:
        p, (of_a, of_b) = problem, input_types(problem.dtype)
        kind, shape, letter = {
            "a": (of_a, (p.batch, p.m, p.k), p.trans[0]),
            "b": (of_b, (p.batch, p.k, p.n), p.trans[1]),
            "d": (p.result_type, (p.batch, p.result_rows, p.n), "N"),
        }[name]
        _, columns, leading = p.stored(name)
        strides = (columns * leading, 1, leading) if letter == "N" else (columns * leading, leading, 1)
        return cls(name, kind, shape, strides)

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type_name]

    @property
    def elements(self) -> int:
        """In memory, with the padding between columns."""
        return self.shape[0] * self.strides[0]

    @property
    def nbytes(self) -> int:
        return self.elements * self.dtype.bytes

    def fits(self, array: Any) -> bool:
        """Whether a kernel can use this array where it lies. The stride of an axis of one element is never used."""
        axes = zip(array.shape[::-1], element_strides(array)[::-1], self.strides[::-1], strict=False)
        return all(size <= 1 or stride == wanted for size, stride, wanted in axes)


def matrices(problem: Problem) -> list[Matrix]:
    return [Matrix.of(problem, name) for name in MATRICES]


class Vector(NamedTuple):
    """A bias or a scale. It is contiguous, and serves every matrix of a batch."""

    name: str
    type_name: str
    length: int

    @property
    def dtype(self) -> DType:
        return DTYPES[self.type_name]

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.bytes


def vectors(problem: Problem) -> list[Vector]:
    """Those that the problem's epilogue reads."""
    epilogue = Epilogue.of(problem)
    found = [Vector("bias", problem.result_type, problem.m)] if epilogue.bias else []
    for name, kind, rows in ("scale_a", epilogue.scale_a, problem.m), ("scale_b", epilogue.scale_b, problem.n):
        if kind:
            found.append(Vector(name, accumulator_of(problem.dtype).name, rows if kind == "row" else 1))
    return found


def operand_bytes(dtype: str | None) -> tuple[float, float]:
    """The size of an element of A, and of B."""
    a, b = input_types(str(dtype))
    return bytes_of(a), bytes_of(b)
