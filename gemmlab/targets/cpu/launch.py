"""Launching: the block of arguments, the memory that a kernel borrows, and the pool of threads that serve it."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from gemmlab import host
from gemmlab.errors import MachineError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.kernels.cpu.plan import Plan
from gemmlab.kernels.cpu.runtime import BLOCK_FIELDS, MAX_DIMENSIONS, POOL_FLAGS, homes, write_runtime
from gemmlab.kernels.forks import round_up
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.targets.arrays import aligned
from gemmlab.targets.cpu.assemble import SharedObject, address_of, assemble, baseline

HUGE_PAGE = 2 << 20
METH_FASTCALL = 0x80
_FIELD = {name: index for index, name in enumerate(BLOCK_FIELDS)}
_WORD, _OBJECT = ctypes.c_void_p, ctypes.py_object


class _MethodDef(ctypes.Structure):
    """PyMethodDef, of Python's stable ABI."""

    _fields_ = (("name", ctypes.c_char_p), ("function", _WORD), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Runtime:
    """The emitted dispatcher. Calls into it release the GIL."""

    def __init__(self) -> None:
        self._code = SharedObject(assemble(write_runtime(baseline()).text()))
        self.run = self._function("gemmlab_run", None, _WORD)
        self._run_arrays = _MethodDef(b"run_arrays", self._code.address("gemmlab_run_arrays"), METH_FASTCALL)
        self.run_on_team = self._function("gemmlab_run_on_team", None, _WORD, _WORD, _WORD)
        self.member = self._code.address("gemmlab_member")
        self.serve = self._function("gemmlab_serve", None, _WORD, _WORD)
        self.clock = self._function("gemmlab_clock", ctypes.c_int64)
        self.system = host.pool_functions()
        self.system |= {name: address_of(ctypes.pythonapi[name]) for name in BLOCK_FIELDS if name.startswith("Py")}
        # Builtins and pool threads point into this, even while the interpreter shuts down.
        ctypes.pythonapi.Py_IncRef(_OBJECT(self))

    def run_arrays(self, block: np.ndarray) -> Callable[[Any, Any, Any], bool]:
        new = ctypes.PYFUNCTYPE(_OBJECT, _WORD, _OBJECT, _WORD)(("PyCFunction_NewEx", ctypes.pythonapi))
        return new(ctypes.addressof(self._run_arrays), block, None)

    def _function(self, name: str, result: Any, *arguments: Any) -> Any:
        return host.fatal_if_crashing(ctypes.CFUNCTYPE(result, *arguments)(self._code.address(name)))


runtime = cache(Runtime)


class Block:
    """The 64-bit words that emitted functions take, and their flags."""

    def __init__(self, flags: int) -> None:
        self._words, self.flags = aligned(8 * len(BLOCK_FIELDS)).view(np.int64), aligned(flags * FLAG_BYTES)
        self.address = _WORD(self._words.ctypes.data)
        self.set(flags=self.flags.ctypes.data, **runtime().system)

    def set(self, **fields: int) -> None:
        for name, value in fields.items():
            self._words[_FIELD[name]] = value


class Pool(Block):
    """Threads that live in emitted code: they spin for a moment after a launch, and then sleep on a semaphore."""

    def __init__(self, threads: int, cores: Sequence[int]) -> None:
        super().__init__(POOL_FLAGS)
        self.set(semaphore=host.new_semaphore())
        # A thread that outlives the interpreter's shutdown still reads this, so it is never freed.
        ctypes.pythonapi.Py_IncRef(_OBJECT(self))
        helpers = [
            threading.Thread(target=self._serve, args=(number, cores), name="gemmlab", daemon=True)
            for number in range(1, threads)
        ]
        for thread in helpers:
            thread.start()
        self.clocks = host.cpu_clocks(helpers)

    def _serve(self, thread: int, cores: Sequence[int]) -> None:
        if cores:
            host.pin_thread(cores[thread % len(cores)])
        runtime().serve(self.address, thread)


pool = cache(Pool)
# A forked child has no pool threads. Launches made before the fork still finish there, on the calling thread.
host.at_fork(after_in_child=pool.cache_clear)


class Team(Block):
    """A pool whose threads are another library's. `parallel_for` is the address of its parallel loop."""

    def __init__(self, parallel_for: int) -> None:
        super().__init__(POOL_FLAGS)
        self.set(parallel_for=parallel_for, member=runtime().member)


class _Teams(threading.local):
    """One Python thread runs one kernel at a time, so its team is never in use."""

    def __init__(self) -> None:
        self.of = cache(Team)


_teams = _Teams()


class _Arena(threading.local):
    """Packing buffers and workspace. One Python thread runs one kernel at a time, so all its kernels share them."""

    memory = np.empty(0, np.uint8)

    def borrow(self, size: int) -> np.ndarray:
        if size > len(self.memory):
            size = round_up(max(size, 2 * len(self.memory)), HUGE_PAGE)
            try:
                # Within a huge page, addresses are contiguous in the L2 cache too, so a block never evicts itself.
                pages = host.huge_pages(size + HUGE_PAGE)
            except OSError as error:
                raise MachineError(f"No memory for {size:,} bytes of packing space: {error}.") from None
            whole = np.frombuffer(pages, np.uint8)
            self.memory = whole[-whole.ctypes.data % HUGE_PAGE :][:size]
        return self.memory


_arena = _Arena()


class Launch(Block):
    """A kernel's arguments, for the Python thread that made them. No two threads share flags or workspace."""

    def __init__(self, code: SharedObject, plan: Plan, cores: Sequence[int], parallel_for: int = 0) -> None:
        super().__init__(plan.schedule.flags)
        scratch, workers = plan.threads * plan.scratch_bytes, plan.schedule.workers
        self._code, self._memory = code, _arena.borrow(scratch + plan.workspace_bytes)
        self._type = DTYPES[plan.problem.dtype].numpy
        self.set(kernel=code.address("gemm"), workers=workers, homes=homes(plan), dynamic=plan.schedule.dynamic)
        self.set(n=plan.problem.n)
        self.set(scratch=self._memory.ctypes.data, workspace=self._memory.ctypes.data + scratch)
        self.threads, self.pool_clocks = min(plan.threads, workers), list[int]()
        self._run = partial(runtime().run, self.address)
        if self.threads > 1 and parallel_for:
            self._team = _teams.of(parallel_for)
            self._run = partial(runtime().run_on_team, self._team.address, self.address, _WORD(self.threads))
        elif self.threads > 1:
            shared = pool(plan.threads, tuple(cores))
            self.set(pool=shared.address.value or 0)
            self.pool_clocks = shared.clocks
        self.scale(1.0, 0.0)

    def scale(self, alpha: float, beta: float) -> None:
        """Kernels compare the factors' bits with those of 1 and 0, so a beta of −0 is made 0."""
        bits = (np.array([alpha, beta], self._type) + 0).view(f"i{self._type.itemsize}")
        self.set(alpha=bits[0], beta=bits[1])

    def point_at(self, a: np.ndarray, b: np.ndarray, d: np.ndarray, **vectors: np.ndarray) -> None:
        self.set(a=a.ctypes.data, b=b.ctypes.data, d=d.ctypes.data)
        self.set(**{name: vector.ctypes.data for name, vector in vectors.items()})

    def expect(self, a: np.ndarray, b: np.ndarray, d: np.ndarray) -> Callable[[Any, Any, Any], bool] | None:
        """A function that runs on arrays laid out like these, and refuses others. Keep this launch while it is used."""
        arrays = {"a": a, "b": b, "d": d}
        if any(array.ndim > MAX_DIMENSIONS or array.dtype is not self._type for array in arrays.values()):
            return None
        self.set(array_type=id(np.ndarray))
        for name, array in arrays.items():
            low, high = np.lib.array_utils.byte_bounds(array)
            fields = {"dtype": id(self._type), "ndim": array.ndim, "span": high - low}
            fields |= {f"shape{axis}": size for axis, size in enumerate(array.shape)}
            fields |= {f"stride{axis}": stride for axis, stride in enumerate(array.strides)}
            self.set(**{f"{name}_{field}": value for field, value in fields.items()})
        return runtime().run_arrays(self._words)

    def run(self) -> None:
        self._run()

    def starter(self, vectors: Sequence[str]) -> Callable[..., bool]:
        """A function that runs on the addresses of A, B, D and these vectors."""
        words, run, places = self._words.data, self._run, [_FIELD[name] for name in vectors]
        at_a, at_b, at_d = (_FIELD[name] for name in "abd")

        def start(a: int, b: int, d: int, *addresses: int, _alive: Launch = self) -> bool:
            words[at_a], words[at_b], words[at_d] = a, b, d
            if addresses:
                for index, address in enumerate(addresses):
                    words[places[index]] = address
            run()
            return True

        return start
