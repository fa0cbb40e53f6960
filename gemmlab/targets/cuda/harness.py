"""The NVIDIA harness: guarded random operands, and graph replays between device events while they rotate."""

import importlib.util
import math
import secrets
import time
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gemmlab.gemm.dtypes import is_fp8
from gemmlab.gemm.epilogue import Epilogue
from gemmlab.gemm.operands import matrices, vectors
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.forks import round_up
from gemmlab.targets.arrays import random_vectors
from gemmlab.targets.base import Measurement
from gemmlab.targets.cuda import model, pytorch
from gemmlab.targets.cuda.checkers import Checker, LatticeChecker, ProjectionChecker
from gemmlab.targets.cuda.driver import Card, api, call, new_stream
from gemmlab.targets.cuda.kernel import CudaKernel
from gemmlab.targets.cuda.memory import Buffer, GpuMatrix, randomise, scratch_for, upload
from gemmlab.targets.timing import Harness, Pace, Reference, Sample, Timer

GUARD_BYTES = 1 << 14
ROTATION = 8  # about this many times the L2 cache pass before an operand is used again
MAX_SETS = 128  # so problems under a few megabytes are timed from the cache, which is where they would be
BATCH_US = 1000
LONGEST_REST_SECONDS = 0.05  # a timing that is longer than this meets the power limit whatever came before it
POISON = 0xFF  # as every byte, it is a NaN in every type


def bytes_needed(problem: Problem) -> int:
    return sum(matrix.nbytes for matrix in matrices(problem))


@cache
def _stream(ordinal: int) -> int:
    """All harnesses share it, as each stream keeps a workspace for good."""
    return new_stream()


def _halvings(problem: Problem) -> int:
    """How often A is halved. Where no scales do it, this brings the sums to where a bias shows and activations bend."""
    epilogue = Epilogue.of(problem)
    if not epilogue or epilogue.scale_a or is_fp8(problem.dtype):
        return 0
    return max(round(math.log2(math.sqrt(problem.k + 1) / 6)), 0)


class CudaHarness(Harness):
    clearly_slower = 1.3  # the clock falls by a tenth whenever the power limit is reached
    search = Pace(seconds=0.008, fewest=3, most=5)
    final = Pace(seconds=0.08, fewest=9, most=41)
    _rested_at = 0.0  # by the host's clock. All the harnesses of a process are on one GPU, so they share it.

    def __init__(self, problem: Problem, card: Card) -> None:
        super().__init__(problem)
        self.ordinal, self.stream, self._us = card.ordinal, _stream(card.ordinal), 0.0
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
            self._randomise(a, _halvings(problem))
            self._randomise(b)
            self._randomise(d)
        factors = random_vectors(problem, np.random.default_rng())
        self._vectors = self._place(factors)
        self._factors = [view.address for view in self._vectors.values()]
        self._checker = self._new_checker(factors)

    def _randomise(self, view: GpuMatrix, halvings: int = 0) -> None:
        randomise(self.ordinal, view, secrets.randbits(63), self.stream, halvings)

    def _place(self, factors: dict[str, np.ndarray]) -> dict[str, GpuMatrix]:
        """The bias and the scales as columns on the GPU, between guard zones of their own."""
        room = round_up(max((array.nbytes for array in factors.values()), default=0), 1024) + GUARD_BYTES
        self._vector_memory, views = Buffer(GUARD_BYTES + len(factors) * room), {}
        call("cuMemsetD8Async", self._vector_memory.address, POISON, self._vector_memory.size, self.stream)
        for index, vector in enumerate(vectors(self.problem)):
            address = self._vector_memory.address + GUARD_BYTES + index * room
            upload(address, factors[vector.name], self.stream)
            views[vector.name] = GpuMatrix(address, (1, vector.length, 1), (vector.length, 1, 1), vector.dtype)
        return views

    def _new_checker(self, factors: dict[str, np.ndarray]) -> Checker:
        problem, (a, b, _) = self.problem, self.sets[0]
        if problem.epilogue or is_fp8(problem.dtype):
            return LatticeChecker(problem, (a, b), factors, 2.0 ** -_halvings(problem), self.ordinal, self.stream)
        return ProjectionChecker(problem, a, b, self.ordinal, self.stream)

    def check(self, kernel: CudaKernel, alpha: float, beta: float) -> str | None:
        launcher, (a, b, d) = kernel.launcher(self.ordinal), self.sets[0]
        call("cuMemsetD8Async", d.address - GUARD_BYTES, POISON, self._d_bytes, self.stream)
        c = None
        if beta:
            self._randomise(d)
            c = self._checker.remember(d)
        launcher.multiply(a, b, d, self.stream, alpha, beta, kernel.schedule.dynamic, self._factors)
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

    def time(
        self, timer: Timer, best_us: float | None, reference: Reference | None = None, first: Sample | None = None
    ) -> Measurement:
        """Each timing is followed by a rest as long as itself, which keeps a search below the power limit.

        At the limit the clock wanders by a tenth, which would bury the differences between candidates. Below it the
        clock still gives way to a kernel that draws more, so they rank as they would in a sustained run.
        """
        time.sleep(max(CudaHarness._rested_at - time.monotonic(), 0))
        began = time.monotonic()
        result = super().time(timer, best_us, reference, first)
        CudaHarness._rested_at = time.monotonic() + min(time.monotonic() - began, LONGEST_REST_SECONDS)
        return result

    def timer(self, kernel: CudaKernel) -> Timer:
        launcher, beta, dynamic = kernel.launcher(self.ordinal), self.problem.beta or 0.0, kernel.schedule.dynamic
        self._us = self._us or sum(model.terms(kernel.plan).values())  # only to give every graph one length
        return self.graph_timer(
            lambda a, b, d: launcher.multiply(a, b, d, self.stream, 1.0, beta, dynamic, self._factors)
        )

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
        """cuBLAS is reached through PyTorch, where that is installed. A fused layer's peer is PyTorch's own."""
        if not importlib.util.find_spec("torch"):
            return {}
        import torch

        if not torch.cuda.is_available():
            return {}
        tensors = {view: pytorch.transposed_tensor(view, self.ordinal) for operands in self.sets for view in operands}
        vectors = {name: pytorch.transposed_tensor(view, self.ordinal)[0] for name, view in self._vectors.items()}

        def multiply(peer: pytorch.Peer, a: GpuMatrix, b: GpuMatrix, d: GpuMatrix) -> None:
            peer(tensors[b], tensors[a], tensors[d])

        timers = {}
        with torch.cuda.stream(torch.cuda.ExternalStream(self.stream, self.ordinal)):
            for name, peer in pytorch.peers(self.problem, vectors).items():
                try:
                    multiply(peer, *self.sets[0])
                except (RuntimeError, ValueError):  # PyTorch takes fp8 only in some sizes, layouts and pairs of types
                    continue
                timers[name] = self.graph_timer(partial(multiply, peer))
        return timers
