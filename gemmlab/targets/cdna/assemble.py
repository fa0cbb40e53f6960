"""From assembly text to a code object that ROCm loads, with ziglang's LLVM."""

import subprocess
import tempfile
from pathlib import Path

from gemmlab.errors import KernelError, UnsupportedError
from gemmlab.targets.cpu.assemble import find_zig

SOURCE, OBJECT, CODE_OBJECT = "kernel.s", "kernel.o", "kernel.co"


def assemble(source: str, arch: str) -> bytes:
    if not (zig := find_zig()):
        raise UnsupportedError("No assembler for AMD GPUs was found. Install one with `pip install ziglang`.")
    commands = (
        [zig, "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-c", SOURCE, "-o", OBJECT],
        [zig, "ld.lld", "-shared", "--no-undefined", OBJECT, "-o", CODE_OBJECT],
    )
    with tempfile.TemporaryDirectory(prefix="gemmlab-") as folder:
        Path(folder, SOURCE).write_text(source, encoding="utf-8", errors="replace")
        for command in commands:
            done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, check=False)
            if done.returncode:
                complaint = done.stderr.decode(errors="replace").splitlines()[:6]
                raise KernelError("\n".join(["The listing does not assemble:", *complaint]))
        return Path(folder, CODE_OBJECT).read_bytes()
