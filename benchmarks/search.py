"""How few measurements each search needs, and what searching itself costs. Prints Markdown.

    python benchmarks/search.py --spaces FOLDER               # every part
    python benchmarks/search.py tables noise --spaces FOLDER  # these count candidates, so any machine will do
    python benchmarks/search.py cpu propose open              # these need a quiet one

FOLDER holds fully measured spaces as .csv or .csv.gz: a column for each parameter, then `time_ms`. An empty time
is a failure, and a combination with no row is invalid. The peers come with the `benchmarks` extra.
"""

import argparse
import math
import os
import random
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from statistics import geometric_mean, median
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

import gemmlab as gl
from gemmlab.caching import cached_property
from gemmlab.search import Context, Outcome
from gemmlab.search.registry import create
from gemmlab.targets.base import Job

PROBLEM = gl.Problem(4096, 4096, 4096)  # a table stands for any one problem
BUDGET, MARKS, NEAR = 200, (50, 100, 200), 0.99
CPU_SIZES = [(256, 256, 256), (1024, 16, 1024), (100, 300, 77)]

Values = tuple[Any, ...]


class Table:
    """A fully measured space. Searches get its lists and its validity, never its times."""

    def __init__(self, path: Path) -> None:
        frame = pd.read_csv(path)
        times = frame.pop("time_ms")
        self.name, self.names = path.name.split(".")[0], list(frame.columns)
        self.shares = dict(zip(frame.itertuples(index=False, name=None), times.min() / times, strict=True))
        self.lists = {name: sorted(set(frame[name].tolist())) for name in self.names}
        self.space = gl.SearchSpace(self.lists, lambda candidate: self.values(candidate) in self.shares)

    def values(self, candidate: dict[str, Any]) -> Values:
        return tuple([candidate[name] for name in self.names])

    def places(self, values: Values) -> list[int]:
        return [self.lists[name].index(value) for name, value in zip(self.names, values, strict=True)]

    @cached_property
    def grid(self) -> tuple[list[Values], np.ndarray]:
        """The valid combinations, and their places in the lists."""
        return list(self.shares), np.array([self.places(values) for values in self.shares]).T.copy()


class Spent(Exception):
    """A peer has used its budget."""


class Run:
    """One search's view of a table. A repeat is free, and gives the same answer."""

    def __init__(self, table: Table, seed: int, noise: float) -> None:
        self.table, self.seed, self.noise = table, seed, noise
        self.seen: dict[Values, float] = {}

    def measure(self, values: Values) -> float:
        if values not in self.seen:
            if len(self.seen) == BUDGET:
                raise Spent
            error = random.Random(f"{self.seed} {values}").gauss(0, self.noise)  # the same for every strategy
            self.seen[values] = self.table.shares[values] * (1 + error)
        return self.seen[values]

    def chosen(self, count: int) -> float:
        """The true share of the optimum of the candidate that looked fastest among the first `count`."""
        worked = [values for values in list(self.seen)[:count] if not math.isnan(self.seen[values])]
        return self.table.shares[max(worked, key=self.seen.__getitem__)] if worked else 0.0

    def needed(self) -> float:
        """Candidates until one was measured that is truly near the optimum."""
        return next((count for count, values in enumerate(self.seen, 1) if self.table.shares[values] >= NEAR), math.inf)


def ours(backend: str, run: Run) -> None:
    target = gl.CustomTarget(lambda problem, candidate: run.measure(run.table.values(candidate)))
    gl.tune(
        PROBLEM, target=target, space=run.table.space, backend=backend, seed=run.seed, budget=BUDGET, progress=False
    )


def kernel_tuner_ga(run: Run) -> None:
    """Its own GA at its defaults, with a runner that reads the table."""
    from kernel_tuner.interface import Options
    from kernel_tuner.searchspace import Searchspace
    from kernel_tuner.strategies import genetic_algorithm

    def measure(configurations: Iterable[Values], options: Any) -> list[dict[str, Any]]:
        shares = [run.measure(tuple(values)) for values in configurations]
        return [{"time": 1 / share} if share > 0 else {"__error__": "failed"} for share in shares]

    table = run.table
    cache = {values: dict(zip(table.names, values, strict=True)) for values in table.shares}
    space = Searchspace(None, None, None, from_cache={"tune_params": table.lists, "cache": cache})
    budget = SimpleNamespace(raise_exception_if_done=lambda: None, get_fraction_consumed=lambda: 0.0)
    options = Options(
        strategy_options=Options(), objective=["time"], objective_higher_is_better=[False], budget=budget, verbose=False
    )
    random.seed(run.seed)
    np.random.seed(run.seed)
    with suppress(Spent):
        genetic_algorithm.tune(space, SimpleNamespace(run=measure, add_strategy_time=lambda seconds: None), options)


def optuna_tpe(run: Run) -> None:
    """At its defaults, and helped: a repeated or invalid proposal moves, free, to the nearest new valid one."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table, (rows, places) = run.table, run.table.grid
    ranges = {name: optuna.distributions.IntDistribution(0, len(values) - 1) for name, values in table.lists.items()}
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=run.seed))
    penalty = np.random.default_rng(run.seed).random(len(rows)) / 2  # breaks ties, and then bars what is measured
    for _ in range(min(BUDGET, len(rows))):
        trial = study.ask(ranges)
        wanted = np.array([[trial.params[name]] for name in table.names])
        nearest = int((np.abs(places - wanted).sum(axis=0) + penalty).argmin())
        penalty[nearest] = np.inf
        share = np.nan_to_num(run.measure(rows[nearest]))
        study.tell(trial, state=optuna.trial.TrialState.FAIL)  # it learns from the point that was measured instead
        measured = dict(zip(table.names, places[:, nearest].tolist(), strict=True))
        study.add_trial(optuna.trial.create_trial(params=measured, distributions=ranges, value=float(share)))


STRATEGIES: dict[str, Callable[[Run], None]] = {
    **{backend: partial(ours, backend) for backend in ("guided", "ductile", "random")},
    "kernel-tuner-ga": kernel_tuner_ga,
    "optuna-tpe": optuna_tpe,
}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, method: str, *columns: str) -> None:
    print(f"\n### {title}\n\n{method}\n")
    row(*columns)
    row("---", *["--:"] * (len(columns) - 1))


def tables(arguments: argparse.Namespace, noise: float = 0.0) -> None:
    peers = [f"{name} {version(name)}" for name in ("kernel_tuner", "optuna") if name[:6] in str(arguments.strategies)]
    heading(
        f"Recorded tables, with {noise:.0%} noise" if noise else "Recorded tables",
        f"Medians of {arguments.seeds} seeds. @N is the true share of the optimum of the candidate that looked fastest "
        f"among the first N. Peers: {', '.join(peers) or 'none'}.",
        *("Table", "Strategy", *(f"@{mark}" for mark in MARKS), f"Candidates to {NEAR:.0%}", "Seeds there by 100"),
    )
    for table in map(Table, arguments.tables):
        for name in arguments.strategies:
            runs = [Run(table, seed, noise) for seed in range(arguments.seeds)]
            for run in runs:
                STRATEGIES[name](run)
            needed = median(run.needed() for run in runs)
            shares = [f"{median(run.chosen(mark) for run in runs):.3f}" for mark in MARKS]
            there = sum(run.needed() <= 100 for run in runs)
            row(table.name, name, *shares, f"{needed:g}" if needed <= BUDGET else f"over {BUDGET}", there)


def cpu(arguments: argparse.Namespace, budget: int = 60, seeds: int = 3) -> None:
    target = gl.target("cpu", threads=1)
    heading(
        "The live CPU target",
        f"{target.device}, {budget} candidates, medians of {seeds} seeds. The winners are timed again together, "
        "alternating. `guided` uses the target's starts, as it does by default.",
        *("Size", "guided GFLOPS", "random GFLOPS", "Ratio"),
    )
    ratios = []
    for problem in (gl.Problem(*size) for size in CPU_SIZES):
        studies = [
            gl.tune(problem, target=target, backend=backend, seed=seed, budget=budget, progress=False)
            for seed in range(seeds)
            for backend in ("guided", "random")
        ]
        winners = [Job(problem, study.candidate(study.best()["solution"].iloc[0])) for study in studies]
        speeds = [result.gflops or 0.0 for result in target.confirm(winners)]
        guided, baseline = median(speeds[::2]), median(speeds[1::2])
        ratios.append(guided / baseline)
        row(f"{problem.m}×{problem.n}×{problem.k}", f"{guided:.1f}", f"{baseline:.1f}", f"{ratios[-1]:.2f}")
    row("Geometric mean", "", "", f"{geometric_mean(ratios):.2f}")
    target.close()


def made_up(candidate: dict[str, int], task: int = 0) -> float:
    """A rugged score, for the parts that time the search and not the kernels."""
    return 100 + sum(math.cos(0.3 * a + 0.1 * a * b + task) for a, b in pairwise(candidate.values()))


def huge_space() -> gl.SearchSpace:
    return gl.SearchSpace({f"P{index}": range(10) for index in range(15)}, lambda c: c["P0"] + c["P1"] < 12)


def propose(arguments: argparse.Namespace) -> None:
    heading(
        "Proposing a generation",
        "A space of 10¹⁵ combinations with made-up scores. Ten generations from each point of one search.",
        *("Backend", "Sizes", "Measured", "Median s", "Slowest s"),
    )
    for name, tasks in (("guided", 1), ("guided", 8), ("ductile", 1)):
        context = Context(huge_space(), tasks=[[task] for task in range(tasks)])
        backend, measured = create(name, context, **{"period": 0, "n_gen": 1000} if name == "ductile" else {}), 0
        for mark in (100, 2000):
            times: list[float] = []
            while len(times) < 10:
                start = time.perf_counter()
                candidates = [proposal.candidate for proposal in backend.propose()]
                times += [time.perf_counter() - start] * (measured >= mark)
                backend.tell([Outcome(c, tuple(made_up(c, task) for task in range(tasks))) for c in candidates])
                measured += len(candidates)
            row(name, tasks, f"{mark:,}", f"{median(times):.3f}", f"{max(times):.3f}")


def open_study(arguments: argparse.Namespace, rows: int = 100_000) -> None:
    heading(
        "Opening a study",
        "Every row is another candidate of 15 parameters, with a made-up score. Writing the file takes a minute or "
        "two. The median of three, with the file in the page cache.",
        *("Rows", "Study.open s", "With study.results s"),
    )
    target, opened, tabled = gl.CustomTarget(lambda problem, candidate: made_up(candidate)), [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.gemmlab")
        search = {"space": huge_space(), "backend": "random", "settings": {"batch": 100}, "progress": False}
        gl.tune(PROBLEM, target=target, path=path, budget=rows, **search)
        for _ in range(3):
            start = time.perf_counter()
            study = gl.Study.open(path)
            opened.append(time.perf_counter() - start)
            count = len(study.results)
            tabled.append(time.perf_counter() - start)
            del study
    row(f"{count:,}", f"{median(opened):.2f}", f"{median(tabled):.2f}")


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "tables": tables,
    "noise": partial(tables, noise=0.02),
    "cpu": cpu,
    "propose": propose,
    "open": open_study,
}


def main(words: Sequence[str] | None = None) -> None:
    corpus = os.environ.get("GEMMLAB_CORPUS")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of: {', '.join(PARTS)}")
    parser.add_argument("--spaces", type=Path, default=corpus and Path(corpus, "spaces"), metavar="FOLDER")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    arguments = parser.parse_args(words)
    parts = arguments.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    arguments.tables = sorted(arguments.spaces.glob("*.csv*")) if arguments.spaces else []
    if {"tables", "noise"} & set(parts) and not arguments.tables:
        parser.error("tables and noise need --spaces, a folder of measured spaces as .csv or .csv.gz")
    warnings.filterwarnings("ignore", module="kernel_tuner")  # about GPU libraries, which are not needed here
    for part in parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
