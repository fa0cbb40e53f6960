"""Calls to the kernels of utilities.ptx. They only queue work."""

import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from gemmlab.kernels.forks import ceil_div
from gemmlab.targets.cuda.driver import call, load_module
from gemmlab.targets.cuda.views import View

THREADS = 256


def source() -> str:
    return files(__package__).joinpath("utilities.ptx").read_text()


@cache
def _functions(ordinal: int) -> dict[str, Any]:
    module = load_module(source())
    names = "copy", "randomise", "project", "count_poison"
    return {name: call("cuModuleGetFunction", module, name.encode()) for name in names}


def _launch(ordinal: int, name: str, stream: int, *parameters: Sequence[int]) -> None:
    """The first word of the first parameter counts the threads."""
    if count := parameters[0][0]:
        words = [np.array(parameter, np.int64) for parameter in parameters]
        table = np.array([parameter.ctypes.data for parameter in words], np.int64)
        grid = ceil_div(count, THREADS), 1, 1
        call("cuLaunchKernel", _functions(ordinal)[name], *grid, THREADS, 1, 1, 0, stream, table.ctypes.data, 0)


def _in_order(*views: View) -> list[tuple[int, ...]]:
    """The shape and each view as parameters, with the first view's contiguous axis innermost."""
    axes = (0, 1, 2) if abs(views[0].strides[2]) < abs(views[0].strides[1]) else (0, 2, 1)
    shape = math.prod(views[0].shape), *(views[0].shape[axis] for axis in axes[1:])
    return [shape, *((view.address, *(view.strides[axis] for axis in axes)) for view in views)]


def copy(ordinal: int, to: View, source: View, stream: int) -> None:
    _launch(ordinal, "copy", stream, *_in_order(to, source))


def randomise(ordinal: int, to: View, dtype: str, seed: int, stream: int) -> None:
    _launch(ordinal, "randomise", stream, *_in_order(to), (seed, dtype == "bf16"))


def project(
    ordinal: int, sums: int, x: View, dtype: str, y: Sequence[int], segments: int, length: int, step: int, stream: int
) -> None:
    batch, rows, columns = x.shape
    shape, settings = (batch * segments * rows, segments, rows), (length, step, columns, dtype == "bf16", sums)
    _launch(ordinal, "project", stream, shape, (x.address, *x.strides), y, settings)


def count_poison(ordinal: int, counter: int, address: int, elements: int, stream: int) -> None:
    _launch(ordinal, "count_poison", stream, (elements, address, counter))
