"""Lesson 9, on a GPU: live or recorded measurements, the pictures of a sweep, and the marking of `traffic`."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gemmlab import samples
from gemmlab.analysis.figures import canvas
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.course.vendors import size_names
from gemmlab.errors import UnsupportedError
from gemmlab.gemm.dtypes import DTYPES
from gemmlab.gemm.problem import Problem
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import problem_of, records_of
from gemmlab.study import tune
from gemmlab.targets.base import Target
from gemmlab.targets.registry import target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ELEMENT_BYTES = DTYPES["bf16"].bytes
RECORDED = "RECORDED on an H100, not measured on this machine."
LIVE = "LIVE: measured on this machine just now."
TRIALS = 40


class Measurements(NamedTuple):
    table: pd.DataFrame  # every candidate that was timed
    race: pd.DataFrame  # each winner and the vendor's library, timed in turn
    source: str


def find_gpu() -> Target | None:
    """This machine's NVIDIA GPU. Where there is none to use, it says why."""
    try:
        gpu = target("cuda")
        gpu.require_device()
    except UnsupportedError as refusal:
        print(f"No GPU to use. {refusal}")
        return None
    return gpu


def measure(gpu: Target | None, problems: Sequence[Problem], *, budget: int, seconds: float) -> Measurements:
    """Tune and race on the GPU or, without one, fetch the recording. The two are never mixed."""
    if gpu is None:
        return Measurements(samples.h100_sweep(), samples.h100_cublas(), RECORDED)
    study = tune(problems, target=gpu, budget=budget, seconds=seconds)
    return Measurements(study.results, study.versus_vendor(), LIVE)


def plot_tiles(sweep: pd.DataFrame) -> Figure:
    """For each size, the best speed of each tile shape against the arithmetic that it gets from a byte."""
    rows = sweep.assign(size=size_names(sweep)).query("status == 'ok'")
    best = rows.groupby(["size", "MacroTile0", "MacroTile1"], sort=False)["gflops"].max().reset_index()
    height, width = best["MacroTile0"], best["MacroTile1"]
    best["reuse"] = 2 * height * width / (ELEMENT_BYTES * (height + width))
    sizes = best.groupby("size", sort=False)
    figure = canvas.new_figure(10.5, 3.2, "The fastest kernel for each shape of tile", RECORDED)
    for axes, (size, own) in zip(canvas.panels(figure, len(sizes)), sizes, strict=True):
        top = own.loc[own["gflops"].idxmax()]
        axes.scatter(own["reuse"], own["gflops"], s=18, color=canvas.SKY)
        axes.scatter(top["reuse"], top["gflops"], s=36, color=canvas.BLUE)
        axes.set_title(f"{size}: {top['MacroTile0']}×{top['MacroTile1']} tiles win", fontsize=9, loc="left")
        axes.set(xlabel="FLOPs of a tile for each byte that it fetches", xlim=(0, None), ylim=(0, 1.1 * top["gflops"]))
        canvas.in_unit(axes.yaxis, "GFLOPS")
    return figure


def with_estimates(sweep: pd.DataFrame) -> pd.DataFrame:
    """The recorded sweep's timed rows, each with the GFLOPS that the model gives it on an H100, as `modelled`."""
    h100 = target("sm_90a", multiprocessors=132, shared_bytes=227 << 10)
    rows = sweep.query("status == 'ok'")
    forks = [name for name in parameter_columns(rows) if name in (h100.parameters() or {})]
    estimates = [h100.estimate(problem_of(row), {name: row[name] for name in forks}) for row in records_of(rows)]
    return rows.assign(size=size_names(rows), modelled=estimates)


def plot_model(rows: pd.DataFrame) -> Figure:
    """Draw what `with_estimates` gives."""
    sizes = rows.groupby("size", sort=False)
    figure = canvas.new_figure(10.5, 3.3, "The model against the recording", RECORDED)
    for axes, (size, own) in zip(canvas.panels(figure, len(sizes)), sizes, strict=True):
        axes.scatter(own["modelled"], own["gflops"], s=9, color=canvas.GREY, linewidths=0, label="a candidate")
        marks = ("gflops", "the fastest", canvas.BLUE, "o"), ("modelled", "the highest estimate", canvas.RED, "x")
        for column, label, colour, marker in marks:
            top = own.loc[own[column].idxmax()]
            axes.scatter(top["modelled"], top["gflops"], s=36, color=colour, marker=marker, label=label)
        axes.axline((0, 0), slope=1, color=canvas.INK, linewidth=0.8, linestyle="--", label="a perfect model")
        axes.set_title(size, fontsize=9, loc="left")
        canvas.in_unit(axes.xaxis, "GFLOPS", ", modelled")
        canvas.in_unit(axes.yaxis, "GFLOPS", ", recorded")
    canvas.legend(figure)
    return figure


def plot_fusion(fusion: pd.DataFrame) -> Figure:
    """Draw `samples.h100_fusion()`: each way's time over that of the product alone."""
    times = fusion.pivot_table(index=["n", "k"], columns="solution", values="us")
    counts = times.div(times["product alone"], axis="index").groupby("n")
    figure = canvas.new_figure(10.5, 3.3, "What a gelu adds to a layer of 4,096 features", RECORDED)
    ways = ("product, then gelu", "in a second kernel", canvas.RED), ("fused", "fused", canvas.BLUE)
    top = 1.1 * max(own[way].max() for _, own in counts for way, *_ in ways)
    for axes, (tokens, own) in zip(canvas.panels(figure, len(counts)), counts, strict=True):
        depths = own.index.get_level_values("k")
        for way, label, colour in ways:
            axes.plot(depths, own[way], marker="o", color=colour, label=label)
        axes.axhline(1, color=canvas.INK, linewidth=0.8, linestyle="--", label="no gelu")
        axes.set_title(f"{tokens:,} tokens", fontsize=9, loc="left")
        axes.set(xscale="log", xlabel="K", ylabel="time ÷ time with no gelu", ylim=(0.9, top))
        axes.set_xticks(depths, [f"{k:,}" for k in depths])
        axes.minorticks_off()
    canvas.legend(figure)
    return figure


@checker
def check_traffic(traffic: Callable[[int, int, int, int, int], Any]) -> str:
    random = np.random.default_rng(9)
    cases = [(128, 128, 64, 128, 128), (256, 512, 64, 128, 64), (130, 64, 10, 128, 64), (4096, 16, 4096, 128, 256)]
    cases += [(*random.integers(1, 2000, 3).tolist(), *(8 * random.integers(1, 33, 2)).tolist()) for _ in range(TRIALS)]
    for m, n, k, tile_m, tile_n in cases:
        case = f"{m}×{n}×{k} in tiles of {tile_m}×{tile_n}"
        answer = attempt(traffic, m, n, k, tile_m, tile_n, case=case)
        tiles = [(min(tile_m, m - i), min(tile_n, n - j)) for i in range(0, m, tile_m) for j in range(0, n, tile_n)]
        of_a, of_b = (ELEMENT_BYTES * k * sum(side) for side in zip(*tiles, strict=True))
        if not isinstance(answer, numbers.Real) or answer != of_a + of_b:
            raise Counterexample(
                f"For {case}, you gave {answer!r:.40}. Tile by tile ({len(tiles):,} in all, the last "
                f"{tiles[-1][0]}×{tiles[-1][1]}), {of_a:,} bytes of A and {of_b:,} of B make {of_a + of_b:,}."
            )
    return f"Your formula matched a count made tile by tile, on {len(cases)} sizes, most of them ragged."
