"""Other tools' spellings of element types."""

import re

from gemmlab.gemm.dtypes import input_types

_SPELLINGS = {
    "f64": "d double float64 fp64",
    "f32": "s float float32 fp32 single",
    "f16": "h half float16 fp16",
    "bf16": "bfloat16",
    "xf32": "tf32",
    "cf32": "c f32_c complex64 c10::complex<float>",
    "cf64": "z f64_c complex128 c10::complex<double>",
    "i8": "int8 s8",
    "i32": "int32 s32",
    "f8": "fp8 e4m3 fe4m3 float8_e4m3fn",
    "bf8": "e5m2 fe5m2 float8_e5m2",
    "f8_fnuz": "float8_e4m3fnuz",
    "bf8_fnuz": "float8_e5m2fnuz",
    "f4": "fp4 e2m1 fe2m1 float4_e2m1fn_x2",
}
_OURS = {theirs: ours for ours, spellings in _SPELLINGS.items() for theirs in spellings.split()}


def our_type(name: str | None) -> str | None:
    """A name that we do not know passes through."""
    if name is None or name.lower() in ("non-supported type", "invalid", "void"):
        return None
    bare = re.sub(r"^(torch\.|c_)|_r$", "", name.strip().lower())
    return _OURS.get(bare, bare) or None


def input_type(a: str | None, b: str | None) -> str | None:
    """One name for the types of A and B: `f8/bf8` where they differ."""
    return f"{a.partition('/')[0]}/{b.rpartition('/')[2]}" if a and b and a != b else a or b


def amd_types(dtype: str, out_dtype: str | None, compute: str | None) -> dict[str, str]:
    """The five types as hipBLASLt spells them."""
    a, b = input_types(dtype.replace("xf32", "f32"))
    out = out_dtype or a
    compute = compute or {"f64": "f64", "cf64": "f64", "i8": "i32", "xf32": "xf32"}.get(dtype, "f32")
    types = {"a_type": a, "b_type": b, "c_type": out, "d_type": out, "compute_type": compute}
    return {key: f"{name[1:]}_c" if name.startswith("cf") else f"{name}_r" for key, name in types.items()}
