"""Kernels for another architecture run under qemu-user, inside harness.c. Tests call them as they do native ones."""

import ctypes
import mmap
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import gemmlab as gl
from gemmlab.caching import cached_property
from gemmlab.errors import UnsupportedError
from gemmlab.host import win32
from gemmlab.kernels.cpu.runtime import LAUNCH_FIELDS, POOL_FLAGS, homes, write_runtime
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.kernels.signature import INPUTS
from gemmlab.kernels.tile import read_trace, trace_shape
from gemmlab.targets.arrays import stored_array
from gemmlab.targets.cpu.assemble import ISAS, baseline
from gemmlab.targets.cpu.kernel import CpuKernel
from gemmlab.targets.cpu.launch import Launch
from gemmlab.targets.toolchain import find_zig

QEMU_CPUS = {"neon": "cortex-a53", "avx2": "max"}  # the first is Armv8.0, and refuses anything later
STATUSES = {2: "a system call failed", 3: "it wrote outside a buffer", 4: "it spoilt a register of the caller's"}


class Emulator:
    """Makes targets whose kernels run under qemu."""

    def __init__(self, name, folder):
        self.name, self.isa, self.folder = name, ISAS[name], folder
        self.qemu = shutil.which(f"qemu-{self.isa.machine}")
        if name not in QEMU_CPUS:
            pytest.skip(f"qemu does not emulate {name}")
        if not (self.qemu and find_zig() and sys.platform == "linux"):
            pytest.skip(f"needs qemu-{self.isa.machine} (from qemu-user) and ziglang, on Linux")
        fields = [f"-DFIELD_{field}={index}" for index, field in enumerate(LAUNCH_FIELDS)]
        fields.append(f"-DPOOL_FLAGS={POOL_FLAGS}")
        options = "-O1", "-ffreestanding", "-fno-stack-protector", "-Wall", "-Werror", *fields
        self._compile(Path(__file__).with_name("harness.c"), "harness.o", *options)
        (folder / "runtime.S").write_text(write_runtime(self.isa).text())
        self._compile("runtime.S", "runtime.o")

    def _zig(self, *arguments):
        subprocess.run([find_zig(), *arguments], cwd=self.folder, check=True)

    def _compile(self, source, output, *options):
        self._zig("clang", f"--target={self.isa.triple}", *options, "-c", source, "-o", output)

    def command(self, source):
        program = self.folder / f"program{len(os.listdir(self.folder))}"
        (self.folder / "kernel.S").write_text(source)
        self._compile("kernel.S", "kernel.o")
        self._zig("ld.lld", "harness.o", "runtime.o", "kernel.o", "-o", program)
        return [self.qemu, "-cpu", QEMU_CPUS[self.name], program]

    def __call__(self, **options):
        target = gl.target(self.name, **options)
        target.new_kernel = lambda problem, values, plan, source: EmulatedKernel(self, values, plan, source)
        return target


class EmulatedKernel(CpuKernel):
    def __init__(self, emulator, candidate, plan, source):
        super().__init__(candidate, plan, source, (), lambda: None)
        self._emulator = emulator

    @cached_property
    def _command(self):
        return self._emulator.command(self.source)

    def new_launch(self, for_tensors=False):
        return EmulatedLaunch(self._command, self.plan)

    def _trace(self, dynamic):
        launch = EmulatedLaunch(self._emulator.command(self.write(traced=True).text()), self.plan)
        launch.point_at(*(stored_array(self.problem, matrix, np.random.default_rng(0)) for matrix in "abd"))
        launch.set(dynamic=dynamic)
        launch.buffers["trace"] = rows = np.zeros(trace_shape(self.schedule), np.int64)
        launch.run()
        return read_trace(rows, ticks_per_us=1)


class EmulatedLaunch:
    """Every buffer is copied to the harness, where it ends at an unreadable page, and is copied back afterwards."""

    scale = Launch.scale

    def __init__(self, command, plan):
        self._command, self._threads, self._type = command, plan.threads, np.dtype(f"f{plan.element}")
        self._fields = dict.fromkeys(LAUNCH_FIELDS, 0) | {"workers": plan.schedule.workers, "homes": homes(plan)}
        self._fields["n"] = plan.problem.n
        self.buffers = {
            "flags": np.zeros(plan.schedule.flags * FLAG_BYTES, np.uint8),
            "scratch": np.full(plan.threads * plan.scratch_bytes, 0xFF, np.uint8),
            "workspace": np.full(plan.workspace_bytes, 0xFF, np.uint8),
        }
        self.scale(1.0, 0.0)

    def set(self, **fields):
        self._fields |= fields

    def point_at(self, a, b, d, **vectors):
        self.buffers |= {"a": a, "b": b, "d": d, **vectors}

    def run(self, launches=1, nap_us=0):
        """Returns how often a pool thread was woken."""
        spans = {name: _span(array) for name, array in self.buffers.items()}
        sent = [_words(self._threads, launches, nap_us, len(self._fields), *self._fields.values(), len(spans))]
        sent += [_words(LAUNCH_FIELDS.index(name), len(span)) + bytes(span) for name, span in spans.items()]
        done = subprocess.run(
            self._command, input=b"".join(sent), capture_output=True, timeout=120, cwd=self._command[-1].parent
        )
        assert done.returncode == 0, STATUSES.get(done.returncode, done.stderr)
        reply = done.stdout
        for name, span in spans.items():
            returned, reply = reply[: len(span)], reply[len(span) :]
            assert name not in (*INPUTS, "flags") or returned == bytes(span), f"it left {name} changed"
            ctypes.memmove(span, returned, len(span))
        return int.from_bytes(reply, "little")


def _words(*values):
    return np.array(values, np.int64).tobytes()


def _span(array):
    low, high = np.lib.array_utils.byte_bounds(array)
    return (ctypes.c_char * (high - low if array.size else 0)).from_address(low)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    return cache(lambda name: Emulator(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(params=ISAS, scope="session")
def isa(request, emulator):
    """Makes targets for one instruction set. With GEMMLAB_EMULATE=1, even this machine's runs under qemu."""
    name = request.param
    if ISAS[name].machine != baseline().machine or os.environ.get("GEMMLAB_EMULATE"):
        return emulator(name)
    try:
        gl.target(name).require_device()
    except UnsupportedError as error:
        pytest.skip(str(error))
    return lambda **options: gl.target(name, **options)


@pytest.fixture(scope="session")
def forbid_page():
    """Makes the page at an address unreadable."""

    def forbid(address):
        if sys.platform == "win32":
            win32.call("VirtualProtect", address, mmap.PAGESIZE, win32.PAGE_NOACCESS, ctypes.byref(win32.DWORD()))
        else:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, 0) == 0

    return forbid


@pytest.fixture
def cpu():
    target = gl.target("cpu", threads=2)
    yield target
    target.close()
