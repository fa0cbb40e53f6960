"""How well the CDNA model ranks tiles that were measured on a 110-CU gfx90a.

    python benchmarks/cdna_model.py gfx90a_measured_tiles.csv [--fit]

The file has the columns m, n, k, MacroTile0, MacroTile1, DepthU, mi_m, mi_n, mi_k and gflops, for f16 NN products.
"""

import click
import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from gemmlab.gemm.problem import Problem
from gemmlab.targets.cdna import model

SIZE = ["m", "n", "k"]
FOLDS = 3


def modelled(table: pd.DataFrame, constants: model.Constants) -> np.ndarray:
    rates = []
    for row in table.to_dict("records"):
        problem = Problem(row["m"], row["n"], row["k"], dtype="f16")
        values = row | {"MatrixInstruction": (row["mi_m"], row["mi_n"], row["mi_k"], 1)}
        rates.append(problem.flops / model.terms("gfx90a", problem, values, constants=constants)["total_us"] / 1e3)
    return np.array(rates)


def fit(table: pd.DataFrame) -> model.Constants:
    """Least squares on the logarithm of the rate."""
    found = least_squares(
        lambda logs: np.log(modelled(table, model.Constants(*np.exp(logs))) / table["gflops"]),
        np.log(model.FITTED),
        ftol=1e-3,
    )
    return model.Constants(*np.exp(found.x).tolist())


def scores(table: pd.DataFrame, rates: np.ndarray) -> pd.DataFrame:
    def score(size: pd.DataFrame) -> pd.Series:
        measured, predicted = size["gflops"], size["modelled"]
        return pd.Series(
            {
                "Spearman": measured.corr(predicted, method="spearman"),
                "first pick / best": measured[predicted.idxmax()] / measured.max(),
                "median error": (predicted / measured - 1).abs().median(),
            }
        )

    return table.assign(modelled=rates).groupby(SIZE)[["gflops", "modelled"]].apply(score)


def show(rows: dict[str, pd.Series]) -> None:
    columns = next(iter(rows.values())).index
    print(f"| | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for name, row in rows.items():
        print(f"| {name} | {' | '.join(f'{value:.3f}' for value in row)} |")


@click.command(help=__doc__)
@click.argument("path", type=click.Path(exists=True, dir_okay=False))
@click.option("--fit", "refit", is_flag=True, help="Fit the constants again, and score sizes left out of a fit.")
def main(path: str, refit: bool) -> None:
    table = pd.read_csv(path)
    each = scores(table, modelled(table, model.FITTED))
    rows = {"×".join(map(str, size)): row for size, row in each.iterrows()} | {"median": each.median()}
    if refit:
        folds, rates = table.groupby(SIZE).ngroup() % FOLDS, np.zeros(len(table))
        for fold in range(FOLDS):
            rates[folds == fold] = modelled(table[folds == fold], fit(table[folds != fold]))
        rows["median, each size left out of the fit"] = scores(table, rates).median()
        print(f"Fitted to all sizes: {fit(table)}\n")
    show(rows)


if __name__ == "__main__":
    main()
