"""The memory model: when one wave may rely on another's global stores. The verdict is the same whoever runs first.

Each wave keeps a vector clock, `known`: for every wave, how many of its memory operations are known to be complete
(key `(wave, False)`), and how many to have been written back from L2 (`(wave, True)`). A wave learns of its own by
s_waitcnt, of its workgroup's at a barrier, and of others' by reading a flag, which carries its writer's clock.
Invalidating the caches turns what is known into what is `acquired`, and only that may be read by a plain load.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gemmlab.targets.cdna.emulator.memory import MappedArray
from gemmlab.targets.cdna.emulator.syntax import Fault

Clock = dict[tuple[int, bool], int]


class Outstanding(NamedTuple):
    """A memory operation that s_waitcnt has not yet covered."""

    registers: int  # that it will write
    line: int
    ready: int  # the time
    then: Callable[[], None] | None = None


class Observer:
    """A wave as memory sees it: its outstanding operations, and what it knows of other waves'."""

    def __init__(self, number: int, group_number: int) -> None:
        self.number, self.group_number, self.time = number, group_number, 0
        self.loading = 0  # the registers of everything outstanding
        self.queues: dict[str, deque[Outstanding]] = {"vmem": deque(), "lds": deque(), "smem": deque()}
        self.retired = dict.fromkeys(self.queues, 0)
        self.known: Clock = {}
        self.acquired: Clock = {}

    def upcoming(self, queue: str) -> int:
        """The number, counted from 1, that this wave's next operation of a kind will have."""
        return self.retired[queue] + len(self.queues[queue]) + 1

    def issue(self, queue: str, registers: int, line: int, delay: int, then: Callable[[], None] | None = None) -> None:
        self.queues[queue].append(Outstanding(registers, line, self.time + delay, then))
        self.loading |= registers

    def wait(self, queue: str, left: int) -> None:
        operations = self.queues[queue]
        while len(operations) > left:
            done = operations.popleft()
            self.loading &= ~done.registers
            self.time = max(self.time, done.ready)
            self.retired[queue] += 1
            if done.then:
                done.then()


class GlobalStore(NamedTuple):
    wave: int
    group: int
    number: int  # among the wave's memory operations
    line: int
    cached: bool  # it stays in one XCD's L2 until buffer_wbl2
    flag: bool  # one coherent word, which others may poll


def merge(into: Clock, other: Clock) -> None:
    for key, count in other.items():
        if count > into.get(key, 0):
            into[key] = count


def knowledge(wave: Observer) -> Clock:
    wave.known[wave.number, False] = wave.retired["vmem"]
    return wave.known


class Coherence:
    def __init__(self, arch: str) -> None:
        self.chiplets = arch != "gfx90a"
        self.coherent, self.invalidate = ("sc1", "buffer_inv sc1") if self.chiplets else ("glc", "buffer_wbinvl1_vol")
        self.stores: list[GlobalStore] = [GlobalStore(-1, -1, 0, 0, False, False)]
        self.writers: dict[MappedArray, np.ndarray] = {}  # each cell's last store, or 0
        self.messages: dict[tuple[MappedArray, int], tuple[Clock, int]] = {}  # each flag's clock and time
        self.changes = 0  # of flags; a spinning wave sleeps until there is another

    def load(self, wave: Observer, buffer: MappedArray, cells: np.ndarray, *, coherent: bool, flag: bool) -> None:
        writers = self._writers(buffer, cells)
        if 0 in writers and not buffer.initialised:
            raise Fault("uninitialised", f"This reads a part of {buffer.name} that nothing has written yet.")
        for store in self._foreign(wave, writers):
            if store.flag and flag and coherent:
                continue
            key, source = (store.wave, store.cached), f"what line {store.line} stored in {buffer.name}"
            if store.group == wave.group_number:
                self._require_order(wave, store, buffer)
            elif store.flag and flag and wave.acquired.get(key, 0) < store.number:
                raise Fault("acquire", f"A cache may answer this poll for ever. Give the load `{self.coherent}`.")
            elif wave.known.get(key, 0) < store.number:
                raise Fault("release", f"This reads {source}, which was never released: {self._remedy(wave, store)}.")
            elif not coherent and wave.acquired.get(key, 0) < store.number:
                raise Fault(
                    "acquire",
                    f"This may read a stale copy of {source}. After the flag is seen, every wave that reads needs "
                    f"`{self.invalidate}`.",
                )

    def store(
        self, wave: Observer, buffer: MappedArray, cells: np.ndarray, line: int, *, cached: bool, flag: bool
    ) -> None:
        if not buffer.writable:
            raise Fault("range", f"This writes to {buffer.name}, which is an input.")
        for store in self._foreign(wave, self._writers(buffer, cells)):
            if not store.flag:
                self._require_order(wave, store, buffer)
        if buffer not in self.writers:
            self.writers[buffer] = np.zeros(buffer.cells.size, np.int32)
        self.writers[buffer][cells] = len(self.stores)
        self.stores.append(GlobalStore(wave.number, wave.group_number, wave.upcoming("vmem"), line, cached, flag))

    def scalar_load(self, buffer: MappedArray, cells: np.ndarray) -> None:
        if written := max(self._writers(buffer, cells)):
            raise Fault(
                "acquire",
                f"The scalar cache is not coherent, so this may miss what line {self.stores[written].line} stored. "
                "Use a vector load.",
            )

    def publish(self, wave: Observer, buffer: MappedArray, cell: int, *, keep: bool) -> None:
        """An atomic `keep`s what earlier writers of the flag had published; a store replaces it."""
        clock = dict(knowledge(wave))
        if keep:
            merge(clock, self.message(buffer, cell)[0])
        self.messages[buffer, cell] = (clock, wave.time)

    def message(self, buffer: MappedArray, cell: int) -> tuple[Clock, int]:
        return self.messages.get((buffer, cell), ({}, 0))

    def _writers(self, buffer: MappedArray, cells: np.ndarray) -> set[int]:
        return set(self.writers[buffer].take(cells).ravel().tolist()) if buffer in self.writers else {0}

    def _foreign(self, wave: Observer, writers: set[int]) -> list[GlobalStore]:
        return [self.stores[index] for index in sorted(writers) if index and self.stores[index].wave != wave.number]

    def _require_order(self, wave: Observer, store: GlobalStore, buffer: MappedArray) -> None:
        if wave.known.get((store.wave, False), 0) < store.number:
            between = "`s_barrier`" if store.group == wave.group_number else "a flag"
            raise Fault(
                "race",
                f"A wave of workgroup {store.group} stores to the same place in {buffer.name} at line {store.line}. "
                f"Between the two it needs `s_waitcnt vmcnt(0)` and then {between}.",
            )

    def _remedy(self, wave: Observer, store: GlobalStore) -> str:
        if wave.known.get((store.wave, False), 0) >= store.number:
            return "the flag's writer needs `buffer_wbl2 sc1` and `s_waitcnt vmcnt(0)` after the stores are complete"
        return (
            "every storing wave needs `s_waitcnt vmcnt(0)` and `s_barrier` before the flag is written"
            f"{' with `sc1`' if self.chiplets else ''}, and this wave must have seen the flag, "
            "or met one that has at a barrier"
        )
