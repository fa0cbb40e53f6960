"""The problem: D = alpha·op(A)·op(B) + beta·C, column-major as in BLAS."""

import math
import numbers
import operator
import re
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self

from gemmlab.errors import InputError

ELEMENT_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2}
ARRAY_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_SHORT_NAMES = {long: short for short, long in ARRAY_TYPES.items()}
_LEADING = ("lda", "ldb", "ldc", "ldd")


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
        given = [name for name in _LEADING if getattr(self, name) is not None]
        tidy: dict[str, Any] = {name: _count(name, getattr(self, name)) for name in ("m", "n", "k", "batch", *given)}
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
        from gemmlab.arrays import product_of

        return cls(**product_of(x, w))

    @classmethod
    def parse(cls, size: str, **rest: Any) -> Self:
        """Read `MxNxK` or `MxNxKxBATCH`."""
        if not re.fullmatch(r"\d{1,18}([x×]\d{1,18}){2,3}", size.strip().lower()):
            raise InputError(f"Cannot read {size!r} as a size. Write MxNxK or MxNxKxBATCH, such as 512x384x1024.")
        sizes = zip(("m", "n", "k", "batch"), map(int, re.findall(r"\d+", size)), strict=False)
        return cls(**rest | dict(sizes))

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k * self.batch

    def stored(self, matrix: str) -> tuple[int, int, int]:
        """Rows, columns and leading dimension of matrix "a", "b" or "d" as it lies in memory."""
        rows, columns, letter, leading = {
            "a": (self.m, self.k, self.trans[0], self.lda),
            "b": (self.k, self.n, self.trans[1], self.ldb),
            "d": (self.m, self.n, "N", self.ldd or self.ldc),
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


def type_name(dtype: Any) -> str:
    """Our name for a type given as text or as a NumPy, CuPy or PyTorch type. Other names pass through."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.").strip().lower()
    if dtype is None or not name:
        raise InputError(f"A data type is a name such as 'f32', got {dtype!r}.")
    return _SHORT_NAMES.get(name, name)


def _count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < 0:
        raise InputError(f"{name} must be a whole number that is not negative, got {value!r}.")
    return operator.index(value)
