"""Running an assembler and a linker. ziglang's LLVM has them for every CPU and for AMD's GPUs."""

import importlib.util
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from gemmlab.errors import KernelError


@cache
def find_zig() -> str | None:
    """The binary itself: going through `python -m ziglang` would take longer than assembling."""
    spec = importlib.util.find_spec("ziglang")
    return shutil.which("zig", path=Path(spec.origin).parent) if spec and spec.origin else None


def build(commands: Iterable[Sequence[str]], source_name: str, source: str, product_name: str) -> bytes:
    """Run the commands in a new folder that holds the source, and return the file that they make."""
    with tempfile.TemporaryDirectory(prefix="gemmlab-") as folder:
        Path(folder, source_name).write_text(source, encoding="utf-8", errors="replace")
        for command in commands:
            done = subprocess.run(command, cwd=folder, capture_output=True, stdin=subprocess.DEVNULL, check=False)
            if done.returncode:
                complaint = done.stderr.decode(errors="replace").splitlines()[:6]
                raise KernelError("\n".join(["The listing does not assemble:", *complaint]))
        return Path(folder, product_name).read_bytes()
