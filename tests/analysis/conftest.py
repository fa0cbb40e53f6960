"""Every number in these tests is made up, but for those read from the corpus."""

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table_of():
    """Builds a results table from {m: {solution: GFLOPS, a status, a dict of cells, or a list of those}}."""

    def cells(m, result):
        row = result if isinstance(result, dict) else {"status" if isinstance(result, str) else "gflops": result}
        return {"us": 2 * m * 64 * 64 / row["gflops"] / 1e3 if row.get("gflops") else None} | row

    def build(results, **columns):
        fixed = {"n": 64, "k": 64, "batch": 1, "dtype": "f32", "trans": "NN", "device": "card", "basis": "measured"}
        return pd.DataFrame(
            {"m": m, **fixed, "solution": solution, "gflops": None, "status": "ok", **columns, **cells(m, result)}
            for m, solutions in results.items()
            for solution, repeats in solutions.items()
            for result in (repeats if isinstance(repeats, list) else [repeats])
        ).astype({"gflops": float, "us": float})

    return build
