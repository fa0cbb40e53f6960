"""What kernels need of PyTorch. It is never imported: whoever passes a tensor has done that."""

import ctypes
import sys
from functools import cache
from typing import Any


def is_tensor(array: Any) -> bool:
    return hasattr(array, "data_ptr")


def activate(activation: str | None, y: Any) -> Any:
    """PyTorch's own form of an epilogue's activation."""
    functional = sys.modules["torch"].nn.functional
    if activation == "swiglu":
        gate, up = y.chunk(2, dim=-1)
        return functional.silu(gate) * up
    if activation in ("gelu", "gelu_erf"):
        return functional.gelu(y, approximate="tanh" if activation == "gelu" else "none")
    return getattr(functional, activation)(y) if activation else y


@cache
def parallel_for() -> int:
    """The address of the C function that runs a loop on PyTorch's threads, or 0 before PyTorch 2.10."""
    function: Any = getattr(ctypes.CDLL(sys.modules["torch"]._C.__file__), "torch_parallel_for", 0)
    return ctypes.cast(function, ctypes.c_void_p).value or 0
