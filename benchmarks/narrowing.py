"""Real Tensile configs in the Lab, narrowed by their results, and searched on their replay. Prints Markdown.

    python benchmarks/narrowing.py --configs FOLDER
    python benchmarks/narrowing.py --pair tuning.yaml results.csv --pair other.yaml output/

Nothing here is timed, so any machine will do. The true regret is computed from the table and the file that was
written, without the code that chose the lists.
"""

import argparse
import math
import tempfile
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import gemmlab as gl
from gemmlab.formats.tensile.config import is_config
from gemmlab.search.genes import freeze

REGRET = 0.02
SIZE = ["m", "n", "k", "batch"]
# The second `ductile` has a population that suits a sweep of a few hundred solutions. Its default is 512.
SEARCHES = [("guided", {}), ("ductile", {}), ("ductile", {"pop_size": 16, "period": 0, "n_gen": 1000}), ("random", {})]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))


def opening(folder: Path) -> None:
    """A block counts if the Lab draws it, shows its own count, and saves the file unchanged."""
    heading("Config", "Blocks", "Open in the Lab")
    totals = np.zeros(2, int)
    for path in filter(is_config, sorted(folder.glob("*.yaml"))):
        searches, lab, opened = gl.read_config(path).searches, gl.widgets.Lab(path), 0
        for search in searches:
            lab.show_block(search.number)
            states = (item for view in lab.children for item in view.get_state().items())
            panes = "".join(markup for name, markup in states if name.startswith("_pane"))
            counted = f"{search.space.size:,} combination" in lab.forks._pane_count
            assert lab.config
            opened += counted and 'role="alert"' not in panes and lab.config.to_yaml().encode() == path.read_bytes()
        row(path.name, len(searches), opened)
        totals += len(searches), opened
    row("All", *totals)


def true_regrets(table: pd.DataFrame, space: gl.SearchSpace) -> pd.Series:
    timed = table[table["status"] == "ok"]
    inside = np.ones(len(timed), bool)
    for name, values in space.parameters.items():
        if name in timed:
            inside &= (timed[name].map(freeze).isin(list(map(freeze, values))) | timed[name].isna()).to_numpy()
    best = timed.groupby(SIZE)["gflops"].max()
    return 1 - timed[inside].groupby(SIZE)["gflops"].max().reindex(best.index, fill_value=0) / best


def narrowing(pairs: list[tuple[Path, pd.DataFrame]]) -> None:
    heading("Config", "Solutions", "Before", "After", "Least", "Regret: worst", "mean", "Left out: worst", "mean")
    for config, table in pairs:
        narrowed = gl.narrow(config, table, REGRET)
        with tempfile.TemporaryDirectory() as folder:
            narrowed.write(path := Path(folder, "next.yaml"))
            (search,) = gl.read_config(path).searches
        true, held_out = true_regrets(table, search.space), narrowed.regrets["held_out_regret"]
        before, optimal = narrowed.combinations.loc[0, ["before", "optimal"]]
        shares = (f"{share:.2%}" for share in (true.max(), true.mean(), held_out.max(), held_out.mean()))
        row(config.name, table["solution"].nunique(), f"{before:,}", search.space.size, optimal, *shares)


def needed(config: Path, table: pd.DataFrame, backend: str, settings: dict[str, int], seed: int) -> float:
    """Candidates measured, in their order, until every size has one within the regret of its best."""
    target = gl.ReplayTarget(table)
    study = gl.Study.from_config(config, target=target, backend=backend, settings=settings, seed=seed)
    enough = (1 - REGRET) * table[table["status"] == "ok"].groupby(SIZE)["gflops"].max()
    while True:
        measured = study.measured
        study.run(budget=measured + 32, progress=False)
        rows = study.results.assign(count=lambda rows: pd.factorize(rows["solution"])[0] + 1)
        near = rows[rows["gflops"] >= enough.reindex(pd.MultiIndex.from_frame(rows[SIZE])).to_numpy()]
        if len(first := near.groupby(SIZE)["count"].min()) == len(enough):
            return first.max()
        if study.measured == measured:
            return math.inf


def searching(pairs: list[tuple[Path, pd.DataFrame]], seeds: int) -> None:
    heading("Config", "Search", f"Candidates: median of {seeds} seeds", "fewest", "most")
    for config, table in pairs:
        for backend, settings in SEARCHES:
            counts = [needed(config, table, backend, settings, seed) for seed in range(seeds)]
            row(config.name, f"`{backend}` {settings or ''}", *(f"{f(counts):g}" for f in (median, min, max)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--configs", type=Path, metavar="FOLDER", help="open every block of the configs there")
    parser.add_argument("--pair", type=Path, nargs=2, action="append", default=[], metavar=("CONFIG", "RESULTS"),
                        help="a config of one block with no Groups, and its results")  # fmt: skip
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    if not arguments.configs and not arguments.pair:
        parser.error("give --configs or --pair")
    warnings.simplefilter("ignore", UserWarning)
    if arguments.configs:
        opening(arguments.configs)
    if pairs := [(config, gl.read_bench(results, config=config)) for config, results in arguments.pair]:
        narrowing(pairs)
        searching(pairs, arguments.seeds)


if __name__ == "__main__":
    main()
