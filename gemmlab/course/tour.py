"""Lesson 1, the tour: a search's progress, a kernel's loops, a comparison with NumPy, and the column-major exercise."""

from __future__ import annotations

import re
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.course.excerpts import Excerpt, side_by_side
from gemmlab.course.vendors import size_names
from gemmlab.gemm.problem import Problem
from gemmlab.inspection.listing import ListingIndex
from gemmlab.library import Library
from gemmlab.study import Study
from gemmlab.targets.kernel import Kernel
from gemmlab.targets.registry import target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TURNS, TURN_SECONDS = 3, 0.1
REST_SECONDS = 0.15  # until the other library's threads have stopped spinning
WIDEST_LINE = 100
_REGISTER_LIST = re.compile(r"\{(%\w+),(?: %\w+,){4,} (%\w+)\}")
# M, K and N. With a square answer, the first would pass off its own transpose if only shapes were compared.
SHAPES = ((5, 7, 5), (3, 11, 19), (37, 13, 2))


def plot_search(study: Study) -> Figure:
    """A panel for each size: every candidate in the order of measuring, and the best so far."""
    rows = study.results.query("not confirmation")
    rows = rows.assign(order=pd.factorize(rows["solution"])[0] + 1, size=size_names(rows)).query("status == 'ok'")
    sizes = rows.groupby("size", sort=False)
    figure = canvas.new_figure(10.5, 3.1, canvas.titled("The search", rows))
    for axes, (size, own) in zip(canvas.panels(figure, len(sizes)), sizes, strict=True):
        first = own["generation"] == 0
        for chosen, colour, label in (
            (first, canvas.ORANGE, "first generation"),
            (~first, canvas.SKY, "later generations"),
        ):
            axes.scatter(own["order"][chosen], own["gflops"][chosen], s=16, color=colour, label=label)
        if own["disturbed"].any():
            spoiled = own[own["disturbed"]]
            axes.scatter(spoiled["order"], spoiled["gflops"], s=30, marker="x", lw=0.7, color="grey", label="disturbed")
        axes.step(own["order"], own["gflops"].cummax(), where="post", color=canvas.BLUE, label="best so far")
        axes.set_title(size, fontsize=9, loc="left")
        axes.set(xlabel="candidates measured", ylim=(0, 1.08 * own["gflops"].max()))
        canvas.in_unit(axes.yaxis, "GFLOPS")
    canvas.legend(figure)
    return figure


def main_loop(kernel: Kernel) -> str:
    """The instructions of the loop in which a kernel spends its time. A long list of registers shows only its ends."""
    lines = []
    for row in ListingIndex(kernel.listing).main_loop():
        op, operands = str(row._replace(operands="")), _REGISTER_LIST.sub(r"{\1, …, \2}", row.operands)
        fits = len(op + operands) <= WIDEST_LINE
        code = f"{op:<15} {operands if fits else ''}"
        lines.append(f"{code:<56} // {row.note}" if row.note else code.rstrip())
        if not fits:
            lines.append(f"{'':<15} {operands}")
    return "\n".join(lines)


def persistent_loop(kernel: Kernel) -> Excerpt:
    """The outline of the loop over work items, and the instructions that close it."""
    return side_by_side({str(kernel.problem): kernel.listing}, "Persistent loop", "Close loop")


def versus_numpy(library: Library, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> pd.DataFrame:
    """GFLOPS of `library.matmul(x, w)` and of `x @ w`. The two take turns, and each keeps its best time.

    NumPy also tries one thread: on a busy machine its threads wait for each other, and the ratio would be far too high.
    """
    rates = {}
    for x, w in pairs:
        problem, turns = Problem.of(x, w), [_turn(library, x, w) for _ in range(TURNS)]
        rates[problem] = problem.flops / pd.DataFrame(turns).min() / 1e9
    return pd.DataFrame(rates).T.rename_axis(columns="GFLOPS")


def _turn(library: Library, x: np.ndarray, w: np.ndarray) -> dict[str, float]:
    ours = _seconds(partial(library.matmul, x, w))
    with threadpool_limits(1):
        alone = _seconds(partial(np.matmul, x, w))
    return {"gemmlab": ours, "NumPy": min(alone, _seconds(partial(np.matmul, x, w), rest=0))}


def _seconds(call: Callable[[], Any], *, rest: float = REST_SECONDS) -> float:
    time.sleep(rest)
    deadline, times = time.monotonic() + TURN_SECONDS, [timeit.timeit(call, number=1)]
    while time.monotonic() < deadline:
        times.append(timeit.timeit(call, number=1))
    return min(times)


@checker
def check_operands(operands: Callable[[np.ndarray, np.ndarray], Any]) -> str:
    random, cpu = np.random.default_rng(1), target("cpu", threads=1)
    for rows, depth, columns in SHAPES:
        x, w = random.random((rows, depth), np.float32), random.random((depth, columns), np.float32)
        case, expected = f"x of {rows}×{depth} and w of {depth}×{columns}", x.astype(float) @ w
        a, b = _column_major(attempt(operands, x, w, case=case), x, w, case)
        problem = Problem(len(a), b.shape[1], len(b))
        d = cpu.kernel(problem, cpu.starts(problem)[0])(a, b, np.full((problem.m, problem.n), np.nan, "f4", "F"))
        if d.T.shape != expected.shape:
            raise Counterexample(f"For {case}, d.T is {problem.n}×{problem.m}, but x @ w is {rows}×{columns}.")
        if len(wrong := np.argwhere(~np.isclose(d.T, expected, rtol=1e-4))):
            i, j = wrong[0]
            raise Counterexample(f"For {case}, d.T[{i}, {j}] is {d[j, i]:.4f}, but x @ w has {expected[i, j]:.4f}.")
    return f"On {len(SHAPES)} ragged sizes, a real kernel computed x @ w from your a and b, and nothing was copied."


def _column_major(answer: Any, x: np.ndarray, w: np.ndarray, case: str) -> tuple[np.ndarray, np.ndarray]:
    pair = isinstance(answer, tuple | list) and len(answer) == 2
    if not pair or not all(isinstance(array, np.ndarray) and array.ndim == 2 and array.size for array in answer):
        raise Counterexample(f"For {case}, return two matrices, a and b. You returned {type(answer).__name__}.")
    for name, array in zip("ab", answer, strict=True):
        if not (np.shares_memory(array, x) or np.shares_memory(array, w)):
            raise Counterexample(f"For {case}, your {name} is a copy. It must be a view of x or of w.")
        if not array.flags.f_contiguous or array.dtype != x.dtype:
            raise Counterexample(
                f"For {case}, your {name} is not column-major float32: one step down a column moves "
                f"{array.strides[0]} bytes, where the kernel expects {x.itemsize}."
            )
    a, b = answer
    if a.shape[1] != len(b):
        raise Counterexample(f"For {case}, a has {a.shape[1]} columns but b has {len(b)} rows. Both should be k.")
    return a, b
