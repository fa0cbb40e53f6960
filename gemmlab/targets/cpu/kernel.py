"""A CPU kernel that can be called on NumPy arrays."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gemmlab.errors import InputError, MachineError
from gemmlab.gemm.operands import Matrix
from gemmlab.kernels.cpu import writer
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.listing import Listing
from gemmlab.kernels.tile import read_trace, trace_shape
from gemmlab.search.space import Candidate
from gemmlab.targets.arrays import host_view, random_vectors, require_apart, stored_array, stored_copy
from gemmlab.targets.cpu.assemble import SharedObject, assemble
from gemmlab.targets.cpu.launch import Launch, runtime
from gemmlab.targets.cpu.panels import packed
from gemmlab.targets.kernel import TRACE_WARM_UPS, Kernel, Shortcut, Start, shared_property
from gemmlab.targets.tensors import is_tensor, parallel_for
from gemmlab.targets.toolchain import code_bytes

if TYPE_CHECKING:
    import pandas as pd

SCALES_AND_BETA = "a CPU kernel keeps its sums in D and scales them there, so with scales beta must be 0."


class CpuKernel(Kernel):
    suffix = ".S"
    plan: Plan
    trace_address = 0  # where the launches of a traced build write, while a harness times them

    def __init__(
        self, candidate: Candidate, plan: Plan, source: str | None, cores: Sequence[int], require: Callable[[], None]
    ) -> None:
        super().__init__(plan.problem, candidate, plan, source)
        self._cores, self._require_device, self._thread = cores, require, threading.local()

    def __reduce__(self) -> Any:
        """A copy loads its own code."""
        arguments = self.candidate, self.plan, self._edited, self._cores, self._require_device
        return type(self), arguments, {"withheld": self.withheld, "target": self.target}

    def write(self, *, traced: bool = False) -> Listing:
        return writer.write(self.plan, traced=traced)

    @shared_property
    def binary(self) -> bytes:
        return assemble(self.source, triple=self.plan.isa.triple, cached=self.cached)

    @property
    def resources(self) -> dict[str, int]:
        return self.plan.costs | {"code_bytes": code_bytes(self.binary)}

    @shared_property
    def _code(self) -> SharedObject:
        self._require_device()
        return SharedObject(self.binary)

    def load(self) -> None:
        """It starts no threads, since the calls may be on tensors."""
        self.require_launchable()
        _ = self._code, runtime()

    def new_launch(self, *, for_tensors: bool = False) -> Launch:
        """A launch for tensors runs on PyTorch's threads."""
        self.require_launchable()
        launch = Launch(self._code, self.plan, self._cores, parallel_for() if for_tensors else 0)
        launch.set(trace=self.trace_address)
        return launch

    def _own_launch(self, *, for_tensors: bool) -> Launch:
        launches = vars(self._thread).setdefault("launches", {})
        if for_tensors not in launches:
            launches[for_tensors] = self.new_launch(for_tensors=for_tensors)
        return launches[for_tensors]

    def _run(self, a: Any, b: Any, out: Any, alpha: float, beta: float, dynamic: bool, vectors: dict[str, Any]) -> Any:
        launch = self._own_launch(for_tensors=is_tensor(b))
        problem, a, b = self.problem, host_view("a", a), host_view("b", b)
        if beta and "scale_a" in vectors:
            raise InputError(f"Cannot add C: {SCALES_AND_BETA}")
        kind = self._matrices[0].dtype.numpy
        vectors = {name: np.ascontiguousarray(host_view(name, array), kind) for name, array in vectors.items()}
        try:
            if out is None:
                d = stored_array(problem, "d")
                result = out = d if max(a.ndim, b.ndim) == 3 else d[0]
            else:
                result, out = out, host_view("out", out)
                require_apart(out, a=a, b=b, **vectors)
                d = stored_copy(out, problem, "d", fill=bool(beta))
            a = packed(self.plan.isa, problem, a) if self.plan.prepacked else stored_copy(a, problem, "a")
            b = stored_copy(b, problem, "b")
        except MemoryError:
            raise MachineError(f"{problem} is too large for this machine's memory.") from None
        launch.point_at(a, b, d, **vectors)
        launch.scale(alpha, beta)
        launch.set(dynamic=dynamic)
        launch.run()
        if not Matrix.of(problem, "d").fits(out):
            out[...] = d.reshape(out.shape)
        return result

    def starter(self, array: Any) -> Start | None:
        if not isinstance(array, np.ndarray) and not getattr(array, "is_cpu", False):
            return None
        return self.new_launch(for_tensors=is_tensor(array)).starter([vector.name for vector in self._vectors])

    def shortcut(self, x: Any, w: Any, result: Any) -> Shortcut | None:
        launch = self.new_launch()
        if any(type(array) is not np.ndarray for array in (x, w, result)) or not (run := launch.expect(w, x, result)):
            return None
        empty, shape, dtype, allocates = np.empty, result.shape, result.dtype, result.flags.c_contiguous

        def multiply(x: Any, w: Any, out: Any, _alive: Launch = launch) -> Any:
            if out is None and allocates:
                out = empty(shape, dtype)
            return out if run(w, x, out) else None

        return multiply

    def _trace(self, dynamic: bool) -> "pd.DataFrame":
        self._require_device()
        launch = Launch(SharedObject(assemble(self.write(traced=True).text())), self.plan, self._cores)
        rows, random = np.zeros(trace_shape(self.schedule), np.int64), np.random.default_rng(0)
        try:
            a, b, d = (stored_array(self.problem, matrix, random) for matrix in "abd")
        except MemoryError:
            raise MachineError(f"{self.problem} is too large for this machine's memory.") from None
        a = packed(self.plan.isa, self.problem, a) if self.plan.prepacked else a
        vectors = random_vectors(self.problem, random)
        launch.point_at(a, b, d, **vectors)
        launch.set(trace=rows.ctypes.data, dynamic=dynamic)
        ticks, began = runtime().clock(), time.perf_counter()
        time.sleep(0.002)  # long enough to learn the counter's rate
        for done in range(TRACE_WARM_UPS + 1):
            self._report(done / (TRACE_WARM_UPS + 1))
            rows.fill(0)
            launch.run()
        return read_trace(rows, (runtime().clock() - ticks) / (time.perf_counter() - began) / 1e6)
