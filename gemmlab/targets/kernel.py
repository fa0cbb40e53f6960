"""A kernel: what a writer emits for one candidate and one problem. It is written and assembled when first needed."""

import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gemmlab.caching import cached_property
from gemmlab.checks import checked_count
from gemmlab.errors import InputError, KernelError, UnsupportedError
from gemmlab.gemm.dtypes import DTYPES, accumulator_of, type_name
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.linear import require_array, scale_pair
from gemmlab.gemm.operands import matrices, vectors
from gemmlab.gemm.problem import Problem, element_strides
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.schedule import Schedule
from gemmlab.search.space import Candidate

if TYPE_CHECKING:
    import pandas as pd

Shortcut = Callable[[Any, Any, Any], Any]  # (x, w, out) -> x @ w, or None if the arrays are laid out otherwise
Value = TypeVar("Value")
Start = Callable[..., bool]  # launches on the addresses of A, B, D and the vectors, and says whether it could
TRACE_WARM_UPS = 3
WITHHELD = "This edited listing came from a file, so it does not run. Read it, and then call study.trust_edits()."


def shared_property(function: Callable[[Any], Value]) -> "cached_property[Value]":
    """It is worked out once for a kernel and all that its `at` gives."""

    @wraps(function)
    def shared(kernel: "Kernel") -> Value:
        return getattr(kernel.original, function.__name__) if kernel.original else function(kernel)

    return cached_property(shared)


class Kernel(ABC):
    original: "Kernel | None" = None  # the kernel for any n whose code this one runs
    cached = False  # whether its binary is kept on disk
    suffix: str  # of a file that holds the source
    target: Any  # the one that wrote it
    withheld = False  # whether the source is an edit from a file, which nobody has agreed to run
    watch: Callable[[float], None] | None = None  # is told how much of a long trace is done, and may raise to end it

    def __init__(self, problem: Problem, candidate: Candidate, plan: Any, source: str | None = None) -> None:
        self.problem, self.candidate, self.plan = problem, candidate, plan
        self.schedule: Schedule = plan.schedule
        self._edited, self._matrices, self._vectors = source, matrices(problem), vectors(problem)

    @property
    def edited(self) -> bool:
        return self._edited is not None

    @abstractmethod
    def write(self, *, traced: bool = False) -> Listing: ...

    @shared_property
    def listing(self) -> Listing:
        return self.write()

    @shared_property
    def source(self) -> str:
        return self.listing.text() if self._edited is None else self._edited

    @property
    @abstractmethod
    def binary(self) -> bytes | None:
        """The assembled kernel, or None where no tool can make it."""

    @property
    @abstractmethod
    def resources(self) -> dict[str, int]:
        """Its costs: registers, shared_bytes, workspace_bytes and code_bytes."""

    def at(self, n: int) -> "Kernel":
        """A kernel for any n, made ready for this one. Nothing is written or assembled."""
        if not self.schedule.any_n:
            raise InputError("This kernel has its n compiled in. Ask the target for one with any_n=True.")
        plan = self.plan.at(checked_count("n", n, least=1))
        problem = replace(self.problem, n=plan.problem.n)  # the plan's may be that of padded copies of the operands
        self.target.require_writable(problem)
        if broken := self.target.broken_rules(plan):
            raise InputError(f"This kernel is not valid for {problem}: {'; '.join(broken.values())}.")
        kernel = self.target.new_kernel(problem, self.candidate, plan, self._edited)
        kernel.target, kernel.original, kernel.withheld = self.target, self.original or self, self.withheld
        return kernel

    def load(self) -> None:
        """Do all that a first call would wait for."""
        _ = self.binary

    def files(self) -> dict[str, bytes]:
        """What another program needs to launch it, by file name: the source, the binary and launch.json."""
        raise UnsupportedError("--out is for the GPU targets. Write this target's source with --output FILE.")

    def __call__(
        self,
        a: Any,
        b: Any,
        out: Any = None,
        alpha: float = 1.0,
        beta: float = 0.0,
        *,
        dynamic: bool | None = None,
        bias: Any = None,
        scales: Any = None,
    ) -> Any:
        """out = alpha·a·b + beta·out, where a is m×k and b is k×n. `dynamic` is StreamK 5's launch argument.

        `bias`, and `scales` for a and for b, are for a problem whose epilogue has them.
        """
        self._check(a, b, out, alpha, beta)
        given, dynamic = self._flat_vectors(bias, scales), self._mode(dynamic)
        if alpha == 0 and not self.problem.epilogue:  # as in BLAS, A and B are not read, so a NaN does not spread
            return self._zeros(a, b) if out is None else _scaled(out, float(beta))
        return self._run(a, b, out, float(alpha), float(beta), dynamic, given)

    def _flat_vectors(self, bias: Any, scales: Any) -> dict[str, Any]:
        """The epilogue's arrays by name, each with one axis."""
        given = {} if bias is None else {"bias": bias}
        if scales is not None:
            given["scale_a"], given["scale_b"] = scale_pair(scales, "a", "b")
        flat = {}
        for name, kind, length in self._vectors:
            if name not in given:
                raise InputError(f"The kernel for {self.problem} needs {'bias' if name == 'bias' else 'scales'}=.")
            require_array(name, array := given.pop(name))
            if type_name(array.dtype) not in (kind, kind if name == "bias" else "f32"):  # f64 takes f32 scales too
                raise InputError(f"{name} has dtype {array.dtype}, and this kernel takes {DTYPES[kind].numpy_name}.")
            if math.prod(array.shape) != length or (name == "bias" and length not in array.shape):
                raise InputError(f"{name} has shape {tuple(array.shape)}, and this kernel takes ({length},).")
            flat[name] = array if array.ndim == 1 else array.reshape(length)
        if given:
            unused = "bias" if "bias" in given else "scales"
            raise InputError(f"The kernel for {self.problem} takes no {unused}. Make its problem with Problem.linear.")
        return flat

    def _transposed_shape(self, a: Any, b: Any) -> tuple[int, ...]:
        """Of the row-major array whose transpose is the result. It has a batch axis only if an input has."""
        return (self.problem.batch, self.problem.n, self.problem.result_rows)[-max(a.ndim, b.ndim) :]

    def _zeros(self, a: Any, b: Any) -> Any:
        """A column-major result, on the device that holds the inputs."""
        shape, on_gpu = self._transposed_shape(a, b), getattr(a, "is_cuda", False)
        return (a.new_zeros(shape) if on_gpu else np.zeros_like(a, order="C", shape=shape)).swapaxes(-1, -2)

    def trace(self, *, dynamic: bool | None = None) -> "pd.DataFrame":
        """Run a traced build on random data: a row for each phase of each work item, with its worker and times."""
        self.require_traceable()
        return self._trace(self._mode(dynamic))

    def starter(self, array: Any) -> Start | None:
        """A launch with no checks, for this thread and for memory that is where this array is, if there is one."""
        return None

    def shortcut(self, x: Any, w: Any, result: Any) -> Shortcut | None:
        """A quicker way to repeat this kernel's row-major `x @ w` on arrays laid out like these, on this thread."""
        return None

    @abstractmethod
    def _run(
        self, a: Any, b: Any, out: Any, alpha: float, beta: float, dynamic: bool, vectors: dict[str, Any]
    ) -> Any: ...

    @abstractmethod
    def _trace(self, dynamic: bool) -> "pd.DataFrame": ...

    def _report(self, share: float) -> None:
        if self.watch:
            self.watch(min(share, 1))

    def require_traceable(self) -> None:
        if self._edited is not None:
            unedited = "An edited listing has no traced build. Trace the kernel that it came from."
            raise KernelError(f"{WITHHELD} {unedited}" if self.withheld else unedited)
        self.require_launchable()

    def require_launchable(self) -> None:
        if self.withheld:
            raise KernelError(WITHHELD)
        if self.schedule.forever:
            raise KernelError(
                "This kernel was written with DebugPersistentKernelLoopForever and would never end, so it is not "
                "launched. Read its source, or set that parameter to 0."
            )

    def _mode(self, dynamic: bool | None) -> bool:
        self.require_launchable()
        if dynamic is not None and self.schedule.mode != 5:
            raise InputError(f"dynamic= is the launch argument of StreamK 5, and this is StreamK {self.schedule.mode}.")
        return self.schedule.dynamic if dynamic is None else bool(dynamic)

    def _check(self, a: Any, b: Any, out: Any, alpha: Any, beta: Any) -> None:
        p = self.problem
        for name, factor in ("alpha", alpha), ("beta", beta):
            if not isinstance(factor, numbers.Real) or not math.isfinite(factor):
                raise InputError(f"{name} must be a finite number, got {factor!r}.")
        if beta and out is None:
            raise InputError(f"beta is {beta}, so the product is added to C: pass C as out=.")
        if beta and Epilogue.of(p).gated:
            raise InputError("With swiglu the result has half as many rows as the product, so beta must be 0.")
        arrays = {"a": a, "b": b} if out is None else {"a": a, "b": b, "out": out}
        for (name, array), matrix in zip(arrays.items(), self._matrices, strict=False):
            require_array(name, array)
            if type_name(array.dtype) != matrix.type_name:
                raise InputError(f"{name} has dtype {array.dtype}, and this kernel takes {matrix.dtype.numpy}.")
            shapes = [matrix.shape[1:], matrix.shape] if p.batch == 1 else [matrix.shape]
            if tuple(array.shape) not in shapes:
                raise InputError(f"{name} has shape {tuple(array.shape)}, and the kernel for {p} takes {shapes[0]}.")

    def __repr__(self) -> str:
        return f"<Kernel for {self.problem}: {self.candidate}>"


def _scaled(out: Any, beta: float) -> Any:
    """beta·out in place, for an array of NumPy, CuPy or PyTorch. Where beta is 0 it is not read."""
    if isinstance(out, np.ndarray) and not out.flags.writeable:
        raise InputError("out is read-only.")
    if any(size > 1 and not stride for size, stride in zip(out.shape, element_strides(out), strict=True)):
        raise InputError("out is broadcast, so several results would share one place.")
    values = out.detach() if hasattr(out, "detach") else out
    if beta == 0:
        values[...] = 0
    elif beta != 1 and hasattr(values, "mul_"):
        values.mul_(beta)
    elif beta != 1:  # in the accumulator's type, as the kernels do
        factor = accumulator_of(type_name(values.dtype)).numpy.type(beta)
        np.multiply(values, factor, out=values, dtype=factor.dtype, casting="unsafe")
    return out
