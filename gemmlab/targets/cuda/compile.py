"""From PTX to a cubin, with ptxas or else the driver, and from a cubin to SASS."""

import ctypes
import importlib.util
import os
import re
import shutil
import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gemmlab.errors import KernelError, MachineError, UnsupportedError
from gemmlab.targets.cache import cached, tool_identity
from gemmlab.targets.cuda import driver
from gemmlab.targets.toolchain import code_bytes, run, temporary_folder

TOO_OLD = re.compile(r"Unsupported \.(version|target).*|Value 'sm_\w+' is not defined for option.*")  # in ptxas's words


class Cubin(NamedTuple):
    binary: bytes
    report: str  # what the compiler said

    @property
    def resources(self) -> dict[str, int]:
        patterns = {"registers": r"[Uu]sed (\d+) registers", "spill_bytes": r"(\d+) bytes spill stores"}
        found = {
            name: int(match[1]) for name, pattern in patterns.items() if (match := re.search(pattern, self.report))
        }
        return found | {"code_bytes": code_bytes(self.binary)}


@cache
def find_tool(name: str) -> str | None:
    """On the PATH, in a CUDA toolkit, or in one of NVIDIA's wheels."""
    toolkits = [Path(home, "bin") for home in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if home]
    spec = importlib.util.find_spec("nvidia")
    wheels = [
        folder for root in (spec and spec.submodule_search_locations) or () for folder in Path(root).glob("*/bin")
    ]
    return shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, [*toolkits, *sorted(wheels)])))


def compile_ptx(source: str, arch: str, ordinal: int | None) -> Cubin | None:
    """None if there is neither a ptxas that is recent enough nor a GPU, whose number is `ordinal`."""
    if ptxas := find_tool("ptxas"):
        try:
            return _compile_with(ptxas, source, arch)
        except KernelError as error:
            if not (complaint := TOO_OLD.search(str(error))):
                raise
            if ordinal is None:
                message = f"{ptxas} is too old for these kernels, so they get no machine code: {complaint[0]}"
                warnings.warn(message, stacklevel=1)
    return None if ordinal is None else compile_in_driver(source, ordinal)


def compile_or_recall(source: str, arch: str, ordinal: int | None) -> Cubin | None:
    """The same, through the cache on disk. Without ptxas the driver compiles, and it has a cache of its own."""
    if not (ptxas := find_tool("ptxas")):
        return compile_ptx(source, arch, ordinal)

    def build() -> bytes:
        cubin = _compile_with(ptxas, source, arch)
        return cubin.report.encode() + b"\0" + cubin.binary

    try:
        report, _, binary = cached([tool_identity(ptxas), arch, source], build).partition(b"\0")
    except KernelError:  # this ptxas may be too old
        return compile_ptx(source, arch, ordinal)
    return Cubin(binary, report.decode())


def _compile_with(ptxas: str, source: str, arch: str) -> Cubin:
    with temporary_folder() as folder:
        Path(folder, "kernel.ptx").write_text(source, encoding="ascii", errors="replace")
        report = run([ptxas, "-v", f"-arch={arch}", "kernel.ptx", "-o", "kernel.cubin"], folder)
        return Cubin(Path(folder, "kernel.cubin").read_bytes(), report)


def compile_in_driver(source: str, ordinal: int) -> Cubin:
    api, text, log, errors = driver.api(), source.encode("ascii", "replace") + b"\0", bytearray(8192), bytearray(8192)
    settings = {
        "INFO_LOG_BUFFER": log, "INFO_LOG_BUFFER_SIZE_BYTES": len(log),
        "ERROR_LOG_BUFFER": errors, "ERROR_LOG_BUFFER_SIZE_BYTES": len(errors), "LOG_VERBOSE": 1,
    }  # fmt: skip
    options = [getattr(api.CUjit_option, f"CU_JIT_{name}") for name in settings]
    with driver.current(ordinal), driver.outside_capture():
        link = driver.call("cuLinkCreate", len(options), options, list(settings.values()))
        try:
            driver.call("cuLinkAddData", link, api.CUjitInputType.CU_JIT_INPUT_PTX, text, len(text), b"gemm", 0, [], [])
            address, size = driver.call("cuLinkComplete", link)
            return Cubin(ctypes.string_at(int(address), size), log.partition(b"\0")[0].decode())
        except KernelError as error:
            complaint = errors.partition(b"\0")[0].decode() or str(error)
            if isinstance(error, MachineError) or "out of memory" in str(error):
                raise MachineError(str(error)) from None
            if "UNSUPPORTED_PTX_VERSION" in str(error):
                raise MachineError(f"The NVIDIA driver is too old for this kernel. Upgrade it.\n{complaint}") from None
            raise KernelError(f"The listing does not assemble:\n{complaint}") from None
        finally:
            api.cuLinkDestroy(link)


def disassemble(cubin: bytes | None) -> str:
    nvdisasm = find_tool("nvdisasm")
    if not nvdisasm or cubin is None:
        raise UnsupportedError("SASS needs ptxas and nvdisasm: pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm.")
    with temporary_folder() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        return run([nvdisasm, "--print-code", "kernel.cubin"], folder, refusal="The listing does not disassemble:")
