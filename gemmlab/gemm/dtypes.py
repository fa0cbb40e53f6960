"""Element types. A problem may name others, such as those in a benchmark file, but no kernel is written for them."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gemmlab.caching import cached_property
from gemmlab.errors import InputError


@dataclass(frozen=True)
class DType:
    name: str
    bits: int
    numpy_name: str  # PyTorch and CuPy call it by the same name
    roundoff: float  # the largest relative error of rounding to the nearest
    accumulator: str  # the type in which products are summed, and of alpha and beta

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @cached_property
    def numpy(self) -> np.dtype:
        if hasattr(np, self.numpy_name):
            return np.dtype(self.numpy_name)
        import ml_dtypes  # it can take a second to load, which every measuring process would pay

        return np.dtype(getattr(ml_dtypes, self.numpy_name))


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("f64", 64, "float64", 2.0**-53, "f64"),
        DType("f32", 32, "float32", 2.0**-24, "f32"),
        DType("f16", 16, "float16", 2.0**-11, "f32"),
        DType("bf16", 16, "bfloat16", 2.0**-8, "f32"),
        DType("f8", 8, "float8_e4m3fn", 2.0**-4, "f32"),
        DType("bf8", 8, "float8_e5m2", 2.0**-3, "f32"),
        DType("f8_fnuz", 8, "float8_e4m3fnuz", 2.0**-4, "f32"),  # gfx942's, in which the same bits mean half as much
        DType("bf8_fnuz", 8, "float8_e5m2fnuz", 2.0**-3, "f32"),
    )
}
FP8 = {"f8": "e4m3", "bf8": "e5m2", "f8_fnuz": "e4m3fnuz", "bf8_fnuz": "e5m2fnuz"}  # with each one's other name
FP8_RESULT = "bf16"
_SYNONYMS = {dtype.numpy_name: dtype.name for dtype in DTYPES.values()} | {other: name for name, other in FP8.items()}


def input_types(dtype: str) -> tuple[str, str]:
    """The types of A and B. Where they differ, a problem's `dtype` has both, as in `f8/bf8`."""
    a, _, b = dtype.partition("/")
    return a, b or a


def is_fp8(dtype: str) -> bool:
    return all(name in FP8 for name in input_types(dtype))


def accumulator_of(name: str) -> DType:
    return DTYPES[DTYPES[input_types(name)[0]].accumulator]


def type_name(dtype: Any) -> str:
    """Our name for a type given as text or as a NumPy, CuPy or PyTorch type. Other names pass through."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").strip().lower()
    if dtype is None or not name:
        raise InputError(f"A data type is a name such as 'f32', got {dtype!r}.")
    return "/".join(_SYNONYMS.get(part, part) for part in name.split("/"))


@lru_cache(maxsize=256)
def bytes_of(dtype: str | None) -> float:
    """The size of one element, or NaN. A type's name gives its bits; a complex type's gives those of one half."""
    bits = re.fullmatch(r"(cf|[xbt]?f|u?i|[su]|fp|float|u?int)(\d{1,3})(_\w+)?", str(dtype))
    return int(bits[2]) / (4 if bits[1] == "cf" else 8) if bits else math.nan
