"""NVIDIA device memory: buffers, the matrices in them, and small kernels that copy, fill and project those."""

import math
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple, Self

import numpy as np

from gemmlab import host
from gemmlab.errors import InputError
from gemmlab.gemm.dtypes import DTYPES, DType, type_name
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem, element_strides
from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.cuda.driver import api, call, load_module, new_stream, outside_capture

_lock = threading.Lock()


class Buffer:
    """Freed with its last reference."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, int(call("cuMemAlloc", max(size, 1)))
        weakref.finalize(self, api().cuMemFree, self.address).atexit = False


@contextmanager
def temporary(size: int, stream: int) -> Iterator[int]:
    """Memory for the work that is queued on the stream inside this block."""
    address = call("cuMemAllocAsync", max(size, 1), stream)
    try:
        yield int(address)
    finally:
        api().cuMemFreeAsync(address, stream)


class Scratch:
    """Flags and workspace for launches that run one after another. Every kernel leaves the flags zero."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._buffers = ordinal, {"flags": list[Buffer](), "workspace": list[Buffer]()}
        self._graph_gone = host.Event()

    def reserve(self, name: str, size: int) -> int:
        """An outgrown buffer is kept, as queued launches may still use it. Doubling bounds the waste."""
        buffers = self._buffers[name]
        if size > (held := buffers[-1].size if buffers else 0):
            with outside_capture():
                buffer, stream = Buffer(max(size, 2 * held, 1 << 16)), _own_stream(self.ordinal)
                call("cuMemsetD8Async", buffer.address, 0, buffer.size, stream)
                call("cuStreamSynchronize", stream)
            buffers.append(buffer)
        return buffers[-1].address if buffers else 0

    def lend_to(self, graph: Any) -> None:
        """The driver sets our event once the graph, and everything instantiated from it, is destroyed."""
        post = api().CUhostFn(self._graph_gone.setter)
        no_sync = api().CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.value
        token = call("cuUserObjectCreate", self._graph_gone.handle, post, 1, no_sync)
        call("cuGraphRetainUserObject", graph, token, 1, api().CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE.value)

    def take_back(self) -> bool:
        return self._graph_gone.take()


_own_stream = cache(lambda ordinal: new_stream())
_scratches: dict[tuple[int, ...], Scratch] = {}


def scratch_for(ordinal: int, stream: int) -> Scratch:
    """Each stream has its own. So has each stream of each graph, since graphs may be replayed on any stream."""
    capturing, capture, graph, *_ = call("cuStreamGetCaptureInfo", stream)
    key = (ordinal, stream, int(capture)) if capturing else (ordinal, int(call("cuStreamGetId", stream)))
    if key not in _scratches:
        with _lock:
            unused = next((old for old, held in _scratches.items() if old[0] == ordinal and held.take_back()), None)
            scratch = _scratches.pop(unused) if unused else Scratch(ordinal)
            if capturing:
                scratch.lend_to(graph)
            _scratches[key] = scratch
    return _scratches[key]


# Matrices, and the PyTorch and CuPy arrays that they come from

ALIGNMENT = 16


class GpuMatrix(NamedTuple):
    """A stack of matrices. Shape and strides are (batch, rows, columns), in elements."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType

    @classmethod
    def of(cls, array: Any) -> Self:
        shape, strides = (1, 1, *array.shape)[-3:], (0, 0, *map(int, element_strides(array)))[-3:]
        return cls(address_of(array), shape, strides, DTYPES[type_name(array.dtype)])

    @classmethod
    def stored(cls, address: int, problem: Problem, matrix: str) -> Self:
        layout = Matrix.of(problem, matrix)
        return cls(address, layout.shape, layout.strides, layout.dtype)

    def suits(self, problem: Problem, matrix: str) -> bool:
        """Whether the kernel can use it where it lies."""
        axes = zip(self.shape, self.strides, Matrix.of(problem, matrix).strides, strict=True)
        return self.address % ALIGNMENT == 0 and all(size <= 1 or stride == wanted for size, stride, wanted in axes)

    def lines(self, axis: int, chosen: range) -> Self:
        """A view of some of its rows (axis 1) or columns (axis 2)."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = len(chosen), chosen.step * self.strides[axis]
        address = self.address + chosen.start * self.strides[axis] * self.dtype.bytes
        return self._replace(address=address, shape=tuple(shape), strides=tuple(strides))

    def bounds(self) -> tuple[int, int]:
        element = self.dtype.bytes
        reaches = [(size - 1) * stride * element for size, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return self.address + low, self.address + (high + element if 0 not in self.shape else low)

    def overlaps(self, other: "GpuMatrix") -> bool:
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


def stream_finder(array: Any, ordinal: int) -> Callable[[], int]:
    """A function that gives the stream on which the array's own library would queue work at that moment."""
    if hasattr(array, "data_ptr"):  # as in the code that Inductor writes, since making a Stream takes microseconds
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, ordinal)
    return lambda: sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr


def new_like(array: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    """A new array of the same library, on the same GPU."""
    if hasattr(array, "new_empty"):
        return array.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype.numpy_name))
    with array.device:
        return sys.modules["cupy"].empty(shape, dtype.numpy)


def contiguous(array: Any) -> Any:
    """The array itself, or a copy that is queued on the current stream."""
    if hasattr(array, "contiguous"):
        return array.contiguous()
    with array.device:
        return sys.modules["cupy"].ascontiguousarray(array)


def upload(address: int, array: np.ndarray, stream: int) -> None:
    """The driver has taken the array's contents by the time this returns."""
    compact = np.ascontiguousarray(array)
    call("cuMemcpyHtoDAsync", address, compact.ctypes.data, compact.nbytes, stream)


def download(array: np.ndarray, address: int, stream: int) -> np.ndarray:
    """Fill a contiguous array, once the stream has done all that is queued."""
    call("cuMemcpyDtoHAsync", array.ctypes.data, address, array.nbytes, stream)
    call("cuStreamSynchronize", stream)
    return array


# The kernels of utilities.ptx. These calls only queue work.

THREADS = 256
UTILITY_TYPES = {"f16": 0, "bf16": 1, "f8": 2, "bf8": 3}  # the codes that they take


def utilities_source() -> str:
    return files(__package__).joinpath("utilities.ptx").read_text("utf-8")


@cache
def utilities(ordinal: int) -> dict[str, Any]:
    module = load_module(utilities_source())
    names = "copy", "randomise", "project", "count_poison"
    return {name: call("cuModuleGetFunction", module, name.encode()) for name in names}


def _launch(ordinal: int, name: str, stream: int, *parameters: Sequence[int]) -> None:
    """The first word of the first parameter counts the threads."""
    if count := parameters[0][0]:
        words = [np.array(parameter, np.int64) for parameter in parameters]
        table = np.array([parameter.ctypes.data for parameter in words], np.int64)
        grid = ceil_div(count, THREADS), 1, 1
        call("cuLaunchKernel", utilities(ordinal)[name], *grid, THREADS, 1, 1, 0, stream, table.ctypes.data, 0)


def _in_order(*views: GpuMatrix) -> list[tuple[int, ...]]:
    """The shape and each view as parameters, with the first view's contiguous axis innermost."""
    axes = (0, 1, 2) if abs(views[0].strides[2]) < abs(views[0].strides[1]) else (0, 2, 1)
    shape = math.prod(views[0].shape), *(views[0].shape[axis] for axis in axes[1:])
    return [shape, *((view.address, *(view.strides[axis] for axis in axes)) for view in views)]


def copy_matrix(ordinal: int, to: GpuMatrix, source: GpuMatrix, stream: int) -> None:
    _launch(ordinal, "copy", stream, *_in_order(to, source), (to.dtype.bytes,))


def fetch(ordinal: int, source: GpuMatrix, stream: int) -> np.ndarray:
    """A copy in the host's memory."""
    array = np.empty(source.shape, source.dtype.numpy)
    if not array.size:
        return array
    with temporary(array.nbytes, stream) as address:
        copy_matrix(
            ordinal, source._replace(address=address, strides=tuple(map(int, element_strides(array)))), source, stream
        )
        return download(array, address, stream)


def randomise(ordinal: int, to: GpuMatrix, seed: int, stream: int, halvings: int = 0) -> None:
    """Uniform between −1 and 1, and then halved this many times."""
    _launch(ordinal, "randomise", stream, *_in_order(to), (seed, UTILITY_TYPES[to.dtype.name], halvings))


def project(
    ordinal: int, sums: int, x: GpuMatrix, y: Sequence[int], segments: int, length: int, step: int, stream: int
) -> None:
    batch, rows, columns = x.shape
    shape = batch * segments * rows, segments, rows
    settings = length, step, columns, UTILITY_TYPES[x.dtype.name], sums
    _launch(ordinal, "project", stream, shape, (x.address, *x.strides), y, settings)


def count_poison(ordinal: int, counter: int, address: int, elements: int, stream: int) -> None:
    _launch(ordinal, "count_poison", stream, (elements, address, counter))
