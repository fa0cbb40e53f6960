"""The NVIDIA harness: a check by projections, and graph replays between device events on operands that rotate."""

import importlib.util
import math
import secrets
import time
import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from gemmlab.gemm.operands import Matrix, matrices
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import ceil_div, round_up
from gemmlab.targets.base import Measurement
from gemmlab.targets.cuda import model
from gemmlab.targets.cuda.driver import Card, api, call, new_stream
from gemmlab.targets.cuda.kernel import CudaKernel
from gemmlab.targets.cuda.memory import Buffer, GpuMatrix, count_poison, project, randomise, scratch_for
from gemmlab.targets.reference import error_bound, projection_factor, typical_result
from gemmlab.targets.timing import Harness, Pace, Reference, Timer

GUARD_BYTES = 1 << 14
ROTATION = 8  # about this many times the L2 cache pass before an operand is used again
MAX_SETS = 128  # so problems under a few megabytes are timed from the cache, which is where they would be
BATCH_US = 1000
LONGEST_REST_SECONDS = 0.05  # a timing that is longer than this meets the power limit whatever came before it
SEGMENT = 256
POISON = 0xFF  # as every byte, it is a NaN in both types


class Checker:
    """Checks a large product cheaply but wholly, by Freivalds' idea: if D = A·B then D·v = A·(B·v) for a random v.

    Every element of D is in one projection. Each covers a segment of one row, so that rounding cannot hide a fault.
    """

    def __init__(self, problem: Problem, a: GpuMatrix, b: GpuMatrix, ordinal: int, stream: int) -> None:
        self.problem, self.ordinal, self.stream, p = problem, ordinal, stream, problem
        self.shape, random = (p.batch, ceil_div(p.n, SEGMENT), p.m), np.random.default_rng()
        weights = random.uniform(0.5, 1, p.n) * random.choice((-1, 1), p.n)
        self._weights, self._sums = Buffer(weights.nbytes), Buffer(8 * math.prod(self.shape))
        call("cuMemcpyHtoDAsync", self._weights.address, weights.ctypes.data, weights.nbytes, stream)
        segments = self.shape[1]
        through_b = Buffer(8 * p.batch * segments * p.k)
        self._weigh(through_b, b)
        by_segment = through_b.address, segments * p.k, p.k
        project(ordinal, self._sums.address, a, by_segment, segments, p.k, 0, stream)
        self._product = self._fetch(np.empty(self.shape))

    def _weigh(self, sums: Buffer, matrix: GpuMatrix) -> None:
        weights = self._weights.address, 0, SEGMENT
        project(self.ordinal, sums.address, matrix, weights, self.shape[1], SEGMENT, SEGMENT, self.stream)

    def _fetch(self, array: np.ndarray) -> np.ndarray:
        call("cuMemcpyDtoHAsync", array.ctypes.data, self._sums.address, array.nbytes, self.stream)
        call("cuStreamSynchronize", self.stream)
        return array

    def projection(self, d: GpuMatrix) -> np.ndarray:
        self._weigh(self._sums, d)
        return self._fetch(np.empty(self.shape))

    def fault(self, d: GpuMatrix, alpha: float, added: np.ndarray | float = 0.0, beta: float = 0.0) -> str | None:
        """`added` is the projection of C."""
        p, found = self.problem, self.projection(d)
        typical = typical_result(p, alpha, beta)
        # Tensor cores truncate, which adds a bias at each step of 16 products.
        bound = error_bound(p, result=typical, sums=typical, roundings=p.k / 4)
        tolerance = projection_factor(min(p.n, SEGMENT)) * bound
        bad = ~(np.abs(found - alpha * self._product - beta * added) <= tolerance)
        if not bad.any():
            return None
        batch, segment, row = map(int, np.argwhere(bad)[0])
        where = f"row {row}, columns {segment * SEGMENT} to {min((segment + 1) * SEGMENT, p.n) - 1}"
        why = "is NaN or was never written" if np.isnan(found[batch, segment, row]) else "is wrong"
        return f"{bad.sum():,} of {bad.size:,} projections fail: in matrix {batch}, {where}, something {why}"

    def strays(self, memory: int, size: int) -> int:
        """How many elements besides D's were written in the poisoned memory around it."""
        d = Matrix.of(self.problem, "d")
        elements = size // d.dtype.bytes
        call("cuMemsetD8Async", self._sums.address, 0, 8, self.stream)
        count_poison(self.ordinal, self._sums.address, memory, elements, self.stream)
        return elements - int(self._fetch(np.empty(1, np.int64))[0]) - math.prod(d.shape)


def bytes_needed(problem: Problem) -> int:
    return sum(matrix.nbytes for matrix in matrices(problem))


class CudaHarness(Harness):
    clearly_slower = 1.3  # the clock falls by a tenth whenever the power limit is reached
    search = Pace(seconds=0.008, fewest=3, most=5)
    final = Pace(seconds=0.08, fewest=9, most=41)
    _rested_at = 0.0  # by the host's clock. All the harnesses of a process are on one GPU, so they share it.

    def __init__(self, problem: Problem, card: Card) -> None:
        super().__init__(problem)
        self.ordinal, self.stream, self._us = card.ordinal, new_stream(), 0.0
        self._events = [call("cuEventCreate", 0) for _ in range(2)]
        sizes = [round_up(matrix.nbytes, 1024) + GUARD_BYTES for matrix in matrices(problem)]
        sets = min(max(round(ROTATION * card.l2_bytes / bytes_needed(problem)), 1), MAX_SETS)
        self._memory = Buffer(GUARD_BYTES + sets * sum(sizes))
        self.nbytes, self._d_bytes = self._memory.size, GUARD_BYTES + sizes[2]
        # Everything around and between the matrices is NaN, so a stray read shows as well as a stray write.
        call("cuMemsetD8Async", self._memory.address, POISON, self._memory.size, self.stream)
        self.sets: list[tuple[GpuMatrix, GpuMatrix, GpuMatrix]] = []
        for start in range(self._memory.address + GUARD_BYTES, self._memory.address + self.nbytes, sum(sizes)):
            a, b, d = (GpuMatrix.stored(start + sum(sizes[:i]), problem, matrix) for i, matrix in enumerate("abd"))
            self.sets.append((a, b, d))
            for view in a, b, d:
                self._randomise(view)
        self._checker = Checker(problem, *self.sets[0][:2], self.ordinal, self.stream)

    def _randomise(self, view: GpuMatrix) -> None:
        randomise(self.ordinal, view, secrets.randbits(63), self.stream)

    def check(self, kernel: CudaKernel, alpha: float, beta: float) -> str | None:
        launcher, (a, b, d) = kernel.launcher(self.ordinal), self.sets[0]
        call("cuMemsetD8Async", d.address - GUARD_BYTES, POISON, self._d_bytes, self.stream)
        c: np.ndarray | float = 0.0
        if beta:
            self._randomise(d)
            c = self._checker.projection(d)
        launcher.multiply(a, b, d, self.stream, alpha, beta, kernel.schedule.dynamic)
        if fault := self._checker.fault(d, alpha, c, beta):
            return fault
        if strays := self._checker.strays(d.address - GUARD_BYTES, self._d_bytes):
            return f"it wrote {strays:,} elements outside D"
        return "it left a flag set, which would spoil the next launch" if self._flags(kernel).any() else None

    def _flags(self, kernel: CudaKernel) -> np.ndarray:
        flags = np.zeros(kernel.plan.flag_bytes, np.uint8)
        if flags.size:
            address = scratch_for(self.ordinal, self.stream).reserve("flags", flags.size)
            call("cuMemcpyDtoH", flags.ctypes.data, address, flags.size)
        return flags

    def time(self, timer: Timer, best_us: float | None, reference: Reference | None = None) -> Measurement:
        """Each timing is followed by a rest as long as itself, which keeps a search below the power limit.

        At the limit the clock wanders by a tenth, which would bury the differences between candidates. Below it the
        clock still gives way to a kernel that draws more, so they rank as they would in a sustained run.
        """
        time.sleep(max(CudaHarness._rested_at - time.monotonic(), 0))
        began = time.monotonic()
        result = super().time(timer, best_us, reference)
        CudaHarness._rested_at = time.monotonic() + min(time.monotonic() - began, LONGEST_REST_SECONDS)
        return result

    def timer(self, kernel: CudaKernel) -> Timer:
        launcher, beta, dynamic = kernel.launcher(self.ordinal), self.problem.beta or 0.0, kernel.schedule.dynamic
        self._us = self._us or sum(model.terms(kernel.plan).values())  # only to give every graph one length
        return self.graph_timer(lambda a, b, d: launcher.multiply(a, b, d, self.stream, 1.0, beta, dynamic))

    def graph_timer(self, multiply: Callable[[GpuMatrix, GpuMatrix, GpuMatrix], Any]) -> Timer:
        """`multiply` queues one product. The graph holds many, and the events too, so the host cannot disturb it."""
        cu, (start, stop) = api(), self._events
        launches, as_node = (
            round_up(int(BATCH_US / self._us) + 1, len(self.sets)),
            cu.CUevent_record_flags.CU_EVENT_RECORD_EXTERNAL.value,
        )
        call("cuStreamBeginCapture", self.stream, cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        call("cuEventRecordWithFlags", start, self.stream, as_node)
        for index in range(launches):
            multiply(*self.sets[index % len(self.sets)])
        call("cuEventRecordWithFlags", stop, self.stream, as_node)
        graph = call("cuStreamEndCapture", self.stream)
        replay = call("cuGraphInstantiate", graph, 0)
        call("cuGraphDestroy", graph)

        def timer() -> float:
            for _ in range(2):  # the first is a warm-up, whose events the second records over
                call("cuGraphLaunch", replay, self.stream)
            call("cuStreamSynchronize", self.stream)
            return 1000 * call("cuEventElapsedTime", start, stop) / launches

        weakref.finalize(timer, cu.cuGraphExecDestroy, replay).atexit = False
        return timer

    def vendors(self) -> dict[str, Timer]:
        """cuBLAS is reached through PyTorch, where that is installed."""
        if not importlib.util.find_spec("torch"):
            return {}
        import torch

        if not torch.cuda.is_available():
            return {}
        beta = self.problem.beta or 0.0

        def tensor(view: GpuMatrix) -> Any:
            dtype = getattr(torch, view.dtype.numpy_name)
            strides = tuple(view.dtype.bytes * stride for stride in view.strides)
            interface = {"shape": view.shape, "typestr": "<f2", "data": (view.address, False), "strides": strides}
            foreign = SimpleNamespace(__cuda_array_interface__=interface | {"version": 2})
            return torch.as_tensor(foreign, device=f"cuda:{self.ordinal}").view(dtype).mT.squeeze(0)

        tensors = {view: tensor(view) for operands in self.sets for view in operands}

        def multiply(a: GpuMatrix, b: GpuMatrix, d: GpuMatrix) -> None:
            if beta:
                (tensors[d].addmm_ if self.problem.batch == 1 else tensors[d].baddbmm_)(
                    tensors[b], tensors[a], beta=beta
                )
            else:
                torch.matmul(tensors[b], tensors[a], out=tensors[d])

        with torch.cuda.stream(torch.cuda.ExternalStream(self.stream, self.ordinal)):
            multiply(*self.sets[0])
            return {"cuBLAS": self.graph_timer(multiply)}
