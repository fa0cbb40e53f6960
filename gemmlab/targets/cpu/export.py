"""A CPU export: the kernels and the thread pool as assembly, the C of `c/`, and the shared library built from them."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from textwrap import wrap
from typing import Any

from gemmlab.errors import InputError, MachineError
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.host import permitted_cores
from gemmlab.kernels.cpu.plan import Isa, Plan
from gemmlab.kernels.cpu.runtime import BUSY, LAUNCH_FIELDS, POOL_FLAGS, POOL_FUNCTIONS, homes, write_pool
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.targets.codegen import CodegenTarget
from gemmlab.targets.cpu.assemble import OLDEST_MACOS, baseline
from gemmlab.targets.export import Export, ExportedKernel, remark, stem_of
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.toolchain import find_zig, run, temporary_folder
from gemmlab.text import counted
from gemmlab.version import __version__

TEMPLATES = Path(__file__).parent / "c"
DEFAULT_PREFIX = "gemmlab"
OLDEST_GLIBC = "2.17"  # the first for 64-bit Arm
# The fixed sizes that every other call is walked through: square from large to small, then thin either way.
BLOCKS = ((256, 256, 256), (96, 96, 128), (32, 32, 32), (128, 4, 128), (16, 128, 128))
# What x86's CPUID leaf 7 must report, and the register states that the operating system must save.
X86_NEEDS = {"avx512": ("bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL", "0xe6")}
AVX2_NEEDS = ("bit_AVX2", "0x6")
# With -I and -L, a header or library of such a name would hide the system's. `cblas_sgemm` takes other arguments, too.
TAKEN = re.compile("c|m|dl|rt|pthread|(c|open)?blas|cpuid|features|math|sched|signal|std[a-z]+|strings?|time|unistd")


def c_library(
    exported: Sequence[ExportedKernel], prefix: str | None, isa: Isa, threads: int, alone: CodegenTarget
) -> Export:
    """`alone` is the target with one thread. It writes the blocks' kernels, whose tiles the dispatcher shares out."""
    prefix = DEFAULT_PREFIX if prefix is None else _checked_prefix(prefix)
    exported = [each for each in exported if each.problem.k]  # with no product to add, the dispatcher scales C itself
    sources, shared = _sources(exported, _block_kernels(alone), prefix, isa, threads), _shared_name(prefix, isa.triple)
    files = {name: text.encode(errors="replace") for name, text in sources.items()}
    files[shared] = shared_library(sources, prefix, isa.triple)
    manifest: dict[str, Any] = {
        "triple": isa.triple,
        "threads": threads,
        "header": f"{prefix}.h",
        "shared_library": shared,
    }
    records = [each.record() | {"source": f"{prefix}_{each.stem}.S"} for each in exported]
    manifest["kernels"] = [record for record in records if "n_range" not in record]
    return Export(files, manifest | {"kernels_for_any_n": [record for record in records if "n_range" in record]})


def build_advice(paths: Sequence[Path]) -> str:
    dispatcher = next(path for path in paths if path.suffix == ".c")
    prefix, folder = dispatcher.stem, dispatcher.parent.resolve()
    flags = shlex.join([f"-I{folder}", f"-L{folder}", f"-l{prefix}", f"-Wl,-rpath,{folder}"])
    return f"Include {prefix}.h, and build with {flags}"


def _checked_prefix(prefix: Any) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(
            f"prefix starts the names of C functions and files, so it is a letter and then up to 39 letters, digits "
            f"or underscores; got {prefix!r}."
        )
    if TAKEN.fullmatch(prefix.lower()):
        raise InputError(f"The prefix {prefix!r} would hide a system header or library. Take one such as my_{prefix}.")
    return prefix


def _shared_name(prefix: str, triple: str) -> str:
    return f"lib{prefix}.{'dylib' if 'macos' in triple else 'so'}"


def _name_flag(prefix: str, triple: str) -> str:
    """For the linker: the name by which programs will look the library up."""
    name = _shared_name(prefix, triple)
    return f"-Wl,-install_name,@rpath/{name}" if "macos" in triple else f"-Wl,-soname,{name}"


def _sources(
    exported: Sequence[ExportedKernel], block_kernels: Sequence[Kernel], prefix: str, isa: Isa, threads: int
) -> dict[str, str]:
    """Every file but the shared library, by name."""
    own = {f"{prefix}_{each.stem}": each.kernel for each in exported if not each.n_range}
    any_n = {f"{prefix}_{each.stem}": each.kernel for each in exported if each.n_range}
    blocks = {f"{prefix}_block_{stem_of(kernel.problem)}": kernel for kernel in block_kernels}
    kernels, (extended, saved) = own | any_n | blocks, X86_NEEDS.get(isa.name, AVX2_NEEDS)
    fields = wrap(f"int64_t {', '.join(LAUNCH_FIELDS)};", 112, initial_indent=" " * 4, subsequent_indent=" " * 8)
    fused = any(each.problem.epilogue for each in exported)
    blanks = {
        "VERSION": __version__,
        "ISA": isa.name,
        "TRIPLE": isa.triple,
        "THREADS": counted(threads, "thread"),
        "THREAD_COUNT": str(threads),
        "CALLS": "\n".join(f" *   {line}" for each in exported for line in _listed(each)) or " *   (none)",
        "FLAG_BYTES": str(FLAG_BYTES),
        "MOST_FLAGS": str(max(plan.schedule.flags for kernel in kernels.values() for plan in _plans(kernel))),
        "POOL_FLAGS": str(POOL_FLAGS),
        "BUSY": str(BUSY),
        "LAUNCH_FIELDS": "\n".join(fields),
        "FUSED": str(int(fused)),
        "LIBRARIES": "-pthread -lm" if fused else "-pthread",
        "EXTENDED": extended,
        "SAVED": saved,
        "DECLARATIONS": "\n".join(f"KERNEL {symbol};" for symbol in kernels),
        "OWN_KERNELS": _table(own),
        "ANY_N_KERNELS": _table(dict(reversed(any_n.items()))),
        "BLOCK_KERNELS": _table(blocks),
        "KERNEL_FILES": " \\\n".join(f"    {symbol}.S" for symbol in kernels),
        "SHARED": _shared_name(prefix, isa.triple),
        "NAME_FLAG": _name_flag(prefix, isa.triple),
    }
    templates = {_renamed(path.name, prefix): path.read_text("ascii") for path in sorted(TEMPLATES.iterdir())}
    files = {name: re.sub("@([A-Z_]+)@", lambda m: blanks[m[1]], _renamed(t, prefix)) for name, t in templates.items()}
    pool_symbols = {f"gemmlab_{name}": f"{prefix}_pool_{name}" for name in POOL_FUNCTIONS}
    files[f"{prefix}_pool.S"] = _assembly(write_pool(isa).text(), pool_symbols, isa)
    return files | {
        f"{symbol}.S": _assembly(kernel.source, {"gemm": symbol}, isa) for symbol, kernel in kernels.items()
    }


def _renamed(text: str, prefix: str) -> str:
    return re.sub(r"\b(?:(gemmlab)(?=[_.])|GEMMLAB(?=_))", lambda m: prefix if m[1] else prefix.upper(), text)


def _block_kernels(alone: CodegenTarget) -> list[Kernel]:
    problems = [Problem(*size, dtype=dtype) for dtype in alone.dtypes for size in BLOCKS]
    kernels = [alone.kernel(problem, alone.starts(problem)[0]) for problem in problems]
    assert all(kernel.schedule.workers == 1 and kernel.schedule.mode == 0 for kernel in kernels)
    return kernels


def _assembly(source: str, symbols: Mapping[str, str], isa: Isa) -> str:
    """The listing as Python runs it, with its functions under names of their own that are not exported."""
    mark, hidden = isa.system.symbol_prefix, "private_extern" if "macos" in isa.triple else "hidden"
    names = "".join(f"#define {mark}{old} {mark}{new}\n.{hidden} {mark}{old}\n" for old, new in symbols.items())
    return f"{names}\n{source.rstrip()}\n"


def _listed(each: ExportedKernel) -> list[str]:
    p = each.problem
    if each.n_range:
        return []
    leading = " ".join(f"ld{name}={p.stored(matrix)[2]}" for name, matrix in zip("abc", "abd", strict=True))
    function, arguments = "sgemm" if p.dtype == "f32" else "dgemm", f"{p.trans} m={p.m} n={p.n} k={p.k} {leading}"
    call = f"{function}_batched {arguments} batch={p.batch}" if p.batch > 1 else f"{function} {arguments}"
    if p.epilogue:
        call = f"{function}_fused {arguments} batch={p.batch} epilogue={Epilogue.of(p).text}"
    speed = f"{each.speed}, from an edited listing" if each.edited else each.speed
    return [call, remark(f"    {speed}")]


def _plans(kernel: Kernel) -> list[Plan]:
    """Every way in which it may be launched. A kernel for any n is exported at its largest."""
    plan = kernel.plan
    return [plan.at(n) for n in range(1, plan.problem.n + 1, plan.tile_n)] if plan.schedule.any_n else [plan]


def _table(kernels: Mapping[str, Kernel]) -> str:
    def row(symbol: str, kernel: Kernel) -> str:
        plan, schedule, plans = kernel.plan, kernel.schedule, _plans(kernel)
        shape = ", ".join(map(str, _shape(kernel.problem, plan.element)))
        workspace = max(each.workspace_bytes for each in plans)
        tile_n = plan.tile_n if schedule.any_n and not schedule.mode else 0
        needs = schedule.workers, min(map(homes, plans)), int(schedule.dynamic), plan.scratch_bytes, workspace, tile_n
        return f"    {{{symbol}, {{{shape}}}, {', '.join(map(str, needs))}}},"

    return "\n".join(row(symbol, kernel) for symbol, kernel in kernels.items())


def _shape(p: Problem, element: int) -> list[int]:
    """The fields of the dispatcher's `struct shape`."""
    leading = [ld if columns > 1 else 0 for _, columns, ld in map(p.stored, "abd")]
    strides = [Matrix.of(p, matrix).strides[0] if p.batch > 1 else 0 for matrix in "abd"]
    transposes, e = [int(letter != "N") for letter in p.trans], Epilogue.of(p)
    scales = [[None, "tensor", "row"].index(kind) for kind in (e.scale_a, e.scale_b)]
    epilogue = [int(e.bias), [None, *ACTIVATIONS].index(e.activation), int(e.gated), *scales]
    return [element, *transposes, p.m, p.n, p.k, *leading, p.batch, *strides, *epilogue]


# Building


def shared_library(files: Mapping[str, str], prefix: str, triple: str) -> bytes:
    """Built with ziglang for any platform, or else with the system's `cc` for its own."""
    product, units = _shared_name(prefix, triple), [name for name in files if name.endswith((".c", ".S"))]
    with temporary_folder() as folder, ThreadPoolExecutor(permitted_cores()) as tools:
        for name, text in files.items():
            Path(folder, name).write_text(text, encoding="utf-8", errors="replace")
        if zig := find_zig():
            list(tools.map(partial(_run, folder), (_compile(zig, unit, triple) for unit in units)))
            _run(folder, _link(zig, units, product, triple))
        elif triple == baseline().triple and (cc := shutil.which("cc")):
            options = "-O3", "-shared", "-fPIC", "-pthread", _name_flag(prefix, triple)
            _run(folder, [cc, *options, *units, "-lm", "-o", product])
        else:
            raise MachineError(f"No compiler for {triple} was found. Install one with `pip install ziglang`.")
        return Path(folder, product).read_bytes()


def _platform(triple: str) -> list[str]:
    """The oldest system that the library should load on. Left unsaid, it would be a recent one."""
    return ["-target", f"{triple}.{OLDEST_MACOS if 'macos' in triple else OLDEST_GLIBC}"]


def _compile(zig: str, unit: str, triple: str) -> list[str]:
    """Only `zig cc` knows where the platform's headers are. Naming the triple keeps the C to its oldest CPUs."""
    if unit.endswith(".c"):
        return [zig, "cc", *_platform(triple), "-O3", "-g0", "-fPIC", "-c", unit, "-o", f"{unit}.o"]
    return [zig, "clang", f"--target={triple}", "-c", unit, "-o", f"{unit}.o"]


def _link(zig: str, units: Sequence[str], product: str, triple: str) -> list[str]:
    """`zig cc` would first spend many seconds on runtime libraries of its own, which nothing here calls."""
    name = ["-install_name", f"@rpath/{product}"] if "macos" in triple else [f"-fsoname={product}"]
    bare = ["-fno-compiler-rt", "-fno-ubsan-rt", "-OReleaseFast", "-fno-strip"]
    objects = [f"{unit}.o" for unit in units]
    return [zig, "build-lib", "-dynamic", "-lc", *_platform(triple), *bare, *name, *objects, f"-femit-bin={product}"]


def _run(folder: str, command: Sequence[str]) -> None:
    """Zig's caches go with the folder, so that an export needs no home directory and leaves nothing in it."""
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), os.path.join(folder, "cache"))
    run(command, folder, refusal="The library does not build:", env=os.environ | caches)
