"""A CPU export: the kernels and the thread pool as assembly, the C of `c/`, and the shared library built from them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import wrap
from typing import Any

from gemmlab import host
from gemmlab.errors import InputError
from gemmlab.gemm.epilogue import ACTIVATIONS, Epilogue
from gemmlab.gemm.operands import Matrix
from gemmlab.gemm.problem import Problem
from gemmlab.kernels.cpu.plan import WINDOWS, Isa, Plan
from gemmlab.kernels.cpu.runtime import BUSY, LAUNCH_FIELDS, POOL_FLAGS, POOL_FUNCTIONS, homes, write_pool
from gemmlab.kernels.schedule import FLAG_BYTES
from gemmlab.targets.codegen import CodegenTarget
from gemmlab.targets.cpu.linking import built_library, name_flag, shared_name
from gemmlab.targets.export import Export, ExportedKernel, remark, stem_of
from gemmlab.targets.kernel import Kernel
from gemmlab.text import counted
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
TAKEN_ON_WINDOWS = re.compile(
    r"windows|win(base|def|nt)|kernel32|user32|ntdll|ucrtbase|msvcrt|con|prn|aux|nul|(com|lpt)\d"
)
FUNCTIONS = ("message", "sgemm", "dgemm", "path", "sgemm_batched", "dgemm_batched", "path_batched")
FUSED_FUNCTIONS = ("sgemm_fused", "dgemm_fused", "path_fused")


def c_library(
    exported: Sequence[ExportedKernel], prefix: str | None, isa: Isa, threads: int, alone: CodegenTarget
) -> Export:
    """`alone` is the target with one thread. It writes the blocks' kernels, whose tiles the dispatcher shares out."""
    prefix = DEFAULT_PREFIX if prefix is None else _checked_prefix(prefix, isa)
    exported = [each for each in exported if each.problem.k]  # with no product to add, the dispatcher scales C itself
    sources, shared = _sources(exported, _block_kernels(alone), prefix, isa, threads), shared_name(prefix, isa.triple)
    files = {name: text.encode(errors="replace") for name, text in sources.items()}
    files |= built_library(sources, prefix, isa.triple)
    manifest: dict[str, Any] = {
        "triple": isa.triple,
        "threads": threads,
        "header": f"{prefix}.h",
        "shared_library": shared,
    }
    manifest |= {"import_library": f"{prefix}.lib"} if isa.system == WINDOWS else {}
    records = [each.record() | {"source": f"{prefix}_{each.stem}.S"} for each in exported]
    manifest["kernels"] = [record for record in records if "n_range" not in record]
    return Export(files, manifest | {"kernels_for_any_n": [record for record in records if "n_range" in record]})


def build_advice(paths: Sequence[Path]) -> str:
    dispatcher = next(path for path in paths if path.suffix == ".c")
    prefix, folder = dispatcher.stem, dispatcher.parent.resolve()
    if dispatcher.with_suffix(".dll") in paths:
        return f"Include {prefix}.h, link with {prefix}.lib, and put {prefix}.dll beside your program."
    flags = host.command_line([f"-I{folder}", f"-L{folder}", f"-l{prefix}", f"-Wl,-rpath,{folder}"])
    return f"Include {prefix}.h, and build with {flags}"


def _checked_prefix(prefix: Any, isa: Isa) -> str:
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError(
            f"prefix starts the names of C functions and files, so it is a letter and then up to 39 letters, digits "
            f"or underscores; got {prefix!r}."
        )
    if TAKEN.fullmatch(prefix.lower()) or (isa.system == WINDOWS and TAKEN_ON_WINDOWS.fullmatch(prefix.lower())):
        raise InputError(f"The prefix {prefix!r} would hide a system header or library. Take one such as my_{prefix}.")
    return prefix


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
        "SHARED": shared_name(prefix, isa.triple),
        "EXPORTS": "\n".join(f"    {prefix}_{name}" for name in (*FUNCTIONS, *(FUSED_FUNCTIONS if fused else ()))),
        "NAME_FLAG": name_flag(prefix, isa.triple),
    }
    paths = [*TEMPLATES.glob("*.[ch]"), *(TEMPLATES / ("windows" if isa.system == WINDOWS else "unix")).iterdir()]
    templates = {_renamed(path.name, prefix): path.read_text("ascii") for path in sorted(paths)}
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
    mark, hidden = isa.system.symbol_prefix, {"linux": ".hidden", "macos": ".private_extern"}.get(isa.system.name)
    names = ""
    for old, new in symbols.items():
        names += f"#define {mark}{old} {mark}{new}\n" + (f"{hidden} {mark}{old}\n" if hidden else "")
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
