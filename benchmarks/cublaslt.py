"""Every algorithm that cuBLASLt's heuristic offers for a problem. PyTorch only ever takes the first."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial

import torch

import gemmlab as gl

WORKSPACE_BYTES = 256 << 20  # as much as gemmlab's kernels may have
MOST_ALGORITHMS = 256

# From cublasLt.h and library_types.h.
DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 14}
COMPUTE_32F = 68
DESC_TRANSA, DESC_TRANSB = 3, 4
PREF_MAX_WORKSPACE_BYTES = 1


class HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspaceSize", c_size_t),
        ("state", c_int),
        ("wavesCount", c_float),
        ("reserved", c_int * 4),
    )


@cache
def _library() -> ctypes.CDLL:
    """The copy that PyTorch has loaded."""
    return ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.partition('.')[0]}")


def version() -> str:
    number = _library().cublasLtGetVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise RuntimeError(f"cublasLt{name} failed with status {status}.")


def _create(kind: str, *arguments: object) -> c_void_p:
    created = c_void_p()
    _call(f"{kind}Create", byref(created), *arguments)
    return created


def _set(kind: str, owner: c_void_p, attribute: int, value: c_int | c_uint64) -> None:
    _call(f"{kind}SetAttribute", owner, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


@cache
def _handle_and_workspace() -> tuple[c_void_p, torch.Tensor]:
    return _create(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def _layout(problem: gl.Problem, matrix: str) -> c_void_p:
    rows, columns, leading = problem.stored(matrix)
    return _create("MatrixLayout", DATA_TYPES[problem.dtype], c_uint64(rows), c_uint64(columns), c_int64(leading))


def algorithms(problem: gl.Problem) -> list[Callable[..., None]]:
    """For each, a function that queues `out = x @ w` on PyTorch's current stream. A is w, and B is x."""
    handle, workspace = _handle_and_workspace()
    operation = _create("MatmulDesc", COMPUTE_32F, DATA_TYPES["f32"])
    for attribute, letter in zip((DESC_TRANSA, DESC_TRANSB), problem.trans, strict=True):
        _set("MatmulDesc", operation, attribute, c_int(letter != "N"))
    a, b, d = (_layout(problem, matrix) for matrix in "abd")
    preference = _create("MatmulPreference")
    _set("MatmulPreference", preference, PREF_MAX_WORKSPACE_BYTES, c_uint64(WORKSPACE_BYTES))
    results, count = (HeuristicResult * MOST_ALGORITHMS)(), c_int()
    _call("MatmulAlgoGetHeuristic", handle, operation, a, b, d, d, preference, len(results), results, byref(count))

    def matmul(result: HeuristicResult, x: torch.Tensor, w: torch.Tensor, out: torch.Tensor) -> None:
        product = byref(c_float(1)), _pointer(w), a, _pointer(x), b
        addend = byref(c_float(0)), _pointer(out), d
        scratch = _pointer(workspace), c_size_t(WORKSPACE_BYTES)
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        _call("Matmul", handle, operation, *product, *addend, _pointer(out), d, byref(result.algo), *scratch, stream)

    return [partial(matmul, result) for result in results[: count.value] if not result.state]


def _pointer(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())
