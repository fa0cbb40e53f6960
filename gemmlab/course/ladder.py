"""Lesson 3, the ladder: a naive loop in C, then rungs that each change one fork parameter of the rung below."""

import ctypes
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.course.excerpts import Excerpt, changes, own_lines, sections
from gemmlab.course.racing import Call, Operands, race, speedup
from gemmlab.errors import InputError, KernelError, UnsupportedError
from gemmlab.gemm.problem import Problem
from gemmlab.inspection.listing import ListingIndex
from gemmlab.kernels.cpu.plan import Isa
from gemmlab.kernels.forks import ceil_div
from gemmlab.kernels.listing import MAIN_LOOP, Line, Section
from gemmlab.targets.cpu.assemble import SharedObject, assemble, baseline
from gemmlab.targets.cpu.target import create
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.toolchain import find_zig, run, temporary_folder

BLAS = "NumPy"
CLOSING_LINES = 6
# Optimised, but left as it was written: one number at a time, and one step of K to a trip.
C_FLAGS = "-O2 -fPIC -ffp-contract=fast -fno-tree-vectorize -fno-tree-slp-vectorize -fno-unroll-loops -fno-verbose-asm"
KEEP_FMA = "--param=avoid-fma-max-bits=0"  # or recent GCC splits a chain of multiply-adds into products and sums
MACHINE_FLAGS = {"x86_64": "-mfma -masm=intel"}
# The code is linked with no C library, so the compiler must not turn loops into calls of it.
NO_LIBRARY, STRING_H = "-ffreestanding -fno-stack-protector", Path(__file__).parent / "include" / "string.h"
LIBRARY_HINT = "There is no C library here, except for memset and memcpy. You can include <stddef.h> and <stdint.h>."
_NEEDS_LIBRARY = re.compile(r"file not found|No such file|undeclared (library )?function|undefined symbol")
_MULTIPLY = re.compile(r"v?fn?m(add|sub|ul|la|ls)|vmul")  # of floating-point numbers, on x86 and Arm


def compile_c(source: str, problem: Problem, isa: Isa) -> str:
    """The assembly for some C, in which M, N and K are the problem's sizes."""
    machine, zig = isa.machine, find_zig()
    if not zig and not (isa.triple == baseline().triple and shutil.which("cc")):
        raise UnsupportedError(f"No C compiler for {isa.triple} was found. Install one with `pip install ziglang`.")
    compiler = ["cc", KEEP_FMA]
    if zig:
        compiler = [zig, "clang", f"--target={isa.triple}", "-nostdinc", f"-isystem{Path(zig).parent / 'lib/include'}"]
    flags = f"{C_FLAGS} {NO_LIBRARY} {MACHINE_FLAGS.get(machine, '')}".split()
    flags += [f"-I{STRING_H.parent}", "-include", str(STRING_H), f"-DM={problem.m}", f"-DN={problem.n}"]
    with temporary_folder() as folder:
        Path(folder, "gemm.c").write_text(source, encoding="utf-8")
        run([*compiler, *flags, f"-DK={problem.k}", "-S", "gemm.c"], folder, refusal="The C does not compile:")
        return Path(folder, "gemm.s").read_text(encoding="utf-8")


def innermost_loop(assembly: str) -> Section:
    """The shortest stretch from a label to a branch back to it, among those that multiply."""
    lines = [line for line in ListingIndex.of_text(assembly).rows if line.kind in ("label", "instruction")]
    labels = {line.op: at for at, line in enumerate(lines) if line.kind == "label"}
    ends = ((labels.get(line.operands.rpartition(" ")[2], at), at) for at, line in enumerate(lines))
    loops = (lines[first + 1 : last + 1] for first, last in ends if first < last)
    loop = min((loop for loop in loops if any(_MULTIPLY.match(row.op) for row in loop)), key=len, default=lines)
    return Section(MAIN_LOOP, items=[Line(row.op, (row.operands,)) for row in loop if row.kind == "instruction"])


class Rung(NamedTuple):
    call: Call
    listing: Section
    candidate: dict[str, Any]

    def part(self, name: str) -> Section:
        """Of several main loops, the steady state. Otherwise the first section of that name, which may be absent."""
        if name != MAIN_LOOP:
            return next(map(own_lines, self.listing.find(name)), Section(name))
        loop = max(
            self.listing.find(name), key=lambda loop: (ListingIndex(loop).mix().get("multiply", 0), -len(loop.items))
        )
        body, lines = list(loop.lines()), list(self.listing.lines())
        # The writer counts and branches just after the section.
        after = lines[next(at for at, line in enumerate(lines) if line is body[-1]) + 1 :]
        closing = next((at + 1 for at, line in enumerate(after[:CLOSING_LINES]) if "MainLoop" in str(line.operands)), 0)
        return Section(name, items=[*body, *after[:closing]])


class Ladder:
    """Rungs by name, from the bottom. A rung that is climbed again keeps its place, so cells can be run twice."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.target, self.operands = problem, create("cpu", threads=1), Operands(problem)
        self.rungs: dict[str, Rung] = {}
        self._numpy = self.operands.numpy()

    def start(self, name: str, c: str) -> Excerpt:
        """The bottom rung is `void gemm(const float *a, const float *b, float *d)` in C."""
        try:
            assembly, operands = compile_c(c, self.problem, self.target.isa), self.operands
            code = SharedObject(assemble(assembly))
        except KernelError as error:
            if _NEEDS_LIBRARY.search(str(error)):
                raise KernelError(f"{error}\n{LIBRARY_HINT}") from None
            raise
        gemm = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(code.address("gemm"))
        pointers = [array.ctypes.data for array in (operands.a, operands.b, operands.d)]
        call = operands.checked(lambda _alive=code: gemm(*pointers))  # type: ignore[misc]
        self.rungs[name] = Rung(call, innermost_loop(assembly), {})
        return changes(Section(MAIN_LOOP), self.rungs[name].listing, heading=self._measure(name, None))

    def climb(self, name: str, change: Mapping[str, Any], *, show: str = MAIN_LOOP) -> Excerpt:
        """Change the rung below, check the kernel, and time both in turn with NumPy. `show` is the section to diff."""
        names = list(self.rungs)
        if not (lower := names[: names.index(name)] if name in names else names):
            raise InputError(f"There is no rung below {name!r}. Call start first.")
        below = self.rungs[lower[-1]]
        candidate = below.candidate | dict(change)
        kernel = self.target.kernel(self.problem, candidate)
        sections(kernel.listing, show)  # which refuses an unknown name before anything is timed
        self.rungs[name] = rung = Rung(self.operands.bind(kernel), kernel.listing, candidate)
        return changes(below.part(show), rung.part(show), heading=self._measure(name, lower[-1]))

    def kernel(self, name: str) -> Kernel:
        """A rung's kernel, to read or to give to `gl.explain`."""
        if name not in (written := [name for name, rung in self.rungs.items() if rung.candidate]):
            raise InputError(f"gemmlab has written no rung named {name!r}. It has written {written}.")
        return self.target.kernel(self.problem, self.rungs[name].candidate)

    def _measure(self, name: str, below: str | None) -> str:
        """Each ratio stands beside the two rates that it comes from, since a rate changes from one cell to the next."""
        rivals = {f"the rung below ({below})": self.rungs[below].call} if below else {}
        rivals[BLAS] = self._numpy
        slow = below is None or not self.rungs[below].candidate
        us = race({"new": self.rungs[name].call} | rivals, rounds=5 if slow else 15)
        own, *rates = self.problem.flops / us.median() / 1e3
        lines = [f"{name}: correct, {own:.2f} GFLOPS"]
        for rival, rate in zip(rivals, rates, strict=True):
            lines.append(f"Against {rival}, now {rate:.2f} GFLOPS: {speedup(us[rival], us['new'])}")
        return "\n".join(lines)

    def plot(self, *, rounds: int = 5) -> Figure:
        """Time all the rungs and NumPy again, in turn."""
        us = race({name: rung.call for name, rung in self.rungs.items()} | {BLAS: self._numpy}, rounds=rounds)
        low, middle, high = (self.problem.flops / us / 1e3).quantile([0.25, 0.5, 0.75]).to_numpy()
        note = f"Measured on {self.target.device}. Bars are medians of {rounds} rounds, and lines their middle half."
        figure = canvas.new_figure(9, 1.2 + 0.3 * len(middle), f"The ladder at {self.problem}", note)
        (axes,) = canvas.panels(figure)
        colours = [canvas.BLUE] * len(self.rungs) + [canvas.ORANGE]
        bars = axes.barh(range(len(middle)), middle, xerr=(middle - low, high - middle), color=colours)
        axes.bar_label(bars, [f"{100 * rate / middle[-1]:.1f}%" for rate in middle], padding=4, fontsize=8)
        axes.axvline(middle[-1], color=canvas.ORANGE, linewidth=1, zorder=0.7)
        axes.set(xlabel="GFLOPS, and the share of NumPy's", xlim=(0, 1.1 * high.max()))
        canvas.name_rows(axes, list(us))
        return figure


@checker
def check_pack(pack: Callable[..., Any]) -> str:
    random = np.random.default_rng(0)
    shapes = [(4, 3, 2), (5, 3, 2), (1, 1, 4), *(tuple(map(int, random.integers(1, (70, 40, 25)))) for _ in range(30))]
    for m, k, rows in shapes:
        a = np.asfortranarray(random.uniform(1, 9, (m, k)).astype(np.float32))
        case = f"a {m}×{k} A in panels of {rows} rows"
        panels, shape = attempt(pack, a.copy("F"), rows, case=case), (ceil_div(m, rows), k, rows)
        if not isinstance(panels, np.ndarray) or panels.shape != shape:
            found = f"shape {panels.shape}" if isinstance(panels, np.ndarray) else f"a {type(panels).__name__}"
            raise Counterexample(f"For {case}, the result should be an array of shape {shape}, and you gave {found}.")
        for panel, step, lane in np.ndindex(shape):
            row, value = panel * rows + lane, panels[panel, step, lane]
            if value != (a[row, step] if row < m else 0):
                wanted = f"a[{row}, {step}], which is {a[row, step]:.4g}" if row < m else f"0, as A has no row {row}"
                raise Counterexample(f"For {case}, panels[{panel}, {step}, {lane}] is {value}. It should be {wanted}.")
        if panels.dtype != a.dtype:
            raise Counterexample(f"For {case}, the panels are {panels.dtype}, and the kernel reads {a.dtype}.")
        if not panels.flags.c_contiguous:
            raise Counterexample(
                f"For {case}, the values are right, but the strides are {panels.strides} bytes: in memory they are not "
                "in the order in which the kernel reads them. A transposed view does not move any data, so make a copy."
            )
    return f"Right for {len(shapes)} random matrices, most with a ragged last panel."
