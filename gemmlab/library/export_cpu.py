"""A CPU library as C: each kernel's assembly, a header, a dispatcher and a Makefile. The C itself is in `c/`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import wrap
from typing import Any

from gemmlab.errors import InputError
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu.runtime import LAUNCH_FIELDS, MOST_TAKEN, homes
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.library.export_shipment import ExportedKernel, remark, stem_of
from gemmlab.targets import registry
from gemmlab.targets.kernel import Kernel, stored_strides
from gemmlab.version import __version__

TEMPLATES = Path(__file__).parent / "c"
DEFAULT_PREFIX = "gemmlab"
# The fixed sizes that every other call is walked through: square from large to small, then thin either way.
BLOCKS = ((256, 256, 256), (96, 96, 128), (32, 32, 32), (128, 4, 128), (16, 128, 128))
# What x86's CPUID leaf 7 must report, and the register states that the operating system must save.
X86_NEEDS = {"avx512": ("bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL", "0xe6")}
AVX2_NEEDS = ("bit_AVX2", "0x6")
# With -I and -L, a header or library of such a name would hide the system's. `cblas_sgemm` takes other arguments, too.
TAKEN = re.compile("c|m|dl|rt|pthread|(c|open)?blas|cpuid|features|math|sched|signal|std[a-z]+|strings?|time|unistd")


def checked_prefix(prefix: Any) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(
            f"prefix starts the names of C functions and files, so it is a letter and then up to 39 letters, digits "
            f"or underscores; got {prefix!r}."
        )
    if TAKEN.fullmatch(prefix.lower()):
        raise InputError(f"The prefix {prefix!r} would hide a system header or library. Take one such as my_{prefix}.")
    return prefix


def shared_name(prefix: str, triple: str) -> str:
    return f"lib{prefix}.{'dylib' if 'macos' in triple else 'so'}"


def name_flag(prefix: str, triple: str) -> str:
    """For the linker: the name by which programs will look the library up."""
    name = shared_name(prefix, triple)
    return f"-Wl,-install_name,@rpath/{name}" if "macos" in triple else f"-Wl,-soname,{name}"


def sources(target: Any, shipped: Sequence[ExportedKernel], prefix: str) -> dict[str, str]:
    """Every file but the shared library, by name."""
    own = {f"{prefix}_{each.stem}": each.kernel for each in shipped}
    blocks = {f"{prefix}_block_{stem_of(kernel.problem)}": kernel for kernel in _block_kernels(target)}
    kernels, (extended, saved) = own | blocks, X86_NEEDS.get(target.name, AVX2_NEEDS)
    fields = wrap(f"int64_t {', '.join(LAUNCH_FIELDS)};", 112, initial_indent=" " * 4, subsequent_indent=" " * 8)
    blanks = {
        "VERSION": __version__,
        "ISA": target.name,
        "TRIPLE": target.triple,
        "THREADS": f"{target.threads} thread{'s' * (target.threads > 1)}",
        "THREAD_COUNT": str(target.threads),
        "CALLS": "\n".join(f" *   {line}" for each in shipped for line in _listed(each)) or " *   (none)",
        "FLAG_BYTES": str(FLAG_BYTES),
        "MOST_FLAGS": str(max(kernel.schedule.flags for kernel in kernels.values())),
        "MOST_TAKEN": str(MOST_TAKEN),
        "LAUNCH_FIELDS": "\n".join(fields),
        "EXTENDED": extended,
        "SAVED": saved,
        "DECLARATIONS": "\n".join(f"KERNEL {symbol};" for symbol in kernels),
        "OWN_KERNELS": _table(own),
        "BLOCK_KERNELS": _table(blocks),
        "KERNEL_FILES": " \\\n".join(f"    {symbol}.S" for symbol in kernels),
        "SHARED": shared_name(prefix, target.triple),
        "NAME_FLAG": name_flag(prefix, target.triple),
    }
    templates = {_renamed(path.name, prefix): path.read_text("ascii") for path in sorted(TEMPLATES.iterdir())}
    files = {name: re.sub("@([A-Z_]+)@", lambda m: blanks[m[1]], _renamed(t, prefix)) for name, t in templates.items()}
    return files | {f"{symbol}.S": _assembly(symbol, kernel, target.triple) for symbol, kernel in kernels.items()}


def _renamed(text: str, prefix: str) -> str:
    return re.sub(r"\b(?:(gemmlab)(?=[_.])|GEMMLAB(?=_))", lambda m: prefix if m[1] else prefix.upper(), text)


def _block_kernels(target: Any) -> list[Kernel]:
    """The first guess for one thread, since the dispatcher shares the tiles out itself."""
    alone = registry.target(**target.recipe() | {"threads": 1, "cores": ()})
    problems = [Problem(*size, dtype=dtype) for dtype in target.dtypes for size in BLOCKS]
    kernels = [alone.kernel(problem, alone.starts(problem)[0]) for problem in problems]
    assert all(kernel.schedule.workers == 1 and kernel.schedule.mode == 0 for kernel in kernels)
    return kernels


def _assembly(symbol: str, kernel: Kernel, triple: str) -> str:
    """The listing as it was measured, under a name of its own that is not exported."""
    mark, hidden = ("_", "private_extern") if "macos" in triple else ("", "hidden")
    return f"#define {mark}gemm {mark}{symbol}\n.{hidden} {mark}gemm\n\n{kernel.source.rstrip()}\n"


def _listed(each: ExportedKernel) -> list[str]:
    p = each.problem
    leading = " ".join(f"ld{name}={p.stored(matrix)[2]}" for name, matrix in zip("abc", "abd", strict=True))
    function = f"{'s' if p.dtype == 'f32' else 'd'}gemm{'_batched' * (p.batch > 1)}"
    call = f"{function} {p.trans} m={p.m} n={p.n} k={p.k} {leading}" + f" batch={p.batch}" * (p.batch > 1)
    return [call, remark(f"    {each.speed}{', from an edited listing' * each.edited}")]


def _table(kernels: Mapping[str, Kernel]) -> str:
    def row(symbol: str, kernel: Kernel) -> str:
        plan, schedule = kernel.plan, kernel.schedule
        shape = ", ".join(map(str, _shape(kernel.problem, plan.element)))
        needs = schedule.workers, homes(plan), int(schedule.dynamic), plan.scratch_bytes, plan.workspace_bytes
        return f"    {{{symbol}, {{{shape}}}, {', '.join(map(str, needs))}}},"

    return "\n".join(row(symbol, kernel) for symbol, kernel in kernels.items())


def _shape(p: Problem, element: int) -> list[int]:
    """The fields of the dispatcher's `struct shape`."""
    leading = [ld * (columns > 1) for _, columns, ld in map(p.stored, "abd")]
    strides = [stored_strides(p, matrix)[0] * (p.batch > 1) for matrix in "abd"]
    return [element, *(int(letter != "N") for letter in p.trans), p.m, p.n, p.k, *leading, p.batch, *strides]
