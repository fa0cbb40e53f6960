"""Calling a library on arrays: `matmul` and `linear`, and the shortcuts that repeat a call with little work."""

import sys
import threading
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from gemmlab.errors import InputError, MachineError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES, type_name
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem, element_strides, product_shape
from gemmlab.targets.kernel import Kernel, Shortcut

KEPT_SHAPES = 256
KEPT_LAYOUTS = 4  # for one pair of shapes


class _Shortcuts(threading.local):
    def __init__(self) -> None:
        self.by_shapes: dict[Any, list[Shortcut]] = {}


class Calls(ABC):
    """The part of a library that takes arrays. Which kernel solves a problem is the library's own choice."""

    @abstractmethod
    def kernel(self, problem: Problem) -> Kernel: ...

    def _forget_shortcuts(self) -> None:
        self._shortcuts = _Shortcuts()

    def matmul(self, x: Any, w: Any, out: Any = None) -> Any:
        """`x @ w`. The first call for a shape writes and assembles its kernel; later ones go straight to it."""
        try:
            shortcuts = self._shortcuts.by_shapes[x.shape, w.shape]
        except (KeyError, AttributeError):
            shortcuts = []
        for shortcut in shortcuts:
            if (result := shortcut(x, w, out)) is not None:
                return result
        return self._multiply(_array(x), _array(w), out)

    def _multiply(self, x: Any, w: Any, out: Any) -> Any:
        problem, shape = Problem.of(x, w), product_shape(x, w)
        if out is not None:
            _check_out(out, shape, x.dtype, "x @ w")
        if 0 in shape:
            return _like(x, shape) if out is None else out
        # Row-major x @ w is the column-major wᵀ·xᵀ, so every array is passed transposed.
        batch = shape[: len(shape) - (x.ndim > 1) - (w.ndim > 1)] if w.ndim > 2 else None
        a = _stacked(w, batch, (problem.batch, problem.k, problem.m))
        b = _stacked(x, batch, (problem.batch, problem.n, problem.k))
        result = _like(x, shape) if out is None else out
        d = _stacked(result, None, (problem.batch, problem.n, problem.m))
        kernel = self._kernel_for_any_strides(problem)
        kernel(a, b, d)
        if _address(d) != _address(result):
            result[...] = d.swapaxes(1, 2).reshape(shape)
        elif shape and all(
            _address(view) == _address(array) and Matrix.of(kernel.problem, matrix).fits(view)
            for view, array, matrix in ((a, w, "a"), (b, x, "b"), (d, result, "d"))
        ):
            self._remember((x.shape, w.shape), kernel.shortcut(x, w, result))
        return result[()] if out is None and not shape else result

    def linear(
        self,
        x: Any,
        weight: Any,
        bias: Any = None,
        activation: str | None = None,
        scales: Any = None,
        out: Any = None,
        *,
        fast_accumulation: bool = False,
    ) -> Any:
        """`activation(F.linear(x, weight, bias))` in one launch. The arguments are those of `Problem.linear`."""
        x, weight, bias = _array(x), _array(weight), _array(bias)
        problem = Problem.linear(x, weight, bias, activation, scales, fast_accumulation=fast_accumulation)
        shape, (m, n, k) = (*x.shape[:-1], problem.result_rows), (problem.m, problem.n, problem.k)
        if out is not None:
            _check_out(out, shape, problem.result_type, "the layer's result")
        kernel = None if 0 in shape else self._kernel_for_any_strides(problem)
        result = _like(x, shape, problem.result_type) if out is None else out
        if kernel:
            d = _stacked(result, None, (1, n, problem.result_rows))
            a, b = weight.reshape(1, m, k), _stacked(x, None, (1, n, k))
            kernel(a, b, d, bias=bias, scales=scales and scales[::-1])  # the weight is A
            if _address(d) != _address(result):
                result[...] = d.swapaxes(1, 2).reshape(shape)
        return result

    def _kernel_for_any_strides(self, problem: Problem) -> Kernel:
        try:
            return self.kernel(problem)
        except UnsupportedError:  # the strides may be too large to address, and a kernel for compact arrays copies
            if not (problem.lda or problem.ldb):
                raise
            return self.kernel(replace(problem, lda=None, ldb=None))

    def _remember(self, shapes: Any, shortcut: Shortcut | None) -> None:
        known = self._shortcuts.by_shapes
        if shortcut:
            known[shapes] = [shortcut, *known.pop(shapes, [])][:KEPT_LAYOUTS]
        if len(known) > KEPT_SHAPES:
            del known[next(iter(known))]


def _check_out(out: Any, shape: tuple[int, ...], dtype: Any, what: str) -> None:
    if not hasattr(out, "dtype") or isinstance(out, np.generic):
        raise InputError(f"out must be an array, got {type(out).__name__}.")
    if tuple(out.shape) != shape or type_name(out.dtype) != type_name(dtype):
        raise InputError(f"out has shape {tuple(out.shape)} and dtype {out.dtype}; {what} has {shape} and {dtype}.")
    if 0 not in shape and any(
        size > 1 and not stride for size, stride in zip(shape, element_strides(out), strict=True)
    ):
        raise InputError("out is broadcast, so several results would share one place.")


def _array(value: Any) -> Any:
    if np.ma.is_masked(value):
        raise InputError("A kernel would multiply a masked array's hidden values too. Pass array.filled(0).")
    return np.asarray(value) if isinstance(value, np.ndarray | list | tuple) else value


def _stacked(array: Any, batch: tuple[int, ...] | None, shape: tuple[int, int, int]) -> Any:
    """The array, broadcast over a batch, as a stack of transposed matrices. It is a view wherever it can be."""
    if batch is not None:
        whole = (*batch, *array.shape[-2:])
        array = array.expand(whole) if hasattr(array, "expand") else np.broadcast_to(array, whole)
    return array.reshape(shape).swapaxes(1, 2)


def _like(array: Any, shape: tuple[int, ...], dtype: str | None = None) -> Any:
    """A new row-major array of the same kind, on the same device, and unless one is named of the same type."""
    other = DTYPES.get(dtype) if dtype and dtype != type_name(array.dtype) else None
    try:
        if hasattr(array, "new_empty"):
            return array.new_empty(shape, dtype=other and getattr(sys.modules["torch"], other.numpy_name))
        return np.empty_like(array, other and other.numpy, order="C", shape=shape)
    except MemoryError:
        raise MachineError(f"A result of shape {shape} is too large for this machine's memory.") from None


def _address(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr
