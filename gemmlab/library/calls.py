"""Calling a library on arrays: `matmul` and `linear`."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gemmlab.errors import InputError, MachineError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES, type_name
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem, element_strides, product_shape
from gemmlab.library import operators
from gemmlab.library.operators import is_watched
from gemmlab.library.shortcuts import Shortcuts, address, layouts, repeat_of
from gemmlab.targets.base import Target
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.tensors import is_tensor


class Calls(ABC):
    """The part of a library that takes arrays. Which kernel solves a problem is the library's own choice."""

    target: Target
    winners: dict[Problem, Any]

    @abstractmethod
    def kernel(self, problem: Problem) -> Kernel: ...

    @abstractmethod
    def with_threads(self, threads: int) -> Self: ...

    def _forget_shortcuts(self) -> None:
        self._shortcuts, self._name = Shortcuts(), operators.new_name(self)

    def matmul(self, x: Any, w: Any, out: Any = None) -> Any:
        """`x @ w`. The first call for a shape finds its kernel; later ones go straight to it."""
        if type(x) is not np.ndarray and hasattr(x, "data_ptr"):
            if is_watched(x, w, out):
                x, w = self._autocast(x, w)
                return operators.matmul(self._name, x, w, out)
            return self._matmul(x, w, out)
        try:
            shortcuts = self._shortcuts.by_shapes[x.shape, w.shape]
        except (KeyError, AttributeError):
            shortcuts = []
        for shortcut in shortcuts:
            if (result := shortcut(x, w, out)) is not None:
                return result
        return self._first_product(_array(x), _array(w), out, None)

    def _matmul(self, x: Any, w: Any, out: Any) -> Any:
        key = layouts(x, w, None, out)
        repeat = self._shortcuts.by_layouts.get(key)
        if repeat and (result := repeat(x, w, out)) is not None:
            return result
        if (cast := self._autocast(x, w))[0] is not x or cast[1] is not w:
            return self._matmul(cast[0], cast[1], out)
        return self._first_product(x, _array(w), out, key)

    def _first_product(self, x: Any, w: Any, out: Any, key: Hashable) -> Any:
        problem, shape = Problem.of(x, w), product_shape(x, w)
        if out is not None:
            _check_out(out, shape, problem.result_type, "x @ w")
        result = _like(x, shape, problem.result_type) if out is None else _written(out)
        if 0 in shape:
            return result
        # Row-major x @ w is the column-major wᵀ·xᵀ, so every array is passed transposed.
        batch = shape[: len(shape) - (x.ndim > 1) - (w.ndim > 1)] if w.ndim > 2 else None
        a = _stacked(w, batch, (problem.batch, problem.k, problem.m))
        b = _stacked(x, batch, (problem.batch, problem.n, problem.k))
        d = _stacked(result, None, (problem.batch, problem.n, problem.m))
        shapes, turned = (x.shape, w.shape), self._is_better_turned(problem)
        if turned:
            x, w, (a, b, d) = w, x, (each.swapaxes(1, 2) for each in (b, a, d))
            problem = Problem.of(b[0].T, a[0].T)
        kernel = self._kernel_for(problem, x)
        kernel(a, b, d)
        if address(d) != address(result):
            result[...] = d.swapaxes(1, 2).reshape(shape)
        elif shape and _lay_in_place(kernel, (a, b, d), (w, x, result)):
            if key:
                repeat = repeat_of(kernel, (w, x), result)
                self._shortcuts.remember(key, _swapped(repeat) if turned else repeat)
            elif not is_tensor(x):
                shortcut = kernel.shortcut(x, w, result)
                self._shortcuts.remember_product(shapes, _swapped(shortcut) if turned else shortcut)
        return result[()] if out is None and not shape else result

    def _is_better_turned(self, problem: Problem) -> bool:
        """A CPU's vectors never run along N, so a D of one row is computed as its transpose, unless it was tuned."""
        one_row = problem.m == problem.batch == 1 < problem.n
        return one_row and self.target.tensor_device == "cpu" and problem not in self.winners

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
        if hasattr(x, "data_ptr") and (
            is_watched(x, weight, bias, out)
            or (scales is not None and isinstance(scales, (tuple, list)) and is_watched(*scales))
        ):
            x, weight, bias = self._autocast(x, weight, bias)
            return operators.linear(self._name, x, weight, bias, activation, scales, out, fast_accumulation)
        return self._linear(x, weight, bias, activation, scales, out, fast_accumulation)

    def _linear(self, x: Any, weight: Any, bias: Any, activation: Any, scales: Any, out: Any, fast: bool) -> Any:
        vectors: tuple[Any, ...] = () if bias is None else (bias,)
        key: Any = layouts(x, weight, bias, out)
        try:
            if scales is not None:
                vectors, of_scales = (*vectors, *scales[::-1]), layouts(*scales)
                key = key and of_scales and is_tensor(x) == is_tensor(scales[0]) and (key, of_scales)
            repeat = self._shortcuts.by_layouts.get(key := key and (key, activation, fast))
        except (TypeError, KeyError):  # the arguments are wrong, and Problem.linear says how
            repeat = key = None
        if repeat and (result := repeat(x, weight, out, *vectors)) is not None:
            return result
        if (cast := self._autocast(x, weight, bias))[0] is not x or cast[1] is not weight:
            return self._linear(cast[0], cast[1], cast[2], activation, scales, out, fast)

        x, weight, bias = _array(x), _array(weight), _array(bias)
        problem = Problem.linear(x, weight, bias, activation, scales, fast_accumulation=fast)
        shape, (m, n, k) = (*x.shape[:-1], problem.result_rows), (problem.m, problem.n, problem.k)
        if out is not None:
            _check_out(out, shape, problem.result_type, "the layer's result")
        kernel = None if 0 in shape else self._kernel_for(problem, x)
        result = _like(x, shape, problem.result_type) if out is None else _written(out)
        if kernel:
            d = _stacked(result, None, (1, n, problem.result_rows))
            a, b = weight.reshape(1, m, k), _stacked(x, None, (1, n, k))
            kernel(a, b, d, bias=bias, scales=scales and scales[::-1])  # the weight is A
            if address(d) != address(result):
                result[...] = d.swapaxes(1, 2).reshape(shape)
            elif key and _lay_in_place(kernel, (a, b, d), (weight, x, result), vectors):
                self._shortcuts.remember(key, repeat_of(kernel, (weight, x, *vectors), result))
        return result

    def _autocast(self, x: Any, weight: Any, *others: Any) -> tuple[Any, ...]:
        """Under autocast, f32 tensors take its type, if the target has kernels for that."""
        tensors, device = (x, weight, *others), self.target.tensor_device
        if not (device and is_tensor(x) and is_tensor(weight)):
            return tensors
        torch = sys.modules["torch"]
        if not torch.is_autocast_enabled(device) or torch.float32 not in (x.dtype, weight.dtype):
            return tensors
        dtype = torch.get_autocast_dtype(device)
        if type_name(dtype) not in getattr(self.target, "dtypes", ()):
            return tensors
        return tuple(each.to(dtype) if is_tensor(each) else each for each in tensors)

    def _kernel_for(self, problem: Problem, x: Any) -> Kernel:
        """Tensors get as many threads as PyTorch has."""
        library = self.with_threads(sys.modules["torch"].get_num_threads()) if is_tensor(x) else self
        try:
            return library.kernel(problem)
        except UnsupportedError:  # the strides may be too large to address, and a kernel for compact arrays copies
            if not (problem.lda or problem.ldb):
                raise
            return library.kernel(replace(problem, lda=None, ldb=None))


def _lay_in_place(kernel: Kernel, views: Sequence[Any], arrays: Sequence[Any], vectors: Sequence[Any] = ()) -> bool:
    """Whether the kernel used all of these as they are, with no copy."""
    for view, array, matrix in zip(views, arrays, "abd", strict=True):
        if address(view) != address(array) or not Matrix.of(kernel.problem, matrix).fits(view):
            return False
    if not all(each.is_contiguous() if is_tensor(each) else each.flags.c_contiguous for each in vectors):
        return False
    return kernel.problem.dtype != "f64" or all(type_name(each.dtype) == "f64" for each in vectors)


def _swapped(call: Any) -> Any:
    return call and (lambda x, w, out: call(w, x, out))


def _written(out: Any) -> Any:
    """PyTorch must hear of a write, in case it has saved the old values for a gradient."""
    if is_tensor(out):
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out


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
        return np.empty_like(array, other.numpy if other else None, order="C", shape=shape)
    except MemoryError:
        raise MachineError(f"A result of shape {shape} is too large for this machine's memory.") from None
