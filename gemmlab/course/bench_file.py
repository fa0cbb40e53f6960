"""Lesson 10, your own bench file: a made-up file to practise on, the steps of the template, and one exercise."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gemmlab.analysis.baseline import FIRST, Baseline, first_choices
from gemmlab.analysis.cover import cover
from gemmlab.analysis.importance import importance
from gemmlab.analysis.problems import labels
from gemmlab.analysis.scores import any_in, flags, floats, has_status, score
from gemmlab.course.checking import Counterexample, attempt, checker
from gemmlab.errors import GemmlabError, InputError
from gemmlab.files import PathLike, path_of, write_text
from gemmlab.formats.problem_lists import write_problem_sizes
from gemmlab.formats.tensile.config import parse_config
from gemmlab.gemm.readings import parameter_columns
from gemmlab.gemm.table import FIRST_CHOICE
from gemmlab.targets.external.replay import cell_value

SIZES = ((4096, 4096, 1024), (3000, 2100, 2048), (1024, 1024, 4096), (2048, 200, 4096), (250, 250, 16384))
FORKS = {"DepthU": (16, 32, 64, 128), "GlobalSplitU": (1, 2, 4, 8), "WorkGroupMapping": (1, 2, 4, 8)}
REPEATS = 3
TRIALS = 30


def made_up_file(folder: Path) -> Path:
    """Write a sweep that nobody measured, with the faults of real ones: a wrong kernel, a lucky timing, a torn line."""
    random = np.random.default_rng(10)
    lines = [
        "MADE UP: these timings come from a formula",
        f"M;N;K;Data Type;Trans;GPU;{';'.join(FORKS)};Run;Time (ms);Status;Basis",
    ]
    for (m, n, k), (depth, split, mapping) in itertools.product(SIZES, itertools.product(*FORKS.values())):
        tiles = math.ceil(m / 128) * math.ceil(n / 128) * split
        busy = tiles / (math.ceil(tiles / 64) * 64)
        gflops = 90e3 * busy / (1 + 6 / depth + depth / 500) / (1 + 120 * (split - 1) / k) / (1 + 0.12 / mapping)
        for run in range(REPEATS):
            ms, status = 2 * m * n * k / gflops / 1e6 * (1 + 0.01 * abs(random.normal())), "ok"
            if (depth, split, mapping) == (128, 8, 8) and m % 128:  # it skips work, and is caught only now and then
                ms, status = ms / 3, "wrong" if run == 1 else status
            elif random.random() < 0.004:  # a fault of the timer
                ms /= 1.5
            cells = (m, n, k, "f16", "NN", "made-up GPU", depth, split, mapping, run, f"{ms:.5f}", status, "modelled")
            lines.append(";".join(map(str, cells)).replace(".", ","))
    write_text(path := folder / "made-up.csv", "\n".join([*lines, "4096;40"]) + "\n")
    return path


@contextmanager
def if_possible() -> Iterator[None]:
    """Not every file can answer every question. Say why, and let the notebook go on."""
    try:
        yield
    except GemmlabError as refusal:
        print(f"Skipped. {refusal}")


def print_omissions(table: pd.DataFrame, most: int = 5) -> None:
    """What the reader had to interpret, and the lines that it could not use."""
    for note in table.attrs["notes"][:most]:
        file, _, text = note.partition(": ")
        print(f"{Path(file).name}: {text}")
    print(f"Lines that could not be used: {table.attrs['unused_count']:,}")
    for file, line, reason in table.attrs["unused"][:most]:
        print(f"  {Path(file).name}{f', line {line}' if line else ''}: {reason}")


def clean(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """One row for each solution on each problem, as every analysis sees it, and what became of the table's rows."""
    scores = score(table)
    kept = scores.rows(np.arange(len(scores.row)))
    kept["spread"] = np.where(scores.noise > 0, scores.noise, np.nan)
    if FIRST_CHOICE in table:  # the mark may be on another of the repeats
        kept[FIRST_CHOICE] = any_in(scores.row_pair, flags(table, FIRST_CHOICE))[scores.row_pair[scores.row]]
    chosen, ok = np.isin(np.arange(len(table)), scores.row), has_status(table, "ok")
    fates = {
        "kept": chosen,
        "merged into the median of its repeats": ok & any_in(scores.row_pair, chosen)[scores.row_pair],
        "dropped: another run of the same kernel was wrong": ok,
    }
    fate = np.select(list(fates.values()), list(fates), "dropped: " + table["status"].to_numpy(str).astype(object))
    return kept.reset_index(drop=True), pd.Series(fate).value_counts().rename("rows")


def false_winners(table: pd.DataFrame) -> pd.DataFrame:
    """The problems whose fastest row belongs to another solution than the winner, and why that one does not win."""
    scores = score(table)
    rates = pd.Series(np.where(has_status(table, "ok"), floats(table, "gflops"), np.nan)).dropna()
    fastest = rates.groupby(scores.row_problem[rates.index]).idxmax().to_numpy(int)
    winner = scores.winner[scores.row_problem[fastest]]
    pair = scores.row_pair[fastest]
    false = (winner < 0) | (pair != np.append(scores.row_pair[scores.row], -1)[winner])
    false &= rates[fastest].to_numpy() != np.append(scores.speed, 0)[winner]  # a tie is nobody's fault
    trusted = np.isin(pair, scores.row_pair[scores.row])
    columns = {
        "fastest row": table["solution"].iloc[fastest].to_numpy(),
        "but": np.where(trusted, "its other timings are slower", "another run of it was wrong"),
        "winner": scores.column("solution", winner).to_numpy(),
    }
    return pd.DataFrame(columns, index=labels(scores.problems.iloc[scores.row_problem[fastest]]))[false]


def baseline(table: pd.DataFrame) -> tuple[Baseline, str]:
    """What `versus` is to compare the other solutions with, and the same in words."""
    scores = score(table)
    if len(scores.row) == np.count_nonzero(scores.winner >= 0):
        raise InputError("No problem has two timed solutions to compare. Set EARLIER to compare with another file.")
    if flags(table, FIRST_CHOICE).any():
        return first_choices(table), FIRST
    names = cover(table, 1).attrs["kernels"]
    if not names:
        raise InputError("The solutions have no names, so a kernel cannot be recognised on another size.")
    name = ", ".join(names)
    return Baseline(table[table["solution"].isin(names)], name, own=True), f"the best single kernel, {name}"


def output_folder(path: PathLike) -> Path:
    """The folder, made if need be. Its ~ is expanded, as the writers expand it."""
    try:
        (folder := path_of(path)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another OUT.") from None
    return folder


def next_lists(table: pd.DataFrame, *, within: float) -> pd.DataFrame:
    """For each parameter of a sweep: the values `tried`, and those to `keep`, which came near a winner somewhere.

    `look beyond` names each end of a list of numbers at which a kept value lies. A parameter that did not vary is
    listed too, or the next sweep would run it at its default. A table in which none varied has no lists.
    """
    scores, rows = score(table), {}
    near = scores.relative >= 1 - within
    swept = list(importance(table)["parameter"])
    for name in dict.fromkeys([*swept, *parameter_columns(table)] if swept else []):
        values = [cell_value(cell) for cell in table[name].iloc[scores.row].tolist()]
        tried, keep = _in_order(values), _in_order(list(itertools.compress(values, near)))
        ordered = len(tried) > 2 and all(isinstance(value, numbers.Real) for value in tried)
        ends = {"below": tried[0] in keep and tried[0] > 1, "above": tried[-1] in keep} if ordered else {}
        rows[name] = tried, keep, " and ".join(end for end, reached in ends.items() if reached)
    return pd.DataFrame.from_dict(rows, orient="index", columns=["tried", "keep", "look beyond"])


def _in_order(values: Sequence[Any]) -> list[Any]:
    return sorted(set(values), key=lambda value: (0, value) if isinstance(value, int | float) else (1, repr(value)))


def write_next_sweep(table: pd.DataFrame, lists: Mapping[str, Sequence[Any]], path: Path) -> str:
    """A Tensile-style config: the table's sizes, with these lists as the fork parameters of every block.

    None is a value that the file did not state. It cannot be written, so its parameter is left at the default.
    """
    config = parse_config(write_problem_sizes(table))
    stated = {name: values for name, values in lists.items() if None not in values}
    for index in range(len(config.searches) if stated else 0):
        config = config.with_space(index, stated)
    config.write(path)
    return config.to_yaml()


@checker
def check_winners(winners: Callable[[pd.DataFrame], Any]) -> str:
    random = np.random.default_rng(10)
    for trial in range(TRIALS):
        runs = _runs(random, sizes=1 + trial // 8, solutions=2 + trial // 6)
        answer = attempt(winners, runs.copy(), case=f"a table of {len(runs)} runs")
        if not isinstance(answer, Mapping | pd.Series):
            raise Counterexample(f"Return a dict or a Series, from size to solution, not {type(answer).__name__}.")
        if extra := set(answer.keys()) - set(runs["size"]):
            raise Counterexample(f"You named a winner for {extra.pop()!r:.60}, which is not one of the sizes.")
        for size, own in runs.groupby("size"):
            if (found := answer.get(size)) != (expected := _winner(own)):
                right = f"the winner is {expected!r}" if expected else "there is no winner"
                raise Counterexample(f"For these runs you gave {found!r:.60}, but {right}.\n{_by_solution(own)}")
    return (
        f"Your winners were right in {TRIALS} random tables, with outliers, wrong runs and unequal numbers of repeats."
    )


def _runs(random: np.random.Generator, sizes: int, solutions: int) -> pd.DataFrame:
    rows = []
    for size in ["×".join(map(str, random.integers(1, 999, 3))) for _ in range(sizes)]:
        for solution in "ABCDEFGH"[:solutions]:
            typical = random.uniform(50, 100)
            for _ in range(random.choice([1, 3, 5])):
                status = str(random.choice(["ok", "wrong", "timeout"], p=[0.82, 0.12, 0.06]))
                gflops = typical * random.choice([1, 3], p=[0.8, 0.2]) + random.random()
                rows.append((size, solution, gflops if status == "ok" else np.nan, status))
    return pd.DataFrame(rows, columns=["size", "solution", "gflops", "status"]).sample(frac=1, random_state=random)


def _winner(runs: pd.DataFrame) -> str | None:
    medians = runs.groupby("solution")["gflops"].median().dropna()
    medians = medians.drop(runs.loc[runs["status"] == "wrong", "solution"], errors="ignore")
    return medians.idxmax() if len(medians) else None


def _by_solution(runs: pd.DataFrame) -> str:
    shown = runs["gflops"].map("{:.1f}".format).where(runs["status"] == "ok", runs["status"])
    return "\n".join(f"{name}: {', '.join(own)}" for name, own in shown.groupby(runs["solution"]))
