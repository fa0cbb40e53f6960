"""Repeating a call. Finding a problem and checking its arrays takes a hundred times as long as a launch does.

So a call whose arrays were used where they lay is remembered under their layouts, and the next one that has the same
layouts passes only their addresses.
"""

import math
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gemmlab.targets.kernel import Kernel, Shortcut
from gemmlab.targets.tensors import is_tensor

KEPT_CALLS = 4096
KEPT_LAYOUTS = 4  # for one pair of shapes

# (x, weight, out, *vectors) -> the result, or None if the kernel cannot take these addresses
Repeat = Callable[..., Any]


class Shortcuts(threading.local):
    """Each Python thread has its own, as it has its own launches."""

    def __init__(self) -> None:
        self.by_layouts: dict[Hashable, Any] = {}
        self.by_shapes: dict[Hashable, list[Shortcut]] = {}  # products whose kernels compare the layouts themselves

    def remember(self, layouts: Hashable, repeat: Any) -> None:
        _keep(self.by_layouts, layouts, repeat)

    def remember_product(self, shapes: Hashable, shortcut: Shortcut | None) -> None:
        if shortcut:
            _keep(self.by_shapes, shapes, [shortcut, *self.by_shapes.pop(shapes, [])][:KEPT_LAYOUTS])


def _keep(known: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    known[key] = value
    if len(known) > KEPT_CALLS:
        del known[next(iter(known))]


def layouts(x: Any, weight: Any, bias: Any = None, out: Any = None) -> tuple[Any, ...] | None:
    """All that a call depends on but addresses. It is None unless all are tensors, or all are NumPy arrays."""
    if type(x) is np.ndarray:
        return _numpy_layouts(x, weight, bias, out)
    try:
        return (
            x.shape, x.stride(), x.dtype, x.device,
            weight.shape, weight.stride(), weight.dtype, weight.device,
            bias is not None and (bias.shape, bias.stride(), bias.dtype, bias.device),
            out is not None and (out.shape, out.stride(), out.dtype, out.device),
            sys.modules["torch"].get_num_threads(),
        )  # fmt: skip
    except (AttributeError, RuntimeError):  # RuntimeError is for a tensor that has no strides
        return None


def _numpy_layouts(*arrays: Any) -> tuple[Any, ...] | None:
    if any(type(each) is not np.ndarray and each is not None for each in arrays):
        return None
    return tuple([each is not None and (each.shape, each.strides, each.dtype, each.flags.writeable) for each in arrays])


def address(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.data_ptr() if is_tensor(array) else array.data.ptr


def repeat_of(kernel: Kernel, inputs: Sequence[Any], result: Any) -> Repeat | None:
    """How to repeat a call that used its inputs (the weight, x and the vectors) and its result where they lay."""
    if not (start := kernel.starter(result)):
        return None
    torch: Any = sys.modules["torch"] if is_tensor(result) else None
    address_of = torch.Tensor.data_ptr if torch else address
    spans, result_span = [_span(each) for each in inputs], _span(result)
    empty = allocator(result, tuple(result.shape), result.dtype)

    def repeat(x: Any, weight: Any, out: Any, *vectors: Any) -> Any:
        if out is None:
            out = empty()
            if vectors:
                ran = start(address_of(weight), address_of(x), address_of(out), *map(address_of, vectors))
            else:
                ran = start(address_of(weight), address_of(x), address_of(out))
            return out if ran else None
        d, (a, b, *rest) = address_of(out), map(address_of, (weight, x, *vectors))
        for begin, span in zip((a, b, *rest), spans, strict=True):
            if -span < begin - d < result_span:
                return None
        if torch:
            torch.autograd.graph.increment_version(out)
        return out if start(a, b, d, *rest) else None

    return repeat


def allocator(x: Any, shape: tuple[int, ...], dtype: Any) -> Callable[[], Any]:
    """A function that makes a new row-major array where x is."""
    if not is_tensor(x):
        return partial(np.empty, shape, dtype)
    torch, strides = sys.modules["torch"], tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    if x.is_cpu:  # as in the code that Inductor writes: it takes half as long as the public calls
        return partial(torch._C._dynamo.guards._empty_strided_cpu, shape, strides, dtype)
    return partial(torch.empty(0, dtype=dtype, device=x.device).new_empty, *shape)


def _span(array: Any) -> int:
    """The bytes from its first element to the end of its last."""
    strides = [stride * array.itemsize for stride in array.stride()] if is_tensor(array) else array.strides
    return array.itemsize + sum((size - 1) * stride for size, stride in zip(array.shape, strides, strict=True))
