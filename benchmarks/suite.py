"""What the kernel benchmarks share: a suite of sizes, and Markdown tables."""

import csv
from collections.abc import Iterable
from pathlib import Path

import gemmlab as gl
from gemmlab.gemm.epilogue import Epilogue


def read_suite(path: Path, **changes: str | None) -> list[gl.Problem]:
    """A CSV with the columns m, n, k, trans and dtype. `changes` replaces the last two where it is not None.

    A suite of layers has bias, activation and scales, and needs no trans: PyTorch's layout is TN.
    """
    with path.open(newline="") as file:
        rows = [row | {name: value for name, value in changes.items() if value} for row in csv.DictReader(file)]
    return list(map(_problem, rows))


def _problem(row: dict[str, str]) -> gl.Problem:
    scales = row.get("scales") or None
    epilogue = Epilogue(row.get("bias") == "1", row.get("activation") or None, scales, scales)
    sizes = (int(row[size]) for size in "mnk")
    return gl.Problem(*sizes, dtype=row["dtype"], trans=row.get("trans", "TN"), epilogue=epilogue.text)


def size(problem: gl.Problem) -> str:
    return f"{problem.m}×{problem.n}×{problem.k} {problem.trans}"


def heading(*names: str) -> None:
    """The first and last columns are text, and the rest are numbers."""
    print()
    row(names)
    print("|---|" + "--:|" * (len(names) - 2) + "---|")


def row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
