"""Tensile's problem type, which configs and library logic share, in the terms of `Problem`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gemmlab.formats.dtypes import input_type
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.table import OPERATION_FEATURES

# In the order of the integer codes that logic files use.
LETTERS = {
    **{"S": "f32", "D": "f64", "C": "cf32", "Z": "cf64", "H": "f16", "4XI8": "i8x4", "I": "i32", "B": "bf16"},
    **{"I8": "i8", "I64": "i64", "X": "xf32"},
    **{"F8N": "f8_fnuz", "B8N": "bf8_fnuz", "F8B8N": "f8_fnuz/bf8_fnuz", "B8F8N": "bf8_fnuz/f8_fnuz"},
    **{"F8": "f8", "B8": "bf8", "F8B8": "f8/bf8", "B8F8": "bf8/f8"},
}
_WORDS = {"SINGLE": "f32", "DOUBLE": "f64", "HALF": "f16", "BFLOAT16": "bf16", "INT8": "i8", "INT32": "i32"}
_CODES = {str(code): dtype for code, dtype in enumerate(LETTERS.values())}
FEATURES = {
    "Sparse": "sparse",
    "GroupedGemm": "grouped",
    "UseBias": "bias",
    "Activation": "activation",
    "UseScaleAB": "scale_ab",
    "UseScaleCD": "scale_cd",
    "UseScaleAlphaVec": "scale_alpha",
    "UseScaleDVec": "scale_d",
    "MXBlockA": "block_scale",
    "MXBlockB": "block_scale",
    "SwizzleTensorA": "swizzle_a",
    "SwizzleTensorB": "swizzle_b",
    "UseE": "aux",
    "Gradient": "gradient",
    "OutputAmaxD": "amax",
}


def type_of(value: Any) -> str:
    """Our name for a letter or a code. A type that we do not know keeps its own name."""
    if (name := str(value).strip()).isdecimal():
        return _CODES.get(name, f"type{name}")
    return (LETTERS | _WORDS).get(name.upper(), name.lower())


def is_on(value: Any) -> bool:
    return str(value).strip().lower() not in ("", "0", "0.0", "false", "none", "no", "off", "[]")


@dataclass(frozen=True)
class ProblemType:
    """What all the problems of a block have in common."""

    dtype: str
    out_dtype: str
    trans: str
    features: tuple[str, ...]
    roles: str  # for each number of a size, which of m, n, b (batch) and k it multiplies; empty if not known

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "ProblemType":
        keys = {name: value for name, value in keys.items() if value is not None}
        common = keys["DataType"]
        dtype = str(input_type(*(type_of(keys.get(f"DataType{side}", common)) for side in "AB")))
        if dtype == "f32" and type_of(keys.get("F32XdlMathOp", "S")) == "xf32":
            dtype = "xf32"
        trans = "".join(_letter(keys, side) for side in "AB")
        features = [feature for name, feature in FEATURES.items() if is_on(keys.get(name))]
        if any(is_on(keys.get(f"ComplexConjugate{side}")) and trans[at] == "N" for at, side in enumerate("AB")):
            features.insert(0, "conjugate")
        roles = "mnbk" if is_on(keys.get("Batched")) else "mnk"
        if (operation := str(keys.get("OperationType", "GEMM")).lower()) != "gemm":
            features.insert(0, "convolution" if operation.startswith("conv") else "contraction")
            roles = _roles(keys)
        return cls(dtype, type_of(keys.get("DestDataType", common)), trans, tuple(dict.fromkeys(features)), roles)

    @property
    def is_gemm(self) -> bool:
        return not {"contraction", "convolution"}.intersection(self.features)

    @property
    def operation(self) -> str:
        marks = [feature for feature in self.features if feature in OPERATION_FEATURES]
        return " ".join([*marks, "GEMM"] if self.is_gemm else marks)

    def extents(self, size: Sequence[int]) -> dict[str, int]:
        """m, n, k, batch and, where `size` goes on to give them, the leading dimensions."""
        m, n, k, batch = (math.prod(x for x, r in zip(size, self.roles, strict=False) if r == role) for role in "mnkb")
        least = {"ldd": m, "ldc": m, "lda": m if self.trans[0] == "N" else k, "ldb": k if self.trans[1] == "N" else n}
        given = zip(least, size[len(self.roles) :] if self.is_gemm else (), strict=False)
        return {"m": m, "n": n, "k": k, "batch": batch} | {name: max(value, least[name]) for name, value in given}

    def problem(self, size: Sequence[int]) -> Problem:
        """The problem of a size, with no field set that only repeats a default."""
        fields: dict[str, Any] = self.extents(size)
        if len(fields) > 4:
            packed = self.extents([*size[: len(self.roles)], 0, 0, 0, 0])
            fields = {name: value for name, value in fields.items() if name[0] != "l" or value != packed[name]}
        out_dtype = None if self.out_dtype == self.dtype else self.out_dtype
        epilogue = "+".join(self.features) or None
        return Problem(**fields, dtype=self.dtype, trans=self.trans, out_dtype=out_dtype, epilogue=epilogue)


def _letter(keys: Mapping[str, Any], side: str) -> str:
    if not is_on(keys.get(f"Transpose{side}", side == "B")):  # Tensile transposes B unless told otherwise
        return "N"
    return "C" if is_on(keys.get(f"ComplexConjugate{side}")) else "T"


def _roles(keys: Mapping[str, Any]) -> str:
    """A contraction as the GEMM that does the same work: each index is free in A or B, batched, or summed."""
    a, b, in_c = keys.get("IndexAssignmentsA"), keys.get("IndexAssignmentsB"), keys.get("NumIndicesC")
    if not (isinstance(a, list) and isinstance(b, list) and isinstance(in_c, int)):
        return ""
    count = len({index for index in a + b if isinstance(index, int)})
    return "".join("k" if i >= in_c else "b" if i in a and i in b else "m" if i in a else "n" for i in range(count))
