"""Device memory: temporaries that live in a stream's order, and the flags and workspace that launches borrow."""

import ctypes
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from gemmlab.targets.cuda.driver import api, call, new_stream, outside_capture

_libc = ctypes.CDLL(None)
_lock = threading.Lock()


class Buffer:
    """Freed with its last reference."""

    def __init__(self, size: int) -> None:
        self.size, self.address = size, int(call("cuMemAlloc", max(size, 1)))
        weakref.finalize(self, api().cuMemFree, self.address).atexit = False


@contextmanager
def temporary(size: int, stream: int) -> Iterator[int]:
    """Memory for the work that is queued on the stream inside this block."""
    address = call("cuMemAllocAsync", max(size, 1), stream)
    try:
        yield int(address)
    finally:
        api().cuMemFreeAsync(address, stream)


class Scratch:
    """Flags and workspace for launches that run one after another. Every kernel leaves the flags zero."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._buffers = ordinal, {"flags": list[Buffer](), "workspace": list[Buffer]()}
        self._graph_gone = ctypes.create_string_buffer(64)  # a semaphore
        _libc.sem_init(self._graph_gone, 0, 0)

    def reserve(self, name: str, size: int) -> int:
        """An outgrown buffer is kept, as queued launches may still use it. Doubling bounds the waste."""
        buffers = self._buffers[name]
        if size > (held := buffers[-1].size if buffers else 0):
            with outside_capture():
                buffer, stream = Buffer(max(size, 2 * held, 1 << 16)), _own_stream(self.ordinal)
                call("cuMemsetD8Async", buffer.address, 0, buffer.size, stream)
                call("cuStreamSynchronize", stream)
            buffers.append(buffer)
        return buffers[-1].address if buffers else 0

    def lend_to(self, graph: Any) -> None:
        """The driver posts our semaphore once the graph, and everything instantiated from it, is destroyed."""
        post = api().CUhostFn(ctypes.cast(_libc.sem_post, ctypes.c_void_p).value)
        no_sync = api().CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.value
        token = call("cuUserObjectCreate", ctypes.addressof(self._graph_gone), post, 1, no_sync)
        call("cuGraphRetainUserObject", graph, token, 1, api().CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE.value)

    def take_back(self) -> bool:
        return _libc.sem_trywait(self._graph_gone) == 0


_own_stream = cache(lambda ordinal: new_stream())
_scratches: dict[tuple[int, ...], Scratch] = {}


def scratch_for(ordinal: int, stream: int) -> Scratch:
    """Each stream has its own. So has each stream of each graph, since graphs may be replayed on any stream."""
    capturing, capture, graph, *_ = call("cuStreamGetCaptureInfo", stream)
    key = (ordinal, stream, int(capture)) if capturing else (ordinal, int(call("cuStreamGetId", stream)))
    if key not in _scratches:
        with _lock:
            unused = next((old for old, held in _scratches.items() if old[0] == ordinal and held.take_back()), None)
            scratch = _scratches.pop(unused) if unused else Scratch(ordinal)
            if capturing:
                scratch.lend_to(graph)
            _scratches[key] = scratch
    return _scratches[key]
