"""From assembly text to a code object that ROCm loads, with ziglang's LLVM."""

from gemmlab.errors import MachineError
from gemmlab.targets.toolchain import build, find_zig

SOURCE, OBJECT, CODE_OBJECT = "kernel.s", "kernel.o", "kernel.co"


def assemble(source: str, arch: str) -> bytes:
    if not (zig := find_zig()):
        raise MachineError("No assembler for AMD GPUs was found. Install one with `pip install ziglang`.")
    commands = (
        [zig, "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", SOURCE, "-o", OBJECT],
        [zig, "ld.lld", "-shared", "--no-undefined", OBJECT, "-o", CODE_OBJECT],
    )
    return build(commands, SOURCE, source, CODE_OBJECT)
