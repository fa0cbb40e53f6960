"""The time that `gemmlab report` takes, and the size of its page. Prints Markdown.

The files are made up, in the layout of Tensile's results CSV, with names as long as today's. Each command runs in a
fresh process, so its time includes starting Python and reading the files.

    python benchmarks/report.py [--keep FOLDER]
"""

import argparse
import itertools
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from read import NAME, TILES

SECONDS, MEGABYTES = 15, 5  # the marks, for the first case
CASES = ((384, 160), (3840, 160), (384, 1600))
KERNELS = list(itertools.product(TILES, TILES, (16, 32, 64, 128), (1, 2, 4, 8), (1, 2, 4, 8)))


def write_sweep(path: Path, sizes: int, solutions: int, seed: int) -> None:
    """Speed follows edge waste and occupancy, so winners differ by size as real ones do. `seed` varies only noise."""
    fixed, noise = np.random.default_rng(0), np.random.default_rng(seed)
    kernels = fixed.permutation(KERNELS)[:solutions]
    rows, columns, depth, split, _ = kernels.T
    names = ", ".join(NAME.format(*kernel) for kernel in kernels)
    lines = [f"GFlops, SizeI, SizeJ, SizeK, SizeL, LDD, LDC, LDA, LDB, TotalFlops, {names}"]
    for at, (m, n, k) in enumerate((2 ** fixed.uniform(5, 13.5, (sizes, 3))).astype(int)):
        groups = np.ceil(m / rows) * np.ceil(n / columns) * split
        useful = m * n * split / (rows * columns * np.ceil(groups / 304) * 304)
        rates = 1e6 * useful / (1 + 40 / rows + 40 / columns) / (1 + 8 / depth + 60 * split / k)
        cells = ", ".join(f"{rate:g}" for rate in rates * noise.normal(1, 0.02, solutions))
        lines.append(f"{at}, {m}, {n}, 1, {k}, {m}, {m}, {k}, {k}, {2 * m * n * k}, {cells}")
    path.write_text("\n".join(lines) + "\n")


def measure(page: Path, *arguments: object) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of processor time, and megabytes."""
    command = [sys.executable, "-m", "gemmlab", "report", "-o", page, "--overwrite", "--device", "MI300X", *arguments]
    start, used = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - used, page.stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the pages")
    keep = parser.parse_args().keep
    print(f"Made-up files, on {platform.machine()}, Python {platform.python_version()}.\n")
    print("| Sizes | Solutions | With `--before` | Time, s | Processor time, s | Page, MB |\n|--:|--:|---|--:|--:|--:|")
    results = []
    with tempfile.TemporaryDirectory() as folder:
        new, old = Path(folder, "new.csv"), Path(folder, "old.csv")
        for sizes, solutions in CASES:
            write_sweep(new, sizes, solutions, seed=1)
            write_sweep(old, sizes, solutions, seed=2)
            for compared, more in ("no", ()), ("yes", ("--before", old)):
                page = Path(keep or folder, f"{sizes}x{solutions}-{compared}.html")
                results.append(result := measure(page, new, *more))
                figures = " | ".join(f"{figure:.1f}" for figure in result)
                print(f"| {sizes:,} | {solutions:,} | {compared} | {figures} |", flush=True)
    met = all(seconds < SECONDS and size < MEGABYTES for seconds, _, size in results[:2])
    print(f"\nUnder {SECONDS} s and {MEGABYTES} MB at {CASES[0][0]} by {CASES[0][1]}: {'met' if met else 'MISSED'}.")


if __name__ == "__main__":
    main()
