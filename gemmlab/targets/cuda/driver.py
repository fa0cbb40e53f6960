"""The CUDA driver, through cuda-bindings: errors as exceptions, devices and their primary contexts."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from gemmlab.errors import KernelError, MachineError, UnsupportedError


@cache
def api() -> Any:
    """The initialised `cuda.bindings.driver`, or an error that says what this machine lacks."""
    try:
        from cuda.bindings import driver
    except ImportError:
        raise UnsupportedError(
            "Running NVIDIA kernels needs cuda-bindings: pip install 'gemmlab[cuda]'. Writing and reading them do not."
        ) from None
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        raise UnsupportedError(
            "There is no NVIDIA driver (libcuda) here, so kernels can be read but not run."
        ) from None
    if status:
        raise UnsupportedError(f"The NVIDIA driver has no GPU to offer ({status.name}): kernels can be read, not run.")
    return driver


def call(name: str, *arguments: Any) -> Any:
    """A driver function's result, or its results as a list."""
    status, *results = getattr(api(), name)(*arguments)
    if status and status.name.endswith("OUT_OF_MEMORY"):
        raise MachineError(f"{name} failed: the GPU is out of memory.")
    if status:
        raise KernelError(f"{name} failed: {status.name}.")
    return results[0] if len(results) == 1 else results


class Card(NamedTuple):
    ordinal: int
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int
    l2_bytes: int
    memory_bytes: int


@cache
def card(ordinal: int) -> Card:
    if not 0 <= ordinal < (count := call("cuDeviceGetCount")):
        raise UnsupportedError(f"There is no GPU {ordinal}: this machine has {count}.")
    device = call("cuDeviceGet", ordinal)
    wanted = "COMPUTE_CAPABILITY_MAJOR COMPUTE_CAPABILITY_MINOR MULTIPROCESSOR_COUNT MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
    major, minor, multiprocessors, shared, l2 = (
        call("cuDeviceGetAttribute", getattr(api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
        for name in (*wanted.split(), "L2_CACHE_SIZE")
    )
    name = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode().strip()
    return Card(ordinal, name, (major, minor), multiprocessors, shared, l2, call("cuDeviceTotalMem", device))


def find_card(ordinal: int) -> Card | None:
    try:
        return card(ordinal)
    except UnsupportedError:
        return None


@cache
def context(ordinal: int) -> Any:
    """The primary one, which PyTorch and CuPy use too."""
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ordinal))


@contextmanager
def current(ordinal: int) -> Iterator[None]:
    call("cuCtxPushCurrent", context(ordinal))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


@contextmanager
def outside_capture() -> Iterator[None]:
    """Allow loading and allocating while a graph is being captured. Neither becomes part of the graph."""
    mode = call("cuThreadExchangeStreamCaptureMode", api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        api().cuThreadExchangeStreamCaptureMode(mode)


def new_stream() -> int:
    return int(call("cuStreamCreate", api().CUstream_flags.CU_STREAM_NON_BLOCKING.value))


def load_module(ptx: str, cubin: bytes | None = None) -> Any:
    """Modules are never unloaded: a queued launch or a graph may still need one."""
    with outside_capture():
        if cubin:
            status, module = api().cuModuleLoadData(cubin)
            if not status:
                return module
        return call("cuModuleLoadData", ptx.encode() + b"\0")  # a driver older than ptxas can still compile the text
