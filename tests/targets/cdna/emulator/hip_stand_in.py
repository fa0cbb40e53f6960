"""A stand-in for libamdhip64. It is called through C function pointers, and runs launches on the emulator."""

import ctypes
import struct
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from types import SimpleNamespace

import numpy as np

from gemmlab.errors import KernelError
from gemmlab.targets.cdna import emulator, hip, hip_target, kernel
from gemmlab.targets.cdna.kernel import assemble

MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F}  # in the ELF header's flags
LAUNCH_MS = 0.5
MESSAGE = ctypes.create_string_buffer(b"as the stand-in says")
HANDLE = POINTER(c_void_p)


def takes(*types):
    def declare(function):
        function.prototype = CFUNCTYPE(c_size_t, *types)
        return function

    return declare


class StandIn:
    def __init__(self, arch="gfx942", devices=1):
        self.arch, self.devices, self.memory, self.clock = arch, devices, emulator.Memory(), 0.0
        self.sources, self.live, self.handles = {}, {}, 0x7F00_0000_0000

    def install(self, replace):
        """The emulator runs text, so note which text each code object came from."""
        self.callbacks = {name: getattr(self, name).prototype(self._checked(name)) for name in hip.SIGNATURES}
        untyped = {name: ctypes.cast(callback, CFUNCTYPE(c_int)) for name, callback in self.callbacks.items()}
        load = ctypes.CDLL
        replace(
            ctypes,
            "CDLL",
            lambda path, *a, **k: SimpleNamespace(**untyped) if "amdhip" in str(path) else load(path, *a, **k),
        )
        for module in kernel, hip_target:
            replace(module, "assemble", self._assemble)
        return self

    def _checked(self, name):
        def function(*arguments):
            try:
                return getattr(self, name)(*arguments) or 0
            except (KeyError, AssertionError):
                return 1
            except KernelError:
                return 700

        return function

    def _assemble(self, source, arch, cached=False):
        self.sources[binary := assemble(source, arch)] = source
        return binary

    def _new(self, handle, value):
        handle[0] = self.handles = self.handles + 16
        self.live[self.handles] = value

    def _release(self, handle):
        del self.live[handle]

    @takes(c_uint)
    def hipInit(self, flags):
        return 0 if self.devices else 100

    @takes(POINTER(c_int))
    def hipGetDeviceCount(self, count):
        count[0] = self.devices

    @takes(c_int)
    def hipSetDevice(self, device):
        assert device < self.devices

    @takes(c_void_p, c_int, c_int)
    def hipDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Stand-in\0", 9)

    @takes(POINTER(c_int), c_int, c_int)
    def hipDeviceGetAttribute(self, value, attribute, device):
        value[0] = {63: 5}[attribute]

    @takes(POINTER(c_size_t), c_int)
    def hipDeviceTotalMem(self, size, device):
        size[0] = 8 << 30

    @takes(c_void_p, c_int)
    def hipGetDeviceProperties(self, properties, device):
        ctypes.memmove(properties + 400, text := f"{self.arch}:sramecc+:xnack-".encode(), len(text))

    @takes(HANDLE, c_void_p)
    def hipModuleLoadData(self, module, image):
        magic, sections, flags, size, count = struct.unpack("<4s36xQI6xHH", ctypes.string_at(image, 62))
        if magic != b"\x7fELF" or flags & 255 != MACHINES[self.arch]:
            return 209
        self._new(module, self.sources[ctypes.string_at(image, sections + size * count)])

    @takes(HANDLE, c_void_p, c_char_p)
    def hipModuleGetFunction(self, function, module, name):
        assert f".amdhsa_kernel {name.decode()}\n" in self.live[module]
        function[0] = module + 1

    @takes(c_void_p, *[c_uint] * 7, c_void_p, HANDLE, HANDLE)
    def hipModuleLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        assert (gy, gz, by, bz, shared, bool(parameters), extra[0], extra[2], extra[4]) == (1, 1, 1, 1, 0, 0, 1, 2, 3)
        arguments = ctypes.string_at(extra[1], c_size_t.from_address(extra[3]).value)
        source = self.live[function - 1]
        emulator.run(source, self.arch, workgroups=gx, workgroup_size=bx, arguments=arguments, memory=self.memory)
        self.clock += LAUNCH_MS

    @takes(HANDLE, c_size_t)
    def hipMalloc(self, pointer, size):
        if size > 1 << 30:
            return 2
        array = np.full(size, 0xAB, np.uint8)
        pointer[0] = address = self.memory.add("an allocation", array)
        self.live[address] = array

    @takes(c_void_p, c_void_p, c_size_t)
    def hipMemcpyHtoD(self, device, host, size):
        assert size <= self.live[device].size
        ctypes.memmove(self.live[device].ctypes.data, host, size)

    @takes(c_void_p, c_void_p, c_size_t)
    def hipMemcpyDtoH(self, host, device, size):
        assert size <= self.live[device].size
        ctypes.memmove(host, self.live[device].ctypes.data, size)

    @takes(HANDLE)
    def hipEventCreate(self, event):
        self._new(event, None)

    @takes(c_void_p, c_void_p)
    def hipEventRecord(self, event, stream):
        self.live[event] = self.clock

    @takes(c_void_p)
    def hipEventSynchronize(self, event):
        assert self.live[event] is not None

    @takes(POINTER(c_float), c_void_p, c_void_p)
    def hipEventElapsedTime(self, milliseconds, start, stop):
        milliseconds[0] = self.live[stop] - self.live[start]

    @takes(c_int)
    def hipGetErrorString(self, status):
        return ctypes.addressof(MESSAGE)

    hipFree = hipModuleUnload = hipEventDestroy = takes(c_void_p)(_release)
