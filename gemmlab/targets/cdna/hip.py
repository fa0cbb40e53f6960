"""The HIP module API, through ctypes. It is written from ROCm's headers, and has not been run on hardware."""

import ctypes
import os
import re
import weakref
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gemmlab.errors import KernelError, MachineError, UnsupportedError
from gemmlab.targets.cdna.kernel import pack

LIBRARY = "libamdhip64.so"
OUT_OF_MEMORY = 2
MULTIPROCESSOR_COUNT = 63  # of hipDeviceAttribute_t
PROPERTIES_BYTES = 1 << 14  # far more than any version of hipDeviceProp_t
BUFFER_POINTER, BUFFER_SIZE, END = 1, 2, 3  # the keys of a launch's `extra` list
_HANDLE = POINTER(c_void_p)
SIGNATURES: dict[str, list[Any]] = {
    "hipInit": [c_uint],
    "hipGetDeviceCount": [POINTER(c_int)],
    "hipSetDevice": [c_int],
    "hipDeviceGetName": [c_char_p, c_int, c_int],
    "hipDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "hipDeviceTotalMem": [POINTER(c_size_t), c_int],
    "hipGetDeviceProperties": [c_void_p, c_int],
    "hipModuleLoadData": [_HANDLE, c_char_p],
    "hipModuleGetFunction": [_HANDLE, c_void_p, c_char_p],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, _HANDLE, _HANDLE],
    "hipModuleUnload": [c_void_p],
    "hipMalloc": [_HANDLE, c_size_t],
    "hipFree": [c_void_p],
    "hipMemcpyHtoD": [c_void_p, c_void_p, c_size_t],
    "hipMemcpyDtoH": [c_void_p, c_void_p, c_size_t],
    "hipEventCreate": [_HANDLE],
    "hipEventRecord": [c_void_p, c_void_p],
    "hipEventSynchronize": [c_void_p],
    "hipEventElapsedTime": [POINTER(c_float), c_void_p, c_void_p],
    "hipEventDestroy": [c_void_p],
    "hipGetErrorString": [c_int],
}


class Card(NamedTuple):
    name: str
    arch: str
    units: int
    memory_bytes: int


@cache
def runtime() -> Any:
    folder = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")
    found, causes = sorted(folder.glob(f"{LIBRARY}*")), []
    for path in (*found, LIBRARY):
        try:
            library = ctypes.CDLL(str(path))
            for name, arguments in SIGNATURES.items():
                getattr(library, name).argtypes = arguments
        except (OSError, AttributeError) as error:
            causes.append(f"  {path}: {str(error).removeprefix(f'{path}: ')}")
        else:
            library.hipGetErrorString.restype = c_char_p
            return library
    mend = "Mend that installation or set ROCM_PATH" if found else f"There is none in {folder}. Set ROCM_PATH"
    way_out = f"{mend}, or work without a GPU on the model and the emulator: gl.target('gfx942')."
    raise UnsupportedError("\n".join(["Target 'hip' needs ROCm, and its runtime did not load:", *causes, way_out]))


def call(name: str, *arguments: Any) -> None:
    if status := getattr(runtime(), name)(*arguments):
        if status == OUT_OF_MEMORY:
            raise MachineError("The GPU is out of memory.")
        raise KernelError(f"{name} failed with error {status}: {runtime().hipGetErrorString(status).decode()}.")


def _made(name: str, *arguments: Any, kind: Any = c_void_p) -> Any:
    """The result of a call that returns it through its first argument."""
    result = kind()
    call(name, byref(result), *arguments)
    return result.value


def _owned(owner: object, release: str, handle: int) -> int:
    weakref.finalize(owner, getattr(runtime(), release), handle).atexit = False  # by then the runtime may be gone
    return handle


def card(ordinal: int) -> Card:
    count = c_int()
    if runtime().hipInit(0) or runtime().hipGetDeviceCount(byref(count)) or ordinal >= count.value:
        raise UnsupportedError(
            f"ROCm finds {count.value} GPUs, so there is none with ordinal {ordinal}. Without one, use the model and "
            "the emulator: gl.target('gfx942')."
        )
    name, properties = ctypes.create_string_buffer(256), ctypes.create_string_buffer(PROPERTIES_BYTES)
    call("hipDeviceGetName", name, len(name), ordinal)
    # The struct's layout changes between releases, but every version holds the architecture's name as text.
    call("hipGetDeviceProperties", properties, ordinal)
    arch = re.search(rb"gfx[0-9a-f]{3,4}", properties.raw)
    return Card(
        name.value.decode(errors="replace") or "AMD GPU",
        arch[0].decode() if arch else "unknown",
        _made("hipDeviceGetAttribute", MULTIPROCESSOR_COUNT, ordinal, kind=c_int),
        _made("hipDeviceTotalMem", ordinal, kind=c_size_t),
    )


class Buffer:
    def __init__(self, size: int) -> None:
        self.size, self.address = size, _owned(self, "hipFree", _made("hipMalloc", max(size, 4)))

    @classmethod
    def holding(cls, array: np.ndarray) -> "Buffer":
        buffer = cls(array.nbytes)
        buffer.write(array)
        return buffer

    def write(self, array: np.ndarray) -> None:
        call("hipMemcpyHtoD", self.address, array.ctypes.data, self.size)

    def read(self, array: np.ndarray) -> np.ndarray:
        call("hipMemcpyDtoH", array.ctypes.data, self.address, self.size)
        return array


class Launcher:
    """A loaded code object, with its workspace and its zeroed flags. `description` is what launch.json holds."""

    def __init__(self, code_object: bytes, description: Mapping[str, Any]) -> None:
        self.description, self._code_object = description, code_object  # the runtime may read it later
        module = _owned(self, "hipModuleUnload", _made("hipModuleLoadData", code_object))
        self._function = _made("hipModuleGetFunction", module, description["kernel"].encode())
        self.workspace = Buffer(description["workspace_bytes"])
        self.flags = Buffer.holding(np.zeros(description["flag_bytes"], np.uint8))
        self._events = [_owned(self, "hipEventDestroy", _made("hipEventCreate")) for _ in range(2)]

    def run(self, given: Mapping[str, float], launches: int = 1) -> float:
        """Launch with these addresses and numbers, wait, and return the microseconds that one launch took."""
        block = pack(self.description, {"workspace": self.workspace.address, "flags": self.flags.address, **given})
        arguments, size = ctypes.create_string_buffer(block, len(block)), c_size_t(len(block))
        extra = (c_void_p * 5)(BUFFER_POINTER, ctypes.addressof(arguments), BUFFER_SIZE, ctypes.addressof(size), END)
        shape = (*self.description["grid"], *self.description["workgroup_size"])
        call("hipEventRecord", self._events[0], None)
        for _ in range(launches):
            call("hipModuleLaunchKernel", self._function, *shape, 0, None, None, extra)
        call("hipEventRecord", self._events[1], None)
        call("hipEventSynchronize", self._events[1])
        return 1000 * _made("hipEventElapsedTime", *self._events, kind=c_float) / launches
