"""Lesson 4, forks and constraints: its pictures, a space with no valid kernel, and the checkers."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.errors import GemmlabError
from gemmlab.gemm.problem import Problem
from gemmlab.search.space import Candidate, SearchSpace
from gemmlab.targets.cdna.harness import fault
from gemmlab.targets.registry import target

ARCH, PROBLEM = "gfx942", Problem(4096, 4096, 4096, dtype="f16", trans="TN")
RAGGED = Problem(83, 45, 139, dtype="f16", trans="TN")  # small enough for the emulator
STUCK: dict[str, list[Any]] = {
    "MatrixInstruction": [
        [32, 32, 8, 1, 1, 4, 2, 2, 2],
        [32, 32, 8, 1, 1, 3, 3, 2, 2],
        [16, 16, 16, 1, 1, 4, 7, 4, 1],
    ],
    "DepthU": [64, 128],
    "PrefetchGlobalRead": [1, 2],
    "1LDSBuffer": [0],
    "GlobalReadVectorWidthA": [8],
    "GlobalReadVectorWidthB": [8],
}
FIXED = ("MatrixInstruction", "DepthU")
MOST_ADDED = 2
LINE_BYTES, SETS, WAYS = 64, 64, 8  # a common L1 cache, of 32 KiB
SETS_SHOWN = 20


def stuck_space() -> SearchSpace:
    """Three large tiles for an MI300X, under that target's rules."""
    return SearchSpace(STUCK, rules=partial(target(ARCH).rejections, PROBLEM))


def plot_register_tiles(gflops: pd.Series, device: str) -> Figure:
    """`gflops` is indexed by (ThreadTile0, ThreadTile1), and is NaN where the tile was refused."""
    grid = gflops.unstack()
    figure = canvas.new_figure(9, 3.2, "GFLOPS of each register tile", f"Measured on {device}.")
    (axes,) = canvas.panels(figure)
    axes.imshow(grid, cmap="Blues", vmin=0, aspect="auto", origin="lower")
    for (row, column), rate in np.ndenumerate(grid.to_numpy()):
        colour = "white" if rate > 0.6 * gflops.max() else canvas.INK
        text, colour = ("not valid", canvas.RED) if np.isnan(rate) else (f"{rate:.0f}", colour)
        axes.text(column, row, text, ha="center", va="center", size=9, color=colour)
    axes.set_xticks(range(grid.shape[1]), grid.columns)
    axes.set_yticks(range(grid.shape[0]), grid.index)
    axes.set(xlabel="ThreadTile1: columns", ylabel="ThreadTile0: vectors of rows")
    axes.grid(False)
    return figure


def plot_strides(gflops: pd.Series, device: str) -> Figure:
    """`gflops` is indexed by (lda, PackA)."""
    figure = canvas.new_figure(9, 3, "The same product, with A's columns spaced differently", f"Measured on {device}.")
    (axes,) = canvas.panels(figure)
    for colour, (pack, rates) in zip(canvas.COLOURS, gflops.unstack().items(), strict=False):
        axes.plot(rates, "o-", color=colour, label=f"PackA {pack}")
    axes.set(xlabel="lda: elements from one column of A to the next", ylabel="GFLOPS", ylim=(0, 1.1 * gflops.max()))
    axes.set_xticks(gflops.index.unique(0))
    canvas.legend(figure)
    return figure


def cache_sets(lda: int, columns: int) -> list[int]:
    """The set of the first cache line of each column of an f32 matrix."""
    return [4 * lda * column // LINE_BYTES % SETS for column in range(columns)]


def plot_cache_sets(*ldas: int, columns: int = 12) -> Figure:
    """A panel for each leading dimension, with the columns' lines stacked up in their sets."""
    note = (
        f"The first {SETS_SHOWN} of a cache's {SETS} sets, which hold {WAYS} lines each. The numbers are columns of A."
    )
    figure = canvas.new_figure(9, 0.6 + 2.3 * len(ldas), "Where the first cache line of each column of A goes", note)
    for axes, lda in zip(canvas.panels(figure, len(ldas), columns=1, sharex=True), ldas, strict=True):
        sets = cache_sets(lda, columns)
        for home, way in np.ndindex(SETS_SHOWN, WAYS):
            axes.add_patch(Rectangle((home - 0.5, way), 1, 1, facecolor="#E8E8E8", edgecolor="white", label="free"))
        for column, home in enumerate(sets):
            way = sets[:column].count(home)
            colour, label = (canvas.BLUE, "fits") if way < WAYS else (canvas.RED, "pushes an earlier line out")
            axes.add_patch(Rectangle((home - 0.5, way), 1, 1, facecolor=colour, edgecolor="white", label=label))
            axes.text(home, way + 0.45, str(column), ha="center", va="center", size=8, color="white", clip_on=True)
        axes.set_title(f"lda = {lda}: the columns are {4 * lda:,} bytes apart", loc="left", size=9)
        axes.set(xlim=(-0.5, SETS_SHOWN - 0.5), ylim=(0, columns), yticks=(0, WAYS), ylabel="lines")
        axes.grid(False)
    axes.set(xlabel="set", xticks=range(SETS_SHOWN))
    canvas.legend(figure)
    return figure


def plot_waves(instruction: Sequence[int]) -> Figure:
    """The tile of a `MatrixInstruction`. Neighbouring blocks belong to different waves, as in our AMD kernels."""
    m, n, _, _, _, along_m, along_n, waves_m, waves_n = instruction
    rows, columns = along_m * waves_m, along_n * waves_n
    note = (
        f"Each square is the {m}×{n} results of one matrix instruction. Each of the {waves_m}×{waves_n} waves computes "
        f"{along_m}×{along_n} squares. So the tile has {m}·{along_m}·{waves_m} = {m * rows} rows and "
        f"{n}·{along_n}·{waves_n} = {n * columns} columns."
    )
    figure = canvas.new_figure(7, 3.2, f"The tile of MatrixInstruction {list(instruction)}", note)
    (axes,) = canvas.panels(figure)
    for row, column in np.ndindex(rows, columns):
        wave = row % waves_m + waves_m * (column % waves_n)
        colour = canvas.style(wave)[0]
        axes.add_patch(Rectangle((n * column, m * row), n, m, facecolor=colour, alpha=0.4, edgecolor="white", lw=2))
        axes.text(n * (column + 0.5), m * (row + 0.5), f"wave {wave}", ha="center", va="center", size=8)
    axes.set(xticks=range(0, n * columns + 1, n), yticks=range(0, m * rows + 1, m), aspect="equal")
    axes.set(xlim=(0, n * columns), ylim=(m * rows, 0), xlabel="columns of D", ylabel="rows of D")
    axes.grid(False)
    return figure


def _registers(height: int, width: int) -> int:
    return height * width + height + 1


def _reuse(height: int, width: int) -> float:
    return height * width / (height + width)


@checker
def check_best_tile(best_tile: Callable[..., Any]) -> str:
    counts = [16, 32, *range(3, 65)]
    for registers in counts:
        case, sizes = f"{registers} registers", range(1, registers)
        tile = attempt(best_tile, registers, case=case)
        if not isinstance(tile, tuple | list) or len(tile) != 2 or not all(size in range(1, 999) for size in tile):
            raise Counterexample(f"For {case}, you gave {tile!r}. Return (height, width), two whole numbers from 1.")
        given = f"For {case}, you gave {tile[0]}×{tile[1]}"
        if (needed := _registers(*tile)) > registers:
            raise Counterexample(f"{given}, which needs {needed}: one for each sum, {tile[0]} for A and 1 for B.")
        best = max(((h, w) for h in sizes for w in sizes if _registers(h, w) <= registers), key=lambda t: _reuse(*t))
        if not math.isclose(_reuse(*tile), _reuse(*best)):
            better = f"{best[0]}×{best[1]} fits too, and has {_reuse(*best):.2f}"
            raise Counterexample(f"{given}, with {_reuse(*tile):.2f} multiply-adds for each load. {better}.")
    return f"You found the best tile for every number of registers from {min(counts)} to {max(counts)}."


@checker
def check_rescue(rescue: Callable[..., Any]) -> str:
    space = attempt(rescue, stuck_space(), case="the space with no valid kernel")
    if not isinstance(space, SearchSpace) or space.groups:
        raise Counterexample("Return a gl.SearchSpace of plain lists, such as space.replace({...}) gives.")
    added = _added(space.parameters)
    gpu: Any = target(ARCH)
    for tile in STUCK["MatrixInstruction"]:
        # The target judges, so a space that has only lost its rules is no better off.
        candidate = _valid(gpu, list(SearchSpace(space.parameters | {"MatrixInstruction": [tile]})))
        if report := fault(gpu.kernel(RAGGED, candidate)):
            raise Counterexample(f"{candidate} obeys the rules, but fails on the emulator at {RAGGED}: {report}")
    return f"With {' and '.join(added)}, every tile has a kernel. On the emulator, each was correct at {RAGGED}."


def _added(lists: Mapping[str, list[Any]]) -> list[str]:
    for name, values in STUCK.items():
        if lost := [value for value in values if value not in lists.get(name, ())]:
            raise Counterexample(
                f"{name} has lost {lost[0]}. `replace` replaces a whole list, so repeat the old values."
            )
        if name in FIXED and lists[name] != values:
            raise Counterexample(
                f"{name} is {lists[name]}, and must stay {values}: the search is to compare those values."
            )
    added = [f"{name} {value}" for name in lists for value in lists[name] if value not in STUCK.get(name, ())]
    if len(added) > MOST_ADDED:
        raise Counterexample(f"You added {len(added)} values ({', '.join(added)}), and {MOST_ADDED} are enough.")
    return added


def _valid(gpu: Any, candidates: list[Candidate]) -> Candidate:
    try:
        judged = [(gpu.rejections(PROBLEM, candidate), candidate) for candidate in candidates]
    except GemmlabError as error:
        raise Counterexample(str(error)) from None
    # No value makes the deeper slices fit, so their rejections would only mislead.
    broken, nearest = min(judged, key=lambda pair: (bool(pair[0]), pair[1]["DepthU"], len(pair[0])))
    if broken:
        reasons = "".join(f"\n  {rule}: {sentence}" for rule, sentence in broken.items())
        tile = nearest["MatrixInstruction"]
        raise Counterexample(f"The tile {tile} still has no valid kernel. The nearest to valid is {nearest}:{reasons}")
    return nearest
