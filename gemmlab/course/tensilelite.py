"""Lesson 11, TensileLite: a config with a made-up output folder, a picture of what narrowing costs, and an exercise."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gemmlab.analysis.figures import canvas
from gemmlab.analysis.narrowing import narrow
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.files import write_text
from gemmlab.formats.tensile.config import Config, read_config
from gemmlab.formats.tensile.derivation import macro_tile
from gemmlab.gemm.problem import Problem
from gemmlab.search.genes import Candidate

CONFIG = """\
GlobalParameters: {NumElementsToValidate: 128, KernelTime: True}
BenchmarkProblems:
- - {OperationType: GEMM, DataType: H, ComputeDataType: S, HighPrecisionAccumulate: True,
     TransposeA: False, TransposeB: False, Batched: True}
  - ForkParameters:
    - MatrixInstruction:
      - [16, 16, 16, 1, 1, 1, 1, 2, 2]
      - [16, 16, 16, 1, 1, 2, 2, 2, 2]
      - [16, 16, 16, 1, 1, 4, 4, 2, 2]
    - DepthU: [16, 32, 64]  # deeper needs more LDS
    - GlobalSplitU: [1, 2, 4, 8]
    - WorkGroupMapping: [1, 4, 8]
    - PrefetchGlobalRead: [1, 2]
    BenchmarkFinalParameters:
    - ProblemSizes:
      - Range: [[1024, 1024, 4096], [2048], [1], [1024]]
      - Exact: [512, 512, 1, 4096]
      - Exact: [768, 640, 1, 2048]
      - Exact: [256, 256, 1, 8192]
      - Exact: [4096, 32, 1, 4096]
"""
TYPE = "Cijk_Ailk_Bljk_HHS_BH"
UNITS, PEAK_GFLOPS = 104, 150e3  # of a GPU that does not exist
TRIALS = 30


def made_up_run(config: Path, output: Path) -> Path:
    """Stand in for TensileLite on a config like CONFIG: write its results file, with rates from a formula."""
    (search,) = read_config(config).searches
    built = [candidate for candidate in search.space if _is_valid(candidate)]
    heading = ["GFlops", "SizeI", "SizeJ", "SizeK", "SizeL", "LDD", "LDC", "LDA", "LDB", "TotalFlops"]
    lines: list[list[Any]] = [[*heading, *map(_name, built)]]
    for number, p in enumerate(search.problems):
        rates = [f"{_gflops(candidate, p):.1f}" for candidate in built]
        lines.append([number, p.m, p.n, p.batch, p.k, p.m, p.m, p.m, p.k, p.flops, *rates])
    (folder := output / "2_BenchmarkData").mkdir(parents=True, exist_ok=True)
    write_text(folder / f"{TYPE}_00.csv", "".join(", ".join(map(str, line)) + "\n" for line in lines), overwrite=True)
    return output


def _is_valid(candidate: Candidate) -> bool:
    """Its tiles of A and B must fit in 64 KiB of LDS, and two prefetches need a loop of two steps."""
    fits = 2 * sum(macro_tile(candidate["MatrixInstruction"])) * candidate["DepthU"] <= 64 << 10
    return bool(fits and candidate["DepthU"] >= 16 * candidate["PrefetchGlobalRead"])


def _name(candidate: Candidate) -> str:
    instruction = candidate["MatrixInstruction"]
    rows, columns = macro_tile(instruction)
    return (
        f"{TYPE}_MT{rows}x{columns}x{candidate['DepthU']}_MI16x16x1_SN_GSU{candidate['GlobalSplitU']}"
        f"_MIWT{instruction[5]}_{instruction[6]}_PGR{candidate['PrefetchGlobalRead']}_WGM{candidate['WorkGroupMapping']}"
    )


def _gflops(candidate: Candidate, problem: Problem) -> float:
    (rows, columns), split = macro_tile(candidate["MatrixInstruction"]), candidate["GlobalSplitU"]
    tiles = math.ceil(problem.m / rows) * math.ceil(problem.n / columns)
    filled = problem.m * problem.n / (tiles * rows * columns)
    busy = tiles * split / (math.ceil(tiles * split / UNITS) * UNITS)
    overheads = (
        20 / rows + 20 / columns,
        12 / candidate["DepthU"],
        100 * (split - 1) / problem.k,
        0.06 / candidate["WorkGroupMapping"],
        0.08 / candidate["PrefetchGlobalRead"],
    )
    noise = random.Random(f"{_name(candidate)} {problem}").gauss(1, 0.005)
    return float(PEAK_GFLOPS * filled * busy * noise / math.prod(1 + overhead for overhead in overheads))


def plot_trade(config: Config | Path, table: pd.DataFrame, regrets: Sequence[float]) -> Figure:
    """For each regret that is allowed: the combinations that stay, and the worst loss with and without each size."""
    outcomes = [narrow(config, table, regret) for regret in regrets]
    names = [f"{regret:.0%}" for regret in regrets]
    figure = canvas.new_figure(8, 3, "What a smaller sweep costs")
    left, right = canvas.panels(figure, 2, 2)
    left.bar_label(left.bar(names, [each.combinations["after"].sum() for each in outcomes], color=canvas.BLUE))
    left.set(xlabel="regret allowed", ylabel="combinations")
    left.margins(y=0.12)
    for column, label, colour in ("regret", "measured", canvas.BLUE), ("held_out_regret", "left out", canvas.ORANGE):
        right.plot(names, [100 * each.regrets[column].max() for each in outcomes], "o-", color=colour, label=label)
    right.set(xlabel="regret allowed", ylabel="worst regret of a size, %")
    right.legend()
    return figure


@checker
def check_regret(regret: Callable[[pd.DataFrame, Mapping[str, list[int]]], Any]) -> str:
    draw, lists = random.Random(11), {"DepthU": [16, 32, 64], "GlobalSplitU": [1, 2, 4]}
    for _ in range(TRIALS):
        runs = [(depth, split, draw.randint(50, 100)) for depth in lists["DepthU"] for split in lists["GlobalSplitU"]]
        kept = {name: sorted(draw.sample(values, draw.randint(1, 2))) for name, values in lists.items()}
        inside = [rate for depth, split, rate in runs if depth in kept["DepthU"] and split in kept["GlobalSplitU"]]
        expected = 1 - max(inside) / max(rate for _, _, rate in runs)
        table = pd.DataFrame(runs, columns=[*lists, "gflops"])
        answer = attempt(regret, table.copy(), dict(kept), case=f"the lists {kept}")
        if not isinstance(answer, int | float) or not math.isclose(answer, expected, abs_tol=1e-9):
            case = f"For the lists {kept} you gave {answer!s:.60}, but the regret is {expected:.4f}."
            raise Counterexample(f"{case}\n{table.to_string(index=False)}")
    return f"Your regret was right for {TRIALS} random sweeps."
