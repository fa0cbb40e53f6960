"""NumPy arrays in the layout that a kernel addresses."""

import math
import sys
from typing import Any

import numpy as np

from gemmlab.errors import InputError
from gemmlab.gemm.dtypes import DTYPES, type_name
from gemmlab.gemm.operands import Matrix, vectors
from gemmlab.gemm.problem import Problem


def aligned(size: int, alignment: int = 64) -> np.ndarray:
    """Zeroed bytes that begin at a multiple of `alignment`."""
    room = np.zeros(size + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:size]


def host_view(name: str, array: Any) -> np.ndarray:
    try:
        return _tensor_view(array.detach()) if hasattr(array, "detach") else np.asarray(array)
    except (TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be an array in the host's memory, for this target: {error}") from None


def _tensor_view(tensor: Any) -> np.ndarray:
    """PyTorch gives NumPy neither bf16 nor fp8, so those cross as whole numbers of the same width."""
    dtype = DTYPES.get(type_name(tensor.dtype))
    if dtype is None or dtype.bits > 16:
        return np.asarray(tensor)
    return np.asarray(tensor.view(getattr(sys.modules["torch"], f"int{dtype.bits}"))).view(dtype.numpy)


def stored_view(memory: np.ndarray, problem: Problem, matrix: str) -> np.ndarray:
    """The logical op(A), op(B) or D, batch first, in flat memory."""
    layout = Matrix.of(problem, matrix)
    return np.ndarray(layout.shape, memory.dtype, memory, strides=[step * memory.itemsize for step in layout.strides])


def stored_array(problem: Problem, matrix: str, random: np.random.Generator | None = None) -> np.ndarray:
    """A new matrix: uninitialised, or uniform between −1 and 1."""
    layout = Matrix.of(problem, matrix)
    array = stored_view(np.empty(layout.elements, layout.dtype.numpy), problem, matrix)
    if random:
        randomise(array, random)
    return array


def randomise(array: np.ndarray, random: np.random.Generator) -> None:
    """In memory order and a piece at a time, so that a large matrix is never held twice."""
    pieces: Any = np.nditer(array, ["external_loop", "buffered", "zerosize_ok"], ["writeonly"], buffersize=1 << 16)
    with pieces:
        for piece in pieces:
            piece[...] = random.uniform(-1, 1, len(piece))


def random_vectors(problem: Problem, random: np.random.Generator) -> dict[str, np.ndarray]:
    """A bias between −1 and 1, and scales that bring the sums of such operands to where an activation bends."""
    typical_scale = math.sqrt(6 / math.sqrt(problem.k + 1))
    arrays = {}
    for vector in vectors(problem):
        low, high = (-1, 1) if vector.name == "bias" else (typical_scale / 2, typical_scale * 3 / 2)
        arrays[vector.name] = random.uniform(low, high, vector.length).astype(vector.dtype.numpy)
    return arrays


def stored_copy(array: np.ndarray, problem: Problem, matrix: str, *, fill: bool = True) -> np.ndarray:
    """The array itself if the kernel can use it where it lies, and otherwise a copy."""
    if Matrix.of(problem, matrix).fits(array):
        return array
    copy = stored_array(problem, matrix)
    if fill:
        copy[...] = array
    return copy


def require_apart(out: np.ndarray, **inputs: np.ndarray) -> None:
    if not out.flags.writeable:
        raise InputError("out is read-only.")
    for name, array in inputs.items():
        try:
            shared = np.shares_memory(out, array, max_work=10_000)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            shared = True
        if shared:
            raise overlap(name)


def overlap(name: str) -> InputError:
    return InputError(f"out overlaps the input {name}, which would be overwritten while it is read. Pass another out.")
