"""The problem: D = alpha·op(A)·op(B) + beta·C, column-major as in BLAS."""

import math
import numbers
import re
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from gemmlab.checks import checked_count
from gemmlab.errors import InputError
from gemmlab.gemm.dtypes import FP8_RESULT, input_types, is_fp8, type_name
from gemmlab.gemm.epilogue import BARE, Epilogue
from gemmlab.gemm.linear import layer_epilogue, layer_type

LEADING = ("lda", "ldb", "ldc", "ldd")


@dataclass(frozen=True)
class Problem:
    """One GEMM: op(A) is m×k, op(B) is k×n, and `trans` says how A and B are stored.

    A problem holds any type and size that a file can name. Only a target refuses one.
    """

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "f32"
    trans: str = "NN"
    _: KW_ONLY
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    ldd: int | None = None
    beta: float | None = None
    out_dtype: str | None = None
    epilogue: str | None = None

    def __post_init__(self) -> None:
        counts = ["m", "n", "k", "batch", *(name for name in LEADING if getattr(self, name) is not None)]
        tidy: dict[str, Any] = {name: checked_count(name, getattr(self, name)) for name in counts}
        if not isinstance(self.trans, str) or not re.fullmatch("[NTC]{2}", self.trans.upper()):
            raise InputError(f"trans is two letters, A's then B's, such as 'NN' or 'TN'; got {self.trans!r}.")
        tidy |= {"trans": self.trans.upper(), "dtype": type_name(self.dtype)}
        if self.out_dtype is not None:
            tidy["out_dtype"] = type_name(self.out_dtype)
        if self.beta is not None:
            if not isinstance(self.beta, numbers.Real) or not math.isfinite(self.beta):
                raise InputError(f"beta must be a finite number, got {self.beta!r}.")
            tidy["beta"] = float(self.beta)
        for name, value in tidy.items():
            object.__setattr__(self, name, value)

    @classmethod
    def of(cls, x: Any, w: Any) -> Self:
        """The problem behind `x @ w`. A row-major product is the column-major product wᵀ·xᵀ, so m and n swap."""
        shape = product_shape(x, w)
        rows, columns = (x.shape[-2] if x.ndim > 1 else 1), (w.shape[-1] if w.ndim > 1 else 1)
        batch = math.prod(shape[: len(shape) - (x.ndim > 1) - (w.ndim > 1)])
        (trans_a, lda), (trans_b, ldb) = _storage(w), _storage(x)
        if w.ndim <= 2 and batch != 1:  # one weight for the whole batch: the rows of x are simply stacked
            rows, batch, trans_b, ldb = rows * batch, 1, "N", ldb if trans_b == "N" else None
        return cls(columns, rows, x.shape[-1], batch, x.dtype, trans_a + trans_b, lda=lda, ldb=ldb)

    @classmethod
    def linear(
        cls,
        x: Any,
        weight: Any,
        bias: Any = None,
        activation: str | None = None,
        scales: Any = None,
        *,
        fast_accumulation: bool = False,
        packed: bool = False,
    ) -> Self:
        """The problem behind `activation(F.linear(x, weight, bias))`. The weight is [out, in], so m is out.

        `scales` is a pair of f32 arrays, for x and the weight: one number each, or one a row.
        `packed` is for a CPU weight that is packed ahead of time.
        """
        dtype = layer_type(x, weight)
        epilogue = layer_epilogue(x, weight, bias, activation, scales, fast_accumulation)._replace(
            packed_a=bool(packed)
        )
        (m, k), n = weight.shape, math.prod(x.shape[:-1])
        (trans_a, lda), (trans_b, ldb) = _storage(weight.T), _storage(x)
        if x.ndim > 2 and n != x.shape[-2]:  # the rows of x are simply stacked
            trans_b, ldb = "N", ldb if trans_b == "N" else None
        out_dtype = FP8_RESULT if is_fp8(dtype) else None
        return cls(m, n, k, 1, dtype, trans_a + trans_b, lda=lda, ldb=ldb, out_dtype=out_dtype, epilogue=epilogue.text)

    @classmethod
    def parse(cls, size: str, **rest: Any) -> Self:
        """Read `MxNxK` or `MxNxKxBATCH`."""
        if not re.fullmatch(r"\d{1,18}([x×]\d{1,18}){2,3}", size.strip().lower()):
            raise InputError(f"Cannot read {size!r} as a size. Write MxNxK or MxNxKxBATCH, such as 512x384x1024.")
        rest.update(zip(("m", "n", "k", "batch"), map(int, re.findall(r"\d+", size)), strict=False))
        return cls(**rest)

    def with_word(self, word: str) -> Self:
        """With what a user typed after a size: transposes, a type, an epilogue, or `bare` for no epilogue."""
        if re.fullmatch("[NTC]{2}", word.upper()):
            return replace(self, trans=word)
        if word == BARE or "+" in word or not Epilogue.parse(word).others:
            return replace(self, epilogue=Epilogue.parse(word).text)
        return replace(self, dtype=word)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    @property
    def result_type(self) -> str:
        """D's type. Unless `out_dtype` names one it is A's, or bf16 for fp8."""
        return self.out_dtype or (FP8_RESULT if is_fp8(self.dtype) else input_types(self.dtype)[0])

    @property
    def result_rows(self) -> int:
        """D's rows: m, or half of them for swiglu."""
        return self.m // 2 if self.epilogue and Epilogue.of(self).gated else self.m

    def stored(self, matrix: str) -> tuple[int, int, int]:
        """Rows, columns and leading dimension of matrix "a", "b" or "d" as it lies in memory."""
        rows, columns, letter, leading = {
            "a": (self.m, self.k, self.trans[0], self.lda),
            "b": (self.k, self.n, self.trans[1], self.ldb),
            "d": (self.result_rows, self.n, "N", self.ldd or self.ldc),
        }[matrix]
        if letter != "N":
            rows, columns = columns, rows
        return rows, columns, leading or max(rows, 1)

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set; `Problem(**problem.to_dict())` is equal to `problem`."""
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def __str__(self) -> str:
        batch = f" batch {self.batch}" if self.batch != 1 else ""
        extras = "".join(f" {name}={value}" for name, value in list(self.to_dict().items())[6:])
        return f"{self.m}×{self.n}×{self.k}{batch} {self.dtype} {self.trans}{extras}"


def element_strides(array: Any) -> tuple[float, ...]:
    """The strides of a NumPy, CuPy or PyTorch array, in elements."""
    return array.stride() if hasattr(array, "stride") else tuple(stride / array.itemsize for stride in array.strides)


def product_shape(x: Any, w: Any) -> tuple[int, ...]:
    """The shape of `x @ w`, or an error that says why there is no such product."""
    for name, array in ("x", x), ("w", w):
        if not hasattr(array, "dtype") or not getattr(array, "ndim", 0):
            raise InputError(f"{name} must be an array of at least one dimension, got {type(array).__name__}.")
    if type_name(x.dtype) != type_name(w.dtype):
        raise InputError(f"x is {x.dtype} and w is {w.dtype}. Convert one of them: a kernel multiplies one type.")
    refusal = f"Cannot multiply shapes {tuple(x.shape)} and {tuple(w.shape)}"
    if x.shape[-1] != (depth := w.shape[-min(w.ndim, 2)]):
        raise InputError(f"{refusal}: x has {x.shape[-1]} columns and w has {depth} rows.")
    try:
        batch = np.broadcast_shapes(x.shape[:-2], w.shape[:-2])
    except ValueError:
        raise InputError(f"{refusal}: their batch dimensions do not broadcast.") from None
    return (*batch, *x.shape[-2:-1], *(w.shape[-1:] if w.ndim > 1 else ()))


def _storage(array: Any) -> tuple[str, int | None]:
    """The letter and leading dimension under which an array's transpose is a column-major operand, where it lies."""
    if array.ndim > 1:
        strides = element_strides(array)
        for letter, fast, slow in ("N", -1, -2), ("T", -2, -1):
            length, count, leading = array.shape[fast], array.shape[slow], strides[slow]
            if (strides[fast] == 1 or length == 1) and (count == 1 or (leading >= length and leading % 1 == 0)):
                return letter, int(leading) if count > 1 and leading > length > 0 else None
    return "N", None
