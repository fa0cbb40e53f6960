"""A library: the winners of a study, and the rule that picks one for any size."""

import math
import threading
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from gemmlab.errors import InputError, UnsupportedError
from gemmlab.problem import Problem, element_strides, product_shape, type_name
from gemmlab.search.space import Candidate
from gemmlab.targets.base import Target
from gemmlab.targets.kernel import Kernel, Shortcut, lies_as_stored
from gemmlab.targets.written import WriterTarget

KEPT_KERNELS = 256
KEPT_LAYOUTS = 4  # for one pair of shapes


class _Shortcuts(threading.local):
    def __init__(self) -> None:
        self.by_shapes: dict[Any, list[Shortcut]] = {}


class Library:
    """`winners` maps each tuned problem to its candidate, and `sources` to its listing where a user edited that."""

    def __init__(
        self, target: Target, winners: Mapping[Problem, Candidate], *, sources: Mapping[Problem, str] | None = None
    ) -> None:
        self.target, self._sources = target, dict(sources or {})
        self.winners = {problem: dict(candidate) for problem, candidate in winners.items()}
        self._kernels, self._shortcuts = lru_cache(KEPT_KERNELS)(self._write), _Shortcuts()

    def candidate(self, problem: Problem) -> Candidate:
        """The winner of the nearest tuned size that is valid here, or failing that the target's first guess."""
        self.target.require(problem)
        for tuned in sorted(self.winners, key=lambda tuned: _distance(tuned, problem)):
            if not self.target.rejections(problem, self.winners[tuned]):
                return dict(self.winners[tuned])
        for start in self.target.starts(problem):
            return start
        raise UnsupportedError(f"No candidate of this library is valid for {problem}. Tune that size too.")

    def kernel(self, problem: Problem) -> Kernel:
        return self._kernels(problem)

    def _write(self, problem: Problem) -> Kernel:
        if problem in self._sources and isinstance(self.target, WriterTarget):
            return self.target.kernel(problem, self.winners[problem], source=self._sources[problem])
        return self.target.kernel(problem, self.candidate(problem))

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
            _check_out(out, shape, x.dtype)
        if 0 in shape:
            return _like(x, shape) if out is None else out
        # Row-major x @ w is the column-major wᵀ·xᵀ, so every array is passed transposed.
        batch = shape[: len(shape) - (x.ndim > 1) - (w.ndim > 1)] if w.ndim > 2 else None
        a = _stacked(w, batch, (problem.batch, problem.k, problem.m))
        b = _stacked(x, batch, (problem.batch, problem.n, problem.k))
        result = _like(x, shape) if out is None else out
        d = _stacked(result, None, (problem.batch, problem.n, problem.m))
        kernel = self.kernel(problem)
        kernel(a, b, d)
        if _address(d) != _address(result):
            result[...] = d.swapaxes(1, 2).reshape(shape)
        elif shape and all(
            _address(view) == _address(array) and lies_as_stored(view, problem, matrix)
            for view, array, matrix in ((a, w, "a"), (b, x, "b"), (d, result, "d"))
        ):
            self._remember((x.shape, w.shape), kernel.shortcut(x, w, result))
        return result[()] if out is None and not shape else result

    def _remember(self, shapes: Any, shortcut: Shortcut | None) -> None:
        known = self._shortcuts.by_shapes
        if shortcut:
            known[shapes] = [shortcut, *known.pop(shapes, [])][:KEPT_LAYOUTS]
        if len(known) > KEPT_KERNELS:
            del known[next(iter(known))]

    def __repr__(self) -> str:
        return f"<Library of {len(self.winners)} tuned size{'s' * (len(self.winners) != 1)} for {self.target.device}>"


def _distance(a: Problem, b: Problem) -> tuple[float, bool]:
    """Doublings of each size. Another type or transpose counts as two, and other strides only break ties."""
    sizes = sum(abs(math.log2(max(getattr(a, s), 1) / max(getattr(b, s), 1))) for s in ("m", "n", "k", "batch"))
    return sizes + 2 * sum(x != y for x, y in zip((a.dtype, *a.trans), (b.dtype, *b.trans), strict=True)), a != b


def _check_out(out: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if not hasattr(out, "dtype") or isinstance(out, np.generic):
        raise InputError(f"out must be an array, got {type(out).__name__}.")
    if tuple(out.shape) != shape or type_name(out.dtype) != type_name(dtype):
        raise InputError(f"out has shape {tuple(out.shape)} and dtype {out.dtype}; x @ w has {shape} and {dtype}.")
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


def _like(array: Any, shape: tuple[int, ...]) -> Any:
    """A new row-major array of the same kind, on the same device."""
    try:
        return array.new_empty(shape) if hasattr(array, "new_empty") else np.empty_like(array, order="C", shape=shape)
    except MemoryError:
        raise UnsupportedError(f"A result of shape {shape} is too large for this machine's memory.") from None


def _address(array: Any) -> int:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr
