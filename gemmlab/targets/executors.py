"""Executors, which run a target's jobs on this machine or on the workers of a Dask cluster."""

import os
import socket
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from gemmlab import host
from gemmlab.errors import GemmlabError, InputError, StudyError
from gemmlab.targets import registry
from gemmlab.targets.base import Job, Measurement, Target

_SILENCE = 0.4  # seconds for which a target may build before it yields, so that a stop is prompt
_MOST_JOBS = 256
Placed = tuple[str, Job]  # a job, and the kind of device that must run it
Stream = Generator[tuple[int, Measurement], None, None]

PATIENCE = 600.0  # seconds to wait for a worker, which a batch queue may be slow to start
ATTEMPTS = 3  # a job that takes this many workers with it has failed
_POLL = 0.1
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Executor(Protocol):
    batch_size: int | None  # how many jobs it wants at once; None for all of a generation's

    def devices(self) -> list[str]: ...

    def require(self) -> None:
        """Raise UnsupportedError if nothing can be measured."""

    def measure(self, jobs: Sequence[Placed], halt: Callable[[], bool]) -> Stream:
        """Each job's position and measurement, as it finishes. No job begins once `halt` is true."""

    def confirm(self, device: str, jobs: Sequence[Job]) -> list[Measurement]: ...

    def close(self) -> None: ...


def executor_for(target: Target, client: Any) -> Executor:
    return LocalExecutor(target) if client is None else Cluster(target, client)


class LocalExecutor:
    """This machine. It takes as many jobs at once as the target builds in a moment."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.batch_size: int | None = None if target.whole_generations else min(host.host().core_count, 16)

    def devices(self) -> list[str]:
        return [self.target.device]

    def require(self) -> None:
        self.target.require_device()

    def measure(self, jobs: Sequence[Placed], halt: Callable[[], bool]) -> Stream:
        if not jobs:
            return
        if self.target.whole_generations:
            yield from self.target.measure_generation([job for _, job in jobs], halt)
            return
        began, results = time.perf_counter(), iter(self.target.measure([job for _, job in jobs]))
        try:
            for index in range(len(jobs)):
                if (measurement := next(results, None)) is None:
                    raise StudyError(f"Target {self.target.name!r} gave {index} measurements for {len(jobs)} jobs.")
                if index == 0:
                    first = time.perf_counter() - began
                    began = time.perf_counter()
                yield index, measurement
                if index + 1 < len(jobs) and halt():
                    return
            next(results, None)
        finally:
            getattr(results, "close", lambda: None)()
        self._adapt(len(jobs), building=first - (time.perf_counter() - began) / max(len(jobs) - 1, 1))

    def confirm(self, device: str, jobs: Sequence[Job]) -> list[Measurement]:
        return self.target.confirm(jobs)

    def close(self) -> None:
        self.target.close()

    def _adapt(self, jobs: int, building: float) -> None:
        if self.batch_size and building > _SILENCE:
            self.batch_size = max(self.batch_size // 2, 2)
        elif self.batch_size and building < _SILENCE / 2 and 2 * jobs >= self.batch_size:
            self.batch_size = min(self.batch_size * 2, _MOST_JOBS)


@dataclass(frozen=True)
class _Seat:
    """What a worker measures on. Workers whose `hardware` overlaps would disturb each other's timings."""

    device: str
    hardware: frozenset[tuple[str, object]]


@dataclass
class _Order:
    """One call of the target's `measure` or `confirm`."""

    index: int
    device: str
    method: str
    jobs: Sequence[Job]
    deaths: int = 0


class Cluster:
    """A Dask client's workers. Each job goes to one worker with the right device, when that device is idle."""

    batch_size: int | None = None

    def __init__(self, target: Target, client: Any) -> None:
        if not all(hasattr(client, name) for name in ("submit", "nthreads")):
            raise InputError(f"client must be a dask.distributed.Client, got {type(client).__name__}.")
        if target.whole_generations:
            raise InputError("This target runs a whole batch in its own benchmark, so it takes no client.")
        self.client, self._token = client, uuid.uuid4().hex
        self._blueprint = target.recipe() or target
        self._seats: dict[str, _Seat] = {}
        self._probes: dict[str, Any] = {}
        self._unfit: dict[str, str] = {}
        self._running: dict[str, tuple[Any, _Order]] = {}

    def devices(self) -> list[str]:
        """The kinds of device that the workers have now. Waits for the first worker."""
        deadline = time.monotonic() + PATIENCE
        self._survey()
        while self._probes or not self._seats:
            if (self._unfit and not self._probes) or time.monotonic() > deadline:
                if self._seats:
                    break
                raise self._no_worker("for this target")
            time.sleep(_POLL / 5)
            self._survey()
        return sorted({seat.device for seat in self._seats.values()})

    def require(self) -> None:
        """Each worker checks its own device."""

    def measure(self, jobs: Sequence[Placed], halt: Callable[[], bool]) -> Stream:
        """Measurements as they finish. After `halt`, those in flight still arrive."""
        orders = [_Order(index, device, "measure", [job]) for index, (device, job) in enumerate(jobs)]
        for order, (measurement,) in self._serve(orders, halt):
            yield order.index, measurement

    def confirm(self, device: str, jobs: Sequence[Job]) -> list[Measurement]:
        """All on one worker, since two devices of a kind still differ by more than finalists do."""
        ((_, results),) = self._serve([_Order(0, device, "confirm", jobs)], lambda: False)
        return results

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone, and then so are its targets
            self.client.run(_release, self._token, workers=[a for a in self._seats if a not in self._running])

    def _serve(
        self, orders: Sequence[_Order], halt: Callable[[], bool]
    ) -> Generator[tuple[_Order, list[Measurement]], None, None]:
        queue, ours, active = deque(orders), set(map(id, orders)), time.monotonic()
        while self._running or (queue and not halt()):
            alive = self._survey()
            for address, (future, order) in list(self._running.items()):
                if address in alive and not future.done():
                    continue
                del self._running[address]
                if id(order) not in ours:  # left by an interrupted call, and only waited for
                    continue
                if (results := self._collect(future, order)) is None:
                    queue.appendleft(order)
                else:
                    yield order, results
            if queue and not halt():
                self._hand_out(queue, alive)
            if self._running:
                active = time.monotonic()
            elif queue and time.monotonic() - active > PATIENCE:
                raise self._no_worker(f"with {queue[0].device!r}")
            if self._running or queue:
                self._wait()

    def _collect(self, future: Any, order: _Order) -> list[Measurement] | None:
        """The order's results, or None if its worker died and it must run again."""
        from distributed import KilledWorker

        # A finished result stays on its worker until it is fetched, so it can still be lost.
        with suppress(KilledWorker, CancelledError, TimeoutError):
            if future.done():
                return future.result(timeout=10)
        future.cancel()
        order.deaths += 1
        note = f"{ATTEMPTS} workers died while measuring it"
        return None if order.deaths < ATTEMPTS else [Measurement("failed", note=note) for _ in order.jobs]

    def _hand_out(self, queue: deque[_Order], alive: set[str]) -> None:
        busy = {part for address in self._running for part in self._seats[address].hardware}
        for address, seat in self._seats.items():
            idle = address in alive and address not in self._running and busy.isdisjoint(seat.hardware)
            if idle and (order := next((order for order in queue if order.device == seat.device), None)):
                queue.remove(order)
                self._running[address] = self._submit(address, _call, order.method, order.jobs), order
                busy |= seat.hardware

    def _survey(self) -> set[str]:
        """The live workers. Asks each new one what it has, and forgets the dead."""
        try:
            alive = set(self.client.nthreads())
        except Exception as error:
            raise StudyError(f"The Dask scheduler does not answer ({error}). Resume with a new client.") from error
        for address in sorted(alive - {*self._seats, *self._probes, *self._unfit}):
            self._probes[address] = self._submit(address, _probe)
        for address, future in list(self._probes.items()):
            if address not in alive:
                self._probes.pop(address).cancel()
            elif future.done():
                try:
                    self._seats[address] = self._probes.pop(address).result(timeout=10)
                except Exception as error:
                    self._unfit[address] = str(error) if isinstance(error, GemmlabError) else repr(error)
        self._seats = {a: seat for a, seat in self._seats.items() if a in alive or a in self._running}
        return alive

    def _submit(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        call = _Call(function, (self._token, self._blueprint, *arguments))
        try:
            return self.client.submit(call, workers=[address], key=f"gemmlab-{uuid.uuid4().hex}")
        except TypeError as error:
            raise InputError(f"The target cannot be sent to the workers: {error}") from error

    def _wait(self) -> None:
        from distributed import wait

        if not self._running:
            time.sleep(_POLL)
            return
        with suppress(TimeoutError, CancelledError):
            wait([future for future, _ in self._running.values()], _POLL, return_when="FIRST_COMPLETED")

    def _no_worker(self, wanted: str) -> StudyError:
        reasons = "".join(f" {count} said: {reason}" for reason, count in Counter(self._unfit.values()).items())
        return StudyError(f"The cluster has no worker {wanted}.{reasons} Start one, then run again.")


@dataclass(frozen=True)
class _Call:
    """Hides the arguments from Dask, which would look through them for tasks."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __call__(self) -> Any:
        return self.function(*self.arguments)


# What follows runs on the workers. Each keeps its target, and so its built kernels, between jobs.
_targets: dict[tuple[str, str], Target] = {}


def _target(token: str, blueprint: Target | dict[str, Any]) -> Target:
    from distributed import get_worker

    slot = token, get_worker().address
    if slot not in _targets and isinstance(blueprint, dict):
        _targets[slot] = registry.target(**blueprint)
    return _targets.setdefault(slot, blueprint)  # type: ignore[arg-type]


def _probe(token: str, blueprint: Target | dict[str, Any]) -> _Seat:
    from distributed import get_worker

    target = _target(token, blueprint)
    target.require_device()
    machine = socket.gethostname()
    if not isinstance(blueprint, dict):  # only the user knows what their function runs on
        parts: list[object] = [get_worker().address]
    elif "threads" in blueprint and host.CAN_PIN:
        parts = list(host.host().affinity())
    else:
        # A batch system may show every job its own GPU as number 0.
        visible = next(filter(None, map(os.environ.get, _GPU_VARIABLES)), "0")
        parts = [(os.environ.get("SLURM_JOB_GPUS"), visible.split(",")[0])]
    return _Seat(target.device, frozenset((machine, part) for part in parts))


def _call(token: str, blueprint: Target | dict[str, Any], method: str, jobs: Sequence[Job]) -> list[Measurement]:
    return list(getattr(_target(token, blueprint), method)(jobs))


def _release(token: str, dask_worker: Any) -> None:
    if target := _targets.pop((token, dask_worker.address), None):
        target.close()
