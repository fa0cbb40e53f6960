"""Matrices in device memory, and the PyTorch and CuPy arrays that they come from."""

import sys
from typing import Any, NamedTuple, Self

from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem, element_strides
from gemmlab.kernels.ptx.plan import ELEMENT
from gemmlab.targets.kernel import logical_shape, stored_strides

ALIGNMENT = 16


class View(NamedTuple):
    """A stack of matrices of 16-bit elements. Shape and strides are (batch, rows, columns), in elements."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, array: Any) -> Self:
        shape, strides = (1, *array.shape)[-3:], (0, *map(int, element_strides(array)))[-3:]
        return cls(address_of(array), shape, strides)

    @classmethod
    def stored(cls, address: int, problem: Problem, matrix: str) -> Self:
        return cls(address, logical_shape(problem, matrix), stored_strides(problem, matrix))

    def suits(self, problem: Problem, matrix: str) -> bool:
        """Whether the kernel can use it where it lies."""
        axes = zip(self.shape, self.strides, stored_strides(problem, matrix), strict=True)
        return self.address % ALIGNMENT == 0 and all(size <= 1 or stride == wanted for size, stride, wanted in axes)

    def bounds(self) -> tuple[int, int]:
        reaches = [(size - 1) * stride * ELEMENT for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + low, self.address + (high + ELEMENT if 0 not in self.shape else low)

    def overlaps(self, other: "View") -> bool:
        """By their bounds, so interleaved slices of one array count as overlapping."""
        return self.bounds()[0] < other.bounds()[1] and other.bounds()[0] < self.bounds()[1]


def address_of(array: Any) -> int:
    return array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr


def ordinal_of(array: Any) -> int | None:
    """The GPU that holds an array, or None for one in the host's memory."""
    if getattr(array, "is_cuda", False):
        return array.device.index
    return array.device.id if type(array).__module__.startswith("cupy") else None


def common_ordinal(**arrays: Any) -> int | None:
    places = {name: ordinal_of(array) for name, array in arrays.items() if array is not None}
    if len(set(places.values())) > 1:
        listed = ", ".join(f"{name} on {'the host' if at is None else f'GPU {at}'}" for name, at in places.items())
        raise InputError(f"The arrays must be in one place, and are not: {listed}.")
    return next(iter(places.values()))


def current_stream(array: Any, ordinal: int) -> int:
    """The stream on which the array's own library would queue work now."""
    if hasattr(array, "data_ptr"):
        return sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream
    return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr


def new_like(array: Any, shape: tuple[int, ...]) -> Any:
    if hasattr(array, "new_empty"):
        return array.new_empty(shape)
    with array.device:
        return sys.modules["cupy"].empty(shape, array.dtype)
