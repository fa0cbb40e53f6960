"""An NVIDIA kernel that can be called on PyTorch, CuPy and NumPy arrays."""

import json
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from gemmlab.errors import InputError
from gemmlab.gemm.operands import Matrix, matrices
from gemmlab.gemm.problem import Problem, element_strides
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.ptx.plan import GpuPlan
from gemmlab.kernels.tile import read_trace, trace_shape
from gemmlab.search.space import Candidate
from gemmlab.targets.arrays import host_view, overlap, random_vectors, require_apart, stored_view
from gemmlab.targets.cuda import driver
from gemmlab.targets.cuda.compile import Cubin, compile_or_recall, compile_ptx, disassemble
from gemmlab.targets.cuda.launch import Launcher, describe
from gemmlab.targets.cuda.memory import (
    ALIGNMENT,
    GpuMatrix,
    address_of,
    common_ordinal,
    contiguous,
    new_like,
    ordinal_of,
    randomise,
    stream_finder,
    temporary,
    upload,
    utilities,
)
from gemmlab.targets.kernel import TRACE_WARM_UPS, Kernel, Shortcut, Start, shared_property

if TYPE_CHECKING:
    import pandas as pd

SOURCE, CUBIN = "kernel.ptx", "kernel.cubin"
DEFAULT_STREAM = 0


class KernelOwner(Protocol):
    """What a kernel asks of its target."""

    ordinal: int

    def compile_for(self) -> tuple[str, int | None]: ...

    def solution(self, candidate: Candidate) -> str: ...

    def require_card(self, ordinal: int) -> None: ...


class CudaKernel(Kernel):
    suffix = ".ptx"
    plan: GpuPlan

    def __init__(
        self,
        target: KernelOwner,
        write: Callable[..., Listing],
        problem: Problem,
        candidate: Candidate,
        plan: GpuPlan,
        source: str | None,
    ) -> None:
        super().__init__(problem, candidate, plan, source)
        self._target, self._write, self._launchers = target, write, dict[int, Launcher]()

    def write(self, *, traced: bool = False) -> Listing:
        return self._write(self.plan, traced=traced)

    @shared_property
    def cubin(self) -> Cubin | None:
        return (compile_or_recall if self.cached else compile_ptx)(self.source, *self._target.compile_for())

    @shared_property
    def _modules(self) -> dict[int, Any]:
        """Its loaded code, by GPU."""
        return {}

    @property
    def binary(self) -> bytes | None:
        return self.cubin and self.cubin.binary

    @property
    def resources(self) -> dict[str, int]:
        """Registers, spills and code size are the compiler's, and are absent without ptxas or a driver."""
        planned = {"shared_bytes": self.plan.shared_bytes, "workspace_bytes": self.plan.workspace_bytes}
        return planned | (self.cubin.resources if self.cubin else {})

    def files(self) -> dict[str, bytes]:
        """The PTX, the machine code where it can be made, and the launch description."""
        files = {SOURCE: self.source.encode("ascii", "replace")} | ({CUBIN: self.binary} if self.binary else {})
        names = {"source": SOURCE, "cubin": self.binary and CUBIN}
        names["cubin_arch"] = self.binary and self._target.compile_for()[0]
        description = describe(self.plan, self._target.solution(self.candidate)) | names
        return files | {"launch.json": json.dumps(description, indent=2).encode() + b"\n"}

    def sass(self) -> str:
        """The machine code, disassembled."""
        return disassemble(self.binary)

    def launcher(self, ordinal: int) -> Launcher:
        if ordinal not in self._launchers:
            self.require_launchable()
            self._target.require_card(ordinal)
            with driver.current(ordinal):
                if ordinal not in self._modules:
                    self._modules[ordinal] = driver.load_module(self.source, self.binary)
                self._launchers[ordinal] = Launcher(self._modules[ordinal], self.plan, ordinal)
        return self._launchers[ordinal]

    def load(self) -> None:
        """With the kernel that copies an operand whose layout does not suit."""
        ordinal = self.launcher(self._target.ordinal).ordinal
        with driver.current(ordinal):
            utilities(ordinal)

    def _run(self, a: Any, b: Any, out: Any, alpha: float, beta: float, dynamic: bool, vectors: dict[str, Any]) -> Any:
        inputs = {"a": a, "b": b} | vectors
        ordinal = common_ordinal(**inputs, out=out)
        if ordinal is None:
            on_host = {name: host_view(name, array) for name, array in inputs.items()}
            return self._run_from_host(on_host, out, alpha, beta, dynamic)
        if out is None:
            out = new_like(a, self._transposed_shape(a, b), self._matrices[2].dtype).swapaxes(-1, -2)
        inputs |= {name: contiguous(array) for name, array in vectors.items()}
        views = {name: GpuMatrix.of(array) for name, array in inputs.items()}
        d = GpuMatrix.of(out)
        if any(size > 1 and not stride for size, stride in zip(d.shape, d.strides, strict=True)):
            raise InputError("out is broadcast, so several results would share one place.")
        for name, view in views.items():
            if d.overlaps(view):
                raise overlap(name)
        launcher, factors = self.launcher(ordinal), [views[name].address for name in vectors]
        stream = stream_finder(a, ordinal)()
        with driver.current(ordinal):
            launcher.multiply(views["a"], views["b"], d, stream, alpha, beta, dynamic, factors)
        return out

    def _run_from_host(self, inputs: dict[str, np.ndarray], out: Any, alpha: float, beta: float, dynamic: bool) -> Any:
        launcher, stored = self.launcher(self._target.ordinal), self.plan.problem
        a, b, *vectors = inputs.values()
        if out is None:
            out = np.empty(self._transposed_shape(a, b), self._matrices[2].dtype.numpy).mT
        d = host_view("out", out)
        require_apart(d, **inputs)
        with driver.current(launcher.ordinal), ExitStack() as temporaries:
            addresses = []
            for matrix, array in zip("abd", (a, b, d), strict=True):
                memory = np.zeros(Matrix.of(stored, matrix).elements, array.dtype)
                addresses.append(temporaries.enter_context(temporary(memory.nbytes, DEFAULT_STREAM)))
                if matrix != "d" or beta:
                    stored_view(memory, stored, matrix)[...] = array
                    driver.call("cuMemcpyHtoD", addresses[-1], memory.ctypes.data, memory.nbytes)
            factors = _uploaded(vectors, temporaries)
            launcher.launch(addresses[0], addresses[1], addresses[2], DEFAULT_STREAM, alpha, beta, dynamic, 0, factors)
            driver.call("cuMemcpyDtoH", memory.ctypes.data, addresses[-1], memory.nbytes)
        d[...] = stored_view(memory, stored, "d").reshape(d.shape)
        return out

    def starter(self, array: Any) -> Start | None:
        ordinal = ordinal_of(array)
        if ordinal is None or matrices(self.plan.problem) != self._matrices:
            return None
        launch, dynamic, stream = self.launcher(ordinal).launch, self.schedule.dynamic, stream_finder(array, ordinal)
        context, push, pop = driver.context(ordinal), driver.api().cuCtxPushCurrent, driver.api().cuCtxPopCurrent

        def start(a: int, b: int, d: int, *vectors: int) -> bool:
            if (a | b | d) % ALIGNMENT:
                return False
            push(context)
            try:
                launch(a, b, d, stream(), 1.0, 0.0, dynamic, 0, vectors)
            finally:
                pop()
            return True

        return start

    def shortcut(self, x: Any, w: Any, result: Any) -> Shortcut | None:
        if not (start := self.starter(x)):
            return None
        kind, shape, dtype = type(x), tuple(result.shape), self._matrices[2].dtype
        layouts = [_layout(array) for array in (w, x, result)]
        a_bytes, b_bytes, d_bytes = (matrix.nbytes for matrix in self._matrices)

        def multiply(x: Any, w: Any, out: Any) -> Any:
            if not isinstance(x, kind) or [_layout(w), _layout(x)] != layouts[:2]:
                return None
            out = new_like(x, shape, dtype) if out is None else out
            if _layout(out) != layouts[2]:
                return None
            a, b, d = address_of(w), address_of(x), address_of(out)
            if -a_bytes < a - d < d_bytes or -b_bytes < b - d < d_bytes:
                return None
            return out if start(a, b, d) else None

        return multiply

    def _trace(self, dynamic: bool) -> "pd.DataFrame":
        ordinal, stored = self._target.ordinal, self.plan.problem
        self._target.require_card(ordinal)
        source, rows = self.write(traced=True).text(), np.zeros(trace_shape(self.schedule), np.int64)
        cubin = compile_ptx(source, *self._target.compile_for())
        with driver.current(ordinal), ExitStack() as temporaries:
            launcher = Launcher(driver.load_module(source, cubin and cubin.binary), self.plan, ordinal)
            sizes = [*(matrix.nbytes for matrix in matrices(stored)), rows.nbytes]
            a, b, d, trace = (temporaries.enter_context(temporary(size, DEFAULT_STREAM)) for size in sizes)
            for seed, (matrix, address) in enumerate({"a": a, "b": b}.items()):
                randomise(ordinal, GpuMatrix.stored(address, stored, matrix), seed, DEFAULT_STREAM)
            factors = _uploaded(random_vectors(stored, np.random.default_rng(0)).values(), temporaries)
            for _ in range(TRACE_WARM_UPS + 1):
                driver.call("cuMemsetD8Async", trace, 0, rows.nbytes, DEFAULT_STREAM)
                launcher.launch(a, b, d, DEFAULT_STREAM, 1.0, 0.0, dynamic, trace, factors)
            driver.call("cuMemcpyDtoH", rows.ctypes.data, trace, rows.nbytes)
        return read_trace(rows, ticks_per_us=1000)


def _uploaded(arrays: Iterable[np.ndarray], temporaries: ExitStack) -> list[int]:
    addresses = []
    for array in arrays:
        addresses.append(temporaries.enter_context(temporary(array.nbytes, DEFAULT_STREAM)))
        upload(addresses[-1], array, DEFAULT_STREAM)
    return addresses


def _layout(array: Any) -> Any:
    return hasattr(array, "dtype") and (array.dtype, array.device, array.shape, element_strides(array))
